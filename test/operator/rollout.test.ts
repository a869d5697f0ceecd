// With the real controller manager, whose marks on pods and DaemonSets the rollout goes by.
import { afterEach, beforeAll, expect, test } from "vitest";
import { kinds } from "../../src/kube/resources.ts";
import { RESTART_LABEL, restartLeaseName } from "../../src/render/restart-lease.ts";
import { issueCertificate } from "../../src/runtime/x509.ts";
import { useCluster } from "../support/cluster.ts";
import {
  brisk,
  clusterIs,
  configuration,
  filePool,
  metric,
  onNode,
  podOf,
  resyncs,
  satelliteIs,
  settled,
  storageCluster,
} from "./support.ts";

const cluster = useCluster({ nodes: 6, controllers: "real", operator: brisk, portForward: true });
const names = [1, 2, 3, 4, 5, 6].map((index) => `node-${index}`);
const volumes = () => cluster.linstor.volumes;
const rollout = async () => (await cluster.read("LinstorCluster", "linstorcluster")).status.rollout;
const rolloutIs = (fields) => expect.poll(rollout).toMatchObject(fields);
const uids = () => names.map((name) => podOf(cluster, name)?.metadata.uid);
const replaced = (before) => names.filter((_, index) => uids()[index] !== before[index]);
const isSatellite = (pod) => pod.metadata.labels["app.kubernetes.io/component"] === "linstor-satellite";
const change = (value) => configuration("change", { podTemplate: { metadata: { labels: { change: value } } } });
const inNamespace = (name) => ({ name, namespace: cluster.namespace });

const announced = async () =>
  (await cluster.client.list(kinds.Lease, { namespace: cluster.namespace, labelSelector: RESTART_LABEL })).map(
    ({ spec }) => spec.holderIdentity,
  );

let spec = {};
function configure(changes) {
  spec = { ...spec, ...changes };
  return cluster.apply(storageCluster(spec));
}

async function completed(before) {
  await expect.poll(() => replaced(before)).toEqual(names);
  await rolloutIs({ phase: "Complete", remaining: 0 });
  await cluster.untilReady();
}

beforeAll(async () => {
  await cluster.apply(filePool);
  await configure({ imageSource: { tag: "v1.35.3" } });
  await cluster.untilReady();
  volumes().add({ name: "left", replicas: ["node-1", "node-2"], tieBreaker: "node-3" });
  volumes().add({ name: "right", replicas: ["node-4", "node-5", "node-6"] });
});

afterEach(() => expect([...volumes().outages, ...volumes().losses]).toEqual([]));

