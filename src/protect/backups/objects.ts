/** The objects that are made in Zea's namespace for a piece of work. Nothing is ever run in a team's namespace. */
import { isLocalDriver } from "../../api/local-names.ts";
import { TEMPORARY_LABEL } from "../../api/schedule.ts";
import { SNAPSHOT_CONTENTS, SNAPSHOT_GROUP, SNAPSHOTS } from "../../cluster/kinds.ts";
import type { KubeObject, Named } from "../../kube/model/object.ts";
import type * as k8s from "../../kube/model/types.generated.ts";
import { MOVER } from "../../render/names.ts";
import { emptyDir, mount } from "../../render/pod.ts";
import { JOB_FILE, JOB_VERSION, type Job, type Volume } from "../mover/job.ts";
import { metadataOf, type Scratch, type WorkRecord } from "./work.ts";

export const SELECTED_NODE = "volume.kubernetes.io/selected-node";
export const REPOSITORY_PATH = "/repository";
const [JOB_PATH, SCRATCH_PATH] = ["/job", "/scratch"];

export const ROLES = ["source", "destination"] as const;
export type Role = (typeof ROLES)[number];

/** Where a mover finds a volume. */
export const volumeAt = (role: Role, block: boolean): Volume => ({
  path: block ? `/dev/${role}` : `/${role}/data`,
  block,
});

/** What it takes to read and set any owner, mode and attribute. Pod Security's `baseline` allows them all. */
const CAPABILITIES = ["CHOWN", "DAC_OVERRIDE", "FOWNER", "FSETID", "MKNOD", "SETFCAP"];

export type Site = { namespace: string; image: string; pullSecrets: string[] };

/** A second name for a snapshot, in Zea's namespace. With `Retain`, deleting it leaves the snapshot alone. */
export function snapshotAlias({ name, source }: WorkRecord, namespace: string): KubeObject[] {
  if (!source) return [];
  const { apiVersion } = SNAPSHOTS;
  const content = {
    driver: source.driver,
    deletionPolicy: "Retain",
    source: { snapshotHandle: source.snapshotHandle },
    sourceVolumeMode: source.block ? "Block" : "Filesystem",
    volumeSnapshotRef: { name, namespace },
  };
  return [
    { apiVersion, kind: SNAPSHOT_CONTENTS.kind, metadata: metadataOf(name, undefined), spec: content },
    {
      apiVersion,
      kind: SNAPSHOTS.kind,
      metadata: metadataOf(name, namespace),
      spec: { source: { volumeSnapshotContentName: name } },
    },
  ];
}

/** `node` is for a local class that binds at once, and would otherwise choose one without regard to the pod. */
export function claimFor(work: string, role: Role, volume: Scratch, namespace: string, node?: string): KubeObject {
  const metadata = metadataOf(work, namespace, role);
  return {
    apiVersion: "v1",
    kind: "PersistentVolumeClaim",
    metadata: {
      ...metadata,
      labels: { ...metadata.labels, [TEMPORARY_LABEL]: "true" },
      ...(node && isLocalDriver(volume.driver) && { annotations: { [SELECTED_NODE]: node } }),
    },
    spec: {
      storageClassName: volume.className,
      accessModes: volume.accessModes,
      volumeMode: volume.block ? "Block" : "Filesystem",
      resources: { requests: { storage: String(volume.bytes) } },
      ...(role === "source" && { dataSource: { apiGroup: SNAPSHOT_GROUP, kind: SNAPSHOTS.kind, name: work } }),
    },
  };
}

/** The pod cannot start without it. `keys` are in base64. */
export function secretFor(
  { name, task, access }: WorkRecord,
  keys: Record<string, string>,
  namespace: string,
): KubeObject {
  const job: Job = { ...task, version: JOB_VERSION, repository: access && { url: access.url, region: access.region } };
  const data = { ...keys, [JOB_FILE]: Buffer.from(JSON.stringify(job)).toString("base64") };
  return { apiVersion: "v1", kind: "Secret", metadata: metadataOf(name, namespace), data };
}

export type PodOptions = { suffix: string; roles: Role[]; tolerated: string[]; recordUid: string };

/** It has no token, and sees nothing but the volumes and the repository of one namespace. */
export function podFor(
  work: WorkRecord,
  site: Site,
  { suffix, roles, tolerated, recordUid }: PodOptions,
): Named & k8s.Pod {
  const { name, task, access, owner, node } = work;
  const mounts = [mount("job", JOB_PATH, { readOnly: true }), mount("scratch", SCRATCH_PATH)];
  const devices: { name: string; devicePath: string }[] = [];
  const volumes: k8s.Volume[] = [
    { name: "job", secret: { secretName: name, defaultMode: 0o400 } },
    emptyDir("scratch"),
  ];
  for (const role of roles) {
    const { path, block } = volumeAt(role, work[role]?.block ?? false);
    volumes.push({ name: role, persistentVolumeClaim: { claimName: `${name}-${role}` } });
    if (block) devices.push({ name: role, devicePath: path });
    else mounts.push(mount(role, path));
  }
  if (access?.mount) {
    const readOnly = task.do === "restore" || (task.do === "list" && !task.create);
    volumes.push({ ...access.mount, name: "repository" });
    mounts.push(mount("repository", REPOSITORY_PATH, { subPath: owner.namespace, readOnly }));
  }
  const onNode = [{ matchFields: [{ key: "metadata.name", operator: "In", values: [node ?? ""] }] }];
  return {
    apiVersion: "v1",
    kind: "Pod",
    metadata: {
      ...metadataOf(name, site.namespace, suffix),
      // `kubectl drain` refuses a pod that nothing would replace.
      ownerReferences: [{ apiVersion: "v1", kind: "ConfigMap", name, uid: recordUid, controller: true }],
    },
    spec: {
      restartPolicy: "Never",
      // restic takes the lock of a dead process on its own host for stale. Pruning must not: that one may only be cut off.
      ...(task.do !== "forget" && { hostname: name }),
      serviceAccountName: MOVER,
      automountServiceAccountToken: false,
      enableServiceLinks: false,
      nodeSelector: { "kubernetes.io/os": "linux" },
      ...(node && {
        affinity: { nodeAffinity: { requiredDuringSchedulingIgnoredDuringExecution: { nodeSelectorTerms: onNode } } },
      }),
      tolerations: tolerated.map((key) => ({ key, operator: "Exists" })),
      imagePullSecrets: site.pullSecrets.map((secret) => ({ name: secret })),
      securityContext: { runAsUser: 0, runAsGroup: 0, seccompProfile: { type: "RuntimeDefault" } },
      containers: [
        {
          name: "mover",
          image: site.image,
          imagePullPolicy: "IfNotPresent",
          command: ["zea", "mover", `--job=${JOB_PATH}`, `--scratch=${SCRATCH_PATH}`],
          terminationMessagePolicy: "FallbackToLogsOnError",
          resources: { requests: { cpu: "100m", memory: "256Mi" } },
          securityContext: {
            allowPrivilegeEscalation: false,
            readOnlyRootFilesystem: true,
            capabilities: { drop: ["ALL"], add: CAPABILITIES },
          },
          volumeMounts: mounts,
          volumeDevices: devices,
        },
      ],
      volumes,
    },
  };
}
