// A real file class. The API server and the node's cache of it are stand-ins, so that they can disagree.
import { mkdir, readdir, rename } from "node:fs/promises";
import { join } from "node:path";
import { describe, expect, test, vi } from "vitest";
import { localNames } from "../../src/api/local-names.ts";
import { VOLUME_ANNOTATION } from "../../src/api/logical-volume.ts";
import { StillErasing } from "../../src/local/devices/erase.ts";
import { reconcileVolume } from "../../src/local/node/reconcile.ts";
import { VOLUME_LABELS } from "../../src/local/protocol.ts";
import { createLogger } from "../../src/runtime/log.ts";
import { embedded, id, MIB, scratch, volume } from "./devices/support.ts";

const objectWith = (uid, annotations = {}) => ({
  metadata: { name: "pvc-1", uid, annotations },
  spec: { name: "pvc-1", nodeName: "a", size: MIB },
});

/** The volume is in the class `files`. With `later`, that is the default class by now. */
async function nodeWithVolume(get, { later = false } = {}) {
  const root = await scratch();
  const names = later ? ["files", "later"] : ["files"];
  for (const name of names) await mkdir(join(root, name));
  const entries = names.map((name) => ({
    ...{ name, default: name === names.at(-1), type: "file" },
    file: { directory: join(root, name), "size-gb": 1 },
  }));
  const directory = join(root, "files");
  const { manager } = await embedded({ "device-classes": entries });
  await manager.create(volume(1, 1, { deviceClass: "files" }));
  const context = {
    client: { get, patch: async () => {}, delete: async () => true },
    names: localNames("topolvm.io"),
    manager,
    objects: { indexed: () => [], note() {} },
    log: createLogger("error"),
    signal: new AbortController().signal,
  };
  return { directory, manager, context };
}

const marked = objectWith(id(1), { [VOLUME_ANNOTATION.reclaim]: id(1) });
test.each([
  ["still has it", async () => marked, 0],
  ["has withdrawn it", async () => objectWith(id(1)), 1],
  ["has lost the object", async () => undefined, 1],
  ["cannot be reached", () => Promise.reject(new Error("no route")), 1],
])("a cached reclaim mark destroys data only if the server agrees: it %s", async (_, get, left) => {
  const { directory, context } = await nodeWithVolume(get);
  await reconcileVolume(marked, context).catch((error) => expect(error.message).toBe("no route"));
  expect(await readdir(directory)).toHaveLength(left);
});

test.each([
  ["the controller's consent is tried again", {}, 0],
  ["a person's is not", { [VOLUME_ANNOTATION.reclaimOnce]: id(1) }, 1],
])("after a removal was refused, %s", async (_, once, left) => {
  const object = objectWith(id(1), { ...marked.metadata.annotations, ...once });
  const { directory, manager, context } = await nodeWithVolume(async () => object);
  context.client.patch = async (_resource, _target, type, patch) => {
    if (type === "json") object.status = patch[1].value;
  };
  vi.spyOn(manager, "remove").mockRejectedValueOnce(new Error("in use"));
  for (const _ of [1, 2]) await reconcileVolume(object, context);
  expect(await readdir(directory)).toHaveLength(left);
});

