// What other programs print, and what is read from disks and from another node.
import fc from "fast-check";
import { expect, test } from "vitest";
import { readZpool } from "../../src/cluster/disks/backends.ts";
import { probeDevice } from "../../src/cluster/disks/devices.ts";
import { listDisks } from "../../src/cluster/disks/inventory.ts";
import { listTagged } from "../../src/cluster/disks/lvs.ts";
import { resourceOf } from "../../src/decide/disks/refill.ts";
import { loaderFailure } from "../../src/decide/nodes/loader.ts";
import { declaredInterfaces } from "../../src/decide/nodes/networks.ts";
import { resourceOfLv } from "../../src/decide/recovery/layout.ts";
import { readingOf } from "../../src/diagnose/doctor/trial/script.ts";
import { parseGenerations, parseStatus } from "../../src/drbd/model/status.ts";
import { BTRFS, EXT4, extStateOf, XFS } from "../../src/local/filesystems.ts";
import { framesIn } from "../../src/local/move/node/link.ts";
import { failureOf } from "../../src/lvm/command.ts";
import { parseSegments } from "../../src/lvm/segments.ts";
import { explain, wordsOf } from "../../src/protect/mover/errors.ts";
import { entryOf, snapshotsSchema, tagsOf } from "../../src/protect/mover/tags.ts";
import { damagedJson, damagedText, either, expectSurvives, settings } from "./damage.ts";

const printing =
  (outputs) =>
  async ([program]) => ({ code: 0, stdout: outputs[program] ?? "", stderr: "" });
const finite = (values) => expect(values.filter((one) => !Number.isFinite(one))).toEqual([]);
const UNREADABLE = /^\w+ printed something that Zea cannot read/;

const device = { volume: 0, "disk-state": "UpToDate", size: 4 };
const peerDevice = { volume: 0, "replication-state": "Established", "out-of-sync": 0 };
const peer = { "peer-node-id": 1, name: "b", "connection-state": "Connected", "peer-role": "Secondary" };
const drbd = {
  "node-id": 0,
  role: "Primary",
  devices: [device],
  connections: [{ ...peer, peer_devices: [peerDevice] }],
};
const words = Object.fromEntries(
  "name type vendor model serial wwn tran subsystems".split(" ").map((key) => [key, "a"]),
);
const disk = { ...words, size: 1024, rota: "1", ro: false, rm: null };
const tags = [...tagsOf({ id: "a", name: "a", claim: "a", record: "{}" }), "complete"];

