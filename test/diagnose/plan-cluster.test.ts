// Real API server, kubectl and operator; simulated nodes and LINSTOR. ZEA_TEST_PLAN_ROUNDS=3 makes every change thrice.
import { beforeAll, expect, onTestFinished, test } from "vitest";
import { applyTo, contentOf } from "../../src/diagnose/plan/apply.ts";
import { describeEdit } from "../../src/diagnose/plan/diff.ts";
import { Informer } from "../../src/kube/informer.ts";
import { clusterScoped } from "../../src/kube/resources.ts";
import { account, READ, rule } from "../../src/render/rbac.ts";
import { createLogger } from "../../src/runtime/log.ts";
import { localVolume } from "../decide/volumes.ts";
import { boundVolume, ownedPod } from "../failover/objects.ts";
import { brisk, configuration, filePool, onNode, settled } from "../operator/support.ts";
import { piraeus, useCluster } from "../support/cluster.ts";
import { zea } from "../support/programs.ts";
import { DISKS, happened, lookAt, NODES, picker, predicted, userFiles } from "./plan-changes.ts";

const operator = { args: [...brisk.args, "--image=example.com/zea:v1", "--pull-secret=registry"] };
const rounds = Number(process.env.ZEA_TEST_PLAN_ROUNDS ?? 0);
// Only the real controllers collect the objects of a satellite that is removed.
const cluster = useCluster({ nodes: 4, operator, controllers: rounds ? "real" : "stand-in" });
const files = userFiles();
const list = (items) => JSON.stringify({ apiVersion: "v1", kind: "List", items });
const apply = (items, ...flags) => cluster.plane.kubectl(["apply", "-f", "-", ...flags], list(items));
let [reader, viewer] = [];

function run({ apply, remove }, flags = [], who = reader) {
  const what = remove ? ["--delete", remove] : ["-f", "-"];
  const where = [`--kubeconfig=${who.kubeconfig}`, `--linstor-url=${cluster.linstor.url}`];
  return zea(["plan", ...what, ...where, ...flags], { input: apply ? list(apply) : "" });
}

async function plan(change, who = reader) {
  const { code, stdout, stderr } = await run(change, ["-o", "json"], who);
  expect(stderr).toBe("");
  return { code, ...JSON.parse(stdout) };
}

async function login(name, clusterRules) {
  await cluster.apply(...account({ name, namespace: cluster.namespace, clusterRules, rules: [] }));
  return cluster.plane.account(cluster.namespace, name);
}

beforeAll(async () => {
  for (const name of NODES) for (const path of DISKS) cluster.machine(name).disks.addDevice({ path });
  cluster.machine("node-2").disks.addDevice({ path: "/dev/other" });
  reader = await login("reader", [rule("*", "*", READ), rule("", "pods/exec", ["create"])]);
  viewer = await login("viewer", [
    rule("piraeus.io", "*", READ),
    rule("apps", "*", READ),
    rule("", ["nodes", "pods"], READ),
  ]);
  await apply([filePool, ...files.start()]);
  await cluster.untilReady();
  cluster.linstor.volumes.add({ name: "db", replicas: ["node-1", "node-2"], tieBreaker: "node-3" });
  cluster.linstor.volumes.add({ name: "cache", replicas: ["node-3"] });
});

const pool = (...hostDevices) => ({
  apply: [configuration("new", { storagePools: [{ name: "fast", lvmThinPool: {}, source: { hostDevices } }] })],
});
const restart = { apply: [configuration("new", { podTemplate: { metadata: { labels: { a: "b" } } } })] };

test("unchanged files, also as kubectl get prints them, are no change, whatever the operator's flags", async () => {
  const { items } = JSON.parse(await cluster.plane.kubectl(["get", "linstorclusters,nodes", "-o", "json"]));
  await settled(cluster);
  expect(await run({ apply: [filePool, ...files.start(), ...items] })).toMatchObject({
    code: 0,
    stdout: "No changes.\n",
  });
});

