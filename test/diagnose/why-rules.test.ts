import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { listVolumes } from "../../src/cluster/volumes.ts";
import { layoutOf } from "../../src/decide/volumes/replicas.ts";
import { explain } from "../../src/diagnose/why/explain.ts";
import { emptyScene } from "../../src/diagnose/why/scene.ts";
import { poolSchema, resourceSchema } from "../../src/linstor/model/objects.ts";
import { OK, volume } from "../decide/volumes.ts";
import { localVolume } from "../operator/support.ts";

const DRIVER = "linstor.csi.linbit.com";
const NODES = ["a1", "b1", "c1"];
const own = (component: string) => ({
  metadata: { name: component, namespace: "zea", labels: { "app.kubernetes.io/component": component } },
  spec: { nodeName: "a1" },
  status: { conditions: [{ type: "Ready", status: "True" }] },
});

/** A pod on a1 that has not started, with a healthy volume on a1 and b1, and a tie-breaker on c1. */
function stage({ cuts = [] as string[] } = {}) {
  const scene = emptyScene({ kind: "Pod", name: "app", namespace: "shop" }, "zea", 0);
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
  Object.assign(scene, {
    pod,
    users: [pod],
    everyNode: true,
    classes: [{ metadata: { name: "two" }, provisioner: DRIVER, parameters: {} }],
    cluster: { metadata: { name: "main" }, spec: {} },
    components: ["linstor-csi-controller", "linstor-csi-node"].map(own),
    linstor: {
      resources,
      pools: [pool("a1"), pool("b1")],
      nodes: new Map(NODES.map((name) => [name, { connection_status: "ONLINE", flags: [] }])),
      volumes: new Map([
        [
          "pv",
          layoutOf(resources.map((one) => ({ ...one, quorum: { votes: "majority", upToDate: "off" } }))).get("a1")[0],
        ],
      ]),
    },
  });
  scene.claims.set("data", claim);
  scene.persistents.set("pv", pv);
  scene.drivers.set("a1", [DRIVER]);
  for (const name of NODES) scene.nodes.set(name, { metadata: { name }, spec: {} });
  const unbind = () => Object.assign(claim, { spec: { storageClassName: "two" }, status: { phase: "Pending" } });
  const aboutNode = () => Object.assign(scene, { subject: { kind: "Node", name: "a1" } });
  const event = (uid: string, reason: string, message: string) => scene.warnings.set(uid, [{ reason, message }]);
  return { scene, pod, claim, pv, unbind, aboutNode, event };
}

