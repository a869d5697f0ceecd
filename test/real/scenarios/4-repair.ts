import { expect } from "vitest";
import {
  addNode,
  conditionOf,
  gatherControllers,
  patchCluster,
  quietNode,
  record,
  scrapNode,
  volumeRow,
} from "../actions.ts";
import type { Bed } from "../attach.ts";
import { NAMESPACE } from "../attach.ts";
import { clusterOf, drbdOn, nodesOf, recover, untilCalm } from "../health.ts";
import { POOL } from "../install.ts";
import { until } from "../patience.ts";
import { scenario } from "../scenario.ts";

const RATE = "DrbdOptions/PeerDevice/c-max-rate";
const slow = (kibPerSecond: number) => ({ [`property.linstor.csi.linbit.com/${RATE}`]: String(kibPerSecond) });
const soon = (bed: Bed) => patchCluster(bed, { repair: { after: "20s" } });
const reasonOf = async (bed: Bed) => (await clusterOf(bed)).status.repair?.volumes?.[0]?.reason;
const untilReason = (bed: Bed, reason?: string) =>
  until(async () => (await reasonOf(bed)) === reason, { what: reason ?? "the repair to end" });
const volumes = async (bed: Bed, ...args: string[]) =>
  expect(await bed.zea("volumes", ...args, "--yes", "--timeout=10m")).toMatchObject({ code: 0 });

/** A writer whose disks are on the two nodes without a controller. `spare` has those, and the tie-breaker. */
async function apart(bed: Bed, writer, parameters?: Record<string, string>) {
  const spare = await gatherControllers(bed);
  const db = await writer({ on: await quietNode(bed), parameters });
  const peer = (await nodesOf(bed)).find((node) => node !== spare && node !== db.node);
  if ((await db.replicas()).disks.includes(spare))
    await volumes(bed, "move", db.name, `--from=${spare}`, `--to=${peer}`);
  return { db, peer, spare };
}

/** A replica that gave up its disk has to count as the tie-breaker, or the writer freezes here. */
async function outlivesOneDisk(bed: Bed, db) {
  const { disks } = await db.replicas();
  await db.writes();
  await untilCalm(bed);
  const node = disks.find((one) => one !== db.node);
  await bed.cut({ node, only: "drbd" });
  await until(async () => !(await drbdOn(bed, node))[0].devices[0].quorum);
  await db.writes(20);
  expect(
    (
      await drbdOn(
        bed,
        disks.find((one) => one !== node),
      )
    )[0].devices[0].quorum,
  ).toBe(true);
}

scenario("a volume goes from 2 to 3 to 2 replicas", async ({ bed, writer }) => {
  const db = await writer();
  await volumes(bed, "scale", db.name, "--replicas=3");
  expect((await db.replicas()).disks).toHaveLength(3);
  await volumes(bed, "scale", db.name, "--reset");
  expect(await db.replicas()).toMatchObject({ disks: { length: 2 }, diskless: { length: 1 } });
});

scenario("a replica moves away, and its node breaks a tie", async ({ bed, writer }) => {
  const db = await writer();
  await volumes(bed, "move", db.name, `--from=${(await db.replicas()).disks.find((node) => node !== db.node)}`);
  await outlivesOneDisk(bed, db);
});

scenario("a disk is removed by hand while no operator runs, and its node breaks a tie", async ({ bed, writer }) => {
  const db = await writer();
  const [third] = (await db.replicas()).diskless;
  const operators = (count) =>
    bed.kubectl("scale", "deployment/zea-operator", `--namespace=${NAMESPACE}`, `--replicas=${count}`);
  await operators(0);
  try {
    await until(async () => (await bed.podsOf("zea-operator")).length === 0);
    await bed.linstor("resource", "toggle-disk", third, db.volume, `--storage-pool=${POOL}`);
    await bed.onNode(third, "drbdsetup", "wait-sync-resource", db.volume);
    await bed.linstor("resource", "toggle-disk", third, db.volume, "--diskless");
    await record(bed, "disk-removed");
  } finally {
    await operators(2);
  }
  await until(async () =>
    (await bed.kubectl("get", "events")).includes(`reconnecting the diskless replica on ${third}`),
  );
  await outlivesOneDisk(bed, db);
});

