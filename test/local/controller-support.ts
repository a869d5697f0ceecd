import { clusterScoped, kinds, namespaced } from "../../src/kube/resources.ts";
import { untilServed } from "../../src/sandbox/context.ts";
import { until } from "./support.ts";

const GROUP = "snapshot.storage.k8s.io";
export const SNAPSHOTS = namespaced(`${GROUP}/v1`, "VolumeSnapshot");
export const CONTENTS = clusterScoped(`${GROUP}/v1`, "VolumeSnapshotContent");

/** Schemaless stand-ins for the snapshot CRDs. No snapshot controller runs, so tests write the status themselves. */
export async function installSnapshotKinds({ client, context }) {
  for (const { kind, plural, namespaced: isNamespaced } of [SNAPSHOTS, CONTENTS]) {
    const openAPIV3Schema = { type: "object", "x-kubernetes-preserve-unknown-fields": true };
    const crd = {
      apiVersion: "apiextensions.k8s.io/v1",
      kind: "CustomResourceDefinition",
      metadata: { name: `${plural}.${GROUP}`, annotations: { "api-approved.kubernetes.io": "unapproved, a test" } },
      spec: {
        group: GROUP,
        names: { kind, plural },
        scope: isNamespaced ? "Namespaced" : "Cluster",
        versions: [{ name: "v1", served: true, storage: true, schema: { openAPIV3Schema } }],
      },
    };
    await client.create(crd);
    await untilServed(context, crd);
  }
}

/** Short ways to read and edit the objects of `default`, on top of `useLocal`. */
export function shortcuts(local) {
  const read = (resource, name) => local.client.get(resource, { name, namespace: "default" });
  const patch = (resource, name, body, subresource = undefined) =>
    local.client.patch(resource, { name, namespace: "default", subresource }, "merge", body);
  const gone = (resource, name) =>
    until(async () => !(await read(resource, name)), { what: `${resource.kind} ${name} to go` });
  return {
    read,
    patch,
    gone,
    remove: (resource, name) =>
      local.client.delete(resource, { name, namespace: "default" }, { gracePeriodSeconds: 0 }),
    nodeOf: (pv) => pv.spec.nodeAffinity.required.nodeSelectorTerms[0].matchExpressions[0].values[0],
    resize: (name, storage) =>
      patch(kinds.PersistentVolumeClaim, name, { spec: { resources: { requests: { storage } } } }),
    async bound(name, options = {}) {
      await local.claim(name, { node: "a", ...options });
      return local.untilBound(name);
    },
    /** Deletes claims, and waits until their volumes have been reclaimed. */
    async release(...names) {
      for (const name of names) {
        const { spec } = await local.readClaim(name);
        await local.deleteClaim(name);
        await gone(kinds.PersistentVolumeClaim, name);
        if (spec.volumeName) await gone(kinds.PersistentVolume, spec.volumeName);
      }
    },
    pod: (name, claimName, spec = {}) =>
      local.client.create({
        apiVersion: "v1",
        kind: "Pod",
        metadata: { name, namespace: "default" },
        spec: {
          containers: [{ name: "app", image: "app", volumeMounts: [{ name: "data", mountPath: "/data" }] }],
          volumes: [{ name: "data", persistentVolumeClaim: { claimName } }],
          ...spec,
        },
      }),
  };
}
