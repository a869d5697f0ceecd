import { expect, test } from "vitest";
import { describeUnready, podRevision } from "../../src/decide/pods.ts";

test.each([
  ["3", { observedGeneration: 2, currentNumberScheduled: 1 }, "current"],
  ["2", { observedGeneration: 2, currentNumberScheduled: 1 }, "unknown"],
  ["2", { observedGeneration: 3, currentNumberScheduled: 1 }, "outdated"],
  ["1", { observedGeneration: 3, currentNumberScheduled: 1, updatedNumberScheduled: 1 }, "current"],
])("a pod of template %s under the third, with status %j, is %s", (generation, status, revision) => {
  const metadata = { generation: 3, annotations: { "deprecated.daemonset.template.generation": "3" } };
  expect(podRevision({ metadata: { labels: { "pod-template-generation": generation } } }, { metadata, status })).toBe(
    revision,
  );
});

test("a crashing init container is told the same between crashes as during one", () => {
  const terminated = { exitCode: 1, message: "no headers\n" };
  const pod = (fields) => ({
    metadata: { name: "p" },
    status: {
      initContainerStatuses: [
        { name: "done", state: { terminated: { exitCode: 0 } } },
        { name: "loader", ...fields },
      ],
    },
  });
  for (const fields of [
    { state: { terminated } },
    { state: { waiting: { reason: "CrashLoopBackOff" } }, lastState: { terminated } },
  ]) {
    expect(describeUnready(pod(fields))).toBe("pod p is not ready: container loader exited with code 1: no headers");
  }
});