describe("a restored object without an id", () => {
  const itsPv = { spec: { csi: { driver: "topolvm.io", volumeHandle: id(1) } } };

  async function restored(options = undefined) {
    const object = objectWith(id(2));
    const server = { pv: undefined, others: [], pvReads: 0 };
    const { directory, manager, context } = await nodeWithVolume(async () => {
      server.pvReads++;
      return server.pv;
    }, options);
    context.objects.indexed = () => structuredClone([object, ...server.others]);
    context.client.patch = async (_resource, _target, type, patch) => {
      if (type === "json") object.status = patch[1].value;
    };
    const find = manager.find.bind(manager);
    return {
      object,
      server,
      reconcile: () => reconcileVolume(structuredClone(object), context),
      ids: async () => (await manager.refresh()).classes.flatMap(({ volumes }) => volumes.map((one) => one.id)).sort(),
      unplug: () => rename(directory, `${directory}.away`).then(() => manager.refresh()),
      plug: () => rename(`${directory}.away`, directory),
      whileReadingDisks(happen) {
        manager.find = (wanted) => find(wanted).finally(happen);
      },
    };
  }

  test.each([
    ["its data is an orphan", () => {}],
    ["it was saved before it had grown", ({ object }) => Object.assign(object.spec, { size: 8 * MIB })],
    ["its disk has only just come back", (node) => node.unplug().then(node.plug)],
    ["its disk comes back just too late", (node) => node.unplug().then(() => node.whileReadingDisks(node.plug))],
  ])("gets no empty volume if %s", async (_, prepare) => {
    const node = await restored();
    await prepare(node);
    expect(await node.reconcile()).toBe("retry");
    expect(await node.ids()).toEqual([id(1)]);
  });

  test("gets no empty volume in the default class while a former default cannot be read", async () => {
    const node = await restored({ later: true });
    await node.unplug();
    await node.reconcile();
    expect(node.object.status.message).toMatch(/device class files cannot be read/);
    expect(await node.ids()).toEqual([]);

    node.object.spec.deviceClass = "later";
    await node.reconcile();
    expect(await node.ids()).toEqual([id(2)]);
  });

  test("gets no empty volume if it is told its volume while the node reads its disks", async () => {
    const node = await restored();
    node.whileReadingDisks(() => Object.assign(node.object.metadata.annotations, { [VOLUME_ANNOTATION.id]: id(1) }));
    await node.reconcile();
    expect(await node.ids()).toEqual([id(1)]);
  });

  test("gets no empty volume once another object has adopted the orphan, until it is labelled as a new request", async () => {
    const node = await restored();
    await node.reconcile();
    node.server.others = [{ metadata: { name: "recovered", annotations: { [VOLUME_ANNOTATION.id]: id(1) } } }];
    await node.reconcile();
    await node.reconcile();
    expect(await node.ids()).toEqual([id(1)]);

    const [, key, value] = /set the label (\S+)=(\S+)$/.exec(node.object.status.message);
    node.object.metadata.labels = { [key]: value };
    await node.reconcile();
    expect(await node.ids()).toEqual([id(1), id(2)]);
  });

  test("can have a mistyped id corrected", async () => {
    const { object, ...node } = await restored();
    object.metadata.annotations[VOLUME_ANNOTATION.id] = id(9);
    await node.reconcile();
    expect(object.status.message).toContain(`${id(9)} is in none`);
    object.metadata.annotations[VOLUME_ANNOTATION.id] = id(1);
    await node.reconcile();
    expect(object.status).toMatchObject({ volumeID: id(1), currentSize: "4Mi" });
    expect(object.status.code).toBeUndefined();
  });

  test.each([
    ["TopoLVM", {}, "there"],
    ["TopoLVM", {}, "away"],
    ["Zea", VOLUME_LABELS, "there"],
    ["Zea", VOLUME_LABELS, "away"],
  ])("that %s made takes the id of its PersistentVolume (%#)", async (_, labels, disk) => {
    const node = await restored();
    node.object.metadata.labels = labels;
    node.server.pv = itsPv;
    if (disk === "away") await node.unplug();
    await node.reconcile();
    expect(node.object.status.volumeID).toBe(id(1));
  });

  test("is not looked for in a request of Zea's on a node whose volumes all have their objects", async () => {
    const node = await restored();
    node.object.metadata.labels = VOLUME_LABELS;
    node.server.others = [{ metadata: { name: "pvc-0", uid: id(1) } }];
    await node.reconcile();
    expect([node.object.status.volumeID, node.server.pvReads]).toEqual([id(2), 0]);
  });
});

test.each([
  ["Filesystem", id(1), true],
  ["Block", id(1), false],
  ["Filesystem", id(2), false],
])(
  "growth skips erasing only for a file system: %s on the PersistentVolume of %s",
  async (volumeMode, volumeHandle, isFilesystem) => {
    const { manager, context } = await nodeWithVolume(async () => ({ spec: { volumeMode, csi: { volumeHandle } } }));
    const [grow, statuses] = [vi.spyOn(manager, "grow").mockRejectedValue(StillErasing.at(1, 4)), []];
    context.client.patch = async (_resource, _target, _type, patch) => void statuses.push(patch[1].value);
    const object = objectWith(id(1), { [VOLUME_ANNOTATION.id]: id(1) });
    expect(await reconcileVolume({ ...object, spec: { ...object.spec, size: 8 * MIB } }, context)).toHaveProperty(
      "afterMs",
    );
    expect(grow).toHaveBeenCalledWith(id(1), 8 * MIB, { keptBytes: 4 * MIB, isFilesystem });
    expect(statuses).toMatchObject([{ currentSize: "4Mi", message: expect.stringContaining("25% done") }]);
    expect(statuses[0].code, "which the controller would take for a failure").toBeUndefined();
  },
);
