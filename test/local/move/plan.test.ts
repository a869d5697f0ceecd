import fc from "fast-check";
import { describe, expect, test } from "vitest";
import {
  copyNameFor,
  MOVE_RECORD,
  MOVE_REPORT,
  moveRecordOf,
  moveReportOf,
  moveReportText,
  PHASES,
} from "../../../src/api/local-move.ts";
import { localNames } from "../../../src/api/local-names.ts";
import { describeCallOff } from "../../../src/cli/volumes/local-move-plan.ts";
import { arrivalStep, SCHEDULE_WITHIN_MS } from "../../../src/local/move/controller/arrival-plan.ts";
import { GIVE_UP_STOP_MS, nextStep } from "../../../src/local/move/controller/plan.ts";
import { isStranded } from "../../../src/local/move/controller/pods.ts";
import { placeOf, savedCopyOf, successorOf } from "../../../src/local/move/controller/switch.ts";

const seeded = { seed: 17, numRuns: 3_000 };
const maybe = (value) => fc.option(value, { nil: undefined, freq: 2 });
const digest = maybe(fc.constantFrom("x", "y"));
const problem = maybe(fc.constant("broken"));
const flag = fc.boolean();
const report = fc.record({ sealed: digest, proof: digest, fenced: flag, caughtUp: flag, released: flag, problem });
const phase = fc.constantFrom(...PHASES);
const anyFacts = fc.record({
  record: fc.record({ phase, round: fc.integer({ min: 1, max: 5 }), from: fc.constant("a"), returned: problem }),
  to: fc.constant("b"),
  isWanted: flag,
  source: fc.record({ report, problem, nodeExists: flag }),
  copy: fc.record({ report, problem, isMade: flag }),
  troubledMs: fc.constantFrom(0, GIVE_UP_STOP_MS),
});

/** Whenever the step is taken, the rule holds. The step has to occur. */
function always(step: string, rule) {
  const cases = fc.sample(anyFacts, seeded).filter((facts) => {
    const next = nextStep(facts);
    return (next.phase ?? next.act) === step;
  });
  expect(cases.length).toBeGreaterThan(0);
  expect(cases.filter((facts) => !rule(facts))).toEqual([]);
}

describe("the next step of a move", () => {
  test("switches only to a sealed copy of a fenced volume, on a node that works", () =>
    always(
      "Switching",
      ({ record, source, copy, isWanted }) =>
        record.phase === "Stopping" && isWanted && source.report.fenced && copy.report.sealed && !copy.problem,
    ));
  test("lets the old volume go only once it is proven equal to the copy, which is still there", () =>
    always(
      "Removing",
      ({ record, source, copy }) =>
        record.phase === "Proving" &&
        source.report.proof &&
        source.report.proof === copy.report.sealed &&
        !copy.problem,
    ));
  test("removes the old volume only after that", () =>
    always("removeSource", ({ record }) => record.phase === "Removing"));
  test("is called off only before the switch", () =>
    always("Cancelled", ({ record }) => ["Copying", "Stopping"].includes(record.phase)));
  test("discards a copy only if it holds nothing, or the old volume is known to be there", () =>
    always(
      "discardCopy",
      ({ record, source, copy }) => record.phase === "Cancelled" && (!copy.isMade || source.report.released),
    ));
  test("evicts only behind the fence, when the copy has caught up and nothing is wrong", () =>
    always(
      "evict",
      ({ source, copy }) =>
        source.report.fenced &&
        source.report.caughtUp &&
        ![source, source.report, copy, copy.report].some((one) => one.problem),
    ));
  test("gives a stop up in a new round, in which no earlier seal counts", () =>
    always(
      "Copying",
      (facts) => facts.record.phase === "Stopping" && nextStep(facts).round === facts.record.round + 1,
    ));
  test("gives the pods the old volume back if something else keeps it in use", () => {
    const stepWith = (pods, troubledMs) =>
      nextStep({
        record: { phase: "Stopping", round: 1, from: "a", pods },
        to: "b",
        isWanted: true,
        source: { report: { fenced: true, caughtUp: true, inUse: true } },
        copy: { report: {} },
        troubledMs,
      });
    expect([stepWith(["pod"], 0), stepWith([], 0), stepWith([], GIVE_UP_STOP_MS)]).toMatchObject([
      { act: "evict" },
      { why: { reason: "MoveStalled", message: expect.stringContaining("something else has it mounted") } },
      { phase: "Copying", round: 2 },
    ]);
  });
  test("warns of a move that is being called off only if the old node has a problem", () => {
    const reasonWith = (problem) =>
      nextStep({
        record: { phase: "Cancelled", round: 1, from: "a" },
        source: { report: {}, nodeExists: true, problem },
        copy: { report: {}, isMade: true },
      }).why.reason;
    expect([undefined, "broken"].map(reasonWith)).toEqual(["CancellingMove", "MoveStalled"]);
  });
  test("stops the pods at most three times, and not after they had to come back", () =>
    always("beginStop", ({ record }) => record.round <= 3 && !record.returned));
});

