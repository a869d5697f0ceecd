/** A volume's record as text: its version, a dot, and its JSON, deflated and in base64url. */
import { isDeepStrictEqual } from "node:util";
import { deflateSync, inflateSync } from "node:zlib";
import { type VolumeRecord, volumeRecordSchema } from "../api/volume-record.ts";
import { readJson } from "../runtime/model/json.ts";

const VERSION = 1;
const MAX_JSON_BYTES = 64 * 1024;

/**
 * All the volumes of an LVM group share about 500 KiB of metadata, and this halves what a record takes of that. It is
 * part of version 1: with one letter changed, no existing record would open.
 */
const DICTIONARY = Buffer.from(
  [
    '"attributes":{"linstor.csi.linbit.com/mount-options":"","linstor.csi.linbit.com/post-mount-xfs-opts":"",',
    '"linstor.csi.linbit.com/remote-access-policy":"true","linstor.csi.linbit.com/uses-volume-context":"true"},',
    '"nodeAffinity":[{"matchExpressions":[{"key":"linbit.com/hostname","operator":"In","values":["',
    'topology.kubernetes.io/zone"layout":{"resource":"pvc-","layers":["DRBD","STORAGE"],"volumes":1,"sizeKib":',
    '"properties":{"Aux/csi-provisioning-completed-by":"linstor-csi/v1.","Aux/csi.storage.k8s.io/pvc/name":"',
    '"Aux/csi.storage.k8s.io/pvc/namespace":"","FileSystem/MkfsParams":"","FileSystem/Type":"ext4"},',
    '"volumeProperties":{"DrbdCurrentGi":"","DrbdOptions/Disk/block-size":"512","Linstor/Drbd/freeze-block-size":',
    '"DrbdOptions/Disk/discard-zeroes-if-aligned":"yes","DrbdOptions/Disk/rs-discard-granularity":"65536"},',
    '"group":{"name":"sc-","properties":{"DrbdOptions/Net/rr-conflict":"retry-connect",',
    '"DrbdOptions/Resource/on-no-data-accessible":"suspend-io","DrbdOptions/Resource/on-no-quorum":"suspend-io",',
    '"DrbdOptions/Resource/on-suspended-primary-outdated":"force-secondary","DrbdOptions/Resource/quorum":"majority"},',
    '"filter":{"place_count":2,"storage_pool_list":[""],"layer_stack":["DRBD","STORAGE"],"diskless_on_remaining":false}},',
    '"replicas":[{"node":"","nodeId":0},{"node":"","nodeId":1}]},"written":{"at":"20","deviceBytes":',
    '"labels":{"app.kubernetes.io/component":"","app.kubernetes.io/instance":"","app.kubernetes.io/managed-by":"Helm",',
    '"app.kubernetes.io/name":""},"annotations":{"meta.helm.sh/release-name":"","meta.helm.sh/release-namespace":""}',
    '"unclaimed":"Released","volumeMode":"Block","fsType":"xfs","mountOptions":["noatime"],"reclaimPolicy":"Retain"',
    '{"name":"pvc-","handle":"","claim":{"namespace":"default","name":"data-"},"storageClass":"","sizeBytes":1073741824,',
    '"accessModes":["ReadWriteOnce"],"volumeMode":"Filesystem","fsType":"ext4","reclaimPolicy":"Delete","provisioned":true}',
  ].join(""),
);

export function encodeRecord(record: VolumeRecord): string {
  return `${VERSION}.${deflateSync(JSON.stringify(record), { dictionary: DICTIONARY }).toString("base64url")}`;
}

/** The record, or why there is none. zlib's checksum shows damage. */
export function decodeRecord(text: string | undefined): VolumeRecord | string {
  if (text === undefined) return "it has no record";
  const [, version, body = ""] = /^(\d{1,3})\.(.*)$/s.exec(text) ?? [];
  if (Number(version) > VERSION) return `its record has version ${version}, which needs a newer zea`;
  const damaged = "its record is damaged";
  try {
    const options = { dictionary: DICTIONARY, maxOutputLength: MAX_JSON_BYTES };
    return readJson(volumeRecordSchema, inflateSync(Buffer.from(body, "base64url"), options).toString()) ?? damaged;
  } catch {
    return damaged;
  }
}

/** Texts are not compared, because another zlib may deflate the same record differently. */
export function isSameRecord(stored: VolumeRecord | string, wanted: VolumeRecord): boolean {
  return isDeepStrictEqual(stored, JSON.parse(JSON.stringify(wanted)));
}
