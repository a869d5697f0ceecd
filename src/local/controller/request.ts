/** From a claim and its class to what is asked of a node, and from the node's answer to a PersistentVolume. */

import type { LocalNames } from "../../api/local-names.ts";
import { currentBytesOf, type LogicalVolume, volumeIdOf } from "../../api/logical-volume.ts";
import { deviceClassOf } from "../../api/storage-report.ts";
import { Status } from "../../csi/status.ts";
import type { Named } from "../../kube/model/object.ts";
import type { PersistentVolume, StorageClass } from "../../kube/model/types.generated.ts";
import { StorageError } from "../errors.ts";
import { filesystemOf } from "../filesystems.ts";
import { quantityOf } from "../protocol.ts";
import { ANNOTATION, FINALIZER, FS_TYPE_PARAMETER, IDENTITY_ATTRIBUTE } from "./keys.ts";
import { type Claim, classNameOf, modeOf, sourceRefOf, volumeNameFor } from "./objects.ts";

export type ClaimRequest = {
  claim: Claim;
  storageClass: StorageClass;
  deviceClass: string;
  optionClass: string | undefined;
  /** Undefined for a block volume, and empty for the node's default. */
  fsType: string | undefined;
};

const ACCESS_MODES = ["ReadWriteOnce", "ReadWriteOncePod"];
/** This driver has no use for Secrets, so those parameters are passed over. */
const UNKNOWN_RESERVED = /^csi\.storage\.k8s\.io\/(?!fstype$|(.+-)?secret-(name|namespace)$)/;

function refuse(message: string): never {
  throw new StorageError(Status.invalidArgument, message);
}

export function claimRequestOf(claim: Claim, storageClass: StorageClass, names: LocalNames): ClaimRequest {
  const { accessModes = [], selector, volumeAttributesClassName } = claim.spec ?? {};
  const shared = accessModes.find((mode) => !ACCESS_MODES.includes(mode));
  if (shared) refuse(`a local volume cannot be ${shared}; set spec.accessModes to ${ACCESS_MODES.join(" or ")}`);
  if (selector) refuse("a claim with spec.selector only binds to an existing volume; remove it to get a new one");
  if (volumeAttributesClassName) refuse("local volumes have no attributes; remove spec.volumeAttributesClassName");
  const { namespace } = claim.metadata;
  if ((sourceRefOf(claim)?.namespace || namespace) !== namespace) {
    refuse("the source must be in the claim's namespace; remove spec.dataSourceRef.namespace");
  }

  const { parameters = {} } = storageClass;
  const where = `StorageClass ${classNameOf(claim)}`;
  const unknown = Object.keys(parameters).find((key) => UNKNOWN_RESERVED.test(key));
  if (unknown) refuse(`${where} has the unknown parameter ${unknown}; the file system goes in ${FS_TYPE_PARAMETER}`);
  const fsTypes = Object.entries(parameters).filter(([key]) => key === FS_TYPE_PARAMETER || /^fstype$/i.test(key));
  if (fsTypes.length > 1) refuse(`${where} names the file system twice; keep only ${FS_TYPE_PARAMETER}`);
  const fsType = modeOf(claim) === "Block" ? undefined : (fsTypes[0]?.[1] ?? "");
  if (fsType && !filesystemOf(fsType)) {
    refuse(`${where} asks for the file system ${fsType}; set ${FS_TYPE_PARAMETER} to ext4, xfs or btrfs`);
  }
  return {
    claim,
    storageClass,
    deviceClass: parameters[names.deviceClass] ?? "",
    optionClass: parameters[names.optionClass],
    fsType,
  };
}

export const retains = ({ storageClass }: ClaimRequest): boolean =>
  (storageClass.reclaimPolicy ?? "Delete") !== "Delete";

/**
 * The same object that external-provisioner would create, so that Zea and TopoLVM can each manage the other's volumes.
 */
export function pvFor(
  claimRequest: ClaimRequest,
  volume: LogicalVolume,
  names: LocalNames,
  identity: string,
): PersistentVolume & Named {
  const { claim, storageClass, fsType } = claimRequest;
  const { name, namespace, uid, resourceVersion } = claim.metadata;
  const onNode = { key: names.topology, operator: "In", values: [volume.spec.nodeName] };
  return {
    apiVersion: "v1",
    kind: "PersistentVolume",
    metadata: {
      name: volumeNameFor(uid),
      annotations: {
        [ANNOTATION.provisionedBy]: names.driver,
        [ANNOTATION.deletionSecretName]: "",
        [ANNOTATION.deletionSecretNamespace]: "",
        [ANNOTATION.deviceClass]: deviceClassOf(volume),
      },
      finalizers: retains(claimRequest) ? undefined : [FINALIZER.volume],
    },
    spec: {
      accessModes: claim.spec?.accessModes,
      capacity: { storage: quantityOf(currentBytesOf(volume)) },
      claimRef: { apiVersion: "v1", kind: "PersistentVolumeClaim", name, namespace, uid, resourceVersion },
      csi: {
        driver: names.driver,
        volumeHandle: volumeIdOf(volume) ?? "",
        fsType,
        volumeAttributes: { [IDENTITY_ATTRIBUTE]: identity },
      },
      mountOptions: storageClass.mountOptions,
      nodeAffinity: { required: { nodeSelectorTerms: [{ matchExpressions: [onNode] }] } },
      persistentVolumeReclaimPolicy: storageClass.reclaimPolicy ?? "Delete",
      storageClassName: classNameOf(claim),
      volumeMode: modeOf(claim),
    },
  };
}
