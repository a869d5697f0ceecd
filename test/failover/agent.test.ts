/** The real agent on virtual time. Node a has the workload, b the other disk, and c is the tie-breaker. */
import { Command } from "commander";
import { describe, expect, test } from "vitest";
import { refuseIdentityFlags } from "../../src/cli/identity-flags.ts";
import { attachmentName } from "../../src/decide/failover/objects.ts";
import { KubeError } from "../../src/kube/errors.ts";
import { parseSelector } from "../../src/kube/model/labels.ts";
import { boundVolume, DRIVER, FORCE_IO_ERROR, inUse, LOST_QUORUM } from "./objects.ts";
import { createWorld } from "./world.ts";

const MINUTE = 60_000;
const REMOVALS = /delete|evict|release|demote/;
const NFS = { csi: { volumeAttributes: { [`${DRIVER}/nfs-export`]: "nfs://server/data" } } };
const PENDING = { status: { phase: "Pending" }, open: false };

async function start(prepare, { nodes = ["a", "b", "c"], ...options } = {}) {
  const world = createWorld(nodes, options);
  prepare(world);
  for (const name of nodes) world.startAgent(name);
  await world.run(9_000);
  return world;
}
const database =
  (pod = {}, volume = {}) =>
  (world) => {
    world.addVolume("data", volume);
    world.addPod("db", "a", ["data"], pod);
  };
async function afterDeath(prepare, options) {
  const world = await start(prepare, options);
  world.powerOff("a");
  await world.run(MINUTE);
  return world;
}
async function afterCut(prepare, options) {
  const world = await start(prepare, options);
  world.isolate("a");
  await world.run(MINUTE);
  return world;
}
const timeOf = (world, verb) => world.api.writes.find((write) => write.verb === verb)?.at;
const MOVED = ["mark a", "delete db", "release a"];
const BLOCK = { spec: { volumeMode: "Block" } };
/** Pods that use their volume without being Primary. */
const SECONDARIES = [
  ["a reader", database({ readOnly: true })],
  ["a pod whose block device is closed", database({ open: false }, BLOCK)],
  [
    "a pod whose volume has the mount option ro",
    (world) => {
      database({ open: false }, { spec: { mountOptions: ["ro"] } })(world);
      world.drbd.open("data", "a", true);
    },
  ],
];

describe("a silent kubelet", () => {
  test.each(SECONDARIES)("on a dead node, %s moves as soon as a writer would", async (_, prepare) => {
    const world = await start(prepare);
    const taintsAtRemoval = [];
    world.onSend = (_by, verb) => verb === "delete" && taintsAtRemoval.push(world.taints("a"));
    world.powerOff("a");
    await world.run(MINUTE);
    expect([world.done(REMOVALS), taintsAtRemoval[0]]).toEqual([MOVED.slice(1), [LOST_QUORUM]]);
    expect(timeOf(world, "release")).toBeLessThan(13_500);
    world.powerOn("a");
    await world.run(MINUTE);
    expect(Object.values(world.api.get("Node", "a").metadata.annotations)).toEqual([undefined]);
  });

  test.each([
    ["the same survivors", { disks: ["a", "b"], diskless: ["c"] }],
    ["one survivor in common", { disks: ["a", "c"], diskless: ["d"] }],
    ["no survivor in common", { disks: ["a", "d"], diskless: ["e"] }],
  ])("on a dead node, a pod moves whose two closed block devices have %s", async (_, replicas) => {
    for (const step of [1_700, 3_100, 4_300, 7_900]) {
      let count = 0;
      const prepare = (world) => {
        world.addVolume("data", BLOCK);
        world.addVolume("log", { ...BLOCK, replicas });
        world.addPod("db", "a", ["data", "log"], { open: false });
      };
      const detectionMs = () => (++count * step) % 11_000;
      const world = await afterDeath(prepare, { nodes: ["a", "b", "c", "d", "e"], detectionMs });
      expect(timeOf(world, "release")).toBeLessThan(9_000 + 11_000 + 5_000);
    }
  });

  test("a reader without a disk moves once both disks have lost it, though the tie-breaker never knew it", async () => {
    const prepare = (world) => {
      world.addVolume("data", { replicas: { disks: ["b", "c"], diskless: ["a", "d"] } });
      world.addPod("db", "a", ["data"], { readOnly: true });
    };
    const world = await start(prepare, { nodes: ["a", "b", "c", "d"] });
    world.nodes.get("a").kubelet = false;
    world.drbd.setLink("a", "b", false);
    await world.run(3 * MINUTE);
    expect(world.done(REMOVALS)).toEqual([]);
    world.powerOff("a");
    await world.run(MINUTE);
    expect(world.done(REMOVALS)).toEqual(MOVED.slice(1));
  });

  test("a pod that is not Primary and can never move causes no lasting stream of writes", async () => {
    const world = await afterDeath((each) => {
      each.addVolume("data", BLOCK);
      each.addVolume("log", { replicas: { disks: ["a"], diskless: [], quorum: false } });
      each.addPod("db", "a", ["data", "log"], { open: false });
    });
    const writes = world.done();
    await world.run(3 * MINUTE);
    expect([world.done(), world.done(REMOVALS)]).toEqual([writes, []]);
  });

  test.each(SECONDARIES)("%s stays behind either broken link, and moves when both are", async (_, prepare) => {
    for (const withAgent of [true, false]) {
      const world = await start(prepare);
      if (!withAgent) world.stopAgent("a");
      world.nodes.get("a").kubelet = false;
      world.drbd.setLink("a", "b", false);
      await world.run(MINUTE);
      world.startAgent("b");
      await world.run(MINUTE);
      world.drbd.setLink("a", "b", true);
      await world.run(2_000);
      world.drbd.setLink("a", "c", false);
      await world.run(3 * MINUTE);
      expect([world.done(), world.taints("a"), world.said("db")]).toEqual([
        ["mark a", "mark a"],
        [],
        ["VolumeStillLive"],
      ]);
      world.isolate("a");
      await world.run(6_000);
      expect(world.done(REMOVALS)).toEqual(MOVED.slice(1));
    }
  });
});

