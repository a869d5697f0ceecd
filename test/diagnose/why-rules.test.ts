import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { emptyState } from "../../src/cluster/state.ts";
import { listVolumes } from "../../src/cluster/volumes.ts";
import { explain } from "../../src/diagnose/why/explain.ts";
import { poolSchema, resourceSchema } from "../../src/linstor/model/objects.ts";
import { localVolume, OK, volume } from "../decide/volumes.ts";

const DRIVER = "linstor.csi.linbit.com";
const NODES = ["a1", "b1", "c1"];
const own = (component: string) => ({
  metadata: { name: component, namespace: "zea", labels: { "app.kubernetes.io/component": component } },
  spec: { nodeName: "a1" },
  status: { conditions: [{ type: "Ready", status: "True" }] },
});

const csiNode = (...names: string[]) => ({
  metadata: { name: "a1" },
  spec: { drivers: names.map((name) => ({ name })) },
});
/** As LINSTOR shows a replica that it hears nothing of. */
const silence = (resource) =>
  Object.assign(resource, { state: undefined, volumes: [{ storage_pool_name: "data" }], layer_object: { drbd: {} } });

/** A pod on a1 that has not started, with a healthy volume on a1 and b1, and a tie-breaker on c1. */
function fixture({ cuts = [] as string[] } = {}) {
  const metadata = (name: string) => ({ name, namespace: "shop", uid: name });
  const volumes = [
    { name: "data", persistentVolumeClaim: { claimName: "data" } },
    { name: "keys", secret: {} },
  ];
  const pod = { metadata: metadata("app"), spec: { nodeName: "a1", volumes }, status: { phase: "Pending" } };
  const claim = {
    metadata: metadata("data"),
    spec: { volumeName: "pv", storageClassName: "two" },
    status: { phase: "Bound" },
  };
  const pv = {
    metadata: { name: "pv" },
    spec: { csi: { driver: DRIVER, volumeHandle: "pv/0" }, claimRef: metadata("data") },
  };
  const connections = (node: string) =>
    Object.fromEntries(
      NODES.filter((peer) => peer !== node).map((peer) => [
        peer,
        { connected: !cuts.includes([node, peer].sort().join("-")) },
      ]),
    );
  const resources = NODES.map((node) =>
    resourceSchema.parse({
      name: "pv",
      node_name: node.toUpperCase(),
      flags: node === "c1" ? ["DISKLESS"] : [],
      state: {},
      layer_object: { drbd: { connections: connections(node) } },
      volumes: [
        { volume_number: 0, storage_pool_name: "data", state: { disk_state: node === "c1" ? "Diskless" : "UpToDate" } },
      ],
    }),
  );
  const pool = (node_name: string) =>
    poolSchema.parse({
      storage_pool_name: "data",
      node_name,
      provider_kind: "LVM_THIN",
      free_capacity: 500,
      total_capacity: 1000,
    });
  const facts = {
    ...emptyState("zea"),
    at: new Date(0),
    subject: { kind: "Pod", name: "app", namespace: "shop" },
    ...{ pods: [pod], claims: [claim], pvs: [pv], attachments: [], logicalVolumes: [], events: [] },
    storageClasses: [{ metadata: { name: "two" }, provisioner: DRIVER, parameters: {} }],
    clusters: [{ metadata: { name: "main" }, spec: {} }],
    ownPods: ["linstor-csi-controller", "linstor-csi-node"].map(own),
    csiNodes: [csiNode(DRIVER)],
    nodes: NODES.map((name) => ({
      metadata: { name },
      spec: {},
      status: { conditions: [{ type: "Ready", status: "True" }] },
    })),
    linstorNodes: NODES.map((name) => ({ name, type: "SATELLITE", connection_status: "ONLINE", flags: [] })),
    pools: [pool("a1"), pool("b1")],
    resources: resources.map((one) => ({ ...one, quorum: { votes: "majority", upToDate: "off" } })),
  };
  const unbind = () => Object.assign(claim, { spec: { storageClassName: "two" }, status: { phase: "Pending" } });
  const aboutNode = () => Object.assign(facts, { subject: { kind: "Node", name: "a1" } });
  const event = (uid: string, reason: string, message: string) =>
    facts.events.push({ involvedObject: { uid }, reason, message });
  return { facts, pod, claim, pv, unbind, aboutNode, event };
}

