/** Each claim's snapshots and backups, and whether it has a recent backup. */
import { TEMPORARY_LABEL } from "../api/schedule.ts";
import { isFinished, isRestorable } from "../api/volume-backups.ts";
import type { Source } from "../cluster/connection.ts";
import { StateReader } from "../cluster/reader.ts";
import { isGood } from "../cluster/snapshots.ts";
import type { ClusterState } from "../cluster/state.ts";
import type { Unseen } from "../cluster/unseen.ts";
import { compareText, type Named } from "../kube/model/object.ts";
import { groupBy } from "../runtime/model/group.ts";
import type { StateTone } from "./tones.ts";

/** So that one nightly run may be late. */
export const RECENT_MS = 48 * 3_600_000;

export type Copy = {
  kind: "snapshot" | "backup";
  name: string;
  /** `NAMESPACE/NAME`. */
  claim: string;
  /** The moment whose data it holds. */
  at: string;
  state: "Ready" | "Pending" | "Failed";
  message?: string | undefined;
};

/** The worst first. */
const TONES = {
  "No copy": "bad",
  "Snapshots only": "warn",
  "Old backup": "warn",
  Unknown: "dim",
  "Backed up": "good",
} satisfies Record<string, StateTone>;

export type ClaimProtection = {
  claim: string;
  state: keyof typeof TONES;
  tone: StateTone;
  lastSnapshot?: string | undefined;
  lastBackup?: string | undefined;
};

/** docs/reference/json.md describes it. */
export type Protection = { claims: ClaimProtection[]; unseen: Unseen[] };

/** Of one namespace, or of all. Where a kind's CRD is not installed, it has no objects. */
export async function readCopies(
  source: Source,
  namespace: string | undefined,
  withClaims = false,
): Promise<ClusterState> {
  const reader = new StateReader(source, { tolerant: true });
  const parts = ["snapshots", "volumeBackups", ...(withClaims ? (["claims"] as const) : [])] as const;
  await Promise.all(parts.map((part) => reader.list(part, { namespace })));
  return reader.state;
}

/** The newest first. */
export function listCopies({ snapshots = [], volumeBackups = [] }: ClusterState): Copy[] {
  const common = ({ metadata }: Named, claim: string | undefined, at = metadata.creationTimestamp ?? "") => ({
    name: metadata.name,
    claim: `${metadata.namespace}/${claim ?? ""}`,
    at,
  });
  const ofSnapshots = snapshots
    .filter(({ metadata }) => !metadata.deletionTimestamp)
    .map(
      (one): Copy => ({
        kind: "snapshot",
        ...common(one, one.spec?.source?.persistentVolumeClaimName, one.status?.creationTime),
        state: isGood(one) ? "Ready" : one.status?.error ? "Failed" : "Pending",
        message: one.status?.error?.message,
      }),
    );
  const ofBackups = volumeBackups
    .filter(({ metadata, spec }) => !metadata.deletionTimestamp && !spec.forget)
    .map(
      (one): Copy => ({
        kind: "backup",
        ...common(one, one.status?.claimName, one.status?.snapshotTime),
        state: isRestorable(one) ? "Ready" : isFinished(one) ? "Failed" : "Pending",
        message: isRestorable(one) ? undefined : one.status?.conditions?.find(({ type }) => type === "Ready")?.message,
      }),
    );
  return [...ofSnapshots, ...ofBackups].sort((a, b) => compareText(b.at, a.at));
}

/** A snapshot is no backup: it lies on the volume's own disks. */
export function protectionOf(state: ClusterState, recentMs = RECENT_MS): Protection {
  const ready = groupBy(
    listCopies(state).filter((one) => one.state === "Ready"),
    ({ claim }) => claim,
  );
  const bound = (state.claims ?? []).filter(
    ({ metadata, status }) => status?.phase === "Bound" && !metadata.labels?.[TEMPORARY_LABEL],
  );
  const claims = bound.map(({ metadata }): ClaimProtection => {
    const claim = `${metadata.namespace}/${metadata.name}`;
    const newest = (kind: Copy["kind"]): string | undefined => ready.get(claim)?.find((one) => one.kind === kind)?.at;
    const [lastSnapshot, lastBackup] = [newest("snapshot"), newest("backup")];
    const judged = (): ClaimProtection["state"] => {
      if (lastBackup) return state.at.getTime() - Date.parse(lastBackup) <= recentMs ? "Backed up" : "Old backup";
      if (!state.volumeBackups || !state.snapshots) return "Unknown";
      return lastSnapshot ? "Snapshots only" : "No copy";
    };
    return { claim, state: judged(), tone: TONES[judged()], lastSnapshot, lastBackup };
  });
  const rank = ({ state }: ClaimProtection): number => Object.keys(TONES).indexOf(state);
  return { claims: claims.sort((a, b) => rank(a) - rank(b) || compareText(a.claim, b.claim)), unseen: state.unseen };
}

export const lacksBackup = ({ tone }: ClaimProtection): boolean => tone === "bad" || tone === "warn";
