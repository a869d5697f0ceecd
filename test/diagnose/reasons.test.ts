import fc from "fast-check";
import { expect, test } from "vitest";
import { topologyFault } from "../../src/diagnose/class-rules.ts";
import { checkClasses } from "../../src/diagnose/doctor/classes.ts";
import { desiredState } from "../../src/diagnose/doctor/needs.ts";
import { statusOf } from "../../src/diagnose/status/report.ts";
import { explain } from "../../src/diagnose/why/explain.ts";
import { diagnosis, fromCondition, SECTIONS } from "../../src/reasons/catalogue.ts";

const DRIVER = "linstor.csi.linbit.com";
const ZONE = "topology.kubernetes.io/zone";
const allowing = (key, ...values) => ({ allowedTopologies: [{ matchLabelExpressions: [{ key, values }] }] });
const report = JSON.stringify({
  classes: [
    { name: "ssd", type: "thick", default: true, allocatableBytes: 2 ** 40 },
    { name: "hdd", type: "thick", allocatableBytes: 0, problem: "no group" },
  ],
});
const nodes = ["a", "b"].map((name) => ({
  metadata: {
    name,
    labels: { [ZONE]: "west", "linbit.com/hostname": name },
    annotations: { "zea.piraeus.io/topolvm.io": report },
  },
  status: { conditions: [{ type: "Ready", status: "True" }] },
}));

/** The reason that each command gives for a claim that waits for a volume of this class. */
function reasonsFor(fields) {
  const storageClass = { kind: "StorageClass", metadata: { name: "s" }, provisioner: DRIVER, ...fields };
  const annotations = { "volume.kubernetes.io/storage-provisioner": storageClass.provisioner };
  const claim = {
    metadata: { name: "data", namespace: "shop", annotations, creationTimestamp: "2020-01-01T00:00:00Z" },
    spec: { storageClassName: "s" },
    status: { phase: "Pending" },
  };
  const linstorNodes = nodes.map(({ metadata: { name } }) => ({
    ...{ name, type: "SATELLITE", connection_status: "ONLINE", flags: [] },
    props: { [`Aux/topology/${ZONE}`]: "west" },
  }));
  const pools = linstorNodes.map(({ name }) => ({
    ...{ node_name: name, storage_pool_name: "data", provider_kind: "LVM", reports: [], props: {} },
    ...{ free_capacity: 900, total_capacity: 1000 },
  }));
  const state = {
    ...{ namespace: "zea", at: new Date(), unseen: [], absent: [], satellites: [], nodes, linstorNodes, pools },
    ...{ storageClasses: [storageClass], claims: [claim] },
  };
  const subject = { kind: "PersistentVolumeClaim", name: "data", namespace: "shop" };
  return {
    status: statusOf(state).problems.find(({ kind }) => kind === "claim").reason,
    why: explain({ ...state, resources: [], subject }).causes[0].reason,
    doctor: [...checkClasses(desiredState(state, []), state)].find(({ severity }) => severity === "error")?.reason,
  };
}

test.each([
  ["TopologyUnmatched", allowing(ZONE, "wset")],
  ["TopologyUnmatched", allowing("topology.kubernetes.io/zoen", "west")],
  ["TopologyUnmatched", allowing("linbit.com/hostnme", "a")],
  ["TopologyUnmatched", { provisioner: "topolvm.io", ...allowing(ZONE, "wset") }],
  ["ClassInvalid", { parameters: { placementCont: "2" } }],
  ["DeviceClassUnknown", { provisioner: "topolvm.io", parameters: { "topolvm.io/device-class": "sdd" } }],
  ["DeviceClassFailed", { provisioner: "topolvm.io", parameters: { "topolvm.io/device-class": "hdd" } }],
  ["PoolUnknown", { parameters: { storagePool: "dtaa" } }],
  ["NodeListWithoutPool", { parameters: { nodeList: "a c" } }],
  ["TooFewNodes", { parameters: { placementCount: "3" } }],
  ["TooFewNodes", { parameters: { placementCount: "2", replicasOnDifferent: ZONE } }],
  ["TooFewNodes", { parameters: { placementCount: "2", replicasOnSame: `${ZONE}=east` } }],
])("status, why and doctor all find %s in %j", (reason, fields) => {
  expect(reasonsFor(fields)).toEqual({ status: reason, why: reason, doctor: reason });
});

test("a sound class is blamed by none of them", () => {
  const sound = { ...allowing(ZONE, "west"), parameters: { placementCount: "2", replicasOnSame: ZONE } };
  expect(reasonsFor(sound)).toEqual({ status: "ClaimPending", why: "Unexplained", doctor: undefined });
});

const satelliteWith = (status) => ({ satellites: [{ metadata: { name: "a" }, status }] });
const fullPool = { name: "thin", type: "thin", allocatableBytes: 0, dataPercent: 99, problem: "it is full" };
const annotations = { "zea.piraeus.io/topolvm.io": JSON.stringify({ classes: [fullPool] }) };
const loaderFailed = { type: "Available", status: "False", reason: "ModuleLoaderFailed", message: "no headers" };

test.each([
  ["ModuleUnsafe", satelliteWith({ drbdModule: { loaded: "9.3.3" } })],
  ["ModuleLoaderFailed", satelliteWith({ conditions: [loaderFailed] })],
  ["NodeNotReady", { ...satelliteWith({}), nodes: [{ metadata: { name: "a" } }] }],
  ["ThinPoolFull", { nodes: [{ ...nodes[0], metadata: { name: "a", annotations } }] }],
])("status and why both find %s on a node", (reason, parts) => {
  const state = { namespace: "zea", at: new Date(), unseen: [], absent: [], ...parts };
  expect(statusOf(state).problems).toMatchObject([{ reason }]);
  expect(explain({ ...state, subject: { kind: "Node", name: "a" } }).causes).toMatchObject([{ reason }]);
});

test("a mistyped topology gets a suggestion, and a driver's label may still be to come", () => {
  expect(topologyFault(allowing(ZONE, "wests"), nodes).message).toContain("Did you mean west?");
  expect(topologyFault(allowing("topology.topolvm.io/node", "a"), nodes)).toBeUndefined();
  const labelled = [{ metadata: { labels: { "topology.topolvm.io/node": "a" } } }];
  const { message } = topologyFault(allowing("topology.topolvm.io/node", "topology.topolvm.io/node=a"), labelled);
  expect(message).toContain("No node has topology.topolvm.io/node=topology.topolvm.io/node=a. The values are: a.");
});

test("no key is in two sections, where one would hide the other", () => {
  const keys = Object.values(SECTIONS).flatMap(Object.keys);
  expect(keys.filter((key, index) => keys.indexOf(key) !== index)).toEqual([]);
});

test("a value goes into a message as it is", () => {
  const texts = fc.string({ unit: fc.constantFrom("{node}", "{", "}", "$&", "a") });
  const isKept = (detail) => diagnosis("LocalVolumeFailed", { detail, node: "n" }).message === detail;
  fc.assert(fc.property(texts, isKept), { seed: 1 });
});

test("a device that the operator found in use gets no advice to erase it", () => {
  expect(fromCondition({ reason: "DeviceInUse", message: "mounted" }).remedy).not.toContain("wipefs");
});
