import fc from "fast-check";
import { expect, test } from "vitest";
import { switchDemotion } from "../../src/decide/integrity/demotion.ts";
import { newestOf } from "../../src/decide/recovery/freshness.ts";
import { layoutOf, placeOfRecords, RECOVERING, resourceOfLv } from "../../src/decide/recovery/layout.ts";
import { judgeReplicated } from "../../src/decide/recovery/replicated.ts";
import { GiB, recordOf } from "./support.ts";

const DEVICE = GiB + 4 * 2 ** 20;
const FIRST = "00000000000000f0";
const LAYOUT = {
  ...{ resource: "pvc-1", layers: ["DRBD", "STORAGE"], volumes: 1, sizeKib: GiB / 1024, properties: {} },
  volumeProperties: { DrbdCurrentGi: "00000000000000F1" },
  group: { name: "sc", properties: {}, filter: {} },
  replicas: [
    { node: "a", nodeId: 0 },
    { node: "b", nodeId: 1 },
  ],
};
const record = (layout = {}, more = {}) =>
  recordOf(1, {
    ...{ handle: "pvc-1", layout: { ...LAYOUT, ...layout }, written: { at: "2027-01-01", deviceBytes: DEVICE } },
    ...more,
  });
const disk = (node, nodeId, superblock = {}, more = {}) => ({
  ...{ node, group: "vg", name: "pvc-1_00000", sizeBytes: DEVICE, pool: "thin", isOpen: false, record: record() },
  superblock: {
    ...{ nodeId, current: "old", bitmaps: [FIRST], history: [], state: "UpToDate", peerIds: [], peerSlots: 7 },
    ...{ metadataBytes: 2 ** 18, hasUsualActivityLog: true, ...superblock },
  },
  ...more,
});
const NEWER = { current: "new", bitmaps: ["old", FIRST] };
const [stale, fresh] = [disk("a", 0), disk("b", 1, NEWER)];
const judge = (disks, more = {}) =>
  judgeReplicated({
    resource: "pvc-1",
    disks,
    withoutNodes: [],
    resources: [],
    groups: [],
    isAttached: false,
    ...more,
  });
const outcome = (...args) => {
  const { refusal, copies } = judge(...args);
  return refusal?.reason ?? copies.map(({ node, state }) => `${node} ${state}`).join(", ");
};
const both = (more) => [stale, fresh].map((one) => ({ ...one, ...more }));
/** With 7 slots, 1 GiB takes 228 KiB of bitmaps and 36 KiB more. */
const EXACT = GiB + 264 * 1024;
const sized = (sizeBytes, ...more) =>
  both({ sizeBytes, record: record({}, { written: { at: "2027-01-01", deviceBytes: sizeBytes } }) }).map(
    (one, index) => ({ ...one, ...(more[index] ?? more[0]) }),
  );
const [SPARSE, LV] = [{ isSparseFile: true, unitKib: 1 }, { unitKib: 4096 }];
const without = (...withoutNodes) => ({ withoutNodes });

