// Parts of the operator on stand-ins for its caches and clients, for orders of events that a real server cannot be made to give.
import { setImmediate } from "node:timers/promises";
import { expect, test } from "vitest";
import { claimInTheWay } from "../../src/decide/disruption/claims.ts";
import { CLUSTER_FINALIZER, keyFor, REQUEST_PREFIX } from "../../src/decide/removal/intent.ts";
import { evacuationAnnotations } from "../../src/decide/removal/workloads.ts";
import { KubeError } from "../../src/kube/errors.ts";
import { switchCluster } from "../../src/operator/controllers/certificates/switch-over.ts";
import { withLocalVolumes } from "../../src/operator/controllers/drain/eviction.ts";
import { drainResult } from "../../src/operator/controllers/drain/results.ts";
import { evacuate } from "../../src/operator/controllers/removal/evacuate.ts";
import { removeNode } from "../../src/operator/controllers/removal/remove.ts";
import { setup } from "../../src/operator/controllers/removal/setup.ts";
import { RestartLeases } from "../../src/operator/controllers/restart-leases/leases.ts";
import { rolloutResult } from "../../src/operator/controllers/rollout/results.ts";
import { SatelliteTracker } from "../../src/operator/controllers/rollout/tracker.ts";
import { satelliteResults } from "../../src/operator/controllers/satellite/results.ts";
import { Caches } from "../../src/operator/manager/caches.ts";
import { writeStatus } from "../../src/operator/manager/status.ts";
import { CSI_DRIVER, FIELD_MANAGER } from "../../src/render/names.ts";
import { systemClock } from "../../src/runtime/clock.ts";
import { manualClock } from "../kube/support.ts";
import { AUTO, MAJORITY, replicasAt } from "../linstor/on-drbd.ts";
import { render } from "../render/fixtures.ts";

/** A cluster whose status writes wait in `sent` until the test lets them land or fail. */
function slowServer() {
  let stored = { kind: "LinstorCluster", metadata: { name: "cluster", uid: "1" }, status: undefined };
  const sent = [];
  const patch = (_resource, _target, _type, [, { value: status }]) =>
    new Promise((resolve, fail) => sent.push({ land: () => resolve({ ...stored, status }), fail }));
  const cache = { get: () => stored, note: (object) => (stored = object) };
  const context = { client: { patch }, clock: systemClock, store: new Map() };
  const write = (fields) => writeStatus(context, cache, stored, {}, fields);
  return { sent, write, status: () => stored.status };
}

test("a status write that is slow does not undo a wave that is published after it", async () => {
  const { sent, write, status } = slowServer();
  const writes = [write({ version: "1.35.3" }), write({ rollout: { nodes: ["node-1"] } })];
  for (const _ of writes) {
    await setImmediate();
    sent.pop().land();
  }
  await Promise.all(writes);
  expect(status()).toMatchObject({ version: "1.35.3", rollout: { nodes: ["node-1"] } });
});

test("a status write that fails does not fail the next", async () => {
  const { sent, write, status } = slowServer();
  const [first, second] = [write({ version: "1" }), write({ version: "2" })];
  await setImmediate();
  sent.shift().fail(new Error("refused"));
  await expect(first).rejects.toThrow("refused");
  await setImmediate();
  sent.shift().land();
  await second;
  expect(status()).toMatchObject({ version: "2" });
});

test("after a restart, a request is taken for its node even if the annotation's key cannot hold the name", () => {
  const name = `${"n".repeat(60)}.example.com`;
  const cache = (...objects) => ({ list: () => objects, onChange() {} });
  const cluster = { metadata: { annotations: { [keyFor(REQUEST_PREFIX, name)]: "keep" } } };
  const caches = {
    cluster: () => cluster,
    clusters: cache(),
    nodes: cache(),
    satellites: cache({ metadata: { name } }),
  };
  const added = [];
  setup({
    context: { caches, linstor: { onNode() {}, onReach() {} }, options: {}, store: new Map() },
    addController: ({ name }) => ({ add: (key) => name === "removal" && added.push(key) }),
    afterReconcile() {},
  });
  expect(added).toEqual([name]);
});

