/** Real control plane, controller and nodes, on file classes. It uses the legacy name, as other files use the present one. */
import { randomUUID } from "node:crypto";
import { beforeAll, describe, expect, it } from "vitest";
import { summaryOf } from "../../src/api/claim-summary.ts";
import { dial } from "../../src/csi/client.ts";
import { Controller } from "../../src/csi/csi.generated.ts";
import { Status } from "../../src/csi/status.ts";
import { microTime } from "../../src/kube/leader.ts";
import { kinds } from "../../src/kube/resources.ts";
import { StillErasing } from "../../src/local/devices/erase.ts";
import { CONTENTS, installSnapshotKinds, SNAPSHOTS, shortcuts } from "./controller-support.ts";
import { GiB, until, useLocal } from "./support.ts";

const DRIVER = "topolvm.cybozu.com";
const TOPOLOGY = `topology.${DRIVER}/node`;
const FINALIZER = "external-provisioner.volume.kubernetes.io/finalizer";
const RECLAIM = "zea.piraeus.io/reclaim";
const BINDING = "zea.piraeus.io/binding";
const SELECTED = "volume.kubernetes.io/selected-node";
const { PersistentVolume: PV, PersistentVolumeClaim: PVC, Pod } = kinds;

const local = useLocal({ driver: DRIVER, scheduler: true });
const { read, patch, gone, remove, nodeOf, resize, bound, release, pod } = shortcuts(local);
const nodes = {};
let controller;

const startController = async () => (controller = await local.startController({ args: ["--leader-election=false"] }));
/** As where one lvmd.yaml serves unlike nodes, one class is on neither. */
const classesOf = (node) => [
  local.fileClass(node),
  local.fileClass(node, "other", 2),
  { name: "absent", type: "file", file: { directory: local.directoryOf(node, "absent"), "size-gb": 1 } },
];
const markOn = async (name) => (await read(local.logicalVolumes, name)).metadata.annotations[RECLAIM];
const said = (name, text) => expect.poll(() => local.eventsOn(name)).toMatch(text);
const recorded = (name) =>
  until(async () => {
    const { metadata, spec } = await read(PV, name);
    return metadata.annotations[BINDING] === `v1/${metadata.uid}/${spec.claimRef.uid}`;
  });
const idOf = (pv) => pv.spec.csi.volumeHandle;
const volumeFor = (claim) => until(() => read(local.logicalVolumes, `pvc-${claim.metadata.uid}`));
const statusOf = async (name) => (await local.readClaim(name)).status;
const writes = async () =>
  (await local.writesBy(local.accounts.controller.user)).filter(({ resource }) => resource !== "leases");

async function whileFrozen({ pid }, action) {
  process.kill(pid, "SIGSTOP");
  try {
    return await action();
  } finally {
    process.kill(pid, "SIGCONT");
  }
}

/** Once a later volume has come and gone, the controller and node `a` have seen all that happened before. */
async function letAllCatchUp() {
  await bound("later");
  await release("later");
}

/** Ends a retained volume through a PersistentVolume under Delete. */
async function reclaimAfterAll(pv) {
  const annotations = { "pv.kubernetes.io/provisioned-by": DRIVER };
  const spec = { ...pv.spec, persistentVolumeReclaimPolicy: "Retain" };
  await local.client.apply(
    { ...pv, metadata: { name: pv.metadata.name, annotations }, spec, status: undefined },
    { manager: "test" },
  );
  await recorded(pv.metadata.name);
  await patch(PV, pv.metadata.name, { spec: { persistentVolumeReclaimPolicy: "Delete" } });
  await gone(PV, pv.metadata.name);
  expect(local.onDisk(nodeOf(pv))).not.toContain(idOf(pv));
}

beforeAll(async () => {
  [nodes.a, nodes.b] = await Promise.all([
    local.addNode("a", classesOf("a")),
    local.addNode("b", classesOf("b")),
    startController(),
    local.storageClass("local", { parameters: { "csi.storage.k8s.io/fstype": "xfs" }, mountOptions: ["noatime"] }),
    local.storageClass("kept", { reclaimPolicy: "Retain" }),
    local.storageClass("now", { volumeBindingMode: "Immediate" }),
    local.storageClass("named", { parameters: { [`${DRIVER}/device-class`]: "files" } }),
    local.storageClass("other", { parameters: { [`${DRIVER}/device-class`]: "other" } }),
  ]);
  await until(async () => (await local.get("csistoragecapacities", "-A")).items.length === 8);
  // The controller looks at such a claim only after a while, so its test comes late.
  await local.claim("pinned");
  await pod("pinned", "pinned", { nodeName: "a" });
});

