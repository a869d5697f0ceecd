// Real API server, garbage collector and command line. LINSTOR and DRBD are simulated, and Cluster API is a bare CRD.
import { afterEach, beforeAll, describe, expect, onTestFinished, test } from "vitest";
import { kinds, namespaced } from "../../src/kube/resources.ts";
import { localVolume } from "../decide/volumes.ts";
import { until, useCluster } from "../support/cluster.ts";
import { zea } from "../support/programs.ts";
import {
  brisk,
  clusterIs,
  configuration,
  filePool,
  fromLinstor,
  label,
  podOf,
  resyncs,
  satelliteIs,
  settled,
  storageCluster,
  toLinstor,
} from "./support.ts";

const names = ["node-1", "node-2", "node-3", "node-4"];
const nodeSelector = { storage: "yes" };
const operator = { args: ["--requeue-interval=250ms"] };
const cluster = useCluster({
  nodes: names.map((name) => ({ name, labels: nodeSelector })),
  controllers: "real",
  operator,
});
const DRIVER = "linstor.csi.linbit.com";
const NO_WAIT = { attachedVolumeReattachTimeout: "0", unattachedVolumeAttachTimeout: "0", volumeDeletionNotice: "1h" };

const volumes = () => cluster.linstor.volumes;
const disks = (volume) =>
  Object.entries(volumes().describe(volume))
    .flatMap(([node, state]) => (/Tie|Diskless/.test(state) ? [] : [node]))
    .sort();
const linstorNode = async (name) => (await fromLinstor(cluster, "/nodes")).find((node) => node.name === name);
const satellite = (name) => cluster.read("LinstorSatellite", name);
const theCluster = () => cluster.read("LinstorCluster", "linstorcluster");
const policy = (deletionPolicy) =>
  cluster.apply(configuration("policy", { deletionPolicy, evacuationStrategy: NO_WAIT }));
const annotate = (...pairs) => cluster.kubectl("annotate", "linstorcluster", "linstorcluster", "--overwrite", ...pairs);
const requests = async () =>
  Object.entries((await theCluster()).metadata.annotations ?? {}).filter(([key]) =>
    /^(removal|confirm-loss)\./.test(key),
  );
const calls = (pattern, since = 0) =>
  cluster.linstor.writes.slice(since).filter(({ method, path }) => pattern.test(`${method} ${path}`));
const node = (args, input = "") =>
  zea(["node", ...args, "--kubeconfig", cluster.plane.kubeconfig, "--linstor-url", cluster.linstor.url], { input });
const isGone = (name) =>
  expect.poll(async () => [await satellite(name), await linstorNode(name)]).toEqual([undefined, undefined]);
const phaseOf = async (name) => (await satellite(name))?.status?.removal?.phase;
const pv = (name) => cluster.client.get(kinds.PersistentVolume, { name });

async function usePolicy(deletionPolicy) {
  await policy(deletionPolicy);
  for (const name of names)
    await until(async () => (await satellite(name)).spec.deletionPolicy === deletionPolicy, {
      what: `the policy on ${name}`,
    });
}

async function allBack() {
  for (const name of names) await label(cluster, name, nodeSelector);
  for (const name of names) {
    await expect.poll(async () => (await linstorNode(name))?.connection_status).toBe("ONLINE");
    await expect.poll(async () => (await linstorNode(name)).props.AutoplaceTarget).toBeUndefined();
    await satelliteIs(cluster, name, "Ready");
  }
}

async function claim(name, annotations = {}) {
  const size = { storage: "1Gi" };
  const shared = { accessModes: ["ReadWriteOnce"], storageClassName: "" };
  const { metadata } = await cluster.client.create({
    apiVersion: "v1",
    kind: "PersistentVolumeClaim",
    metadata: { name, namespace: "default" },
    spec: { ...shared, volumeName: name, resources: { requests: size } },
  });
  const claimRef = { name, namespace: "default", uid: metadata.uid };
  const spec = { ...shared, capacity: size, claimRef, csi: { driver: DRIVER, volumeHandle: name } };
  await cluster.client.create({ apiVersion: "v1", kind: "PersistentVolume", metadata: { name, annotations }, spec });
}

