// Real API server, operator and command line. LINSTOR and DRBD are simulated. test/decide/repair.test.ts has the rules.
import { beforeAll, expect, onTestFinished, test } from "vitest";
import { kinds } from "../../src/kube/resources.ts";
import { LinstorClient } from "../../src/linstor/client.ts";
import { useCluster } from "../support/cluster.ts";
import { zea } from "../support/programs.ts";
import { brisk, clusterIs, filePool, metric, resyncs, settled, storageCluster } from "./support.ts";

const cluster = useCluster({ nodes: 4, operator: brisk });
const volumes = () => cluster.linstor.volumes;
const disks = (name = "db") =>
  Object.entries(volumes().describe(name)).flatMap(([node, state]) => (state === "UpToDate" ? node : []));
const run = (...args) => zea([...args, "--kubeconfig", cluster.kubeconfig, "--linstor-url", cluster.linstor.url]);
const json = async (...args) => JSON.parse((await run(...args, "-o", "json")).stdout);
const events = async () =>
  (await cluster.client.list(kinds.Event, { namespace: "default" })).flatMap(({ regarding, reason }) =>
    regarding.name === "db" ? reason : [],
  );

const copies = () => cluster.linstor.writes.filter(({ path }) => path.endsWith("/autoplace")).length;
/** At its usual pace, the operator reads how full the pools are less often than a simulated copy takes. */
const withLaggingFigures = () => cluster.restartOperator({ args: [] });
const annotate = (name, annotations) =>
  cluster.client.patch(kinds.PersistentVolumeClaim, { name, namespace: "default" }, "merge", {
    metadata: { annotations },
  });

async function claim(name, volume) {
  volumes().add({ name, replicas: ["node-1", "node-2"], tieBreaker: "node-3", ...volume });
  const [size, shared] = [{ storage: "1Gi" }, { accessModes: ["ReadWriteOnce"], storageClassName: "" }];
  const metadata = { name, namespace: "default" };
  const made = await cluster.client.create({
    apiVersion: "v1",
    kind: "PersistentVolumeClaim",
    metadata,
    spec: { ...shared, volumeName: name, resources: { requests: size } },
  });
  const csi = { driver: "linstor.csi.linbit.com", volumeHandle: name };
  const spec = { ...shared, capacity: size, csi, claimRef: { ...metadata, uid: made.metadata.uid } };
  await cluster.client.create({ apiVersion: "v1", kind: "PersistentVolume", metadata: { name }, spec });
  await cluster.client.patch(
    kinds.PersistentVolumeClaim,
    metadata,
    "merge",
    { status: { phase: "Bound" } },
    { subresource: "status" },
  );
}

beforeAll(async () => {
  await cluster.apply(filePool, storageCluster());
  await cluster.untilReady();
  await claim("db", { inUse: "node-1" });
  await clusterIs(cluster, "Redundant");
});

test("a dead node's replica is replaced after the deadline, across a restart of the operator and a refusal", async () => {
  volumes().holdResyncs();
  cluster.nodes.setPower("node-2", false);
  await clusterIs(
    cluster,
    "Redundant",
    "False",
    /default\/db: It has 1 of its 2 replicas. node-2 is down, and is replaced at/,
  );

  const lift = cluster.linstor.inject({ method: "POST", path: /autoplace/, effect: "error" });
  await cluster.apply(storageCluster({ repair: { after: "1s" } }));
  await clusterIs(cluster, "Redundant", "False", /failed at .*Simulated fault/);
  lift();
  await clusterIs(cluster, "Redundant", "False", /being copied to node-[34]/);
  expect(await metric(cluster.operator(), "zea_volumes_lacking_redundancy", "Copying")).toBe(1);
  expect((await json("status")).activities).toContainEqual({
    kind: "Repair",
    message: expect.stringContaining("default/db"),
  });
  expect((await json("why", "pvc/db")).causes).toContainEqual(expect.objectContaining({ reason: "Copying" }));

  await cluster.killOperator();
  volumes().finishResyncs();
  await cluster.startOperator();
  await clusterIs(cluster, "Redundant");
  await expect.poll(events).toEqual(expect.arrayContaining(["RepairPending", "ChangingReplicas", "ReplicasChanged"]));
  expect(disks()).toEqual(["node-1", expect.stringMatching(/node-[34]/)]);
  expect((await json("volumes")).volumes).toMatchObject([{ state: "Healthy" }]);

  await cluster.apply(storageCluster());
  cluster.nodes.setPower("node-2", true);
  await expect.poll(() => Object.keys(volumes().describe("db"))).toEqual(["node-1", "node-3", "node-4"]);
  await cluster.untilReady();
  expect([volumes().outages, volumes().losses]).toEqual([[], []]);
});

