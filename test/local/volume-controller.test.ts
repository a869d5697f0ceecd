// Both real programs on a real control plane, with file classes.
import { readdirSync, renameSync, statSync } from "node:fs";
import { join } from "node:path";
import fc from "fast-check";
import { Registry } from "prom-client";
import { beforeAll, describe, expect, onTestFinished, test } from "vitest";
import { bytesOf, logicalVolumeCrd, VOLUME_ANNOTATION } from "../../src/api/logical-volume.ts";
import { reportOf } from "../../src/api/storage-report.ts";
import { KubeClient } from "../../src/kube/client.ts";
import { kinds, namespaced } from "../../src/kube/resources.ts";
import { runVolumeController } from "../../src/local/node/volume-controller.ts";
import { untilServed } from "../../src/sandbox/context.ts";
import { lvmLacks, privateGroup } from "../support/lvm.ts";
import { GiB, NAMESPACE, until, useLocal } from "./support.ts";

const local = useLocal();
const capacities = namespaced("storage.k8s.io/v1", "CSIStorageCapacity");
const NO_ELECTION = "--leader-election=false";
let controller;

beforeAll(async () => {
  await local.storageClass("local");
  controller = await local.startController({ args: [NO_ELECTION] });
});

async function restartController(...args) {
  await controller.stop();
  controller = await local.startController({ args: [NO_ELECTION, ...args] });
}
async function volumeOn(node, name, options = {}) {
  await local.claim(name, { node, ...options });
  const { metadata, spec } = await local.untilBound(name);
  await until(async () => (await read(metadata.name)).metadata.annotations[VOLUME_ANNOTATION.id]);
  return { name: metadata.name, id: spec.csi.volumeHandle };
}
const read = (name) => local.client.get(local.logicalVolumes, { name });
const readPv = (name) => local.client.get(kinds.PersistentVolume, { name });
const readNode = (name) => local.client.get(kinds.Node, { name });
const orphansOn = async (node) => reportOf(await readNode(node), local.names).orphans?.map(({ id }) => id) ?? [];
const published = async (node) =>
  (await local.client.list(capacities, { namespace: NAMESPACE }))
    .filter((object) => object.storageClassName === "local")
    .filter(({ nodeTopology }) => nodeTopology.matchLabels[local.names.topology] === node)
    .map(({ capacity }) => bytesOf(capacity) / GiB);
async function dropObject(name) {
  await local.client.delete(local.logicalVolumes, { name });
  await until(async () => !(await read(name)));
}
async function reclaim(claim, { name }) {
  await local.deleteClaim(claim);
  await until(async () => !(await readPv(name)) && !(await read(name)));
}

test("capacity counts a request in flight, and annotations and metrics follow the disk", async () => {
  const agent = await local.addNode("counted", [local.fileClass("counted"), local.fileClass("counted", "old", 1)]);
  await expect.poll(() => published("counted")).toEqual([10]);
  await agent.stop();
  await local.claim("counted", { node: "counted", size: "3Gi" });
  await expect.poll(() => published("counted")).toEqual([7]);
  expect(local.onDisk("counted")).toEqual([]);

  const { metricsUrl } = await local.addNode("counted");
  await local.untilBound("counted");
  const annotated = async () =>
    Object.entries((await readNode("counted")).metadata.annotations).filter(([key]) => key.startsWith("capacity."));
  await expect
    .poll(annotated)
    .toEqual(["00default", "files"].map((name) => [`capacity.topolvm.io/${name}`, `${7 * GiB}`]));
  expect(await published("counted")).toEqual([7]);
  expect(await (await fetch(metricsUrl)).text()).toContain(
    `topolvm_volumegroup_available_bytes{node="counted",device_class="files"} ${7 * GiB}`,
  );
  await local.deleteClaim("counted");
  await expect.poll(() => published("counted")).toEqual([10]);
});