const faults: Record<string, (staged: ReturnType<typeof stage>) => unknown> = {
  Unexplained: () => {},
  DriverNotRegistered: ({ scene }) => scene.drivers.set("a1", []),
  VolumeMissing: ({ scene }) => scene.persistents.set("pv", null),
  VolumeLost: ({ scene }) => scene.linstor.volumes.clear(),
  MountFailed: ({ event }) => event("app", "FailedMount", 'MountVolume.SetUp failed for volume "pv" : bad superblock'),
  NotStorage: ({ event }) =>
    event("app", "FailedMount", 'MountVolume.SetUp failed for volume "keys" : secret not found'),
  DetachPending: ({ scene }) =>
    scene.attachments.push({
      metadata: { name: "x" },
      spec: { nodeName: "b1", source: { persistentVolumeName: "pv" } },
      status: { attached: true },
    }),
  NfsServerDown: ({ pv }) => Object.assign(pv.spec.csi, { volumeAttributes: { [`${DRIVER}/nfs-export`]: "nfs://x" } }),
  NodeEvicted: ({ scene }) => scene.linstor.nodes.get("a1").flags.push("EVICTED"),
  VolumeReserved({ claim, pv }) {
    claim.status.phase = "Pending";
    pv.spec.claimRef.uid = "earlier";
  },
  NoSatellite({ scene }) {
    scene.satellites.set("a1", null);
    scene.linstor.nodes.delete("a1");
  },
  NfsDisabled({ scene, claim, unbind }) {
    unbind();
    claim.spec.accessModes = ["ReadWriteMany"];
    scene.cluster.spec.nfsServer = { enabled: false };
  },
  ClassInvalid({ scene, unbind }) {
    unbind();
    scene.classes[0].parameters = { placementCont: "2" };
  },
  ProvisioningFailed({ unbind, event }) {
    unbind();
    event("data", "ProvisioningFailed", "Not enough available nodes");
  },
  PoolFailed({ scene, unbind }) {
    unbind();
    for (const pool of scene.linstor.pools) pool.total_capacity = undefined;
  },
  HostNetworkHeld({ scene, aboutNode }) {
    aboutNode();
    const conditions = [{ type: "Ready", status: "False", reason: "HostNetworkHeld", message: "it needs a reboot" }];
    scene.satellites.set("a1", { metadata: { name: "a1" }, status: { conditions } });
  },
  NodeEvacuating({ scene, unbind }) {
    unbind();
    scene.classes[0].parameters = { [`${DRIVER}/PlacementCount`]: "2" };
    scene.linstor.nodes.get("b1").flags.push("EVACUATE");
  },
  ClaimInUse({ scene, pod, claim }) {
    scene.users.push({ ...structuredClone(pod), metadata: { name: "first", uid: "first" } });
    pod.spec.nodeName = undefined;
    claim.spec.accessModes = ["ReadWriteOncePod"];
  },
  FailOverTaint({ scene, pod }) {
    pod.spec.nodeName = undefined;
    for (const node of scene.nodes.values())
      node.spec.taints = [{ key: "drbd.linbit.com/force-io-error", effect: "NoSchedule" }];
  },
  PoolFull({ scene, aboutNode }) {
    aboutNode();
    scene.linstor.pools[0].free_capacity = 5;
  },
  RolloutWaiting({ scene, aboutNode }) {
    aboutNode();
    scene.satellites.set("a1", {
      status: { conditions: [{ type: "Ready", status: "False", reason: "RestartPending" }] },
    });
  },
};

describe("the rules of zea why", () => {
  test.each(Object.keys(faults))("find %s", (reason) => {
    const staged = stage();
    faults[reason](staged);
    expect(explain(staged.scene).causes[0]?.reason).toBe(reason);
  });

  test("place a missing replica only on a node that the class lists", () => {
    const { scene } = stage();
    scene.classes[0].parameters = { nodeList: "A1 b1 d1", storagePool: "data" };
    const { steps } = explain(scene).causes.find(({ reason }) => reason === "TooFewReplicas");
    expect(steps.map(({ run }) => run.slice(-6).join(" "))).toEqual(["resource create d1 pv --storage-pool data"]);
  });

  test("send the reader of a satellite that is online but runs no replica to its error reports, then restart it", () => {
    const { scene } = stage();
    Object.assign(scene.linstor.volumes.get("pv").replicas[1], { state: "unknown", healthy: false });
    const ofB = () => explain(scene).causes.filter(({ object }) => object.includes("/b1"));
    expect(ofB()).toMatchObject([{ reason: "VolumesNotUp", effects: ["pv on b1 does not report"] }]);
    expect(ofB()[0].steps.map(({ run, warning }) => [run.join(" "), warning !== undefined])).toEqual([
      [expect.stringMatching(/linstor error-reports list --nodes b1$/), false],
      ["kubectl rollout restart -n zea daemonset/linstor-satellite.b1", false],
      [expect.stringMatching(/^kubectl delete pod .*=linstor-satellite --field-selector spec.nodeName=b1$/), true],
    ]);
    scene.linstor.pools[1].total_capacity = 0;
    expect(ofB()).toMatchObject([{ reason: "PoolFailed" }]);
    scene.linstor.nodes.get("b1").connection_status = "OFFLINE";
    expect(ofB()).toMatchObject([{ reason: "SatelliteOffline" }]);
  });

  test("put a pod's own trouble before a fault of storage that does not block it", () => {
    const { scene, pod } = stage({ cuts: ["b1-c1"] });
    pod.status.containerStatuses = [{ name: "app", state: { waiting: { reason: "ImagePullBackOff" } } }];
    expect(explain(scene).causes).toMatchObject([
      { reason: "NotStorage" },
      { reason: "ReplicasDisconnected", blocking: false },
    ]);
  });

  test("do not clear storage when a pod crashes on a full pool", () => {
    const { scene, pod } = stage();
    pod.status.containerStatuses = [{ name: "app", state: { terminated: { exitCode: 1 } } }];
    expect(explain(scene).causes).toMatchObject([{ reason: "NotStorage" }]);
    scene.linstor.pools[0].free_capacity = 0;
    expect(explain(scene).causes).toMatchObject([{ reason: "Unexplained" }, { reason: "PoolFull" }]);
  });

  test("take what was not seen for neither missing nor healthy", () => {
    const { scene } = stage();
    Object.assign(scene, { linstor: undefined, components: undefined, classes: undefined, unseen: [{ part: "all" }] });
    for (const found of [scene.nodes, scene.drivers, scene.persistents]) found.clear();
    expect(explain(scene).causes.map(({ reason }) => reason)).toEqual(["Unexplained"]);
  });

  test("name every broken link, and call it blocking only if the pod's node has lost both peers", () => {
    const property = fc.property(fc.subarray(["a1-b1", "a1-c1", "b1-c1"]), (cuts) => {
      const links = explain(stage({ cuts }).scene).causes.filter(({ reason }) => reason === "ReplicasDisconnected");
      expect(links.map(({ object }) => object.slice(5).replace("/", "-")).sort()).toEqual(cuts);
      expect(links.some(({ blocking }) => blocking)).toBe(cuts.includes("a1-b1") && cuts.includes("a1-c1"));
    });
    fc.assert(property, { seed: 8 });
  });
});

