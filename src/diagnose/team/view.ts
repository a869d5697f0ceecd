/** A namespace's volumes, for somebody who may see only that namespace. */
import type { Health } from "../../api/claim-summary.ts";
import { bytesOf } from "../../api/logical-volume.ts";
import type { VolumeUsage } from "../../cluster/capacity/usage.ts";
import type { Source } from "../../cluster/connection.ts";
import { StateReader } from "../../cluster/reader.ts";
import type { ClusterState, ObjectOf, ReadOptions } from "../../cluster/state.ts";
import { type Unseen, unseenOf } from "../../cluster/unseen.ts";
import { kindOf } from "../../cluster/volume-ids.ts";
import { podsByClaim, type VolumeEntry, worstFirst } from "../../cluster/volumes.ts";
import { hasStatus } from "../../kube/errors.ts";
import { compareText, type Named } from "../../kube/model/object.ts";
import { kinds } from "../../kube/resources.ts";
import { groupBy } from "../../runtime/model/group.ts";
import { some } from "../../runtime/model/words.ts";
import { type ClaimCopies, copiesByClaim } from "./copies.ts";
import { type Published, readPublished } from "./published.ts";

export type TeamVolume = VolumeEntry & ClaimCopies & { usage: VolumeUsage };

/** `state` has the objects that it was made from. */
export type TeamView = { at: string; volumes: TeamVolume[]; unseen: Unseen[]; state: ClusterState };

/** `live` is what an administrator sees of the same volumes. Where it knows a state, that goes before the summary's. */
type Options = ReadOptions & { live?: readonly VolumeEntry[] | undefined };
type Claim = ObjectOf<"claims">;

const keyOf = ({ metadata }: Named): string => `${metadata.namespace}/${metadata.name}`;

/** False for a user who may not list PersistentVolumes. */
export async function seesCluster({ client }: Pick<Source, "client">): Promise<boolean> {
  try {
    await client.list(kinds.PersistentVolume, { fieldSelector: "metadata.name=none" });
    return true;
  } catch (error) {
    if (hasStatus(error, 403)) return false;
    throw error;
  }
}

/** Without a namespace it reads all. It asks neither LINSTOR nor for anything that is cluster-scoped. */
export async function readTeamView(
  source: Source,
  namespace: string | undefined,
  options: Options = {},
): Promise<TeamView> {
  const { signal, timeoutMs, live = [] } = options;
  const reader = new StateReader(source, { tolerant: true, signal });
  const parts = ["claims", "pods", "snapshots", "volumeBackups"] as const;
  await Promise.all(parts.map((part) => reader.list(part, { namespace })));
  signal?.throwIfAborted();
  const { state } = reader;
  const { claims = [], unseen } = state;
  unseen.sort((a, b) => compareText(a.part, b.part));

  const seen = new Map(live.map((one) => [one.claim, one]));
  const isKnown = (claim: Claim): boolean => (seen.get(keyOf(claim))?.state ?? "Unknown") !== "Unknown";
  const published = await readPublished(source.client, claims, claims.every(isKnown) ? [] : unseen, {
    signal,
    ...(timeoutMs && { timeoutMs }),
  });
  const pods = podsByClaim(state);
  const copiesOf = copiesByClaim(state);

  const volumes = claims.flatMap((claim): TeamVolume[] => {
    const [key, found] = [keyOf(claim), published.get(claim.metadata.uid)];
    const entry = isKnown(claim) || (seen.has(key) && !found) ? seen.get(key) : entryOf(claim, found);
    if (!entry) return [];
    const copies = copiesOf(key);
    const usage = usageOf(claim, entry, found, copies.snapshots?.length);
    return [{ ...entry, pods: pods(key), usage, ...copies }];
  });
  const unknown = volumes.filter((one) => one.state === "Unknown" && !seen.has(one.claim));
  for (const [why, group] of groupBy(unknown, ({ message = "" }) => message.split(";")[0]))
    unseen.push(
      unseenOf("summaries", `the present health and use of ${some(group.map(({ claim }) => claim ?? ""))}`, why),
    );
  return { at: state.at.toISOString(), volumes: volumes.sort(worstFirst), unseen, state };
}

/** Undefined for a claim that has no volume, or one of another driver. */
function entryOf(claim: Claim, found: Published | undefined): VolumeEntry | undefined {
  const { metadata, spec, status } = claim;
  const kind = found?.summary.kind ?? kindOf(metadata.annotations?.["volume.kubernetes.io/storage-provisioner"]);
  if (!kind || !spec?.volumeName || (!found && status?.phase === "Pending")) return undefined;
  const unpublished: Health =
    status?.phase === "Lost"
      ? { state: "Missing", message: "its PersistentVolume is gone", replicas: [] }
      : { state: "Unknown", message: "Zea has not published its summary yet", replicas: [] };
  return {
    name: spec.volumeName,
    kind,
    id: found?.summary.id ?? spec.volumeName,
    claim: keyOf(claim),
    storageClass: spec.storageClassName || undefined,
    sizeBytes: bytesOf(status?.capacity?.storage ?? spec.resources?.requests?.storage),
    ...(found?.health ?? unpublished),
  };
}

function usageOf(
  { metadata }: Claim,
  entry: VolumeEntry,
  found: Published | undefined,
  snapshots: number | undefined,
): VolumeUsage {
  const { name, kind, storageClass, sizeBytes: requestedBytes, replicas } = entry;
  const { usedBytes, fileSystemBytes, footprintBytes, snapshotBytes } = found?.summary.usage ?? {};
  return {
    ...{ name, kind, namespace: metadata.namespace, claim: metadata.name, storageClass, requestedBytes },
    ...{ usedBytes, fileSystemBytes, footprintBytes, snapshots, snapshotBytes },
    copies: replicas.length > 0 ? replicas.filter(({ diskful }) => diskful).length : undefined,
    snapshotBytesEstimated: snapshotBytes ? true : undefined,
  };
}
