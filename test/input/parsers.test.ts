// Each reader is given damaged copies of what it normally reads. What it makes of sound input is tested beside it.
import { readFileSync } from "node:fs";
import { gzipSync } from "node:zlib";
import fc from "fast-check";
import { expect, test } from "vitest";
import { LOCAL_DRIVER, localNames } from "../../src/api/local-names.ts";
import { parseConfig } from "../../src/api/lvmd/config.ts";
import { parseFieldRef, resolveProperties } from "../../src/api/properties.ts";
import { freeBytesIn, reportOf } from "../../src/api/storage-report.ts";
import { inspect, sha256, unpack } from "../../src/backup/format.ts";
import { formatRecord, parseRecord } from "../../src/decide/failover/marks.ts";
import { readHostFacts } from "../../src/diagnose/doctor/host-facts.ts";
import { withoutSecrets } from "../../src/diagnose/secrets.ts";
import { parseEvent } from "../../src/drbd/model/events.ts";
import { parseSettings } from "../../src/drbd/model/settings.ts";
import { applyEvent } from "../../src/drbd/model/state.ts";
import { KubeError } from "../../src/kube/errors.ts";
import { parseDuration } from "../../src/kube/model/duration.ts";
import { matchesRequirements, parseSelector } from "../../src/kube/model/labels.ts";
import { parseQuantity } from "../../src/kube/model/quantity.ts";
import { imageRelease, tagOf } from "../../src/kube/model/release.ts";
import { readData, readOutcome } from "../../src/linstor/answers.ts";
import { poolSchema } from "../../src/linstor/model/objects.ts";
import { parseMountTable } from "../../src/local/mount-table.ts";
import { layoutOf } from "../../src/lvm/layout.ts";
import { parseGroup } from "../../src/lvm/report.ts";
import { readSettings } from "../../src/migrate/database/installation.ts";
import { admissionReview, judge } from "../../src/operator/admission/review.ts";
import { splitImage } from "../../src/render/held-images.ts";
import { parseBindAddress } from "../../src/runtime/endpoints.ts";
import { withPools } from "../api/objects.ts";
import { damagedJson, damagedText, either, expectSurvives, INHERITED, settings } from "./damage.ts";

const fixture = (path) => readFileSync(new URL(`../fixtures/${path}`, import.meta.url));
const finiteOrAbsent = (value) => expect(value === undefined || Number.isFinite(value), String(value)).toBe(true);

const events = fixture("drbd/07-io-error/04-reconnected/node-b.now.events2").toString();
function mergeEvents(text) {
  const resources = new Map();
  for (const event of text.split("\n").flatMap((line) => parseEvent(line) ?? [])) applyEvent(resources, event, 0);
}

const names = localNames(LOCAL_DRIVER);
const report = {
  classes: [{ name: "ssd", type: "thick", default: true, allocatableBytes: 5 }],
  orphans: [{ id: "a" }],
};
function useReport(text) {
  const read = reportOf({ metadata: { annotations: { [names.report]: text } } }, names);
  expect(freeBytesIn(read, "", [])).toBeGreaterThanOrEqual(0);
  // These end up in messages and tables.
  for (const { name, type, problem } of read?.classes ?? []) `${name}${type}${problem}${read.problem}`;
  for (const { id } of read?.orphans ?? []) `${id}`;
}

const request = { method: "GET", path: "/v1/view/storage-pools" };
const codes = [{ ret_code: 20709377, message: "Done.", obj_refs: { Node: "a" } }];
const pool = { storage_pool_name: "a", node_name: "b", provider_kind: "LVM", props: { a: "b" }, reports: codes };

const object = withPools({ name: "fast", lvmThinPool: { thinPool: "a" }, source: { hostDevices: ["/dev/a"] } });
function review(text) {
  const { data } = admissionReview.safeParse(JSON.parse(text));
  if (data) expect(judge(data.request).uid).toBe(data.request.uid);
}

const { header } = inspect(fixture("backup/v1-plain.zeabackup"));
/** With a right checksum, so that the damage is not simply noticed there. */
function restore(headerText, objectText) {
  const line = Buffer.from(`${objectText}\n`);
  const first = headerText ?? JSON.stringify({ ...header, objects: 1, unpackedBytes: line.length });
  const rest = Buffer.concat([Buffer.from(`${first}\n`), gzipSync(line)]);
  return unpack(Buffer.concat([Buffer.from(`zea-backup 1 ${sha256(rest)}\n`), rest]));
}

const lvmd = {
  "device-classes": [
    { name: "a", "volume-group": "a", type: "thin", "thin-pool": { name: "p", "overprovision-ratio": 2 } },
    { name: "b", default: true, type: "file", file: { directory: "/a", "size-gb": 1 } },
  ],
  "lvcreate-option-classes": [{ name: "raid", options: ["--type=raid1"] }],
};