test.each([
  [
    "DRBD's status",
    either([drbd]),
    (text) => finite(parseStatus(text).devices.map(({ volume }) => volume)),
    /^status --json printed no/,
  ],
  [
    "DRBD's generations",
    damagedText(`${"1A2B3C4D5E6F7A8B:".repeat(4)}1:1\n`),
    (text) => expect(parseGenerations(text).join()).toMatch(/^([\da-f]{16},?)*$/),
    /^get-gi printed no/,
  ],
  [
    "lsblk's disks",
    either({ blockdevices: [disk] }),
    async (lsblk) => finite((await listDisks(printing({ lsblk }))).map(({ sizeBytes }) => sizeBytes)),
    UNREADABLE,
  ],
  [
    "wipefs's signatures",
    damagedText(JSON.stringify({ signatures: [{ type: "ext4" }] })).filter((text) => text.trim() !== ""),
    async (wipefs) => {
      const { signs } = await probeDevice(printing({ lsblk: '{"blockdevices":[{"name":"a"}]}', wipefs }), "/dev/a");
      expect(signs, "a disk with data must not pass for blank").toHaveLength(1);
    },
    UNREADABLE,
  ],
  [
    "the list of LVs",
    damagedText("  vg,pvc-1_00000,4194304,Vwi-a-tz--,pool,1044480,520192,a,b\n"),
    async (lvs) => finite((await listTagged(printing({ lvs }))).map(({ sizeBytes }) => sizeBytes)),
    UNREADABLE,
  ],
  [
    "LVM's segments",
    damagedText("  a /dev/sda:0-255 /dev/disk/by-path/pci-0000:00:1f:0-255\n"),
    (text) => {
      for (const { extents } of parseSegments(text).flatMap(({ areas }) => areas)) expect(extents).toMatch(/^\d+-\d+$/);
    },
  ],
  [
    "LVM's errors",
    damagedText(
      '{"log_type":"error", "log_message":"Volume group \\"vg\\" not found", "a":"b"}',
      "  File descriptor 3 (pipe) leaked\n  /dev/sdz: open failed\n  Insufficient free space",
    ),
    (stdout) => expect(failureOf({ code: 5, stdout, stderr: "" }, ["vg"]).message).toMatch(/^.{1,800}$/s),
  ],
  [
    "the names of LINSTOR's LVs",
    damagedText("pvc-1_00000", "pvc-1.meta_00000_snap"),
    (name) => expect([resourceOf, resourceOfLv].every((read) => name.startsWith(read(name) ?? ""))).toBe(true),
  ],
  [
    "zpool's listing",
    damagedText("tank\t1G\n\tmirror-0\t1G\n\t/dev/sda1\t-\nlogs\n\t/dev/sdb1\t-\n"),
    (text) => expect(readZpool(text).leaves.join("")).toMatch(/^(\/dev\/\S*)?$/),
  ],
  [
    "the module loader's log",
    damagedText("\x1b[31mmake: *** Error 2\nmodprobe: ERROR: could not insert 'drbd': Key was rejected by service\n"),
    (message) => {
      const loader = { name: "drbd-module-loader", state: { terminated: { exitCode: 1, message } } };
      for (const line of loaderFailure({ status: { initContainerStatuses: [loader] } }).log)
        expect(line).toMatch(/^> [^\n]{1,300}$/);
    },
  ],
  [
    "Multus's status",
    either([{ name: "zea/fast", ips: ["10.0.0.1"] }]),
    (text) => {
      const metadata = { namespace: "zea", annotations: { "k8s.v1.cni.cncf.io/network-status": text } };
      const { found, waiting } = declaredInterfaces([{ name: "a", networkAttachment: "fast" }], {}, { metadata }, true);
      expect(found.length + waiting.length).toBe(1);
    },
  ],
  [
    "a trial's reading",
    damagedText(`${"a".repeat(64)}  - 1024\n`),
    (text) => expect(readingOf(text)?.digest.length ?? 64).toBe(64),
  ],
  [
    "restic's errors",
    either({ error: { message: "Load(<data/1a>) returned error, retrying after 1s: no such file" } }),
    (line) => expect(explain([wordsOf(line)], 1).message).toMatch(/^\P{Cc}{1,900}$/u),
  ],
  [
    "restic's snapshots",
    damagedJson([{ id: "0123abcd", time: "2027-01-01T00:00:00Z", paths: ["/data"], tags }]),
    (text) => {
      const entries = snapshotsSchema.safeParse(JSON.parse(text)).data?.flatMap((one) => entryOf(one) ?? []) ?? [];
      finite(entries.map(({ time }) => Date.parse(time)));
    },
  ],
])("damage to %s gives a sound value or a clear error", (_, input, read, refusal?) =>
  expectSurvives(input, read, 100, refusal),
);

test("whatever a superblock holds, it gives a size, and one that counts errors is never clean", () => {
  const property = fc.property(fc.uint8Array({ minLength: 1, maxLength: 64 }), (pattern) => {
    const head = Buffer.alloc(69_632, pattern);
    for (const { bytes } of [EXT4, XFS, BTRFS]) expect(bytes(head)).toBeGreaterThanOrEqual(0);
    head.writeUInt32LE(1, 1024 + 0x194);
    expect(extStateOf(head)).toBe("errors");
  });
  fc.assert(property, settings(100));
});

test("any bytes from another node give the same frames wherever they are cut, or a clear error", async () => {
  async function read(pieces) {
    const frames = [];
    try {
      for await (const frame of framesIn(pieces, 300)) frames.push(frame);
    } catch (error) {
      expect(error.message).toMatch(/^the other node sent/);
    }
    return frames;
  }
  const bytes = fc.array(fc.constantFrom(0, 0, 0, 0, 0, 0, 1, 2, 255), { size: "medium" });
  const property = fc.asyncProperty(bytes, async (all) => {
    expect(await read(all.map((one) => Buffer.of(one)))).toEqual(await read([Buffer.from(all)]));
  });
  await fc.assert(property, settings(100));
});