test("devices are probed, and only blank ones are said to be formatted", async () => {
  const { code, stdout } = await run(pool("/dev/other"));
  expect(code).toBe(2);
  expect(stdout).toMatch(/^DEVICES FORMATTED\n {2}! \/dev\/other on node-2 for pool fast \(blank now\)\n/);
  expect(stdout).toContain("node-1, node-3, node-4: pool fast: there is no block device /dev/other");
});

test("a configuration that matches no node is pointed out, unless the same change labels one", async () => {
  const idle = configuration("idle", { nodeSelector: { disks: "nvme" } });
  expect((await plan({ apply: [idle] })).notes).toEqual([expect.stringContaining("idle matches no node")]);
  const node = { apiVersion: "v1", kind: "Node", metadata: { name: "node-1", labels: { disks: "nvme" } } };
  expect((await plan({ apply: [idle, node] })).notes).toEqual([]);
});

test("what admission would refuse is refused, with its place", async () => {
  const change = { apply: [configuration("pools", { storagePools: [{ name: "files", lvmPool: {} }] })] };
  const { code, findings, changes } = await plan(change);
  expect({ code, changes }).toEqual({ code: 1, changes: false });
  const [, message] = /spec\.storagePools\S*: (.{30})/.exec(findings[0].text);
  await expect(apply(change.apply)).rejects.toThrow(message);
});

test("a wave that would wait is named with its cause, and so is a volume that would pause", async () => {
  expect(await plan(restart)).toMatchObject({ volumes: [{ volume: "cache", effect: "interrupted" }] });
  cluster.linstor.volumes.setState("db", "node-2", "Outdated");
  onTestFinished(() => cluster.linstor.volumes.setState("db", "node-2", undefined));
  const { rollout } = await plan(restart);
  expect(rollout.blocked.nodes).toContain("node-1");
  expect(rollout.blocked.why).toContain("db has no other replica that is up to date: node-2 is Outdated");
});

test("the pods that would pause are named, and none is given I/O errors unless that is accepted", async () => {
  const { volumes, world } = cluster.linstor;
  const {
    metadata: { name, namespace },
    spec,
  } = ownedPod("db-0", "node-1", ["db"]);
  await cluster.apply(...boundVolume("pv-db", { handle: "db", claim: "db" }), {
    apiVersion: "v1",
    kind: "Pod",
    metadata: { name, namespace },
    spec,
  });
  const { props } = world.definitions.get("db");
  const option = "DrbdOptions/Resource/on-no-quorum";
  volumes.use("db", "node-1");
  onTestFinished(() => [volumes.use("db", undefined), props.delete(option)]);
  expect((await run(restart)).stdout.replace(/\s+/g, " ")).toContain(
    "Workloads ! default/db-0 (db on node-1): I/O pauses while the satellite on node-1 restarts",
  );

  props.set(option, "io-error");
  expect(await plan(restart)).toMatchObject({
    workloads: [],
    rollout: { blocked: { nodes: ["node-1"], why: expect.stringContaining("would get I/O errors") } },
  });
  const accepted = piraeus("LinstorCluster", "linstorcluster", {
    nodeSelector: { storage: "yes" },
    rollout: { ignoreVolumes: ["db"] },
  });
  const { workloads, unseen } = await plan({ apply: [...restart.apply, accepted] }, viewer);
  expect(workloads).toEqual([{ volume: "db", node: "node-1", pods: [], satellites: ["node-1"], effect: "errors" }]);
  expect(unseen).toContainEqual(expect.objectContaining({ part: "workloads", cause: "forbidden" }));
});

test("a satellite with volumes is kept, unless its policy gives them up", async () => {
  const leaving = { apiVersion: "v1", kind: "Node", metadata: { name: "node-2", labels: { storage: "no" } } };
  const kept = await plan({ apply: [leaving] });
  expect(kept.satellites).toEqual([{ node: "node-2", action: "keep", why: expect.stringContaining("holds db") }]);
  expect(kept.volumes).toEqual([]);
  const policy = configuration("policy", { nodeSelector: onNode("node-2"), deletionPolicy: "Delete" });
  const dropped = await plan({ apply: [leaving, policy] });
  expect(dropped.satellites).toMatchObject([{ node: "node-2", action: "remove" }]);
  expect(dropped.volumes).toEqual([{ volume: "db", effect: "reduced", nodes: ["node-2"], copies: 2, copiesLeft: 1 }]);
});