describe("a dead node", () => {
  test("is tainted, then loses the pod, then the volume, as soon as its Lease is overdue", async () => {
    const world = await afterDeath(database());
    expect(world.done()).toEqual(MOVED);
    // Its last renewal was at 0, and the server's clock shows more than 12.5 s from 13 s on.
    expect(timeOf(world, "mark")).toBeGreaterThanOrEqual(13_000);
    expect(timeOf(world, "release")).toBeLessThan(13_500);
    expect([world.taints("a"), world.inUse("a")]).toEqual([[LOST_QUORUM], []]);
    expect(world.notices.map(({ name, reason, action }) => `${name} ${reason} ${action}`)).toEqual([
      "a NodeStorageQuorumLost TaintedNode",
      "db VolumeWithoutQuorum EvictedPod",
      "data VolumeWithoutQuorum ReleasedVolume",
    ]);
    expect(world.notices[0].message).toContain("data");
  });

  test("whose Lease is overdue already still gets a second for may_promote to settle", async () => {
    const world = await afterDeath(database(), { detectionMs: () => 8_000 });
    expect(world.failOvers).toEqual([{ how: "release", ms: 1_000 }]);
  });

  test.each([
    ["a Deployment's pod", database({ owner: "ReplicaSet" })],
    ["a Job's pod", database({ owner: "Job" })],
    ["a virtual machine", database({ owner: "VirtualMachineInstance" }, { spec: { volumeMode: "Block" } })],
    ["a pod that had not started", database(PENDING)],
    ["a pod that is terminating", database({ metadata: { deletionTimestamp: "2030-01-01T00:00:00Z" } })],
    ["a volume whose name is not its handle", database({}, { resource: "default-data" })],
    [
      "a pod with private and read-only volumes",
      database({
        volumes: [
          { name: "t", emptyDir: {} },
          { name: "n", nfs: { readOnly: true } },
        ],
      }),
    ],
    [
      "a generic ephemeral volume",
      (world) => {
        world.addVolume("data", { claim: "db-scratch" });
        world.addPod("db", "a", [], { volumes: [{ name: "scratch", ephemeral: {} }], uses: ["data"] });
      },
    ],
    ...["all", "2"].map((quorum) => [
      `a volume with quorum ${quorum}`,
      (world) => {
        database()(world);
        world.show = (node) => world.drbd.show(node).replace("majority", quorum);
      },
    ]),
  ])("loses %s", async (_, prepare) => {
    expect((await afterDeath(prepare)).done()).toEqual(MOVED);
  });

  test("gives up a volume whose last pod is gone, whatever the volume is called", async () => {
    const world = await afterDeath((each) => {
      database({}, { resource: "default-data" })(each);
      each.api.remove("Pod", "db");
    });
    expect(world.done()).toEqual(["mark a", "release a"]);
  });

  test("whose Node is deleted loses its pod and its VolumeAttachment", async () => {
    const name = attachmentName({ handle: "data" }, "a");
    const world = await start(database());
    world.api.put({ kind: "VolumeAttachment", metadata: { name } });
    world.powerOff("a");
    world.api.remove("Node", "a");
    await world.run(MINUTE);
    expect(world.done()).toEqual(["delete db", `delete ${name}`]);
  });

  test("is found when DRBD knows it by its satellite pod's name", async () => {
    const world = await start((each) => {
      database()(each);
      each.addPod("sat-x7", "a", [], { metadata: { labels: { "app.kubernetes.io/component": "linstor-satellite" } } });
      for (const node of each.nodes.values()) {
        const lines = node.dump.lines.bind(node.dump);
        const rename = (line) => line.replace("conn-name:a ", "conn-name:sat-x7 ");
        const add = node.readers.add.bind(node.readers);
        node.dump.lines = () => lines().map(rename);
        node.readers.add = (reader) => add((line) => reader(rename(line)));
      }
    });
    world.powerOff("a");
    await world.run(MINUTE);
    expect(world.done()).toEqual(MOVED);
  });

  test("gives up the members of a consistency group together, or not at all", async () => {
    const group = (second) => (world) => {
      world.addVolume("data", { resource: "cg-1" });
      world.addVolume("log", { resource: "cg-1", handle: "cg-1/1" });
      world.addPod("db", "a", ["data"]);
      world.addPod("logger", "a", ["log"], second);
    };
    const moved = await afterDeath(group({}));
    expect(moved.done()).toEqual(["mark a", "delete db", "delete logger", "release a"]);
    expect(moved.inUse("a")).toEqual([]);
    const held = await afterDeath(group({ metadata: { ownerReferences: [] } }));
    expect(held.inUse("a")).toEqual([inUse("cg-1"), inUse("cg-1/1")]);
  });

  test("loses its LINSTOR and CSI controllers, and every replacement that lands there", async () => {
    const component = (name) => ({ metadata: { labels: { "app.kubernetes.io/component": name } } });
    const world = await start((each) => {
      database()(each);
      for (const name of ["linstor-controller", "linstor-csi-controller", "other"])
        each.addPod(name, "a", [], component(name));
    });
    world.powerOff("a");
    await world.run(6_000);
    expect(world.done(/delete/)).toEqual(["delete db", "delete linstor-controller", "delete linstor-csi-controller"]);
    expect(world.api.get("Node", "a").spec.taints.map(({ effect }) => effect)).toEqual([
      "NoSchedule",
      "PreferNoSchedule",
    ]);
    world.addPod("db", "a", ["data"], { ...PENDING, uses: [] });
    world.addPod("again", "a", [], { ...PENDING, ...component("linstor-controller") });
    await world.run(1_000);
    expect(world.api.list("Pod").map(({ metadata }) => metadata.name)).toEqual(["other"]);
  });

  test("keeps the volume while finalizers keep the pod, and the pod is told", async () => {
    const world = await afterDeath(database({ metadata: { finalizers: ["example.com/slow"] } }));
    expect(world.done(/release/)).toEqual([]);
    expect(world.notices.at(-1).message).toContain("example.com/slow");
    world.api.remove("Pod", "db");
    await world.run(10_000);
    expect(world.inUse("a")).toEqual([]);
  });

  test("has a Job's deleted pod reported as Failed, which a podFailurePolicy waits for", async () => {
    const metadata = { finalizers: ["batch.kubernetes.io/job-tracking"] };
    const world = await afterDeath(database({ owner: "Job", metadata }));
    expect(world.done(/fail|release/)).toEqual(["fail db", "release a"]);
    expect(timeOf(world, "release")).toBeLessThan(14_000);
  });

  test("loses a pod that a disruption budget protects", async () => {
    const world = await afterDeath((each) => {
      database()(each);
      each.api.budgets.add("db");
    });
    expect(world.done()).toEqual(MOVED);
  });

  test.each([1, 2])("is dealt with by the other survivor if one dies after %i writes", async (count) => {
    const world = await start(database());
    world.stopAgent("c");
    world.api.listeners.push(
      () => world.api.writes.length === count - 1 && world.taints("a").length && world.stopAgent("b"),
    );
    world.powerOff("a");
    await world.run(MINUTE);
    expect(world.done()).toEqual(MOVED.slice(0, count));
    world.startAgent("c");
    await world.run(2_000);
    expect(world.done()).toEqual(MOVED);
  });

  test("a step that keeps failing is reported on the pod with its cause, and retried", async () => {
    const world = await start(database());
    const { network } = world;
    world.network = (node, isWrite, perform) =>
      isWrite && world.taints("a").length
        ? Promise.reject(new KubeError(403, "", "a webhook says no"))
        : network(node, isWrite, perform);
    world.powerOff("a");
    await world.run(MINUTE);
    expect(world.notices.filter(({ name }) => name === "db")).toMatchObject([
      { message: expect.stringMatching(/a webhook says no/) },
    ]);
    world.network = network;
    await world.run(3_000);
    expect(world.done()).toEqual(MOVED);
  });

  test("with no survivor that may promote, the pod is told", async () => {
    const world = await start(database());
    world.powerOff("c");
    await world.run(5_000);
    world.powerOff("a");
    await world.run(MINUTE);
    expect([world.done(REMOVALS), world.said("db")]).toEqual([[], ["NoPromotableReplica"]]);
  });

  test("is not what an API server outage looks like", async () => {
    const world = await start(database(PENDING));
    for (const node of world.nodes.values()) node.kubelet = false;
    world.isolate("a");
    await world.run(MINUTE);
    for (const name of ["b", "c"]) world.startKubelet(name);
    await world.run(7_000);
    world.startKubelet("a");
    await world.run(MINUTE);
    expect(world.done(REMOVALS)).toEqual([]);
  });
});

