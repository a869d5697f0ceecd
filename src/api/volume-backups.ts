/** The kinds for backups of volumes: where they go, each copy, and each restore. */
import * as z from "zod";
import type { Named } from "../kube/model/object.ts";
import {
  type Column,
  conditionColumn,
  conditions,
  flag,
  integer,
  type KindDefinition,
  NAME_PATTERN,
  text,
} from "./fields.ts";

/** The controller reads no Secret of another type, so a target cannot be pointed at one that its author may not read. */
export const BACKUP_SECRET_TYPE = "zea.piraeus.io/backup";
/** On a BackupTarget. Each new value asks for one more check and listing. */
export const REFRESH_REQUEST = "zea.piraeus.io/refresh";
/** On a claim, the other namespace whose VolumeRestore may fill it. */
export const RESTORE_FROM = "zea.piraeus.io/restore-from";

/** Each kind's spec has exactly one of these fields. */
export const ALTERNATIVES = {
  BackupStore: ["nfs", "hostPath", "claimName", "s3Endpoint"],
  BackupTarget: ["s3", "storeName"],
  VolumeBackup: ["snapshotName", "id"],
  VolumeRestore: ["backupName", "snapshotName"],
};

const matching = (pattern: string, description: string, max = 253) =>
  z.string().max(max).meta({ pattern, description });
const name = (description: string) => matching(NAME_PATTERN, description);
const time = (description: string) => text(description).meta({ description, format: "date-time" });
const rules = (...all: [rule: string, message: string][]) => ({
  "x-kubernetes-validations": all.map(([rule, message]) => ({ rule, message })),
});
const oneOf = (fields: string[]): [string, string] => [
  `[${fields.map((field) => `has(self.${field})`).join(", ")}].exists_one(given, given)`,
  `set exactly one of ${fields.join(", ")}`,
];
const reasonColumn: Column = {
  name: "Reason",
  type: "string",
  jsonPath: ".status.conditions[?(@.type=='Ready')].reason",
};
const phaseColumn: Column = { name: "Phase", type: "string", jsonPath: ".status.phase" };

const work = {
  conditions: conditions.describe("`Ready` is true once it is complete. Until then it gives the reason."),
  doneBytes: integer("int64", "How much has been read or written, while it runs."),
  totalBytes: integer("int64", "How much that will be, as far as is known."),
  completionTime: time("When it was completed or failed."),
};

const endpoint = (description: string) =>
  matching(String.raw`^https?://([-.A-Za-z0-9]+|\[[0-9A-Fa-f:]+\])(:[0-9]{1,5})?/?$`, description);

const storeSpec = z
  .object({
    nfs: z
      .object({
        server: z.string().min(1).describe("The server's name or address."),
        path: matching("^/", "The export, which must let root write.", 4096),
      })
      .optional()
      .describe("An NFS export."),
    hostPath: matching("^/.", "A folder that is the same shared mount on every node.", 4096).optional(),
    claimName: name("A claim in Zea's namespace, whose data is outside the cluster.").optional(),
    s3Endpoint: endpoint(
      "An S3 server with plain HTTP or a private CA, such as `http://minio.minio:9000`. Targets may then name it.",
    ).optional(),
    namespaces: z.array(z.string()).describe("The namespaces that may use it, or `*` for all."),
  })
  .meta(rules(oneOf(ALTERNATIVES.BackupStore)));

const s3 = z.object({
  endpoint: endpoint(
    "The server, such as `https://s3.eu-central-1.amazonaws.com`. One with plain HTTP or a private CA must be in a BackupStore.",
  ),
  bucket: matching("^[a-z0-9][-._a-z0-9]{1,61}[a-z0-9]$", "The bucket. It is created if the keys allow that."),
  prefix: matching(
    "^[A-Za-z0-9_][-._A-Za-z0-9]*(/[A-Za-z0-9_][-._A-Za-z0-9]*)*$",
    "The repository's folder in the bucket. Default: its top.",
  ).optional(),
  region: matching("^[-_A-Za-z0-9]+$", "Default: the server is asked.").optional(),
});

const targetSpec = z
  .object({
    s3: s3.optional().describe("A place in S3."),
    storeName: name(
      "A BackupStore with a mounted path. The repository is its folder that has this namespace's name.",
    ).optional(),
    secretName: name(
      `A Secret of the type \`${BACKUP_SECRET_TYPE}\` with the key, \`RESTIC_PASSWORD\`. For S3 it also has \`AWS_ACCESS_KEY_ID\` and \`AWS_SECRET_ACCESS_KEY\`, and may have \`AWS_SESSION_TOKEN\` and \`ca.crt\`.`,
    ),
    readOnly: flag("Only list and restore. Nothing is written to the target, not even a lock."),
  })
  .meta(rules(oneOf(ALTERNATIVES.BackupTarget)));

const targetStatus = z.object({
  conditions: conditions.describe(
    "`Ready` is true if the key opened the repository at the last check. `Pruned` is false while backups cannot be removed.",
  ),
  lastCheckTime: time("When the repository was last checked and listed."),
  lastRequest: text(`The value that the annotation \`${REFRESH_REQUEST}\` had then.`),
  secretVersion: text("The version that the Secret had then."),
  lastPruneTime: time("When backups were last removed, or that last failed."),
  repository: text("Where a repository was last found, as restic names it. It is not made again there if it is lost."),
});