test("scale shows its plan, refuses what cannot be, and can be interrupted and resumed", async () => {
  const scale = (...args) => json("volumes", "scale", "db", ...args);
  expect(await scale("--replicas=3", "--dry-run")).toMatchObject({
    exitCode: 0,
    plan: [{ wanted: 3, step: { act: "addDisk" } }],
  });
  expect(await scale("--replicas=4", "--yes")).toMatchObject({
    exitCode: 1,
    message: expect.stringContaining("from 1 to 3"),
  });
  expect(await run("volumes", "scale", "default/bd", "--reset")).toMatchObject({
    code: 1,
    stderr: expect.stringContaining("default/db?"),
  });
  expect(disks()).toHaveLength(2);

  volumes().holdResyncs(40);
  await expect
    .poll(() => run("volumes", "scale", "db", "--replicas=3", "--yes", "--timeout=1s"))
    .toMatchObject({ code: 3, stdout: expect.stringContaining("40% of 1Gi") });
  volumes().finishResyncs();
  expect(await scale("--replicas=3")).toMatchObject({ exitCode: 0, replicas: { length: 3 } });
  expect(await scale("--reset", "--yes")).toMatchObject({ exitCode: 0, replicas: ["node-1", expect.any(String)] });
});

test("move takes the replica from under its pod, and leaves no annotation", async () => {
  const to = ["node-2", "node-3"].find((node) => !disks().includes(node));
  expect(await run("volumes", "move", "db", `--from=${to}`)).toMatchObject({
    code: 1,
    stderr: expect.stringContaining("no replica on"),
  });
  expect(await json("volumes", "move", "default/db", "--from=node-1", `--to=${to}`, "--yes")).toMatchObject({
    exitCode: 0,
  });
  expect(volumes().describe("db")).toMatchObject({ "node-1": "Diskless", [to]: "UpToDate" });
  const { metadata } = await cluster.client.get(kinds.PersistentVolumeClaim, { name: "db", namespace: "default" });
  const left = Object.keys(metadata.annotations ?? {}).filter((key) => /^zea\.(?!.*\/summary$)/.test(key));
  expect([left, volumes().outages]).toEqual([[], []]);
});

test("rebalance evens out the pools, and then all is quiet", async () => {
  for (const name of ["big-1", "big-2"]) await claim(name, { usedKib: 20 * 2 ** 20 });
  await resyncs(cluster);
  await settled(cluster);
  await withLaggingFigures();
  const before = copies();
  expect(await json("volumes", "rebalance", "--yes")).toMatchObject({ exitCode: 0, plan: { length: 2 } });
  await cluster.restartOperator();
  await settled(cluster);
  expect(copies() - before).toBe(2);
  expect(["big-1", "big-2"].flatMap((name) => disks(name)).sort()).toEqual(["node-1", "node-2", "node-3", "node-4"]);
  expect(await json("volumes", "rebalance", "--dry-run")).toMatchObject({ exitCode: 0, plan: [] });

  await settled(cluster);
  const from = cluster.linstor.requests.length;
  expect(await cluster.writesDuring(() => resyncs(cluster))).toEqual([]);
  const isCostly = ({ method, path }) => method !== "GET" || path.includes("resources=");
  expect(cluster.linstor.requests.slice(from).filter(isCostly)).toEqual([]);
  expect((await cluster.writes()).filter(({ code }) => code === 403)).toEqual([]);
});