test.each([
  ["one replica is stale", [stale, fresh], {}, "a Stale, b Newest"],
  ["both are the same", [stale, disk("b", 1)], {}, "a Newest, b Newest"],
  ["one was being filled", [disk("a", 0, { ...NEWER, state: "Inconsistent" }), fresh], {}, "a Stale, b Newest"],
  ["the newest is incomplete", [stale, disk("b", 1, { ...NEWER, state: "Inconsistent" })], {}, "NoCurrentReplica"],
  ["only the stale one is found", [stale], {}, "ReplicaMissing"],
  ["only the newer one is found", [fresh], {}, "ReplicaMissing"],
  ["the missing one is given up", [stale], without("b"), "a Newest, b Missing"],
  ["the one that is left knows of newer data", [disk("a", 0, { state: "Outdated" })], without("b"), "NoCurrentReplica"],
  ["the one that is left was never filled", [disk("a", 0, { current: FIRST })], without("b"), "NoCurrentReplica"],
  ["both have writes of their own", [disk("a", 0, { ...NEWER, current: "other" }), fresh], {}, "SplitBrain"],
  ["a side is chosen", [disk("a", 0, { ...NEWER, current: "other" }), fresh], without("b"), "a Newest, b LeftOut"],
  ["a removed replica is still there", [stale, fresh, disk("c", 2)], {}, "a Stale, b Newest, c LeftOut"],
  [
    "a replica is not on record yet",
    [stale, disk("b", 1), disk("c", 2, NEWER, { record: "" })],
    {},
    "a Stale, b Stale, c Newest",
  ],
  ["a disk was cloned", [stale, fresh, { ...fresh, node: "c" }], {}, "Ambiguous"],
  ["metadata cannot be read", [stale, { ...fresh, superblock: "I/O error" }], {}, "Unreadable"],
  ["the old cluster still has it open", [stale, { ...fresh, isOpen: true }], without("b"), "InUse"],
  ["a pod waits for it", [stale, fresh], { isAttached: true }, "InUse"],
  ["a pool is not configured", [stale, { ...fresh, pool: undefined }], {}, "NoPool"],
  ["a replica missed a resize", [stale, { ...fresh, sizeBytes: GiB }], {}, "WrongSize"],
  ["the record missed a resize", both({ sizeBytes: 2 * GiB }), {}, "WrongSize"],
  ["sparse files have their size", sized(EXACT, SPARSE), {}, "a Stale, b Newest"],
  ["a sparse file was rounded up for an LV beside it", sized(DEVICE, LV, SPARSE), {}, "a Stale, b Newest"],
  ["that LV is gone, so LINSTOR would cut the file", sized(DEVICE, LV, SPARSE), without("a"), "WrongSize"],
  ["a sparse file has grown since the record", sized(EXACT, SPARSE, { ...SPARSE, sizeBytes: DEVICE }), {}, "WrongSize"],
  ["zvols have the block size of their pool", sized(EXACT, { unitKib: 8 }), {}, "a Stale, b Newest"],
  ["a newer ZFS has larger blocks, so LINSTOR would extend them", sized(EXACT, { unitKib: 16 }), {}, "WrongSize"],
  ["it is encrypted", both({ record: record({ layers: ["DRBD", "LUKS", "STORAGE"] }) }), {}, "Encrypted"],
  ["it has a cache", both({ record: record({ layers: ["DRBD", "CACHE", "STORAGE"] }) }), {}, "Unsupported"],
  ["it is shared by NFS", both({ record: record({ volumes: 2 }) }), {}, "Unsupported"],
  [
    "its group would format it",
    [stale, fresh],
    { groups: [{ name: "SC", props: { "FileSystem/Type": "xfs" } }] },
    "Unsupported",
  ],
  ["its record came with a copy of another", both({ record: record({ resource: "pvc-2" }) }), {}, "NoRecord"],
  ["it has two copies without DRBD", both({ record: record({ layers: ["STORAGE"] }) }), {}, "Ambiguous"],
  ["LINSTOR has deleted it", [stale, fresh], { definition: { props: {}, flags: [] } }, "NameTaken"],
])("%s", (_, disks, more, expected) => {
  expect(outcome(disks, more)).toBe(expected);
});

test("a replica that was removed does not pass for the one that got its ID", () => {
  const later = { at: "2027-02-01", deviceBytes: DEVICE };
  const replicas = [LAYOUT.replicas[0], { node: "c", nodeId: 1 }];
  expect(outcome([{ ...stale, record: record({ replicas }, { written: later }) }, disk("b", 1)])).toBe(
    "ReplicaMissing",
  );
});

test("LINSTOR gets the newest replica first, each with its ID, on nodes with new names", () => {
  const on = (...values) => [{ matchExpressions: [{ key: "linbit.com/hostname", operator: "In", values }] }];
  const own = { record: record({}, { nodeAffinity: on("a", "b") }) };
  const { adoption, nodeAffinity } = judge([disk("x", 0, { peerSlots: 3 }, own), disk("y", 1, NEWER, own)]);
  expect(adoption).toEqual({
    replicas: [
      { node: "y", pool: "thin", nodeId: 1 },
      { node: "x", pool: "thin", nodeId: 0 },
    ],
    peerSlots: 3,
    leftOut: [],
  });
  expect(nodeAffinity).toEqual(on("x", "y"));
});