test("a change goes in waves that wait for the resync, also across an operator's death, and can be paused", async () => {
  const before = uids();
  volumes().holdResyncs(40);
  await cluster.apply(change("1"));
  const waiting = {
    wave: 1,
    nodes: ["node-1", "node-4"],
    remaining: 4,
    message: expect.stringMatching(/resync of left on node-1: SyncTarget\(40/),
  };
  await rolloutIs(waiting);
  await cluster.restartOperator();
  await resyncs(cluster);
  await rolloutIs(waiting);

  await configure({ rollout: { paused: true } });
  await rolloutIs({ phase: "Paused" });
  volumes().finishResyncs();
  await resyncs(cluster);
  await clusterIs(cluster, "Ready", "False", /not restarted yet; spec.rollout.paused/);
  expect(replaced(before)).toEqual(["node-1", "node-4"]);

  await configure({ rollout: undefined });
  await completed(before);
  expect((await rollout()).wave).toBe(3);

  const writes = await cluster.plane.writesBy(cluster.operatorAccount.user);
  for (const node of names) {
    const own = ({ resource, name }) =>
      resource === "pods" ? name?.startsWith(`linstor-satellite.${node}`) : name === restartLeaseName(node);
    const [first, second] = writes.filter(own).map(({ verb, resource }) => `${verb} ${resource}`);
    expect([first, second]).toEqual(["create leases", "delete pods"]);
  }
});

test("a pod deleted by hand and a change of network are announced too, until the node has rejoined, whichever operator sees that", async () => {
  const lease = () => cluster.client.get(kinds.Lease, inNamespace(restartLeaseName("node-2")));
  await expect.poll(announced).toEqual([]);
  const release = cluster.pods.hold(isSatellite);
  const replace = async () => {
    const { metadata } = podOf(cluster, "node-2");
    await cluster.client.delete(kinds.Pod, metadata);
    await expect.poll(() => podOf(cluster, "node-2")?.metadata.uid ?? metadata.uid).not.toBe(metadata.uid);
  };
  await replace();
  await expect.poll(announced).toEqual(["node-2"]);
  const { uid } = (await lease()).metadata;
  await replace();
  await cluster.restartOperator();
  await resyncs(cluster);
  expect((await lease()).metadata.uid).toBe(uid);
  const properties = [{ name: "PrefNic", value: "default-ipv4" }];
  await cluster.apply(configuration("reroute", { nodeSelector: onNode("node-5"), properties }));
  await expect.poll(announced).toEqual(["node-2", "node-5"]);
  release();
  await expect.poll(announced).toEqual([]);
  await cluster.untilReady();
});

test("a wave that fails stops the rollout, and takes the fix first", async () => {
  const before = uids();
  const release = cluster.pods.hold((pod) => isSatellite(pod) && pod.metadata.labels.change === "bad");
  await configure({ rollout: { waveTimeout: "2s" } });
  await cluster.apply(change("bad"));
  await rolloutIs({ phase: "Failed", message: expect.stringContaining("node-1, node-4") });
  await resyncs(cluster);
  expect(replaced(before)).toEqual(["node-1", "node-4"]);
  await configure({ rollout: undefined });
  await cluster.apply(change("good"));
  await completed(before);
  release();
});

test("an upgrade does not start beside a wave, even while the volumes pass for healthy", async () => {
  const before = uids();
  const release = cluster.pods.hold((pod) => isSatellite(pod) && pod.metadata.labels.change === "slow");
  await cluster.apply(change("slow"));
  await rolloutIs({ phase: "Rolling", nodes: ["node-1", "node-4"] });
  await configure({ imageSource: { tag: "v1.36.0" }, rollout: { ignoreVolumes: ["left", "right"] } });
  await clusterIs(cluster, "Applied", "False", /not started: waiting for the rollout, which is restarting node-1/);
  await configure({ imageSource: { tag: "v1.35.3" }, rollout: undefined });
  await clusterIs(cluster, "Applied");
  release();
  await completed(before);
});

test("a new LINSTOR version waits for healthy volumes, then goes into the running pods", async () => {
  const before = uids();
  const images = () => names.map((name) => podOf(cluster, name).spec.containers[0].image.split(":").at(-1));
  const template = async (kind, name) =>
    (await cluster.client.get(kind, inNamespace(name))).spec.template.spec.containers[0].image;
  volumes().setState("left", "node-2", "Outdated");
  await configure({ imageSource: { tag: "v1.36.0" } });
  await clusterIs(cluster, "Ready", "False", /upgrade to .*v1.36.0 has not started: left is Outdated on node-2/);
  await settled(cluster);
  expect(await template(kinds.Deployment, "linstor-controller")).toMatch(/v1.35.3$/);
  expect(await template(kinds.DaemonSet, "linstor-satellite.node-1")).toMatch(/v1.35.3$/);

  volumes().setState("left", "node-2", undefined);
  await expect.poll(images).toEqual(names.map(() => "v1.36.0"));
  await rolloutIs({ phase: "Complete", wave: 0 });
  await cluster.untilReady();
  await settled(cluster);
  expect((await cluster.read("LinstorCluster", "linstorcluster")).status.version).toBe("1.36.0");
  expect(uids()).toEqual(before);
  expect(
    (await cluster.client.get(kinds.DaemonSet, inNamespace("linstor-satellite.node-1"))).status.updatedNumberScheduled,
  ).toBe(1);
});

test("a new LINSTOR version waits while the controller does not run", async () => {
  const isController = (pod) => pod.metadata.labels["app.kubernetes.io/component"] === "linstor-controller";
  const release = cluster.pods.hold(isController);
  await cluster.kubectl(
    "delete",
    "pods",
    "-n",
    cluster.namespace,
    "-l",
    "app.kubernetes.io/component=linstor-controller",
  );
  await clusterIs(cluster, "Ready", "False");
  await configure({ imageSource: { tag: "v1.37.0" } });
  await clusterIs(cluster, "Applied", "False", /the controller does not run.*forceUpgradeTo to v1.37.0/);
  await configure({ imageSource: { tag: "v1.36.0" } });
  await clusterIs(cluster, "Applied");
  release();
  await cluster.untilReady();
});

test("an older LINSTOR is not started on the database unasked", async () => {
  await configure({ imageSource: { tag: "v1.35.3" } });
  await clusterIs(cluster, "Ready", "False", /LINSTOR 1.36.0 has run on this database/);
  const { spec } = await cluster.client.get(kinds.Deployment, inNamespace("linstor-controller"));
  expect(spec.template.spec.containers[0].image).toMatch(/v1.36.0$/);
});

test("other changes that come with a version follow it in waves", async () => {
  const before = uids();
  const writes = await cluster.writesDuring(async () => {
    await configure({ imageSource: { tag: "v1.36.1", tags: { "drbd-module-loader": "v9.9.9" } } });
    await completed(before);
  });
  const verbs = writes
    .filter(({ resource, name }) => resource === "pods" && name?.startsWith("linstor-satellite"))
    .map(({ verb }) => verb);
  expect(verbs).toEqual([...names.map(() => "patch"), ...names.map(() => "delete")]);
});

test("the DRBD module is reloaded on a cordoned node once no volume is open there", async () => {
  const module = async (name) => (await cluster.read("LinstorSatellite", name)).status.drbdModule;
  expect(await module("node-1")).toMatchObject({ loaded: "9.3.4", wanted: "9.9.9" });
  const before = uids();
  volumes().use("left", "node-1");
  await configure({ moduleUpgrade: "WhenCordoned" });
  await cluster.kubectl("cordon", "node-1");
  await rolloutIs({ phase: "Waiting", message: expect.stringContaining("while left is in use") });

  volumes().holdResyncs();
  volumes().setState("left", "node-2", "Outdated");
  volumes().use("left", undefined);
  await rolloutIs({
    phase: "Waiting",
    message: expect.stringContaining("left has no other replica that is up to date"),
  });
  expect(replaced(before)).toEqual([]);
  volumes().setState("left", "node-2", undefined);
  volumes().finishResyncs();
  await expect.poll(() => module("node-1")).toEqual({ loaded: "9.9.9", wanted: "9.9.9" });
  await cluster.kubectl("uncordon", "node-1");
  await rolloutIs({ phase: "Complete" });
  expect(replaced(before)).toEqual(["node-1"]);
  expect((await module("node-2")).loaded).toBe("9.3.4");
});

test("renewed certificates reach the operator and each component that reads them; equal ones restart nothing", async () => {
  async function secret(name, year) {
    const hosts = [`linstor-controller.${cluster.namespace}.svc`];
    const request = {
      commonName: name,
      hosts,
      usages: ["client", "server"],
      notBefore: new Date(0),
      notAfter: new Date(`${year}-01-01`),
    };
    const { cert, key } = await issueCertificate(cluster.authority, request);
    const stringData = { "tls.crt": cert, "tls.key": key, "ca.crt": cluster.authority.cert };
    return { apiVersion: "v1", kind: "Secret", type: "kubernetes.io/tls", metadata: inNamespace(name), stringData };
  }
  const clients = ["client", "csi-controller", "csi-node", "affinity-controller", "csi-nfs-server"];
  const all = ["api", "controller-internal", ...clients].map((name) => `linstor-${name}-tls`).concat("node-1-tls");
  const first = await Promise.all(all.map((name) => secret(name, 2090)));
  await expect
    .poll(async () => (await cluster.read("LinstorCluster", "linstorcluster")).status.numberOfVolumes)
    .toBeGreaterThan(0);
  await expect(cluster.apply(storageCluster({ ...spec, internalTLS: {} }))).rejects.toThrow(
    /first set spec.autoTLS.enabled/,
  );
  const withAutoTls = uids();
  await configure({ autoTLS: { enabled: false } });
  await completed(withAutoTls);
  await clusterIs(cluster, "TLS", "False", /autoTLS.enabled is false/);
  await cluster.apply(...first, configuration("tls", { nodeSelector: onNode("node-1"), internalTLS: {} }));
  await configure({ apiTLS: {}, internalTLS: {} });
  await expect.poll(() => podOf(cluster, "node-1")?.spec.containers[0].ports[0].containerPort).toBe(3367);
  await satelliteIs(cluster, "node-1", "Ready");
  await cluster.untilReady();
  await settled(cluster);

  const rewritten = first.map((one) => ({ ...one, metadata: { ...one.metadata, labels: { again: "yes" } } }));
  expect(await cluster.writesDuring(() => cluster.apply(...rewritten).then(() => settled(cluster)))).toEqual([]);

  const before = uids();
  const writes = await cluster.writesDuring(async () => {
    await cluster.apply(...(await Promise.all(all.map((name) => secret(name, 2095)))));
    await expect.poll(() => replaced(before)).toEqual(["node-1"]);
    await rolloutIs({ phase: "Complete" });
    await cluster.untilReady();
  });
  const rolled = writes
    .filter(({ resource }) => ["deployments", "daemonsets"].includes(resource))
    .map(({ name }) => name);
  expect([...new Set(rolled)].sort()).toEqual(
    ["affinity-controller", "controller", "csi-controller", "csi-nfs-server", "csi-node", "satellite.node-1"].map(
      (name) => `linstor-${name}`,
    ),
  );
  expect(await metric(cluster.operator(), "zea_certificate_expiry_timestamp_seconds", "node-1-tls")).toBe(
    Date.parse("2095-01-01") / 1000,
  );

  // The operator reads its own Secret again too: without one it can no longer connect.
  await cluster.kubectl("delete", "secret", "linstor-client-tls", `--namespace=${cluster.namespace}`);
  await clusterIs(cluster, "Available", "False", /linstor-client-tls/);
});