test("a node asks for its own LogicalVolumes only", async () => {
  const queries = [];
  const client = new KubeClient(local.client.transport);
  client.send = (request) => {
    if (request.path.endsWith("/logicalvolumes")) queries.push(request.query);
    return local.client.send(request);
  };
  const status = () => ({ classes: [] });
  const manager = { status, refresh: async () => status(), onChange() {} };
  const running = new AbortController();
  const options = {
    client,
    names: local.names,
    nodeName: "own",
    manager,
    log: local.context.log,
    registry: new Registry(),
  };
  const ended = runVolumeController(options, running.signal);
  await until(() => queries.some(({ watch }) => watch));
  running.abort();
  await ended;
  expect(new Set(queries.map(({ fieldSelector }) => fieldSelector))).toEqual(new Set(["spec.nodeName=own"]));
});

test("deleting a LogicalVolume leaves the data as a reported orphan, and its claim can still reclaim it", async () => {
  const { metricsUrl } = await local.addNode("dropped");
  const volume = await volumeOn("dropped", "dropped");
  await dropObject(volume.name);
  await expect.poll(() => orphansOn("dropped")).toEqual([volume.id]);
  await expect.poll(() => local.eventsOn("dropped")).toContain(`OrphanedVolume: Volume ${volume.id} (1Gi in files)`);
  await expect.poll(() => published("dropped")).toEqual([9]);
  expect(await (await fetch(metricsUrl)).text()).toMatch(/zea_local_orphaned_volumes\{.*\} 1\n/);
  expect(local.onDisk("dropped")).toEqual([volume.id]);

  await reclaim("dropped", volume);
  expect(local.onDisk("dropped")).toEqual([]);
  await expect.poll(() => orphansOn("dropped")).toEqual([]);
});

test("restored LogicalVolumes find their volumes, and never get an empty one", async () => {
  await local.addNode("restored");
  const volumes = await Promise.all(["a", "b", "c"].map((name) => volumeOn("restored", `restored-${name}`)));
  const saved = await Promise.all(volumes.map(({ name }) => read(name)));
  for (const { name } of volumes) await dropObject(name);
  const restore = ({ apiVersion, kind, spec }, metadata) => local.client.create({ apiVersion, kind, metadata, spec });

  // As Zea left it, even with a reclaim under way; as TopoLVM left it; and the same with no PersistentVolume.
  const { name, labels, annotations, uid } = saved[0].metadata;
  await restore(saved[0], { name, labels, annotations: { ...annotations, [VOLUME_ANNOTATION.reclaim]: uid } });
  await restore(saved[1], { name: volumes[1].name });
  await restore(saved[2], { name: "pvc-unknown" });
  for (const { name, id } of volumes.slice(0, 2)) {
    await expect
      .poll(() => read(name))
      .toMatchObject({ metadata: { annotations: { [VOLUME_ANNOTATION.id]: id } }, status: { volumeID: id } });
  }
  const message = async () => (await read("pvc-unknown")).status?.message;
  await expect.poll(message).toMatch(new RegExp(`restored object.*${volumes[2].id}.*set the annotation`));
  await local.kubectl("annotate", "logicalvolume", "pvc-unknown", `${VOLUME_ANNOTATION.id}=${volumes[2].id}`);
  await expect.poll(async () => (await read("pvc-unknown")).status.volumeID).toBe(volumes[2].id);
  expect(local.onDisk("restored")).toEqual(volumes.map(({ id }) => id).sort());

  await reclaim("restored-b", volumes[1]);
  expect(local.onDisk("restored")).toEqual([volumes[0].id, volumes[2].id].sort());
});

test("a deletion waits while the volume's class is gone or unreadable, also after the default has changed", async () => {
  const first = local.fileClass("moved");
  let agent = await local.addNode("moved", [first]);
  const volume = await volumeOn("moved", "moved");
  const second = local.fileClass("moved", "new", 2, { default: true });
  await agent.stop();
  agent = await local.addNode("moved", [second]);
  await local.deleteClaim("moved");
  await expect.poll(() => local.eventsOn(volume.name)).toMatch(/VolumeFailedDelete: .*put it back in lvmd.yaml/);

  await agent.stop();
  renameSync(first.file.directory, `${first.file.directory}.away`);
  agent = await local.addNode("moved", [{ ...first, default: false }, second]);
  await expect
    .poll(async () => (await read(volume.name)).status.message)
    .toMatch(/cannot remove.*files cannot be read/);
  expect(await readPv(volume.name)).toBeDefined();

  renameSync(`${first.file.directory}.away`, first.file.directory);
  await until(async () => !(await readPv(volume.name)));
  expect(local.onDisk("moved")).toEqual([]);
});

