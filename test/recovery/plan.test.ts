import fc from "fast-check";
import { expect, test } from "vitest";
import { judgeLocal } from "../../src/decide/recovery/local.ts";
import { planRecovery } from "../../src/decide/recovery/plan.ts";
import { GiB, idOf, recordOf } from "./support.ts";

const copy = (number, record = {}, more = {}) => ({
  ...{ id: idOf(number), node: "node-1", driver: "topolvm.io", deviceClass: "ssd", sizeBytes: GiB },
  record: recordOf(number, record),
  ...more,
});
const plan = (copies, { pvs = [], claims = [], objects = [], names = [] } = {}) =>
  planRecovery(judgeLocal(copies, objects), { pvs, claims }, names);
const outcomes = (...args) => plan(...args).map(({ verdict }) => verdict.reason ?? verdict.state);
const sameClaim = { claim: recordOf(1).claim };
const [pv, claim] = plan([copy(1)])[0].verdict.create;
const otherPv = (name, claimRef = undefined) => ({ metadata: { name }, spec: { claimRef } });

test.each([
  ["no record", [copy(1, {}, { record: "it has no record" })], {}, ["NoRecord"]],
  ["the record of another volume", [copy(1, { handle: idOf(2) })], {}, ["NoRecord"]],
  ["a volume on two nodes", [copy(1), copy(1, {}, { node: "node-2" })], {}, ["Ambiguous"]],
  ["a volume that has shrunk", [copy(1, {}, { sizeBytes: GiB / 2 })], {}, ["WrongSize"]],
  ["two volumes of one claim", [copy(1), copy(2, sameClaim)], {}, ["Ambiguous", "Ambiguous"]],
  ["two volumes of one name", [copy(1), copy(2, { name: "pvc-1" })], {}, ["Ambiguous", "Ambiguous"]],
  ["a rival that is refused", [copy(1), copy(2, sameClaim, { sizeBytes: 1 })], {}, ["Ambiguous", "WrongSize"]],
  ["a choice by name", [copy(1), copy(2, sameClaim)], { names: ["pvc-2"] }, ["Ready"]],
  [
    "an earlier volume of a claim",
    [copy(1), copy(2, { ...sameClaim, unclaimed: "Released" })],
    {},
    ["Ready", "Released"],
  ],
  ["a released volume by name", [copy(1, { unclaimed: "Released" })], { names: [idOf(1)] }, ["Ready"]],
  ["a new claim of that name", [copy(1)], { claims: [{ metadata: claim.metadata, spec: {} }] }, ["ClaimTaken"]],
  ["another volume kept for the claim", [copy(1)], { pvs: [otherPv("x", sameClaim.claim)] }, ["ClaimTaken"]],
  ["another PersistentVolume of that name", [copy(1)], { pvs: [otherPv("pvc-1")] }, ["NameTaken"]],
  ["another LogicalVolume of that name", [copy(1)], { objects: [otherPv("pvc-1")] }, ["NameTaken"]],
])("%s", (_, copies, cluster, expected) => {
  expect(outcomes(copies, cluster)).toEqual(expected);
});

test("a name that no volume has is an error", () => {
  expect(() => plan([copy(1)], { names: ["pvc-2"] })).toThrow("no volume pvc-2");
});

test("a run that was cut off makes only what is missing", () => {
  const missing = (cluster) => plan([copy(1)], cluster)[0].verdict.create;
  expect(missing({ pvs: [pv] })).toEqual([claim]);
  expect(missing({ claims: [claim] })).toEqual([pv]);
  expect(missing({ pvs: [pv], claims: [claim] })).toEqual([]);
  const released = { ...pv, spec: { ...pv.spec, claimRef: { ...pv.spec.claimRef, uid: "deleted" } } };
  expect(missing({ pvs: [released] })).toEqual([]);
});

test("no two objects of a plan have one name, whatever the order of the nodes", () => {
  const few = fc.integer({ min: 1, max: 4 });
  const copies = fc.uniqueArray(fc.tuple(few, few, few, few, fc.boolean()), {
    selector: ([id, node]) => `${id} ${node}`,
  });
  fc.assert(
    fc.property(copies, (all) => {
      const found = all.map(([id, node, name, claim, isReleased]) =>
        copy(
          id,
          { name: `pvc-${name}`, claim: recordOf(claim).claim, unclaimed: isReleased ? "Released" : undefined },
          { node: `node-${node}` },
        ),
      );
      const made = (list) =>
        plan(list).flatMap(({ verdict }) => (verdict.create ?? []).map(({ metadata }) => metadata.name));
      expect(new Set(made(found)).size).toBe(made(found).length);
      expect(made(found.toReversed())).toEqual(made(found));
    }),
    { seed: 17, numRuns: 500 },
  );
});