const faults: Record<string, (given: ReturnType<typeof fixture>) => unknown> = {
  Unexplained: () => {},
  DriverNotRegistered: ({ facts }) => facts.csiNodes.splice(0, 1, csiNode()),
  VolumeMissing: ({ facts }) => facts.pvs.pop(),
  VolumeLost: ({ facts }) => facts.resources.splice(0),
  MountFailed: ({ event }) => event("app", "FailedMount", 'MountVolume.SetUp failed for volume "pv" : bad superblock'),
  NotStorage: ({ event }) =>
    event("app", "FailedMount", 'MountVolume.SetUp failed for volume "keys" : secret not found'),
  DetachPending: ({ facts }) =>
    facts.attachments.push({
      metadata: { name: "x" },
      spec: { nodeName: "b1", source: { persistentVolumeName: "pv" } },
      status: { attached: true },
    }),
  NfsServerDown: ({ pv }) => Object.assign(pv.spec.csi, { volumeAttributes: { [`${DRIVER}/nfs-export`]: "nfs://x" } }),
  NodeEvicted: ({ facts }) => facts.linstorNodes[0].flags.push("EVICTED"),
  VolumeReserved({ claim, pv }) {
    claim.status.phase = "Pending";
    pv.spec.claimRef.uid = "earlier";
  },
  NoSatellite({ facts }) {
    facts.satellites = [];
    facts.linstorNodes.shift();
  },
  RawBlockRefused({ facts, claim, unbind }) {
    unbind();
    claim.spec.volumeMode = "Block";
    facts.pools[0].provider_kind = "LVM";
  },
  NfsDisabled({ facts, claim, unbind }) {
    unbind();
    claim.spec.accessModes = ["ReadWriteMany"];
    facts.clusters[0].spec.nfsServer = { enabled: false };
  },
  ClassInvalid({ facts, unbind }) {
    unbind();
    facts.storageClasses[0].parameters = { placementCont: "2" };
  },
  ProvisioningFailed({ unbind, event }) {
    unbind();
    event("data", "ProvisioningFailed", "Not enough available nodes");
  },
  PoolFailed({ facts, unbind }) {
    unbind();
    for (const pool of facts.pools) pool.total_capacity = undefined;
  },
  HostNetworkHeld({ facts, aboutNode }) {
    aboutNode();
    const conditions = [{ type: "Ready", status: "False", reason: "HostNetworkHeld", message: "it needs a reboot" }];
    facts.satellites = [{ metadata: { name: "a1" }, status: { conditions } }];
  },
  NodeEvacuating({ facts, unbind }) {
    unbind();
    facts.storageClasses[0].parameters = { [`${DRIVER}/PlacementCount`]: "2" };
    facts.linstorNodes[1].flags.push("EVACUATE");
  },
  ClaimInUse({ facts, pod, claim }) {
    facts.pods.push({ ...structuredClone(pod), metadata: { name: "first", uid: "first" } });
    pod.spec.nodeName = undefined;
    claim.spec.accessModes = ["ReadWriteOncePod"];
  },
  FailOverTaint({ facts, pod }) {
    pod.spec.nodeName = undefined;
    for (const node of facts.nodes)
      node.spec.taints = [{ key: "drbd.linbit.com/force-io-error", effect: "NoSchedule" }];
  },
  PoolFull({ facts, aboutNode }) {
    aboutNode();
    facts.pools[0].free_capacity = 5;
  },
  RolloutWaiting({ facts, aboutNode }) {
    aboutNode();
    const conditions = [{ type: "Ready", status: "False", reason: "RestartPending" }];
    facts.satellites = [{ metadata: { name: "a1" }, status: { conditions } }];
  },
};