async function attach(volume, nodeName) {
  const metadata = { name: `${volume}-${nodeName}` };
  const spec = { attacher: DRIVER, nodeName, source: { persistentVolumeName: volume } };
  await cluster.client.create({ apiVersion: "storage.k8s.io/v1", kind: "VolumeAttachment", metadata, spec });
  await cluster.client.patch(
    kinds.VolumeAttachment,
    metadata,
    "merge",
    { status: { attached: true } },
    { subresource: "status" },
  );
  return () => cluster.client.delete(kinds.VolumeAttachment, metadata);
}

beforeAll(async () => {
  await cluster.apply(filePool, storageCluster({ nodeSelector }));
  await policy("Retain");
  await cluster.untilReady();
});

afterEach(async () => {
  expect(volumes().losses.splice(0)).toEqual([]);
  volumes().finishResyncs();
  for (const { name } of await fromLinstor(cluster, "/resource-definitions")) {
    volumes().use(name, undefined);
    for (const snapshot of await fromLinstor(cluster, "/view/snapshots"))
      await toLinstor(cluster, "DELETE", `/resource-definitions/${snapshot.resource_name}/snapshots/${snapshot.name}`);
    await toLinstor(cluster, "DELETE", `/resource-definitions/${name}`);
  }
  await allBack();
});

