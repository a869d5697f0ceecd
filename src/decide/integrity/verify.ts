/**
 * DRBD's online verify, and the repair of what it finds. Each pair of disks is compared in slices with pauses between
 * them. So no setting of DRBD is changed, and a run that nobody drives any more ends by itself.
 */
import type { Difference, IntegrityRecord, Job } from "../../api/integrity.ts";
import {
  type Command,
  diskOf,
  diskSides,
  linkOf,
  markedBytes,
  POLL_MS,
  refuse,
  type Side,
  SLOW_POLL_MS,
  type Step,
  silence,
  type View,
  wait,
} from "./view.ts";

export type Pair = { key: string; a: Side; b: Side; volume: number; sizeBytes: number };
export type Pace = { now: number; bytesPerSecond: number; hasTurn: boolean };

const MIB = 2 ** 20;
const SLICE_SECONDS = 10;
/** Meanwhile DRBD can lose its position, or be moved on by another verification. */
export const PAUSED = { interrupted: true, message: "waiting for its turn to be verified" };

const keyOf = ({ nodes, volume }: Omit<Difference, "bytes">): string => `${nodes.join(" ")} ${volume}`;
const marksOf = ({ a, b, volume }: Pair): number => Math.max(markedBytes(a, b, volume), markedBytes(b, a, volume));
const endsOf = ({ a, b, volume }: Pair) =>
  [linkOf(a, b), linkOf(b, a)].map((link) => link?.devices.find((one) => one.volume === volume));
const readBy = ({ devices }: Side): number => devices.reduce((sum, one) => sum + one.readBytes, 0);
const isRunning = (pair: Pair): boolean => endsOf(pair).some((end) => end?.replication.startsWith("Verify"));

/** Every pair is compared, so that the odd one out shows, and any replica can be the source of a repair. */
export function pairsOf(view: View): Pair[] {
  return diskSides(view).flatMap((a, index, all) =>
    all.slice(index + 1).flatMap((b) =>
      a.devices.map(({ volume, sizeBytes }) => ({
        key: keyOf({ nodes: [a.node, b.node], volume }),
        a,
        b,
        volume,
        sizeBytes,
      })),
    ),
  );
}

/** Why the replicas cannot be compared now. */
export function obstacleTo(view: View): string | undefined {
  const sick = diskSides(view).find((one) => diskOf(one) !== "UpToDate");
  const apart = pairsOf(view).find((pair) =>
    endsOf(pair).some((end) => !/^(Established|Verify.)$/.test(end?.replication ?? "")),
  );
  const nodes = view.disks.map(({ node }) => node);
  return (
    silence(view, nodes) ??
    (sick && `waiting for the replica on ${sick.node}, which is ${diskOf(sick)}`) ??
    (apart && `waiting for ${apart.a.node} and ${apart.b.node} to be connected and in sync`)
  );
}

export function refusalToVerify({ resource, disks }: View): string | undefined {
  return disks.length < 2 ? `${resource} has no two replicas with DRBD and a disk to compare` : undefined;
}

/**
 * DRBD does not say whether a slice ended or was cut off, and can forget its marks when it reconnects. So:
 * - a slice has no `--start`, which makes DRBD go on from where it got to, and the last one is tiny;
 * - if a link was seen to fail, or a disk has read too little, the last two slices are compared again;
 * - if a pair's marks vanish, it is compared again, since a resync such as the fail-over agent's may have made it equal;
 * - that happens only once, and otherwise the most marks that were ever seen count.
 */
