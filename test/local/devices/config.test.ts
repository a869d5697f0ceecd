import { writeFile } from "node:fs/promises";
import fc from "fast-check";
import { expect, test } from "vitest";
import { parseConfig } from "../../../src/api/lvmd/config.ts";
import { configFile, open, scratch } from "./support.ts";

const parse = (text) => parseConfig(text, "lvmd.yaml");
const classes = (...entries) => parse(`device-classes:\n${entries.map((entry) => `- {${entry}}\n`).join("")}`);
const FILE = `socket-name: /run/x.sock
device-classes:
  - name: ssd
    volume-group: vg0
    default: true
    stripe: 2
    stripe-size: 64
    lvcreate-options: [--nosync]
  - name: thin
    volume-group: vg0
    type: thin
    spare-gb: 0
    thin-pool: {name: pool, overprovision-ratio: 2.5}
  - {name: files, type: file, file: {directory: /srv/zea/, size-gb: 0.5}}
lvcreate-option-classes:
  - {name: raid1, options: [--type=raid1, -m, 1]}
`;

test("reads every kind of class, with its defaults", () => {
  expect(parse(FILE)).toMatchObject({
    socket: "/run/x.sock",
    warnings: [],
    optionClasses: new Map([["raid1", ["--type=raid1", "-m", "1"]]]),
    classes: [
      { type: "thick", isDefault: true, spareBytes: 10 * 2 ** 30, options: ["-i", "2", "-I", "64", "--nosync"] },
      { type: "thin", isDefault: false, spareBytes: 0, pool: { name: "pool", ratio: 2.5 } },
      { type: "file", directory: "/srv/zea", sizeBytes: 2 ** 29, spareBytes: 0 },
    ],
  });
});

test("reads the same from a file saved on Windows, with empty documents, nulls and keys in capitals", () => {
  const text = `\uFEFF---\n# ours\n---\n${FILE.replace("volume-group", "Volume-Group")}lvm-command-prefix:\n---\n`;
  expect(parse(text.replaceAll("\n", "\r\n"))).toEqual(parse(FILE));
});

test.each([
  ["name: a, volume-group: v, spare_gb: 1", "[0].spare_gb: this key is unknown, and ignored; did you mean spare-gb?"],
  ["name: a, volume-group: v, __proto__: {default: true}", "[0].__proto__: this key is unknown"],
  ["name: a, volume-group: v, thin-pool: {name: p}", "add type: thin"],
  ["name: a, volume-group: v, type: thin, thin-pool: {name: p, overprovision-ratio: 0.5}", "write 1.0 or more"],
  ["name: a, volume-group: v, stripe: 2, stripe-size: 64KiB", "a size such as 64k"],
])("only warns of {%s}", (entry, warning) => {
  expect(classes(entry)).toMatchObject({ warnings: [expect.stringContaining(warning)], classes: [{ group: "v" }] });
});

test("lets the later of two defaults or namesakes win, as TopoLVM does", () => {
  const defaults = classes("name: a, volume-group: v, default: true", "name: b, volume-group: w, default: true");
  expect(defaults.classes.map(({ isDefault }) => isDefault)).toEqual([false, true]);
  const namesakes = classes("name: a, volume-group: v", "name: a, volume-group: w");
  expect(namesakes).toMatchObject({ classes: [{ group: "w" }], warnings: [expect.stringContaining("lvmd.yaml:3:")] });
});

test.each(["", "volume-group: -f", "volume-group: a/b", "volume-group: v, type: thin", "volume-group: v, type: zfs"])(
  "keeps the other classes beside {%s}",
  (fields) => {
    const found = classes(`name: a, ${fields}`, "name: b, volume-group: w").classes;
    expect(found.map(({ type }) => type)).toEqual(["unusable", "thick"]);
  },
);

