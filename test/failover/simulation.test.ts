/** Seeded sequences of faults against real agents, with Kubernetes and DRBD simulated on virtual time. */

import { expect, onTestFinished, test } from "vitest";
import { KubeError } from "../../src/kube/errors.ts";
import { RESTART_LIMIT_MS } from "../../src/render/restart-lease.ts";
import { sleep } from "../../src/runtime/clock.ts";
import { sized } from "../support/size.ts";
import { inUse, LOST_QUORUM, ownedPod } from "./objects.ts";
import { createWorld } from "./world.ts";

const FIRST = Number(process.env.ZEA_TEST_FIRST_SEED ?? 1);
const SEQUENCES = Number(process.env.ZEA_TEST_SEQUENCES ?? sized(200, 500));
const NODES = ["a", "b", "c", "d"];

function generator(seed: number) {
  let state = Math.imul(seed, 2654435761);
  const next = () => {
    state = (Math.imul(state, 1664525) + 1013904223) | 0;
    return ((state ^ (state >>> 15)) >>> 0) / 2 ** 32;
  };
  const pick = (list) => list[Math.floor(next() * list.length)];
  const shuffled = () =>
    NODES.map((name) => [next(), name])
      .sort(([x], [y]) => x - y)
      .map(([, name]) => name);
  return { next, pick, shuffled, upTo: (limit: number) => Math.floor(next() * limit) };
}

/** Controllers, scheduler and kubelets, as far as they concern one pod each for these workloads. */
function reconcile(world, workloads, random) {
  const { api, drbd, nodes } = world;
  for (const { name, claims, readOnly, idle, startMs, volumes } of workloads) {
    const pod = api.get("Pod", name);
    if (!pod) {
      // Now and then the scheduler has not seen a taint yet.
      const open = NODES.filter((node) => world.taints(node).length === 0 || random.next() < 0.05);
      const made = ownedPod(name, random.pick(open), claims, {
        status: { phase: "Pending" },
        metadata: { creationTimestamp: api.serverTime() },
        volumes,
      });
      for (const volume of made.spec.volumes.slice(0, claims.length)) volume.persistentVolumeClaim.readOnly = readOnly;
      for (const mount of made.spec.containers[0].volumeMounts.slice(claims.length)) mount.readOnly = true;
      if (open.length > 0) api.put(made);
    }
    for (const node of NODES.filter((each) => nodes.get(each).kubelet)) {
      const wanted = pod?.spec.nodeName === node && !pod.metadata.deletionTimestamp;
      const listed = world.inUse(node);
      const others = listed.filter((entry) => !claims.map(inUse).includes(entry));
      if (wanted) {
        if (NODES.some((other) => other !== node && claims.some((claim) => world.inUse(other).includes(inUse(claim)))))
          continue;
        if (listed.length < others.length + claims.length) {
          api.patch("Node", node, { status: { volumesInUse: [...others, ...claims.map(inUse)] } });
        }
        for (const claim of claims) drbd.attach(claim, node);
        if (idle && pod.status.phase === "Running") continue;
        const opened = claims.every((claim) => drbd.open(claim, node, readOnly));
        if (idle) for (const claim of claims) drbd.close(claim, node);
        const isDue = Date.parse(api.serverTime()) >= Date.parse(pod.metadata.creationTimestamp) + startMs;
        if (opened && isDue && pod.status.phase === "Pending") api.patch("Pod", name, { status: { phase: "Running" } });
      } else if (!claims.some((claim) => drbd.isStuck(claim, node))) {
        for (const claim of claims) drbd.close(claim, node);
        if (others.length < listed.length) api.patch("Node", node, { status: { volumesInUse: others } });
        if (pod?.spec.nodeName === node) api.remove("Pod", name);
      }
    }
  }
}

