/** The objects that a trial creates, and how to recognise them. */
import { SNAPSHOT_GROUP, SNAPSHOTS, type SnapshotContent, type VolumeSnapshot } from "../../../cluster/kinds.ts";
import type { Named } from "../../../kube/model/object.ts";
import type * as k8s from "../../../kube/model/types.generated.ts";
import { LABEL } from "../../../render/names.ts";
import { literal, mount, RESTRICTED_CONTEXT } from "../../../render/pod.ts";
import type { Claim, Pod } from "../../why/facts.ts";
import { commandFor, type Job } from "./script.ts";

const COMPONENT = "zea-trial";
export const SELECTOR = `${LABEL.component}=${COMPONENT}`;
export const RESTORED = "copy";
const DATA = "/data";
/** The user of Zea's image. */
const USER = 65_532;

/** A run is `zea-trial-ID`, and its trial of one class `zea-trial-ID-NUMBER`. Their objects' names begin with that. */
export type Owner = { namespace: string; name: string };

export const runName = (id: Buffer): string => `${COMPONENT}-${id.toString("hex", 0, 5)}`;

/** The run that an object, or a reference to one, is named after. */
export function runOf({ name = "", namespace }: k8s.ObjectReference = {}): Owner | undefined {
  const run = /^zea-trial-[0-9a-f]{10}(?=$|-\d+-[a-z]+$)/.exec(name)?.[0];
  return run && namespace ? { namespace, name: run } : undefined;
}

export function belongsTo(owner: Owner, ref: k8s.ObjectReference = {}): boolean {
  return runOf(ref)?.namespace === owner.namespace && Boolean(ref.name?.startsWith(`${owner.name}-`));
}

export function takenFor({ metadata, spec }: SnapshotContent): k8s.ObjectReference | undefined {
  return metadata.name === `snapcontent-${spec.volumeSnapshotRef.uid}` ? spec.volumeSnapshotRef : undefined;
}

export function metadataOf({ namespace, name }: Owner, role?: string): Named["metadata"] {
  return { name: role ? `${name}-${role}` : name, namespace, labels: { [LABEL.component]: COMPONENT } };
}

export function claimFor(owner: Owner, storageClassName: string, bytes: number, from?: Named): Claim {
  return {
    apiVersion: "v1",
    kind: "PersistentVolumeClaim",
    metadata: metadataOf(owner, from ? RESTORED : "data"),
    spec: {
      storageClassName,
      accessModes: ["ReadWriteOnce"],
      resources: { requests: { storage: String(bytes) } },
      ...(from && { dataSource: { apiGroup: SNAPSHOT_GROUP, kind: from.kind, name: from.metadata.name } }),
    },
  };
}

export function snapshotFor(owner: Owner, claim: Claim, volumeSnapshotClassName: string): VolumeSnapshot {
  const { apiVersion, kind } = SNAPSHOTS;
  const spec = { volumeSnapshotClassName, source: { persistentVolumeClaimName: claim.metadata.name } };
  return { ...{ apiVersion, kind, spec }, metadata: metadataOf(owner, "snapshot") };
}

export type Image = { name: string; pullSecrets?: k8s.PodSpec["imagePullSecrets"] };
export type PodOptions = { role: string; job: Job; claim: Claim; nodes: k8s.Node[]; image: Image; timeoutMs: number };

/** It meets the Pod Security level `restricted`. The scheduler places it, as a volume may wait for that. */
export function podFor(owner: Owner, { role, job, claim, nodes, image, timeoutMs }: PodOptions): Pod {
  const taints = new Set(nodes.flatMap(({ spec }) => spec?.taints ?? []).map(({ key }) => key));
  // A matchFields requirement takes only one value.
  const nodeSelectorTerms = nodes.map(({ metadata }) => ({
    matchFields: [{ key: "metadata.name", operator: "In", values: [metadata?.name ?? ""] }],
  }));
  const container = {
    name: "trial",
    image: image.name,
    imagePullPolicy: "IfNotPresent",
    command: commandFor(job, `${DATA}/${owner.name}`, "/dev/termination-log").map(literal),
    resources: { requests: { cpu: "10m", memory: "16Mi" }, limits: { cpu: "500m", memory: "128Mi" } },
    securityContext: { ...RESTRICTED_CONTEXT, allowPrivilegeEscalation: false },
    volumeMounts: [mount("data", DATA)],
  };
  return {
    apiVersion: "v1",
    kind: "Pod",
    metadata: metadataOf(owner, role),
    spec: {
      restartPolicy: "Never",
      // Ends the pod if the run is killed. A live run times out sooner, and reports why.
      activeDeadlineSeconds: Math.min(Math.ceil(timeoutMs / 1000) + 60, 2 ** 31 - 1),
      terminationGracePeriodSeconds: 1,
      automountServiceAccountToken: false,
      enableServiceLinks: false,
      affinity: { nodeAffinity: { requiredDuringSchedulingIgnoredDuringExecution: { nodeSelectorTerms } } },
      tolerations: [...taints].map((key) => ({ key, operator: "Exists" })),
      securityContext: {
        runAsNonRoot: true,
        runAsUser: USER,
        runAsGroup: USER,
        fsGroup: USER,
        seccompProfile: { type: "RuntimeDefault" },
      },
      ...(image.pullSecrets && { imagePullSecrets: image.pullSecrets }),
      containers: [container],
      volumes: [{ name: "data", persistentVolumeClaim: { claimName: claim.metadata.name } }],
    },
  };
}