test.each([
  ["", "lvmd.yaml is empty"],
  ["device-clases: [{name: a}]", /there is no class.*did you mean device-classes/],
  ["apiVersion: v1\nkind: ConfigMap", "this is a Kubernetes object"],
  ["device-classes: [", "lvmd.yaml:1:"],
  ["device-classes:\n- name: a b", "lvmd.yaml:2: device-classes[0].name: write up to 63"],
  ["device-classes: [{name: a, volume-group: v, spare-gb: 10Gi}]", "spare-gb: write a number"],
  ["device-classes: [{name: a, type: file, file: {directory: x, size-gb: 1}}]", "directory: write an absolute path"],
  ["device-classes: [{name: a, type: file, file: {directory: /x}}]", "file.size-gb: give the GiB"],
  ["device-classes: [{name: a, type: file, file: {directory: /x, size-gb: 1, freeze-seconds: 0}}]", "from 1 to 86400"],
  ["device-classes: [&a {name: a, type: file, file: {directory: /x, size-gb: 1}}, {<<: *a, name: b}]", "its own"],
])("refuses %j", (text, message) => {
  expect(() => parse(text)).toThrow(message);
});

test("any value in any field gives a configuration or an error that names the file", () => {
  const keys = fc.constantFrom("name", "type", "default", "volume-group", "stripe", "thin-pool", "file", "spare-gb");
  fc.assert(
    fc.property(fc.dictionary(keys, fc.jsonValue({ maxDepth: 2 }), { maxKeys: 2 }), (fields) => {
      const text = JSON.stringify({ "device-classes": [{ name: "a", "volume-group": "v", ...fields }] });
      let outcome: string;
      try {
        outcome = `${parse(text).classes.length} class`;
      } catch (error) {
        outcome = (error as Error).message;
      }
      expect(outcome).toMatch(/^1 class$|^lvmd\.yaml:1: device-classes\[0]/);
    }),
    { seed: 3 },
  );
});

test("a bad file is the manager's problem until it is corrected", async () => {
  const configPath = await configFile({});
  const { manager } = open({ kind: "embedded", configPath, lvmMode: "image", environment: {} });
  expect((await manager.refresh()).problem).toContain("there is no class");
  await writeFile(configPath, " ".repeat(2 ** 20 + 1));
  expect((await manager.refresh()).problem).toContain("larger than 1 MiB");
  await writeFile(
    configPath,
    `device-classes: [{name: a, type: file, file: {directory: ${await scratch()}, size-gb: 1}}]`,
  );
  expect(await manager.refresh()).toMatchObject({ problem: undefined, classes: [{ readable: true }] });
});

test.each([
  [["--mirrors 1"], 'as one argument; write "--mirrors", "1"'],
  [["-m 1"], 'write "-m", "1"'],
  [["\u2013type=raid1"], "typographic dash"],
  [["type=raid1"], "write --type=raid1"],
  [["--mirors=1"], "did you mean --mirrors?"],
  [["--mirror", "1"], "did you mean --mirrors?"],
  [["--type", "--nosync"], '"--type" has no value'],
  [["-i"], '"-i" has no value'],
  [["-L1g"], "name and size"],
])("the lvcreate options %j are named as a fault, and the class stays", (options, words) => {
  const { faults, classes: found } = classes(`name: a, volume-group: g, lvcreate-options: ${JSON.stringify(options)}`);
  expect(faults).toEqual([expect.stringContaining("lvmd.yaml:2: device-classes[0].lvcreate-options: ")]);
  expect(faults[0]).toContain(words);
  expect(found[0].type).toBe("thick");
});

test("options that lvcreate takes are not blamed", () => {
  const options = [
    "--config",
    "a { b=1 }",
    "--config=a b",
    "-m1",
    "--stripe-size",
    "64",
    "--nos",
    "--addtag",
    "zero",
    "--future",
    "/dev/sdb",
  ];
  expect(classes(`name: a, volume-group: g, lvcreate-options: ${JSON.stringify(options)}`).warnings).toEqual([]);
});

test("a command in one item is named as a fault", () => {
  expect(parse(`lvm-command-prefix: [sudo /sbin/lvm]\n${FILE}`).faults).toEqual([
    expect.stringContaining("its own item"),
  ]);
});