describe("after the switch", () => {
  const [there, refused, unseen, tied] = [
    { node: "b" },
    { refusal: "Insufficient cpu. no new claims to deallocate, preemption: no" },
    {},
    { node: "a" },
  ].map((pod) => ({ name: "db", ...pod }));
  const late = { waitedMs: SCHEDULE_WITHIN_MS };
  const cordoned = { homeRefusal: "cordoned" };
  test.each([
    ["the pod is on the new node", { pods: [there] }, "open"],
    ["one of two is", { pods: [there, refused] }, "SchedulingPods"],
    ["it is refused for long", { pods: [there, refused], ...late }, "the scheduler says of pod db: Insufficient cpu"],
    ["it keeps landing on the old node", { pods: [tied], ...late }, "pod db is always put on node a"],
    ["no scheduler has looked at it", { pods: [unseen], ...late }, "SchedulingPods"],
    ["the old node would not take it either", { pods: [refused], ...cordoned, ...late }, "PodNotScheduled"],
    ["the same, but one has arrived", { pods: [there, refused], ...cordoned, ...late }, "open"],
    ["one has arrived, and no scheduler looks at the other", { pods: [there, unseen], ...late }, "open"],
    ["it is on the cordoned old node", { pods: [tied], ...cordoned, ...late }, "pod db is always put on node a"],
    ["it is on the broken old node", { pods: [tied], homeProblem: "broken", ...late }, "PodNotScheduled"],
    ["it is called off", { pods: [refused], ...cordoned, isWanted: false }, "the move was called off"],
    ["there is no pod yet", {}, "SchedulingPods"],
    ["no pod comes", late, "open"],
    ["the old node is gone", { pods: [refused], canGoBack: false }, "open"],
    ["its other volume is open", { pods: [refused], companions: [{ phase: "Proving" }], isWanted: false }, "open"],
    ["its other volume goes back", { pods: [there], companions: [{ phase: "Returning", returned: "why" }] }, "why"],
  ])("%s", (_, facts, expected) => {
    const usual = { from: "a", to: "b", isWanted: true, canGoBack: true, pods: [], companions: [], waitedMs: 0 };
    const { act, why } = arrivalStep({ ...usual, ...facts });
    expect(why?.reason ?? why ?? act).toBe(expected);
  });
});

const record = { version: 1, phase: "Copying", round: 1, claim: {}, from: "a", sourceId: "old", sizeBytes: 4096 };
const copyWith = (changes = {}, annotations = {}, uid = "new") => ({
  metadata: {
    name: copyNameFor("old"),
    uid,
    annotations: { [MOVE_RECORD]: JSON.stringify({ ...record, ...changes }), ...annotations },
  },
  spec: { name: "pv", nodeName: "b" },
  status: { volumeID: "new", deviceClass: "ssd" },
});

