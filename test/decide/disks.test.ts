import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { checkSelector } from "../../src/api/disks.ts";
import { parseConfig } from "../../src/api/lvmd/config.ts";
import { LIST_DISKS, listDisks } from "../../src/cluster/disks/inventory.ts";
import { identify, nameOf } from "../../src/decide/disks/failures.ts";
import { judgeDisk, selectDisks, stableNameOf } from "../../src/decide/disks/judge.ts";
import { replaceRequestFor } from "../../src/decide/disks/records.ts";
import { lostIn, replicasIn } from "../../src/decide/disks/refill.ts";
import { judgeReplacement } from "../../src/decide/disks/replacement.ts";
import { foreignVolumesOn } from "../../src/decide/disks/volumes.ts";

const GIB = 2 ** 30;
const disk = (more = {}) => ({
  ...{ path: "/dev/sdb", links: ["/dev/disk/by-id/wwn-0x1", "/dev/disk/by-id/ata-ACME_S1"], type: "disk" },
  ...{ sizeBytes: 100 * GIB, rotational: false, readOnly: false, removable: false, signs: [] },
  ...{ vendor: "ATA", model: "ACME 1.9T (a)", serial: "S1", wwn: "", transport: "sata", subsystems: "block:scsi:pci" },
  ...more,
});
const user = (selector, more = {}) => ({ name: "pool a", devices: [], members: [], settled: false, selector, ...more });
const ANY = { minSize: "1Mi" };
const reasonOf = (one, { users = [user(ANY)], volumes = [], others = [] } = {}) =>
  judgeDisk(one, { disks: [one, ...others], users, volumes }).reason;

const NVME = { path: "/dev/nvme0n1", transport: "nvme" };
const VIRTIO = { path: "/dev/vdb", transport: "", subsystems: "block:virtio:pci" };
const LOCAL = [
  {},
  VIRTIO,
  { transport: "" },
  { ...NVME, subsystems: "block:nvme:pci" },
  { ...NVME, subsystems: "block:nvme-subsystem", links: ["/dev/disk/by-path/pci-0000:01:00.0-nvme-1"] },
];
const NEVER = [
  ...["drbd1000", "dm-0", "loop0", "zd0", "rbd0", "nbd0", "md0", "sdb1", "zram0"].map((name) => [
    "Virtual",
    { path: `/dev/${name}` },
  ]),
  ["Virtual", { type: "mpath" }],
  ...["iscsi", "fc", "fcoe", "unheard-of"].map((transport) => ["NotLocal", { transport }]),
  ["NotLocal", { ...NVME, subsystems: "block:nvme:nvme-fabrics" }],
  ["NotLocal", { ...NVME, subsystems: "block:nvme-subsystem", links: [] }],
  ["NotLocal", { links: ["/dev/disk/by-path/pci-0000:01:00.0-fc-0x1-lun-0"] }],
  ["NotLocal", { vendor: "", model: "Amazon Elastic Block Store" }],
  ["NotLocal", { vendor: "HC", model: "Volume" }],
  ["Removable", { transport: "usb" }],
  ["Removable", { removable: true }],
  ["ReadOnly", { readOnly: true }],
  ["ReadOnly", { sizeBytes: 0 }],
  ["HoldsData", { signs: ["ext4"] }],
  ["Unreadable", { signs: undefined }],
];