test("an evacuation names what it deletes, and the local volumes that it leaves behind", async () => {
  const [volume, claim] = boundVolume("pv-cache", { handle: "cache", claim: "cache" });
  volume.metadata.annotations = { "linstor.csi.linbit.com/evacuation-action": "Delete" };
  await cluster.apply(volume, claim, localVolume("pv-local", "node-3"));
  const leaving = { apiVersion: "v1", kind: "Node", metadata: { name: "node-3", labels: { storage: "no" } } };
  const policy = configuration("policy", { nodeSelector: onNode("node-3"), deletionPolicy: "Evacuate" });
  const { satellites, volumes } = await plan({ apply: [leaving, policy] });
  expect(satellites).toMatchObject([{ action: "evacuate", why: expect.stringContaining("DELETED: cache and its") }]);
  expect(satellites[0].why).not.toContain("cache will be copied");
  expect(volumes).toMatchObject([
    { volume: "cache", effect: "deleted", claim: "default/cache", copiesLeft: 0 },
    { volume: "pv-local", effect: "stranded", claim: "shop/pv-local", nodes: ["node-3"] },
  ]);
});

test("a deleted satellite whose node qualifies is made again, and a deleted cluster takes every copy away", async () => {
  const { satellites, objects } = await plan({ remove: "linstorsatellite/node-3" });
  expect(satellites).toMatchObject([{ node: "node-3", action: "replace" }]);
  const daemonSets = objects.filter(({ kind }) => kind === "DaemonSet");
  expect(daemonSets.map(({ action }) => action).sort()).toEqual(["create", "delete"]);
  const { volumes } = await plan({ remove: "linstorcluster/linstorcluster" });
  expect(volumes.map(({ volume, effect }) => `${volume} ${effect}`)).toEqual(["cache unavailable", "db unavailable"]);
});

test("images that a take-over holds stay, until the file lets them go", async () => {
  const image = "example.com/linstor-csi:v1.9.0";
  const components = ["linstor-controller", "linstor-csi-controller", "linstor-csi-node"];
  const held = { images: { "linstor-csi": image }, loaders: [], components, flags: {}, csiReadsSecrets: false };
  const metadata = { name: "zea-take-over", namespace: cluster.namespace };
  // The operator reads it only when it starts, so it concerns the plan alone.
  await cluster.apply({
    apiVersion: "v1",
    kind: "ConfigMap",
    metadata,
    data: { "take-over.json": JSON.stringify({ held }) },
  });
  onTestFinished(() => cluster.kubectl("delete", "configmap", metadata.name, "-n", metadata.namespace));
  const leaves = async (spec) => {
    const change = {
      apply: [piraeus("LinstorCluster", "linstorcluster", { nodeSelector: { storage: "yes" }, ...spec })],
    };
    return (await plan(change)).objects.flatMap(({ fields }) => fields).some(({ before }) => before === image);
  };
  expect([
    await leaves({ tolerations: [{ operator: "Exists" }] }),
    await leaves({ takeOver: { upgradeImages: true } }),
  ]).toEqual([false, true]);
});

test("with a permission missing, it shows the rest and says what it could not see", async () => {
  const { code, formats, objects, unseen } = await plan(pool("/dev/other"), viewer);
  expect(code).toBe(2);
  expect(formats).toEqual(NODES.map((node) => ({ node, device: "/dev/other", pool: "fast", probed: false })));
  expect(objects.map(({ kind, name }) => `${kind} ${name}`)).toEqual(NODES.map((name) => `LinstorSatellite ${name}`));
  expect(unseen).toContainEqual(expect.objectContaining({ part: "devices", cause: "forbidden" }));
});