describe("the rules of zea why", () => {
  test.each(Object.keys(faults))("find %s", (reason) => {
    const given = fixture();
    faults[reason](given);
    expect(explain(given.facts).causes[0]?.reason).toBe(reason);
  });

  test("place a missing replica only on a node that the class lists", () => {
    const { facts } = fixture();
    facts.storageClasses[0].parameters = { nodeList: "A1 b1 d1", storagePool: "data" };
    const { steps } = explain(facts).causes.find(({ reason }) => reason === "TooFewReplicas");
    expect(steps.map(({ run }) => run.slice(-6).join(" "))).toEqual(["resource create d1 pv --storage-pool data"]);
  });

  test("send the reader of a satellite that is online but runs no replica to its error reports, then restart it", () => {
    const { facts } = fixture();
    silence(facts.resources[1]);
    const ofB = () => explain(facts).causes.filter(({ object }) => object.includes("/b1"));
    expect(ofB()).toMatchObject([{ reason: "VolumesNotUp", effects: ["pv on b1 does not report"] }]);
    expect(ofB()[0].steps.map(({ run, warning }) => [run.join(" "), warning !== undefined])).toEqual([
      [expect.stringMatching(/linstor error-reports list --nodes b1$/), false],
      ["kubectl rollout restart -n zea daemonset/linstor-satellite.b1", false],
      [expect.stringMatching(/^kubectl delete pod .*=linstor-satellite --field-selector spec.nodeName=b1$/), true],
    ]);
    facts.pools[1].total_capacity = 0;
    expect(ofB()).toMatchObject([{ reason: "PoolFailed" }]);
    facts.linstorNodes[1].connection_status = "OFFLINE";
    expect(ofB()).toMatchObject([{ reason: "SatelliteOffline" }]);
  });

  test("put a pod's own trouble before a fault of storage that does not block it", () => {
    const { facts, pod } = fixture({ cuts: ["b1-c1"] });
    pod.status.containerStatuses = [{ name: "app", state: { waiting: { reason: "ImagePullBackOff" } } }];
    expect(explain(facts).causes).toMatchObject([
      { reason: "NotStorage" },
      { reason: "ReplicasDisconnected", blocking: false },
    ]);
  });

  test("do not clear storage when a pod crashes on a full pool", () => {
    const { facts, pod } = fixture();
    pod.status.containerStatuses = [{ name: "app", state: { terminated: { exitCode: 1 } } }];
    expect(explain(facts).causes).toMatchObject([{ reason: "NotStorage" }]);
    facts.pools[0].free_capacity = 0;
    expect(explain(facts).causes).toMatchObject([{ reason: "Unexplained" }, { reason: "PoolFull" }]);
  });

  test("take what was not seen for neither missing nor healthy", () => {
    const { facts } = fixture();
    const parts = ["resources", "linstorNodes", "pools", "ownPods", "storageClasses", "nodes", "csiNodes", "pvs"];
    for (const part of parts) facts[part] = undefined;
    facts.unseen = [{ part: "all" }];
    expect(explain(facts).causes.map(({ reason }) => reason)).toEqual(["Unexplained"]);
  });

  test("name every broken link, and call it blocking only if the pod's node has lost both peers", () => {
    const property = fc.property(fc.subarray(["a1-b1", "a1-c1", "b1-c1"]), (cuts) => {
      const links = explain(fixture({ cuts }).facts).causes.filter(({ reason }) => reason === "ReplicasDisconnected");
      expect(links.map(({ object }) => object.slice(5).replace("/", "-")).sort()).toEqual(cuts);
      expect(links.some(({ blocking }) => blocking)).toBe(cuts.includes("a1-b1") && cuts.includes("a1-c1"));
    });
    fc.assert(property, { seed: 8 });
  });
});

test("a deleted claim whose volume could not be seen gets the warning that its data may go", () => {
  const { facts, claim } = fixture();
  claim.metadata.deletionTimestamp = "2026-01-01T00:00:00Z";
  facts.pvs = undefined;
  const [{ remedy, steps }] = explain(facts).causes;
  expect(remedy).toContain("DESTROYED, unless");
  expect(steps[0].run.slice(0, 4)).toEqual(["kubectl", "patch", "pv", "pv"]);
});

test.each([
  ["BackendMissing", "BackendMissing"],
  ["AddressMissing", "PoolFailed"],
])("a pool without capacity, on a satellite that reports %s, is %s whatever the message says", (reason, found) => {
  const { facts } = fixture();
  facts.pools[1].total_capacity = 0;
  const conditions = [{ type: "Configured", status: "False", reason, message: "see the data sheet" }];
  facts.satellites = [{ metadata: { name: "b1" }, status: { conditions } }];
  expect(explain(facts).causes.filter(({ blocking }) => !blocking)).toMatchObject([{ reason: found }]);
});

test("a node of an external controller that has no Node is not called deleted, unless Kubernetes attached to it", () => {
  const { facts } = fixture();
  facts.nodes.splice(1, 1);
  silence(facts.resources[1]);
  const isDeleted = () => explain(facts).causes.some(({ reason }) => reason === "NodeDeleted");
  expect(isDeleted()).toBe(true);
  facts.clusters[0].spec.externalController = { url: "http://far:3370" };
  expect(isDeleted()).toBe(false);
  facts.attachments.push({ metadata: { name: "x" }, spec: { nodeName: "b1", source: { persistentVolumeName: "pv" } } });
  expect(isDeleted()).toBe(true);
});

test("LINSTOR's client is pointed at an external controller", () => {
  const { facts } = fixture();
  facts.clusters[0].spec.externalController = { url: "http://far:3370" };
  facts.resources.splice(0);
  const { steps } = explain(facts).causes.find(({ reason }) => reason === "VolumeLost");
  expect(steps[0].run.slice(0, 3)).toEqual(["linstor", "--controllers", "http://far:3370"]);
});

test.each([
  [["a1-b1", "a1-c1"], true],
  [[], false],
])("a silent satellite under a running pod, with the links %j cut, blocks it: %s", (cuts, blocking) => {
  const { facts, pod } = fixture({ cuts });
  pod.status = { phase: "Running", conditions: [{ type: "Ready", status: "True" }] };
  facts.linstorNodes[0].connection_status = "OFFLINE";
  silence(facts.resources[0]);
  expect(explain(facts).causes).toMatchObject([{ reason: "SatelliteOffline", blocking }]);
});

