import fc from "fast-check";
import { expect, test } from "vitest";
import { matchesNode, tolerates } from "../../src/kube/model/scheduling.ts";
import { placeSatellite } from "../../src/render/placement.ts";
import { cluster, node, render, SATELLITE } from "./fixtures.ts";

const labelled = node("n1", { labels: { disk: "ssd", size: "10", worker: "" } });
const affinity = (...nodeSelectorTerms) => ({ nodeAffinity: { nodeSelectorTerms } });
const tainted = (key, effect) => node("n1", { taints: [{ key, effect }] });

test.each([
  ["disk", "In", ["hdd", "ssd"], true],
  ["absent", "In", [""], false],
  ["absent", "NotIn", ["ssd"], true],
  ["disk", "NotIn", [], false],
  ["worker", "Exists", undefined, true],
  ["constructor", "Exists", undefined, false],
  ["absent", "DoesNotExist", undefined, true],
  ["size", "Gt", ["9"], true],
  ["size", "Lt", ["10"], false],
  ["disk", "Gt", ["1"], false],
  ["size", "Lt", ["99999999999999999999"], false],
])("%s %s %j is %s", (key, operator, values, expected) => {
  expect(matchesNode(affinity({ matchExpressions: [{ key, operator, values }] }), labelled)).toBe(expected);
});

test("one term is enough, an empty one matches nothing, and the selector has to hold as well", () => {
  const byName = { matchFields: [{ key: "metadata.name", operator: "In", values: ["n1"] }] };
  expect(matchesNode(affinity({}, byName), labelled)).toBe(true);
  expect(matchesNode(affinity({}), labelled)).toBe(false);
  expect(matchesNode({ ...affinity(byName), nodeSelector: { absent: "" } }, labelled)).toBe(false);
});

test.each([
  [{ operator: "Exists" }, true],
  [{ key: "a", value: "b" }, true],
  [{ key: "a" }, false],
  [{ key: "a", operator: "Exists", effect: "NoExecute" }, false],
])("%j tolerates a=b:NoSchedule: %s", (toleration, expected) => {
  expect(tolerates(toleration, { key: "a", value: "b", effect: "NoSchedule" })).toBe(expected);
});

test.each([
  [{}, labelled, false, true, /AllNodes .*takes every node/],
  [{ nodeSelector: { worker: "" } }, labelled, false, true, /MatchesCluster .*matches spec.nodeSelector of/],
  [{ nodeSelector: { disk: "hdd" } }, labelled, true, false, /SelectorMismatch .*disk=hdd, and the node has disk=ssd/],
  [affinity({}), labelled, false, false, /AffinityMismatch/],
  [{}, tainted("role", "NoSchedule"), false, false, /Tainted .*role:NoSchedule/],
  [{}, tainted("role", "NoSchedule"), true, true, /KeptDespiteTaint .*role:NoSchedule/],
  [{}, tainted("role", "NoExecute"), true, false, /Tainted .*role:NoExecute/],
  [{}, tainted("role", "PreferNoSchedule"), false, true, /AllNodes/],
  [{ tolerations: [{ key: "role" }] }, tainted("role", "NoExecute"), false, true, /AllNodes/],
  [{}, tainted("node.kubernetes.io/unreachable", "NoExecute"), true, true, /AllNodes/],
  [{}, tainted("node.kubernetes.io/unreachable", "NoSchedule"), true, true, /AllNodes/],
  [{}, tainted("node.kubernetes.io/out-of-service", "NoExecute"), true, true, /AllNodes/],
  [{}, tainted("node.kubernetes.io/out-of-service", "NoExecute"), false, false, /Tainted .*out-of-service/],
  [{}, tainted("node.kubernetes.io/unschedulable", "NoSchedule"), false, true, /AllNodes/],
  [{}, tainted("drbd.linbit.com/lost-quorum", "NoSchedule"), false, true, /AllNodes/],
])("placement says why: case %#", (spec, where, hasSatellite, expected, why) => {
  const { selected, reason, message } = placeSatellite(cluster(spec), where, hasSatellite);
  expect(selected).toBe(expected);
  expect(`${reason} ${message}`).toMatch(why);
  expect(message).toContain("LinstorSatelliteConfiguration");
});

test("a configuration's selector keeps no satellite away", () => {
  expect(render({}, [{ nodeSelector: { absent: "x" } }]).workload(SATELLITE)).toBeDefined();
});

test("a satellite that was placed stays placed, and its pod tolerates the node", () => {
  const key = fc.constantFrom("a", "b");
  const effect = fc.constantFrom("NoSchedule", "NoExecute");
  const toleration = fc.record({ key, effect, operator: fc.constant("Exists") }, { requiredKeys: ["operator"] });
  fc.assert(
    fc.property(fc.array(fc.record({ key, effect })), fc.array(toleration), (taints, tolerations) => {
      const where = node("n1", { taints });
      const [fresh, kept] = [false, true].map((has) => placeSatellite(cluster({ tolerations }), where, has).selected);
      const pod = render({ tolerations }).pod(SATELLITE);
      expect(kept).toBe(taints.every((taint) => pod.tolerations.some((each) => tolerates(each, taint))));
      expect(kept || !fresh).toBe(true);
    }),
    { seed: 2, numRuns: 60 },
  );
});
