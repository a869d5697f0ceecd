import { spawn } from "node:child_process";
import { once } from "node:events";
import { request } from "node:https";
import { json } from "node:stream/consumers";
import { afterEach, beforeAll, expect, onTestFinished, test } from "vitest";
import { logicalVolumeCrd } from "../../src/api/logical-volume.ts";
import { isReady } from "../../src/decide/pods.ts";
import { clusterScoped, kinds } from "../../src/kube/resources.ts";
import { LinstorClient } from "../../src/linstor/client.ts";
import { QUORUM } from "../../src/linstor/model/quorum.ts";
import { EVICTION_HOOK, UNREVIEWED_HOOK } from "../../src/operator/admission/webhooks.ts";
import { FIRST_LOOK } from "../../src/operator/controllers/drain/review.ts";
import { replicasOn } from "../../src/operator/controllers/drain/volumes.ts";
import { MUTATING_CONFIGURATION } from "../../src/render/names.ts";
import { freePort } from "../../src/sandbox/loopback.ts";
import { until, useCluster } from "../support/cluster.ts";
import { binaries } from "../support/control-plane.ts";
import { brisk, configuration, filePool, metric, podOf, satelliteIs, settled, storageCluster } from "./support.ts";

const cluster = useCluster({ operator: false, portForward: true });
const NODES = ["node-1", "node-2", "node-3"];
const VIEW = { method: "GET", path: /\/view\/resources/ };
let ports: { leader: number; standby: number };
let leader;
let standby;
let installWrites;

/** The API server calls the standby alone, so each eviction here is answered by a replica that has no caches. */
function startReplica(port: number) {
  const webhook = [`--webhook-bind-address=127.0.0.1:${port}`, `--webhook-url=https://127.0.0.1:${ports.standby}`];
  return cluster.startOperator({ args: [...brisk.args, ...webhook, "--leader-elect"] });
}

const guardOf = (node) => podOf(cluster, node, "zea-drain-guard");
const controller = () => NODES.map((node) => podOf(cluster, node, "linstor-controller")).find(Boolean);
const volumes = () => cluster.linstor.volumes;
const editNode = (name, patch) => cluster.client.patch(kinds.Node, { name }, "merge", patch);
const cordon = (name, unschedulable = true) => editNode(name, { spec: { unschedulable } });
const guarded = (count = 3) => expect.poll(() => NODES.filter(guardOf).length).toBe(count);

async function drainedNodes() {
  const { metadata } = await cluster.read("LinstorCluster", "linstorcluster");
  return Object.keys(JSON.parse(metadata.annotations?.["zea.piraeus.io/drained-nodes"] ?? "{}"));
}

async function eventsOf(node) {
  const events = await cluster.client.list(kinds.Event, { namespace: "default" });
  return events.filter(({ regarding }) => regarding.name === node).map(({ reason, note }) => `${reason}: ${note}`);
}

/** One attempt, as a drain makes it. Gives `evicted`, or the status and its message. */
function evict(name, deleteOptions = {}) {
  const { namespace } = cluster;
  const body = { apiVersion: "policy/v1", kind: "Eviction", metadata: { name, namespace }, deleteOptions };
  const path = `/api/v1/namespaces/${namespace}/pods/${name}/eviction`;
  return cluster.client.send({ method: "POST", path, body, noRetry: true }).then(
    () => "evicted",
    (error) => `${error.status} ${error.message}`,
  );
}
const evictGuard = (node) => evict(`zea-drain-guard-${node}`);
const tryGuard = (node) => evict(`zea-drain-guard-${node}`, { dryRun: ["All"] });

/** The real kubectl, whose output can be read while it waits. */
function drain(node, ...flags) {
  const args = ["drain", node, "--ignore-daemonsets", "--delete-emptydir-data", ...flags];
  const child = spawn(binaries.kubectl, args, {
    env: { HOME: cluster.plane.folder, KUBECONFIG: cluster.plane.kubeconfig },
  });
  onTestFinished(() => void child.kill());
  const run = { output: "", code: once(child, "close").then(([code]) => code) };
  for (const stream of [child.stdout, child.stderr]) stream.on("data", (chunk) => (run.output += chunk));
  return run;
}

const reviewer = async () =>
  (await cluster.client.get(kinds.MutatingWebhookConfiguration, { name: MUTATING_CONFIGURATION })).webhooks[0];