scenario("a replica moves from under its pod", async ({ bed, writer, note }) => {
  const db = await writer({ on: await quietNode(bed) });
  await volumes(bed, "move", db.name, `--from=${db.node}`);
  expect(await db.replicas()).toMatchObject({ disks: { length: 2 }, diskless: [db.node] });
  note(`the longest pause was ${await db.pausedSeconds()} s`);
  await outlivesOneDisk(bed, db);
});

scenario("a node is killed for good, and after the repair a second one", async ({ bed, writer, note }) => {
  const { db, peer, spare } = await apart(bed, writer);
  await soon(bed);
  await bed.powerOff(peer);
  await untilReason(bed, "NoPlaceForTieBreaker");
  const added = await addNode(bed);
  await untilReason(bed, undefined);
  await record(bed, "repaired");
  expect((await volumeRow(bed, db.volume)).state).toBe("Healthy");
  note(`the longest pause was ${await db.pausedSeconds()} s`);

  // Only the copy that the repair made is left.
  await bed.powerOff(db.node);
  await db.moves();
  expect([spare, added]).toContain(db.node);
  expect((await bed.audit(db.name)).lost).toBe(0);
  await patchCluster(bed, { repair: null });
  await recover(bed);
  await bed.kubectl("drain", added, "--ignore-daemonsets", "--delete-emptydir-data", "--timeout=10m");
  expect(await bed.zea("node", "evacuate", added, "--yes", "--timeout=10m")).toMatchObject({ code: 0 });
  await scrapNode(bed, added);
  await db.writes();
  await db.excuseMoves();
});

scenario("a node returns in the middle of a repair", async ({ bed, writer }) => {
  const { db, peer } = await apart(bed, writer, slow(250));
  await soon(bed);
  await bed.cut({ node: peer });
  await untilReason(bed, "Copying");
  await record(bed, "repairing");
  await bed.heal();
  await until(async () => (await conditionOf(bed, peer, "Available")).status === "True");
  await bed.linstor("resource-definition", "set-property", db.volume, RATE, "102400");
  await untilReason(bed, undefined);
  await untilCalm(bed);
  expect(await db.replicas()).toMatchObject({ disks: { length: 2 }, diskless: { length: 1 } });
});

scenario(
  "a stale copy that says UpToDate is not copied, however long the current one is dead",
  async ({ bed, writer }) => {
    const { db, peer } = await apart(bed, writer);
    const before = await db.replicas();
    await bed.cut({ node: peer, only: "drbd" });
    await until(async () => !(await drbdOn(bed, peer))[0].devices[0].quorum);
    await db.writes(20);
    await soon(bed);
    await bed.powerOff(db.node);
    await untilReason(bed, "NoCurrentReplica");
    expect((await db.replicas()).disks).toEqual(before.disks);
    await patchCluster(bed, { repair: null });
    await recover(bed);
    await db.writes();
    await db.excuseMoves();
    expect((await db.replicas()).disks).toEqual(before.disks);
  },
);

scenario("a rebuild takes at most 1.2 times as long as one ordered by hand", async ({ bed, writer, note }) => {
  const db = await writer({ parameters: slow(500) });
  const [third] = (await db.replicas()).diskless;
  async function seconds(order: () => Promise<unknown>) {
    const start = Date.now();
    await order();
    await until(async () => (await drbdOn(bed, third))[0].devices[0]["disk-state"] === "UpToDate", { intervalMs: 250 });
    return (Date.now() - start) / 1000;
  }
  const byHand = await seconds(() =>
    bed.linstor("resource", "toggle-disk", third, db.volume, `--storage-pool=${POOL}`),
  );
  await bed.linstor("resource", "toggle-disk", third, db.volume, "--diskless");
  await untilCalm(bed);
  const byZea = await seconds(() => bed.kubectl("annotate", "pvc", db.name, "zea.piraeus.io/replicas=3"));
  note(`${byZea} s, and ${byHand} s by hand`);
  expect(byZea / byHand).toBeLessThanOrEqual(1.2);
});
