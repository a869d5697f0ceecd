import fc from "fast-check";
import { expect, test } from "vitest";
import { byRisk, judgeDrain, recoveryGaps } from "../../src/decide/disruption/drain.ts";
import { isCordoned } from "../../src/decide/nodes/availability.ts";
import { replicasAt } from "../linstor/on-drbd.ts";
import { OK, TIE, volume } from "./volumes.ts";

const NODES = ["a", "b", "c", "d", "e"];

/** Each volume maps nodes to states. A `*` marks the user, and a `?` a diskless node that reports nothing. */
function layout(volumes: Record<string, Record<string, string>>, cut: string[] = []) {
  const result = new Map();
  const quorum = { votes: "majority", upToDate: "off" };
  for (const [name, states] of Object.entries(volumes)) {
    const replicas = Object.entries(states).map(([node, marked]) => {
      const state = marked === "?" ? "unknown" : marked.replace("*", "");
      const peers = Object.keys(states).filter((peer) => peer !== node && !(cut.includes(peer) && cut.includes(node)));
      const healthy = ["UpToDate", "Diskless"].includes(state);
      const diskful = state !== "Diskless" && marked !== "?";
      return { node, state, healthy, diskful, votes: true, inUse: marked.endsWith("*"), peers: new Set(peers) };
    });
    for (const { node } of replicas)
      result.set(node, [...(result.get(node) ?? []), { name, replicated: true, quorum, replicas }]);
  }
  return result;
}

test.each([
  ["unused", { a: "UpToDate" }, [], []],
  ["used on the node itself", { a: "UpToDate*", b: "Diskless" }, [], []],
  ["used elsewhere", { a: "UpToDate", b: "Diskless*" }, [], ["a holds the only copy of v, which b is using"]],
  ["attached to a silent node", { a: "UpToDate", b: "?" }, [], ["a holds the only copy of v, which b may be using"]],
  ["attached to a drained, silent node", { a: "UpToDate", b: "?" }, ["b"], []],
])("an only copy that is %s", (_, states, out, waits) => {
  const volumes = layout({ v: states });
  expect(judgeDrain(volumes, "a", new Set(out))).toEqual({ waits, unavailable: waits.length > 0 ? [] : ["v"] });
  expect(judgeDrain(volumes, "a", new Set(out), { singleReplicaPolicy: "AlwaysBlock" }).waits).toHaveLength(1);
});

test("a node is back when its own replicas are healthy and connected, whatever ails its peers", () => {
  const healthy = { a: "UpToDate", b: "UpToDate" };
  expect(recoveryGaps(layout({ v: { a: "UpToDate", b: "unknown" } }, ["a", "b"]), "a")).toEqual([]);
  expect(recoveryGaps(layout({ v: healthy }, ["a", "b"]), "a")).toEqual(["v on a is not connected to b"]);
  const syncing = layout({ v: { ...healthy, a: "SyncTarget(1.00%)" }, w: healthy });
  expect(recoveryGaps(syncing, "a")).toEqual(["v is SyncTarget(1.00%) on a"]);
  expect(recoveryGaps(syncing, "a", ["v"])).toEqual([]);
});

test("an autoscaler's taint closes a node as a cordon does, and no other taint", () => {
  const tainted = (key) => isCordoned({ spec: { taints: [{ key, effect: "NoSchedule" }] } });
  expect(["ToBeDeletedByClusterAutoscaler", "karpenter.sh/disrupted", "dedicated"].map(tainted)).toEqual([
    true,
    true,
    false,
  ]);
});

test("when every node asks to drain at once, all get their turn and every volume keeps a copy and its quorum", () => {
  // Two disks and a tie-breaker, or three disks.
  const volume = fc
    .tuple(fc.shuffledSubarray(NODES, { minLength: 3, maxLength: 3 }), fc.constantFrom("Diskless", "UpToDate"))
    .map(([[a, b, c], third]) => ({ [a]: "UpToDate", [b]: "UpToDate", [c]: third }));
  const order = fc.shuffledSubarray(NODES, { minLength: NODES.length });
  fc.assert(
    fc.property(fc.array(volume, { maxLength: 4 }), order, (volumes, asking) => {
      const all = layout({ ...volumes });
      for (let waiting = asking; waiting.length > 0; ) {
        const out = new Set();
        for (const node of waiting) if (judgeDrain(all, node, out).waits.length === 0) out.add(node);
        expect(out.size).toBeGreaterThan(0);
        for (const states of volumes)
          expect(Object.keys(states).filter((node) => out.has(node)).length).toBeLessThan(2);
        waiting = waiting.filter((node) => !out.has(node));
      }
    }),
    { seed: 5 },
  );
});

test("volumes are ordered by how many of their peers are away, going or catching up, and none is left out", () => {
  const peer = fc.record({ connected: fc.boolean(), syncing: fc.boolean() });
  const replica = (peers, index) => {
    const states = Object.entries(peers).map(([node, { syncing }]) => [
      node,
      { replication_state: syncing ? "SyncSource" : "Established" },
    ]);
    const volumes = [{ state: { replication_states: Object.fromEntries(states) } }];
    return { name: String(index), layer_object: { drbd: { connections: peers } }, volumes };
  };
  fc.assert(
    fc.property(fc.array(fc.record({ b: peer, C: peer })), fc.subarray(["b", "c"]), (volumes, out) => {
      const order = byRisk(volumes.map(replica), new Set(out));
      expect(order.toSorted()).toEqual(Object.keys(volumes).sort());
      const isFine = ([node, { connected, syncing }]) => connected && !syncing && !out.includes(node.toLowerCase());
      const fine = order.map((name) => Object.entries(volumes[name]).filter(isFine).length);
      expect(fine).toEqual(fine.toSorted());
    }),
    { seed: 5 },
  );
});

test("a last good copy comes first although its peer, whose disk has failed, is still connected", () => {
  const isLast = (one) => one.layer_object.drbd.promotion_score === 10_101;
  const [last] = replicasAt("17").filter(isLast);
  const healthy = { ...replicasAt("02")[0], name: "healthy" };
  expect(byRisk([healthy, last], new Set())).toEqual([last.name, "healthy"]);
});

test("a volume whose settings cannot spare a node is read first", () => {
  const on = (name, states, more) => volume(name, states, more).filter(({ node_name }) => node_name === "a");
  const sound = on("sound", { a: OK, b: OK, c: TIE });
  for (const strict of [
    on("v", { a: OK, b: OK }, { quorum: "majority" }),
    on("v", { a: OK, b: OK, c: TIE }, { upToDate: 2 }),
  ])
    expect(byRisk([...sound, ...strict], new Set())).toEqual(["v", "sound"]);
});
