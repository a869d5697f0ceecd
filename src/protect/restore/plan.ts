/** Which copy each claim is restored from, and the claim that is made for it. Nothing here reads the cluster. */
import { createHash } from "node:crypto";
import { zeaGroup } from "../../api/fields.ts";
import { bytesOf } from "../../api/logical-volume.ts";
import { backupKind, RESTORE_FROM, restoreKind, type VolumeRestore } from "../../api/volume-backups.ts";
import { isDnsSubdomain } from "../../kube/model/labels.ts";
import { compareText, type Named, timestamp } from "../../kube/model/object.ts";
import { nearest } from "../../kube/model/suggest.ts";
import type { PersistentVolumeClaim, TypedObjectReference } from "../../kube/model/types.generated.ts";
import { groupBy } from "../../runtime/model/group.ts";
import { some } from "../../runtime/model/words.ts";
import type { ClaimRecord } from "../claim-record.ts";

type Claim = Named & PersistentVolumeClaim;

/** A copy of a claim's data, of whatever kind. */
export type Candidate = {
  /** What a new claim names as its source. */
  source: TypedObjectReference;
  /** The claim that it is a copy of. */
  claim: string;
  /** The moment that it holds. */
  timeMs: number;
  sizeBytes: number;
  record: ClaimRecord | undefined;
  /** Why it cannot be restored, as a phrase to follow its name. */
  unusable?: string | undefined;
};

export type Request = {
  namespace: string;
  /** Without it, every claim that has a copy. */
  claim?: string | undefined;
  /** The name of the copy. Otherwise the newest that is not after `atMs`. */
  from?: string | undefined;
  atMs?: number | undefined;
  /** The new claim's name. */
  to?: string | undefined;
  suffix?: string | undefined;
  storageClass?: string | undefined;
  skipExisting?: boolean | undefined;
  /** The new claims' namespace, if it is another. */
  into?: string | undefined;
  node?: string | undefined;
  /** Whether a driver can clone a snapshot of one class in the other. */
  isAlike?(a: string, b: string): boolean;
};

/** `exists` for a claim that an earlier attempt has made, and that has no volume yet. With `order`, Zea fills the claim, and not its driver. */
export type Restore = { candidate: Candidate; claim: Claim; exists: boolean; order?: VolumeRestore | undefined };
export type Plan = { restores: Restore[]; skipped: { claim: string; why: string }[] };

/** Throws unless all of the request can be done. `claims` are those of the namespace that gets the new ones. */
export function planRestore(request: Request, candidates: readonly Candidate[], claims: readonly Claim[]): Plan {
  const { chosen, skipped } = choose(request, candidates, request.into ? [] : claims);
  const present = new Map(claims.map((claim) => [claim.metadata.name, claim]));
  const restores: Restore[] = [];
  const taken: string[] = [];
  for (const candidate of chosen) {
    const name = request.to ?? candidate.claim + (request.suffix ?? "");
    if (!isDnsSubdomain(name))
      throw new Error(
        `${JSON.stringify(name)} cannot name a claim; use up to 253 lower-case letters, digits, '-' and '.'`,
      );
    const found = present.get(name);
    const order = orderFor(request, candidate, name);
    const source = order ? { apiGroup: zeaGroup, kind: order.kind, name: order.metadata.name } : candidate.source;
    if (!found || isAwaiting(found, source))
      restores.push({
        candidate,
        claim: found ?? claimFor(request, { ...candidate, source }, name),
        exists: found !== undefined,
        order,
      });
    else if (request.skipExisting) skipped.push({ claim: name, why: "it exists" });
    else taken.push(found.metadata.deletionTimestamp ? `${name} (it goes once no pod uses it)` : name);
  }
  if (taken.length > 0) {
    const remedy = request.claim ? "Choose another name with --to" : "Add --suffix or --skip-existing";
    throw new Error(
      `a restore never overwrites a claim, and ${request.into ?? request.namespace} has ${some(taken)}. ${remedy}, or delete it first`,
    );
  }
  return { restores, skipped };
}