describe("a live node whose storage is cut off", () => {
  test("has its pod evicted after the timeout, and then demotes itself", async () => {
    const world = await afterCut(database());
    expect(world.done(REMOVALS)).toEqual(["evict db", "demote data"]);
    expect([timeOf(world, "mark"), timeOf(world, "evict")]).toEqual([16_000, 16_000]);
    expect([world.inUse("a"), world.taints("a")]).toEqual([[inUse("data")], [LOST_QUORUM, FORCE_IO_ERROR]]);
    expect(world.said("db")).toEqual(["EvictedPod", "StuckTerminating"]);
  });

  test("says on the pod that a disruption budget refuses, and keeps trying", async () => {
    const world = await afterCut((each) => {
      database()(each);
      each.api.budgets.add("db");
    });
    expect([world.done(REMOVALS), world.said("db")]).toEqual([[], ["DisruptionBudget"]]);
    world.api.budgets.clear();
    await world.run(3_000);
    expect(world.done(/evict/)).toEqual(["evict db"]);
  });

  test("gets the whole timeout again after each blip", async () => {
    const world = await start(database());
    for (let blip = 0; blip < 5; blip++) {
      world.isolate("a");
      await world.run(6_000);
      world.isolate("a", true);
      await world.run(2_000);
    }
    expect(world.done()).toEqual([]);
  });

  test.each([
    ["a writer", database()],
    ["a reader", database({ readOnly: true })],
    ["a pod whose block device is not open", database({ open: false }, { spec: { volumeMode: "Block" } })],
  ])("%s stays behind one broken link, and moves when the other breaks too", async (what, prepare) => {
    const world = await start(prepare);
    world.drbd.setLink("a", "c", false);
    await world.run(5 * MINUTE);
    expect([what, world.done(), world.notices]).toEqual([what, [], []]);
    world.isolate("a");
    await world.run(MINUTE);
    expect(world.done(/evict/)).toEqual(["evict db"]);
  });

  test.each([...SECONDARIES, ["a Running pod whose volume is not mounted yet", database({ open: false })]])(
    "%s stays behind one broken link when an agent restarts",
    async (_, prepare) => {
      const world = await start(prepare);
      world.drbd.setLink("a", "b", false);
      await world.run(10_000);
      world.startAgent("b");
      await world.run(MINUTE);
      expect([world.done(), world.notices]).toEqual([[], []]);
    },
  );

  test("evicts its own pod if the survivors' agents started too late to see who was Primary", async () => {
    const world = await start(database());
    for (const name of ["b", "c"]) world.stopAgent(name);
    world.isolate("a");
    await world.run(10_000);
    for (const name of ["b", "c"]) world.startAgent(name);
    await world.run(7_000);
    expect(world.done(REMOVALS)).toEqual(["evict db", "demote data"]);
  });

  test("an ownerless reader is told that storage is lost only when it is", async () => {
    const world = await start(database({ readOnly: true, metadata: { ownerReferences: [] } }));
    world.drbd.setLink("a", "b", false);
    await world.run(MINUTE);
    expect(world.said("db")).toEqual([]);
    world.isolate("a");
    await world.run(MINUTE);
    expect(world.said("db")).toEqual(["Ownerless"]);
  });

  test("evicts a pod whose volume returns I/O errors by itself", async () => {
    const world = await start(database({}, { replicas: { onNoQuorum: "io-error" } }));
    for (const name of ["b", "c"]) world.stopAgent(name);
    world.isolate("a");
    await world.run(MINUTE);
    expect(world.done(REMOVALS)).toEqual(["evict db"]);
    expect(world.notices.at(-1).reason).toBe("VolumeForcingIoErrors");
  });

  const terminating = { metadata: { deletionTimestamp: "2030-01-01T00:00:00Z" } };
  const initializing = { status: { phase: "Pending", initContainerStatuses: [{ state: { running: {} } }] } };
  const without =
    (...objects) =>
    (world) => {
      database()(world);
      for (const [kind, name] of objects) world.api.remove(kind, name);
    };
  test.each([
    ["its pod is terminating", true, database(terminating)],
    ["its pod is gone", true, without(["Pod", "db"])],
    ["its pod runs", false, database()],
    ["its only pod is about to start", false, database({ status: { phase: "Pending" } })],
    [
      "its pod is terminating, and the replacement waits there",
      true,
      (world) => [database(terminating)(world), world.addPod("next", "a", ["data"], PENDING)],
    ],
    ["an init container runs", false, database(initializing)],
    ["it is an NFS export", false, database(terminating, NFS)],
    ["it is not Kubernetes's", false, without(["Pod", "db"], ["PersistentVolume", "data"])],
  ])("a suspended Primary, when %s, is demoted: %s", async (_, demoted, prepare) => {
    const world = await start(prepare);
    for (const name of ["b", "c"]) world.stopAgent(name);
    world.isolate("a");
    await world.run(MINUTE);
    expect(world.done(REMOVALS)).toEqual(demoted ? ["demote data"] : []);
  });

  test.each(["user", "user,quorum"])("suspended:%s is never demoted", async (cause) => {
    const world = await start(database(terminating));
    world.print("a", [`change resource name:data suspended:${cause}`]);
    if (cause !== "user") world.print("a", ["change device name:data volume:0 quorum:no"]);
    await world.run(MINUTE);
    expect(world.done(REMOVALS)).toEqual([]);
  });
});

