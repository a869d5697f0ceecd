// What Kubernetes holds for many volumes, with the fields that its controllers and sidecars write.
import { randomUUID } from "node:crypto";
import { SUMMARY_ANNOTATION } from "../src/api/claim-summary.ts";
import { LOCAL_DRIVER, localNames } from "../src/api/local-names.ts";
import { type Observation, summaryFor } from "../src/cluster/summaries/plan.ts";
import { attachmentName } from "../src/decide/failover/objects.ts";
import { compareText, isRecord } from "../src/kube/model/object.ts";
import { CSI_DRIVER, DEFAULT_NAMESPACE, OPERATOR_LEASE } from "../src/render/names.ts";
import type { Volume } from "./drain-linstor.ts";

export const NAMESPACE = "default";
export const CLASS = "replicated";
const TIME = "2026-01-01T00:00:00Z";
/** etcd's limit for one transaction. */
const BATCH = 128;

type Body = { metadata: { name: string; namespace?: string; [field: string]: unknown }; spec: object; status: object };
/** A key in etcd, and its value. */
type Entry = [string, string];

export const claimName = (index: number): string => `data-app-${index}`;

function fieldsOf(value: unknown): object {
  if (Array.isArray(value))
    return Object.fromEntries(
      value.flatMap(({ name, type, ...rest }) =>
        name || type ? [[`k:${JSON.stringify(name ? { name } : { type })}`, fieldsOf(rest)]] : [],
      ),
    );
  return isRecord(value) ? Object.fromEntries(Object.entries(value).map(([k, one]) => [`f:${k}`, fieldsOf(one)])) : {};
}

function entry(folder: string, apiVersion: string, kind: string, { metadata, spec, status }: Body): Entry {
  const { name, namespace, uid = randomUUID(), ...written } = metadata;
  const managed = { manager: "controller", operation: "Update", apiVersion, time: TIME, fieldsType: "FieldsV1" };
  const managedFields = [
    { ...managed, fieldsV1: fieldsOf({ metadata: written, spec }) },
    { ...managed, fieldsV1: fieldsOf({ status }), subresource: "status" },
  ];
  const stored = {
    apiVersion,
    kind,
    metadata: { ...metadata, uid, creationTimestamp: TIME, managedFields },
    spec,
    status,
  };
  return [["/registry", folder, namespace, name].filter(Boolean).join("/"), JSON.stringify(stored)];
}

/** As the operator would write it, which would take it minutes. */
function summaryOf({ name, nodes }: Volume, uid: string, inUse: boolean): string {
  const replicas = nodes
    .map((node, at) => ({
      node,
      diskful: at < 2,
      state: at < 2 ? "UpToDate" : "Diskless",
      healthy: true,
      inUse: inUse && at === 0,
    }))
    .sort((a, b) => Number(b.diskful) - Number(a.diskful) || compareText(a.node, b.node));
  const pv = { metadata: { name }, spec: { csi: { driver: CSI_DRIVER, volumeHandle: name } } };
  const usage = { usedBytes: 27_262_976, footprintBytes: 46_918_656, snapshotBytes: 0 };
  const observation = { pv, kind: "replicated", health: { state: "Healthy", replicas }, usage } as Observation;
  return JSON.stringify(summaryFor(observation, uid, `${DEFAULT_NAMESPACE}/${OPERATOR_LEASE}`));
}

