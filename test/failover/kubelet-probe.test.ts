/** The real agent on virtual time. Node a has the workload, and has just renewed its Lease when the fault comes. */
import { expect, test } from "vitest";
import { KubeError } from "../../src/kube/errors.ts";
import { sleep } from "../../src/runtime/clock.ts";
import { createWorld } from "./world.ts";

const AT = 10_100;
const DETECTION_MS = 4_000;
/** The Lease of 10 s is overdue at 23 s. */
const BY_LEASE_MS = 23_000 - AT;
const never = () => new Promise(() => {});

/** Gives what was first done to the pod, or when it was done by `verb`, and how long after the fault. */
async function after(fault, { pingTimeout = "35", verb = /./ } = {}) {
  const world = createWorld(["a", "b", "c"], { detectionMs: () => DETECTION_MS });
  const connections = [{ net: { "ping-timeout": pingTimeout } }];
  world.show = (name) => JSON.stringify(JSON.parse(world.drbd.show(name)).map((one) => ({ ...one, connections })));
  world.addAgentPods();
  world.addVolume("data");
  world.addPod("db", "a", ["data"]);
  for (const name of ["a", "b", "c"]) world.startAgent(name);
  await world.run(AT);
  fault(world);
  await world.run(60_000);
  const first = world.api.writes.find((write) => write.name === "db" && verb.test(write.verb));
  return first && { verb: first.verb, ms: first.at - AT };
}
const answering = (world, answers) => {
  const usual = world.askKubelet;
  world.askKubelet = (name) => answers[name]?.() ?? usual(name);
};
const fails = (world, ms) => () => sleep(world.clock, ms).then(() => Promise.reject(new Error("no route to host")));

test.each([
  ["hangs", () => ({}), "35", 1_200],
  ["fails after 3 s", (world) => ({ a: fails(world, 3_000) }), "35", 1_200],
  ["hangs, after a ping-timeout of 0.5 s", () => ({}), "5", 4_200],
  ["hangs, and the API server takes 2 s to reach the others", (world) => slowOthers(world), "35", 3_200],
])(
  "a dead node's pod moves without the Lease if the request to its kubelet %s",
  async (_, answers, pingTimeout, ms) => {
    const fault = (world) => {
      answering(world, answers(world));
      world.powerOff("a");
    };
    const done = await after(fault, { pingTimeout });
    expect(done.verb).toBe("delete");
    expect(done.ms - DETECTION_MS).toBeGreaterThanOrEqual(ms);
    expect(done.ms - DETECTION_MS).toBeLessThan(ms + 1_000);
  },
);
const slowOthers = (world) => ({ b: () => sleep(world.clock, 2_000), c: () => sleep(world.clock, 2_000) });

test.each([
  ["the API server reaches no kubelet", (world) => answering(world, { b: never, c: never })],
  ["the agents may not ask", (world) => answering(world, { b: fails(world, 0), c: fails(world, 0) })],
  ["the request is refused at once", (world) => answering(world, { a: fails(world, 0) })],
  ["the node has no agent's pod", (world) => world.api.remove("Pod", "agent-a")],
  ["its satellite is being restarted", (world) => world.announceRestart("a")],
])("the Lease decides if %s", async (_, prepare) => {
  const fault = (world) => {
    prepare(world);
    world.powerOff("a");
  };
  expect((await after(fault, { verb: /delete/ })).ms).toBeGreaterThanOrEqual(BY_LEASE_MS);
});

test.each([
  ["whose agent is killed", (world) => world.stopAgent("a")],
  ["whose kubelet takes a second", (world) => answering(world, { a: () => sleep(world.clock, 1_000) })],
  [
    "that renews its Lease, though no request reaches its kubelet",
    (world) => {
      answering(world, { a: never });
      world.clock.after(DETECTION_MS, () => world.api.renewLease("a"));
    },
  ],
])("a cut-off node %s is alive, so its pod is evicted after the timeout", async (_, prepare) => {
  const done = await after((world) => {
    prepare(world);
    world.isolate("a");
  });
  expect(done.verb).toBe("evict");
  expect(done.ms).toBeGreaterThanOrEqual(DETECTION_MS + 5_000);
});

test("a node that DRBD has lost for a moment keeps its pod, if its kubelet answers in time", async () => {
  const done = await after((world) => {
    answering(world, { a: () => sleep(world.clock, 1_100) });
    world.isolate("a");
    world.clock.after(DETECTION_MS + 2_000, () => world.isolate("a", true));
  });
  expect(done).toBeUndefined();
});

test("a kubelet that is slow to say that it has no such log is alive", async () => {
  const fault = (world) => {
    const refusal = new KubeError(400, "BadRequest", "container is waiting to start");
    answering(world, { a: () => sleep(world.clock, 2_000).then(() => Promise.reject(refusal)) });
    world.isolate("a");
  };
  expect((await after(fault, { pingTimeout: "5" })).verb).toBe("evict");
});

test("a kubelet that hangs shows nothing if the survivors have closed the connection themselves", async () => {
  const fault = (world) => {
    world.powerOff("a");
    const closed = "change connection name:data peer-node-id:0 conn-name:a connection:StandAlone";
    world.clock.after(DETECTION_MS + 100, () => ["b", "c"].map((node) => world.print(node, [closed])));
  };
  expect((await after(fault, { verb: /delete/ })).ms).toBeGreaterThanOrEqual(BY_LEASE_MS);
});

test("a kubelet that hangs moves nothing behind one broken link", async () => {
  const done = await after((world) => {
    answering(world, { a: never });
    world.drbd.setLink("a", "b", false);
  });
  expect(done).toBeUndefined();
});