describe("a directory that is mounted only read-only", () => {
  const mounting =
    (source, change = () => {}) =>
    (world) => {
      database({ volumes: [{ name: "tz", ...source }] })(world);
      const { spec } = structuredClone(world.api.get("Pod", "db"));
      spec.containers[0].volumeMounts[1].readOnly = true;
      change(spec);
      world.api.patch("Pod", "db", { spec });
    };
  const localtime = { hostPath: { path: "/etc/localtime" } };
  const writer = (list) => (spec) => Object.assign(spec, { [list]: [{ volumeMounts: [{ name: "tz" }] }] });

  test.each([localtime, { nfs: { server: "s", path: "/" } }])(
    "does not keep a pod on a dead node: %j",
    async (source) => {
      expect((await afterDeath(mounting(source))).done()).toEqual(MOVED);
    },
  );

  test.each([
    ["an init container writes there", mounting(localtime, writer("initContainers"))],
    ["a debugging container writes there", mounting(localtime, writer("ephemeralContainers"))],
    ["it is a device", mounting({ hostPath: { path: "/srv/disk", type: "BlockDevice" } })],
    ["it is under /dev", mounting({ hostPath: { path: "//dev/sdb" } })],
    ["it holds /dev", mounting({ hostPath: { path: "/" } })],
    ["the node mounts a disk for it", mounting({ iscsi: { lun: 0 } })],
  ])("still does if %s", async (_, prepare) => {
    const world = await afterDeath(prepare);
    expect([world.done(REMOVALS), world.said("db")]).toEqual([[], ["UnfencedStorage"]]);
  });
});