/** Asks a replica directly, by default at the path that the API server uses. */
async function ask(port, node, path?) {
  const { caBundle, url } = (await reviewer()).clientConfig;
  const review = { uid: node, name: `zea-drain-guard-${node}`, namespace: cluster.namespace };
  const ca = Buffer.from(caBundle, "base64");
  const call = request({ host: "127.0.0.1", port, ca, method: "POST", path: path ?? new URL(url).pathname });
  const body = JSON.stringify({ apiVersion: "admission.k8s.io/v1", request: review });
  const [response] = await once(call.end(body), "response");
  return json(response);
}

/** Healthy volumes, until the test ends. */
function addVolumes(names, spec) {
  for (const name of names) volumes().add({ name, ...spec });
  onTestFinished(() => {
    for (const name of names) cluster.linstor.world.definitions.delete(name);
  });
}

beforeAll(async () => {
  ports = { leader: await freePort(), standby: await freePort() };
  leader = await startReplica(ports.leader);
  await until(async () => (await metric(leader, "zea_operator_leader")) === 1);
  standby = await startReplica(ports.standby);
  const release = cluster.pods.hold(({ metadata }) => metadata.name === "zea-drain-guard-node-3");
  await cordon("node-2");
  await cluster.apply(filePool, storageCluster());
  await cluster.untilReady();
  const writes = await cluster.writes();
  installWrites = { writes, stillStarting: !isReady(guardOf("node-3") ?? {}) };
  release();
  await cordon("node-2", false);
  volumes().add({ name: "pvc-db", replicas: ["node-1", "node-2"], tieBreaker: "node-3" });
});

afterEach(async () => {
  volumes().finishResyncs();
  for (const node of NODES) await cordon(node, false);
  await until(async () => NODES.every(guardOf) && (await drainedNodes()).length === 0);
  await cluster.untilReady();
});

test("each node, cordoned or not, gets its guard by one write before Ready, which does not wait for it to start", () => {
  const written = installWrites.writes.filter(({ resource }) => resource === "pods").map(({ name }) => name);
  expect(written.sort()).toEqual(NODES.map((node) => `zea-drain-guard-${node}`));
  expect(installWrites.stillStarting).toBe(true);
  const { metadata, spec } = guardOf("node-1");
  expect(metadata.labels).not.toHaveProperty(["piraeus.io/linstor-satellite"]);
  const satellite = podOf(cluster, "node-1").spec.containers.find(({ name }) => name === "linstor-satellite");
  expect(spec.containers[0].image).toBe(satellite.image);
});

test("a guard meets the restricted Pod Security Standard", async () => {
  const labels = { "pod-security.kubernetes.io/enforce": "restricted" };
  await cluster.apply({ apiVersion: "v1", kind: "Namespace", metadata: { name: "strict", labels } });
  const { serviceAccountName: name } = guardOf("node-1").spec;
  await cluster.apply({ apiVersion: "v1", kind: "ServiceAccount", metadata: { name, namespace: "strict" } });
  const copy = ({ spec }) => ({ apiVersion: "v1", kind: "Pod", metadata: { name: "copy", namespace: "strict" }, spec });
  await cluster.client.create(copy(guardOf("node-1")), { dryRun: true });
  await expect(cluster.client.create(copy(podOf(cluster, "node-1")), { dryRun: true })).rejects.toThrow("PodSecurity");
});

test("a healthy node drains at once, and counts as down until it is uncordoned and up to date", async () => {
  // A drain that evicts LINSTOR's controller too may have to wait for the new one.
  expect(controller().spec.nodeName).toBe("node-1");
  const run = drain("node-2");
  expect(await run.code, run.output).toBe(0);
  expect(run.output).toContain("pod/zea-drain-guard-node-2 evicted");
  expect(run.output).not.toContain("retry");
  await satelliteIs(cluster, "node-2", "Drained", "True", /until it is uncordoned/);
  expect(await tryGuard("node-1")).toMatch(/^429 .*node-2 is going down too.*Node node-2 was drained/);
  await settled(cluster);
  expect(guardOf("node-2")).toBeUndefined();

  volumes().setState("pvc-db", "node-2", "Outdated");
  await cordon("node-2", false);
  await guarded();
  await satelliteIs(cluster, "node-2", "Drained", "True", /pvc-db is Outdated on node-2/);
  expect(await drainedNodes()).toEqual(["node-2"]);

  volumes().setState("pvc-db", "node-2", undefined);
  const conditions = async () => (await cluster.read("LinstorSatellite", "node-2")).status.conditions;
  await expect.poll(async () => (await conditions()).map(({ type }) => type)).not.toContain("Drained");
  expect(await tryGuard("node-1")).toBe("evicted");
});

