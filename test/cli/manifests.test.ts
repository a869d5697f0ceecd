import { mkdirSync, mkdtempSync, rmSync, symlinkSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { Readable } from "node:stream";
import { expect, onTestFinished, test } from "vitest";
import { formatFileProblem } from "../../src/cli/file-problem.ts";
import { readManifests } from "../../src/cli/manifests.ts";
import { cluster, storageClass } from "../api/objects.ts";

const read = (text) => readManifests(["-"], Readable.from([Buffer.from(text)]));
const said = async (text) => (await read(text)).findings.map(formatFileProblem);

const object = cluster({ nodeSelector: { a: "b" } });
const head = "apiVersion: piraeus.io/v1\nkind: LinstorCluster\nmetadata:\n  name: example\n";
const clean = `${head}spec:\n  nodeSelector:\n    a: b\n`;

test.each([
  ["CRLF and a byte order mark", `\uFEFF${clean.replaceAll("\n", "\r\n")}`],
  ["comments and empty documents", `# top\n---\n---\n${clean}...\n---\n# nothing\n`],
  ["JSON", JSON.stringify(object, null, "\t")],
  ["a List in a List", JSON.stringify({ kind: "List", items: [{ kind: "List", items: [object] }] })],
  [
    "a typed list",
    JSON.stringify({
      ...object,
      kind: "LinstorClusterList",
      items: [{ metadata: object.metadata, spec: object.spec }],
    }),
  ],
  ["a stream of JSON objects", `{"kind":"Secret"}\n${JSON.stringify(object, null, 2)}\n{}\n`],
  ["JSON objects with any space between", `\n {"a":"}{"}{}\r\n\r\n\t${JSON.stringify(object, null, "\t")} {}`],
  ["UTF-16", Buffer.from(`\uFEFF${clean}`, "utf16le")],
  ["UTF-16 in big-endian order", Buffer.from(`\uFEFF${clean}`, "utf16le").swap16()],
  ["a comment in a Windows code page", Buffer.from(`# für später\n${clean}`, "latin1")],
  ["a merge key", `${head}spec:\n  <<: {nodeSelector: {a: b}}\n`],
  [
    "a namespace, nulls and a status",
    `${head}  namespace: x\n  creationTimestamp: null\nspec: {nodeSelector: {a: b}, patches: }\nstatus: {new: 1}`,
  ],
  ["the same object twice", `${clean}---\n${clean}`],
  [
    "other kinds around it",
    `replicas: 3\n---\n${clean}---\n{apiVersion: v1, kind: Secret, metadata: {name: s}, data: 1, data: 2}`,
  ],
])("a file with %s reads as the clean one", async (_, text) => {
  const { manifests, findings } = await read(text);
  expect(findings).toEqual([]);
  expect(manifests.map((manifest) => manifest.object)).toEqual([object]);
});

test.each([
  ["an empty export", "", /^<stdin>: warning: nothing here concerns Zea/],
  ["broken YAML", `${head}spec: [\n`, /^<stdin>:\d+:\d+: error: invalid YAML/],
  ["plain text", "404: Not Found\n---\nhello", /^<stdin>:3:1: error: this is not a Kubernetes object/],
  [
    "a value in a Windows code page",
    Buffer.from(`${head}  annotations: {a: für}\n`, "latin1"),
    /^<stdin>:5:\d+: warning: .*metadata.annotations.a: this has bytes that are not UTF-8/,
  ],
  ["a fault in a later JSON object", `{}{}\n\n{} {"kind":"LinstorCluster"}`, /^<stdin>:3:4: error: /],
  [
    "UTF-16 without its mark",
    Buffer.from(clean, "utf16le"),
    /^<stdin>: error: the file is not UTF-8 text; save it as UTF-8$/,
  ],
  ["too much text", "#".repeat(17 << 20), /^<stdin>: error: the file is larger than 16 MiB/],
  ["a misspelt kind", clean.replace("Cluster", "Clustr"), /^<stdin>:2:1: error: .*did you mean "LinstorCluster"\?$/],
  ["another version", clean.replace("/v1", "/v2"), /^<stdin>:1:1: error: .*write apiVersion: piraeus.io\/v1$/],
  [
    "a repeated key",
    `${clean}  nodeSelector: {}\n`,
    /^<stdin>:8:3: warning: .*spec.nodeSelector: this key is given twice/,
  ],
  [
    "a misspelt provisioner",
    JSON.stringify(storageClass({}, "linstor.csi.linbit.coms")),
    /warning: .*did you mean "linstor.csi.linbit.com"/,
  ],
  [
    "an Operator v1 kind",
    "{apiVersion: piraeus.linbit.com/v1, kind: LinstorController}",
    /note: .*Piraeus Operator v1/,
  ],
  [
    "a fault inside a List",
    "kind: List\nitems:\n- kind: Secret\n- apiVersion: piraeus.io/v1\n  kind: LinstorCluster\n  metadata: {name: a}\n  spek: {}\n",
    /^<stdin>:7:3: error: LinstorCluster\/a: spek: unknown field/,
  ],
])("%s is reported at its place", async (_, text, pattern) => {
  expect(await said(text)).toEqual([expect.stringMatching(pattern)]);
});

test("of two different objects with one name the later stands, and the earlier is named", async () => {
  const { manifests, findings } = await read(`${head}---\n${clean}`);
  expect(manifests.map((manifest) => manifest.object)).toEqual([object]);
  expect(findings.map(formatFileProblem)).toEqual([expect.stringMatching(/^<stdin>:9:3: warning: .* at <stdin>:1;/)]);
});

test("control characters in a file never reach the terminal", async () => {
  const [line] = await said(JSON.stringify({ ...cluster({}), metadata: { name: "a\u001b[2J\u009b\u202e\nb" } }));
  expect(line).toContain("LinstorCluster/a\\u001b[2J\\u009b\\u202e\\u000ab");
  expect(line).toMatch(/^[ -~]+$/);
});

test("a directory is read in name order to any depth, without hidden or other files, and each bad path is named", async () => {
  const root = mkdtempSync(join(tmpdir(), "zea-manifests-"));
  onTestFinished(() => rmSync(root, { recursive: true }));
  for (const folder of ["a", "empty", ".git"]) mkdirSync(join(root, folder));
  for (const [file, name] of Object.entries({ "b.yml": "b", "a/c.JSON": "c", ".git/d.yaml": "d", "e.txt": "e" })) {
    writeFileSync(join(root, file), JSON.stringify({ ...object, metadata: { name } }));
  }
  symlinkSync(root, join(root, "a/loop"));

  const { manifests, findings } = await readManifests([
    join(root, "missing.yaml"),
    root,
    join(root, "empty"),
    join(root, "e.txt"),
  ]);
  expect(manifests.map((manifest) => manifest.object.metadata.name)).toEqual(["c", "b", "e"]);
  expect(findings.map(formatFileProblem)).toEqual([
    `${root}/missing.yaml: error: no such file or directory; check the path`,
    `${root}/empty: error: no .yaml, .yml or .json file is here; check the path`,
  ]);
});

test("a VolumeSchedule is checked, with the line of each mistake", async () => {
  const schedule = (spec) => `apiVersion: zea.piraeus.io/v1\nkind: VolumeSchedule\nmetadata: {name: a}\nspec:\n${spec}`;
  expect(await said(schedule("  schedule: 0 2 * * *\n  keep: {last: 7}"))).toEqual([]);
  const mistyped = (from, to) => said(schedule("  schedule: 0 2 * * *\n  keep: {last: 7}").replace(from, to));
  expect(await mistyped("zea.", "")).toEqual([expect.stringContaining("not a VolumeSchedule of zea.piraeus.io/v1")]);
  expect(await mistyped("Schedule", "Shedule")).toEqual([expect.stringContaining("not a VolumeSchedule")]);
  expect(await mistyped("name: a", "")).toEqual([expect.stringContaining("needs a name")]);
  expect(await said(schedule("  schedule: 0 24 * * *\n  keep: {dayly: 7}"))).toEqual([
    expect.stringMatching(/:6:.*daily/),
    expect.stringMatching(/:5:.*spec.schedule.*hour/),
    expect.stringMatching(/:6:.*keeps nothing/),
  ]);
});

test.each([
  ["BackupTarget", "{s3: {endpoint: 'https://s3.example.com', bucket: abc}, secretName: keys}", []],
  ["BackupTarget", "{s3: {endpoint: s3.example.com, bucket: abc}, secretName: keys}", [/spec.s3.endpoint.*https\?/]],
  ["BackupTarget", "{s3: {endpoint: 'https://me:hunter2@s3', bucket: abc}, secretName: a}", [/^(?!.*hunter2).*form/]],
  ["BackupTarget", `{storeName: ${"a".repeat(254)}, secretName: keys}`, [/spec.storeName.*at most 253/]],
  ["BackupTarget", "{secretName: keys}", [/exactly one of s3, storeName/]],
  ["Bucket", "{}", [/not a kind of zea.piraeus.io/]],
  ["BackupTargets", "{}", [/not a BackupTarget of/]],
  ["BackupStore", "{hostPath: /mnt, namespaces: ['*']}", []],
  ["BackupStore", "{hostPath: /mnt, claimName: a, namespaces: [a]}", [/has hostPath and claimName/]],
  ["VolumeBackup", "{targetName: a, snapshotName: b}", []],
  ["VolumeBackup", "{target: a, snapshotName: b}", [/did you mean "targetName"/, /targetName.*required/]],
  ["VolumeRestore", "{backupName: a, into: {claimName: b}, test: false}", []],
  ["VolumeRestore", "{backupName: a}", [/either into or test/]],
  ["VolumeRestore", "{snapshotName: a, test: true}", [/only a backup/]],
])("a %s with %s is checked", async (kind, spec, expected) => {
  expect(await said(`apiVersion: zea.piraeus.io/v1\nkind: ${kind}\nmetadata: {name: a}\nspec: ${spec}`)).toEqual(
    expected.map((pattern) => expect.stringMatching(pattern)),
  );
});