test.each([
  ["somebody's copy of a Service does not end", "kubectl", "cluster"],
  ["a Service of its own that has lost its owner ends", FIELD_MANAGER, undefined],
])("%s the serving of a deleted cluster that waits for its volumes", (_, manager, served) => {
  const caches = new Caches({}, { namespace: "zea", imageConfigMap: "images" }, {});
  const deleted = { deletionTimestamp: "2026-01-01T00:00:00Z", finalizers: [CLUSTER_FINALIZER] };
  caches.clusters.note({ metadata: { name: "cluster", resourceVersion: "1", ...deleted } });
  const managedFields = [{ manager, operation: "Apply", fieldsV1: {} }];
  caches.services.note({ metadata: { name: "linstor", namespace: "zea", resourceVersion: "2", managedFields } });
  expect(caches.cluster()?.metadata.name).toBe(served);
});

/** An evacuation of `a` with one call left to make. `calls` has what each call avoided, and what waves were told meanwhile. */
function evacuation(version = "1.35.3") {
  let cluster = { metadata: { name: "cluster" }, status: { rollout: { nodes: ["b"] } } };
  const calls = [];
  const inTheWay = () => claimInTheWay(cluster, new Date());
  const context = {
    caches: {
      cluster: () => cluster,
      clusters: { note: (stored) => (cluster = stored) },
      satellites: { list: () => [] },
      nodes: { list: () => [] },
    },
    client: { list: async () => [], patch: async (_resource, _target, _type, patch) => ({ ...cluster, ...patch }) },
    machines: { hold() {} },
    attempts: new Map(),
    // No watch is started, so the volumes are listed.
    signal: AbortSignal.abort(),
    store: new Map(),
    options: { resyncMs: 60_000 },
    clock: systemClock,
    linstor: {
      reach: { is: "up", version },
      node: (name) => ({ node: { name: name.toUpperCase(), connection_status: "ONLINE", flags: [], props: {} } }),
      pools: () => [],
      reread() {},
      client: { evacuateNode: async (_, { avoid }) => calls.push([avoid, inTheWay()]) && [] },
    },
  };
  const judged = {
    contents: { node: { name: "a", flags: ["EVACUATE"] } },
    verdict: { step: "evacuate", remaining: [] },
  };
  const pass = () =>
    evacuate(context, { name: "a", cluster, removal: { action: "Evacuate" } }, judged, async () => judged);
  return { context, calls, inTheWay, pass };
}

test("LINSTOR is not asked to evacuate during a wave, and no wave begins while it is being asked", async () => {
  const { context, calls, inTheWay, pass } = evacuation();
  expect((await pass()).finding.message).toContain("waiting for the rollout, which is restarting b");
  expect(calls).toEqual([]);
  rolloutResult(context).restarting = [];
  drainResult(context).draining.add("d");
  await pass();
  expect(calls).toEqual([[["D"], "waiting for the start of the evacuation of a"]]);
  expect(inTheWay()).toBeUndefined();
});

test("a call that gets no answer holds waves back a while longer", async () => {
  const { context, inTheWay, pass } = evacuation();
  rolloutResult(context).restarting = [];
  context.linstor.client.evacuateNode = () => Promise.reject(new Error("timed out"));
  await expect(pass()).rejects.toThrow("timed out");
  expect(inTheWay()).toContain("the evacuation of a");
});

test("a LINSTOR that could put a replacement on a drained node is not asked until that is back", async () => {
  const { context, calls, pass } = evacuation("1.32.3");
  rolloutResult(context).restarting = [];
  drainResult(context).draining.add("d");
  expect((await pass()).finding.message).toContain("waiting for D to be back from a drain");
  expect(calls).toEqual([]);
});