test("the drain of the last good replica waits, shows the sync's progress, and goes on unaided", async () => {
  volumes().holdResyncs(46.86);
  volumes().setState("pvc-db", "node-1", "Outdated");
  volumes().setState("pvc-db", "node-1", undefined);
  const run = drain("node-2");
  await expect
    .poll(() => run.output)
    .toMatch(/will retry.*node-2 cannot go down yet: pvc-db has no other .* node-1 is SyncTarget\(46.86%\)/);
  await expect.poll(() => eventsOf("node-2")).toContainEqual(expect.stringMatching(/^DrainWaiting: .*pvc-db/));
  expect(guardOf("node-2")).toBeDefined();
  expect(await drainedNodes()).toEqual([]);

  volumes().finishResyncs();
  expect(await run.code, run.output).toBe(0);
  expect(run.output).toContain("node/node-2 drained");
  expect(await drainedNodes()).toEqual(["node-2"]);
});

test("a dry run is judged, and leaves no trace", async () => {
  await settled(cluster);
  const writes = await cluster.writesDuring(async () => {
    const run = drain("node-3", "--dry-run=server");
    expect(await run.code, run.output).toBe(0);
    const heal = volumes().cut("node-1", "node-2");
    expect(await tryGuard("node-3")).toMatch(/^429 .*pvc-db would lose quorum/);
    heal();
    await settled(cluster);
  });
  expect(writes).toEqual([]);
});

test("of two drains that ask two replicas at once one passes, and the other follows when that node is back", async () => {
  await Promise.all([cordon("node-2"), cordon("node-3")]);
  // Each has then read the cluster before either can write to it.
  const lift = cluster.linstor.inject({ ...VIEW, delayMs: 500 });
  const reviews = await Promise.all([ask(ports.leader, "node-2"), ask(ports.standby, "node-3")]).finally(lift);
  const answers = reviews.map(({ response }) => response.allowed);
  expect(answers.toSorted()).toEqual([false, true]);
  const [first, second] = answers[0] ? ["node-2", "node-3"] : ["node-3", "node-2"];
  expect(await evictGuard(first)).toBe("evicted");
  expect(await evictGuard(second)).toMatch(/^429 .*would lose quorum/);

  await cordon(first, false);
  await expect.poll(() => evictGuard(second)).toBe("evicted");
});

test("with LINSTOR silent a drain waits, until the node is annotated; it then still counts as down", async () => {
  const lift = cluster.linstor.inject({ ...VIEW, effect: "hang" });
  await cordon("node-2");
  expect(await evictGuard("node-2")).toMatch(/^429 .*LINSTOR does not answer.*kubectl annotate node node-2/);
  await cluster.kubectl("annotate", "node", "node-2", "zea.piraeus.io/allow-drain=true");
  const run = drain("node-2");
  expect(await run.code, run.output).toBe(0);
  expect(run.output).toContain("Warning: node-2 is drained unchecked");
  expect(await drainedNodes()).toEqual(["node-2"]);
  lift();
  await cluster.kubectl("annotate", "node", "node-2", "zea.piraeus.io/allow-drain-");
});

