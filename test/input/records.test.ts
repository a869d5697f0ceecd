// What Zea stores in annotations and properties, where anybody with a right to the object can edit it.
import { gzipSync } from "node:zlib";
import fc from "fast-check";
import { expect, test } from "vitest";
import { CURRENT_ANNOTATION, currentText, vouchesFor } from "../../src/api/claim-summary.ts";
import { INTEGRITY_RECORD, parseRequest, recordOf } from "../../src/api/integrity.ts";
import { copyNameFor, MOVE_RECORD, MOVE_REPORT, moveRecordOf, moveReportOf } from "../../src/api/local-move.ts";
import { USAGE_ANNOTATION, usageOf, usageText } from "../../src/api/usage.ts";
import { historyData, historyIn } from "../../src/cluster/capacity/history.ts";
import { readPoolRecord, writePoolRecord } from "../../src/decide/disks/records.ts";
import { CLAIMS, DRAINED_NODES, drainedNodesOf, isClaimed } from "../../src/decide/disruption/claims.ts";
import { readNames, writeNames } from "../../src/decide/properties.ts";
import { recordIn } from "../../src/linstor/model/replica-record.ts";
import { readRelease } from "../../src/migrate/check/helm.ts";
import { checkExport } from "../../src/migrate/database/guards.ts";
import { CLAIM_RECORD, claimRecordOn, recordOfClaim } from "../../src/protect/claim-record.ts";
import { rawBlockPolicy, thickPoolsIn } from "../../src/render/raw-block-policy.ts";
import { either, expectSurvives, settings } from "./damage.ts";

const annotated = (key, text, more = {}) => ({ metadata: { name: "a", ...more, annotations: { [key]: text } } });
const counts = (values) => expect(values.filter((one) => !Number.isSafeInteger(one) || one < 0)).toEqual([]);
const texts = (values) => expect(values.filter((one) => typeof one !== "string")).toEqual([]);

const move = { version: 1, phase: "Copying", sourceId: "s", round: 1, sizeBytes: 4, from: "a", claim: { name: "c" } };
const copyWith = (text) => annotated(MOVE_RECORD, text, { name: copyNameFor("s"), uid: "u" });
const claim = { metadata: { name: "db", labels: { a: "b" } }, spec: { accessModes: ["ReadWriteOnce"] } };
const NOW = new Date("2027-01-01T00:00:00Z");

