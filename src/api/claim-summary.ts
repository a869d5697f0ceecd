/** What Zea tells a team of each of its volumes, in one annotation of the claim. It needs no zod, so agents stay small. */
import { isDnsSubdomain } from "../kube/model/labels.ts";
import { isRecord, type Named } from "../kube/model/object.ts";
import type { Lease } from "../kube/model/types.generated.ts";
import { isByteCount, recordIn } from "./usage.ts";

export const SUMMARY_ANNOTATION = "zea.piraeus.io/summary";

export type Kind = "replicated" | "local";

/** The worst first. */
export const STATES = ["Missing", "Unavailable", "Degraded", "Syncing", "Unknown", "Healthy"] as const;
export type State = (typeof STATES)[number];

export type ReplicaEntry = { node: string; diskful: boolean; state: string; healthy: boolean; inUse?: boolean };
export type Health = { state: State; message?: string; syncPercent?: number; replicas: ReplicaEntry[] };

export const SUMMARY_BYTES = ["usedBytes", "fileSystemBytes", "footprintBytes", "snapshotBytes"] as const;
export type SummaryBytes = { [Field in (typeof SUMMARY_BYTES)[number]]?: number | undefined };

export type ClaimSummary = Health & {
  version: 1;
  /** The claim's. A copy of the claim, as from a backup, has another. */
  uid: string;
  /** The PersistentVolume. */
  volume: string;
  kind: Kind;
  id: string;
  usage: SummaryBytes;
  /** `NAMESPACE/NAME` of the Lease on which the writer says that it keeps this current. Absent without an election. */
  lease?: string | undefined;
};

const isText = (value: unknown): value is string => typeof value === "string";

function isReplica(one: unknown): boolean {
  return (
    isRecord(one) &&
    isText(one.node) &&
    isText(one.state) &&
    [one.diskful, one.healthy].every((flag) => typeof flag === "boolean")
  );
}

/** Undefined if there is none for this very claim, or if it cannot be read. Whoever may edit the claim can write it. */
export function summaryOf({ metadata }: Named): ClaimSummary | undefined {
  const found = recordIn(metadata.annotations?.[SUMMARY_ANNOTATION]) ?? {};
  const {
    version,
    uid,
    volume,
    kind,
    id,
    state,
    message = "",
    syncPercent = 0,
    replicas,
    usage,
    lease = "a/a",
  } = found;
  const isSound =
    version === 1 &&
    uid === metadata.uid &&
    [volume, id, message].every(isText) &&
    (kind === "replicated" || kind === "local") &&
    STATES.some((one) => one === state) &&
    isByteCount(syncPercent) &&
    Array.isArray(replicas) &&
    replicas.every(isReplica) &&
    isRecord(usage) &&
    SUMMARY_BYTES.every((field) => isByteCount(usage[field] ?? 0) && usage[field] !== null) &&
    isText(lease) &&
    /^[^/]+\/[^/]+$/.test(lease) &&
    lease.split("/").every(isDnsSubdomain);
  return isSound ? (found as ClaimSummary) : undefined;
}

/** On the writer's Lease, which is renewed anyway. So an outage costs no write to any claim. */
export const CURRENT_ANNOTATION = "zea.piraeus.io/summaries";

/** Anybody may read the Lease, so a claim is named there only by the start of its UID. */
const markOf = (uid: string): string => uid.slice(0, 8);

/** `behind` are the UIDs of claims whose summary has yet to follow a change of state. */
export function currentText(holder: string, behind: string[]): string {
  return JSON.stringify({ version: 1, holder, behind: behind.map(markOf) });
}

/** Whether the Lease's holder vouches for the summary of that claim. Another program that holds it does not. */
export function vouchesFor({ metadata, spec }: Lease, uid: string): boolean {
  const { version, holder, behind } = recordIn(metadata?.annotations?.[CURRENT_ANNOTATION]) ?? {};
  return version === 1 && holder === spec?.holderIdentity && Array.isArray(behind) && !behind.includes(markOf(uid));
}