test.each([
  ["CrashLoopBackOff", 60_000],
  ["ImagePullBackOff", 60_000],
  ["PodInitializing", undefined],
])("a planned restart whose new pod is in %s stops deferring fail-over after %s ms", async (reason, afterMs) => {
  const clock = manualClock();
  const pod = { metadata: { uid: "new" }, status: { containerStatuses: [{ state: { waiting: { reason } } }] } };
  const satellite = { metadata: { name: "a" } };
  let withdrawnAt: number | undefined;
  const leases = new RestartLeases({
    clock,
    options: {},
    store: new Map(),
    caches: {
      cluster: () => ({}),
      nodes: new Map([["a", {}]]),
      satellites: new Map([["a", satellite]]),
      satellitePods: () => [pod],
    },
    client: { list: async () => [{ spec: { holderIdentity: "a" } }], delete: async () => (withdrawnAt = clock.now()) },
  });
  for (let round = 0; round < 10; round++) {
    await leases.withdraw();
    await clock.advance(30_000);
    // Between its crashes, it runs.
    pod.status.containerStatuses[0].state = round % 2 ? { waiting: { reason } } : { running: {} };
  }
  expect(withdrawnAt).toBe(afterMs);
});

test("a drain that may go ahead is told of the node's local volumes, even where no field selects them", async () => {
  const on = (nodeName) => ({ spec: { name: `pvc-${nodeName}`, nodeName } });
  const list = async ({ apiVersion }, { fieldSelector }) => {
    if (fieldSelector) throw new KubeError(400, "BadRequest", "field label not supported");
    return apiVersion === "topolvm.io/v1" ? [on("a"), on("b")] : [];
  };
  expect(await withLocalVolumes({ list }, "a", { warning: "First" })).toEqual({
    warning: "First. a holds the only copy of local volume pvc-a; `zea why node a` names the claims",
  });
  expect(await withLocalVolumes({ list }, "c", {})).toEqual({});
  expect(await withLocalVolumes({ list }, "a", { wait: "no" })).toEqual({ wait: "no" });
  const refused = { list: () => Promise.reject(new Error("timed out")) };
  expect(await withLocalVolumes(refused, "a", {})).toEqual({ warning: expect.stringContaining("could not be listed") });
});

test.each(["Evacuate", "Lost", "Delete"])(
  "a removal that ends as %s leaves no mark of an evacuation",
  async (action) => {
    const { override } = evacuationAnnotations("node-1");
    const volume = {
      metadata: { name: "pv", annotations: { [override]: "true" } },
      spec: { csi: { driver: CSI_DRIVER, volumeHandle: "pv" } },
    };
    const patches = [];
    const context = {
      caches: {},
      client: { list: async () => [volume], patch: async (_resource, _target, _type, body) => void patches.push(body) },
      linstor: { reach: { is: "up" }, node: () => undefined },
      records: { get: () => ({ removal: { action } }), forget() {} },
      attempts: new Map(),
    };
    await removeNode(context, { name: "node-1", cluster: { metadata: {} } }, { action, cause: "Requested" });
    expect(patches).toMatchObject([{ metadata: { annotations: { [override]: null } } }]);
  },
);

test("an outdated satellite that is slow to reconnect to a restarted controller is not taken for broken", () => {
  let now = 0;
  const satellite = { metadata: { name: "a", uid: "s", generation: 1 } };
  const containerStatuses = [{ name: "linstor-satellite", ready: true, state: { running: {} } }];
  const pod = { metadata: { uid: "p" }, spec: { containers: [] }, status: { containerStatuses } };
  const store = new Map();
  satelliteResults({ store }).set("a", { version: "s 1", workloads: [], retired: "old" });
  const tracker = new SatelliteTracker({
    clock: { now: () => now },
    caches: {
      satellites: { list: () => [satellite] },
      satellitePods: () => [pod],
      deployments: new Map(),
      daemonSets: new Map(),
      isNodeUp: () => true,
    },
    store,
    linstor: { reach: { is: "up" }, node: () => ({ node: { connection_status: "OFFLINE", flags: [] } }) },
  });
  const states = [0, 120_000, 300_000].map((time) => {
    now = time;
    return tracker.observe({ spec: {} })[0].state;
  });
  expect(states).toEqual(["starting", "starting", "broken"]);
});

const WITHOUT_TLS = { autoTLS: { enabled: false } };