describe("provisioning", () => {
  it("makes the PersistentVolume that external-provisioner would, and takes it away again in few writes", async () => {
    const before = (await writes()).length;
    const pv = await bound("first", { size: "1Mi" });
    const { uid } = (await local.readClaim("first")).metadata;
    expect(pv.metadata).toMatchObject({
      name: `pvc-${uid}`,
      annotations: {
        "pv.kubernetes.io/provisioned-by": DRIVER,
        "volume.kubernetes.io/provisioner-deletion-secret-name": "",
        "volume.kubernetes.io/provisioner-deletion-secret-namespace": "",
      },
      finalizers: expect.arrayContaining([FINALIZER]),
    });
    const onNode = { key: TOPOLOGY, operator: "In", values: ["a"] };
    expect(pv.spec).toEqual({
      accessModes: ["ReadWriteOnce"],
      capacity: { storage: "300Mi" },
      claimRef: expect.objectContaining({ kind: "PersistentVolumeClaim", namespace: "default", name: "first", uid }),
      csi: {
        driver: DRIVER,
        fsType: "xfs",
        volumeHandle: (await read(local.logicalVolumes, pv.metadata.name)).metadata.uid,
        volumeAttributes: { "storage.kubernetes.io/csiProvisionerIdentity": expect.stringMatching(/^\d+-\d+-topolvm/) },
      },
      mountOptions: ["noatime"],
      nodeAffinity: { required: { nodeSelectorTerms: [{ matchExpressions: [onNode] }] } },
      persistentVolumeReclaimPolicy: "Delete",
      storageClassName: "local",
      volumeMode: "Filesystem",
    });
    expect(local.onDisk("a")).toEqual([idOf(pv)]);
    await said("first", /ProvisioningSucceeded/);
    await until(async () => summaryOf(await local.readClaim("first")));

    await release("first");
    expect(local.onDisk("a")).toEqual([]);
    const verbsOn = async ({ plural }) =>
      (await writes()).slice(before).flatMap(({ resource, verb }) => (resource === plural ? verb : []));
    await expect.poll(() => verbsOn(PV)).toEqual(["create", "patch", "delete", "patch"]);
    expect(await verbsOn(PVC), "its summary").toEqual(["patch"]);
  });

  it("tells the node what a volume is for, and a claim how far its volume is erased", async () => {
    const modeOf = async (name) =>
      (await read(local.logicalVolumes, name)).metadata.annotations["zea.piraeus.io/volume-mode"];
    expect(await modeOf((await bound("formatted")).metadata.name)).toBe("Filesystem");
    await whileFrozen(nodes.a, async () => {
      const { name } = (await volumeFor(await local.claim("erased", { node: "a", volumeMode: "Block" }))).metadata;
      expect(await modeOf(name)).toBe("Block");
      for (const percent of [10, 60]) {
        const status = { message: `node a is ${StillErasing.at(percent, 100).message}` };
        await local.client.patch(local.logicalVolumes, { name, subresource: "status" }, "merge", { status });
        await said("erased", new RegExp(`Erasing.* ${percent}% done`));
      }
    });
    await until(async () => (await statusOf("erased")).phase === "Bound");
    expect(await local.eventsOn("erased")).not.toContain("ProvisioningFailed");
    await Promise.all([release("formatted"), release("erased")]);
  });

  it("runs three of five pods of 3 GiB on a node of 10 GiB, and the others as space is freed or found", async () => {
    const names = ["c1", "c2", "c3", "c4", "c5"];
    const placed = async () =>
      (await Promise.all(names.map((name) => read(Pod, name)))).filter((one) => one?.spec.nodeName);
    const onA = { nodeSelector: { [TOPOLOGY]: "a" } };
    // With the controller held back, the scheduler selects the node for all five, by the same stale figure.
    await whileFrozen(controller, async () => {
      await Promise.all(names.map((name) => local.claim(name, { size: "3Gi" })));
      await Promise.all(names.map((name) => pod(name, name, onA)));
      for (const name of names) await until(async () => (await local.readClaim(name)).metadata.annotations[SELECTED]);
    });
    await expect.poll(async () => (await placed()).length).toBe(3);
    const running = (await placed()).map(({ metadata }) => metadata.name);
    const [moving, waiting] = names.filter((name) => !running.includes(name));
    for (const name of [moving, waiting]) await said(name, /ProvisioningFailed: .*(space|free)/);
    await said(waiting, /FailedScheduling: .*did not have enough free storage/);
    await expect.poll(async () => (await local.client.list(local.logicalVolumes)).length).toBe(3);
    expect(local.onDisk("a")).toHaveLength(3);

    await remove(Pod, moving);
    await pod(moving, moving);
    expect(nodeOf(await local.untilBound(moving))).toBe("b");
    await remove(Pod, running[0]);
    await release(running[0]);
    await until(async () => (await read(Pod, waiting)).spec.nodeName === "a");

    for (const name of names) await remove(Pod, name);
    await release(...names.filter((name) => name !== running[0]));
    expect([local.onDisk("a"), local.onDisk("b")]).toEqual([[], []]);
  });

  it("spreads Immediate claims, keeps to allowedTopologies, and serves a waiting claim once there is room", async () => {
    // The controller gets both at once.
    await whileFrozen(controller, async () => {
      for (const name of ["i1", "i2"]) await local.claim(name, { storageClassName: "now", size: "4Gi" });
      for (const name of ["i1", "i2"]) await said(name, /ExternalProvisioning/);
    });
    const pvs = [await local.untilBound("i1"), await local.untilBound("i2")];
    expect(pvs.map(nodeOf).sort()).toEqual(["a", "b"]);
    const [onA, onB] = nodeOf(pvs[0]) === "a" ? ["i1", "i2"] : ["i2", "i1"];
    await release(onA);

    const allowedTopologies = [{ matchLabelExpressions: [{ key: TOPOLOGY, values: ["b"] }] }];
    await local.claim("i3", { storageClassName: "only-b", size: "7Gi" });
    await local.storageClass("only-b", { volumeBindingMode: "Immediate", allowedTopologies });
    // Kubernetes itself would notice the new class only at its next round.
    await patch(PVC, "i3", { metadata: { labels: { look: "again" } } });
    await said("i3", /not enough space on node b: device class files has 6Gi free, and 7Gi is needed/);
    await release(onB);
    expect(nodeOf(await local.untilBound("i3"))).toBe("b");
    await release("i3");
  });

  it("says on the claim what the node or the controller refuses, and leaves populators' claims alone", async () => {
    await local.storageClass("odd", { parameters: { [`${DRIVER}/lvcreate-option-class`]: "raid9" } });
    await local.claim("odd", { node: "a", storageClassName: "odd" });
    await local.claim("shared", { node: "a", accessModes: ["ReadWriteMany"] });
    await local.claim("foreign", { node: "a", dataSourceRef: { apiGroup: "example.com", kind: "Image", name: "x" } });
    await said("odd", /ProvisioningFailed: node a cannot create the volume: .*lvcreate option class/);
    await said("shared", /ProvisioningFailed: .*cannot be ReadWriteMany/);
    await said("foreign", /waiting for the populator of Image/);
    await release("odd", "shared", "foreign");
    await expect.poll(() => local.client.list(local.logicalVolumes)).toEqual([]);
    expect(local.onDisk("a")).toEqual([]);
  });

  it("gives a volume that was asked of one node that node's affinity, whichever is selected by then", async () => {
    await whileFrozen(nodes.a, async () => {
      await volumeFor(await local.claim("moved", { node: "a" }));
      await controller.stop();
      await patch(PVC, "moved", { metadata: { annotations: { [SELECTED]: "b" } } });
      await startController();
    });
    const pv = await local.untilBound("moved");
    expect([nodeOf(pv), local.onDisk("a"), local.onDisk("b")]).toEqual(["a", [idOf(pv)], []]);
    await release("moved");
  });
});

