import { expect, test } from "vitest";
import { applyPatches } from "../../src/patch/apply.ts";
import { explainNoMatch } from "../../src/patch/near-miss.ts";
import { clusterBase } from "../../src/render/cluster.ts";
import { satelliteObjects } from "../../src/render/components/satellite.ts";
import { settings } from "../render/fixtures.ts";

const cluster = clusterBase(
  { metadata: { name: "c" } },
  { ...settings, namespace: "storage", groupSnapshotApis: ["v1"] },
).base;
const satellite = satelliteObjects("node-1", { clusterRef: {} }, false);
const COMPONENT = "app.kubernetes.io/component";

function explain(scope, patch) {
  const [objects, otherObjects] = scope === "cluster" ? [cluster, satellite] : [satellite, cluster];
  expect(applyPatches(objects, [patch]).outcomes[0].matched).toEqual([]);
  return explainNoMatch(patch, { scope, objects, otherObjects });
}

test.each([
  ["satellite", { kind: "Daemonset" }, 'kind "Daemonset" should be "DaemonSet"'],
  ["satellite", { name: "linstor-satellite.node-1" }, 'should be "linstor-satellite", as the node\'s name is appended'],
  ["satellite", { kind: "DaemonSet", name: "linstor-satellite\\..*" }, "the node's name is appended"],
  ["satellite", { kind: "DaemonSet", name: "satellite" }, 'name "satellite" should be "linstor-satellite"'],
  ["satellite", { kind: "Pod", name: "linstor-satellite" }, 'kind "Pod" should be "DaemonSet"'],
  ["satellite", { kind: "Deployment", name: "linstor-controller" }, "move it to the LinstorCluster"],
  ["cluster", { kind: "DaemonSet", name: "linstor-satellite" }, "move it to a LinstorSatelliteConfiguration"],
  ["cluster", { kind: "Pod", name: "satellite" }, "move it to a LinstorSatelliteConfiguration"],
  [
    "cluster",
    { kind: "DaemonSet", name: "linstor-satellite.node-1" },
    /move it to a LinstorSatelliteConfiguration. Also, name/,
  ],
  ["cluster", { kind: "Service", namespace: "storage" }, "remove target.namespace"],
  [
    "cluster",
    { kind: "deployment", name: "linstor-controler" },
    /should be "Deployment"; name .* should be "linstor-controller"$/,
  ],
  ["cluster", { kind: "Deployment", name: "ha-controller" }, 'kind "Deployment" should be "DaemonSet"'],
  ["cluster", { group: "core", kind: "Service" }, 'group "core" should be left out'],
  ["cluster", { version: "apps/v1", kind: "Deployment" }, 'version "apps/v1" should be "v1"'],
  [
    "cluster",
    { labelSelector: "app.kubernetes.io/name=piraeus-datastore" },
    "label app.kubernetes.io/name is set after patching",
  ],
  [
    "cluster",
    { labelSelector: `${COMPONENT}=ha-controler` },
    '"ha-controler" in labelSelector should be "ha-controller"',
  ],
  ["cluster", { labelSelector: "app.kubernetes.io/compnent=ha-controller" }, `should be "${COMPONENT}"`],
  [
    "cluster",
    { kind: "Service", name: "web" },
    'the objects of kind "Service" are linstor-controller, linstor-csi-nfs;',
  ],
  ["cluster", { kind: "Ingress" }, "the kinds in its reach are CSIDriver, ClusterRole,"],
])("a %s patch aimed at %j gets a suggestion", (scope, target, suggestion) => {
  expect(explain(scope, { target, patch: "[]" })).toMatch(suggestion);
});

test.each([
  ["kind: Deployment\nmetadata: {name: linstor-controller}", "its apiVersion must be apps/v1"],
  [
    "apiVersion: v1\nkind: Service\nmetadata: {name: linstor-controller, namespace: storage}",
    "remove metadata.namespace",
  ],
  ["apiVersion: v1\nkind: service\nmetadata: {name: linstor-controller}", 'kind "service" should be "Service"'],
  ["apiVersion: v1\nkind: Service\nmetadata: {name: linstor-c.*}", "only a target takes regular expressions"],
  ["apiVersion: v1\nkind: Service\nmetadata: {name: (}", "only a target takes regular expressions"],
])("a patch without a target is judged by its own header: %j", (patch, suggestion) => {
  expect(explain("cluster", { patch })).toContain(suggestion);
});
