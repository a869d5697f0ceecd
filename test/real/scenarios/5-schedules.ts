import { expect } from "vitest";
import { restorable } from "../actions.ts";
import { scenario } from "../scenario.ts";

scenario("a schedule snapshots a volume under a writer, and its snapshot is restored", async ({ bed, writer }) => {
  const db = await writer(await restorable(bed));
  const [name, ownLabel] = [db.name, `--selector=zea.piraeus.io/schedule=${db.name}`];
  const selector = { matchLabels: (await bed.get("pvc", name)).metadata.labels };
  await bed.apply({
    ...{ apiVersion: "zea.piraeus.io/v1", kind: "VolumeSchedule", metadata: { name, namespace: "default" } },
    spec: { schedule: "@yearly", keep: { last: 1 }, selector },
  });
  const run = async () =>
    expect(await bed.zea("schedules", "run", `default/${name}`, "--timeout=8m")).toMatchObject({ code: 0 });
  try {
    await run();
    await db.writes();
    const journal = { name, count: (await bed.journal(name)).count };
    await run();
    await expect.poll(() => bed.linstorGet("/v1/view/snapshots")).toHaveLength(1);

    const args = ["volumes", "restore", `default/${name}`, `--to=${name}-old`, "--output=json", "--timeout=8m"];
    const { exitCode, restores } = JSON.parse((await bed.zea(...args)).stdout);
    expect(exitCode).toBe(0);
    // This writer is audited for every write that was acknowledged before the second run.
    await writer({ storageClass: "plain", from: { name: restores[0].source.name, journal } });
  } finally {
    await bed.kubectl("delete", `volumeschedule/${name}`, `pvc/${name}-old`, "--ignore-not-found", "--timeout=8m");
    await bed.kubectl("delete", "volumesnapshots", ownLabel, "--wait=false");
  }
});