describe("a failed volume", () => {
  const five = { nodes: ["a", "b", "c", "d", "e"] };
  const beside =
    (replicas, data = {}) =>
    (world) => {
      world.addVolume("data", { replicas: data });
      world.addVolume("log", { replicas });
      world.addPod("db", "a", ["data", "log"]);
    };
  const [apart, alone] = [
    { disks: ["a", "d"], diskless: ["e"] },
    { disks: ["a"], diskless: [] },
  ];
  const MOUNTED = { status: { phase: "Pending" } };
  const cutData = (world) => ["b", "c"].map((other) => world.drbd.setLink("a", other, false));
  const force = (world) => world.drbd.forceSecondary("data", "a");
  async function after(prepare, ...faults) {
    const world = await start(prepare, five);
    for (const fault of faults) fault(world);
    await world.run(MINUTE);
    return world;
  }

  test.each([
    ["beside a working one", beside(apart), [force]],
    ["beside one that works only here, if it will work here again", beside(alone), [force]],
    ["that is cut off, if both work elsewhere", beside(apart, { onNoQuorum: "io-error" }), [cutData]],
    ["before it has started", database(MOUNTED), [force]],
    [
      "for lack of quorum, before it has started",
      database(MOUNTED, { replicas: { onNoQuorum: "io-error" } }),
      [cutData],
    ],
  ])("%s has its pod evicted, and the taints go", async (_, prepare, faults) => {
    const world = await after(prepare, ...faults);
    expect(world.done(REMOVALS)).toEqual(["evict db"]);
    world.api.remove("Pod", "db");
    world.drbd.close("data", "a");
    world.isolate("a", true);
    await world.run(MINUTE);
    expect(world.taints("a")).toEqual([]);
  });

  test.each([
    [
      "its other volume works only here, and this one only elsewhere",
      beside(alone, { onNoQuorum: "io-error" }),
      [cutData],
    ],
    [
      "it works nowhere, and the other does",
      beside(apart, { onNoQuorum: "io-error" }),
      [(world) => ["b", "c"].map(world.powerOff)],
    ],
    ["it is only suspended, beside a working one", beside(apart), [cutData]],
    ["it is only suspended, before the start", database(MOUNTED), [cutData]],
    ["the pod has not mounted it", database(PENDING, { replicas: { onNoQuorum: "io-error" } }), [cutData]],
    [
      "the pod only waits for its predecessor's mount to go",
      (world) => {
        database(PENDING)(world);
        world.addPod("old", "a", ["data"], { metadata: { deletionTimestamp: "2030-01-01T00:00:00Z" } });
      },
      [force],
    ],
  ])("costs no pod if %s", async (_, prepare, faults) => {
    expect((await after(prepare, ...faults)).done(/evict|delete|release/)).toEqual([]);
  });

  test("gives a pod that has just arrived the whole timeout", async () => {
    const world = await after((each) => [database()(each), each.api.remove("Pod", "db")], force);
    world.addPod("db", "a", ["data"], { ...PENDING, metadata: { creationTimestamp: world.api.serverTime() } });
    await world.run(3_900);
    expect(world.done(REMOVALS)).toEqual([]);
    await world.run(MINUTE);
    expect(world.done(REMOVALS)).toEqual(["evict db"]);
  });
});