test("a deleted claim whose volume could not be seen gets the warning that its data may go", () => {
  const { scene, claim } = stage();
  claim.metadata.deletionTimestamp = "2026-01-01T00:00:00Z";
  scene.persistents.clear();
  const [{ remedy, steps }] = explain(scene).causes;
  expect(remedy).toContain("DESTROYED, unless");
  expect(steps[0].run.slice(0, 4)).toEqual(["kubectl", "patch", "pv", "pv"]);
});

test("LINSTOR's client is pointed at an external controller", () => {
  const { scene } = stage();
  scene.cluster.spec.externalController = { url: "http://far:3370" };
  scene.linstor.volumes.clear();
  const { steps } = explain(scene).causes.find(({ reason }) => reason === "VolumeLost");
  expect(steps[0].run.slice(0, 3)).toEqual(["linstor", "--controllers", "http://far:3370"]);
});

test.each([
  [["a1-b1", "a1-c1"], true],
  [[], false],
])("a silent satellite under a running pod, with the links %j cut, blocks it: %s", (cuts, blocking) => {
  const { scene, pod } = stage({ cuts });
  pod.status = { phase: "Running", conditions: [{ type: "Ready", status: "True" }] };
  scene.linstor.nodes.get("a1").connection_status = "OFFLINE";
  Object.assign(scene.linstor.volumes.get("pv").replicas[0], { state: "unknown", healthy: false, peers: new Set() });
  expect(explain(scene).causes).toMatchObject([{ reason: "SatelliteOffline", blocking }]);
});

test.each([
  [5, "cannot find the volume", "Missing", "VolumeLost"],
  [5, "cannot grow the volume to 9 bytes", "Missing", "VolumeLost"],
  [8, "cannot grow the volume to 9 bytes", "Degraded", "Unexplained"],
])("a local volume whose node answers %i, %s, is %s", (code, message, state, reason) => {
  const { scene, pv } = stage();
  pv.spec.csi = { driver: "topolvm.io", volumeHandle: "id" };
  scene.drivers.set("a1", ["topolvm.io"]);
  const status = { volumeID: "id", code, message };
  scene.logicalVolumes.push({ metadata: { name: "pv" }, spec: { nodeName: "a1" }, status });
  expect(explain(scene).causes[0].reason).toBe(reason);
  expect(listVolumes({ pvs: [pv], logicalVolumes: scene.logicalVolumes })).toMatchObject([{ state }]);
});