test("a deleted Node keeps its claims and volumes, and finds them when it registers again", async () => {
  await local.addNode("returning");
  const volume = await volumeOn("returning", "returning");
  const finalizers = [local.names.nodeFinalizer];
  await local.client.patch(kinds.Node, { name: "returning" }, "merge", { metadata: { finalizers } });
  await local.kubectl("delete", "node", "returning");
  await expect.poll(() => published("returning")).toEqual([]);
  expect(controller.log()).toContain("node clean-up is off");

  await local.nodes.add({ name: "returning" });
  await expect.poll(() => published("returning")).toEqual([9]);
  expect((await local.readClaim("returning")).metadata.deletionTimestamp).toBeUndefined();
  expect((await read(volume.name)).status.volumeID).toBe(volume.id);
  expect(local.onDisk("returning")).toEqual([volume.id]);
});

test("a restart of either program writes nothing", async () => {
  const agent = await local.addNode("quiet");
  await volumeOn("quiet", "quiet");
  await local.untilSettled("quiet");
  await until(async () => (await readNode("quiet")).metadata.annotations["capacity.topolvm.io/files"] === `${9 * GiB}`);
  const writes = async () => {
    const all = await Promise.all(Object.values(local.accounts).map(({ user }) => local.writesBy(user)));
    return all.flat().filter(({ resource }) => resource !== "events");
  };
  const { resourceVersion } = (await readNode("quiet")).metadata;
  const before = (await writes()).filter(({ resource }) => resource !== "nodes").length;
  await agent.stop();
  await Promise.all([restartController(), local.addNode("quiet")]);
  // The one write that this causes shows that both have been through all that they found.
  await local.storageClass("marker", { parameters: { [local.names.deviceClass]: "absent" } });
  const nodes = (await local.client.list(kinds.Node)).length;
  const isMarker = ({ storageClassName }) => storageClassName === "marker";
  await until(
    async () => (await local.client.list(capacities, { namespace: NAMESPACE })).filter(isMarker).length === nodes,
  );
  expect((await writes()).filter(({ resource }) => resource !== "nodes").length - before).toBe(nodes);
  expect((await readNode("quiet")).metadata.resourceVersion).toBe(resourceVersion);
  await local.kubectl("delete", "storageclass", "marker");
});

test("with clean-up on, the objects of nodes that are gone for good go too, and only theirs", async () => {
  await restartController("--node-cleanup");
  const agent = await local.addNode("leaving");
  const [bound, halfDeleted] = await Promise.all(["bound", "half"].map((name) => volumeOn("leaving", name)));
  await until(async () => (await readNode("leaving")).metadata.finalizers?.includes(local.names.nodeFinalizer));
  await agent.stop();
  await local.deleteClaim("half");
  await until(async () => (await read(halfDeleted.name)).metadata.annotations[VOLUME_ANNOTATION.reclaim]);

  // Hundreds that TopoLVM left half deleted, and one whose Node has merely not joined yet.
  const { apiVersion, kind } = local.logicalVolumes;
  const leave = (name) => {
    const metadata = { name, finalizers: [local.names.volumeFinalizer] };
    return local.client.create({ apiVersion, kind, metadata, spec: { name, nodeName: name, size: "1Gi" } });
  };
  await leave("not-yet");
  const gone = Array.from({ length: 200 }, (_, index) => `gone-${index}`);
  for (const name of gone) await leave(name).then(() => local.client.delete(local.logicalVolumes, { name }));

  await local.kubectl("delete", "node", "leaving");
  await until(async () => !(await readPv(bound.name)) && !(await readPv(halfDeleted.name)));
  const left = async () =>
    (await local.client.list(local.logicalVolumes))
      .map(({ spec }) => spec.nodeName)
      .filter((node) => /^(gone|leaving|not-yet)/.test(node));
  await expect.poll(left).toEqual(["not-yet"]);
  expect(await local.readClaim("bound")).toBeUndefined();
  expect(local.onDisk("leaving")).toHaveLength(2);
  await restartController();
});