const backupSpec = z
  .object({
    targetName: name("The BackupTarget."),
    snapshotName: name("The VolumeSnapshot to copy.").optional(),
    id: matching(
      "^[-0-9a-f]+$",
      "Set by Zea in place of `snapshotName`, on a backup that it found in the target.",
      64,
    ).optional(),
    forget: flag(
      "Removes the backup's data from the target, and then this object. Deleting the object removes no data.",
    ),
  })
  .meta(
    rules(oneOf(ALTERNATIVES.VolumeBackup), [
      ["targetName", "snapshotName", "id"]
        .map(
          (field) =>
            `(has(self.${field}) ? has(oldSelf.${field}) && self.${field} == oldSelf.${field} : !has(oldSelf.${field}))`,
        )
        .join(" && "),
      "only forget can be changed",
    ]),
  );

const backupStatus = z.object({
  phase: z
    .enum(["Pending", "Running", "Complete", "Failed", "Missing"])
    .optional()
    .describe("Only `Complete` can be restored."),
  ...work,
  claimName: text("The claim that the snapshot was of."),
  snapshotTime: time("The moment whose data it holds."),
  volumeMode: text("`Filesystem` or `Block`."),
  sizeBytes: integer("int64", "The size of the files, or of the block device."),
  addedBytes: integer("int64", "What it added to the repository."),
  resticSnapshot: text("Its ID for the `restic` program."),
  scratch: z
    .object({
      storageClassName: z.string().describe("The class of the volume that was backed up."),
      bytes: integer("int64", "Its size."),
    })
    .optional()
    .describe("The volume that a test restores it into. Only a backup that was made here has it."),
});

const restoreSpec = z
  .object({
    backupName: name("The VolumeBackup to restore.").optional(),
    snapshotName: name("A VolumeSnapshot to copy into another namespace or class.").optional(),
    into: z
      .object({
        claimName: name("A new claim whose `dataSourceRef` names this object."),
        namespace: name(
          `Default: this one. In another, the claim must have the annotation \`${RESTORE_FROM}\` with this one's name.`,
        ).optional(),
        nodeName: name(
          "Where to make the volume. Default: the node of the claim's first pod, which is awaited if the class would tie the pod to the volume.",
        ).optional(),
      })
      .optional()
      .describe("The claim to fill."),
    test: flag("Restore into a scratch volume, check it, and delete it."),
  })
  .meta(
    rules(
      oneOf(ALTERNATIVES.VolumeRestore),
      ["has(self.into) != (has(self.test) && self.test)", "set either into or test"],
      ["has(self.into) || has(self.backupName)", "only a backup can be tested"],
      ["self == oldSelf", "a restore cannot be changed; create another"],
    ),
  );

const restoreStatus = z.object({
  phase: z.enum(["Pending", "Running", "Complete", "Failed"]).optional().describe("How far it is."),
  ...work,
});

export type BackupStore = Named & { spec: z.input<typeof storeSpec> };
export type BackupTarget = Named & { spec: z.input<typeof targetSpec>; status?: z.input<typeof targetStatus> };
export type VolumeBackup = Named & { spec: z.input<typeof backupSpec>; status?: z.input<typeof backupStatus> };
export type VolumeRestore = Named & { spec: z.input<typeof restoreSpec>; status?: z.input<typeof restoreStatus> };

export function isFinished({ status }: VolumeBackup | VolumeRestore): boolean {
  return status?.phase !== undefined && !["Pending", "Running"].includes(status.phase);
}

export function isRestorable({ metadata, spec, status }: VolumeBackup): boolean {
  return status?.phase === "Complete" && !spec.forget && !metadata.deletionTimestamp;
}

export const storeKind: KindDefinition = {
  kind: "BackupStore",
  plural: "backupstores",
  forAdministrators: true,
  description:
    "A mounted path or a private S3 server that an administrator offers for backups. Of a path, each namespace sees only its own folder.",
  spec: storeSpec.describe("What is offered, and to whom."),
  status: z.object({}).optional().describe("Not used."),
  columns: [{ name: "Namespaces", type: "string", jsonPath: ".spec.namespaces" }],
};

export const targetKind: KindDefinition = {
  kind: "BackupTarget",
  plural: "backuptargets",
  description: "A namespace's restic repository. The backups that it holds appear as VolumeBackups.",
  spec: targetSpec.describe("Where the repository is, and its key."),
  status: targetStatus.optional().describe("How the last check went."),
  columns: [
    conditionColumn("Ready"),
    reasonColumn,
    { name: "Checked", type: "date", jsonPath: ".status.lastCheckTime" },
  ],
};

export const backupKind: KindDefinition = {
  kind: "VolumeBackup",
  plural: "volumebackups",
  description: "One copy of one snapshot in a BackupTarget.",
  spec: backupSpec.describe("What to copy, and where."),
  status: backupStatus.optional().describe("How far the copy is, and what it holds."),
  columns: [
    { name: "Claim", type: "string", jsonPath: ".status.claimName" },
    { name: "Time", type: "string", jsonPath: ".status.snapshotTime" },
    phaseColumn,
    reasonColumn,
    { name: "Target", type: "string", jsonPath: ".spec.targetName", priority: 1 },
    { name: "Bytes", type: "integer", jsonPath: ".status.sizeBytes", priority: 1 },
    { name: "Added", type: "integer", jsonPath: ".status.addedBytes", priority: 1 },
  ],
};

export const restoreKind: KindDefinition = {
  kind: "VolumeRestore",
  plural: "volumerestores",
  description: "Fills one new claim from a backup or a snapshot of this namespace, or tests a backup.",
  spec: restoreSpec.describe("What to restore, and into which claim."),
  status: restoreStatus.optional().describe("How far it is."),
  columns: [
    { name: "Backup", type: "string", jsonPath: ".spec.backupName" },
    { name: "Into", type: "string", jsonPath: ".spec.into.claimName" },
    phaseColumn,
    reasonColumn,
  ],
};
