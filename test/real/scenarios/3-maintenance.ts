import { expect } from "vitest";
import { drain, drainAndReboot, quietNode, startRollout, taintsDuring, untilReplaced } from "../actions.ts";
import { NAMESPACE } from "../attach.ts";
import { nodesOf, untilCalm } from "../health.ts";
import { scenario } from "../scenario.ts";

scenario("a rolling reboot by kubectl drain", async ({ bed, writer, note }) => {
  const db = await writer();
  // Each drain begins as soon as the last node has booted, so only the guard keeps the volume's quorum.
  for (const node of await nodesOf(bed)) {
    const moves = db.node === node;
    await drainAndReboot(bed, node);
    if (moves) await db.moves();
  }
  note(`longest pause ${await db.pausedSeconds()} s`);
});

scenario("a drain without the operator", async ({ bed }) => {
  const node = await quietNode(bed);
  const operator = (...args: string[]) => bed.kubectl(...args, "deployment/zea-operator", `--namespace=${NAMESPACE}`);
  const replicas = await operator("get", "--output=jsonpath={.spec.replicas}");
  await operator("scale", "--replicas=0");
  try {
    await expect.poll(() => bed.podsOf("zea-operator")).toEqual([]);
    expect(await drain(bed, node)).toMatchObject({ code: 1, stderr: expect.stringContaining("drain-guard.zea") });
    await bed.kubectl("delete", "pod", `zea-drain-guard-${node}`, `--namespace=${NAMESPACE}`);
    expect(await drain(bed, node)).toMatchObject({ code: 0 });
  } finally {
    await operator("scale", `--replicas=${replicas}`);
  }
});

scenario("a rollout", async ({ bed, writer, note }) => {
  const [first, second] = await nodesOf(bed);
  const writers = await Promise.all([writer({ on: first }), writer({ on: second, storageClass: "plain" })]);
  const before = await bed.podsOf("linstor-satellite");
  const taints = await taintsDuring(bed, async () => {
    await startRollout(bed);
    for (const node of await nodesOf(bed)) await untilReplaced(bed, node, before);
    await untilCalm(bed);
  });
  expect(taints).toEqual([]);
  for (const db of writers) note(`longest pause ${await db.pausedSeconds()} s`);
});

scenario("a power cut while the Primary's satellite restarts", async ({ bed, writer, note }) => {
  const db = await writer({ on: await quietNode(bed) });
  const before = await bed.podsOf("linstor-satellite");
  const { metadata } = before.find(({ spec }) => spec.nodeName === db.node);
  const taints = await taintsDuring(bed, async () => {
    await bed.kubectl("delete", "pod", metadata.name, `--namespace=${NAMESPACE}`);
    await untilReplaced(bed, db.node, before);
    await expect.poll(() => bed.onNode(db.node, "drbdsetup", "status")).toContain("suspended:");
  });
  expect(taints).toEqual([]);
  const cutAt = await bed.powerOff(db.node);
  const seconds = ((await db.moves()) - cutAt) / 1000;
  note(`writing again after ${seconds} s`);
  expect(seconds, "the restart's allowance is not waited out").toBeLessThan(120);
});
