// A real file class. The API server and the node's cache of it are stand-ins, so that they can disagree.
import { mkdir, readdir, rename } from "node:fs/promises";
import { join } from "node:path";
import { expect, test } from "vitest";
import { localNames } from "../../src/api/local-names.ts";
import { VOLUME_ANNOTATION } from "../../src/api/logical-volume.ts";
import { tend } from "../../src/local/volumes/tend.ts";
import { createLogger } from "../../src/runtime/log.ts";
import { embedded, id, MIB, scratch, volume } from "./devices/support.ts";

const objectWith = (uid, annotations = {}) => ({
  metadata: { name: "pvc-1", uid, annotations },
  spec: { name: "pvc-1", nodeName: "a", size: MIB },
});

async function nodeWithVolume(get) {
  const directory = join(await scratch(), "files");
  await mkdir(directory);
  const entry = { name: "files", default: true, type: "file", file: { directory, "size-gb": 1 } };
  const { manager } = await embedded({ "device-classes": [entry] });
  await manager.create(volume(1, 1));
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
  await tend(marked, context).catch((error) => expect(error.message).toBe("no route"));
  expect(await readdir(directory)).toHaveLength(left);
});

test("a restored object gets no empty volume from a disk that has only just come back", async () => {
  const { directory, manager, context } = await nodeWithVolume(async () => undefined);
  await rename(directory, `${directory}.away`);
  await manager.refresh();
  await rename(`${directory}.away`, directory);
  expect(await tend(objectWith(id(2)), context)).toBe("retry");
  expect(await readdir(directory)).toEqual([`${id(1)}.img`]);
});

test.each([MIB, 2 * MIB])("nor if it is told its volume while the node looks at its disks (size %i)", async (size) => {
  const { directory, context } = await nodeWithVolume(async () => undefined);
  const before = objectWith(id(2));
  before.spec.size = size;
  context.objects.indexed = () => [objectWith(id(2), { [VOLUME_ANNOTATION.id]: id(1) })];
  await tend(before, context);
  expect(await readdir(directory)).toEqual([`${id(1)}.img`]);
});
