// With the real controller manager and scheduler, so pods and garbage collection are Kubernetes' own.
import { expect, test } from "vitest";
import { kinds } from "../../src/kube/resources.ts";
import { piraeus, useCluster } from "../support/cluster.ts";
import {
  brisk,
  clusterIs,
  configuration,
  filePool,
  fromLinstor,
  label,
  podOf,
  satelliteIs,
  settled,
  storageCluster,
} from "./support.ts";

const names = ["node-1", "node-2", "node-3"];
const nodes = names.map((name) => ({ name, labels: { storage: "yes" } }));
const cluster = useCluster({ nodes, controllers: "real", operator: brisk });
const nodeSelector = { storage: "yes" };
const inNamespace = (name) => ({ name, namespace: cluster.namespace });
const podUids = () => names.map((name) => podOf(cluster, name)?.metadata.uid);
const component = (name) => (pod) => pod.metadata.labels["app.kubernetes.io/component"] === name;

/** Follows the satellites' pods, and gives the most that were not serving at one time. */
function watchOutages() {
  let worst = 0;
  cluster.pods.informer.onChange(() => {
    const serving = cluster.pods.informer
      .list()
      .filter(
        (pod) =>
          component("linstor-satellite")(pod) && !pod.metadata.deletionTimestamp && pod.status.phase === "Running",
      );
    worst = Math.max(worst, names.length - serving.length);
  });
  return () => worst;
}

test("Ready names each missing part, and kubectl wait returns only when all work", async () => {
  const parts = [
    ["linstor-satellite", /satellite node-1.*pod linstor-satellite/],
    ["linstor-controller", /Deployment linstor-controller has no available pod/],
    ["linstor-csi-controller", /Deployment linstor-csi-controller has no available pod; pod linstor-csi-controller/],
    ["linstor-csi-node", /DaemonSet linstor-csi-node has 0 of 3 pods/],
  ].map(([name, message]) => ({ message, release: cluster.pods.hold(component(name)) }));
  const late = configuration("late", { storagePools: [{ name: "late", lvmPool: {} }] });
  await cluster.apply(filePool, late, storageCluster({ nodeSelector }));
  let returned = false;
  const waiting = cluster
    .kubectl("wait", "--for=condition=Ready", "linstorcluster/linstorcluster", "--timeout=170s")
    .then(() => (returned = true));

  for (const { message, release } of parts) {
    await clusterIs(cluster, "Ready", "False", message);
    release();
  }
  await clusterIs(
    cluster,
    "Ready",
    "False",
    /^satellite node-1, node-2, node-3: pool late: there is no volume group late[^\n]*$/,
  );
  for (const type of ["Applied", "Available", "Configured"]) await clusterIs(cluster, type);
  expect(returned).toBe(false);
  for (const name of names) cluster.machine(name).disks.addVolumeGroup({ name: "late" });
  await waiting;
  expect(
    (await fromLinstor(cluster, "/view/storage-pools")).filter((pool) => pool.provider_kind !== "DISKLESS"),
  ).toHaveLength(6);
  expect((await cluster.read("LinstorSatelliteConfiguration", "late")).status).toMatchObject({
    matched: 3,
    appliedTo: names,
  });
});

test("kubectl rollout restart is carried out, and not undone", async () => {
  const before = podUids();
  await cluster.kubectl("rollout", "restart", "daemonset/linstor-satellite.node-2", `--namespace=${cluster.namespace}`);
  await expect.poll(() => podUids()[1] ?? before[1]).not.toBe(before[1]);
  await satelliteIs(cluster, "node-2", "Ready");
  await settled(cluster);
  expect(podUids().map((uid, index) => uid === before[index])).toEqual([true, false, true]);
});