describe("zea node", () => {
  test("evacuate shows its plan, asks, survives restarts with one replacement, and stays removed until restore", async () => {
    volumes().add({ name: "pvc-db", replicas: ["node-1", "node-2"], tieBreaker: "node-3" });
    volumes().holdResyncs();
    const before = cluster.linstor.writes.length;
    const [dry, declined, unknown, alive] = await Promise.all([
      node(["evacuate", "node-1", "--dry-run"]),
      node(["evacuate", "node-1"], "n\n"),
      node(["evacuate", "node-9", "--yes"]),
      node(["lost", "node-1", "--yes"]),
    ]);
    expect(dry).toMatchObject({ code: 0, stdout: expect.stringContaining("pvc-db will be copied") });
    expect(declined.code).toBe(2);
    expect(unknown).toMatchObject({ code: 1, stderr: expect.stringContaining("no LINSTOR node named node-9") });
    expect(alive).toMatchObject({ code: 1, stderr: expect.stringContaining("node-1 is not lost") });
    expect(await requests()).toEqual([]);

    const running = node(["evacuate", "node-1", "--yes"]);
    await satelliteIs(cluster, "node-1", "SatelliteEvacuated", "False", /pvc-db is (SyncTarget|Inconsistent)/);
    expect((await node(["evacuate", "node-1", "--yes", "--timeout=1ms"])).code).toBe(3);
    await cluster.killOperator("SIGKILL");
    cluster.linstor.restart();
    await cluster.startOperator();
    await resyncs(cluster, 4);
    expect(calls(/evacuate/, before)).toHaveLength(1);
    expect((await satellite("node-1")).metadata.deletionTimestamp).toBeUndefined();

    volumes().finishResyncs();
    expect(await running).toMatchObject({
      code: 0,
      stdout: expect.stringMatching(/1 left on node-1[\s\S]*is removed/),
    });
    expect(disks("pvc-db")).toEqual(["node-2", "node-3"]);
    await cluster.untilReady();
    await settled(cluster);
    expect(await cluster.writesDuring(() => cluster.restartOperator().then(() => resyncs(cluster)))).toEqual([]);
    await isGone("node-1");
    expect(await node(["restore", "node-1", "--yes"])).toMatchObject({
      code: 0,
      stdout: expect.stringContaining("no replica"),
    });
  });

  test("lost needs the node's name before it gives up a last copy", async () => {
    volumes().add({ name: "pvc-solo", replicas: ["node-4"] });
    volumes().add({ name: "pvc-db", replicas: ["node-3", "node-4"], tieBreaker: "node-1" });
    // Asked of a node that lives, it must not lie in wait for a reboot.
    await annotate("removal.zea.piraeus.io/node-4=lost");
    await expect.poll(requests).toEqual([]);

    cluster.machine("node-4").die();
    await satelliteIs(cluster, "node-4", "Available", "False");
    const refusals = await Promise.all([
      node(["lost", "node-4", "--yes"]),
      node(["lost", "node-4"], "y\n"),
      node(["lost", "node-4", "--accept-loss=node-3"]),
    ]);
    for (const refusal of refusals)
      expect(refusal).toMatchObject({
        code: 2,
        stdout: expect.stringContaining("LOST FOR GOOD: node-4 holds the only copy of pvc-solo"),
      });
    expect(await requests()).toEqual([]);

    const before = cluster.linstor.writes.length;
    expect((await node(["lost", "node-4"], "node-4\n")).code).toBe(0);
    // Without the first, real DRBD goes on counting the lost disk, and node-3 has no quorum after a reboot.
    expect(calls(/^DELETE/, before).map(({ path }) => path)).toEqual([
      "/v1/resource-definitions/pvc-db/resources/node-4",
      "/v1/nodes/node-4/lost",
    ]);
    expect(volumes().losses.splice(0)).toMatchObject([{ volume: "pvc-solo" }]);
    await resyncs(cluster);
    await isGone("node-4");
    expect(await requests()).toEqual([["removal.zea.piraeus.io/node-4", "lost"]]);
    await annotate("removal.zea.piraeus.io/node-4-");
  });

  test("a survivor that was away when a node was given up forgets its vote once it is back", async () => {
    volumes().add({ name: "pvc-db", replicas: ["node-3", "node-4"], tieBreaker: "node-1" });
    const { world } = cluster.linstor;
    const survivor = world.definitions.get("pvc-db").replicas.find((one) => one.node.name === "node-3");
    const records = async () =>
      Object.keys((await linstorNode("node-3")).props).filter((key) => /lost-voter/.test(key));
    for (const name of ["node-4", "node-3"]) cluster.machine(name).die();
    for (const name of ["node-3", "node-4"]) await satelliteIs(cluster, name, "Available", "False");
    expect((await node(["lost", "node-4", "--accept-loss=node-4"])).code).toBe(0);
    expect([survivor.drbd.lostVoters, await records()]).toEqual([[1], ["Aux/zea.piraeus.io/lost-voter/v1/pvc-db/1"]]);

    await cluster.restartOperator();
    await cluster.client.delete(kinds.Pod, podOf(cluster, "node-3").metadata);
    await expect.poll(records).toEqual([]);
    expect([survivor.drbd.lostVoters, survivor.drbd.quorateWith !== undefined]).toEqual([[], true]);
    await annotate("removal.zea.piraeus.io/node-4-");
  });

  test("evacuate and lost name a node's local volumes, and lost needs the node's name for them", async () => {
    await cluster.apply(localVolume("pvc-local", "node-4"));
    onTestFinished(() => cluster.client.delete(kinds.PersistentVolume, { name: "pvc-local" }));
    const only = "node-4 holds the only copy of local volume pvc-local (claim shop/pvc-local)";
    expect((await node(["evacuate", "node-4", "--dry-run"])).stdout).toContain(`NOT MOVED: ${only}`);
    cluster.machine("node-4").die();
    await satelliteIs(cluster, "node-4", "Available", "False");
    expect(await node(["lost", "node-4", "--yes"])).toMatchObject({
      code: 2,
      stdout: expect.stringContaining(`LOST WITH THE MACHINE: ${only}`),
    });
    await cluster.client.delete(kinds.Pod, podOf(cluster, "node-4").metadata);
  });

  test("restore brings an evicted node back with its replica", async () => {
    volumes().add({ name: "pvc-solo", replicas: ["node-3"] });
    cluster.machine("node-3").kill();
    await toLinstor(cluster, "PUT", "/nodes/node-3/evict");
    await cluster.client.delete(kinds.Pod, podOf(cluster, "node-3").metadata);
    await satelliteIs(cluster, "node-3", "Available", "False", /evicted/);
    expect(await node(["restore", "node-3", "--yes"])).toMatchObject({
      code: 0,
      stdout: expect.stringContaining("keeps pvc-solo"),
    });
    await expect.poll(() => volumes().describe("pvc-solo")).toEqual({ "node-3": "UpToDate" });
  });
});