test("a drain that has evicted the LINSTOR controller goes by the health at the cordon", async () => {
  const node = controller().spec.nodeName;
  const clearance = () => guardOf(node).metadata.annotations["zea.piraeus.io/cleared-to-drain"];
  const withoutController = async (check) => {
    const release = cluster.pods.hold(({ metadata }) => metadata.name.startsWith("linstor-controller"));
    const { name } = controller().metadata;
    expect(await evict(name)).toBe("evicted");
    await expect.poll(() => controller()?.metadata.name ?? name).not.toBe(name);
    await check().finally(release);
  };
  await cordon(node);
  await expect.poll(clearance).toBeDefined();
  const cleared = JSON.parse(clearance());

  // Bad news that comes later counts for more.
  const peer = node === "node-1" ? "node-2" : "node-1";
  // The controller may be on any node. The tie-breaker is needed only while the two disks are apart.
  const heal = node === "node-3" ? volumes().cut("node-1", "node-2") : undefined;
  if (!heal) volumes().setState("pvc-db", peer, "Outdated");
  expect(await evictGuard(node)).toMatch(heal ? /^429 .*would lose quorum/ : /^429 .*is Outdated/);
  await expect.poll(clearance).toBeUndefined();
  if (heal) heal();
  else volumes().setState("pvc-db", peer, undefined);

  await withoutController(async () => {
    const clear = (at) => {
      const annotations = { "zea.piraeus.io/cleared-to-drain": JSON.stringify({ ...cleared, at }) };
      return cluster.client.patch(kinds.Pod, guardOf(node).metadata, "merge", { metadata: { annotations } });
    };
    expect(await evictGuard(node)).toMatch(/^429 .*LINSTOR does not answer: pod linstor-controller.* is not ready/);
    await clear(new Date(Date.now() - 60_000));
    expect(await evictGuard(node)).toMatch(/^429/);
    await clear(new Date());
    expect(await evictGuard(node)).toBe("evicted");
  });
});

test("a volume's only copy holds a drain while another node uses it, or always if the cluster says so", async () => {
  addVolumes(["pvc-single"], { replicas: ["node-2"], inUse: "node-3" });
  expect(await tryGuard("node-2")).toMatch(/^429 .*only copy of pvc-single, which node-3 is using/);
  volumes().use("pvc-single", "node-2");
  const run = drain("node-2", "--dry-run=server");
  expect(await run.code, run.output).toBe(0);
  expect(run.output).toMatch(/Warning: unavailable while node-2 is down.*pvc-single/);

  await cluster.apply(storageCluster({ drainGuard: { singleReplicaPolicy: "AlwaysBlock" } }));
  expect(await tryGuard("node-2")).toMatch(/^429 .*node-2 holds the only copy of pvc-single\./);
  await cluster.apply(storageCluster());
});

test("a node whose guard was deleted, not evicted, counts as down all the same", async () => {
  expect(await drain("node-3", "--disable-eviction").code).toBe(0);
  await expect.poll(() => tryGuard("node-2")).toMatch(/^429 .*node-3 is going down too/);
  await expect.poll(drainedNodes).toEqual(["node-3"]);
});

test("a guard that has ended is replaced, and switching the feature off removes the guards and the record", async () => {
  const { metadata } = guardOf("node-3");
  const status = { phase: "Failed", conditions: [{ type: "Ready", status: "True" }] };
  await cluster.client.patch(kinds.Pod, metadata, "merge", { status }, { subresource: "status" });
  await expect.poll(() => guardOf("node-3")?.metadata.uid ?? metadata.uid).not.toBe(metadata.uid);

  await cordon("node-2");
  expect(await evictGuard("node-2")).toBe("evicted");
  await cluster.apply(storageCluster({ drainGuard: { enabled: false } }));
  await guarded(0);
  await expect.poll(drainedNodes).toEqual([]);
  await cluster.apply(storageCluster());
  await guarded();
});

test("a rollout leaves a drained node's peers alone until it is back", async () => {
  const peers = () => ["node-1", "node-2"].map((node) => podOf(cluster, node)?.metadata.uid);
  const before = peers();
  await cordon("node-3");
  expect(await evictGuard("node-3")).toBe("evicted");
  await cluster.apply(configuration("change", { podTemplate: { metadata: { annotations: { changed: "yes" } } } }));
  const rollout = async () => (await cluster.read("LinstorCluster", "linstorcluster")).status.rollout;
  await expect.poll(rollout).toMatchObject({ phase: "Waiting", message: expect.stringContaining("node-3") });
  expect(peers()).toEqual(before);

  await cordon("node-3", false);
  await expect.poll(rollout).toMatchObject({ phase: "Complete" });
  expect(peers().filter((uid) => before.includes(uid))).toEqual([]);
});

