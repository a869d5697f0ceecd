import { readFileSync } from "node:fs";
import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { parseConfig } from "../../src/api/lvmd/config.ts";
import { statusOf } from "../../src/local/devices/groups/account.ts";
import { failureOf, LvmError } from "../../src/lvm/command.ts";
import { costOf, growthFactor, largestVolume, layoutOf } from "../../src/lvm/layout.ts";
import { parseGroup, readGroup } from "../../src/lvm/report.ts";
import { parseSegments } from "../../src/lvm/segments.ts";

const MIB = 2 ** 20;
const recorded = (name) => readFileSync(new URL(`../fixtures/lvm/${name}`, import.meta.url), "utf8");
const report = (state) => recorded(`${state}.fullreport.json`);
const ID = "00000000-0000-4000-8000-000000000001";

/** The status of a class on a recorded group, in which one LV has been given a volume's name. */
function statusIn(state, fields, lv = "none") {
  const { classes } = parseConfig(`device-classes: [{name: c, volume-group: vg0, ${fields}}]`, "lvmd.yaml") as never;
  return statusOf(parseGroup(report(state).replace(`"lv_name":"${lv}"`, `"lv_name":"${ID}"`)), classes[0], classes);
}
const thin = (ratio, pool = "pool") => `type: thin, thin-pool: {name: ${pool}, overprovision-ratio: ${ratio}}`;

test("segments are those on disks, whose names are escaped for LVM", () => {
  const text =
    "  a [a_rimage_0]:0-1 [a_rimage_1]:0-1\n  [a_rimage_0] /dev/vdb:1-2 \n  b /dev/by-path/0:1:3-4 /dev/vdc:0-1\n  thin \n";
  expect(parseSegments(text).map(({ lv, areas }) => [lv, ...areas.flatMap(Object.values)])).toEqual([
    ["[a_rimage_0]", "/dev/vdb", "1-2"],
    ["b", "/dev/by-path/0\\:1", "3-4", "/dev/vdc", "0-1"],
  ]);
});

test.each([
  ["lv-in-use", "inUse", "contains a filesystem in use"],
  ["vg-full", "noSpace", "has insufficient free space"],
  ["vg-full-extend", "noSpace", "25584 extents needed"],
  ["thin-pool-full-create", "noSpace", "is out of data space"],
  ["no-such-vg", "noGroup", "not found"],
  ["no-such-vg-report", "noGroup", "not found"],
  ["name-exists", "other", "already exists"],
  ["size-not-512", "other", "not a multiple of 512"],
  ["missing-pv-create", "other", /^Cannot change VG vg0 while PVs are missing/],
])("the failure %s is of the kind %s, and keeps LVM's words", (name, kind, words) => {
  const [, code, stdout, stderr] = /exit: (\d+)\n--- stdout\n(.*)--- stderr\n(.*)/s.exec(recorded(`${name}.txt`)) ?? [];
  expect(failureOf({ code: Number(code), stdout, stderr }, ["vg0/lv", "nope"])).toEqual({
    kind,
    message: expect.stringMatching(words),
  });
});

test("a report that is cut short or lacks a part is never taken for an empty group", () => {
  const whole = report("thick").trimEnd();
  const cut = fc.nat(whole.length - 1).map((length) => whole.slice(0, length));
  const others = fc.constantFrom('{"report":[]}', whole.replace('"lv": [', '"other": ['), "null");
  fc.assert(
    fc.property(fc.oneof(cut, others), (text) => void expect(() => parseGroup(text)).toThrow("cannot be read")),
    { seed: 1 },
  );
});

const NOISE = [
  "  Consider pruning vg0 VG archive with more than 1032 MiB in 8000 files (see archiving settings in lvm.conf).",
  "  WARNING: PV /dev/sdz is marked in use but no VG was found using it.",
  '  Volume group "theirs" not found',
  "  WARNING: Insufficient free space in theirs/pool {see lvs}",
  "  /dev/sr0: open failed: No medium found",
  "File descriptor 7 (pipe:[1]) leaked on lvm invocation. Parent PID 1: sh",
  "sudo: unable to resolve host node-1",
];

test("no line of noise, wherever it stands, changes a report", () => {
  const lines = report("thin-snapshot").split("\n");
  const noise = fc.array(
    fc.tuple(fc.nat(lines.length), fc.constantFrom(...NOISE, "Last login: now", '{"level":"info"}')),
  );
  const property = fc.property(noise, fc.constantFrom("", "fullreport> "), (added, prefix) => {
    const noisy = lines.map((line) => prefix + line);
    for (const [at, line] of added) noisy.splice(at, 0, line);
    expect(parseGroup(noisy.join("\n"))).toEqual(parseGroup(lines.join("\n")));
  });
  fc.assert(property, { seed: 1 });
});

test("noise in the middle of a volume's row does not make the volume vanish", () => {
  const broken = report("thick").replace('"lv_name":"unused"', `"lv_name":"unused"${NOISE[0]}\n`);
  expect(() => parseGroup(broken)).toThrow("cannot be read");
});

test("noise neither decides the kind of a failure nor hides its cause", () => {
  const stderr = `${`${NOISE.slice(1).join("\n")}\n`.repeat(9)}  Failed to wipe start of new LV.`;
  const failure = failureOf({ code: 5, stdout: "", stderr }, ["vg0"]);
  expect(failure).toEqual({ kind: "other", message: expect.stringMatching(/^Failed to wipe/) });
});