/** A PersistentVolume and its claim. One that is in use also has an attachment and a running pod. */
export function objectsOf(replicated: Volume, index: number, inUse: boolean, marks: object): Entry[] {
  const [{ name }, [nodeName = ""]] = [replicated, replicated.nodes];
  const claim = { name: claimName(index), namespace: NAMESPACE, uid: name.slice("pvc-".length) };
  const size = { storage: `${1 + (index % 20)}Gi` };
  const common = { accessModes: ["ReadWriteOnce"], storageClassName: CLASS, volumeMode: "Filesystem" };
  const labels = { "app.kubernetes.io/name": "app", "app.kubernetes.io/instance": `app-${Math.floor(index / 3)}` };
  const volume = entry("persistentvolumes", "v1", "PersistentVolume", {
    metadata: {
      name,
      annotations: {
        "pv.kubernetes.io/provisioned-by": CSI_DRIVER,
        "volume.kubernetes.io/provisioner-deletion-secret-name": "",
        "volume.kubernetes.io/provisioner-deletion-secret-namespace": "",
        ...marks,
      },
      finalizers: ["external-provisioner.volume.kubernetes.io/finalizer", "kubernetes.io/pv-protection"],
    },
    spec: {
      ...common,
      capacity: size,
      claimRef: { apiVersion: "v1", kind: "PersistentVolumeClaim", ...claim, resourceVersion: String(1000 + index) },
      persistentVolumeReclaimPolicy: "Delete",
      csi: {
        ...{ driver: CSI_DRIVER, volumeHandle: name, fsType: "ext4" },
        volumeAttributes: {
          [`${CSI_DRIVER}/mount-options`]: "",
          [`${CSI_DRIVER}/post-mount-xfs-opts`]: "",
          [`${CSI_DRIVER}/remote-access-policy`]: "true",
          [`${CSI_DRIVER}/uses-volume-context`]: "true",
          "storage.kubernetes.io/csiProvisionerIdentity": `1767225600000-1234-${CSI_DRIVER}`,
        },
      },
    },
    status: { phase: "Bound", lastPhaseTransitionTime: TIME },
  });
  const bound = entry("persistentvolumeclaims", "v1", "PersistentVolumeClaim", {
    metadata: {
      ...claim,
      labels,
      annotations: {
        "pv.kubernetes.io/bind-completed": "yes",
        "pv.kubernetes.io/bound-by-controller": "yes",
        "volume.beta.kubernetes.io/storage-provisioner": CSI_DRIVER,
        "volume.kubernetes.io/selected-node": nodeName,
        "volume.kubernetes.io/storage-provisioner": CSI_DRIVER,
        [SUMMARY_ANNOTATION]: summaryOf(replicated, claim.uid, inUse),
      },
      finalizers: ["kubernetes.io/pvc-protection"],
    },
    spec: { ...common, resources: { requests: size }, volumeName: name },
    status: { phase: "Bound", accessModes: common.accessModes, capacity: size },
  });
  if (!inUse) return [volume, bound];

  const attachment = entry("volumeattachments", "storage.k8s.io/v1", "VolumeAttachment", {
    metadata: {
      name: attachmentName({ handle: name }, nodeName),
      annotations: { "csi.alpha.kubernetes.io/node-id": nodeName },
      finalizers: ["external-attacher/linstor-csi-linbit-com"],
    },
    spec: { attacher: CSI_DRIVER, nodeName, source: { persistentVolumeName: name } },
    status: { attached: true, attachmentMetadata: { [`${CSI_DRIVER}/device-path`]: `/dev/drbd${1000 + index}` } },
  });
  const image = "registry.example.com/app:1.2.3";
  const podIP = `10.200.${index >> 8}.${index & 255}`;
  const conditions = ["PodReadyToStartContainers", "Initialized", "Ready", "ContainersReady", "PodScheduled"];
  const pod = entry("pods", "v1", "Pod", {
    metadata: { name: `app-${index}`, namespace: NAMESPACE, labels },
    spec: {
      nodeName,
      containers: [
        {
          ...{ name: "app", image, ports: [{ name: "db", containerPort: 5432 }] },
          env: ["HOST", "PORT", "DATABASE", "MODE"].map((variable) => ({ name: variable, value: `app-${index}` })),
          resources: { requests: { cpu: "100m", memory: "256Mi" } },
          readinessProbe: { tcpSocket: { port: 5432 } },
          volumeMounts: [{ name: "data", mountPath: "/var/lib/data" }],
        },
      ],
      volumes: [{ name: "data", persistentVolumeClaim: { claimName: claim.name } }],
      tolerations: ["not-ready", "unreachable"].map((taint) => ({
        ...{ key: `node.kubernetes.io/${taint}`, operator: "Exists", effect: "NoExecute", tolerationSeconds: 300 },
      })),
    },
    status: {
      ...{ phase: "Running", podIP, podIPs: [{ ip: podIP }], startTime: TIME, qosClass: "Burstable" },
      conditions: conditions.map((type) => ({ type, status: "True", lastTransitionTime: TIME })),
      containerStatuses: [
        {
          ...{ name: "app", ready: true, started: true, restartCount: 0, state: { running: { startedAt: TIME } } },
          ...{ image, imageID: `${image}@sha256:${"5f".repeat(32)}`, containerID: `containerd://${randomUUID()}` },
        },
      ],
    },
  });
  return [volume, bound, attachment, pod];
}

/** A local volume on the first of its nodes, in place of the PersistentVolume that `objectsOf` gives. */
export function localObjectsOf({ name, nodes: [nodeName = ""] }: Volume, index: number): Entry[] {
  const [id, size] = [randomUUID(), `${1 + (index % 20)}Gi`];
  const here = { key: localNames(LOCAL_DRIVER).topology, operator: "In", values: [nodeName] };
  const volume = entry("persistentvolumes", "v1", "PersistentVolume", {
    metadata: { name, annotations: { "pv.kubernetes.io/provisioned-by": LOCAL_DRIVER } },
    spec: {
      ...{ accessModes: ["ReadWriteOnce"], storageClassName: CLASS, capacity: { storage: size } },
      claimRef: { name: claimName(index), namespace: NAMESPACE, uid: name.slice("pvc-".length) },
      persistentVolumeReclaimPolicy: "Retain",
      csi: { driver: LOCAL_DRIVER, volumeHandle: id, fsType: "ext4" },
      nodeAffinity: { required: { nodeSelectorTerms: [{ matchExpressions: [here] }] } },
    },
    status: { phase: "Bound" },
  });
  const logical = entry(`${LOCAL_DRIVER}/logicalvolumes`, `${LOCAL_DRIVER}/v1`, "LogicalVolume", {
    metadata: { name, generation: 1 },
    spec: { name, nodeName, size },
    status: { volumeID: id, currentSize: size },
  });
  return [volume, logical];
}

/** Writes past the API server, which would spend minutes on admitting so many. It serves them like any others. */
export async function store(etcdUrl: string, entries: Entry[]): Promise<void> {
  const base64 = (text: string): string => Buffer.from(text).toString("base64");
  for (let at = 0; at < entries.length; at += BATCH) {
    const success = entries
      .slice(at, at + BATCH)
      .map(([key, value]) => ({ requestPut: { key: base64(key), value: base64(value) } }));
    const answer = await fetch(`${etcdUrl}/v3/kv/txn`, { method: "POST", body: JSON.stringify({ success }) });
    const text = await answer.text();
    if (!answer.ok) throw new Error(`etcd refused the objects: ${text}`);
  }
}
