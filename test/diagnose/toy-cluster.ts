/**
 * Objects in memory, with the few rules of Kubernetes, its provisioner and its snapshotter that a trial depends on. It
 * covers what real kubelets cannot in CI: replicated classes, snapshots, and drivers that misbehave.
 */
import { randomUUID } from "node:crypto";
import { KubeError } from "../../src/kube/errors.ts";

export const LINSTOR = "linstor.csi.linbit.com";
const SNAPSHOT = "snapshot.storage.k8s.io/v1";

export const object = (kind, name, more = {}, metadata = {}) => ({
  apiVersion: kind.startsWith("VolumeSnapshot") ? SNAPSHOT : "v1",
  kind,
  metadata: { name, ...metadata },
  ...more,
});
export const node = (name, spec = {}, ready = "True") =>
  object(
    "Node",
    name,
    { spec, status: { conditions: [{ type: "Ready", status: ready }] } },
    { labels: { host: name } },
  );
export const csiNode = (name, driver = LINSTOR) => object("CSINode", name, { spec: { drivers: [{ name: driver }] } });
export const replica = (node_name, provider_kind = "LVM_THIN") => ({
  node_name,
  flags: provider_kind === "DISKLESS" ? ["DISKLESS"] : [],
  volumes: [{ provider_kind }],
});

function merge(into, patch) {
  for (const [key, value] of Object.entries(patch)) {
    into[key] = value && typeof value === "object" ? merge(into[key] ?? {}, value) : value;
  }
  return into;
}

/** `faults`: `corruptOn` a node, `noSnapshots`, `staysSmall`, `keepsVolumes`, and a right that is `denied`. */
export function toyCluster(initial, faults = {}) {
  const objects = new Set();
  const all = (kind) => [...objects].filter((one) => one.kind === kind);
  const find = (kind, name) => all(kind).find(({ metadata }) => metadata.name === name);
  const add = (one) => {
    const metadata = { uid: randomUUID(), resourceVersion: "1", creationTimestamp: new Date().toISOString() };
    const stored = structuredClone({ ...one, metadata: { ...metadata, ...one.metadata } });
    objects.add(stored);
    return stored;
  };
  const refTo = ({ metadata: { name, namespace, uid } }) => ({ name, namespace, uid });
  const isGone = ({ uid }) => ![...objects].some(({ metadata }) => metadata.uid === uid);

  function settle() {
    for (const claim of all("PersistentVolumeClaim")) {
      const { name, uid } = claim.metadata;
      const { reclaimPolicy = "Delete", volumeBindingMode } = find("StorageClass", claim.spec.storageClassName);
      const pods = all("Pod").filter(({ spec }) => spec.volumes?.[0].persistentVolumeClaim.claimName === name);
      const capacity = { ...claim.spec.resources.requests };
      if (!claim.spec.volumeName) {
        if (volumeBindingMode === "WaitForFirstConsumer" && !pods[0]) continue;
        claim.spec.volumeName = `pvc-${uid}`;
        const csi = { driver: LINSTOR, volumeHandle: `pvc-${uid}` };
        const spec = { claimRef: refTo(claim), persistentVolumeReclaimPolicy: reclaimPolicy, capacity, csi };
        claim.firstBytes = capacity.storage;
        add(object("PersistentVolume", `pvc-${uid}`, { spec }));
      }
      claim.status = { phase: "Bound", capacity };
      for (const pod of pods) run(pod, Number(faults.staysSmall ? claim.firstBytes : capacity.storage));
    }
    for (const snapshot of all("VolumeSnapshot").filter(({ status }) => !status && !faults.noSnapshots)) {
      const { deletionPolicy } = find("VolumeSnapshotClass", snapshot.spec.volumeSnapshotClassName);
      const spec = { deletionPolicy, volumeSnapshotRef: refTo(snapshot) };
      add(object("VolumeSnapshotContent", `snapcontent-${snapshot.metadata.uid}`, { spec }));
      snapshot.status = { readyToUse: true };
    }
    for (const one of [...all("PersistentVolume"), ...all("VolumeSnapshotContent")]) {
      const { claimRef, volumeSnapshotRef: ref = claimRef, deletionPolicy, persistentVolumeReclaimPolicy } = one.spec;
      const deletes = (deletionPolicy ?? persistentVolumeReclaimPolicy) === "Delete" && !faults.keepsVolumes;
      if (deletes && ref && isGone(ref)) objects.delete(one);
    }
  }

  function run(pod, bytes) {
    const [term] = pod.spec.affinity.nodeAffinity.requiredDuringSchedulingIgnoredDuringExecution.nodeSelectorTerms;
    pod.spec.nodeName = term.matchFields[0].values[0];
    const message = `${(pod.spec.nodeName === faults.corruptOn ? "b" : "a").repeat(64)}  - ${bytes}\n`;
    const waits = bytes < Number(pod.spec.containers[0].command.at(-1));
    const state = waits ? { running: {} } : { terminated: { exitCode: 0, message } };
    pod.status = { phase: waits ? "Running" : "Succeeded", containerStatuses: [{ state }] };
  }

  const created = [];
  const changed = (result) => {
    const answer = structuredClone(result);
    settle();
    return answer;
  };
  const client = {
    serves: async () => true,
    json: async ({ body: { spec } }) => ({
      status: { allowed: `${spec.resourceAttributes.verb} ${spec.resourceAttributes.resource}` !== faults.denied },
    }),
    get: async ({ kind }, { name }) => structuredClone(find(kind, name)),
    list: async ({ kind }, { labelSelector } = {}) =>
      structuredClone(all(kind)).filter(
        ({ metadata }) =>
          !labelSelector || Object.entries(metadata.labels ?? {}).some((pair) => pair.join("=") === labelSelector),
      ),
    async *pages(resource, scope) {
      yield { items: await client.list(resource, scope) };
    },
    async create(one) {
      created.push(one);
      return changed(add(one));
    },
    async patch({ kind }, { name }, _, body) {
      if (!find(kind, name)) throw new KubeError(404, "NotFound", name);
      const patched = merge(find(kind, name), body);
      patched.metadata.managedFields = [{ time: new Date().toISOString() }];
      return changed(patched);
    },
    delete: async ({ kind }, { name }) => changed(objects.delete(find(kind, name))),
  };
  for (const one of initial) add(one);
  return { client, created, add, settle, names: () => [...objects].map(({ metadata }) => metadata.name).sort() };
}