// Not first: the garbage collector takes up to half a minute to learn of new kinds.
describe("Retain", () => {
  test("neither a new selector nor a NoExecute taint takes a satellite with replicas, and status names every node", async () => {
    volumes().add({ name: "pvc-db", replicas: ["node-1", "node-2"] });
    const before = cluster.linstor.writes.length;
    const taint = (taints) => cluster.client.patch(kinds.Node, { name: "node-2" }, "merge", { spec: { taints } });
    await taint([{ key: "dedicated", effect: "NoExecute" }]);
    for (const name of ["node-1", "node-4"]) await label(cluster, name, { storage: "no" });

    await expect
      .poll(async () => (await theCluster()).status.removals)
      .toEqual([
        {
          node: "node-1",
          reason: "Retained",
          message: expect.stringMatching(/holds pvc-db[\s\S]*zea node evacuate node-1/),
        },
        { node: "node-2", reason: "Retained", message: expect.stringContaining("dedicated:NoExecute") },
        {
          node: "node-4",
          reason: "LeftOffline",
          message: expect.stringMatching(/storage=yes[\s\S]*zea node lost node-4/),
        },
      ]);
    const tolerations = async () =>
      (await cluster.client.get(kinds.DaemonSet, { name: "linstor-satellite.node-2", namespace: cluster.namespace }))
        .spec.template.spec.tolerations;
    await expect.poll(tolerations).toContainEqual({ key: "dedicated", effect: "NoExecute", operator: "Exists" });
    expect(calls(/DELETE|evacuate/, before)).toEqual([]);
    expect(disks("pvc-db")).toEqual(["node-1", "node-2"]);

    await taint(null);
    await allBack();
    await expect.poll(async () => (await theCluster()).status.removals).toBeUndefined();
  });

  test("an evacuation started by hand is shown and left alone, until zea node restore", async () => {
    await toLinstor(cluster, "PUT", "/nodes/node-3/evacuate");
    await satelliteIs(cluster, "node-3", "SatelliteEvacuated", "False", /someone has started/);
    await resyncs(cluster);
    expect((await linstorNode("node-3")).flags).toEqual(["EVACUATE"]);
    expect(await node(["restore", "node-3"], "y\n")).toMatchObject({
      code: 0,
      stdout: expect.stringContaining("flagged EVACUATE"),
    });
    expect([(await linstorNode("node-3")).flags, await requests()]).toEqual([undefined, []]);
  });
});

