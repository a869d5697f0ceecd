import fc from "fast-check";
import { expect, test } from "vitest";
import { localNames } from "../../src/api/local-names.ts";
import { reportOf } from "../../src/api/storage-report.ts";
import { recordFor } from "../../src/api/volume-record.ts";
import { decodeRecord, encodeRecord, isSameRecord } from "../../src/cluster/records.ts";
import { inventoryOf } from "../../src/local/node/inventory.ts";
import { recordInTags, retagging } from "../../src/lvm/record-tags.ts";
import { readLocal } from "../../src/protect/recovery/local.ts";
import { GiB, idOf, recordOf } from "./support.ts";

const labelled = fc.dictionary(
  fc.stringMatching(/^[a-z]+$/),
  fc.string({ unit: "grapheme", maxLength: 400, size: "max" }),
  {
    noNullPrototype: true,
  },
);
const records = labelled.map((labels) => recordOf(1, { claim: { namespace: "a", name: "b", labels } }));

test("a record of version 1 opens", () => {
  expect(decodeRecord("1.eLt24JFfQ_GoIbJPDaBAF0yYgAgLGBcKDHGFRnFGfgFaUBhiCYuc_OTEHFoECAkBAABHZE_B")).toEqual(
    recordOf(1),
  );
});

test("any record replaces any other in LVM's tags, in any order, and other tags stay", () => {
  fc.assert(
    fc.property(records, records, (first, second) => {
      const tags = new Set(["theirs", "zea.unfinished"]);
      for (const record of [first, second]) {
        const args = retagging([...tags], encodeRecord(record));
        for (let at = 0; at < args.length; at += 2) tags[args[at] === "--addtag" ? "add" : "delete"](args[at + 1]);
        expect(isSameRecord(decodeRecord(recordInTags([...tags].reverse())), record)).toBe(true);
        expect(retagging([...tags], encodeRecord(record))).toEqual([]);
      }
      for (const tag of tags) expect(tag).toMatch(/^[\w.=-]{1,1024}$/);
      expect([...tags]).toEqual(expect.arrayContaining(["theirs", "zea.unfinished"]));
    }),
    { seed: 17 },
  );
});

test("a damaged record is never read as another", () => {
  const text = encodeRecord(recordOf(1));
  fc.assert(
    fc.property(fc.nat(text.length - 1), fc.string({ maxLength: 2 }), (at, other) => {
      const read = decodeRecord(text.slice(0, at) + other + text.slice(at + 1));
      expect(typeof read === "string" ? recordOf(1) : read).toEqual(recordOf(1));
    }),
    { seed: 17, numRuns: 500 },
  );
  expect(decodeRecord(text.slice(0, -8))).toBe("its record is damaged");
  expect(decodeRecord(`2${text.slice(1)}`)).toMatch(/version 2, which needs a newer zea/);
  expect(decodeRecord(encodeRecord(recordOf(1, { name: "../x" })))).toBe("its record is damaged");
  expect(decodeRecord(encodeRecord(recordOf(1, { storageClass: "x".repeat(1e6) })))).toBe("its record is damaged");
});

const pvIn = (phase, policy = "Delete") => ({
  metadata: { name: "pvc-1" },
  spec: {
    capacity: { storage: "1Gi" },
    claimRef: { namespace: "shop", name: "data", uid: "u" },
    csi: { driver: "topolvm.io", volumeHandle: idOf(1) },
    persistentVolumeReclaimPolicy: policy,
  },
  status: { phase },
});

test("a record has the claim's labels, and none of its other annotations", () => {
  const annotations = { "meta.helm.sh/release-name": "db", token: "hunter2" };
  const { claim } = recordFor(pvIn("Bound"), { metadata: { uid: "u", labels: { app: "db" }, annotations } });
  expect(claim).toMatchObject({ labels: { app: "db" } });
  expect(claim.annotations).toEqual({ "meta.helm.sh/release-name": "db" });
});

test("a record is not replaced by one that knows less", () => {
  expect(recordFor(pvIn("Available"), undefined)).toBeUndefined();
  expect(recordFor(pvIn("Bound"), undefined)).toBeUndefined();
  expect(recordFor(pvIn("Bound"), { metadata: { uid: "another" } })).toBeUndefined();
});

test("a record says when nobody will want the claim back", () => {
  expect(recordFor(pvIn("Released", "Retain"), undefined).unclaimed).toBe("Released");
  const ownerReferences = [{ kind: "Pod", controller: true }];
  expect(recordFor(pvIn("Bound"), { metadata: { uid: "u", ownerReferences } }).unclaimed).toBe("Ephemeral");
  const labels = { "zea.piraeus.io/temporary": "true" };
  expect(recordFor(pvIn("Bound"), { metadata: { uid: "u", labels } }).unclaimed).toBe("Ephemeral");
});

test("a node with more records than its report holds says so, and stays within an annotation", () => {
  const names = localNames("topolvm.io");
  const volumes = Array.from({ length: 3000 }, (_, n) => ({
    ...{ id: idOf(n), deviceClass: "ssd", sizeBytes: GiB, readOnly: n >= 2000, createdAt: new Date(0).toISOString() },
    record: n < 2000 ? encodeRecord(recordOf(n)) : undefined,
  }));
  const status = { classes: [{ name: "ssd", type: "thin", availableBytes: 0, volumes }] };
  const text = JSON.stringify(inventoryOf(status, [], names).report);
  expect(text.length).toBeLessThan(200 * 1024);
  const node = { metadata: { name: "node-1", annotations: { [names.report]: text } } };
  const remarks = { unseen: [], notes: [] };
  const copies = readLocal([node], [], remarks);
  expect(copies).toHaveLength(reportOf(node, names).recorded.length);
  expect(remarks.unseen).toMatchObject([{ why: expect.stringContaining(`${copies.length} of 2000`) }]);
});