async function simulate(seed: number, tally, withFailures: boolean) {
  const random = generator(seed);
  // Back-off has jitter, which has to follow the seed too.
  Math.random = random.next;
  const policy = { taints: random.next() < 0.9, unsafePods: random.next() < 0.1 };
  // It has block devices, and keeps them closed.
  const idle = random.next() < 0.1;
  const world = createWorld(NODES, { policy, detectionMs: () => 500 + random.upTo(10_500) });
  const { api, clock, drbd, nodes } = world;
  if (seed % 2 === 0) world.addAgentPods();
  let fenced = true;
  const returnsErrors = new Set();
  const volume = (name) => {
    const [first, second, third] = random.shuffled();
    const layout =
      random.next() < 0.7
        ? { disks: [first, second], diskless: [third] }
        : { disks: [first, second, third], diskless: [] };
    const replicas = {
      ...layout,
      quorum: policy.unsafePods || random.next() < 0.9,
      onNoQuorum: random.next() < 0.8 ? "suspend-io" : "io-error",
    };
    fenced &&= replicas.quorum;
    if (replicas.onNoQuorum === "io-error") returnsErrors.add(name);
    const volumeMode = idle ? "Block" : random.pick(["Filesystem", "Filesystem", "Block"]);
    world.addVolume(name, { replicas, spec: { volumeMode } });
    return name;
  };
  const claims = random.next() < 0.35 ? [volume("data"), volume("log")] : [volume("data")];
  const extra = generator(-seed);
  // Its volumes are mounted for this long before a container runs, as while an image is pulled.
  const startMs = withFailures && !idle && extra.next() < 0.5 ? extra.upTo(25_000) : 0;
  const volumes = withFailures && extra.next() < 0.3 ? [{ name: "tz", hostPath: { path: "/etc/localtime" } }] : [];
  const workloads = [{ name: "db", claims, idle, readOnly: !idle && random.next() < 0.1, startMs, volumes }];
  const tick = () => {
    reconcile(world, workloads, random);
    clock.after(1_000, tick);
  };
  tick();

  const violations = [];
  let [changedAt, changes] = [0, 0];
  const broken = new Set();
  for (const method of ["setLink", "setRunning"]) {
    const original = drbd[method].bind(drbd);
    drbd[method] = (...args) => {
      const [key, up] = [args.slice(0, -1).sort().join(), args.at(-1)];
      // With nothing else wrong, one cut link leaves both of its ends what they have.
      if (up || broken.size > 0 || method === "setRunning") changedAt = clock.now();
      broken[up ? "delete" : "add"](key);
      original(...args);
    };
  }
  const shows = (name, node, state) =>
    nodes
      .get(node)
      .dump.lines()
      .some((line) => line.includes(` name:${name} `) && line.includes(state));
  /** A node's own `may_promote` is true once every loss has been noticed. */
  const couldOpen = (name, node) => clock.now() - changedAt > 11_000 && shows(name, node, "may_promote:yes");
  const hasFailed = (name, node) =>
    shows(name, node, "force-io-failures:yes") || (returnsErrors.has(name) && shows(name, node, "quorum:no"));
  world.onSend = (by, verb, { metadata, released }) => {
    if (verb === "mark") return;
    tally[verb]++;
    const pod = api.get("Pod", metadata.name);
    const [node, volumes] = released
      ? [metadata.name, released.map((entry) => entry.split("^")[1])]
      : verb === "demote"
        ? [by, [metadata.name]]
        : [pod?.spec.nodeName, pod?.metadata.uid === metadata.uid ? claims : []];
    // Only the node's own agent may take a working volume, gracefully, and from a pod whose other volume has failed.
    const isForFailure = verb === "evict" && by === node && volumes.some((each) => hasFailed(each, node));
    if (isForFailure && volumes.some((each) => drbd.isWritable(each, node))) tally.besideWorking++;
    if (isForFailure && pod.status.phase === "Pending") tally.beforeStart++;
    if (isForFailure) return;
    if (verb === "evict" && volumes.length > 0 && pod.status.phase === "Pending") {
      violations.push(`${clock.now()}: ${by} evicted a pod that was only slow to start`);
    }
    for (const name of volumes.filter((each) => drbd.isWritable(each, node))) {
      violations.push(`${clock.now()}: ${by} sent ${verb} ${metadata.name} while ${name} was writable on ${node}`);
    }
    const secondary = idle || (workloads[0].readOnly && claims.length === 1);
    if (secondary && pod?.status.phase === "Running" && !pod.metadata.deletionTimestamp) {
      for (const name of volumes.filter((each) => couldOpen(each, node))) {
        violations.push(`${clock.now()}: ${by} sent ${verb} ${metadata.name} while ${node} could open ${name}`);
      }
    }
  };
  const [tainted, removals] = [new Set(), new Map()];
  api.listeners.push((kind, name) => {
    if (kind !== "Node") return;
    if (world.taints(name).includes(LOST_QUORUM)) tainted.add(name);
    else if (tainted.delete(name)) removals.set(name, (removals.get(name) ?? 0) + 1);
  });
  const trouble = { errors: 0, stale: 0, offline: new Set() };
  world.network = async (node, isWrite, perform) => {
    if (random.next() < 0.03) await sleep(clock, random.upTo(1_500));
    if (trouble.offline.has(node) || random.next() < trouble.errors) throw new KubeError(500, "", "injected");
    const result = perform(random.next() < trouble.stale ? clock.now() - random.upTo(5_000) : Infinity);
    if (isWrite && random.next() < trouble.errors) throw new Error("the answer was lost");
    return result;
  };

  const off = new Set();
  const link = (up) => (node, other) => drbd.setLink(node, other, up);
  const connect = (node) => {
    trouble.offline.delete(node);
    if (!off.has(node)) world.startKubelet(node);
  };
  const powerOn = (node) => {
    if (off.delete(node)) world.powerOn(node);
    connect(node);
  };
  const silence = (node) => Object.assign(nodes.get(node), { kubelet: false });
  const disconnect = (node) => trouble.offline.add(node) && silence(node);
  /** Each fault, and what ends it. */
  const faults = [
    [(node) => off.add(node) && world.powerOff(node), powerOn],
    [(node) => off.add(node) && world.powerOff(node), powerOn],
    [(node) => world.isolate(node), (node) => world.isolate(node, true)],
    [(node) => [world.isolate(node), disconnect(node)], (node) => [world.isolate(node, true), connect(node)]],
    [link(false), link(true)],
    idle && !policy.unsafePods
      ? [
          (node, other) => [link(false)(node, other), silence(node)],
          (node, other) => [link(true)(node, other), connect(node)],
        ]
      : [link(false), link(true)],
    [silence, connect],
    [(node) => world.stopAgent(node), (node) => off.has(node) || world.startAgent(node)],
    [() => NODES.forEach(disconnect), () => NODES.forEach(connect)],
    [() => Object.assign(trouble, { errors: 0.2 }), () => Object.assign(trouble, { errors: 0 })],
    [() => Object.assign(trouble, { stale: 0.5 }), () => Object.assign(trouble, { stale: 0 })],
    // A satellite's restart, which may run out of time.
    [
      (node) => [world.announceRestart(node, RESTART_LIMIT_MS - random.upTo(30_000)), world.isolate(node)],
      (node) => [world.isolate(node, true), clock.after(12_000, () => world.withdrawRestart(node))],
    ],
  ];
  // With --fail-over-unsafe-pods, a silent kubelet is a documented way to lose a pod that can write.
  if (policy.unsafePods) for (const index of [8, 6, 3]) faults.splice(index, 1);
  let end = 0;
  for (let count = 2 + random.upTo(5); count > 0; count--) {
    const [[begin, finish], [anyNode, other]] = [random.pick(faults), random.shuffled()];
    const flaps = random.next() < 0.2 ? 3 : 1;
    let at = 3_000 + random.upTo(20_000);
    let node: string;
    for (let flap = 0; flap < flaps; flap++) {
      clock.after(at, () => {
        node ??= random.next() < 0.6 ? (api.get("Pod", "db")?.spec.nodeName ?? anyNode) : anyNode;
        changes += 2;
        begin(node, other);
      });
      at += 1 + random.upTo(30_000 / flaps);
      clock.after(at, () => finish(node, other));
      at += 1 + random.upTo(3_000);
    }
    end = Math.max(end, at);
  }
  // As DRBD does to a Primary that it finds outdated, and an administrator to one that hangs.
  if (withFailures && fenced && extra.next() < 0.7) {
    clock.after(3_000 + extra.upTo(20_000), () => {
      const [claim, node] = [extra.pick(claims), api.get("Pod", "db")?.spec.nodeName];
      changes += 2;
      if (drbd.isWritable(claim, node)) drbd.forceSecondary(claim, node);
    });
    end = Math.max(end, 23_000);
  }
  for (const name of NODES) world.startAgent(name);
  await world.run(end + 12_000);

  const isSettled = () => {
    const pod = api.get("Pod", "db");
    const works = (claim) => idle || workloads[0].readOnly || drbd.isWritable(claim, pod.spec.nodeName);
    const marks = api
      .list("Node")
      .flatMap(({ spec, metadata }) => [...spec.taints, ...Object.values(metadata.annotations ?? {})]);
    return (
      !marks.some(Boolean) && pod?.status.phase === "Running" && !pod.metadata.deletionTimestamp && claims.every(works)
    );
  };
  await world.run(60_000 + 2 * startMs, isSettled);
  const writes = api.writes.length;
  await world.run(12_000);
  if (!isSettled() || api.writes.length > writes) {
    violations.push(`not settled: ${JSON.stringify([api.list("Node"), api.list("Pod"), api.writes])}`);
  }
  for (const name of NODES.filter((each) => (removals.get(each) ?? 0) > changes)) {
    violations.push(`the taint of ${name} went ${removals.get(name)} times for ${changes} changes`);
  }
  if (fenced && random.next() < 0.1) {
    const { metadata, spec } = api.get("Pod", "db");
    const moved = () => api.get("Pod", "db")?.metadata.uid !== metadata.uid;
    world.powerOff(spec.nodeName);
    await world.run(20_000, moved);
    if (!moved()) violations.push(`the pod stays on ${spec.nodeName}, which is dead for good`);
  }
  for (const name of NODES) world.stopAgent(name);
  return violations.map((text) => `seed ${seed}, ${text}`);
}

test.for([
  ["of nodes and networks", false, ["delete", "evict", "release", "demote"]],
  ["with slow starts and failing volumes", true, ["delete", "evict", "besideWorking", "beforeStart"]],
])(
  `${SEQUENCES} sequences of faults %s take no volume from a pod that works, and leave no taint`,
  { timeout: 1_800_000 },
  async ([, withFailures, expected], { annotate }) => {
    const tally = { delete: 0, evict: 0, release: 0, demote: 0, besideWorking: 0, beforeStart: 0 };
    const { random } = Math;
    onTestFinished(() => void Object.assign(Math, { random }));
    const violations = [];
    for (let seed = FIRST; seed < FIRST + SEQUENCES && violations.length < 5; seed++)
      violations.push(...(await simulate(seed, tally, withFailures)));
    await annotate(`steps sent: ${JSON.stringify(tally)}`);
    expect(violations).toEqual([]);
    // Agents that did nothing would pass the above.
    for (const step of expected) expect(tally[step], step).toBeGreaterThan(SEQUENCES / 50);
  },
);
