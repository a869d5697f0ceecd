import { expect, test } from "vitest";
import { podStatus } from "../../src/sandbox/nodes/pod-status.ts";

test("an init container ends, but a sidecar keeps running", () => {
  const initContainers = [{ name: "setup" }, { name: "sidecar", restartPolicy: "Always" }];
  const placement = { hostIPs: [], podIPs: [], startedAt: "2026-01-01T00:00:00Z" };
  const status = podStatus({ spec: { containers: [], initContainers } }, placement, new Map());
  expect(status.initContainerStatuses).toMatchObject([
    { started: false, state: { terminated: { exitCode: 0 } } },
    { started: true, ready: true, state: { running: {} } },
  ]);
});