test("with LINSTOR down, it shows the rest and says what it could not see", async () => {
  const down = async (change) => {
    const { code, stdout } = await run(change, ["-o", "json", "--linstor-url=http://127.0.0.1:1"]);
    return { code, ...JSON.parse(stdout) };
  };
  const { formats, rollout, unseen } = await down({
    apply: [{ ...restart.apply[0], metadata: { name: "other" } }, ...pool("/dev/other").apply],
  });
  expect(formats.map(({ probed }) => probed)).toEqual([false, false, false, false]);
  expect(rollout).toMatchObject({ waves: [], blocked: { nodes: NODES } });
  expect(unseen).toMatchObject([{ part: "linstor", cause: "failed" }]);
  expect(await down({ apply: [filePool] })).toMatchObject({ code: 3, changes: false });
});

test.each([
  [[], {}],
  [["--server-side"], { serverSide: true }],
])("a field dropped from a file goes only if apply had set it, as with kubectl apply %j", async (flags, mode) => {
  const kind = "LinstorSatelliteConfiguration";
  const file = (spec) => piraeus(kind, `owned${flags.length}`, { nodeSelector: { no: "node" }, ...spec });
  const { name } = file({}).metadata;
  await apply([file({ properties: [{ name: "Aux/a", value: "1" }], ipFamilies: ["IPv4"] })], ...flags);
  const byHand = [
    { op: "add", path: "/spec/properties/-", value: { name: "Aux/hand", value: "1" } },
    { op: "add", path: "/spec/deletionPolicy", value: "Evacuate" },
  ];
  await cluster.client.patch(clusterScoped("piraeus.io/v1", kind), { name }, "json", byHand, { manager: "hand" });
  const next = file({ properties: [{ name: "Aux/b", value: "2" }] });
  const { object, staying } = applyTo(await cluster.read(kind, name), next, mode);
  await apply([next], ...flags);
  const byName = ({ spec, ...rest }) => ({
    ...rest,
    spec: { ...spec, properties: spec.properties.toSorted((a, b) => a.name.localeCompare(b.name)) },
  });
  const [before, after] = [object, await cluster.read(kind, name)].map((one) => byName(contentOf(one)));
  expect(describeEdit({ before, after }).fields).toEqual([]);
  expect(staying).toEqual([["spec", "deletionPolicy"]]);
});

const changes = rounds
  ? Array.from({ length: rounds }, () => Object.keys(files.changes)).flat()
  : ["pool", "growth", "filePool", "nodeProperty", "controllerProperty"];

test.each(changes.map((name, seed) => [name, seed]))(
  "the operator does what was planned: %s, seed %i",
  async (name, seed) => {
    const watching = new AbortController();
    onTestFinished(() => watching.abort());
    const clusters = new Informer(cluster.client, clusterScoped("piraeus.io/v1", "LinstorCluster"), {
      log: createLogger("error"),
    });
    void clusters.run(watching.signal);
    await clusters.synced;
    const waves = [];
    clusters.onChange(({ status: { rollout } }) => {
      if (rollout?.nodes && rollout.nodes.join() !== waves.at(-1)?.join()) waves.push(rollout.nodes);
    });

    await cluster.untilReady();
    const change = files.changes[name](picker(seed));
    const before = await lookAt(cluster);
    const planned = await plan(change);
    expect(planned).toMatchObject({ code: planned.changes ? 2 : 0, unseen: [] });
    // A selector that is drawn at random may match nothing.
    expect(planned.notes.filter((note) => !note.includes("matches no node"))).toEqual([]);
    await (change.remove ? cluster.plane.kubectl(["delete", change.remove]) : apply(change.apply));
    const outcome = async () => happened(before, await lookAt(cluster), waves);
    await expect.poll(outcome, { interval: 300 }).toEqual(predicted(planned));
    await cluster.untilReady();
    await settled(cluster);
    expect(await outcome()).toEqual(predicted(planned));
  },
);

test("no plan has written anything, or tried to", async () => {
  for (const { user } of [reader, viewer]) {
    const writes = await cluster.plane.writesBy(user);
    expect(writes.filter(({ subresource }) => subresource !== "exec")).toEqual([]);
  }
  expect(cluster.machine("node-2").disks.volumeGroups.has("linstor_fast")).toBe(false);
});