describe("deleting", () => {
  it("leaks nothing of a claim that goes while its node is at work", async () => {
    const volume = await whileFrozen(nodes.a, async () => {
      const asked = await volumeFor(await local.claim("brief", { node: "a" }));
      await release("brief");
      return asked;
    });
    await gone(local.logicalVolumes, volume.metadata.name);
    expect(local.onDisk("a")).toEqual([]);
  });

  it("after a kill -9 removes the volume that never had a PersistentVolume, and keeps the retained one", async () => {
    const kept = await bound("kept", { storageClassName: "kept" });
    const halfway = await whileFrozen(nodes.a, async () => {
      const asked = await volumeFor(await local.claim("halfway", { node: "a" }));
      await controller.stop("SIGKILL");
      return asked;
    });
    await expect.poll(() => local.onDisk("a")).toContain(halfway.metadata.uid);
    await remove(PV, kept.metadata.name);
    await release("halfway", "kept");

    await startController();
    await gone(local.logicalVolumes, halfway.metadata.name);
    expect(local.onDisk("a")).toEqual([idOf(kept)]);
    await reclaimAfterAll(kept);
  });

  it("holds a PersistentVolume that is deleted before its claim, and reclaims it with the claim", async () => {
    const pv = await bound("early");
    await remove(PV, pv.metadata.name);
    await patch(PV, pv.metadata.name, { metadata: { finalizers: [FINALIZER] } });
    await letAllCatchUp();
    expect(local.onDisk("a")).toEqual([idOf(pv)]);
    await release("early");
    expect(local.onDisk("a")).toEqual([]);
  });

  it("calls a removal off when the policy becomes Retain before the node has acted", async () => {
    const pv = await bound("regret");
    const { name } = pv.metadata;
    await nodes.a.stop();
    await local.deleteClaim("regret");
    await until(() => markOn(name));
    await patch(PV, name, { spec: { persistentVolumeReclaimPolicy: "Retain" } });
    await said(name, /VolumeDeleteWithdrawn/);
    await expect.poll(async () => (await read(PV, name)).metadata.finalizers).not.toContain(FINALIZER);
    // A mark that was already on its way when the policy changed.
    await patch(local.logicalVolumes, name, { metadata: { annotations: { [RECLAIM]: idOf(pv) } } });
    await expect.poll(() => markOn(name)).toBeUndefined();

    nodes.a = await local.addNode("a", classesOf("a"));
    await letAllCatchUp();
    expect(local.onDisk("a")).toEqual([idOf(pv)]);
    await reclaimAfterAll(pv);
  });

  it("never reclaims through a hand-written PersistentVolume, nor from under one", async () => {
    const pv = await bound("twin");
    const claimRef = { namespace: "default", name: "nobody", uid: randomUUID() };
    await local.client.create({ ...pv, metadata: { name: "by-hand" }, spec: { ...pv.spec, claimRef } });
    await said("by-hand", /VolumeFailedDelete: the data stays, because .* did not provision/);
    await local.deleteClaim("twin");
    await said(pv.metadata.name, /VolumeFailedDelete: the data stays while PersistentVolume by-hand/);
    expect(local.onDisk("a")).toEqual([idOf(pv)]);
    await remove(PV, "by-hand");
    await gone(PV, pv.metadata.name);
    expect(local.onDisk("a")).toEqual([]);
  });

  it("keeps the volume of a restored claim, whose new UID makes its PersistentVolume look released", async () => {
    const pv = await bound("restored-claim");
    const { name } = pv.metadata;
    await patch(PV, name, { spec: { persistentVolumeReclaimPolicy: "Retain" } });
    await local.deleteClaim("restored-claim");
    await until(async () => (await read(PV, name)).status.phase === "Released");
    await local.claim("restored-claim", { volumeName: name });
    await letAllCatchUp();
    await patch(PV, name, { spec: { persistentVolumeReclaimPolicy: "Delete" } });
    await said(name, /the data stays while claim default\/restored-claim asks for this volume/);
    await patch(PV, name, { spec: { claimRef: { uid: null } } });
    await local.untilBound("restored-claim");
    await recorded(name);
    expect(local.onDisk("a")).toEqual([idOf(pv)]);
    await release("restored-claim");
  });

  it("keeps the data of a saved PersistentVolume that is applied again, until a new claim has had it", async () => {
    const { name } = (await bound("saved")).metadata;
    await recorded(name);
    const saved = await read(PV, name);
    const restore = () =>
      local.client.create({ ...saved, metadata: { ...saved.metadata, resourceVersion: undefined } });
    await patch(PV, name, { spec: { persistentVolumeReclaimPolicy: "Retain" } });
    await remove(PV, name);
    await release("saved");

    await restore();
    await said(name, /VolumeFailedDelete: the data stays, because this object was never seen bound/);
    await remove(PV, name);
    await gone(PV, name);
    await controller.stop();
    await restore();
    await until(async () => (await read(PV, name)).status.phase === "Released");
    await startController();
    await letAllCatchUp();
    expect([local.onDisk("a"), await markOn(name)]).toEqual([[idOf(saved)], undefined]);

    await patch(PV, name, { spec: { claimRef: { uid: null } } });
    await bound("saved", { volumeName: name, node: undefined });
    await recorded(name);
    await release("saved");
    expect(local.onDisk("a")).toEqual([]);
  });

  it("keeps the data of a bound volume whose claimRef is overwritten with an earlier one", async () => {
    const { metadata, spec } = await bound("present");
    await recorded(metadata.name);
    await patch(PV, metadata.name, { spec: { claimRef: { name: "earlier", uid: randomUUID() } } });
    await said(metadata.name, /never seen bound/);
    expect(local.onDisk("a")).toEqual([spec.csi.volumeHandle]);
    await patch(PV, metadata.name, { spec: { claimRef: spec.claimRef } });
    await release("present");
    expect(local.onDisk("a")).toEqual([]);
  });

  it("finishes removals that it did not see end, although the node lacks one of its classes", async () => {
    const { name } = (await bound("unseen")).metadata;
    // As TopoLVM made it.
    await patch(PV, name, { metadata: { annotations: { "zea.piraeus.io/device-class": null } } });
    await nodes.a.stop();
    const unmade = (await volumeFor(await local.claim("unmade", { node: "a" }))).metadata.name;
    await Promise.all(["unseen", "unmade"].map(local.deleteClaim));
    await until(async () => (await markOn(name)) && (await markOn(unmade)));
    await controller.stop("SIGKILL");
    nodes.a = await local.addNode("a", classesOf("a"));
    for (const one of [name, unmade]) await gone(local.logicalVolumes, one);
    await startController();
    await gone(PV, name);
    expect([local.onDisk("a"), await local.client.list(local.logicalVolumes)]).toEqual([[], []]);
  });

  it("grows and reclaims a volume as an old TopoLVM left it, and frees its claim of obsolete finalizers", async () => {
    const name = `pvc-${randomUUID()}`;
    await local.client.create({
      apiVersion: `${DRIVER}/v1`,
      kind: "LogicalVolume",
      metadata: { name, finalizers: [`${DRIVER}/logicalvolume`] },
      spec: { name, nodeName: "b", size: "1Gi" },
    });
    const status = async () => (await read(local.logicalVolumes, name)).status;
    // It could be a restored object with its data in the absent class, so it names a class until it has its volume.
    await expect.poll(async () => (await status())?.message).toMatch(/absent cannot be read.*set spec\.deviceClass$/);
    await patch(local.logicalVolumes, name, { spec: { deviceClass: "files" } });
    const volumeHandle = await until(async () => (await status()).volumeID);
    await patch(local.logicalVolumes, name, { spec: { deviceClass: null } });
    await local.client.create({
      apiVersion: "v1",
      kind: "PersistentVolume",
      metadata: { name, annotations: { "pv.kubernetes.io/provisioned-by": DRIVER } },
      spec: {
        accessModes: ["ReadWriteOnce"],
        capacity: { storage: "1Gi" },
        csi: { driver: DRIVER, volumeHandle, fsType: "xfs" },
        nodeAffinity: {
          required: { nodeSelectorTerms: [{ matchExpressions: [{ key: TOPOLOGY, operator: "In", values: ["b"] }] }] },
        },
        persistentVolumeReclaimPolicy: "Delete",
        storageClassName: "local",
      },
    });
    await bound("old", { node: undefined, volumeName: name });
    await expect.poll(async () => (await read(PV, name)).metadata.finalizers).toContain(FINALIZER);
    await patch(PVC, "old", { metadata: { finalizers: ["topolvm.cybozu.com/pvc", "topolvm.io/pvc"] } });
    await resize("old", "2Gi");
    await expect.poll(async () => (await read(PV, name)).spec.capacity.storage).toBe("2Gi");
    await release("old");
    expect(local.onDisk("b")).toEqual([]);
  });
});

