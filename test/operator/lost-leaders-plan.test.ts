import { expect, test } from "vitest";
import { nodesToAsk, planLostLeaders, UNRESPONSIVE } from "../../src/operator/controllers/lost-leaders/plan.ts";

const POD = "linstor-controller-1";
const node = (name, taints = []) => ({
  metadata: { name },
  spec: { taints },
  status: { conditions: [{ type: "Ready", status: "True" }] },
});
const tainted = node("a", [{ key: UNRESPONSIVE, effect: "PreferNoSchedule" }]);
const pod = (annotations = {}) => ({ metadata: { name: POD, annotations }, spec: { nodeName: "a" } });

function facts({ leftMs = -1, pods = [pod()], nodes = [node("a"), node("b")], silent = { a: true, b: false } }) {
  const leases = [{ lease: { spec: { holderIdentity: POD } }, leftMs }];
  return { leases, pods, nodes, silent: new Map(Object.entries(silent)) };
}

test.for([
  ["its node is dead", {}, ["taint", "deletePod", "release"]],
  ["an earlier pass ended after the taint", { nodes: [tainted, node("b")] }, ["deletePod", "release"]],
  ["a fail-over agent has deleted it", { pods: [] }, ["release"]],
  ["it is gone, and its Lease still runs", { pods: [], leftMs: 0 }, []],
  ["only its kubelet has stopped", { leftMs: 9_000 }, []],
  ["it has crashed on a node that lives", { silent: { a: false, b: false } }, []],
  ["no kubelet reaches the API server", { silent: { a: true, b: true } }, []],
  ["its node has no Lease", { silent: { b: false } }, []],
  ["it is exempt", { pods: [pod({ "drbd.linbit.com/ignore-fail-over": "" })] }, []],
  ["its node is back", { leftMs: 9_000, nodes: [tainted], silent: { a: false } }, ["untaint"]],
])("a leader when %s", ([, given, acts]) => {
  expect(planLostLeaders(facts(given)).map(({ act }) => act)).toEqual(acts);
});

test("nodes are asked only when a Lease has run out, or a taint is left", () => {
  expect(nodesToAsk(facts({ leftMs: 1 }))).toEqual([]);
  expect(nodesToAsk(facts({}))).toEqual(["a", "b"]);
  expect(nodesToAsk(facts({ leftMs: 1, nodes: [tainted, node("b")] }))).toEqual(["a"]);
});