test("replicas that LINSTOR has are not given to it again, and an encrypted volume then gets its claim", () => {
  const resources = [{ node_name: "a", flags: [] }];
  const open = { isOpen: true, superblock: undefined };
  const resumed = judge(both(open), { resources, definition: { props: { [RECOVERING]: "true" }, flags: [] } });
  expect([resumed.isUnknown, resumed.adoption, resumed.refusal]).toEqual([true, undefined, undefined]);
  const encrypted = both({ ...open, record: record({ layers: ["DRBD", "LUKS", "STORAGE"] }) });
  const known = judge(encrypted, { resources, definition: { props: {}, flags: [] } });
  expect([known.isUnknown, known.adoption, known.refusal]).toEqual([false, undefined, undefined]);
});

test("whatever disks have missed, those called newest are the ones that have every write", () => {
  const three = [0, 1, 2];
  const step = fc.record({ source: fc.constantFrom(...three), others: fc.subarray(three) });
  fc.assert(
    fc.property(fc.array(step, { maxLength: 8 }), (steps) => {
      // Each step copies one disk to some others, and then writes to these in a new generation.
      const disks = three.map(() => ({ writes: [], superblock: { current: "0", bitmaps: [], history: [] } }));
      for (const [index, { source, others }] of steps.entries()) {
        const { writes, superblock: was } = disks[source];
        const superblock = {
          current: `${index + 1}`,
          bitmaps: [was.current],
          history: [...was.bitmaps, ...was.history],
        };
        for (const at of [source, ...others]) disks[at] = { writes: [...writes, index], superblock };
      }
      const all = new Set(disks.flatMap(({ writes }) => writes));
      expect(newestOf(disks)).toEqual(disks.filter(({ writes }) => writes.length === all.size));
    }),
    { seed: 17, numRuns: 1000 },
  );
});

test("a layout holds no secret, and nothing that LINSTOR sets by itself", () => {
  const secrets = {
    "DrbdOptions/Net/shared-secret": "s",
    "Encryption/Passphrase": "s",
    CryptPasswd: "s",
    "Aux/a": "s",
  };
  const own = { "DrbdOptions/Resource/quorum": "off", "DrbdOptions/Net/allow-two-primaries": "yes" };
  const volume = { size_kib: 4, props: { ...secrets, DrbdCurrentGi: "1", "Linstor/Drbd/InitialUptoDateOn": "A" } };
  const definition = { name: "pvc-1", flags: [], props: { ...secrets, ...own }, volume_definitions: [volume] };
  const of = (more) => layoutOf({ definition: { ...definition, ...more }, group: { props: secrets }, resources: [] });
  const { properties, volumeProperties, group } = of({});
  expect([properties, volumeProperties, group.properties]).toEqual([{}, { DrbdCurrentGi: "1" }, {}]);
  expect(of({ props: { ...own, "Internal/Drbd/QuorumSetBy": "user" } }).properties).toEqual({
    "DrbdOptions/Resource/quorum": "off",
  });
  expect(of({ volume_definitions: [{ ...volume, flags: ["RESIZE"] }] })).toBeUndefined();
});

test.for([{}, { "DrbdOptions/Resource/on-suspended-primary-outdated": "force-secondary" }])(
  "a record from during a split brain has the settings %o from before it",
  (before) => {
    const props = { ...before, ...switchDemotion(before, true).override_props };
    const definition = { name: "pvc-1", flags: [], props, volume_definitions: [{ size_kib: 4 }] };
    expect(layoutOf({ definition, group: {}, resources: [] }).properties).toEqual(before);
  },
);

test("snapshots, metadata and shared pools are left alone", () => {
  const names = ["pvc-1_00000", "pvc-1_00000_snap", "pvc-1_00000_12345", "pvc-1.meta_00000", "pvc-1_00000_left-out-1"];
  expect(names.flatMap((name) => resourceOfLv(name) ?? [])).toEqual(["pvc-1"]);
  const pool = { provider_kind: "LVM", props: { "StorDriver/StorPoolName": "vg" }, free_space_mgr_name: "a;pool" };
  expect([pool, { ...pool, free_space_mgr_name: "san" }].map(placeOfRecords)).toEqual([
    { store: "lvm", backend: "vg" },
    undefined,
  ]);
});