describe("a node process that was stopped, and has withdrawn its report,", () => {
  test.each([
    ["zea-local-controller", "NodePluginDown"],
    ["topolvm", "Unexplained"],
  ])("explains a waiting claim unless the node may be TopoLVM's: with the Lease %s, %s", (name, reason) => {
    const { scene, unbind } = stage();
    unbind();
    scene.classes[0].provisioner = "topolvm.io";
    scene.nodes.get("a1").metadata.annotations = { "capacity.topolvm.io/00default": "9" };
    scene.leases = [{ metadata: { name }, spec: { holderIdentity: "one", renewTime: "1970-01-01T00:00:00Z" } }];
    expect(explain(scene).causes[0].reason).toBe(reason);
  });

  test("is its node's fault for as long as its successor is not ready", () => {
    const { scene, aboutNode } = stage();
    aboutNode();
    const successor = own("zea-local-node");
    scene.components.push(successor);
    expect(explain(scene).causes).toEqual([]);
    successor.status.conditions = [];
    expect(explain(scene).causes).toMatchObject([{ reason: "NodePluginDown", object: "pod/zea-local-node" }]);
  });
});

describe("a running pod", () => {
  function running() {
    const staged = stage();
    staged.pod.status = { phase: "Running", conditions: [{ type: "Ready", status: "True" }] };
    expect(explain(staged.scene).verdict).toBe("healthy");
    return staged;
  }

  test("is shown on the disks that its pool has, not on those that the spec asks for", () => {
    const { scene } = running();
    const storagePools = [{ name: "data", source: { hostDevices: ["/dev/sdc"] } }];
    for (const name of NODES) scene.satellites.set(name, { metadata: { name }, spec: { storagePools } });
    const [a, b] = scene.linstor.pools;
    a.props = { "Aux/piraeus.io/devices/dev/sdb": "member", "Aux/piraeus.io/devices/dev/sdc": "left-out" };
    b.props = { "StorDriver/StorPoolName": "vg/thin" };
    const pools = explain(scene).chain.filter(({ kind }) => kind === "pool");
    expect(pools.map(({ state }) => state.split(", ")[1])).toEqual(["on /dev/sdb", "in vg/thin"]);
  });

  test("on another driver's volume is not called healthy", () => {
    const { scene, pv } = running();
    pv.spec.csi.driver = "other.example.com";
    expect(explain(scene)).toMatchObject({
      verdict: "unknown",
      unseen: [{ why: expect.stringContaining("not by Zea") }],
    });
  });

  test("on a thin pool that `zea status` calls full is in trouble", () => {
    const { scene } = running();
    scene.linstor.pools[0].free_capacity = 30;
    expect(explain(scene).causes).toMatchObject([{ reason: "PoolFull", blocking: false }]);
  });
});

test("a node's answer names the data that no other node has, of both kinds", () => {
  const scene = emptyScene({ kind: "Node", name: "a1" }, "zea", 0);
  const resources = [...volume("solo", { a1: OK }), ...volume("twin", { a1: OK, b1: OK })];
  const volumes = new Map(
    layoutOf(resources)
      .get("a1")
      .map((one) => [one.name, one]),
  );
  scene.linstor = { resources, volumes, pools: [], nodes: new Map() };
  scene.persistents.set("disk", localVolume("disk", "a1"));
  const logical = (name, more = {}) => ({ metadata: { name }, spec: { name, nodeName: "a1", ...more } });
  scene.logicalVolumes = [logical("disk"), logical("nightly", { source: "disk", accessType: "ro" })];
  expect(explain(scene).onlyCopies).toEqual([
    { kind: "LINSTOR volume", name: "solo" },
    { kind: "local volume", name: "disk", claim: "shop/disk" },
    { kind: "local snapshot", name: "nightly" },
  ]);
});
