import { execFileSync } from "node:child_process";
import { mkdtempSync, readdirSync, readFileSync, rmSync, statSync, truncateSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { gzipSync } from "node:zlib";
import { Encrypter } from "age-encryption";
import fc from "fast-check";
import { afterAll, describe, expect, test } from "vitest";
import { catalog, retention } from "../../src/backup/catalog.ts";
import { directoryStore } from "../../src/backup/directory.ts";
import { fileNameOf, inspect, LIMITS, PackedObjects, pack, sha256, unpack } from "../../src/backup/format.ts";
import { objectsToRestore } from "../../src/backup/prepare.ts";
import { bucketUrl } from "../../src/backup/s3.ts";
import { decrypterOf, encrypterOf } from "../../src/cli/backup/keys.ts";
import { placeAt } from "../../src/cli/backup/places.ts";
import { zea } from "../support/programs.ts";
import { about, object, row, rows } from "./state.ts";

const seeded = { seed: 7, numRuns: 200 };
const fixture = (name) => join(import.meta.dirname, "../fixtures/backup", name);
const folder = mkdtempSync(join(tmpdir(), "zea format "));
afterAll(() => rmSync(folder, { recursive: true }));
const save = (name, content) => {
  writeFileSync(join(folder, name), content);
  return join(folder, name);
};
/** A file with a right checksum, whatever is in it. */
const handMade = (header, payload) => {
  const rest = Buffer.concat([
    Buffer.from(`${JSON.stringify({ ...about(), encrypted: false, ...header })}\n`),
    payload,
  ]);
  return Buffer.concat([Buffer.from(`zea-backup 1 ${sha256(rest)}\n`), rest]);
};

// These files are never made again: they stand for the backups that users have.
describe("backups of format 1", () => {
  test.each(["plain", "encrypted"])("the %s one opens, and can be restored", async (name) => {
    const key = await decrypterOf({ identityFile: fixture("key.txt") });
    const backup = await unpack(readFileSync(fixture(`v1-${name}.zeabackup`)), key);
    expect(backup.header.counts).toEqual({ databaseRows: 7, linstorVolumes: 1, localVolumes: 2, persistentVolumes: 3 });
    const { first, tables, rows, rest } = objectsToRestore(backup);
    expect([first, tables, rows, rest].map(({ length }) => length)).toEqual(
      name === "plain" ? [4, 6, 6, 13] : [5, 6, 7, 13],
    );
    expect(rows.find(({ spec }) => spec.peer_slots).spec.secret).toMatch(/^[\w+/]{20}$/);
  });

  test("`zea backup verify` needs no cluster, and says how far it got", async () => {
    const verify = (...more) =>
      zea(["backup", "verify", "--from", fixture("v1-encrypted.zeabackup"), ...more], { env: {} });
    expect(await verify()).toMatchObject({ code: 0, stdout: expect.stringContaining("to see that your key opens it") });
    expect((await verify("--identity-file", fixture("key.txt"))).stdout).toContain("31 objects can be read");
    const wrong = await verify("--passphrase-file", save("wrong", "guess"));
    expect(wrong).toMatchObject({
      code: 1,
      stderr: expect.stringContaining("v1-encrypted.zeabackup: the given key does not open it"),
    });
  });
});

test("any content comes back as it went in", () =>
  fc.assert(
    fc.asyncProperty(fc.array(fc.jsonValue(), { maxLength: 4 }), async (values) => {
      const objects = values.map((spec) => row("Files", "a", spec));
      expect(JSON.stringify((await unpack(await pack(about(), objects))).objects)).toBe(JSON.stringify(objects));
    }),
    seeded,
  ));

test("rows that were compressed as they came are read like any others, by gunzip too", async () => {
  const many = Array.from({ length: 2_000 }, (_, at) => row("Files", `row-${at}`, { text: "ä".repeat(300) }));
  const packed = new PackedObjects();
  for (const one of many) packed.add(one);
  const file = await pack(about(), [...rows, packed, new PackedObjects()]);
  expect(packed.members().length).toBeGreaterThan(2);
  expect((await unpack(file)).objects).toEqual([...rows, ...many]);
  const text = execFileSync("gunzip", { input: inspect(file).payload, encoding: "utf8", maxBuffer: 2 ** 24 });
  expect(
    text
      .trimEnd()
      .split("\n")
      .map((line) => JSON.parse(line)),
  ).toEqual([...rows, ...many]);
});

test("no cut and no changed byte goes unnoticed", async () => {
  const file = await pack(about(), rows);
  for (let at = 0; at < file.length; at++) {
    const changed = Buffer.from(file);
    changed[at] ^= 1 << (at % 8);
    for (const damaged of [file.subarray(0, at), changed])
      expect(() => inspect(damaged)).toThrow(/checksum|not a backup|format/);
  }
});

test("a newer format is refused as that, and fields that a later Zea adds are passed over", async () => {
  expect(() => inspect(Buffer.from("zea-backup 2 anything"))).toThrow(
    "it has format 2, and this Zea reads up to 1; use a newer Zea",
  );
  expect((await unpack(await pack(about({ later: true }), rows))).objects).toEqual(rows);
});

test.each([
  ["more than it declares", { objects: 1, unpackedBytes: 100 }, "does not unpack to the size"],
  ["too much", { objects: 1, unpackedBytes: LIMITS.unpacked + 1 }, "more than 512 MiB"],
  ["too many objects", { objects: LIMITS.objects + 1, unpackedBytes: 1 }, "more than 1000000 objects"],
  ["one huge object", { objects: 1, unpackedBytes: LIMITS.line + 1 }, "object 1 is larger than 8 MiB"],
])("a small file that unpacks to %s is refused", async (_, header, message) => {
  await expect(unpack(handMade(header, gzipSync(Buffer.alloc(LIMITS.line + 1))))).rejects.toThrow(message);
});

test("a backup cannot bring objects of other kinds", async () => {
  const file = await pack(about(), [object("rbac.authorization.k8s.io/v1", "ClusterRoleBinding", "admin")]);
  await expect(unpack(file)).rejects.toThrow("ClusterRoleBinding admin, which has no place");
});

test("a directory lists only whole backups as good, and keeps them to their owner", async () => {
  const path = join(folder, "new", "place");
  const [store, file] = [directoryStore(path), await pack(about(), rows)];
  await store.write("a.zeabackup", file);
  await expect(store.write("a.zeabackup", Buffer.from("other"))).rejects.toThrow("never overwritten");
  expect([readdirSync(path), statSync(join(path, "a.zeabackup")).mode & 0o777]).toEqual([["a.zeabackup"], 0o600]);
  const others = {
    "b.zeabackup": file.subarray(0, -1),
    "c.zeabackup": "zea-backup 2 x",
    "d.zeabackup": "",
    ".zea-1.partial": file,
  };
  for (const [name, content] of Object.entries(others)) writeFileSync(join(path, name), content);
  truncateSync(join(path, "d.zeabackup"), LIMITS.file + 1);
  expect(await catalog(store)).toMatchObject([
    { state: "good" },
    { state: "bad" },
    { state: "newer" },
    { state: "bad", problem: expect.stringContaining("larger than 256 MiB") },
  ]);
});

test("a backup from before `incomplete` is known by its warning", async () => {
  const warnings = ["LINSTOR'S DATABASE IS NOT IN THIS BACKUP: it is with the external controller."];
  const file = save("old.zeabackup", await pack(about({ warnings }), rows));
  expect((await zea(["backup", "list", "--from", file])).stdout).toMatch(/INCOMPLETE.*database is not in it/);
});

describe("retention", () => {
  const on = (day, more, counts) =>
    about({ createdAt: new Date(Date.UTC(2026, 0, day)).toISOString(), ...more }, counts);
  const good = (header) => ({ name: fileNameOf(header), state: "good", header });

  test("it leaves the new backup and enough good ones, and touches only this cluster's", () => {
    const kind = fc.constantFrom("ours", "damaged", "foreign", "renamed");
    const property = fc.property(
      fc.array(fc.tuple(kind, fc.nat(20))),
      fc.integer({ min: 1, max: 5 }),
      (files, keep) => {
        const entries = files.map(([kind, day]) => ({
          ...good(on(day, kind === "foreign" ? { cluster: "11111111-2222-4222-8222-222222222222" } : {})),
          ...(kind === "damaged" && { state: "bad" }),
          ...(kind === "renamed" && { name: "mine.zeabackup" }),
          kind,
        }));
        // Its clock may be behind the others'.
        const latest = on(10);
        const { remove } = retention([...entries, good(latest)], latest, keep);
        const ours = entries.filter(({ kind }) => kind === "ours");
        const left = ours.filter((one) => !remove.includes(one));
        expect(ours).toEqual(expect.arrayContaining(remove));
        expect(left).toHaveLength(Math.min(ours.length, keep - 1));
        for (const gone of remove)
          expect(left.filter(({ header }) => header.createdAt < gone.header.createdAt)).toEqual([]);
      },
    );
    fc.assert(property, seeded);
  });

  test("incomplete backups are rotated, and never push out the last good one", () => {
    const incomplete = (day) => on(day, { incomplete: [{ reason: "NoDatabase", message: "" }] });
    const [first, ...rest] = [good(on(1)), ...[2, 3].map((day) => ({ ...good(incomplete(day)), state: "incomplete" }))];
    expect(retention([first, ...rest], incomplete(4), 1).remove).toEqual(rest.toReversed());
    expect(retention([first, ...rest], on(4), 2).remove).toEqual(rest.toReversed());
  });

  test.each([
    ["a new database", { linstor: { id: "linstor-2" } }, {}],
    ["no database", { linstor: {} }, {}],
    ["no local volumes", {}, { localVolumes: 0 }],
    ["few PersistentVolumes", {}, { persistentVolumes: 9 }],
    ["no LINSTOR volumes", {}, { linstorVolumes: 0 }],
  ])("weeks of backups with %s do not push out those from before", (_, more, counts) => {
    const before = [1, 2, 3].map((day) => good(on(day)));
    let entries = before;
    for (let day = 4; day < 30; day++) {
      const latest = on(day, more, counts);
      const { remove } = retention(entries, latest, 3);
      entries = [...entries.filter((one) => !remove.includes(one)), good(latest)];
    }
    expect(entries).toHaveLength(6);
    expect(entries.slice(0, 3)).toEqual(before);
  });

  test.each([
    ["its Secret is deleted", true],
    ["the schedule loses its key", false],
  ])("the last backup with the passphrase stays after %s", (_, encrypted) => {
    const before = [1, 2, 3].map((day) => good(on(day, { encrypted: true })));
    let entries = before;
    for (let day = 4; day < 30; day++) {
      const latest = on(day, { encrypted, secretsLeftOut: ["storage/passphrase"] });
      const { remove } = retention(entries, latest, 3);
      entries = [...entries.filter((one) => !remove.includes(one)), good(latest)];
    }
    expect([entries.length, entries[0]]).toEqual([4, before[2]]);
    expect(retention(entries, on(30, { encrypted: true }), 3).remove).toContain(before[2]);
  });
});

describe("keys", () => {
  test.each(["open sesame", "open sesame\n", "\ufeffopen sesame\r\n\r\n"])(
    "the passphrase file %j opens the same backup",
    async (text) => {
      const quick = new Encrypter();
      quick.setPassphrase("open sesame");
      quick.setScryptWorkFactor(4);
      const key = await decrypterOf({ passphraseFile: save("passphrase", text) });
      expect((await unpack(await pack(about(), rows, quick), key)).objects).toEqual(rows);
    },
  );

  test("an empty passphrase is refused, and a private key in the wrong place is not repeated", async () => {
    await expect(encrypterOf({ passphraseFile: save("empty", "\n") })).rejects.toThrow(
      "write the passphrase as its only line",
    );
    for (const attempt of [
      encrypterOf({ recipient: ["AGE-SECRET-KEY-1XYZ"] }),
      decrypterOf({ identityFile: save("id", "AGE-SECRET-KEY-1XYZ") }),
    ])
      await expect(attempt).rejects.toThrow(/^(?!.*XYZ).*start/);
  });
});

describe("places", () => {
  const env = { AWS_ACCESS_KEY_ID: "a", AWS_SECRET_ACCESS_KEY: "b" };

  test.each([
    ["s3://bucket/a", {}, "set AWS_ACCESS_KEY_ID"],
    ["s3://bucket/a/../b", env, "cannot hold"],
    ["s3://key:secret@bucket", env, "write s3://BUCKET/PREFIX"],
    ["https://127.0.0.1/bucket", env, "--s3-endpoint"],
    ["s3://bucket", { ...env, AWS_ENDPOINT_URL: "localhost:9000" }, "https://HOST"],
    ["s3://bucket", { ...env, AWS_REGION: "a/b" }, "is not a region"],
  ])("%s with %j is refused before any request", async (text, variables, message) => {
    await expect(placeAt(text, {}, variables)).rejects.toThrow(message);
  });

  test("Amazon's buckets have their own host, unless the name has dots", () => {
    expect(bucketUrl({ bucket: "abc", region: "eu-west-1" })).toBe("https://abc.s3.eu-west-1.amazonaws.com");
    expect(bucketUrl({ bucket: "a.c", region: "eu-west-1" })).toBe("https://s3.eu-west-1.amazonaws.com/a.c");
  });
});
