// What commit 871a9b1 stored has to open whole in every later Zea. See the README beside the fixtures.
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { isError } from "../src/api/problem.ts";
import { validateManifest } from "../src/api/validate.ts";
import { unpack } from "../src/backup/format.ts";
import { objectsToRestore } from "../src/backup/prepare.ts";
import { output } from "../src/runtime/subprocess.ts";
import { embedded, id, MIB, scratch, volume } from "./local/devices/support.ts";

const fixture = (name: string) => join(import.meta.dirname, "fixtures/871a9b1", name);
const objects = readFileSync(fixture("objects.jsonl"), "utf8")
  .trim()
  .split("\n")
  .map((line) => JSON.parse(line));

test.each(["LinstorCluster", "LinstorSatelliteConfiguration", "LinstorSatellite", "LinstorNodeConnection"])(
  "a %s is valid, and the schema drops nothing of it",
  (kind) => {
    const stored = objects.filter((one) => one.kind === kind);
    expect(stored).not.toEqual([]);
    for (const one of stored) {
      const { object, problems } = validateManifest(one);
      expect(problems.filter(isError)).toEqual([]);
      expect(object).toMatchObject(one);
    }
  },
);

test("a backup gives back every object, and a restore leaves none out", async () => {
  const backup = await unpack(readFileSync(fixture("objects.zeabackup")));
  expect(backup.objects).toEqual(objects);
  const { first, tables, rows, rest } = objectsToRestore(backup);
  const titles = (list) => list.map(({ kind, metadata }) => `${kind}/${metadata.name}`).sort();
  expect(titles([...first, ...tables, ...rows, ...rest])).toEqual(titles(objects));
  const local = rest.filter(({ kind }) => kind === "LogicalVolume");
  expect(local.map(({ metadata }) => metadata.annotations["zea.piraeus.io/volume-id"])).toEqual([
    "handle-cache",
    "handle-legacy",
  ]);
});

test("a local volume and its snapshot are found, and keep their data when the volume grows", async () => {
  const directory = await scratch();
  await output("tar", ["-xzpf", fixture("file-class.tar.gz"), "--no-same-owner", "-C", directory]);
  const classes = [{ name: "files", default: true, type: "file", file: { directory, "size-gb": 1 } }];
  const { manager } = await embedded({ "device-classes": classes });
  expect(await manager.find(id(1))).toMatchObject({ deviceClass: "files", sizeBytes: 8 * MIB, readOnly: false });
  expect(await manager.find(id(2))).toMatchObject({ deviceClass: "files", sizeBytes: 4 * MIB, readOnly: true });

  await manager.grow(id(1), 12 * MIB);
  await manager.create(volume(3, 4, { source: { id: id(2), readOnly: false } }));
  const dataOf = (n: number) => readFileSync(join(directory, `${id(n)}.img`));
  const [grown, restored] = [Buffer.alloc(12 * MIB), Buffer.alloc(4 * MIB)];
  for (const data of [grown, restored]) data.write("first");
  grown.write("last", 8 * MIB - 4);
  expect([dataOf(1).equals(grown), dataOf(3).equals(restored)]).toEqual([true, true]);
});