describe("Delete", () => {
  beforeAll(() => usePolicy("Delete"));

  test("of two nodes with the two copies only one goes, and a confirmation fits only what it was given for", async () => {
    volumes().add({ name: "pvc-db", replicas: ["node-1", "node-2"], tieBreaker: "node-3" });
    await Promise.all(["node-1", "node-2"].map((name) => label(cluster, name, { storage: "no" })));
    await expect.poll(() => disks("pvc-db")).toHaveLength(1);
    const [last] = disks("pvc-db");
    const key = `confirm-loss.zea.piraeus.io/${last}`;
    const asked = async (message) => {
      expect((await satelliteIs(cluster, last, "SatelliteDeleted", "False", message)).reason).toBe(
        "ConfirmationRequired",
      );
      return (await satellite(last)).status.removal.confirmation;
    };
    const first = await asked(/only copy of pvc-db/);
    expect(first).toMatch(new RegExp(`^${last}:`));

    volumes().add({ name: "pvc-new", replicas: [last] });
    await annotate(`${key}=${first}`);
    const second = await asked(/only copy of pvc-new/);
    await resyncs(cluster);
    expect([disks("pvc-db"), podOf(cluster, last).status.phase]).toEqual([[last], "Running"]);

    await annotate(`removal.zea.piraeus.io/${last}=restore`);
    await expect.poll(requests).toEqual([[`removal.zea.piraeus.io/${last}`, "keep"]]);
    await satelliteIs(cluster, last, "SatelliteRestored", "True", /keeps pvc-db, pvc-new/);

    await annotate(`removal.zea.piraeus.io/${last}-`);
    await asked(/pvc-new/);
    await annotate(`${key}=${second}`);
    await isGone(last);
    expect(volumes().losses.splice(0)).toHaveLength(2);
    await expect.poll(requests).toEqual([]);
  });

  test("a deleted cluster waits for attached volumes, serves on, and triggers no policy", async () => {
    volumes().add({ name: "pvc-shop", replicas: ["node-1", "node-2"], tieBreaker: "node-3" });
    const secret = { name: "passphrase", namespace: cluster.namespace };
    await cluster.client.create({ apiVersion: "v1", kind: "Secret", metadata: secret });
    await claim("pvc-shop");
    const detach = await attach("pvc-shop", "node-4");
    const podUids = () => names.map((name) => podOf(cluster, name)?.metadata.uid);
    const [before, pods] = [cluster.linstor.writes.length, podUids()];
    const remove = (...flags) =>
      cluster.kubectl("delete", "linstorcluster", "linstorcluster", "--wait=false", ...flags);

    await remove();
    await clusterIs(cluster, "ClusterDeleted", "False", /default\/pvc-shop\) on node-4/);
    expect(podUids()).toEqual(pods);

    // With the operator away, so that the garbage collector gets as far as it can.
    await cluster.killOperator();
    await remove("--cascade=foreground");
    await expect.poll(podUids).toEqual(names.map(() => undefined));
    await cluster.startOperator();
    const controller = { name: "linstor-csi-controller", namespace: cluster.namespace };
    await expect
      .poll(async () => (await cluster.client.get(kinds.Deployment, controller))?.status?.availableReplicas)
      .toBe(1);
    for (const name of names) await expect.poll(async () => (await linstorNode(name)).connection_status).toBe("ONLINE");

    await detach();
    await expect.poll(theCluster).toBeUndefined();
    // At once, as Helm does, while the old satellites are still being collected.
    await cluster.apply(storageCluster({ nodeSelector }));
    await cluster.untilReady();
    expect(calls(/DELETE|evacuate/, before)).toEqual([]);
    expect(disks("pvc-shop")).toEqual(["node-1", "node-2"]);
    expect(await cluster.client.get(kinds.Secret, secret)).toBeDefined();
  });
});