describe("growing", () => {
  it("hands a file system to the kubelet, and prompts only the pods that use it", async () => {
    const { metadata } = await bound("fs");
    for (const [name, claim] of [
      ["user", "fs"],
      ["bystander", "none"],
    ]) {
      await pod(name, claim, { nodeName: "a" });
      await patch(Pod, name, { status: { phase: "Running" } }, "status");
    }
    const promptOn = async (name) =>
      (await read(Pod, name)).metadata.annotations?.["topolvm.io/last-resizefs-requested-at"];
    await resize("fs", "2Gi");
    await until(() => promptOn("user"));
    expect(await statusOf("fs")).toMatchObject({
      capacity: { storage: "1Gi" },
      allocatedResources: { storage: "2Gi" },
      allocatedResourceStatuses: { storage: "NodeResizePending" },
      conditions: [{ type: "Resizing" }, { type: "FileSystemResizePending", status: "True" }],
    });
    const before = async () =>
      (await read(PV, metadata.name)).metadata.annotations["volume.alpha.kubernetes.io/pre-resize-capacity"];
    expect([(await read(PV, metadata.name)).spec.capacity.storage, await before()]).toEqual(["2Gi", "1Gi"]);

    // What a kubelet writes when it has grown the file system.
    await patch(
      PVC,
      "fs",
      { status: { capacity: { storage: "2Gi" }, allocatedResourceStatuses: null, conditions: null } },
      "status",
    );
    await expect.poll(before).toBeUndefined();
    expect(await promptOn("bystander")).toBeUndefined();
    for (const name of ["user", "bystander"]) await remove(Pod, name);
    await release("fs");
  });

  it("finishes a block volume by itself, after a lowered request or once space is freed", async () => {
    const stage = async () => (await statusOf("raw")).allocatedResourceStatuses?.storage;
    await bound("raw", { volumeMode: "Block" });
    await bound("ballast", { size: "6Gi" });
    await resize("raw", "1Ti");
    await expect.poll(stage).toBe("ControllerResizeInfeasible");
    expect((await statusOf("raw")).conditions.at(-1).message).toMatch(/not enough space on node a/);
    await resize("raw", "2Gi");
    await expect.poll(async () => (await statusOf("raw")).capacity.storage).toBe("2Gi");
    const { status, metadata } = await local.readClaim("raw");
    expect([status.conditions, await stage()]).toEqual([undefined, undefined]);
    expect(metadata.annotations["volume.kubernetes.io/node-expansion-not-required"]).toBe("true");

    await resize("raw", "8Gi");
    await expect.poll(stage).toBe("ControllerResizeInfeasible");
    await release("ballast");
    await expect.poll(async () => (await statusOf("raw")).capacity.storage).toBe("8Gi");
    await release("raw");
  });
});