describe("what is stored", () => {
  test("a record counts neither on a restored object, nor in a later format, nor for another volume", () => {
    expect(moveRecordOf(copyWith())).toEqual(record);
    const others = [
      copyWith({}, {}, "restored"),
      copyWith({ version: 2 }),
      copyWith({ sourceId: "other" }),
      copyWith({ phase: "Done" }),
    ];
    expect(others.map(moveRecordOf)).toEqual([undefined, undefined, undefined, undefined]);
  });

  test("a report counts only for its own move and round", () => {
    const end = copyWith({}, { [MOVE_REPORT]: moveReportText({ sealed: "x", port: 1 }, copyWith()) });
    const again = { ...copyWith({}, {}, "again"), status: {} };
    expect([copyWith(), copyWith({ round: 2 }), again].map((copy) => moveReportOf(end, copy))).toEqual([
      { sealed: "x", port: 1 },
      {},
      {},
    ]);
  });

  test("a damaged report gives only fields of the right type", () => {
    fc.assert(
      fc.property(fc.jsonValue(), fc.string(), (value, text) => {
        const read = (annotation) => moveReportOf(copyWith({}, { [MOVE_REPORT]: annotation }), copyWith());
        expect(read(text)).toEqual({});
        const { sealed } = read(JSON.stringify({ version: 1, for: "new/1", sealed: value }));
        expect(sealed).toBe(typeof value === "string" ? value : undefined);
      }),
      { seed: 17 },
    );
  });

  test("the new PersistentVolume differs only in its place, and carries no consent of the old one", () => {
    const annotations = { "zea.piraeus.io/binding": "v1/u/c", "zea.piraeus.io/device-class": "hdd", own: "kept" };
    const metadata = { name: "pv", labels: { a: "b" }, finalizers: ["x/y"] };
    const spec = {
      claimRef: { uid: "c" },
      persistentVolumeReclaimPolicy: "Retain",
      csi: { driver: "topolvm.io", fsType: "xfs", volumeHandle: "old" },
    };
    const saved = savedCopyOf({
      metadata: { ...metadata, annotations, uid: "u", resourceVersion: "1" },
      spec,
      status: { phase: "Bound" },
    });
    const onB = { key: "topology.topolvm.io/node", operator: "In", values: ["b"] };
    expect(successorOf(saved, placeOf(copyWith()), localNames("topolvm.io"))).toEqual({
      metadata: { ...metadata, annotations: { "zea.piraeus.io/device-class": "ssd", own: "kept" } },
      spec: {
        ...spec,
        csi: { ...spec.csi, volumeHandle: "new" },
        nodeAffinity: { required: { nodeSelectorTerms: [{ matchExpressions: [onB] }] } },
      },
    });
  });
});

describe("pods", () => {
  test("only a pod that has never started on the old node goes without grace", () => {
    const waiting = { phase: "Pending", initContainerStatuses: [{ state: { waiting: {} } }] };
    const initialising = { phase: "Pending", initContainerStatuses: [{ state: { running: {} } }] };
    const cases = [
      ["a", waiting],
      ["b", waiting],
      ["a", initialising],
      ["a", { phase: "Running" }],
    ];
    expect(cases.map(([nodeName, status]) => isStranded({ metadata: {}, spec: { nodeName }, status }, "a"))).toEqual([
      true,
      false,
      false,
      false,
    ]);
  });
});

test("a volume whose pod's other volume has gone ahead is called off only if it cannot follow", () => {
  const onB = { key: "topology.topolvm.io/node", operator: "In", values: ["b"] };
  const pvOf = (name) => ({
    metadata: { name },
    spec: {
      claimRef: { namespace: "shop", name },
      csi: { driver: "topolvm.io" },
      nodeAffinity: { required: { nodeSelectorTerms: [{ matchExpressions: [onB] }] } },
    },
  });
  const callOff = (reason) => {
    const claim = { status: { conditions: [{ type: "Moving", status: "True", reason }] } };
    const users = { otherVolumes: [pvOf("wal")] };
    return describeCallOff([{ pv: pvOf("db"), claim, users, from: "a", to: "b", phase: "Copying" }]).join(" ");
  };
  expect(() => callOff("CopyingVolume")).toThrow("shop/wal, which has moved already, so it has to follow");
  for (const reason of ["TooManyStops", "MoveStalled"]) expect(callOff(reason)).toContain("The pod cannot start until");
});
