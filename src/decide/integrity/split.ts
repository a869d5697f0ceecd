/**
 * Split brain. A StandAlone connection does not prove one, and DRBD's event is gone once it has happened. So the data
 * generations are compared as DRBD's handshake does: two replicas have split if neither stems from the other.
 */
import type { IntegrityRequest, Job } from "../../api/integrity.ts";
import { digestOf } from "../../render/names.ts";
import {
  type Command,
  diskOf,
  diskSides,
  linkOf,
  markedBytes,
  refuse,
  type Side,
  SLOW_POLL_MS,
  type Snapshot,
  type Step,
  sideOn,
  silence,
  type View,
  wait,
} from "./view.ts";

type Resolve = Extract<IntegrityRequest, { action: "resolve" }>;
export type Resolution = { keep: Side; discard: { side: Side; snapshot: Snapshot | undefined }[]; request: Resolve };

/** DRBD dials every 10 s. */
const CONNECT_MS = 30_000;

export const generationOf = ({ generations }: Side): string =>
  Object.values(generations)
    .map(([current]) => current)
    .join(".");

/** Whether `side` has, or stems from, each generation in the text of `generationOf`. */
function stemsFrom(side: Side, generation = ""): boolean {
  const parts = generation.split(".");
  return Object.values(side.generations).every((known, index) => known.includes(parts[index] ?? ""));
}

export function haveSplit(a: Side, b: Side): boolean {
  // During a resync the target's generation is not yet the source's.
  const ends = [linkOf(a, b), linkOf(b, a)].flatMap((link) => link?.devices ?? []);
  if (ends.some(({ replication }) => !/^(Off|Established)$/.test(replication))) return false;
  return a.devices.some(({ volume }) => {
    const [ours = [], theirs = []] = [a.generations[volume], b.generations[volume]];
    return ours[0] && theirs[0] && !ours.includes(theirs[0]) && !theirs.includes(ours[0]);
  });
}

/** The nodes in a split. One that was found `before` stands while any of its disks cannot be asked. */
export function splitNodes(view: View, before: string[] = []): string[] | undefined {
  const sides = diskSides(view);
  const nodes = sides.filter((one) => sides.some((other) => haveSplit(one, other))).map(({ node }) => node);
  return nodes.length > 0 ? nodes : silence(view, before) ? before : undefined;
}

/** The node whose pod reads this replica, which may be one without a disk. */
export function userOf(view: View, side: Side): string | undefined {
  if (side.primary) return side.node;
  const link = diskOf(side) === "UpToDate" ? side.links.find(({ primary }) => primary) : undefined;
  return link && (view.sides.find(({ nodeId }) => nodeId === link.peerId)?.node ?? link.name);
}

const writesOf = (side: Side, keep: Side): Resolve["seen"][string] => ({
  writtenBytes: side.devices.reduce((sum, one) => sum + one.writtenBytes, 0),
  changedBytes: markedBytes(side, keep),
});

/**
 * It is taken on the node, not by LINSTOR. That would suspend the kept side's I/O and dial the other.
 */
function snapshotOf(view: View, side: Side, keep: Side): Snapshot | undefined {
  const disk = view.disks.find(({ node }) => node === side.node);
  const kind = disk?.provider === "LVM_THIN" ? "LVM" : disk?.provider.startsWith("ZFS") ? "ZFS" : undefined;
  if (!disk || !kind) return undefined;
  // One that is left from an earlier try must not pass for a snapshot of later writes.
  const name = `split-brain-${digestOf(JSON.stringify([side.node, generationOf(side), writesOf(side, keep)])).slice(0, 8)}`;
  return { node: side.node, name, pool: disk.pool, kind, volumes: side.devices.map(({ volume }) => volume) };
}

/** What keeping one node's data means, or why it cannot be done. */
export function planResolution(view: View, node: string, snapshot: boolean): Resolution | string {
  const sides = diskSides(view);
  const keep = sides.find((one) => one.node === node);
  const losers = sides.filter((one) => keep && haveSplit(keep, one));
  if (!keep || losers.length === 0) return `${node} holds no side of a split brain of ${view.resource}`;
  const newer = sides.find((one) => generationOf(one) !== generationOf(keep) && stemsFrom(one, generationOf(keep)));
  if (newer && generationOf(newer)) return `${newer.node} has the data of ${node} and later writes; keep that one`;
  if (diskOf(keep) !== "UpToDate")
    return `the replica on ${node} is ${diskOf(keep)}, so DRBD would not serve it; keep another, and take what you need from the snapshot of this one`;
  for (const side of losers) {
    const user = userOf(view, side);
    if (user) return `the data on ${side.node} is in use on ${user}; stop the pod there first`;
  }
  const generations = Object.fromEntries([keep, ...losers].map((side) => [side.node, generationOf(side)]));
  const seen = Object.fromEntries(losers.map((side) => [side.node, writesOf(side, keep)]));
  const discard = losers.map((side) => ({ side, snapshot: snapshot ? snapshotOf(view, side, keep) : undefined }));
  const snapshotsOn = discard.flatMap((one) => one.snapshot?.node ?? []);
  return { keep, discard, request: { action: "resolve", keep: node, generations, seen, snapshot, snapshotsOn } };
}