test("with clean-up on, a Node that registers again before its claims have gone keeps their data", async () => {
  await restartController("--node-cleanup");
  await local.addNode("hasty");
  const volume = await volumeOn("hasty", "hasty");
  const claim = { name: "hasty", namespace: "default" };
  const hold = (finalizers) =>
    local.client.patch(kinds.PersistentVolumeClaim, claim, "merge", { metadata: { finalizers } });
  await hold(["example.com/hold"]);
  await until(async () => (await readNode("hasty")).metadata.finalizers?.includes(local.names.nodeFinalizer));
  await local.kubectl("delete", "node", "hasty");
  await local.nodes.add({ name: "hasty" });
  await expect.poll(() => published("hasty")).toEqual([9]);

  await hold(null);
  await until(async () => !(await readPv(volume.name)));
  expect(local.onDisk("hasty")).toEqual([volume.id]);
  await expect.poll(() => orphansOn("hasty")).toEqual([volume.id]);
  await restartController();
});

test("a node whose process is told to stop offers no capacity until it is back", async () => {
  const agent = await local.addNode("retired");
  await expect.poll(() => published("retired")).toEqual([10]);
  expect(await agent.stop("SIGTERM")).toBe(0);
  await expect.poll(() => published("retired")).toEqual([]);
  await local.addNode("retired");
  await expect.poll(() => published("retired")).toEqual([10]);
});

test("a node whose process is killed offers no capacity while its pod is not ready, or is gone", async () => {
  const where = { name: "node-process", namespace: NAMESPACE };
  const { metadata } = await local.client.create({
    apiVersion: "v1",
    kind: "Pod",
    metadata: { ...where, labels: { "app.kubernetes.io/component": "zea-local-node" } },
    // The test is its kubelet, so the Node is one that nothing simulates.
    spec: { nodeName: "killed", serviceAccountName: "zea-local-node", containers: [{ name: "node", image: "zea" }] },
  });
  await local.client.create({ apiVersion: "v1", kind: "Node", metadata: { name: "killed" } });
  const setReady = (status) =>
    local.client.patch(kinds.Pod, { ...where, subresource: "status" }, "merge", {
      status: { conditions: [{ type: "Ready", status }] },
    });
  const agent = await local.addNode("killed", undefined, { env: { ZEA_POD_UID: metadata.uid } });
  await setReady("True");
  await expect.poll(() => published("killed")).toEqual([10]);

  await agent.stop("SIGKILL");
  await setReady("False");
  await expect.poll(() => published("killed")).toEqual([0]);
  await local.claim("killed", { node: "killed" });
  await expect.poll(() => local.eventsOn("killed")).toContain("node killed: its zea-local-node pod is not ready");
  await setReady("True");
  await expect.poll(() => published("killed")).toEqual([10]);
  await local.client.delete(kinds.Pod, where, { gracePeriodSeconds: 0 });
  await expect.poll(() => published("killed")).toEqual([0]);
  await local.deleteClaim("killed");
});

const STEP = 32 * 2 ** 20;
const seed = Number(process.env.ZEA_TEST_SEED ?? 6);
const rounds = Number(process.env.ZEA_TEST_KILL_ROUNDS ?? 6);

describe(`kill -9 during create, grow and delete loses and leaks nothing (seed ${seed})`, {
  timeout: 60_000 * rounds,
}, () => {
  test("with files", async () => {
    const directory = local.directoryOf("killed");
    const sizeOf = (file) => [file.replace(/\.img$/, ""), statSync(join(directory, file)).size];
    await killAgainAndAgain("killed", [local.fileClass("killed")], {}, () =>
      Object.fromEntries(
        readdirSync(directory)
          .filter((name) => name !== "records")
          .map(sizeOf),
      ),
    );
  });

  test.skipIf(lvmLacks)("with real lvm2", async () => {
    const group = await privateGroup({ disksMib: [16_384] });
    onTestFinished(group.close);
    const classes = [{ name: "ssd", "volume-group": group.name, default: true, "spare-gb": 0 }];
    const options = { args: ["--lvm-mode=image"], env: { LVM_SYSTEM_DIR: group.systemDir } };
    const empty = await killAgainAndAgain("killed-lvm", classes, options, group.volumes);
    await empty();
  });
});