describe("judging a disk", () => {
  test.each(LOCAL)("a blank local one is selected: %j", (more) => expect(reasonOf(disk(more))).toBe("Selected"));
  test.each(NEVER)("%s: %j", (reason, more) => expect(reasonOf(disk(more))).toBe(reason));

  test("two paths to one disk are both left alone", () => {
    expect(reasonOf(disk(), { others: [disk({ path: "/dev/sdc" })] })).toBe("Multipath");
    expect(reasonOf(disk({ wwn: "1" }), { others: [disk({ path: "/dev/sdc", wwn: "2" })] })).toBe("Selected");
  });

  test.each([
    [true, { minSize: "100Gi", maxSize: "100Gi", rotational: false, model: "ACME 1.9T (?)", stableName: "ata-*" }],
    [true, { stableName: "/dev/disk/by-id/wwn-*" }],
    ...[
      { minSize: "108G" },
      { maxSize: "100G" },
      { rotational: true },
      { model: "ACME" },
      { model: "ACME 1.9. *" },
    ].map((one) => [false, one]),
    ...[{ stableName: "sdb" }, {}, { addNewDisks: true }, { minSize: "big" }, { model: "*".repeat(9999) }].map(
      (one) => [false, one],
    ),
  ])("matches (%s) the selector %j", (matches, selector) => {
    expect(reasonOf(disk(), { users: [user(selector)] })).toBe(matches ? "Selected" : "NotSelected");
  });

  const local = (path, more = {}) => ({
    metadata: { name: "pv" },
    spec: { local: { path }, capacity: { storage: "1Gi" }, ...more },
  });
  const csi = (volumeHandle) => ({
    metadata: { name: "pv" },
    spec: { csi: { volumeHandle }, capacity: { storage: "1Gi" } },
  });
  const elsewhere = { required: { nodeSelectorTerms: [{ matchExpressions: [{ key: "a", operator: "Exists" }] }] } };
  test.each([
    ["PersistentVolume", {}, local("/dev/sdb")],
    ["PersistentVolume", {}, local("/mnt/local-storage/wwn-0x1")],
    [
      "PersistentVolume",
      { ...VIRTIO, serial: "0c5a1f2e-77aa-4b1c-9" },
      csi("0c5a1f2e-77aa-4b1c-9d3e-000000000001"),
      "cinder",
    ],
    ["MayBePersistentVolume", {}, local("/mnt/disks/one", { volumeMode: "Block" })],
    ["MayBePersistentVolume", {}, local("/mnt/disks/one", { capacity: { storage: "99Gi" } })],
    ["MayBePersistentVolume", VIRTIO, csi("17"), "proxmox"],
    ["Selected", {}, csi("17"), "longhorn"],
    ["Selected", VIRTIO, csi("17"), "linstor.csi.linbit.com"],
    ["Selected", {}, local("/srv/folder")],
    ["Selected", {}, local("/dev/sdb", { nodeAffinity: elsewhere })],
  ])("%s: %j beside %j", (reason, more, pv, attacher) => {
    const attachments = attacher ? [{ spec: { attacher, nodeName: "n", source: { persistentVolumeName: "pv" } } }] : [];
    expect(reasonOf(disk(more), { volumes: foreignVolumesOn({ metadata: { name: "n" } }, [pv], attachments) })).toBe(
      reason,
    );
  });

  const flaws = fc.option(fc.constantFrom(...NEVER.map(([, more]) => more)), { nil: undefined, freq: 2 });
  const shelf = fc.array(fc.tuple(flaws, fc.integer({ min: 1, max: 4 }), fc.boolean()), { maxLength: 8 });
  const size = fc.constantFrom("1Gi", "2Gi", "3Gi");
  const selectors = fc.record(
    { minSize: size, maxSize: size, rotational: fc.boolean(), addNewDisks: fc.boolean() },
    { requiredKeys: [] },
  );
  const wishes = fc.array(fc.tuple(selectors, fc.boolean(), fc.subarray(["/dev/sda", "/dev/sdc"], { maxLength: 1 })), {
    maxLength: 3,
  });

  test("whatever a node has, a selected disk is flawless, asked for, nobody else's, and the same in any order", () => {
    let taken = 0;
    const property = fc.property(shelf, wishes, fc.subarray(["/dev/sdb", "/dev/sdc"]), (specs, wanted, claimed) => {
      const disks = specs.map(([flaw, gib, rotational], at) =>
        disk({
          path: `/dev/sd${"abcdefgh"[at]}`,
          links: [],
          serial: `S${at}`,
          sizeBytes: gib * GIB,
          rotational,
          ...flaw,
        }),
      );
      const users = wanted.map(([selector, settled, devices], at) =>
        user(selector, { name: `${at}`, settled, devices }),
      );
      const volumes = claimed.map((id) => ({ name: "pv", kind: "device", id, sizeBytes: 0 }));
      const all = users.flatMap(({ name, settled, selector }) => {
        const { devices } = selectDisks(name, { disks, users, volumes });
        expect(selectDisks(name, { disks: disks.toReversed(), users, volumes }).devices).toEqual(devices);
        for (const path of devices) {
          const [flaw, gib, rotational] = specs[disks.findIndex((one) => stableNameOf(one) === path)];
          const [least, most] = [selector.minSize ?? "0", selector.maxSize ?? "9"].map((text) => Number(text[0]));
          expect([flaw, gib >= least && gib <= most, selector.rotational ?? rotational]).toEqual([
            undefined,
            true,
            rotational,
          ]);
          expect([...claimed, ...users.flatMap((one) => one.devices)]).not.toContain(path);
          expect(!settled || selector.addNewDisks).toBe(true);
        }
        return devices;
      });
      expect(new Set(all).size).toBe(all.length);
      taken += all.length;
    });
    fc.assert(property, { seed: 16, numRuns: 2000 });
    expect(taken).toBeGreaterThan(200);
  });

  test("a pool gets no disk while one that it wants cannot be read", () => {
    const disks = [disk(), disk({ path: "/dev/sdc", links: [], serial: "S2", signs: undefined })];
    const refusal = "/dev/sdc could not be checked for data";
    expect(selectDisks("pool a", { disks, users: [user(ANY)], volumes: [] })).toEqual({ devices: [], refusal });
  });
});

