import { PassThrough, Writable } from "node:stream";
import { buffer } from "node:stream/consumers";
import { gunzipSync } from "node:zlib";
import { unpackTar } from "modern-tar";
import { expect, test } from "vitest";
import { writeArchive } from "../../src/diagnose/doctor/archive.ts";

const long = Array.from({ length: 2_001 }, (_, index) => ({ name: `größe-${index}` }));
const files = new Map<string, unknown>([
  ["long.json", long],
  ["empty.log", ""],
  ["short.json", [{ a: 1 }]],
]);

test("texts, short lists and long ones come out as they went in", async () => {
  const output = new PassThrough();
  const [packed] = await Promise.all([buffer(output), writeArchive(files, "top", output)]);
  const entries = await unpackTar(gunzipSync(packed));
  const texts = Object.fromEntries(
    entries.map(({ header, data }) => [header.name, Buffer.from(data ?? []).toString()]),
  );
  expect({ ...texts, "top/long.json": JSON.parse(texts["top/long.json"]) }).toEqual({
    "top/long.json": long,
    "top/empty.log": "",
    "top/short.json": '[\n  {\n    "a": 1\n  }\n]\n',
  });
});

test("a full disk fails it", async () => {
  const full = new Writable({ write: (_chunk, _encoding, done) => done(new Error("no space left")) });
  await expect(writeArchive(files, "top", full)).rejects.toThrow("no space left");
});