export function verifyStep(view: View, job: Job, { now, bytesPerSecond, hasTurn }: Pace): Step {
  const refusal = refusalToVerify(view);
  if (refusal) return refuse(refusal);
  const obstacle = obstacleTo(view);
  if (obstacle) return wait({ ...job, interrupted: true }, obstacle, SLOW_POLL_MS);

  const fellShort = diskSides(view).some((one) => readBy(one) < (job.expectRead?.[one.node] ?? 0));
  const interrupted = job.interrupted || (fellShort && !pairsOf(view).some(isRunning));
  const all = pairsOf(view).map((pair) => {
    const before = job.pairs?.[pair.key];
    const restarts = Boolean(before?.bytes) && !before?.restarted && marksOf(pair) === 0;
    const { offset = 0, bytes = 0, done = false } = (restarts ? undefined : before) ?? {};
    const restarted = restarts || before?.restarted;
    const hasEnded = offset >= pair.sizeBytes && !interrupted && !isRunning(pair);
    const state = { offset, bytes: Math.max(bytes, marksOf(pair)), done: done || hasEnded, restarted };
    const reached = isRunning(pair) ? pair.sizeBytes - (endsOf(pair)[0]?.unverifiedBytes ?? 0) : offset;
    return { ...pair, state, doneBytes: Math.min(offset, reached) };
  });
  const next = all.find(({ state }) => !state.done);
  if (!next) {
    const differences = all.flatMap(({ a, b, volume, state: { bytes } }): Difference[] =>
      bytes > 0 ? [{ nodes: [a.node, b.node], volume, bytes }] : [],
    );
    return { refused: false, differences, message: describeDifferences(differences) };
  }

  const { key, a, b, volume, sizeBytes, state } = next;
  const going: Job = {
    ...job,
    interrupted,
    pairs: Object.fromEntries(all.map((one) => [one.key, one.state])),
    doneBytes: all.reduce((sum, one) => sum + one.doneBytes, 0),
    totalBytes: all.reduce((sum, one) => sum + one.sizeBytes, 0),
    message: `comparing ${a.node} with ${b.node}`,
  };
  const pauseMs = (job.notBefore ?? 0) - now;
  if (pauseMs > 0) return { job: going, againMs: Math.min(pauseMs, POLL_MS) };
  if (all.some(isRunning)) return { job: going, againMs: POLL_MS };
  if (!hasTurn) return { job: { ...going, ...PAUSED }, againMs: 60_000 };

  const [slice, tail] = [Math.ceil((bytesPerSecond * SLICE_SECONDS) / MIB) * MIB, sizeBytes - MIB];
  const from = Math.max(state.offset - (interrupted ? 2 * slice : 0), 0);
  const to = from >= tail ? sizeBytes : Math.min(from + slice, tail);
  const start = from === 0 || interrupted ? [`--start=${from / 512}s`] : [];
  const stop = to < sizeBytes ? [`--stop=${to / 512}s`] : [];
  const ms = Math.max(Math.ceil((1000 * (to - from)) / bytesPerSecond), 500);
  const pairs = { ...going.pairs, [key]: { ...state, offset: to } };
  // DRBD skips blocks that are being written.
  const expectRead = Object.fromEntries([a, b].map((one) => [one.node, readBy(one) + 0.75 * (to - from)]));
  return {
    commands: [{ node: a.node, args: ["verify", view.resource, b.nodeId, volume, ...start, ...stop] }],
    job: { ...going, pairs, expectRead, interrupted: false, notBefore: now + ms },
    againMs: Math.min(ms, POLL_MS),
  };
}

export function describeDifferences(differences: Difference[]): string {
  const lines = differences.map(({ nodes, bytes }) => `${nodes.join(" and ")} differ in ${bytes / 1024} KiB`);
  return lines.join("; ") || "the replicas are identical";
}

export type Copy = { key: string; from: Side; to: Side; volume: number; bytes: number };

/** The copies that are still to be made, or why the differences that were `found` cannot be repaired from `node`. */
export function planRepair(
  view: View,
  { verified }: IntegrityRecord,
  { from: node, found }: { from: string; found: string | undefined },
  repaired: string[] = [],
): Copy[] | string {
  const again = "run zea volumes verify again";
  if (!verified?.differences.length) return `no differences are known; ${again}`;
  if (verified.at !== found) return `the differences of ${found} are not the latest; ${again}`;
  if (!view.disks.some((one) => one.node === node)) return `${node} has no replica of ${view.resource} with a disk`;
  const seen = new Map(verified.differences.map((one) => [keyOf(one), one.bytes]));
  const isDirect = ({ a, b }: Pair): boolean => a.node === node || b.node === node;
  const open = pairsOf(view).filter(({ key }) => !repaired.includes(key));
  const changed = open
    .filter(isDirect)
    .find((pair) => marksOf(pair) > (seen.get(pair.key) ?? 0) || (seen.has(pair.key) && marksOf(pair) === 0));
  if (changed) return `what DRBD has marked between ${changed.a.node} and ${changed.b.node} has changed; ${again}`;
  // Two other replicas are equal once both have the source's blocks, but only a copy between them clears their marks.
  return [...open.filter(isDirect), ...open.filter((pair) => !isDirect(pair) && seen.has(pair.key))]
    .filter((pair) => marksOf(pair) > 0)
    .map((pair) => {
      const { key, a, b, volume } = pair;
      const [from, to] = b.node === node || (a.node !== node && b.primary) ? [b, a] : [a, b];
      return { key, from, to, volume, bytes: marksOf(pair) };
    });
}

/** Copies the marked blocks, one pair at a time. Undefined once that is over, and a new verification is to prove it. */
export function repairStep(
  view: View,
  record: IntegrityRecord,
  request: { from: string; found: string },
  job: Job,
): Step | undefined {
  if (job.pairs) return undefined;
  const obstacle = obstacleTo(view) ?? (pairsOf(view).some(isRunning) ? "waiting for a verification" : undefined);
  if (obstacle) return wait(job, obstacle);
  const copies = planRepair(view, record, request, job.repaired);
  if (typeof copies === "string") return refuse(copies);
  if (!copies[0]) return undefined;
  const { key, from, to, volume } = copies[0];
  const args = ["invalidate-remote", view.resource, to.nodeId, volume, "--reset-bitmap=no"];
  const commands: Command[] = [{ node: from.node, args }];
  const repaired = [...(job.repaired ?? []), key];
  return { ...wait({ ...job, repaired }, `copying the differing blocks from ${from.node} to ${to.node}`), commands };
}
