/** Why a claim has no volume, or does not grow. */

const FILE_SYSTEM_MAY_BE_FULL = "Zea does not see how full a file system is: if one is, raise its claim's request.";

export const CLAIM_REASONS = {
  ClaimMissing: {
    meaning: "The pod names a claim that does not exist.",
    message: "There is no claim {name} in namespace {namespace}.",
    remedy: "Create it, or correct the pod's claimName.",
  },
  "ClaimMissing.ephemeral": {
    meaning: "An ephemeral volume has no claim yet.",
    message: "There is no claim {name} in namespace {namespace}.",
    remedy: "Kubernetes makes it for an ephemeral volume. The pod's events say why it has not.",
  },
  ClaimTerminating: {
    meaning: "The claim is deleted, but pods or finalizers keep it.",
    message: "Claim {name} has been deleted, and is kept only by {holders}. No new pod can use it.",
    remedy: "It goes when they do, and can then be created anew.",
  },
  "ClaimTerminating.delete": {
    meaning: "The volume of a deleted claim has the reclaim policy Delete.",
    message: "Claim {name} has been deleted, and is kept only by {holders}. No new pod can use it.",
    remedy: "When they go, its DATA IS DESTROYED. To keep the data, first make its volume Retain.",
  },
  "ClaimTerminating.unseen": {
    meaning: "The volume of a deleted claim could not be read.",
    message: "Claim {name} has been deleted, and is kept only by {holders}. No new pod can use it.",
    remedy:
      "When they go, its DATA IS DESTROYED, unless its volume, which could not be seen, is Retain. To keep the data, first make its volume Retain.",
  },
  ClaimInUse: {
    meaning: "Another pod has this ReadWriteOncePod claim.",
    message: "Claim {name} is ReadWriteOncePod, and pod {pod} has it.",
    remedy: "End that pod, or give this one its own claim.",
  },
  ClaimPending: {
    meaning: "The claim has waited for more than two minutes.",
    message: "still waiting for a volume",
    remedy: "Run `zea why pvc` on it.",
  },
  ConsumerNotScheduled: {
    meaning: "The claim waits for a pod that has no node yet.",
    message: "Claim {claim} gets its volume once pod {pod} has a node, and it has none yet.",
    remedy: "Ask about the pod.",
  },
  PodBypassesScheduler: {
    meaning: "The pod sets spec.nodeName, but its claim waits for the scheduler.",
    message: "Pod {pod} sets spec.nodeName, so the scheduler never chooses a node for claim {claim}.",
    remedy: "Create the pod anew with the nodeSelector kubernetes.io/hostname: {node} in its place.",
  },
  AccessModeUnsupported: {
    meaning: "The claim asks to share a local volume between nodes.",
    message: "Claim {claim} asks for {mode}, but a local volume is on one node.",
    remedy: "Create the claim anew as ReadWriteOnce, or with a replicated class.",
  },
  RawBlockRefused: {
    meaning: "A raw block claim is not bound, because it could read deleted data in a thick pool.",
    message: "Claim {claim} is not bound, because it could read deleted data in the thick LVM pool {pool}. {hint}",
    remedy: "Create the claim anew in another class, or accept the risk.",
  },
  NfsDisabled: {
    meaning: "A ReadWriteMany claim needs the NFS server, which is off.",
    message: "Claim {claim} is a ReadWriteMany file system, which needs the NFS server, and that is turned off.",
    remedy: "Turn it on, or ask for ReadWriteOnce.",
  },
  SourceMissing: {
    meaning: "The claim's data source does not exist.",
    message: "Claim {claim} is copied from {source}, which does not exist.",
    remedy: "Create the claim anew from one that does.",
  },
  SourceNotBound: {
    meaning: "The claim is a clone of a claim that has no volume.",
    message: "Claim {claim} is copied from {source}, which is not ready: {detail}",
    remedy: "The claim goes on once it is.",
  },
  SnapshotNotReady: {
    meaning: "The claim is restored from a snapshot that is not ready.",
    message: "Claim {claim} is copied from {source}, which is not ready: {detail}",
    remedy: "The claim goes on once it is.",
  },
  NoMatchingVolume: {
    meaning: "The claim has an empty storageClassName, and no volume fits it.",
    message: "Claim {name} has an empty storageClassName, so it waits for a PersistentVolume made by hand.",
    remedy: "Create a PersistentVolume that fits, or create the claim anew with a class.",
  },
  VolumeMissing: {
    meaning: "The claim's PersistentVolume does not exist.",
    message: "Claim {name} names the PersistentVolume {volume}, which does not exist.",
    remedy: "Create it again from a backup. Its data may still be there, as an orphan.",
  },
  VolumeReserved: {
    meaning: "The PersistentVolume belongs to another claim.",
    message: "PersistentVolume {volume} is reserved for another claim, or an earlier one: {owner}.",
    remedy: "Reserve it for this claim, or name another.",
  },
  NotBound: {
    meaning: "Kubernetes does not bind the claim to the volume that it names.",
    message: "Claim {name} is not bound to {volume}: {detail}",
    remedy: "Their class, size, access modes and volume mode must agree.",
  },
  ProvisioningFailed: {
    meaning: "The provisioner reports an error.",
    remedy: "Fix what the error says. It is tried again.",
  },
  Resizing: {
    meaning: "The volume is still growing.",
    message: "Claim {effect}: {detail}",
    remedy: "If that is new, ask again in a minute.",
  },
  ResizeFailed: {
    meaning: "The volume could not grow.",
    message: "Claim {effect}: {detail}",
    remedy: "Fix what the error says, or lower the request to anything above the present size.",
  },
  "Unexplained.claim": {
    meaning: "The claim waits, and nothing reports an error.",
    message: "Claim {name} waits for {provisioner}, which has reported no error. Nothing that was seen explains it.",
    remedy: "If the claim is new, ask again in a minute.",
  },
  "Unexplained.starting": {
    meaning: "The pod does not start, and no cause was found.",
    message: "No certain cause was found. Kubernetes says: {detail}",
    remedy: "Storage is not ruled out. If the pod is new, ask again in a minute.",
  },
  "Unexplained.running": {
    meaning: "The pod fails after it has mounted its volumes.",
    message: "No certain cause was found. Kubernetes says: {detail}",
    remedy: `Storage is not ruled out. ${FILE_SYSTEM_MAY_BE_FULL}`,
  },
  NotStorage: {
    meaning: "The pod's trouble does not come from storage.",
    message: "No fault of storage holds it up. Kubernetes says: {detail}",
    remedy: "Start from what Kubernetes says.",
  },
  "NotStorage.running": {
    meaning: "The pod has mounted its volumes, and they work.",
    message: "No fault of storage holds it up. Kubernetes says: {detail}",
    remedy: `Start from what Kubernetes says. ${FILE_SYSTEM_MAY_BE_FULL}`,
  },
} as const;