test("a rollout spares the peer of a replica that an evacuation may drop at any moment", async () => {
  const { flags } = cluster.linstor.world.definitions.get("pvc-db").replicas.find(({ node }) => node.name === "node-1");
  const peer = () => podOf(cluster, "node-2")?.metadata.uid;
  const rollout = async () => (await cluster.read("LinstorCluster", "linstorcluster")).status.rollout;
  const before = peer();
  flags.add("EVACUATE");
  onTestFinished(() => void flags.delete("EVACUATE"));
  await settled(cluster);
  await cluster.apply(configuration("change", { podTemplate: { metadata: { annotations: { changed: "again" } } } }));
  const message = expect.stringMatching(/node-2: .*node-1 is being evacuated/);
  await expect.poll(rollout).toMatchObject({ phase: "Waiting", message });
  expect(peer()).toBe(before);

  flags.delete("EVACUATE");
  await expect.poll(rollout).toMatchObject({ phase: "Complete" });
  expect(peer()).not.toBe(before);
});

test("kubectl shows the warning about a node's local volumes", async () => {
  const spec = { name: "pvc-local", nodeName: "node-2", size: "1Gi" };
  const volume = { apiVersion: "topolvm.io/v1", kind: "LogicalVolume", metadata: { name: spec.name }, spec };
  await cluster.apply(logicalVolumeCrd("topolvm.io"));
  await until(() => cluster.client.apply(volume, { manager: "test" }));
  onTestFinished(async () => void (await cluster.kubectl("delete", `logicalvolumes.topolvm.io/${spec.name}`)));
  const output = async () => {
    const run = drain("node-2", "--dry-run=server");
    await run.code;
    return run.output;
  };
  await expect.poll(output).toContain("Warning: node-2 holds the only copy of local volume pvc-local");
});

test("a review that does not come from the API server marks no node and names no volume", async () => {
  await cordon("node-2");
  const forge = (node) =>
    Promise.all([EVICTION_HOOK, UNREVIEWED_HOOK].map(({ path }) => ask(ports.standby, node, path)));
  expect(JSON.stringify(await forge("node-2"))).not.toContain('"allowed":true');
  expect(await drainedNodes()).toEqual([]);

  volumes().setState("pvc-db", "node-1", "Outdated");
  expect(await tryGuard("node-2")).toContain("pvc-db");
  expect(JSON.stringify(await forge("node-2"))).not.toContain("pvc-db");
  volumes().setState("pvc-db", "node-1", undefined);
});

test("a review reads its own node's volumes only: the likeliest for a no, and all of them for a yes", async () => {
  const named = (prefix) => Array.from({ length: 2 * FIRST_LOOK }, (_, index) => `${prefix}-${index}`);
  addVolumes(named("pvc-here"), { replicas: ["node-1", "node-2"], tieBreaker: "node-3" });
  addVolumes(named("pvc-far"), { replicas: ["node-1"] });
  const review = async () => {
    const before = cluster.linstor.requests.length;
    const answer = await tryGuard("node-2");
    const paths = cluster.linstor.requests.slice(before).map(({ path }) => path);
    return { answer, read: new Set(paths.join("&").match(/(?<=\bresources=)[\w-]+/g)) };
  };
  expect(await review()).toEqual({ answer: "evicted", read: new Set(["pvc-db", ...named("pvc-here")]) });

  // Nothing in node-2's own replica shows this reason.
  const { props } = cluster.linstor.world.definitions.get("pvc-here-98");
  props.set(`${QUORUM}-minimum-redundancy`, "2");
  expect((await review()).answer).toMatch(/^429 .*pvc-here-98 would lose quorum/);
  props.delete(`${QUORUM}-minimum-redundancy`);

  volumes().setState("pvc-here-98", "node-1", "Outdated");
  const { answer, read } = await review();
  expect(answer).toMatch(/^429 .*pvc-here-98 has no other replica/);
  expect(read.size).toBe(FIRST_LOOK);

  volumes().setState("pvc-here-98", "node-1", undefined);
  await Promise.all(NODES.slice(1).map((node) => cordon(node)));
  const answers = await Promise.all(NODES.slice(1).map(evictGuard));
  expect(answers.toSorted()).toEqual([expect.stringMatching(/^429 .*is going down too/), "evicted"]);
});

