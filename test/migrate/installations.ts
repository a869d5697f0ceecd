import { readFileSync } from "node:fs";
import { renderCluster } from "../../src/render/cluster.ts";
import { loadImages } from "../../src/render/images.ts";
import { renderSatellite } from "../../src/render/satellite.ts";
import { renderSatelliteResource } from "../../src/render/satellite-resource.ts";
import {
  cluster,
  configuration,
  containersOf,
  isWorkload,
  node,
  recordedObjects,
  settings,
} from "../render/fixtures.ts";
import { sharedPath } from "../support/shared.ts";

/** What the real Piraeus Operator 2.8.1 made, in Kubernetes and in LINSTOR. */
export function recorded() {
  const writes = readFileSync(sharedPath("recordings", "piraeus-installation", "linstor-writes.jsonl"), "utf8");
  return { objects: recordedObjects(), writes: writes.trim().split("\n").map(JSON.parse) };
}

export const DIGEST = `sha256:${"7".repeat(64)}`;
export const OLD_IMAGES = {
  "linstor-controller": "mirror.test:5000/p/piraeus-server:v1.29.2",
  "linstor-satellite": "mirror.test:5000/p/piraeus-server:v1.29.2",
  "linstor-csi": `mirror.test:5000/p/piraeus-csi@${DIGEST}`,
  "drbd-reactor": "mirror.test:5000/p/drbd-reactor:v1.4.2",
  "drbd-module-loader": "mirror.test:5000/p/drbd9-noble:v9.2.11",
  "drbd-shutdown-guard": "mirror.test:5000/p/drbd-shutdown-guard:v1.0.0",
  "ha-controller": "mirror.test:5000/p/piraeus-ha-controller:v1.2.2",
  "csi-attacher": "mirror.test:5000/k/csi-attacher:v4.6.1",
  "csi-livenessprobe": "mirror.test:5000/k/livenessprobe:v2.13.1",
  "csi-provisioner": "mirror.test:5000/k/csi-provisioner:v4.0.1",
  "csi-snapshotter": "mirror.test:5000/k/csi-snapshotter:v7.0.2",
  "csi-resizer": "mirror.test:5000/k/csi-resizer:v1.11.2",
  "csi-node-driver-registrar": "mirror.test:5000/k/csi-node-driver-registrar:v2.11.1",
};

/** A stand-in for an older installation, from Zea's own objects: old images from a mirror, and no image ConfigMap. */
export function imitated(spec = {}, more = []) {
  const related = Object.entries(OLD_IMAGES).map(([name, image]) => [`RELATED_IMAGE_${name}`, image]);
  const old = { ...settings, operatorVersion: "2.6.0", images: loadImages({}, Object.fromEntries(related)) };
  const withUid = (object) => ({ ...object, metadata: { ...object.metadata, uid: `uid-of-${object.metadata.name}` } });
  const main = withUid(cluster({ csiNode: { enabled: true }, ...spec }, "linstorcluster"));
  const configurations = [configuration("pools", { storagePools: [{ name: "pool1", fileThinPool: {} }] }), ...more];
  const nodes = ["n1", "n2", "n3"].map((name) => node(name, { labels: { "kubernetes.io/hostname": name } }));
  const satellites = nodes.map((one) => withUid(renderSatelliteResource(main, configurations, one, old).objects[0]));
  const lacking = { affinityController: { enabled: false }, nfsServer: { enabled: false } };
  const made = [
    ...renderCluster({ ...main, spec: { ...main.spec, ...lacking } }, old).objects,
    ...satellites.flatMap((one, index) => renderSatellite(one, nodes[index], old).objects),
  ];
  for (const { spec: workload } of made.filter(isWorkload)) {
    delete workload.updateStrategy;
    workload.template.metadata.annotations = { "example.com/made-by": "the old operator" };
    for (const container of containersOf(workload.template.spec))
      container.args &&= container.args.filter((arg) => !/rwx|nfs|consistency|feature-gates/.test(arg));
  }
  const props = { "StorDriver/StorPoolName": "/var/lib/linstor-pools/pool1" };
  const writes = nodes.flatMap(({ metadata: { name } }) => [
    {
      method: "POST",
      path: "/v1/nodes",
      body: {
        name,
        type: "Satellite",
        net_interfaces: [{ name: "default-ipv4", satellite_port: 3366, satellite_encryption_type: "Plain" }],
      },
    },
    {
      method: "POST",
      path: `/v1/nodes/${name}/storage-pools`,
      body: { storage_pool_name: "pool1", provider_kind: "FILE_THIN", props },
    },
  ]);
  return { objects: [...nodes, main, ...configurations, ...satellites, ...made], writes };
}

export function oldOperator(namespace = "piraeus-datastore", container = {}) {
  const labels = { "app.kubernetes.io/name": "piraeus-datastore", "app.kubernetes.io/component": "piraeus-operator" };
  const manager = {
    name: "manager",
    image: "example.test/piraeus-operator:v2.8.1",
    command: ["/manager"],
    ...container,
  };
  return {
    apiVersion: "apps/v1",
    kind: "Deployment",
    metadata: { name: "old-controller-manager", namespace, labels },
    spec: {
      replicas: 1,
      selector: { matchLabels: labels },
      template: { metadata: { labels }, spec: { containers: [manager] } },
    },
  };
}

/** Its Service does not exist, so nothing is ever called. */
export function webhook(kind, name, path, rules) {
  const clientConfig = { service: { name: "gone", namespace: "default", path } };
  return {
    apiVersion: "admissionregistration.k8s.io/v1",
    kind,
    metadata: { name: "old-webhook" },
    webhooks: [
      { name, clientConfig, rules, failurePolicy: "Fail", sideEffects: "None", admissionReviewVersions: ["v1"] },
    ],
  };
}

/** Owners come first in `objects`. Each gets a new UID, which takes the place of the old one everywhere. */
export async function load({ client }, objects) {
  const uids = new Map();
  for (const { status: _, ...object } of objects.filter(({ kind }) => kind !== "Node")) {
    const { uid, name, namespace, labels, annotations, ownerReferences, finalizers } = object.metadata;
    let text = JSON.stringify({
      ...object,
      metadata: { name, namespace, labels, annotations, ownerReferences, finalizers },
    });
    for (const [from, to] of uids) text = text.replaceAll(from, to);
    const stored = await client.apply(JSON.parse(text), { manager: ownerReferences ? "piraeus.io/operator" : "user" });
    if (uid) uids.set(uid, stored.metadata.uid);
  }
}