function choose(
  request: Request,
  candidates: readonly Candidate[],
  claims: readonly Claim[],
): { chosen: Candidate[]; skipped: Plan["skipped"] } {
  const { namespace, claim, from, atMs = Infinity } = request;
  if (from !== undefined) return { chosen: [named(request, from, candidates)], skipped: [] };

  // Of a snapshot and its backup, the snapshot is quicker.
  const newestFirst = [...candidates].sort(
    (a, b) =>
      b.timeMs - a.timeMs || Number(isBackup(a)) - Number(isBackup(b)) || compareText(b.source.name, a.source.name),
  );
  const series = groupBy(
    newestFirst.filter((one) => !one.unusable && one.claim),
    (one) => one.claim,
  );
  const known = [...new Set([...series.keys(), ...claims.map(({ metadata }) => metadata.name)])].sort();
  const chosen: Candidate[] = [];
  const skipped: Plan["skipped"] = [];
  for (const name of claim ? [claim] : known) {
    const own = series.get(name) ?? [];
    const [found, oldest] = [own.find(({ timeMs }) => timeMs <= atMs), own.at(-1)];
    // --class would change the class of all the others too.
    if (found && !claim && !found.record && !request.storageClass)
      skipped.push({ claim: name, why: "its class is not known, so restore it by itself with --class" });
    else if (found) chosen.push(found);
    else
      skipped.push({
        claim: name,
        why: oldest ? `its oldest good copy is of ${timestamp(oldest.timeMs)}` : "it has no good copy",
      });
  }
  if (chosen.length > 0) return { chosen, skipped };
  const near = claim && !known.includes(claim) && nearest(claim, [...series.keys()]);
  const reasons = skipped.map(({ claim, why }) => `${claim}: ${why}`);
  const why = near ? `did you mean ${near}?` : some(reasons, "; ") || "it has no snapshot and no backup";
  throw new Error(`there is nothing to restore in namespace ${namespace}; ${why}`);
}

function named({ namespace, claim = "" }: Request, name: string, candidates: readonly Candidate[]): Candidate {
  const found = candidates.find(({ source }) => source.name === name);
  if (!found) {
    const near = nearest(
      name,
      candidates.map(({ source }) => source.name),
    );
    throw new Error(`namespace ${namespace} has no copy named ${name}${near ? `; did you mean ${near}?` : ""}`);
  }
  const what = `${found.source.kind} ${name}`;
  if (found.unusable) throw new Error(`${what} ${found.unusable}`);
  if (found.claim && found.claim !== claim)
    throw new Error(
      `${what} is of claim ${found.claim}; if you mean that, write ${namespace}/${found.claim} --to ${claim}`,
    );
  return { ...found, claim };
}

const isBackup = ({ source }: Candidate): boolean => source.kind === backupKind.kind;

/** Undefined if the claim can name the snapshot itself. The name is the same for each attempt. */
function orderFor(request: Request, candidate: Candidate, claimName: string): VolumeRestore | undefined {
  const { namespace, into, node, storageClass, isAlike } = request;
  const { kind, name } = candidate.source;
  const original = candidate.record?.spec.storageClassName;
  const changesClass = storageClass && original && storageClass !== original && !isAlike?.(original, storageClass);
  if (!isBackup(candidate) && !into && !node && !changesClass) return undefined;
  const digest = createHash("sha256").update([namespace, kind, name, into, claimName].join("/")).digest("hex");
  return {
    apiVersion: `${zeaGroup}/v1`,
    kind: restoreKind.kind,
    metadata: { name: `${claimName.slice(0, 200).replace(/[.-]+$/, "")}-${digest.slice(0, 8)}`, namespace },
    spec: {
      [isBackup(candidate) ? "backupName" : "snapshotName"]: name,
      into: { claimName, namespace: into, nodeName: node },
    },
  };
}

function isAwaiting({ metadata, spec }: Claim, source: Candidate["source"]): boolean {
  const { kind, name } = spec?.dataSourceRef ?? spec?.dataSource ?? {};
  return !spec?.volumeName && !metadata.deletionTimestamp && kind === source.kind && name === source.name;
}

function claimFor(
  { namespace, into, storageClass }: Request,
  { source, claim, sizeBytes, record }: Candidate,
  name: string,
): Claim {
  const storageClassName = storageClass ?? record?.spec.storageClassName;
  if (!storageClassName) throw new Error(`the class of claim ${claim} is not known; give it with --class`);
  const { accessModes = ["ReadWriteOnce"], volumeMode, resources } = record?.spec ?? {};
  const recorded = resources?.requests.storage;
  // With the labels of the original, whatever manages that one would adopt or prune a copy beside it.
  const { labels, annotations } =
    name === claim && record && !into
      ? record
      : { labels: undefined, annotations: into ? { [RESTORE_FROM]: namespace } : undefined };
  return {
    apiVersion: "v1",
    kind: "PersistentVolumeClaim",
    metadata: { name, namespace: into ?? namespace, labels, annotations },
    spec: {
      accessModes,
      storageClassName,
      volumeMode,
      resources: { requests: { storage: String(recorded && bytesOf(recorded) >= sizeBytes ? recorded : sizeBytes) } },
      dataSourceRef: source,
    },
  };
}
