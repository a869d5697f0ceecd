import { expect, test } from "vitest";
import { keyFor, REQUEST_PREFIX } from "../../src/decide/removal/intent.ts";
import { planRemoval, planStop } from "../../src/operator/controllers/removal/plan.ts";

const cluster = (spec = {}) => ({
  apiVersion: "piraeus.io/v1",
  kind: "LinstorCluster",
  metadata: { name: "main", annotations: { [keyFor(REQUEST_PREFIX, "a")]: "evacuate" } },
  spec,
});
const satellite = { metadata: { name: "a" }, spec: { clusterRef: { name: "main" } } };

test("a requested removal waits while the cluster is invalid", () => {
  const plan = (spec) => planRemoval({ name: "a", cluster: cluster(spec), satellite, placement: {} });
  expect(plan({})).toMatchObject({ act: "remove", intent: { action: "Evacuate" } });
  expect(plan({ nodeSelector: { "not a key": "" } })).toEqual({
    act: "wait",
    why: "nothing is changed while LinstorCluster main is invalid",
  });
});

const [running, ending] = [{ metadata: {} }, { metadata: { deletionTimestamp: "2026-01-01T00:00:00Z" } }];

test.each([
  ["its status does not say so yet", "Blocked", [running], "ONLINE", "wait"],
  ["its pod runs", "Stopping", [running], "ONLINE", "stop"],
  ["its pod is ending", "Stopping", [ending], "ONLINE", "wait"],
  ["LINSTOR is still connected", "Stopping", [], "ONLINE", "wait"],
  ["it is offline", "Stopping", [ending], "OFFLINE", "drop"],
])("a node with replicas is to leave, and %s", (_, phase, pods, connection_status, act) => {
  const caches = { satellitePods: () => pods, daemonSets: { indexed: () => [] } };
  const subject = { name: "a", satellite: { ...satellite, status: { removal: { phase } } } };
  const judged = { contents: { node: { connection_status } }, verdict: { remaining: [{ name: "db" }] } };
  expect(planStop({ caches }, subject, judged).act).toBe(act);
});