test("disks are read from old and new lsblk, and named by their most telling link", async () => {
  const row = {
    name: "/dev/sda",
    type: "disk",
    vendor: "ATA  ",
    model: null,
    serial: "S1",
    wwn: null,
    tran: null,
    subsystems: "block",
  };
  const links = ["by-id/lvm-pv-uuid-1", "by-path/pci-1", "by-id/wwn-1", "by-id/x-1"].map(
    (link) => `/dev/disk/${link} ../../sda\n`,
  );
  const read = (flags) =>
    listDisks(async (command) => ({
      code: 0,
      stdout: command === LIST_DISKS ? JSON.stringify({ blockdevices: [{ ...row, ...flags }] }) : links.join(""),
    }));
  const disks = await read({ size: "512", rota: "1", ro: "0", rm: "0" });
  expect(await read({ size: 512, rota: true, ro: false, rm: false })).toEqual(disks);
  const members = ["/dev/sda", "/dev/sda1", "/dev/disk/by-id/wwn-1-part1", "/dev/sdaa"];
  expect(identify(members, disks)).toEqual([{ name: "/dev/disk/by-id/x-1", serial: "S1" }, { name: "/dev/sdaa" }]);
  expect(nameOf("/dev/sda1", disks), "a partition is never formatted by its disk's name").toEqual({
    name: "/dev/sda1",
  });
  await expect(read({ size: 512 })).rejects.toThrow("lsblk");
});

test.each([
  [{}, /tests nothing/],
  [{ minSize: "100" }, /not the size of a disk/],
  [{ minSize: "2T", maxSize: "1T" }, /below the minimum/],
  [{ model: "" }, /is empty/],
])("the selector %j is refused", (selector, message) => {
  expect([...checkSelector(selector, [])]).toMatchObject([{ message: expect.stringMatching(message) }]);
});

test("in lvmd.yaml, a selector with a misspelt key or a shared group is an error", () => {
  const parse = (selector, ...more) =>
    parseConfig(
      JSON.stringify({ "device-classes": [{ name: "a", "volume-group": "vg", "disk-selector": selector }, ...more] }),
      "f",
    );
  expect(parse({ "min-size": "1T", "add-new-disks": true }).classes[0].selector).toEqual({
    minSize: "1T",
    addNewDisks: true,
  });
  expect(() => parse({ "min-size": "1T", modle: "x" })).toThrow(/no other key/);
  expect(() => parse({ "min-size": "1T" }, { name: "b", "volume-group": "vg" })).toThrow(/needs its own/);
});

