/** Why a backup of a volume, its target or a restore waits or has failed. */

export const BACKUP_REASONS = {
  TargetNotReady: {
    meaning: "The BackupTarget does not exist, or has not passed its check.",
    message: "The BackupTarget {name} is not ready: {detail}",
    remedy: "See `kubectl get backuptargets`.",
  },
  TargetReadOnly: {
    meaning: "The BackupTarget is only for restores.",
    message: "The BackupTarget {name} is read-only.",
    remedy: "Name another target, or remove its `spec.readOnly`.",
  },
  TargetSecretInvalid: {
    meaning: "The Secret of a BackupTarget is missing, of another type, or lacks a key.",
    message: "The Secret {name} {detail}.",
    remedy: "Create it with the type `zea.piraeus.io/backup`, `RESTIC_PASSWORD` and, for S3, both AWS keys.",
  },
  StoreNotOffered: {
    meaning: "The BackupStore does not exist, or does not list the namespace.",
    message: "No BackupStore named {name} offers a mounted path to this namespace.",
    remedy: "Ask an administrator to add the namespace to its `spec.namespaces`.",
  },
  EndpointNotOffered: {
    meaning: "An S3 server with plain HTTP or a private CA can be used only if a BackupStore offers it.",
    message: "No BackupStore offers this server to this namespace, and {detail}.",
    remedy: "Use HTTPS with a public certificate, or ask an administrator for a BackupStore with this `s3Endpoint`.",
  },
  WrongKey: {
    meaning: "The repository was made with another key.",
    message: "RESTIC_PASSWORD does not open the repository.",
    remedy: "Put the key that it was made with into the Secret, or give the target another prefix.",
  },
  NoRepository: {
    meaning: "The target holds no repository, though it did, or is read-only.",
    message: "There is no repository at the target.",
    remedy: "Check the bucket and prefix, or the mount. To begin a new one there, create the BackupTarget again.",
  },
  TargetUnreachable: {
    meaning: "The S3 server does not answer, or its certificate is not trusted.",
    message: "The target cannot be reached: {detail}",
    remedy:
      "Check `spec.s3.endpoint`, and the way there from Zea's namespace. A private CA goes in the Secret as `ca.crt`, and needs a BackupStore.",
  },
  TargetDenied: {
    meaning: "The S3 server or the file system refuses access.",
    message: "The target refuses access: {detail}",
    remedy: "Check the AWS keys in the Secret and the bucket's policy. A mounted path must let root write.",
  },
  TargetFull: {
    meaning: "The bucket or the mounted path has no room.",
    message: "The target is full: {detail}",
    remedy: "Give it more room, which even removing a backup needs, and keep fewer. Earlier backups are unharmed.",
  },
  RepositoryDamaged: {
    meaning: "A file of the repository is missing or altered.",
    message: "The repository is damaged: {detail}",
    remedy: "Run `restic check --read-data` on it, and follow its advice. Other backups in it may be whole.",
  },
  RepositoryLocked: {
    meaning: "Another program is using the repository. The lock of one that was killed ends after 30 minutes.",
    message: "The repository is locked: {detail}",
    remedy: "Wait, or end the other program. Only one cluster should write to a repository.",
  },
  SourceUnreadable: {
    meaning: "Some of the volume could not be read, so the backup does not count.",
    message: "Not all of the volume could be read: {detail}",
    remedy: "Check the volume's file system and disk, and back up a new snapshot.",
  },
  RestoreTooLarge: {
    meaning: "The data does not fit into the new claim.",
    message: "The data does not fit: {detail}",
    remedy: "Delete the claim, and restore into a larger one.",
  },
  MoverFailed: {
    meaning: "The pod that copies the data has failed, or was killed five times.",
    message: "The copy has failed: {detail}",
    remedy: "Fix what the message names, and ask again with a new object.",
  },
  MoverStarting: {
    meaning: "The pod that copies the data, or a volume for it, is not there yet. After two hours the work fails.",
    message: "The copy has not begun: {detail}",
    remedy: "Wait, or fix what the message names.",
  },
  MoverRunning: { meaning: "The data is being copied.", remedy: "Wait." },
  MoverQueued: {
    meaning: "A target takes one backup at a time, and a namespace and the cluster only a few.",
    message: "It waits for other backups or restores to end.",
    remedy: "Wait.",
  },
  SourceNotReady: {
    meaning: "The snapshot or backup to copy from is missing, unfinished or has failed.",
    message: "The {kind} {name} {detail}.",
    remedy: "Wait for it, or name another. Only thin, ZFS and file pools can make snapshots.",
  },
  BackupNotListed: {
    meaning: "The last check of the target did not find this backup.",
    message: "The repository does not hold this backup.",
    remedy: "Check that the target still names the same place. If the backup was removed, delete this object.",
  },
  RestoreClaimAwaited: {
    meaning: "A restore fills only a new claim that asks for it.",
    message: "No unbound claim {claim} asks for this restore.",
    remedy: "Create it with a `dataSourceRef` to this object and, in another namespace, `zea.piraeus.io/restore-from`.",
  },
  RestoreAwaitsPod: {
    meaning: "The class makes a volume where its first pod is scheduled, and so does a restore.",
    message: "The claim is filled when its first pod is scheduled.",
    remedy: "Start the pod, or restore again with `--node`.",
  },
  NoRoomForTest: {
    meaning: "A restore test was called off, before its scratch volume could fill a thin pool.",
    message: "The test was called off: {detail}",
    remedy: "Add a disk, or remove `testEveryDays`.",
  },
  RestoreUnfit: {
    meaning: "The claim or the class does not suit what is to be restored.",
    remedy: "Fix that, and restore again.",
  },
} as const;
