import { expect } from "vitest";
import {
  addNode,
  conditionOf,
  drain,
  gatherControllers,
  patchCluster,
  promptly,
  pullDisk,
  quietNode,
  record,
  scrapNode,
  volumeRow,
} from "../actions.ts";
import { NAMESPACE } from "../attach.ts";
import { untilCalm } from "../health.ts";
import { until } from "../patience.ts";
import { scenario } from "../scenario.ts";

scenario("an evacuation", async ({ bed, writer }) => {
  const db = await writer({ on: await quietNode(bed) });
  const { node } = db;
  // A second diskless node, which DRBD never connects to the first, must not pass for a fault.
  await bed.linstor("resource", "create", await addNode(bed), db.volume, "--drbd-diskless");
  expect(await drain(bed, node)).toMatchObject({ code: 0 });
  await db.moves();
  expect(await bed.zea("node", "evacuate", node, "--yes", "--timeout=10m")).toMatchObject({ code: 0 });
  await scrapNode(bed, node);
  await untilCalm(bed);
  const { disks, diskless } = await db.replicas();
  expect([disks.length, diskless.length, [...disks, ...diskless].includes(node)]).toEqual([2, 1, false]);
});

scenario("a lost node", async ({ bed, writer }) => {
  await patchCluster(bed, { repair: { enabled: false } });
  const db = await writer({ on: await quietNode(bed) });
  const { node } = db;
  await bed.powerOff(node);
  await db.moves();
  await until(async () => (await conditionOf(bed, node, "Available")).status === "False");
  const lost = await bed.zea("node", "lost", node, "--yes", "--timeout=10m");
  expect(lost).toMatchObject({ code: 0, stdout: expect.stringContaining("loses a replica") });
  await db.writes();
  await record(bed, "node-lost");
  expect((await volumeRow(bed, db.volume)).state).toBe("Degraded");

  // The only disk that is left has to come back from a reboot by itself.
  const [survivor] = (await db.replicas()).disks;
  await bed.powerOff(survivor);
  await Promise.all([bed.powerOn(survivor), addNode(bed)]);
  await scrapNode(bed, node);
  await db.writes();
  await db.excuseMoves();
  await record(bed, "node-lost-survivor-rebooted");
  await patchCluster(bed, { repair: null });
  await expect.poll(async () => (await volumeRow(bed, db.volume)).state).toBe("Healthy");
});

scenario("a lost node whose survivor is down", async ({ bed, writer }) => {
  await patchCluster(bed, { repair: { enabled: false } });
  const spare = await gatherControllers(bed);
  // With the controllers' node closed to replicas, the two disks are on the nodes that are switched off.
  await bed.linstor("node", "set-property", spare, "AutoplaceTarget", "false");
  const db = await writer({ on: await quietNode(bed) });
  await bed.linstor("node", "set-property", spare, "AutoplaceTarget");
  const { disks } = await db.replicas();
  const [survivor, lost] = [db.node, disks.find((node) => node !== db.node)];
  for (const node of [lost, survivor]) {
    await bed.powerOff(node);
    // Both operators may be on these two nodes, and Kubernetes would leave them there for five minutes.
    const operators = ["--selector=app.kubernetes.io/component=zea-operator", `--field-selector=spec.nodeName=${node}`];
    await bed.kubectl("cordon", node);
    await bed.kubectl("delete", "pods", `--namespace=${NAMESPACE}`, ...operators, "--force");
    await until(async () => (await conditionOf(bed, node, "Available")).status === "False");
  }
  expect(await bed.zea("node", "lost", lost, `--accept-loss=${lost}`, "--timeout=10m")).toMatchObject({ code: 0 });
  const records = async () => JSON.stringify(await bed.linstorGet("/v1/nodes")).includes("lost-voter");
  expect(await records()).toBe(true);

  // Once for the operator to mend it, and once more to show that DRBD's metadata has forgotten the vote.
  for (const _ of ["mended", "rebooted"]) {
    await bed.powerOff(survivor);
    await bed.powerOn(survivor);
    await bed.kubectl("uncordon", survivor);
    await expect.poll(records).toBe(false);
    await db.writes();
  }
  await db.excuseMoves();
  await addNode(bed);
  await scrapNode(bed, lost);
  await patchCluster(bed, { repair: null });
  await expect.poll(async () => (await volumeRow(bed, db.volume)).state).toBe("Healthy");
});

scenario("a pulled disk", async ({ bed, writer, note }) => {
  await patchCluster(bed, { repair: { enabled: false } });
  const db = await writer({ on: await quietNode(bed) });
  const { node } = db;
  await pullDisk(bed, node);
  note(`shown after ${await promptly(async () => (await conditionOf(bed, node, "Ready")).status === "False")} s`);
  await db.writes();
  await record(bed, "disk-pulled");
  expect((await volumeRow(bed, db.volume)).state).toBe("Degraded");

  await addNode(bed);
  expect(await drain(bed, node)).toMatchObject({ code: 0 });
  await db.moves();
  expect(await bed.zea("node", "evacuate", node, "--yes", "--timeout=10m")).toMatchObject({ code: 0 });
  await scrapNode(bed, node);
  // LINSTOR drops a replica without data at once, so its successor may still be on its way.
  await until(async () => (await volumeRow(bed, db.volume)).state === "Healthy");
});