describe("replacing a disk", () => {
  const replica = (name, { replicated = true, peer = true, skipped = false, own = false, failedOn = [] } = {}) => {
    const at = (node, healthy) => ({ node, diskful: true, votes: true, healthy, serves: healthy, peers: new Set() });
    const replicas = [at("n", own), at("other", peer)];
    return {
      volume: { name, replicated, quorum: { votes: "majority", upToDate: "off" }, replicas },
      own: replicas[0],
      skipped,
      failedOn,
    };
  };
  const lv = (name, damaged, thinPool = "") => ({ name, damaged, thinPool });
  const partial = (...volumes) => ({ state: "partial", members: ["/dev/sda"], volumes });
  const GONE = { state: "gone", members: [], volumes: [] };
  const judge = (provider, backend, replicas, snapshots = []) =>
    judgeReplacement(
      { provider, backend: provider === "LVM" ? "vg" : "vg/thin" },
      { node: "n", backend, replicas, snapshots },
    );

  test("a thick pool loses only what lay on the disk, and a thin one all", () => {
    const replicas = [replica("a"), replica("b")];
    expect(judge("LVM", partial(lv("a_00000", true), lv("b_00000", false), lv("root", false)), replicas)).toMatchObject(
      { method: "repair", refilled: ["a"], atStake: [] },
    );
    expect(judge("LVM_THIN", partial(lv("thin", true), lv("a_00000", true, "thin")), replicas)).toMatchObject({
      method: "recreate",
      refilled: ["a", "b"],
    });
  });

  test("an only copy is at stake", () => {
    const snapshots = [["n"], ["n", "other"]].map((nodes, at) => ({ resource_name: "a", name: `s${at}`, nodes }));
    expect(judge("LVM", GONE, [replica("a"), replica("b", { peer: false })], snapshots)).toMatchObject({
      atStake: ["b", "a/s0"],
      snapshots: ["a/s1"],
    });
  });

  test("it never destroys another's logical volume, and never lets a volume without DRBD come back empty", () => {
    expect(judge("LVM", partial(lv("root", true)), [])).toMatch(/^root in its volume group would be destroyed/);
    expect(judge("LVM_THIN", partial(lv("thin", true), lv("root", false)), [])).toMatch(/^root /);
    expect(judge("LVM", GONE, [replica("a", { replicated: false })])).toMatch(/as an empty volume/);
  });

  test("a snapshot does not pass for its volume, and a new replica is not set aside", () => {
    const replicas = [replica("a", { skipped: true }), replica("new")];
    expect(lostIn({ state: "whole", members: [], volumes: [lv("a_00000_snap", false)] }, replicas)).toEqual([
      replicas[0],
    ]);
  });

  test("a copy on another failed pool is no good copy, whatever it says", () => {
    const resources = ["n", "Other"].map((node_name) => ({
      ...{ name: "a", node_name, flags: [], props: {}, state: {}, quorum: { votes: "majority", upToDate: "off" } },
      layer_object: { drbd: { promotion_score: 1 } },
      volumes: [{ storage_pool_name: "data", state: { disk_state: "UpToDate" } }],
    }));
    const atStakeBeside = (pool) => {
      const pools = [{ node_name: "Other", storage_pool_name: "data", total_capacity: 1, props: {}, ...pool }];
      return judge("LVM", GONE, replicasIn(resources, "n", "data", pools)).atStake;
    };
    const broken = { props: { "Aux/piraeus.io/disks": '{"version":1,"stage":"broken"}' } };
    expect([{}, { total_capacity: 0 }, broken].map(atStakeBeside)).toEqual([[], ["a"], ["a"]]);
  });

  test("the last disk that serves a volume is set aside only once it is given up", () => {
    const replicas = [
      replica("spare", { own: true }),
      replica("last", { own: true, peer: false }),
      replica("both", { own: true, failedOn: ["other"] }),
      replica("detached", { peer: false }),
    ];
    const lost = (givenUp) => lostIn(GONE, replicas, givenUp).map(({ volume }) => volume.name);
    expect([lost([]), lost(["last"])]).toEqual([
      ["spare", "detached"],
      ["spare", "last", "detached"],
    ]);
  });

  test.each([
    "{",
    '{"version":2,"pool":"a","id":"1"}',
    '{"version":1,"pool":"a","id":"1","device":["/dev/a"]}',
    '{"version":1,"pool":"a","id":"1","devices":["/dev/../a"]}',
  ])("the request %s is not acted on", (text) =>
    expect(replaceRequestFor({ metadata: { annotations: { "replace-disk.zea.piraeus.io/n": text } } }, "n")).toBe(
      "invalid",
    ),
  );
});
