import { beforeAll, expect, test } from "vitest";
import { kinds } from "../../src/kube/resources.ts";
import { piraeus, useCluster } from "../support/cluster.ts";
import {
  brisk,
  clusterIs,
  configuration,
  fromLinstor,
  label,
  onNode,
  podOf,
  satelliteIs,
  settled,
  storageCluster,
  toLinstor,
} from "./support.ts";

// This controller never dials again by itself, so any reconnection is the operator's doing.
const simulator = { waits: { retryMs: Infinity } };
const cluster = useCluster({
  nodes: [{ name: "node-1" }, { name: "node-2", dualStack: true }, { name: "node-3" }],
  operator: brisk,
  simulator,
});
const node = (name) => fromLinstor(cluster, `/nodes/${name}`);
const interfaces = async (name) =>
  Object.fromEntries((await node(name)).net_interfaces.map((one) => [one.name, one.address.toLowerCase()]));
const deletePod = (pod) => cluster.client.delete(kinds.Pod, pod.metadata);

beforeAll(async () => {
  await cluster.apply(storageCluster());
  await cluster.untilReady();
});

test("each satellite says why its node has one", async () => {
  const { message } = await satelliteIs(cluster, "node-1", "Selected");
  expect(message).toMatch(/has no spec.nodeSelector.*selector on a LinstorSatelliteConfiguration/);
});

test("a new pod's address is registered, and interfaces made by hand stay", async () => {
  await toLinstor(cluster, "POST", "/nodes/node-1/net-interfaces", { name: "data", address: "127.9.0.1" });
  const old = podOf(cluster, "node-1");
  await deletePod(old);
  await expect.poll(async () => (await interfaces("node-1"))["default-ipv4"]).not.toBe(old.status.podIP);
  await expect.poll(async () => (await node("node-1")).connection_status).toBe("ONLINE");
  expect(await interfaces("node-1")).toEqual({
    "default-ipv4": podOf(cluster, "node-1").status.podIP,
    data: "127.9.0.1",
  });
});

test("both families are registered, and ipFamilies narrows them without losing the node", async () => {
  const [{ ip: v4 }, { ip: v6 }] = podOf(cluster, "node-2").status.podIPs;
  expect(await interfaces("node-2")).toEqual({ "default-ipv4": v4, "default-ipv6": v6 });
  await cluster.apply(configuration("v6", { nodeSelector: onNode("node-2"), ipFamilies: ["IPv6"] }));
  await expect.poll(() => interfaces("node-2")).toEqual({ "default-ipv6": v6 });
  await satelliteIs(cluster, "node-2", "Available", "True", new RegExp(v6, "i"));
  expect((await node("node-2")).props["Aux/piraeus.io/configured-interfaces"]).toBe('["default-ipv6"]');
});

test("labels become properties and go with them, while properties set by hand stay", async () => {
  await toLinstor(cluster, "PUT", "/nodes/node-3", { override_props: { "Aux/by-hand": "1" } });
  const expandFrom = { nodeFieldRef: "metadata.labels['example.com/*']", nameTemplate: "$1", valueTemplate: "$2" };
  await cluster.apply(configuration("labels", { properties: [{ name: "Aux/label/", expandFrom }] }));
  await label(cluster, "node-3", { "example.com/rack": "r1" });
  await expect.poll(async () => (await node("node-3")).props["Aux/label/rack"]).toBe("r1");
  await label(cluster, "node-3", { "example.com/rack": null });
  await expect.poll(async () => (await node("node-3")).props["Aux/label/rack"]).toBeUndefined();
  expect((await node("node-3")).props["Aux/by-hand"]).toBe("1");
});

test("a property changed in LINSTOR by hand is put back", async () => {
  const key = "DrbdOptions/Resource/on-no-quorum";
  await toLinstor(cluster, "POST", "/controller/properties", { override_props: { [key]: "io-error" } });
  await expect.poll(async () => (await fromLinstor(cluster, "/controller/properties"))[key]).toBe("suspend-io");
});

test("a refused property is named, and keeps out neither the others nor a new node", async () => {
  const properties = [
    { name: "Nonsense", value: "1" },
    { name: "Aux/fine", value: "1" },
  ];
  await cluster.apply(configuration("typo", { nodeSelector: onNode("node-4"), properties }));
  await cluster.nodes.add({ name: "node-4" });
  await satelliteIs(cluster, "node-4", "Configured", "False", /LINSTOR refuses property Nonsense/);
  await satelliteIs(cluster, "node-4", "Available");
  expect((await node("node-4")).props).toMatchObject({ "Aux/fine": "1", "Aux/topology/linbit.com/hostname": "node-4" });
  await cluster.kubectl("delete", "linstorsatelliteconfiguration", "typo");
  await satelliteIs(cluster, "node-4", "Ready");
  expect((await node("node-4")).props["Aux/fine"]).toBeUndefined();
});