describe("leaving alone", () => {
  const second = (volume, replicas) => (world) => {
    world.addVolume("data");
    if (replicas) world.addVolume("log", { replicas });
    else for (const object of boundVolume("log", volume)) world.api.put(object);
    world.addPod("db", "a", ["data", "log"], { uses: replicas ? ["data", "log"] : ["data"] });
  };
  const EXEMPT = [
    ["Annotated", database({ metadata: { annotations: { "drbd.linbit.com/ignore-fail-over": "" } } })],
    ["Ownerless", database({ metadata: { ownerReferences: [] } })],
    ["UnfencedStorage", database({ volumes: [{ name: "host", hostPath: { path: "/srv" } }] })],
    ["UnfencedStorage", database({ volumes: [{ name: "inline", csi: { driver: "other" } }] })],
    ["UnfencedStorage", database({ volumes: [{ name: "foreign", ephemeral: {} }] })],
    ["UnfencedStorage", second({ csi: { driver: "other" } })],
    ["UnfencedStorage", second(NFS)],
    ["NfsExport", database({}, NFS)],
    ["QuorumNotConfigured", database({}, { replicas: { quorum: false } })],
    ["QuorumNotConfigured", second({}, { quorum: false })],
    ["NoSurvivingReplica", second({}, { disks: ["a"], diskless: [], quorum: false })],
  ];
  test.each(EXEMPT)(
    "hazards 1 and 6: %s keeps pod, attachment and an untainted node, with one event (%#)",
    async (why, prepare) => {
      const world = await afterDeath(prepare);
      expect([world.done(REMOVALS), world.taints("a"), world.said("db")]).toEqual([[], [], [why]]);
      await world.run(10 * MINUTE);
      expect(world.api.writes.length).toBeLessThan(2);
      expect((await afterCut(prepare)).done(REMOVALS)).toEqual([]);
    },
  );

  test("--fail-over-unsafe-pods moves a pod with unfenced storage, but no annotated one", async () => {
    const options = { policy: { unsafePods: true } };
    for (const index of [2, 5, 9, 10])
      expect((await afterDeath(EXEMPT[index][1], options)).done(/delete/)).toEqual(["delete db"]);
    expect((await afterDeath(EXEMPT[0][1], options)).done()).toEqual([]);
  });

  test("a pod needs a label only if --pod-selector asks for one", async () => {
    const options = { policy: { podSelector: parseSelector("move=yes") } };
    expect((await afterDeath(database(), options)).said("db")).toEqual(["NotSelected"]);
    expect((await afterDeath(database({ metadata: { labels: { move: "yes" } } }), options)).done()).toEqual(MOVED);
  });

  test("a pod that has not started on a live node stays, however slow the start", async () => {
    const world = await start(database(PENDING));
    world.stopAgent("a");
    world.isolate("a");
    await world.run(30 * MINUTE);
    expect([world.done(), world.said("db")]).toEqual([[], ["NotStarted"]]);
  });

  test("an NFS export causes no taint", async () => {
    expect((await afterCut(database({}, NFS))).done()).toEqual([]);
  });

  test("a claim that names somebody else's volume does not count", async () => {
    const world = await afterDeath((each) => {
      database()(each);
      each.api.put({ ...boundVolume("data")[1], metadata: { name: "thief", namespace: "default" } });
      each.addPod("other", "a", ["thief"], { ...PENDING, uses: [] });
    });
    expect(world.done()).toEqual(MOVED);
  });

  const five = { nodes: ["a", "b", "c", "d", "e"] };
  const apart = second({}, { disks: ["a", "d"], diskless: ["e"] });
  test("a pod whose other volume is still live stays, even if its kubelet is silent", async () => {
    const world = await start(apart, five);
    world.nodes.get("a").kubelet = false;
    for (const other of ["b", "c"]) world.drbd.setLink("a", other, false);
    await world.run(10 * MINUTE);
    expect([world.done(REMOVALS), world.said("db")]).toEqual([[], ["VolumeStillLive"]]);
    expect(world.api.writes.length).toBeLessThan(4);
  });

  test("--fail-over-unsafe-pods leaves a live node's pod whose other volume has quorum, but not one without", async () => {
    const options = { ...five, policy: { unsafePods: true } };
    const world = await start(apart, options);
    for (const other of ["b", "c"]) world.drbd.setLink("a", other, false);
    await world.run(5 * MINUTE);
    expect([world.done(REMOVALS), world.said("db")]).toEqual([[], ["VolumeStillLive"]]);
    const unreplicated = await afterCut(EXEMPT[10][1], options);
    expect([unreplicated.done(/evict/), unreplicated.said("db")[0]]).toEqual([["evict db"], "EvictedPod"]);
  });

  test("a pod whose volumes have no survivor in common moves once each has been vouched for", async () => {
    const dead = await afterDeath(apart, five);
    expect([dead.done(/delete/), dead.inUse("a")]).toEqual([["delete db"], []]);
    expect(timeOf(dead, "delete")).toBeLessThan(15_000);
    expect((await afterCut(apart, five)).done(/evict/)).toEqual(["evict db"]);
  });

  test("when only a kubelet stops, nothing moves, and the waiting pods are told who holds the volume", async () => {
    for (const silent of ["a", "b"]) {
      const world = await start(database({ metadata: { deletionTimestamp: "2030-01-01T00:00:00Z" } }));
      world.stopAgent(silent);
      world.nodes.get("a").kubelet = false;
      world.api.patch("Node", "a", { status: { conditions: [{ type: "Ready", status: "Unknown" }] } });
      world.addPod("next", "b", ["data"], { ...PENDING, uses: [] });
      await world.run(MINUTE);
      expect([world.done(), world.said("next")]).toEqual([[], ["VolumeHeldByNode"]]);
      expect(world.said("db")).toEqual(silent === "a" ? [] : ["VolumeHeldByNode"]);
      expect(world.notices[0].message).toMatch(/Node a still has data open .* Restart the kubelet/);
    }
  });

  test("a dry run changes nothing", async () => {
    expect((await afterDeath(database(), { dryRun: true })).done()).toEqual([]);
    expect((await afterCut(database(), { dryRun: true })).done()).toEqual([]);
  });

  test("a quiet agent asks Kubernetes nothing, and probes twice a minute at most", async () => {
    const world = await start(database());
    world.commands.length = 0;
    await world.run(60 * MINUTE);
    const times = world.commands.filter(({ by }) => by === "b").map(({ at }) => at);
    expect(world.api.reads).toBe(0);
    expect(Math.min(...times.slice(2).map((time, index) => time - times[index]))).toBeGreaterThan(MINUTE);
  });
});