test("a node that is declared lost has its replicas replaced at once", async () => {
  const [kept, lost] = disks();
  cluster.nodes.setPower(lost, false);
  await clusterIs(cluster, "Redundant", "False", /is down, and is replaced at/);
  expect(await run("node", "lost", lost, "--yes")).toMatchObject({ code: 0 });
  await expect.poll(() => disks().filter((node) => node !== kept)).toEqual([expect.not.stringContaining(lost)]);
  await clusterIs(cluster, "Redundant");
  expect([Object.keys(volumes().describe("db")).length, volumes().losses]).toEqual([3, []]);
});

test("scale shows its own plan and ends, although an old move keeps the volume off the only free node", async () => {
  const [free] = Object.keys(volumes().describe("db")).filter((node) => !disks().includes(node));
  await annotate("db", { "zea.piraeus.io/move-from": free });
  expect(await run("volumes", "scale", "db", "--replicas=3", "--yes", "--timeout=20s")).toMatchObject({
    code: 0,
    stdout: expect.stringMatching(/and gets 3 in all.*has 3 replicas/s),
  });
});

test("copies that end before the pools' figures show them fill no pool past 85%", async () => {
  const held = (node) => ["big-1", "big-2"].filter((name) => disks(name).includes(node)).length;
  const [fullest, ...others] = disks().sort((a, b) => held(b) - held(a));
  // It holds 41 of its 100 GiB, so two of these fit.
  const names = ["one", "two", "three"];
  for (const [index, name] of names.entries())
    await claim(name, { replicas: [others[index % 2]], tieBreaker: undefined, usedKib: 18 * 2 ** 20 });
  await withLaggingFigures();
  for (const name of names)
    await annotate(name, { "zea.piraeus.io/move-from": disks(name)[0], "zea.piraeus.io/move-to": fullest });
  const standings = async () => (await cluster.read("LinstorCluster", "linstorcluster")).status.repair.volumes;
  await expect
    .poll(async () => (await standings()).flatMap(({ name, reason }) => (names.includes(name) ? reason : [])))
    .toEqual(["NoPlaceForReplica"]);
  expect(names.filter((name) => disks(name).includes(fullest))).toHaveLength(2);
});

/** On whichever three nodes the tests above have left. `verbs` are those of drbdsetup on the third. */
async function withThirdDisk(name) {
  await cluster.restartOperator(brisk);
  const [first, second, node] = cluster.linstor.world.nodes.all().map((one) => one.name);
  await claim(name, { replicas: [first, second], tieBreaker: node });
  const byHand = new LinstorClient({ urls: cluster.linstor.url });
  onTestFinished(() => byHand.close());
  await byHand.addDisk(name, node, "files");
  await expect.poll(() => disks(name)).toHaveLength(3);
  await resyncs(cluster);
  const verbs = [];
  cluster.machine(node).answer = (argv) => void (argv.includes(name) && verbs.push(argv[1]));
  return { node, verbs, removeDisk: () => byHand.removeDisk(name, node) };
}

test("a replica whose disk is removed by hand connects anew, and so gets its vote back", async () => {
  const { verbs, removeDisk } = await withThirdDisk("by-hand");
  await removeDisk();
  await expect.poll(() => verbs.filter((verb) => verb === "connect")).toHaveLength(2);
});

test("the mark of such a replica is not sent again if only LINSTOR's answer was lost", async () => {
  const { node, verbs, removeDisk } = await withThirdDisk("unanswered");
  const path = new RegExp(`unanswered/resources/${node}$`);
  onTestFinished(cluster.linstor.inject({ method: "PUT", path, effect: "error", afterTakingEffect: true }));
  await removeDisk();
  await expect.poll(() => verbs).toContain("connect");
  await resyncs(cluster, 10);
  // One sets the mark, and one removes it.
  expect(cluster.linstor.writes.filter((one) => path.test(one.path)).length).toBeLessThanOrEqual(2);
});