describe("Evacuate", () => {
  beforeAll(() => usePolicy("Evacuate"));

  test("takes turns, and a node that qualifies again lists what it keeps and what still moves", async () => {
    await cluster.apply(storageCluster({ nodeSelector, maxConcurrentEvacuations: 1 }));
    volumes().add({ name: "pvc-db", replicas: ["node-1"] });
    volumes().add({ name: "pvc-plain", replicas: ["node-1"], replicated: false });
    volumes().add({ name: "pvc-other", replicas: ["node-4"], replicated: false });
    volumes().holdResyncs();
    await label(cluster, "node-1", { storage: "no" });
    await expect
      .poll(async () => (await satellite("node-1")).status.removal?.remaining)
      .toMatchObject([
        { name: "pvc-db", reason: "Syncing" },
        { name: "pvc-plain", reason: "NotReplicated" },
      ]);
    await label(cluster, "node-4", { storage: "no" });
    await satelliteIs(cluster, "node-4", "SatelliteEvacuated", "False", /waiting for node-1/);
    expect(await linstorNode("node-4")).toMatchObject({ props: { AutoplaceTarget: "false" } });
    expect((await linstorNode("node-4")).flags).toBeUndefined();

    await label(cluster, "node-1", nodeSelector);
    const restoration = async () => (await satellite("node-1")).status.restoration;
    await expect.poll(restoration).toMatchObject({ kept: ["pvc-plain"], moving: ["pvc-db"], moved: [] });
    await expect.poll(() => phaseOf("node-4")).toBe("Evacuating");
    volumes().finishResyncs();
    await expect.poll(restoration).toMatchObject({ kept: ["pvc-plain"], moving: [], moved: ["pvc-db"] });
    expect((await linstorNode("node-1")).flags).toBeUndefined();
    await label(cluster, "node-4", nodeSelector);
    await expect.poll(() => phaseOf("node-4")).toBeUndefined();
  });

  test("a satellite deleted by hand runs on, outlasts a missing controller, and can be cancelled", async () => {
    volumes().add({ name: "pvc-db", replicas: ["node-1"], inUse: "node-1" });
    const [{ uid }, pod] = [(await satellite("node-1")).metadata, podOf(cluster, "node-1").metadata.uid];
    await cluster.linstor.down();
    await clusterIs(cluster, "Available", "False");
    await cluster.kubectl("delete", "linstorsatellite", "node-1", "--wait=false");
    await satelliteIs(cluster, "node-1", "SatelliteEvacuated", "Unknown", /does not answer/);
    await cluster.linstor.up();
    await expect.poll(() => disks("pvc-db")).toHaveLength(2);
    await satelliteIs(cluster, "node-1", "SatelliteEvacuated", "False", /pvc-db is in use on node-1/);
    expect(podOf(cluster, "node-1").metadata.uid).toBe(pod);

    const { code, stdout } = await node(["restore", "node-1", "--yes"]);
    expect([code, stdout]).toEqual([0, expect.stringMatching(/cannot stop a move: pvc-db[\s\S]*made anew/)]);
    expect((await satellite("node-1")).metadata.uid).not.toBe(uid);
    expect([(await linstorNode("node-1")).flags, disks("pvc-db").includes("node-1")]).toEqual([undefined, true]);
    await expect.poll(requests).toEqual([]);
  });

  test("the action Delete is announced first, and is never inherited", async () => {
    const action = `${DRIVER}/evacuation-action`;
    const group = { name: "scratch", props: { [`Aux/${action}`]: "Delete" } };
    volumes().add({ name: "pvc-heir", replicas: ["node-2"], replicated: false, group });
    volumes().add({ name: "pvc-cache", replicas: ["node-2"], replicated: false });
    await claim("pvc-heir");
    await claim("pvc-cache", { [action]: "Delete" });
    await label(cluster, "node-2", { storage: "no" });
    await satelliteIs(
      cluster,
      "node-2",
      "SatelliteEvacuated",
      "False",
      /pvc-cache and its claim will be deleted after[\s\S]*inherited action Delete is not/,
    );
    const warned = async () =>
      (await cluster.client.list(kinds.Event, { namespace: "default" })).filter(
        ({ reason }) => reason === "VolumeWillBeDeletedForEvacuation",
      );
    await expect.poll(warned).toMatchObject([{ regarding: { kind: "PersistentVolumeClaim", name: "pvc-cache" } }]);
    await resyncs(cluster);
    expect((await pv("pvc-cache")).metadata.deletionTimestamp).toBeUndefined();

    const { since } = (await satellite("node-2")).status.removal;
    await cluster.kubectl(
      "annotate",
      "pv",
      "pvc-cache",
      "--overwrite",
      `delete-after.evacuation.zea.piraeus.io/node-2=${since}`,
    );
    const isDeleted = (object) => !object || object.metadata.deletionTimestamp !== undefined;
    const deleted = async (name) =>
      [await pv(name), await cluster.client.get(kinds.PersistentVolumeClaim, { name, namespace: "default" })].map(
        isDeleted,
      );
    await expect.poll(() => deleted("pvc-cache")).toEqual([true, true]);
    expect(await deleted("pvc-heir")).toEqual([false, false]);
    await label(cluster, "node-2", nodeSelector);
    await expect
      .poll(async () => Object.keys((await pv("pvc-heir")).metadata.annotations ?? {}).join())
      .not.toContain("node-2");
  });

  test("Cluster API: the drain hook goes first, the replica follows its pod, and the last hook goes once the node is empty", async () => {
    const Machine = namespaced("cluster.x-k8s.io/v1beta1", "Machine");
    const schema = { openAPIV3Schema: { type: "object" } };
    await cluster.apply({
      apiVersion: "apiextensions.k8s.io/v1",
      kind: "CustomResourceDefinition",
      metadata: { name: "machines.cluster.x-k8s.io" },
      spec: {
        group: "cluster.x-k8s.io",
        scope: "Namespaced",
        names: { kind: "Machine", plural: "machines" },
        versions: [{ name: "v1beta1", served: true, storage: true, schema }],
      },
    });
    const metadata = { name: "m-3", namespace: "default" };
    await expect
      .poll(() =>
        cluster.client.create({
          apiVersion: Machine.apiVersion,
          kind: "Machine",
          metadata: { ...metadata, finalizers: ["test.example/hold"] },
        }),
      )
      .toBeDefined();
    const hooks = async () =>
      Object.keys((await cluster.client.get(Machine, metadata)).metadata.annotations ?? {}).map(
        (key) => key.split(".")[0],
      );
    await cluster.kubectl(
      "annotate",
      "node",
      "node-3",
      "cluster.x-k8s.io/machine=m-3",
      "cluster.x-k8s.io/cluster-namespace=default",
    );
    await expect.poll(hooks).toEqual(["pre-drain", "pre-terminate"]);

    await cluster.apply(
      configuration("policy", {
        deletionPolicy: "Evacuate",
        evacuationStrategy: { attachedVolumeReattachTimeout: "1h" },
      }),
    );
    await cluster.restartOperator({ args: [...brisk.args, `--cluster-api-kubeconfig=${cluster.plane.kubeconfig}`] });
    volumes().add({ name: "pvc-app", replicas: ["node-2", "node-3"], tieBreaker: "node-1", inUse: "node-3" });
    await claim("pvc-app");
    const detach = await attach("pvc-app", "node-3");
    const before = cluster.linstor.writes.length;
    const writes = await cluster.writesDuring(async () => {
      await cluster.client.delete(Machine, metadata);
      await satelliteIs(cluster, "node-3", "SatelliteEvacuated", "False", /pvc-app has until/);
    });
    expect(writes.filter(({ resource }) => resource === "machines")).toEqual([]);
    expect([await hooks(), calls(/evacuate/, before)]).toEqual([["pre-terminate"], []]);
    expect((await pv("pvc-app")).metadata.annotations["wait-for-reattach.evacuation.piraeus.io/node-3"]).toBe("true");

    volumes().use("pvc-app", "node-1");
    await detach();
    await attach("pvc-app", "node-1");
    await expect.poll(hooks).toEqual([]);
    expect(disks("pvc-app")).toEqual(["node-1", "node-2"]);
    expect(Object.keys((await pv("pvc-app")).metadata.annotations ?? {}).join()).not.toContain("node-3");
    await cluster.client.delete(kinds.Node, { name: names.splice(2, 1)[0] });
    await isGone("node-3");
  });
});