test.each([
  [
    "a volume's usage",
    either({ version: 1, usedBytes: 1, fileSystemBytes: 2 }),
    (text) => counts(Object.values(usageOf(annotated(USAGE_ANNOTATION, text)) ?? {})),
  ],
  [
    "the pools' history",
    either({ version: 1, pools: { "local/a/b": [[29_000_000, 5]] } }),
    (text) => {
      const history = historyIn({ data: { "history.json": text } }) ?? new Map();
      for (const [at] of [...history.values()].flat()) new Date(at).toISOString();
      expect(historyIn({ data: historyData(history, +NOW) }).size).toBe(history.size);
    },
  ],
  [
    "the mark of current summaries",
    either(JSON.parse(currentText("holder", ["behind"]))),
    (text) =>
      expect(vouchesFor({ ...annotated(CURRENT_ANNOTATION, text), spec: { holderIdentity: "new" } }, "a")).toBe(false),
  ],
  [
    "a request to resolve a split brain",
    either({
      action: "resolve",
      keep: "a",
      generations: { a: "1" },
      seen: { a: { writtenBytes: 1, changedBytes: 2 } },
    }),
    (text) => {
      const request = parseRequest(text);
      if (typeof request !== "string") expect(parseRequest(JSON.stringify(request))).toEqual(request);
    },
  ],
  [
    "a volume's integrity record",
    either({ split: ["a"], verified: { at: "2027", differences: [{ nodes: ["a", "b"], volume: 0, bytes: 1 }] } }),
    (text) => {
      const { split = [], verified } = recordOf(annotated(INTEGRITY_RECORD, text));
      texts([...split, ...(verified?.differences.flatMap(({ nodes }) => nodes) ?? [])]);
    },
  ],
  [
    "a move's record",
    either(move),
    (text) => {
      const { sourceId, from } = moveRecordOf(copyWith(text)) ?? move;
      texts([sourceId, from]);
    },
  ],
  [
    "a move's report",
    either({ version: 1, for: "u/1", port: 1, host: "a", fenced: true }),
    (text) => {
      const report = moveReportOf(annotated(MOVE_REPORT, text), copyWith(JSON.stringify(move)));
      expect([typeof (report.port ?? 0), typeof (report.fenced ?? false)]).toEqual(["number", "boolean"]);
    },
  ],
  [
    "a pool's record",
    either({ version: 1, stage: "refilling", survivors: ["a"] }),
    (text) => {
      const [key] = Object.keys(writePoolRecord({ version: 1 }));
      const record = readPoolRecord({ [key]: text });
      if (record) expect(readPoolRecord(writePoolRecord(record))).toEqual(record);
    },
  ],
  [
    "the record of a volume's replicas",
    either({ count: 2, nodes: ["a"], work: { why: "Move", voters: 3, from: "a" } }),
    (text) => counts([(recordIn({ "Aux/zea.piraeus.io/replicas/v1": text }).count ?? 1) - 1]),
  ],
  [
    "the drained nodes",
    either({ a: "2027-01-01T00:00:00Z" }),
    (text) => texts([...drainedNodesOf(annotated(DRAINED_NODES, text)).values()]),
  ],
  [
    "the claims to disrupt",
    either({ version: 1, serial: 1, claims: { "drain/a": { at: NOW.toISOString(), forMs: 9 } } }),
    (text) => expect(isClaimed(annotated(CLAIMS, text), "drain/b", NOW)).toBe(false),
  ],
  ["the names of applied properties", either(["a", "b"]), (text) => texts(readNames(text) ?? [])],
  [
    "a claim's record",
    either(recordOfClaim(claim)),
    (text) => {
      const { name = "", labels = {}, spec } = claimRecordOn(annotated(CLAIM_RECORD, text)) ?? {};
      texts([name, ...Object.values(labels), ...(spec?.accessModes ?? [])]);
    },
  ],
  [
    "a Helm release",
    either({
      manifest: "kind: Secret\nmetadata: {name: a, annotations: {b: c}}\n",
      chart: { metadata: { name: "c" } },
    }),
    (text) => {
      const { deletes = [] } = readRelease({
        metadata: {},
        data: { release: btoa(gzipSync(text).toString("base64")) },
      });
      texts(deletes.flatMap(({ kind, metadata }) => [kind, metadata.name]));
    },
  ],
  [
    "the export of LINSTOR's database",
    either({ tables: [{ name: "NODES", data: [{ node_name: "A" }] }] }),
    (text) => expect(checkExport(text, { items: [{ kind: "node", name: "a" }] }).get("nodes")).toBe(1),
    /^the export /,
  ],
])("damage to %s gives a sound value or none", (_, input, read, refusal?) => expectSurvives(input, read, 100, refusal));

test("what was written is read back", () => {
  const names = fc.uniqueArray(fc.stringMatching(/^\w[\w-]{1,9}$/), { minLength: 1 });
  const property = fc.property(names, fc.maxSafeNat(), fc.string({ unit: "binary" }), (pools, usedBytes, word) => {
    expect(usageOf(annotated(USAGE_ANNOTATION, usageText({ usedBytes })))).toEqual({ usedBytes });
    expect(readNames(writeNames([word]))).toEqual([word]);
    expect(thickPoolsIn(rawBlockPolicy(pools)[0]).sort()).toEqual(pools.toSorted());
    const record = recordOfClaim({ ...claim, metadata: { name: "db", annotations: { note: word } } });
    expect(claimRecordOn(annotated(CLAIM_RECORD, JSON.stringify(record))).annotations).toEqual({ note: word });
  });
  fc.assert(property, settings(50));
});
