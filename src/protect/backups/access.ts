/** What a namespace may reach: its own targets, keys and snapshots. Nothing here follows a name into another namespace. */
import { BACKUP_SECRET_TYPE, type BackupStore, type BackupTarget } from "../../api/volume-backups.ts";
import { SNAPSHOT_CONTENTS } from "../../cluster/kinds.ts";
import { isGood } from "../../cluster/snapshots.ts";
import { currentCondition } from "../../kube/model/conditions.ts";
import { timestamp } from "../../kube/model/object.ts";
import { parseQuantity } from "../../kube/model/quantity.ts";
import { kinds, type Stored } from "../../kube/resources.ts";
import { type Diagnosis, diagnosis } from "../../reasons/catalogue.ts";
import { type ClaimRecord, claimRecordOn, recordOfClaim } from "../claim-record.ts";
import type { Context } from "../context.ts";
import { CA_FILE, PASSWORD, S3_KEYS, S3_TOKEN } from "../mover/job.ts";
import { REPOSITORY_PATH } from "./objects.ts";
import type { Access, Work } from "./work.ts";

export const isDiagnosis = (value: object): value is Diagnosis => "remedy" in value;
export const bytesIn = (quantity: string | number | undefined): number => Number(parseQuantity(String(quantity)) ?? 0);

const serverOf = (endpoint: string): string => endpoint.replace(/\/$/, "").toLowerCase();

/**
 * A mover speaks from Zea's namespace, where LINSTOR and the nodes may trust it. A server that no administrator has
 * offered must therefore prove its name with a public certificate. Unlike a test of its address, DNS cannot fool that.
 */
export function accessTo({ metadata, spec }: Stored<BackupTarget>, stores: readonly BackupStore[]): Access | Diagnosis {
  const common = { targetUid: metadata.uid, secretName: spec.secretName };
  const offered = stores.filter((one) => one.spec.namespaces.some((name) => ["*", metadata.namespace].includes(name)));
  if (spec.s3) {
    const { bucket, prefix, region } = spec.s3;
    const endpoint = serverOf(spec.s3.endpoint);
    const isOffered = offered.some((one) => serverOf(one.spec.s3Endpoint ?? "") === endpoint);
    if (!isOffered && !endpoint.startsWith("https://"))
      return diagnosis("EndpointNotOffered", { detail: `${endpoint} has no TLS` });
    return { ...common, url: `s3:${[endpoint, bucket, prefix ?? []].flat().join("/")}`, region, isOffered };
  }
  const store = offered.find((one) => one.metadata.name === spec.storeName && !one.spec.s3Endpoint);
  if (!store) return diagnosis("StoreNotOffered", { name: spec.storeName ?? "" });
  const { nfs, hostPath, claimName = "" } = store.spec;
  const mount = nfs
    ? { nfs }
    : hostPath
      ? { hostPath: { path: hostPath, type: "Directory" } }
      : { persistentVolumeClaim: { claimName } };
  return { ...common, url: REPOSITORY_PATH, mount, isOffered: true };
}

/** The way to a target that has passed its check. */
export function readyAccess({ targets, stores }: Context, namespace: string, name: string): Access | Diagnosis {
  const target = targets.get(name, namespace);
  const ready = target && currentCondition(target, "Ready");
  if (!target || ready?.status !== "True")
    return diagnosis("TargetNotReady", {
      name,
      detail: target ? (ready?.message ?? "it is being checked.") : "it does not exist.",
    });
  return accessTo(target, stores.list());
}

/** The values are in base64. */
export type Keys = { data: Record<string, string>; version: string };

export async function keysOf(
  { client, signal }: Context,
  namespace: string,
  access: Access,
): Promise<Keys | Diagnosis> {
  const name = access.secretName;
  const secret = await client.get(kinds.Secret, { name, namespace }, { signal });
  if (secret?.type !== BACKUP_SECRET_TYPE)
    return diagnosis("TargetSecretInvalid", { name, detail: "does not exist, or is of another type" });
  const all = secret.data ?? {};
  const has = (key: string): boolean =>
    Buffer.from(all[key] ?? "", "base64")
      .toString()
      .trim() !== "";
  const needed = [PASSWORD, ...(access.mount ? [] : S3_KEYS)];
  const missing = needed.filter((key) => !has(key));
  if (missing.length > 0)
    return diagnosis("TargetSecretInvalid", { name, detail: `has no ${missing.join(" and no ")}` });
  if (has(CA_FILE) && !access.isOffered)
    return diagnosis("EndpointNotOffered", { detail: `the Secret ${name} has a ${CA_FILE}` });
  const data = Object.fromEntries([...needed, S3_TOKEN, CA_FILE].filter(has).map((key) => [key, all[key] ?? ""]));
  return { data, version: secret.metadata.resourceVersion };
}

/** `home` is the node of a local snapshot, and so of every clone of it. */
export type Source = {
  volume: NonNullable<Work["source"]>;
  record: ClaimRecord;
  time: string;
  home: string | undefined;
};

/** `final` is set if waiting cannot help. */
export async function sourceOf(
  context: Context,
  namespace: string,
  name: string,
): Promise<Source | (Diagnosis & { final?: boolean })> {
  const { snapshots, claims, pvs, storageClasses, logicalVolumes, client, signal } = context;
  const unready = (detail: string): Diagnosis => diagnosis("SourceNotReady", { kind: "VolumeSnapshot", name, detail });
  const snapshot = snapshots.get(name, namespace);
  if (!snapshot) return unready("does not exist");
  const { boundVolumeSnapshotContentName: contentName, error, restoreSize, creationTime } = snapshot.status ?? {};
  if (!isGood(snapshot) || !contentName)
    return unready(error?.message ? `has failed: ${error.message}` : "is not ready");
  const content = await client.get(SNAPSHOT_CONTENTS, { name: contentName }, { signal });
  const snapshotHandle = content?.status?.snapshotHandle;
  if (!content || !snapshotHandle) return unready("is not ready");
  // A team can name any content in a snapshot, but cannot write the content.
  const { volumeSnapshotRef: ref, driver = "", source, sourceVolumeMode } = content.spec;
  if (ref.uid !== snapshot.metadata.uid || ref.namespace !== namespace)
    return { ...unready("names the content of another snapshot"), final: true };

  const claim = claims.get(snapshot.spec?.source?.persistentVolumeClaimName ?? "", namespace);
  const isSame = claim && pvs.get(claim.spec?.volumeName ?? "")?.spec?.csi?.volumeHandle === source?.volumeHandle;
  const record = claimRecordOn(snapshot) ?? (isSame ? recordOfClaim(claim) : undefined);
  const className = record?.spec.storageClassName ?? "";
  if (!record)
    return { ...unready("has outlived its claim, and no schedule has recorded that claim's class"), final: true };
  if (storageClasses.get(className)?.provisioner !== driver)
    return unready(`can be read only through the StorageClass "${className}", and ${driver} has none of that name`);
  const bytes = bytesIn(restoreSize) || bytesIn(record.spec.resources.requests.storage);
  const block = (sourceVolumeMode ?? record.spec.volumeMode) === "Block";
  return {
    volume: { className, driver, bytes, block, snapshotHandle, accessModes: ["ReadWriteOnce"] },
    record,
    home: logicalVolumes.flatMap((cache) => cache.indexed(snapshotHandle))[0]?.spec.nodeName,
    time: timestamp(Date.parse(creationTime ?? snapshot.metadata.creationTimestamp ?? "")),
  };
}