const drbd = ({ resource }: View, verb: string, from: Side, to: Side, ...options: string[]): Command => ({
  node: from.node,
  args: [verb, resource, to.nodeId, ...options],
});

function reconnections(view: View, wanted: (from: Side, to: Side) => boolean): Command[] {
  return view.sides.flatMap((from) =>
    view.sides
      .filter((to) => linkOf(from, to)?.state === "StandAlone" && wanted(from, to))
      .map((to) => drbd(view, "connect", from, to)),
  );
}

/** Every pass checks the request against the disks anew, so only the data that it names is ever discarded. */
export function resolveStep(view: View, request: Resolve, job: Job, now: number): Step {
  const silent = silence(view, Object.keys(request.generations));
  if (silent) return wait(job, silent, SLOW_POLL_MS);
  const kept = sideOn(view, request.keep);
  if (job.accepted && kept && !diskSides(view).some((one) => haveSplit(kept, one)))
    return rejoinStep(view, kept, request, job);

  const plan = planResolution(view, request.keep, request.snapshot);
  if (typeof plan === "string") return refuse(plan);
  const { keep, discard } = plan;
  const wasSeen = (side: Side): boolean => {
    const [then, { writtenBytes, changedBytes }] = [request.seen[side.node], writesOf(side, keep)];
    // A resync that was cut off has added the other side's marks, and may have overwritten part of the disk.
    if (then && job.accepted && diskOf(side) === "Inconsistent") return true;
    const isSame = request.generations[side.node] === generationOf(side) && then?.writtenBytes === writtenBytes;
    return isSame && (job.accepted === true || then?.changedBytes === changedBytes);
  };
  if (!stemsFrom(keep, request.generations[keep.node]) || !discard.every(({ side }) => wasSeen(side)))
    return refuse("the replicas have changed since the request was made; look at them again with zea volumes resolve");
  if (!job.accepted) return { job: { ...job, accepted: true, message: "starting" }, againMs: 0 };

  const snapshot = discard.find((one) => one.snapshot && !job.snapshots?.[one.side.node])?.snapshot;
  if (snapshot) {
    const name = `${snapshot.kind} snapshot ${view.resource}_*${snapshot.kind === "ZFS" ? "@" : "_"}${snapshot.name}`;
    return { snapshot, job: { ...job, snapshots: { ...job.snapshots, [snapshot.node]: name } }, againMs: 0 };
  }

  const losers = discard.map(({ side }) => side);
  const unsaved = losers.find(({ node }) => request.snapshotsOn?.includes(node) && !job.snapshots?.[node]);
  if (unsaved) return refuse(`the pool on ${unsaved.node} takes no snapshots; ask again with --no-snapshot`);

  const message = `connecting ${losers.map(({ node }) => node).join(", ")} to ${keep.node}; if this lasts, read their kernel logs, and stop any pod that uses the volume from a node without a disk`;
  const isDialling = (one: Side): boolean => now < (job.notBefore ?? 0) && linkOf(one, keep)?.state !== "StandAlone";
  const due = losers.filter((one) => !isDialling(one));
  // A loser leaves all other disks, so that it can copy only from the kept one.
  const commands = due.flatMap((one) => [
    ...diskSides(view).flatMap((peer) => (linkOf(one, peer) ? drbd(view, "disconnect", one, peer) : [])),
    drbd(view, "connect", one, keep, "--discard-my-data"),
  ]);
  commands.push(...reconnections(view, (from, to) => from === keep && losers.includes(to)));
  return { ...wait(due.length > 0 ? { ...job, notBefore: now + CONNECT_MS } : job, message), commands };
}

function rejoinStep(view: View, keep: Side, { generations }: Resolve, job: Job): Step {
  const disks = diskSides(view);
  const losers = disks.filter((one) => one !== keep && one.node in generations);
  const behind = losers.filter((one) => diskOf(one) !== "UpToDate" || generationOf(one) !== generationOf(keep));
  if (behind.length === 0) {
    const saved = Object.entries(job.snapshots ?? {}).map(([node, name]) => `; what ${node} had is in the ${name}`);
    const message = `every replica has the data of ${keep.node}${saved.join("")}`;
    return { refused: false, message, commands: reconnections(view, () => true) };
  }
  const leftBytes = behind.reduce((sum, one) => sum + markedBytes(keep, one), 0);
  const totalBytes = Math.max(job.totalBytes ?? 0, leftBytes);
  // A resync ends only once its target also reaches the Primary, which may have no disk.
  const commands = reconnections(view, (...ends) => ends.some((one) => one === keep || !disks.includes(one)));
  const message = `copying from ${keep.node} to ${behind.map(({ node }) => node).join(", ")}`;
  return { ...wait({ ...job, totalBytes, doneBytes: totalBytes - leftBytes }, message), commands };
}