/** One pass towards `spec`, where the controller and a node plugin run as their own specs made them. */
function switchTo(spec, { controller, plugin, restarting = [] }) {
  const caches = new Caches({}, { namespace: "zea", imageConfigMap: "images" }, {});
  const stored = { namespace: "zea", uid: "1", resourceVersion: "1" };
  const { metadata, spec: podSpec } = render(plugin).workload("linstor-csi-node").spec.template;
  caches.pods.note({ metadata: { ...metadata, ...stored, name: "plugin" }, spec: podSpec });
  const context = {
    caches: {
      deployments: new Map([["linstor-controller", render(controller).workload("linstor-controller")]]),
      satellites: { list: () => [] },
      componentPods: (component) => caches.componentPods(component),
    },
    settings: { current: { images: {} } },
    store: new Map(),
  };
  rolloutResult(context).restarting = restarting;
  const rendered = render(WITHOUT_TLS);
  const { waits } = switchCluster(context, { spec }, rendered, false);
  return { strategy: rendered.workload("linstor-csi-node").spec.updateStrategy, wait: waits };
}

test.each([
  ["wait for the controller", {}, WITHOUT_TLS, WITHOUT_TLS, undefined],
  ["are replaced at once when the API has moved to TLS", {}, {}, WITHOUT_TLS, "100%"],
  ["go back to their usual pace afterwards", {}, {}, {}, undefined],
])("node plugins %s", (_, spec, controller, plugin, maxUnavailable) => {
  expect(switchTo(spec, { controller, plugin }).strategy?.rollingUpdate.maxUnavailable).toBe(maxUnavailable);
});

test("node plugins are replaced at once when TLS has been turned off", () => {
  const { strategy } = switchTo(WITHOUT_TLS, { controller: WITHOUT_TLS, plugin: {} });
  expect(strategy.rollingUpdate.maxUnavailable).toBe("100%");
});

test("the switch to TLS does not restart the controller in the middle of a wave", () => {
  const { wait } = switchTo({}, { controller: WITHOUT_TLS, plugin: WITHOUT_TLS, restarting: ["node-2"] });
  expect(wait).toBe("the rollout is restarting node-2");
});

test("an evacuation that waits for its turn says which volumes it will delete", async () => {
  const volume = {
    metadata: { name: "pv", annotations: { [`${CSI_DRIVER}/evacuation-action`]: "Delete" } },
    spec: { csi: { driver: CSI_DRIVER, volumeHandle: AUTO } },
  };
  const cluster = { metadata: {}, spec: { maxConcurrentEvacuations: 1 } };
  const node = { name: "node-1", flags: [], props: { AutoplaceTarget: "false" }, connection_status: "ONLINE" };
  const removal = { action: "Evacuate", cause: "Requested", since: "2026-01-01T00:00:00Z" };
  const records = new Map([
    ["node-1", { removal: { ...removal, phase: "Waiting" } }],
    ["other", { removal: { ...removal, phase: "Evacuating" } }],
  ]);
  const answers = { getNode: node, listNodes: [node], viewReplicas: replicasAt("02"), viewResources: replicasAt("02") };
  const stage = {
    exclusively: (work) => work(),
    client: { get: async () => cluster, list: async () => [volume] },
    caches: {
      cluster: () => cluster,
      clusters: { list: () => [cluster] },
      satellites: { list: () => [{ metadata: { name: "other" } }] },
      satellitePods: () => [],
      nodes: { list: () => [] },
      pods: { list: () => [] },
    },
    clock: systemClock,
    linstor: {
      reach: { is: "up" },
      node: () => ({ node }),
      nodes: () => [node],
      client: new Proxy({}, { get: (_, call) => async () => answers[call] ?? [] }),
    },
    records: { get: (name) => records.get(name), update: (name, record) => records.set(name, record) },
    store: new Map(),
    attempts: new Map(),
    machines: { hold: async () => true },
    options: { resyncMs: 1_000 },
    signal: AbortSignal.abort(),
  };
  await removeNode(stage, { name: "node-1", cluster }, { action: "Evacuate", cause: "Requested" });
  const { phase, remaining } = records.get("node-1").removal;
  expect(phase).toBe("Waiting");
  expect(remaining.map(({ message }) => message)).toEqual([
    expect.stringContaining(`WILL BE DELETED: ${AUTO} and its claim`),
    expect.stringMatching(new RegExp(`^${MAJORITY} `)),
  ]);
});