describe("copies", () => {
  const dataSource = { kind: "PersistentVolumeClaim", name: "source" };

  it("clones on the source's node, takes the pod there, and keeps the source until then", async () => {
    const source = await bound("source", { node: "b" });
    await local.claim("small", { node: "b", dataSource, size: "512Mi" });
    await local.claim("elsewhere", { node: "b", dataSource, storageClassName: "other" });
    await local.claim("as-block", { node: "b", dataSource, volumeMode: "Block" });
    await said("small", /ask for at least 1Gi/);
    await said("elsewhere", /in device class "files", and cannot be copied to "other"/);
    await said("as-block", /has the volumeMode Filesystem/);
    await release("small", "elsewhere", "as-block");

    await whileFrozen(nodes.b, async () => {
      const claim = await local.claim("clone", { dataSource, storageClassName: "named", size: "2Gi" });
      const preference = { matchExpressions: [{ key: TOPOLOGY, operator: "In", values: ["a"] }] };
      const nodeAffinity = { preferredDuringSchedulingIgnoredDuringExecution: [{ weight: 100, preference }] };
      await pod("clone", "clone", { affinity: { nodeAffinity } });
      expect((await volumeFor(claim)).spec).toMatchObject({
        nodeName: "b",
        source: source.metadata.name,
        accessType: "rw",
      });
      await local.deleteClaim("source");
      await said("source", /stays until its clone clone/);
    });
    const clone = await local.untilBound("clone");
    await until(async () => (await read(Pod, "clone")).spec.nodeName === "b");
    await gone(PV, source.metadata.name);
    expect([clone.spec.capacity.storage, local.onDisk("b")]).toEqual(["2Gi", [idOf(clone)]]);
    await remove(Pod, "clone");
    await release("clone");
  });

  it("restores a snapshot that was taken through the socket, once it is ready and the mode may change", async () => {
    await installSnapshotKinds(local);
    const source = await bound("source", { node: "b" });
    const csi = dial(controller.socket, Controller);
    const { snapshotId } = (await csi.createSnapshot({ name: "snapshot-1", sourceVolumeId: idOf(source) })).snapshot;
    await release("source");
    const { apiVersion } = SNAPSHOTS;
    const where = { name: "nightly", namespace: "default" };
    const { metadata } = await local.client.create({ apiVersion, kind: SNAPSHOTS.kind, metadata: where });
    await local.client.create({
      apiVersion,
      kind: CONTENTS.kind,
      metadata: { name: "content" },
      spec: { driver: DRIVER, sourceVolumeMode: "Filesystem", volumeSnapshotRef: { ...where, uid: metadata.uid } },
      status: { snapshotHandle: snapshotId },
    });
    const from = { apiGroup: "snapshot.storage.k8s.io", kind: "VolumeSnapshot", name: "nightly" };
    const claim = await local.claim("restored", { storageClassName: "now", volumeMode: "Block", dataSource: from });
    await said("restored", /nightly is not ready yet/);
    await patch(SNAPSHOTS, "nightly", { status: { readyToUse: true, boundVolumeSnapshotContentName: "content" } });
    await said("restored", /is of a Filesystem volume/);

    await whileFrozen(nodes.b, async () => {
      const annotations = { "snapshot.storage.kubernetes.io/allow-volume-mode-change": "true" };
      await patch(CONTENTS, "content", { metadata: { annotations } });
      await volumeFor(claim);
      await remove(SNAPSHOTS, "nightly");
      expect((await read(SNAPSHOTS, "nightly")).metadata.finalizers).toEqual([
        "provisioner.storage.kubernetes.io/volumesnapshot-as-source-protection",
      ]);
    });
    expect(nodeOf(await local.untilBound("restored"))).toBe("b");
    await gone(SNAPSHOTS, "nightly");
    await expect(csi.deleteVolume({ volumeId: snapshotId })).rejects.toMatchObject({ code: Status.invalidArgument });
    await csi.deleteSnapshot({ snapshotId });
    csi.close();
    await release("restored");
    expect(local.onDisk("b")).toEqual([]);
  });

  it("restores and deletes a snapshot that has lost its LogicalVolume, and never takes a volume for one", async () => {
    const source = await bound("source", { node: "b" });
    const csi = dial(controller.socket, Controller);
    const { snapshotId } = (await csi.createSnapshot({ name: "snapshot-2", sourceVolumeId: idOf(source) })).snapshot;
    async function lose(name, id) {
      await remove(local.logicalVolumes, name);
      await gone(local.logicalVolumes, name);
      await until(async () => (await read(kinds.Node, "b")).metadata.annotations[local.names.report].includes(id));
      await letAllCatchUp();
    }
    await lose(source.metadata.name, idOf(source));
    await csi.deleteSnapshot({ snapshotId: idOf(source) });
    expect(local.onDisk("b")).toContain(idOf(source));
    await release("source");

    await lose("snapshot-2", snapshotId);
    const where = { name: "weekly", namespace: "default" };
    const status = { readyToUse: true, boundVolumeSnapshotContentName: "content" };
    const { apiVersion, kind } = SNAPSHOTS;
    const { uid } = (await local.client.create({ apiVersion, kind, metadata: where, status })).metadata;
    await patch(CONTENTS, "content", {
      spec: { volumeSnapshotRef: { ...where, uid } },
      status: { snapshotHandle: snapshotId },
    });
    const from = { apiGroup: "snapshot.storage.k8s.io", kind, name: "weekly" };
    expect(nodeOf(await bound("again", { storageClassName: "now", node: undefined, dataSource: from }))).toBe("b");
    await release("again");

    await lose(snapshotId, snapshotId);
    await nodes.b.stop("SIGTERM");
    await letAllCatchUp();
    await expect(csi.deleteSnapshot({ snapshotId })).rejects.toThrow("may be on node b");
    nodes.b = await local.addNode("b", classesOf("b"));
    await letAllCatchUp();
    await csi.deleteSnapshot({ snapshotId });
    csi.close();
    expect(local.onDisk("b")).toEqual([]);
  });
});

