import { readFileSync } from "node:fs";
import fc from "fast-check";
import { expect, test } from "vitest";
import { LOCAL_DRIVERS, localNames } from "../../src/api/local-names.ts";
import { bytesOf, isReclaimed, logicalVolumeCrd, VOLUME_ANNOTATION } from "../../src/api/logical-volume.ts";
import { freeBytesIn, reportOf } from "../../src/api/storage-report.ts";
import { parseYaml } from "../../src/kube/model/yaml.ts";
import { provisionalClaimOf } from "../../src/local/controller/volumes.ts";
import { inventoryOf, whyMayStillExist } from "../../src/local/node/inventory.ts";
import { quantityOf } from "../../src/local/protocol.ts";
import { hasShared, sharedPath } from "../support/shared.ts";

const names = localNames("topolvm.io");
const deviceClass = (name, more = {}) => ({
  name,
  type: "thick",
  isDefault: false,
  location: `vg-${name}`,
  readable: true,
  availableBytes: 0,
  volumes: [],
  ...more,
});
const object = (uid, spec = {}, status = undefined, annotations = {}) => ({
  metadata: { name: `pvc-${uid}`, uid, annotations },
  spec: { nodeName: "a", size: 1, ...spec },
  status,
});

test("however far node and controller are apart, each volume is counted exactly once", () => {
  // What each side has seen of a volume, in the order of its life.
  const stages = ["unasked", "asked", "made", "reported", "reclaimed", "removed", "gone"];
  const lives = fc.array(fc.record({ size: fc.integer({ min: 1, max: 50 }), atNode: fc.nat(6), atReader: fc.nat(6) }));
  const objectAt = (stage, uid, size) => {
    if (["unasked", "gone"].includes(stage)) return [];
    const status = stages.indexOf(stage) >= 3 ? { volumeID: uid, currentSize: size, deviceClass: "ssd" } : undefined;
    return [object(uid, { size }, status, stages.indexOf(stage) >= 4 ? { [VOLUME_ANNOTATION.reclaim]: uid } : {})];
  };
  const property = fc.property(lives, (volumes) => {
    const onDisk = volumes.flatMap(({ size, atNode }, index) =>
      atNode >= 2 && atNode <= 4 ? [{ id: `v${index}`, sizeBytes: size }] : [],
    );
    const availableBytes = onDisk.reduce((free, { sizeBytes }) => free - sizeBytes, 10_000);
    const status = { classes: [deviceClass("ssd", { isDefault: true, availableBytes, volumes: onDisk })] };
    const seenBy = (side) => volumes.flatMap((life, index) => objectAt(stages[life[side]], `v${index}`, life.size));

    const { report, orphans } = inventoryOf(status, seenBy("atNode"), names);
    const expected = seenBy("atReader").reduce((free, { spec }) => free - spec.size, 10_000);
    expect([freeBytesIn(report, "ssd", seenBy("atReader")), orphans]).toEqual([expected, []]);
  });
  fc.assert(property, { seed: 6 });
});

test("orphans, lost volumes and refused requests leave the free bytes true", () => {
  const volumes = [{ id: "orphan", deviceClass: "ssd", sizeBytes: 30 }];
  const status = { classes: [deviceClass("ssd", { availableBytes: 70, volumes })] };
  const objects = [
    object("lost", { deviceClass: "ssd", size: 20 }, { volumeID: "lost", currentSize: 20, code: 5 }),
    object("refused", { deviceClass: "ssd", size: 500 }, { code: 8 }),
  ];
  const { report, capacities } = inventoryOf(status, objects, names);
  expect(freeBytesIn(report, "ssd", objects)).toBe(70);
  expect(report.orphans).toMatchObject([{ id: "orphan", sizeBytes: 30 }]);
  expect(capacities).toEqual({ "capacity.topolvm.io/ssd": "70", "capacity.topolvm.io/00default": "0" });
});

const sound = deviceClass("ssd");
const missing = deviceClass("hdd", { readable: false, problem: "no such group" });
test.each([
  ["its class is readable", { classes: [sound, missing] }, { deviceClass: "ssd" }, undefined, undefined],
  ["its group is missing", { classes: [sound, missing] }, { deviceClass: "hdd" }, undefined, /no such group/],
  ["its class was removed", { classes: [sound] }, { deviceClass: "hdd" }, undefined, /"hdd" is not configured/],
  ["it may be in any class", { classes: [sound, missing] }, {}, undefined, /no such group/],
  ["the old default is gone", { classes: [sound] }, {}, { deviceClass: "hdd", location: "vg-hdd" }, /vg-hdd is in no/],
  ["its class moved", { classes: [sound] }, {}, { deviceClass: "ssd", location: "old" }, /old is in no device class/],
  ["its class was renamed", { classes: [sound] }, {}, { deviceClass: "old", location: "vg-ssd" }, undefined],
  ["an lvmd hid its group", { classes: [sound] }, {}, { deviceClass: "ssd", location: "ssd" }, undefined],
  ["LVM does not run", { problem: "no nsenter", classes: [] }, {}, undefined, /no nsenter/],
])("is an absent volume surely gone when %s?", (_, status, spec, seen, doubt) => {
  const made = object("x", spec, { volumeID: "x", ...seen });
  expect(whyMayStillExist(status, made)).toEqual(doubt && expect.stringMatching(doubt));
});

test("a request that was never answered waits only for the class that it would have gone to", () => {
  const doubt = (...classes) => whyMayStillExist({ classes }, object("x"));
  expect(doubt({ ...sound, isDefault: true }, missing)).toBeUndefined();
  expect(doubt(sound, { ...missing, isDefault: true })).toMatch("no such group");
});

test("a restored object carries neither the consent to destroy nor the provisional mark", () => {
  const annotations = { [VOLUME_ANNOTATION.reclaim]: "old", [VOLUME_ANNOTATION.provisionalFor]: "ns/data/123" };
  const [original, restored] = ["old", "new"].map((uid) => object(uid, {}, { volumeID: "old" }, annotations));
  expect([isReclaimed(original), provisionalClaimOf(original)?.name]).toEqual([true, "data"]);
  expect([isReclaimed(restored), provisionalClaimOf(restored)]).toEqual([false, undefined]);
});

test.each(["", "null", "[]", '{"classes":[null]}', '{"classes":[{"name":"a"}]}'])("the report %j is none", (text) => {
  expect(reportOf({ metadata: { annotations: { [names.report]: text } } }, names)).toBeUndefined();
});

test("a size survives being written as a quantity", () => {
  const sizes = fc.tuple(fc.nat(8000), fc.nat(4)).map(([count, power]) => count * 1024 ** power);
  fc.assert(
    fc.property(sizes, (bytes) => bytesOf(quantityOf(bytes)) === bytes),
    { seed: 6 },
  );
});

test.runIf(hasShared)("the CRD keeps every field of TopoLVM's, and requires no more", () => {
  const path = sharedPath("schemas/topolvm/topolvm.cybozu.com_logicalvolumes.yaml");
  const theirs = parseYaml(readFileSync(path, "utf8").replaceAll(/^ *pattern:.*\n/gm, ""));
  expect(logicalVolumeCrd(LOCAL_DRIVERS[1])).toMatchObject({
    metadata: { name: theirs.metadata.name },
    spec: theirs.spec,
  });
});