describe("an LV whose state LVM cannot tell", () => {
  const whole = report("thin-snapshot");
  const lvm = async (subcommand) => {
    const [all] = JSON.parse(whole).report;
    const printed = JSON.stringify({ report: [{ ...all, lv: all.lv.filter(({ lv_name }) => lv_name !== "thin") }] });
    if (subcommand === "fullreport") throw new LvmError("other", "Failed to parse thin params", printed);
    const lv = JSON.parse(whole).report[0].lv.map(({ lv_name, lv_size, pool_lv }) => ({ lv_name, lv_size, pool_lv }));
    return JSON.stringify({ report: [{ lv }] });
  };

  test("still counts against the pool if it is somebody else's", async () => {
    const { lvs } = await readGroup(lvm, "vg0", (name) => name === "pool");
    expect(lvs.get("thin")).toMatchObject({ sizeBytes: 256 * MIB, pool: "pool" });
    const sizeless = whole.replace(/("lv_name":"thin".*?"lv_size":)"\d+"/, '$1""');
    expect(parseGroup(sizeless, (name) => name === "pool").lvs.get("thin").sizeBytes).toBe(0);
  });

  test("fails the reading if it is Zea's", () =>
    expect(readGroup(lvm, "vg0", (name) => name === "thin")).rejects.toThrow("Failed to parse thin params"));
});

describe("a class on a recorded group", () => {
  test("offers what is free beyond the spare, which is 10 GiB unless given", () => {
    expect(statusIn("empty", "spare-gb: 1").availableBytes).toBe((4088 - 1024) * MIB);
    expect(statusIn("empty", "").availableBytes).toBe(0);
  });

  test("offers half as much with RAID 1, less its records", () => {
    const status = statusIn("empty", "spare-gb: 0, lvcreate-options: [--type=raid1]");
    expect(status).toMatchObject({ availableBytes: 2040 * MIB, groupFreeBytes: 4088 * MIB });
    expect(growthFactor(parseGroup(report("raid1")), "mirror")).toBe(2);
    expect(growthFactor(parseGroup(report("thick")), "thick")).toBe(1);
  });

  test("counts snapshots and other people's volumes against overprovisioning", () => {
    expect(statusIn("thin-snapshot", thin(20))).toMatchObject({
      availableBytes: (20 * 64 - 3 * 256) * MIB,
      volumes: [],
    });
    expect(statusIn("thin-snapshot", thin(12)).availableBytes).toBe(0);
  });

  test("offers nothing from a pool that is really full, and calls its volumes unwell", () => {
    const problem = expect.stringContaining("thin pool vg0/pool: it is out of data space");
    const status = statusIn("thin-pool-full", thin(1000), "thin");
    expect(status).toMatchObject({ availableBytes: 0, readable: true, problem, volumes: [{ id: ID, problem }] });
  });

  test("offers nothing after losing a disk, and blames only the volumes on it", () => {
    const lost = statusIn("missing-pv", "spare-gb: 0", "lost");
    expect(lost).toMatchObject({ availableBytes: 0, problem: expect.stringContaining("has lost a disk") });
    expect(lost.volumes[0].problem).toContain("is missing");
    expect(statusIn("missing-pv", "", "kept").volumes[0].problem).toBeUndefined();
  });

  test("cannot be read without its pool", () => {
    expect(statusIn("thick", thin(2))).toMatchObject({ readable: false, problem: expect.stringContaining("vg0/pool") });
  });

  test("takes neither a pool nor a thin volume for a thick one, whatever its name", () => {
    expect(statusIn("thin-snapshot", "", "pool").volumes).toEqual([]);
    expect(statusIn("thin-snapshot", "", "thin").volumes).toEqual([]);
    expect(statusIn("raid1", "", "mirror").volumes).toHaveLength(1);
  });

  test("knows which volumes need activating", () => {
    expect(statusIn("inactive", "", "thick").volumes[0].lv).toMatchObject({ isActive: false, path: "/dev/vg0/thick" });
    expect(statusIn("thick", "", "thick").volumes[0].lv?.isActive).toBe(true);
  });
});

const LAYOUTS: [string, number][] = [
  ["", 12],
  ["-i 5 -I 64k", 15],
  ["--type=raid1", 26],
  ["-m2 --nosync", 39],
  ["--type raid1 --mirrors 1", 26],
  ["--type raid5", 21],
  ["--type raid5 --stripes=3", 20],
  ["--type raid6", 25],
  ["--type raid10 -i 2", 28],
  ["--type raid0", 12],
];

test.each(LAYOUTS)("12 extents made with [%s] cost %i", (options, cost) => {
  expect(costOf(12, layoutOf(options.split(" ")), 1)).toBe(cost);
});

test("RAID offers no more than its smaller disk holds", () => {
  const largest = (...disks) =>
    largestVolume({ disks, freeBytes: 1100, extentBytes: 1 } as never, layoutOf(["-m1"]), 0);
  expect([largest(1000, 100), largest(1100), largest(1000, 50, 50)]).toEqual([99, 0, 99]);
});

test("the largest volume on offer never eats into the spare", () => {
  fc.assert(
    fc.property(fc.array(fc.nat(500)), fc.nat(900), fc.constantFrom(...LAYOUTS), (disks, spare, [options]) => {
      const [layout, freeBytes] = [layoutOf(options.split(" ")), disks.reduce((a, b) => a + b, 0)];
      const size = largestVolume({ disks, freeBytes, extentBytes: 1 } as never, layout, spare);
      expect(size === 0 || costOf(size, layout, 1) <= freeBytes - spare).toBe(true);
    }),
    { seed: 2 },
  );
});