test("renamed DaemonSets are swapped one at a time, and never run side by side", async () => {
  await cluster.apply(storageCluster({ nodeSelector, rollout: { maxWaveSize: 1 } }));
  const outages = watchOutages();
  let most = 0;
  cluster.pods.informer.onChange(
    () => (most = Math.max(most, cluster.pods.informer.list().filter(component("linstor-satellite")).length)),
  );
  await cluster.apply(configuration("dash", { resourceNameSuffixSeparator: "-" }));
  const found = async (kind) =>
    (await cluster.client.list(kind))
      .map(({ metadata }) => metadata.name)
      .filter((name) => /^(linstor-satellite|satellite-config)/.test(name));
  await expect.poll(() => found(kinds.DaemonSet)).toEqual(names.map((name) => `linstor-satellite-${name}`));
  await expect.poll(() => found(kinds.ConfigMap)).toEqual(names.map((name) => `satellite-config-${name}`));
  await cluster.untilReady();
  expect([outages(), most]).toEqual([1, 3]);
});

test("a node that stops matching loses its satellite only if it holds nothing, and stays in LINSTOR", async () => {
  cluster.linstor.placeReplica({ resource: "pvc-db", node: "node-1", pool: "files" });
  const before = cluster.linstor.writes.length;
  for (const name of ["node-1", "node-2"]) await label(cluster, name, { storage: "no" });
  await satelliteIs(cluster, "node-1", "Selected", "False", /asks for storage=yes[\s\S]*holds pvc-db/);
  await expect.poll(() => podOf(cluster, "node-2")).toBeUndefined();
  expect(await cluster.read("LinstorSatellite", "node-2")).toBeUndefined();
  expect(podOf(cluster, "node-1").status.phase).toBe("Running");
  expect(cluster.linstor.writes.slice(before)).toEqual([]);

  for (const name of ["node-1", "node-2"]) await label(cluster, name, { storage: "yes" });
  for (const name of ["node-1", "node-2"]) await satelliteIs(cluster, name, "Selected");
  await satelliteIs(cluster, "node-2", "Ready");
});

test("a second cluster is told that it is not run, and changes nothing", async () => {
  await cluster.untilReady();
  await settled(cluster);
  const writes = await cluster.writesDuring(async () => {
    await cluster.apply(piraeus("LinstorCluster", "another"));
    await cluster.untilCondition("LinstorCluster", "another", "Ready", "False", /linstorcluster is older/);
    await cluster.kubectl("delete", "linstorcluster", "another");
    await settled(cluster);
  });
  expect(writes.filter(({ name, resource }) => name !== "another" && resource !== "events")).toEqual([]);
});

test("deleting the cluster removes its objects and nothing in LINSTOR; a new one picks everything up", async () => {
  await cluster.kubectl("delete", "linstorcluster", "linstorcluster");
  await expect.poll(async () => (await cluster.get("linstorsatellites,pods", "--all-namespaces")).items).toEqual([]);
  expect(await cluster.client.get(kinds.Service, inNamespace("linstor-controller"))).toBeUndefined();
  await cluster.apply(storageCluster({ nodeSelector }));
  await cluster.untilReady();
  expect(cluster.linstor.writes.filter(({ method }) => method === "DELETE")).toEqual([]);
  await expect.poll(async () => (await cluster.read("LinstorSatellite", "node-1")).status.numberOfVolumes).toBe(1);
});

test("with no flag, the operator keeps the fail-over agent from labelling a node", async () => {
  const agent = [`--as=system:serviceaccount:${cluster.namespace}:ha-controller`, "--as-group=system:masters"];
  const attempt = () => cluster.kubectl("label", "node", "node-1", "a=b", "--dry-run=server", ...agent).catch(String);
  await expect.poll(attempt).toContain("the fail-over agent may change only its own taints");
});

test("an uninstall takes the drain guard along, even if the operator is down, and leaves the satellites", async () => {
  const guard = async () => [
    ...(await cluster.get("validatingwebhookconfigurations,mutatingwebhookconfigurations")).items,
    ...cluster.pods.informer.list().filter(component("zea-drain-guard")),
  ];
  await expect.poll(guard).toHaveLength(2 + names.length);
  const satellites = podUids();
  await cluster.killOperator();
  await cluster.kubectl("delete", "clusterrole", "zea-operator");
  await expect.poll(guard).toEqual([]);
  expect(podUids()).toEqual(satellites);
  expect(await cluster.kubectl("drain", "node-1", "--ignore-daemonsets", "--delete-emptydir-data")).toContain(
    "drained",
  );
});