test.each([
  [5, "cannot find the volume", "Missing", "VolumeLost"],
  [5, "cannot grow the volume to 9 bytes", "Missing", "VolumeLost"],
  [8, "cannot grow the volume to 9 bytes", "Degraded", "Unexplained"],
])("a local volume whose node answers %i, %s, is %s", (code, message, state, reason) => {
  const { facts, pv } = fixture();
  pv.spec.csi = { driver: "topolvm.io", volumeHandle: "id" };
  facts.csiNodes = [csiNode("topolvm.io")];
  const status = { volumeID: "id", code, message };
  facts.logicalVolumes.push({ metadata: { name: "pv" }, spec: { nodeName: "a1" }, status });
  expect(explain(facts).causes[0].reason).toBe(reason);
  expect(listVolumes({ pvs: [pv], logicalVolumes: facts.logicalVolumes })).toMatchObject([{ state }]);
});

describe("a node process that was stopped, and has withdrawn its report,", () => {
  test.each([
    ["zea-local-controller", "NodePluginDown"],
    ["topolvm", "Unexplained"],
  ])("explains a waiting claim unless the node may be TopoLVM's: with the Lease %s, %s", (name, reason) => {
    const { facts, unbind } = fixture();
    unbind();
    facts.storageClasses[0].provisioner = "topolvm.io";
    facts.nodes[0].metadata.annotations = { "capacity.topolvm.io/00default": "9" };
    facts.leases = [{ metadata: { name }, spec: { holderIdentity: "one", renewTime: "1970-01-01T00:00:00Z" } }];
    expect(explain(facts).causes[0].reason).toBe(reason);
  });

  test("is its node's fault for as long as its successor is not ready", () => {
    const { facts, aboutNode } = fixture();
    aboutNode();
    const successor = own("zea-local-node");
    facts.ownPods.push(successor);
    expect(explain(facts).causes).toEqual([]);
    successor.status.conditions = [];
    expect(explain(facts).causes).toMatchObject([{ reason: "NodePluginDown", object: "pod/zea-local-node" }]);
  });
});

describe("a running pod", () => {
  function running() {
    const given = fixture();
    given.pod.status = { phase: "Running", conditions: [{ type: "Ready", status: "True" }] };
    expect(explain(given.facts).verdict).toBe("healthy");
    return given;
  }

  test("is shown on the disks that its pool has, not on those that the spec asks for", () => {
    const { facts } = running();
    const storagePools = [{ name: "data", source: { hostDevices: ["/dev/sdc"] } }];
    facts.satellites = NODES.map((name) => ({ metadata: { name }, spec: { storagePools } }));
    const [a, b] = facts.pools;
    a.props = { "Aux/piraeus.io/devices/dev/sdb": "member", "Aux/piraeus.io/devices/dev/sdc": "left-out" };
    b.props = { "StorDriver/StorPoolName": "vg/thin" };
    const pools = explain(facts).chain.filter(({ kind }) => kind === "pool");
    expect(pools.map(({ state }) => state.split(", ")[1])).toEqual(["on /dev/sdb", "in vg/thin"]);
  });

  test("on another driver's volume is not called healthy", () => {
    const { facts, pv } = running();
    pv.spec.csi.driver = "other.example.com";
    expect(explain(facts)).toMatchObject({
      verdict: "unknown",
      unseen: [{ why: expect.stringContaining("not by Zea") }],
    });
  });

  test("on a thin pool that `zea status` calls full is in trouble", () => {
    const { facts } = running();
    facts.pools[0].free_capacity = 30;
    expect(explain(facts).causes).toMatchObject([{ reason: "PoolFull", blocking: false }]);
  });
});

test("a node's answer names the data that no other node has, of both kinds", () => {
  const facts = { ...emptyState("zea"), subject: { kind: "Node", name: "a1" } };
  facts.resources = [...volume("solo", { a1: OK }), ...volume("twin", { a1: OK, b1: OK })];
  facts.pvs = [localVolume("disk", "a1")];
  const logical = (name, more = {}) => ({ metadata: { name }, spec: { name, nodeName: "a1", ...more } });
  facts.logicalVolumes = [logical("disk"), logical("nightly", { source: "disk", accessType: "ro" })];
  expect(explain(facts).onlyCopies).toEqual([
    { kind: "LINSTOR volume", name: "solo" },
    { kind: "local volume", name: "disk", claim: "shop/disk" },
    { kind: "local snapshot", name: "nightly" },
  ]);
});
