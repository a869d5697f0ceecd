/** From what the disks hold and what the cluster has, to the claims that are given back. */
import { PROVISIONED_BY, type VolumeRecord } from "../../api/volume-record.ts";
import { compareText, type Named } from "../../kube/model/object.ts";
import { quantityOf } from "../../kube/model/quantity.ts";
import type { PersistentVolume, PersistentVolumeClaim } from "../../kube/model/types.generated.ts";
import { resourceOfHandle } from "../../linstor/model/handle.ts";
import { groupBy } from "../../runtime/model/group.ts";
import { some } from "../../runtime/model/words.ts";
import type { Found, Refusal } from "./found.ts";

type Pv = PersistentVolume & Named;
type Claim = PersistentVolumeClaim & Named;

export type Verdict =
  /** `create` has the objects that are missing, in order. */
  | { state: "Ready"; record: VolumeRecord; create: (Pv | Claim)[] }
  /** The cluster has it. */
  | { state: "Present" }
  /** `Skipped` is no fault: nobody had a claim to it. */
  | ({ state: "Refused" | "Skipped" } & Refusal);
export type Planned<F extends Found = Found> = { found: F; verdict: Verdict };

export type Existing = { pvs: readonly Pv[]; claims: readonly Claim[] };

const keyOf = (claim: { namespace?: string; name?: string } | undefined): string =>
  `${claim?.namespace}/${claim?.name}`;
export const claimOf = ({ record }: Found): string | undefined => record && keyOf(record.claim);
export const nameOf = ({ record, id }: Found): string => record?.name ?? id;
const refused = (reason: string, message: string): Verdict => ({ state: "Refused", reason, message });

/** With `names`, only those volumes count. That is how the user settles which of several is to have a claim. */
export function planRecovery<F extends Found>(all: F[], existing: Existing, names: string[] = []): Planned<F>[] {
  const isNamed = (found: Found, name: string): boolean => name === found.id || name === found.record?.name;
  const unknown = names.filter((name) => !all.some((found) => isNamed(found, name)));
  if (unknown.length > 0)
    throw new Error(
      `no volume ${some(unknown)} is waiting on the disks; \`zea recover --dry-run\` lists those that are`,
    );
  const chosen = names.length > 0 ? all.filter((found) => names.some((name) => isNamed(found, name))) : all;

  const handleOf = ({ spec }: Pv): string => `${spec?.csi?.driver} ${resourceOfHandle(spec?.csi?.volumeHandle ?? "")}`;
  const byHandle = groupBy(existing.pvs, (pv) => handleOf(pv).toLowerCase());
  const pvOf = ({ driver, id }: Found): Pv | undefined => byHandle.get(`${driver} ${id}`.toLowerCase())?.[0];
  const pvNames = new Set(existing.pvs.map(({ metadata }) => metadata.name));
  const reserved = groupBy(existing.pvs, ({ spec }) => spec?.claimRef && !spec.claimRef.uid && keyOf(spec.claimRef));
  const claims = new Map(existing.claims.map((claim) => [keyOf(claim.metadata), claim]));
  const isWanted = ({ record }: Found): boolean => names.length > 0 || !record?.unclaimed;
  // One that is refused competes too: it may be the right one.
  const competing = chosen.filter((found) => found.record && isWanted(found) && !pvOf(found));
  const [byClaim, byName] = [groupBy(competing, claimOf), groupBy(competing, nameOf)];

  function judge(found: Found): Verdict {
    const { record, refusal, isUnknown } = found;
    const pv = pvOf(found);
    if (!record) return pv ? { state: "Present" } : { state: "Refused", ...(refusal as Refusal) };
    const key = keyOf(record.claim);
    const claim = claims.get(key);
    if (pv) {
      // An earlier run was cut off between the two objects.
      const lacksClaim = !claim && reserved.get(key)?.includes(pv) && pv.metadata.name === record.name;
      if (!isUnknown && !lacksClaim) return { state: "Present" };
      if (refusal) return { state: "Refused", ...refusal };
      return { state: "Ready", record, create: lacksClaim ? [claimFor(found, record)] : [] };
    }
    if (record.unclaimed && !isWanted(found)) {
      const why = {
        Released: "its claim had been deleted",
        Ephemeral: "its claim belonged to a pod",
        Moved: "it is the old volume of a move, and its claim has newer data on another node",
      }[record.unclaimed];
      return { state: "Skipped", reason: record.unclaimed, message: `${why}; to have it all the same, name it` };
    }
    if (refusal) return { state: "Refused", ...refusal };
    const rivals = [...new Set([...(byClaim.get(key) ?? []), ...(byName.get(record.name) ?? [])])];
    if (rivals.length > 1) {
      const others = some(rivals.filter((one) => one !== found).map(({ id }) => id));
      return refused("Ambiguous", `${others} had the same claim; to choose this one, run \`zea recover ${found.id}\``);
    }
    if (pvNames.has(record.name))
      return refused("NameTaken", `PersistentVolume ${record.name} stands for another volume; see which is right`);
    const [holder] = reserved.get(key) ?? [];
    if (holder)
      return refused("ClaimTaken", `PersistentVolume ${holder.metadata.name} is kept for ${key}; see which is right`);
    // A claim whose PersistentVolume was lost names it still, and is bound again.
    if (claim && (claim.spec?.volumeName !== record.name || claim.metadata.deletionTimestamp)) {
      const remedy = "if it is new and holds nothing that you need, stop what made it and delete it";
      return refused("ClaimTaken", `the claim ${key} exists, and is not this volume's; ${remedy}`);
    }
    return { state: "Ready", record, create: [pvFor(found, record), ...(claim ? [] : [claimFor(found, record)])] };
  }

  return chosen
    .map((found) => ({ found, verdict: judge(found) }))
    .sort((a, b) =>
      compareText(`${claimOf(a.found) ?? "~"} ${a.found.id}`, `${claimOf(b.found) ?? "~"} ${b.found.id}`),
    );
}

/** Its `claimRef` has no UID. So Kubernetes keeps it for that claim, and cannot take it for released. */
function pvFor({ driver, sizeBytes, nodeAffinity }: Found, record: VolumeRecord): Pv {
  const { name, claim, accessModes, volumeMode, mountOptions, fsType } = record;
  return {
    apiVersion: "v1",
    kind: "PersistentVolume",
    metadata: { name, annotations: record.provisioned ? { [PROVISIONED_BY]: driver } : {} },
    spec: {
      ...{ accessModes, volumeMode, mountOptions },
      capacity: { storage: quantityOf(sizeBytes) },
      claimRef: { apiVersion: "v1", kind: "PersistentVolumeClaim", namespace: claim.namespace, name: claim.name },
      csi: { driver, volumeHandle: record.handle, fsType, volumeAttributes: record.attributes },
      nodeAffinity: nodeAffinity && { required: { nodeSelectorTerms: nodeAffinity } },
      persistentVolumeReclaimPolicy: record.reclaimPolicy,
      storageClassName: record.storageClass,
    },
  };
}

/** No provisioner acts on a claim that names its volume. */
function claimFor({ sizeBytes }: Found, record: VolumeRecord): Claim {
  const { name: volumeName, claim, accessModes, volumeMode, storageClass: storageClassName } = record;
  const resources = { requests: { storage: quantityOf(sizeBytes) } };
  return {
    apiVersion: "v1",
    kind: "PersistentVolumeClaim",
    metadata: claim,
    spec: { accessModes, volumeMode, storageClassName, volumeName, resources },
  };
}