test("a Pending guard holds a drain like any other", async () => {
  const release = cluster.pods.hold(({ spec }) => spec.containers[0].name === "guard");
  onTestFinished(release);
  const { metadata } = guardOf("node-2");
  await cluster.client.delete(kinds.Pod, metadata);
  await expect.poll(() => guardOf("node-2")?.metadata.uid ?? metadata.uid).not.toBe(metadata.uid);
  expect(guardOf("node-2").status.phase).toBe("Pending");
  volumes().setState("pvc-db", "node-1", "Outdated");
  expect(await evictGuard("node-2")).toMatch(/^429 .*pvc-db/);
  volumes().setState("pvc-db", "node-1", undefined);
  expect(await drain("node-2").code).toBe(0);
});

test("a node that LINSTOR has never known has no volumes to wait for, but an error is no such answer", async () => {
  const linstor = new LinstorClient({ urls: cluster.linstor.url });
  onTestFinished(() => linstor.close());
  for (const node of ["unknown", "1"]) expect(await replicasOn(linstor, node, {})).toEqual([]);
  onTestFinished(cluster.linstor.inject({ path: "nodes=unknown", effect: "error" }));
  await expect(replicasOn(linstor, "unknown", {})).rejects.toThrow("LINSTOR refused");
});

test("an autoscaler finds no budget in its way, and its scale-down is judged and counted without a cordon", async () => {
  expect(await cluster.kubectl("get", "poddisruptionbudgets", "--all-namespaces", "--output=name")).toBe("");
  const taint = (taints) => editNode("node-2", { spec: { taints } });
  await taint([{ key: "ToBeDeletedByClusterAutoscaler", effect: "NoSchedule" }]);
  volumes().setState("pvc-db", "node-1", "Outdated");
  expect(await evictGuard("node-2")).toMatch(/^429 .*pvc-db/);
  volumes().setState("pvc-db", "node-1", undefined);
  expect(await evictGuard("node-2")).toBe("evicted");
  await satelliteIs(cluster, "node-2", "Drained", "True", /until it is uncordoned/);
  await taint(null);
});

test("a guard of the last release passes from its satellite to the ClusterRole, which an uninstall deletes", async () => {
  const { metadata } = guardOf("node-1");
  const { apiVersion, kind, metadata: satellite } = await cluster.read("LinstorSatellite", "node-1");
  const ownerReferences = [{ apiVersion, kind, name: "node-1", uid: satellite.uid, controller: true }];
  await cluster.client.patch(kinds.Pod, metadata, "merge", { metadata: { ownerReferences } });
  await expect
    .poll(async () => (await cluster.client.get(kinds.Pod, metadata)).metadata)
    .toMatchObject({ uid: metadata.uid, ownerReferences: [{ kind: "ClusterRole", controller: true }] });
});

