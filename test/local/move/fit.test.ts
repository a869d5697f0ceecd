// scheduler.test.ts holds the same cases to the real kube-scheduler.
import { expect, test } from "vitest";
import { whyPodsDoNotFit } from "../../../src/local/move/controller/fit.ts";
import { FIT_CASES, podOf, ZONES } from "./fit-cases.ts";

const nodes = Object.entries(ZONES).map(([name, zone]) => ({
  metadata: { name, labels: { zone, "kubernetes.io/hostname": name } },
  status: { allocatable: { cpu: "64", memory: "256Gi", pods: "2" } },
}));
const db = (spec = {}, name = "db") => podOf(name, "db", { ...spec, nodeName: "a" });
const onB = (pods, others = [], spec = {}) => whyPodsDoNotFit(pods, { node: { ...nodes[1], spec }, nodes, others });

test.each(FIT_CASES)("%s", (_, spec, others, refusal) => {
  expect(onB([db(spec)], others)).toEqual(refusal && expect.stringContaining(refusal));
});

test("a cordon, and a taint that is not tolerated", () => {
  const taints = [{ key: "gpu", effect: "NoSchedule" }];
  expect(onB([db()], [], { unschedulable: true })).toBe("node b is cordoned");
  expect(onB([db()], [], { taints })).toBe("pod db does not tolerate the taint gpu:NoSchedule of node b");
  expect(onB([db({ tolerations: [{ operator: "Exists" }] })], [], { taints })).toBeUndefined();
});

test("a claim's pods need room together, and only a pod that reserves room makes way", () => {
  const beside = (priority) => onB([db(), db({}, "twin")], [podOf("web", "web", { nodeName: "b", priority })]);
  expect([beside(0), beside(-1)]).toEqual(["node b has as many pods as it may", undefined]);
});