test.each([
  ["DRBD's events", damagedText(events), mergeEvents, /^events2 /],
  [
    "DRBD's settings",
    either([{ resource: "a", options: { quorum: "majority", "on-no-quorum": "io-error" } }]),
    parseSettings,
    /^show --json/,
  ],
  [
    "label selectors",
    damagedText("a=b,c!=d,e in (f,g),!h,i>1"),
    (text) => matchesRequirements(parseSelector(text), { a: "b" }),
    /^(expected|the key|the value) /,
  ],
  [
    "quantities",
    damagedText("1.5Gi", "-1e3", "100m"),
    (text) => expect((parseQuantity(text) ?? 0n) ** 2n).toBeLessThan(2n ** 126n),
  ],
  ["durations", damagedText("1h30m", "-.5s"), (text) => finiteOrAbsent(parseDuration(text))],
  ["field paths", damagedText("metadata.labels['a/*']", "metadata.name"), parseFieldRef],
  ["bind addresses", damagedText("[::1]:8080", ":80"), parseBindAddress, /^write it as/],
  ["lvmd.yaml", either(lvmd), (text) => parseConfig(text, "lvmd.yaml"), /^lvmd\.yaml(:\d+:| is empty)/],
  [
    "lvcreate's options",
    damagedText("--type raid10 -i 2 -m1 --alloc=anywhere"),
    (text) => expect(layoutOf(text.split(" ", 1000)).legs).toBeGreaterThan(0),
  ],
  [
    "LVM's reports",
    either(JSON.parse(fixture("lvm/thick.fullreport.json").toString())),
    (text) => {
      const { sizeBytes, freeBytes, lvs } = parseGroup(text);
      for (const size of [sizeBytes, freeBytes, ...[...lvs.values()].map((lv) => lv.sizeBytes)]) finiteOrAbsent(size);
    },
    /^LVM's report cannot be read/,
  ],
  [
    "the mount table",
    damagedText("36 35 98:0 / /mnt/a\\040b rw shared:1 - ext4 /dev/a rw\n"),
    parseMountTable,
    /^cannot read this line/,
  ],
  ["a node's storage report", either(report), useReport],
  [
    "a node's fail-over record",
    either({ taintedFor: { a: "pv" }, promotable: { a: 1 }, lostBy: { "a/b": 2 } }),
    (text) => expect(parseRecord(formatRecord(parseRecord(text)))).toEqual(parseRecord(text)),
  ],
  [
    "the doctor's probe",
    damagedText("release 6.1\ndrbd 9.2.1\nlockdown [none]\n0 device 8:0 lvm\ngroups 8:0:vg\nend yes\n"),
    (text) => readHostFacts(text, { root: "/host", paths: ["/a"], devices: ["/dev/a"], groups: true }),
    /^the probe did not finish/,
  ],
  [
    "LINSTOR's views",
    either([pool]),
    (text) => readData(request, { status: 200, text }, poolSchema.array()),
    /^the answer to|^LINSTOR refused|got HTTP/,
  ],
  [
    "LINSTOR's return codes",
    either(codes),
    (text) => readOutcome(request, { status: 200, text }),
    /^the answer to|^LINSTOR refused|got HTTP/,
  ],
  [
    "linstor.toml",
    damagedText('[db]\nconnection_url = "k8s"\npassword = "a"\n'),
    readSettings,
    /^the controller's linstor.toml/,
  ],
  ["the API server's refusals", either({ reason: "Gone", message: "a" }), (text) => KubeError.from(410, text, "GET")],
  [
    "admission reviews",
    damagedJson({ apiVersion: "admission.k8s.io/v1", request: { uid: "a", object, oldObject: object } }),
    review,
  ],
  ["a backup's header", either(header), (text) => restore(text, "{}"), /^its? /],
  [
    "a backup's objects",
    either({ apiVersion: "v1", kind: "Secret", metadata: { name: "a", namespace: "b" } }),
    (text) => restore(undefined, text),
    /^its? /,
  ],
])("damage to %s gives a value or a clear error", (_, input, read, refusal?) =>
  expectSurvives(input, read, 200, refusal),
);

test("damage that takes many cases to meet is survived too", async () => {
  expect(parseRecord('{"promotable":{"a":1e999}}').promotable.size).toBe(0);
  expect(() => readSettings('[db]\nconnection_url.a = "b"')).toThrow("as text");
  const secret = { apiVersion: "v1", kind: "Secret", metadata: { name: "a", namespace: { toString: 1 } } };
  await expect(restore(undefined, JSON.stringify(secret))).rejects.toThrow('invalid at "metadata.namespace"');
  const oldObject = { ...object, kind: "Other", spec: { storagePools: null } };
  expect(judge({ uid: "a", object, oldObject }).allowed).toBe(true);
});

test("an image reference comes apart into what it was made of", () => {
  const base = fc.constantFrom("", "quay.io/a/", "localhost:5000/", "[::1]:5000/a/");
  const tag = fc.constantFrom(undefined, "v1.35.3", "latest", "1.2.3-rc.1");
  const property = fc.property(
    base,
    fc.stringMatching(/^[a-z][\w.-]{0,9}$/),
    tag,
    fc.boolean(),
    (b, name, t, pinned) => {
      const version = `${t ? `:${t}` : ""}${pinned ? "@sha256:0123" : ""}`;
      expect(splitImage(b + name + version)).toEqual({ base: b, name, version });
      expect(tagOf(b + name + version)).toBe(t);
      expect(imageRelease(b + name + version)).toBe({ "v1.35.3": "1.35.3", "1.2.3-rc.1": "1.2.3" }[t]);
    },
  );
  fc.assert(property, settings(100));
});

test("a field path finds the label that it names, and only if the node has it", () => {
  const key = fc.oneof(fc.constantFrom(...INHERITED), fc.stringMatching(/^[\w./'\][-]{1,9}$/));
  const property = fc.property(key, fc.boolean(), (name, present) => {
    const valueFrom = { nodeFieldRef: `metadata.labels['${name}']` };
    const node = { metadata: { labels: present ? { [name]: "x" } : {} } };
    expect(Object.entries(resolveProperties([{ name, valueFrom, optional: true }], node))).toEqual(
      present ? [[name, "x"]] : [],
    );
  });
  fc.assert(property, settings(100));
});

// In quadratic time each of these takes far longer than a test may.
test.each(["://a:", "eyJ-", '"'])("a secret is still found behind 2 MB of %s", (unit) => {
  const text = `password=a${unit.repeat(2e6 / unit.length)}b\nhttps://me:hunter2@host`;
  expect(withoutSecrets(text, "***", () => {})).toBe("password=***\nhttps://me:***@host");
});