test("a drain whose review is lost waits and goes on, and with the operator frozen none passes", async () => {
  // The operator puts these right when it wakes.
  const setTimeoutOf = (kind, name, hook, timeoutSeconds) =>
    cluster.client.patch(kind, { name }, "strategic", { webhooks: [{ name: hook.name, timeoutSeconds }] });
  const signal = (name) => [leader, standby].map(({ pid }) => process.kill(pid, name));
  const token = (await reviewer()).clientConfig.url.split("/").at(-1);
  onTestFinished(() => void signal("SIGCONT"));
  signal("SIGSTOP");
  await setTimeoutOf(kinds.MutatingWebhookConfiguration, MUTATING_CONFIGURATION, EVICTION_HOOK, 1);
  const refused = drain("node-2");
  expect(await refused.code).toBe(1);
  expect(refused.output).toContain(
    'failed calling webhook "to-drain-regardless-delete-this-pod.drain-guard.zea.piraeus.io"',
  );
  expect(refused.output).not.toContain(token);
  expect(guardOf("node-2")).toBeDefined();

  // It wakes too late for the review, but in time to say "wait".
  const dropped = async () => {
    const metrics = await cluster.kubectl("get", "--raw=/metrics");
    return /^apiserver_admission_webhook_fail_open_count{name="drain-guard.*} (\d+)/m.exec(metrics)[1];
  };
  await setTimeoutOf(kinds.ValidatingWebhookConfiguration, "zea-operator", UNREVIEWED_HOOK, 30);
  const before = await dropped();
  const run = drain("node-2");
  await expect.poll(dropped, { interval: 300 }).not.toBe(before);
  signal("SIGCONT");
  expect(await run.code, run.output).toBe(0);
  expect(run.output).toMatch(/will retry.*operator has not said.*kubectl delete pod zea-drain-guard-node-2/);
});

test("the last replica answers the drain of its own node, although that drain has stopped it", async () => {
  const { namespace } = cluster;
  const labels = { "app.kubernetes.io/component": "zea-operator" };
  const metadata = { name: "zea-operator", namespace, labels, finalizers: ["example.com/still-stopping"] };
  const spec = { ...guardOf("node-2").spec, containers: [{ name: "operator", image: "zea" }] };
  await cluster.client.create({ apiVersion: "v1", kind: "Pod", metadata, spec });
  volumes().setState("pvc-db", "node-1", "Outdated");
  const run = drain("node-2", "--force");
  await expect.poll(() => run.output).toContain("will retry");
  const stopped = standby.stop("SIGTERM");
  volumes().setState("pvc-db", "node-1", undefined);
  await expect.poll(() => run.output).toContain("pod/zea-drain-guard-node-2 evicted");
  expect(await stopped).toBe(0);
  await cluster.client.patch(kinds.Pod, metadata, "merge", { metadata: { finalizers: null } });
  expect(await run.code, run.output).toBe(0);
  standby = await startReplica(ports.standby);
});

test("no other pod's eviction reaches the webhook", async () => {
  const asked = () => metric(standby, "zea_admission_requests_total", "Eviction");
  await tryGuard("node-1");
  const before = await asked();
  expect(await evict(controller().metadata.name, { dryRun: ["All"] })).toBe("evicted");
  expect(await asked()).toBe(before);
});

test("with no leader a standby still counts earlier drains and the rollout's wave; with no replica, only guards are held", async () => {
  await cordon("node-3");
  expect(await evictGuard("node-3")).toBe("evicted");
  await satelliteIs(cluster, "node-3", "Drained");
  const lease = { namespace: cluster.namespace, name: "piraeus-operator" };
  const holdLease = (spec) => cluster.client.patch(kinds.Lease, lease, "merge", { spec });
  await holdLease({ holderIdentity: "someone-else", leaseDurationSeconds: 3_600 });
  await leader.stop();

  // A request that was cut off would end the drain with an error.
  const lift = cluster.linstor.inject({ ...VIEW, effect: "hang" });
  const before = cluster.linstor.requestCount;
  const asking = tryGuard("node-2");
  await expect.poll(() => cluster.linstor.requestCount).toBeGreaterThan(before);
  await standby.stop("SIGTERM");
  expect(await asking).toMatch(/^429 /);
  lift();
  expect(await tryGuard("node-2")).toMatch(/^500 .*failed calling webhook/);
  expect(await evict(controller().metadata.name, { dryRun: ["All"] })).toBe("evicted");

  standby = await startReplica(ports.standby);
  expect(await tryGuard("node-2")).toMatch(/^429 .*Node node-3 was drained/);
  const setWave = (nodes) => {
    const target = { name: "linstorcluster", subresource: "status" };
    const resource = clusterScoped("piraeus.io/v1", "LinstorCluster");
    return cluster.client.patch(resource, target, "merge", { status: { rollout: { nodes } } });
  };
  await setWave(["node-1"]);
  expect(await tryGuard("node-2")).toMatch(/^429 .*The rollout is restarting the satellite of node-1/);
  await setWave(null);

  // The new leader finds everything as it should be.
  const writes = await cluster.writesDuring(async () => {
    await holdLease({ holderIdentity: "" });
    await expect.poll(() => metric(standby, "zea_operator_leader")).toBe(1);
    await settled(cluster);
  });
  expect(writes).toEqual([]);
});

test("with no operator, deleting the guard lets a drain pass, and the node counts as down once it is back", async () => {
  await standby.stop();
  expect(await drain("node-2").code).toBe(1);
  await cluster.kubectl("delete", "pod", "zea-drain-guard-node-2", "--namespace", cluster.namespace);
  expect(await drain("node-2").code).toBe(0);
  const lease = { namespace: cluster.namespace, name: "piraeus-operator" };
  await cluster.client.patch(kinds.Lease, lease, "merge", { spec: { holderIdentity: "" } });
  standby = await startReplica(ports.standby);
  expect(await tryGuard("node-1")).toMatch(/^429 .*node-2 is going down too/);
});