test("the CSI plugin restarts once when its topology keys change, and only on that node", async () => {
  await cluster.untilReady();
  await settled(cluster);
  const pod = podOf(cluster, "node-3", "linstor-csi-node");
  const writes = await cluster.writesDuring(async () => {
    await label(cluster, "node-3", { "topology.kubernetes.io/region": "north" });
    const keys = async () =>
      (await cluster.client.get(kinds.CSINode, { name: "node-3" })).spec.drivers?.[0]?.topologyKeys;
    await expect.poll(keys).toContain("topology.kubernetes.io/region");
    await settled(cluster);
  });
  expect(writes.filter(({ resource }) => resource === "pods")).toMatchObject([
    { verb: "delete", name: pod.metadata.name },
  ]);
  await cluster.untilReady();
});

test("a node that is ONLINE on another machine gets no pool until the right one answers", async () => {
  const address = "127.9.9.9";
  const stranger = cluster.machine("stranger");
  stranger.disks.addDevice({ path: "/dev/a", signature: "xfs" });
  cluster.machine("node-5").disks.addDevice({ path: "/dev/a" });
  const lift = cluster.linstor.inject({ method: "POST", path: /nodes$/, effect: "error" });
  const storagePools = [{ name: "data", zfsPool: {}, source: { hostDevices: ["/dev/a"] } }];
  await cluster.apply(configuration("five", { nodeSelector: onNode("node-5"), storagePools }));
  await cluster.nodes.add({ name: "node-5", satelliteAddresses: [address] });
  await satelliteIs(cluster, "node-5", "Available", "False", /LINSTOR|code/);
  cluster.machine("node-5").kill();
  stranger.start({ addresses: [address], ssl: true });
  lift();

  const { reason } = await satelliteIs(cluster, "node-5", "Available", "False", /runs on stranger, not on node-5/);
  expect(reason).toBe("WrongMachine");
  stranger.kill();
  cluster.machine("node-5").start({ addresses: [address], ssl: true });
  await toLinstor(cluster, "PUT", "/nodes/node-5/reconnect");
  await satelliteIs(cluster, "node-5", "Ready");
  expect(stranger.disks.destroyed).toEqual([]);
  expect(cluster.machine("node-5").disks.zpools.has("data")).toBe(true);
});

test("connections get their properties, wait for a path's interface, and are cleaned up", async () => {
  const pair = async () =>
    (await fromLinstor(cluster, "/node-connections")).map(({ node_a, node_b, props }) => [node_a, node_b, props]);
  const isConfigured = (...condition) =>
    cluster.untilCondition("LinstorNodeConnection", "far", "Configured", ...condition);
  await Promise.all([label(cluster, "node-1", { site: "a" }), label(cluster, "node-3", { site: "b" })]);
  await cluster.apply(
    piraeus("LinstorNodeConnection", "far", {
      selector: [{ matchLabels: [{ key: "site" }, { key: "site", op: "NotSame" }] }],
      properties: [{ name: "DrbdOptions/Net/protocol", value: "A" }],
      paths: [{ name: "wan", interface: "data" }],
    }),
  );
  await toLinstor(cluster, "POST", "/nodes/node-1/net-interfaces", { name: "data", address: "127.9.0.1" });
  await isConfigured("False", /needs the interface data on node-3;/);
  expect(await pair()).toMatchObject([["node-1", "node-3", { "DrbdOptions/Net/protocol": "A" }]]);

  await toLinstor(cluster, "POST", "/nodes/node-3/net-interfaces", { name: "data", address: "127.9.0.3" });
  await isConfigured("True", /1 pair of/);
  expect((await pair())[0][2]).toMatchObject({ "Paths/wan/node-1": "data", "Paths/wan/node-3": "data" });
  await cluster.kubectl("delete", "linstornodeconnection", "far");
  await expect.poll(pair).toEqual([]);
});

test("volumes are counted on the cluster and on each satellite", async () => {
  await cluster.apply(
    configuration("files", { nodeSelector: onNode("node-3"), storagePools: [{ name: "files", filePool: {} }] }),
  );
  await satelliteIs(cluster, "node-3", "Configured", "True", /1 pool/);
  cluster.linstor.placeReplica({ resource: "pvc-1", node: "node-3", pool: "files" });
  const count = async (kind, name) => (await cluster.read(kind, name)).status.numberOfVolumes;
  await expect.poll(() => count("LinstorSatellite", "node-3")).toBe(1);
  await expect.poll(() => count("LinstorCluster", "linstorcluster")).toBe(1);
  expect(await count("LinstorSatellite", "node-1")).toBe(0);
  await clusterIs(cluster, "Ready");
});
