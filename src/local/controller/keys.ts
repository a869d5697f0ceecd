import { PROVISIONED_BY } from "../../api/volume-record.ts";

/** Keys that Kubernetes and the standard CSI sidecars use. Existing claims and volumes carry them. */
export const ANNOTATION = {
  provisioner: "volume.kubernetes.io/storage-provisioner",
  betaProvisioner: "volume.beta.kubernetes.io/storage-provisioner",
  betaClass: "volume.beta.kubernetes.io/storage-class",
  selectedNode: "volume.kubernetes.io/selected-node",
  provisionedBy: PROVISIONED_BY,
  deletionSecretName: "volume.kubernetes.io/provisioner-deletion-secret-name",
  deletionSecretNamespace: "volume.kubernetes.io/provisioner-deletion-secret-namespace",
  allowModeChange: "snapshot.storage.kubernetes.io/allow-volume-mode-change",
  noNodeExpansion: "volume.kubernetes.io/node-expansion-not-required",
  preResizeCapacity: "volume.alpha.kubernetes.io/pre-resize-capacity",
  /**
   * On PersistentVolumes. If the LogicalVolume is lost, this says which device class to check before the volume counts
   * as gone.
   */
  deviceClass: "zea.piraeus.io/device-class",
  /**
   * On PersistentVolumes: `v1/UID/CLAIM_UID`, set once this object has been bound to that claim. A copy restored from a
   * backup has a new UID, so the annotation no longer matches and its data is not reclaimed when it is Released.
   */
  binding: "zea.piraeus.io/binding",
  /**
   * On a claim whose pod has other new claims: `v1/TIME`, when this controller proposed its selected node or held it
   * back. Without that pod, the selection is taken off.
   */
  held: "zea.piraeus.io/held-for-pod",
  /** On pods, and the same under the legacy driver name. */
  resizeRequested: "topolvm.io/last-resizefs-requested-at",
} as const;

export const FINALIZER = {
  volume: "external-provisioner.volume.kubernetes.io/finalizer",
  cloneSource: "provisioner.storage.kubernetes.io/cloning-protection",
  restoreSource: "provisioner.storage.kubernetes.io/volumesnapshot-as-source-protection",
} as const;

/** Old releases of TopoLVM put these on claims, and nothing else takes them off. */
export const OBSOLETE_FINALIZERS = ["topolvm.io/pvc", "topolvm.cybozu.com/pvc"];

export const IDENTITY_ATTRIBUTE = "storage.kubernetes.io/csiProvisionerIdentity";
export const FS_TYPE_PARAMETER = "csi.storage.k8s.io/fstype";
