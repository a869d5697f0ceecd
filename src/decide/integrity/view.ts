/** One volume as DRBD sees it on each node, and what a decision about it can ask for. */
import type { Difference, Job } from "../../api/integrity.ts";
import type { ResourceStatus } from "../../drbd/model/status.ts";

export type Side = ResourceStatus & {
  node: string;
  /** By volume number, the data generations with the current one first. Empty where they were not read. */
  generations: Record<number, string[]>;
};

/** `disks` has every replica with a disk, and `sides` every replica that answered. `unseen` says why others did not. */
export type View = {
  resource: string;
  disks: { node: string; pool: string; provider: string }[];
  sides: Side[];
  unseen: Record<string, string>;
};

/** Arguments of `drbdsetup`. */
export type Command = { node: string; args: (string | number)[] };
export type Snapshot = { node: string; name: string; pool: string; kind: "LVM" | "ZFS"; volumes: number[] };

/** The job or the ending is recorded once the snapshot and the commands have succeeded. */
export type Step = { commands?: Command[]; snapshot?: Snapshot } & (
  | { job: Job; againMs: number }
  | { refused: boolean; message: string; differences?: Difference[] }
);

export const POLL_MS = 3_000;
/** For a wait that may last. */
export const SLOW_POLL_MS = 15_000;

export const refuse = (message: string): Step => ({ refused: true, message });
export const wait = (job: Job, message: string, againMs = POLL_MS): Step => ({ job: { ...job, message }, againMs });

export const sideOn = ({ sides }: View, node: string): Side | undefined => sides.find((one) => one.node === node);
export const diskSides = (view: View): Side[] => view.disks.flatMap(({ node }) => sideOn(view, node) ?? []);
export const linkOf = (from: Side, to: Side) => from.links.find(({ peerId }) => peerId === to.nodeId);
export const diskOf = ({ devices }: Side): string =>
  devices.find(({ disk }) => disk !== "UpToDate")?.disk ?? "UpToDate";

/** The bytes that `from` has marked as differing from `to`, in one volume or in all. */
export function markedBytes(from: Side, to: Side, only?: number): number {
  const devices = linkOf(from, to)?.devices.filter(({ volume }) => volume === (only ?? volume)) ?? [];
  return devices.reduce((sum, one) => sum + one.markedBytes, 0);
}

export function silence({ unseen }: View, nodes: string[]): string | undefined {
  const node = nodes.find((one) => Object.hasOwn(unseen, one));
  return node && `waiting for ${node}: ${unseen[node]}`;
}