describe("the program", () => {
  it("answers CSI calls idempotently, with the node that the volume is really on", async () => {
    const csi = dial(controller.socket, Controller);
    const on = (node) => ({ segments: { [TOPOLOGY]: node } });
    const create = (node, bytes, mode = 1) =>
      csi.createVolume({
        name: "Any name_at all",
        capacityRange: { requiredBytes: BigInt(bytes) },
        volumeCapabilities: [{ accessType: { case: "block", value: {} }, accessMode: { mode } }],
        accessibilityRequirements: { preferred: [on(node)] },
      });
    const { volume } = await create("a", GiB);
    expect((await create("b", GiB)).volume).toMatchObject({ volumeId: volume.volumeId, accessibleTopology: [on("a")] });
    await expect(create("a", 2 * GiB)).rejects.toMatchObject({ code: Status.alreadyExists });
    await expect(create("a", GiB, 5)).rejects.toMatchObject({ code: Status.invalidArgument });
    const { volumeId } = volume;
    await csi.controllerExpandVolume({ volumeId, capacityRange: { requiredBytes: BigInt(3 * GiB) } });
    await expect
      .poll(async () => (await csi.getCapacity({ accessibleTopology: on("a") })).availableCapacity)
      .toBe(BigInt(7 * GiB));
    await csi.deleteVolume({ volumeId });
    await csi.deleteVolume({ volumeId });
    csi.close();
    expect(local.onDisk("a")).toEqual([]);
  });

  it("tells a claim that its pod passes the scheduler by", () =>
    said("pinned", /PodBypassesScheduler: pod pinned sets spec.nodeName/));

  it("writes nothing at a restart, and hands over to a standby that has served the socket all along", async () => {
    const { metadata } = await bound("steady");
    await remove(Pod, "pinned");
    await until(
      async () => (await read(local.logicalVolumes, metadata.name)).metadata.annotations["zea.piraeus.io/volume-id"],
    );
    await controller.stop("SIGTERM");
    const start = () => local.startController({ args: ["--enable-webhooks", "--cert-dir=/certs", "-v=1"] });
    const leads = async ({ metricsUrl }) =>
      /^zea_local_controller_leader 1/m.test(await (await fetch(metricsUrl)).text());
    // A summary names its writer's Lease, and the controller so far had none.
    const first = await start();
    const lacksLease = (claim) => claim.status.phase === "Bound" && summaryOf(claim) && !summaryOf(claim).lease;
    await until(
      async () => summaryOf(await local.readClaim("steady"))?.lease && !(await local.client.list(PVC)).some(lacksLease),
    );
    await first.stop("SIGTERM");
    const before = (await writes()).length;
    const leader = await start();
    await until(() => leads(leader));
    controller = await start();
    const csi = dial(controller.socket, Controller);
    expect((await csi.getCapacity({})).availableCapacity).toBe(BigInt(19 * GiB));
    csi.close();
    expect([await leads(controller), leader.log()]).toEqual([
      false,
      expect.stringMatching("webhook flags are ignored"),
    ]);
    expect((await writes()).slice(before).filter(({ resource }) => resource !== "csistoragecapacities")).toEqual([]);
    expect(await leader.stop("SIGTERM")).toBe(0);
    await release("steady");
  });

  it("stands back while TopoLVM's provisioner holds its Lease, and says so", async () => {
    const spec = {
      holderIdentity: "topolvm-controller-0",
      leaseDurationSeconds: 3_600,
      renewTime: microTime(new Date()),
    };
    const metadata = { name: "topolvm-cybozu-com", namespace: "default" };
    await local.client.create({ apiVersion: kinds.Lease.apiVersion, kind: "Lease", metadata, spec });
    await expect
      .poll(() => controller.log())
      .toMatch(/waiting: TopoLVM's controller holds the Lease default\/topolvm-cybozu-com/);
    await local.claim("patient", { node: "a" });
    await said("patient", /ExternalProvisioning/);
    const ready = await fetch(`${controller.healthUrl}/readyz`);
    expect([ready.status, await ready.text()]).toEqual([503, expect.stringMatching("scale its Deployment to 0")]);
    expect(await local.client.list(local.logicalVolumes)).toEqual([]);

    await patch(kinds.Lease, metadata.name, { spec: { leaseDurationSeconds: 1 } });
    expect(nodeOf(await local.untilBound("patient"))).toBe("a");
  });
});