describe("taints", () => {
  const unused = (world) => world.addVolume("data");
  const foreign = { key: "example.com/mine", effect: "NoSchedule" };

  test("a node taints itself after the timeout, names the volume, and keeps other taints", async () => {
    const world = await afterCut((each) => {
      unused(each);
      each.api.patch("Node", "a", { spec: { taints: [foreign] } });
    });
    expect([timeOf(world, "mark"), world.taints("a")]).toEqual([16_000, [foreign.key, LOST_QUORUM]]);
    expect(world.notices).toMatchObject([
      { reason: "NodeStorageQuorumLost", message: expect.stringMatching(/lost data\./) },
    ]);
    world.isolate("a", true);
    await world.run(1_000);
    expect([world.taints("a"), world.notices[1].reason]).toEqual([[foreign.key], "NodeStorageQuorumRegained"]);
    expect(Object.values(world.api.get("Node", "a").metadata.annotations)).toEqual([undefined]);
  });

  test.each([
    ["recovers", (world) => world.isolate("a", true)],
    ["is deleted", (world) => [world.drbd.remove("data"), world.api.remove("PersistentVolume", "data")]],
    ["leaves the node", (world) => [world.drbd.remove("data"), world.isolate("a", true), world.addVolume("other")]],
  ])("it goes within a reconcile interval if the volume %s while the agent is down", async (_, end) => {
    const world = await afterCut(unused);
    world.stopAgent("a");
    end(world);
    await world.run(5_000);
    expect(world.taints("a")).toEqual([LOST_QUORUM]);
    world.startAgent("a");
    await world.run(10_000);
    expect(world.taints("a")).toEqual([]);
  });

  test("a rebooted node keeps its taint until its volumes are up", async () => {
    const world = await afterDeath(database());
    world.startKubelet("a");
    world.startAgent("a");
    await world.run(3 * MINUTE);
    expect(world.taints("a")).toEqual([LOST_QUORUM]);
    world.drbd.setRunning("a", true);
    await world.run(1_000);
    expect(world.taints("a")).toEqual([]);
  });

  test("a node that is slow to notice the partition does not remove the survivors' taint", async () => {
    const world = await start(database());
    world.nodes.get("a").kubelet = false;
    const { readers, dump } = world.nodes.get("a");
    const [reader, late, before] = [[...readers][0], [], dump.lines()];
    readers.clear();
    readers.add((line) => late.push(line));
    dump.lines = () => before;
    world.isolate("a");
    await world.run(11_000);
    expect(world.done()).toEqual(MOVED);
    delete dump.lines;
    late.forEach(reader);
    await world.run(MINUTE);
    expect(world.said("a").filter((action) => action === "UntaintedNode")).toEqual([]);
  });

  test("nor does a node that wrongly takes a survivor for dead", async () => {
    const world = await start(database());
    world.nodes.get("b").kubelet = false;
    await world.run(20_000);
    world.isolate("a");
    await world.run(5 * MINUTE);
    expect(world.done(/evict/)).toEqual(["evict db"]);
    expect(world.said("a")).not.toContain("UntaintedNode");
  });

  test("it goes when the volume is deleted, although its replica is stranded on the node", async () => {
    const world = await afterCut(unused);
    world.api.remove("PersistentVolume", "data");
    await world.run(10_000);
    expect(world.taints("a")).toEqual([]);
    await world.run(5 * MINUTE);
    expect(world.said("a")).toEqual(["TaintedNode", "UntaintedNode"]);
  });

  test("one that Piraeus left is removed from a healthy node", async () => {
    const taints = [LOST_QUORUM, FORCE_IO_ERROR].map((key) => ({ key, effect: "NoSchedule" }));
    const world = await start((each) => [unused(each), each.api.patch("Node", "a", { spec: { taints } })]);
    expect(world.taints("a")).toEqual([]);
  });

  test.each([
    ["all links are cut", (world) => ["a", "b"].map((name) => world.isolate(name))],
    ["the other nodes are dead", (world) => ["b", "c"].map((name) => world.powerOff(name))],
    [
      "its nodes are connected, but all outdated",
      (world) =>
        ["a", "b", "c"].map((name) => world.print(name, ["change device name:data volume:0 disk:Outdated quorum:no"])),
    ],
  ])("a volume with no quorum anywhere closes no node when %s", async (_, fault) => {
    const world = await start(database());
    fault(world);
    await world.run(30_000);
    const writes = world.api.writes.length;
    expect(["a", "b", "c"].flatMap(world.taints)).toEqual([]);
    await world.run(10 * MINUTE);
    expect([world.api.writes.length, world.done(REMOVALS)]).toEqual([writes, []]);
  });

  test("nodes that lose quorum together are not tainted even for a moment", async () => {
    const world = await start(unused);
    for (const name of ["a", "b"]) world.isolate(name);
    await world.run(MINUTE);
    expect(world.notices).toEqual([]);
  });

  test("with --disable-node-taints none is added or removed, and fail-over still works", async () => {
    const taints = [{ key: LOST_QUORUM, effect: "NoSchedule" }];
    const prepare = (each) => [database()(each), each.api.patch("Node", "b", { spec: { taints } })];
    for (const after of [afterDeath, afterCut]) {
      const world = await after(prepare, { policy: { taints: false } });
      expect([world.taints("a"), world.taints("b")]).toEqual([[], [LOST_QUORUM]]);
      expect(world.done(REMOVALS)).toHaveLength(2);
    }
  });
});

test.each(["as", "as-group", "as-uid", "client-certificate", "client-key", "cluster", "token", "user"])(
  "--%s is refused, and its value is not shown",
  (flag) => {
    const command = new Command().exitOverride().configureOutput({ writeErr() {} });
    refuseIdentityFlags(command);
    expect(() => command.parse([`--${flag}=hidden`], { from: "user" })).toThrow(
      new RegExp(`^error: --${flag} is not supported(?!.*hidden).*--kubeconfig`),
    );
  },
);