async function killAgainAndAgain(node, classes, options, sizesOnDisk) {
  let agent = await local.addNode(node, classes, options);
  const wanted = new Map();
  const handles = new Map();
  const grow = (name, storage) =>
    local.client.patch(kinds.PersistentVolumeClaim, { name, namespace: "default" }, "merge", {
      spec: { resources: { requests: { storage } } },
    });
  const ours = async (resource) =>
    (await local.client.list(resource)).filter((object) => JSON.stringify(object.spec).includes(`"${node}"`));
  const plan = fc.record({
    victim: fc.constantFrom("node", "controller", "both"),
    afterChanges: fc.integer({ min: 1, max: 16 }),
  });

  for (const [round, { victim, afterChanges }] of fc
    .sample(plan, { seed, numRuns: rounds, unbiased: true })
    .entries()) {
    // The kill follows a count of changes to LogicalVolumes, so it falls within the work on any machine.
    let killing;
    const watching = new AbortController();
    const { value: page } = await local.client.pages(local.logicalVolumes).next();
    let changes = 0;
    const onChange = () => {
      if (++changes !== afterChanges) return;
      killing = Promise.all([victim !== "node" && controller.stop(), victim !== "controller" && agent.stop()]);
    };
    const scope = { resourceVersion: page.resourceVersion, timeoutSeconds: 600 };
    local.client.watch(local.logicalVolumes, scope, onChange, watching.signal).catch(() => {});

    const earlier = [...wanted.keys()];
    const fresh = Array.from({ length: 6 }, (_, index) => `${node}-${round}-${index}`);
    const [doomed, grown] = [earlier.slice(0, 3), earlier.slice(3, 5)];
    await Promise.all([
      ...fresh.map((name) => local.claim(name, { node, size: STEP }).then(() => wanted.set(name, 1))),
      ...doomed.map((name) => local.deleteClaim(name).then(() => wanted.delete(name))),
      ...grown.map((name) =>
        grow(name, STEP * (wanted.get(name) + 1)).then(() => wanted.set(name, wanted.get(name) + 1)),
      ),
    ]);
    await until(() => changes >= afterChanges, { intervalMs: 5 });
    await killing;
    watching.abort();
    // Claims that go while nobody is there to see it.
    for (const name of fresh.slice(0, 2)) await local.deleteClaim(name).then(() => wanted.delete(name));
    await Promise.all([
      victim !== "node" && restartController(),
      victim !== "controller" && local.addNode(node, classes, options).then((started) => (agent = started)),
    ]);

    for (const name of wanted.keys()) {
      const { volumeHandle } = (await local.untilBound(name)).spec.csi;
      expect(volumeHandle).toBe(handles.get(name) ?? volumeHandle);
      handles.set(name, volumeHandle);
    }
    const expected = [...wanted].map(([name, size]) => `${handles.get(name)} ${size}`).sort();
    const state = async () => ({
      pvs: (await ours(kinds.PersistentVolume))
        .map(({ spec }) => `${spec.csi.volumeHandle} ${bytesOf(spec.capacity.storage) / STEP}`)
        .sort(),
      objects: (await ours(local.logicalVolumes))
        .map(({ status }) => `${status?.volumeID} ${bytesOf(status?.currentSize) / STEP}`)
        .sort(),
      disk: Object.entries(await sizesOnDisk())
        .map(([id, bytes]) => `${id} ${bytes / STEP}`)
        .sort(),
    });
    await expect.poll(state).toEqual({ pvs: expected, objects: expected, disk: expected });
  }
  return async () => {
    await Promise.all([...wanted.keys()].map(local.deleteClaim));
    await expect.poll(sizesOnDisk).toEqual({});
    await agent.stop();
  };
}

test("deleting the whole CRD leaves every volume, and work goes on once it is back", async () => {
  await local.addNode("last");
  const volume = await volumeOn("last", "last");
  const before = ["last", "killed", "restored"].map((node) => local.onDisk(node));
  await local.kubectl("delete", "crd", `logicalvolumes.${local.names.driver}`);
  expect(["last", "killed", "restored"].map((node) => local.onDisk(node))).toEqual(before);

  const crd = logicalVolumeCrd(local.names.driver);
  await local.client.create(crd);
  await untilServed(local.context, crd);
  const next = await volumeOn("last", "next");
  expect(local.onDisk("last")).toEqual([volume.id, next.id].sort());
  await expect.poll(() => orphansOn("last")).toEqual([volume.id]);
});
