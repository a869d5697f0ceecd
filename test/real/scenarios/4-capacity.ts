import { expect } from "vitest";
import { quietNode } from "../actions.ts";
import type { Bed } from "../attach.ts";
import { POOL } from "../install.ts";
import { until } from "../patience.ts";
import { scenario } from "../scenario.ts";

const MiB = 2 ** 20;
const json = async (bed: Bed, ...args: string[]) => JSON.parse((await bed.zea(...args, "-o", "json")).stdout);

/** The size and the mapped bytes of an LV. */
async function lvs(bed: Bed, node: string, name: string) {
  const flags = ["--noheadings", "--units=b", "--nosuffix", "-o", "lv_size,data_percent", `--select=lv_name=${name}`];
  const [size, percent] = (await bed.onNode(node, "lvs", ...flags)).trim().split(/\s+/).map(Number);
  return { size, used: (size * percent) / 100 };
}

scenario("`zea capacity` agrees with lvs on each node", async ({ bed, writer }) => {
  const db = await writer();
  await db.snapshot();
  await db.writes(50);
  const { disks } = await db.replicas();
  async function agrees() {
    const { pools, volumes } = await json(bed, "capacity");
    const volume = volumes.find(({ name }) => name === db.volume);
    const copies = await Promise.all(disks.map((node) => lvs(bed, node, `${db.volume}_00000`)));
    expect(volume).toMatchObject({ copies: 2, snapshots: 1, snapshotBytes: expect.any(Number) });
    expect(Math.abs(volume.footprintBytes - copies[0].used - copies[1].used)).toBeLessThan(2 * MiB);
    for (const node of disks) {
      const [pool, real] = [pools.find((one) => one.node === node), await lvs(bed, node, POOL)];
      expect(pool).toMatchObject({ sizeBytes: real.size, promisedBytes: volume.requestedBytes });
      expect(Math.abs(pool.usedBytes - real.used)).toBeLessThan(2 * MiB);
    }
    return true;
  }
  await until(agrees, { what: "the figures to agree", intervalMs: 5_000 });
});

scenario("a team with only `view` sees a replica fail and come back", async ({ bed, writer }) => {
  const node = await quietNode(bed);
  const db = await writer({ on: node });
  await bed.apply({
    ...{ apiVersion: "rbac.authorization.k8s.io/v1", kind: "RoleBinding" },
    metadata: { name: "team", namespace: "default" },
    roleRef: { apiGroup: "rbac.authorization.k8s.io", kind: "ClusterRole", name: "view" },
    subjects: [{ apiGroup: "rbac.authorization.k8s.io", kind: "User", name: "team" }],
  });
  const untilState = (state: string) =>
    until(async () => (await json(bed, "volumes", "--as=team", "-n", "default")).volumes[0]?.state === state, {
      what: `the team to see ${state}`,
      intervalMs: 2_000,
    });
  await untilState("Healthy");
  await bed.powerOff(node);
  await db.moves();
  await untilState("Degraded");
  await bed.powerOn(node);
  await untilState("Healthy");
});
