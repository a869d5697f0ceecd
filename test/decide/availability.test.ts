import { expect, test } from "vitest";
import { downNodes, downNodesForRemoval, nodeStatusOf } from "../../src/decide/nodes/availability.ts";
import { redundancyOf, shortfallOf } from "../../src/decide/volumes/redundancy.ts";
import { layoutOf } from "../../src/decide/volumes/replicas.ts";
import { LABEL } from "../../src/render/names.ts";
import { OK, SYNC, TIE, volume } from "./volumes.ts";

const node = (name, ready = "True") => ({
  metadata: { name },
  status: { conditions: [{ type: "Ready", status: ready }] },
});
const satellite = (name, status = {}) => ({ metadata: { name, uid: `uid-${name}` }, status });
const registered = (name, connection_status = "ONLINE", flags = []) => ({ name, connection_status, flags });
const drained = (...names) => ({
  "zea.piraeus.io/drained-nodes": JSON.stringify(Object.fromEntries(names.map((name) => [name, "2027-01-01"]))),
});

/** Each node is named after the one way in which it is down. */
const names = ["well", "offline", "unready", "drained", "wave", "stopping", "terminating", "moving"];
const sources = {
  cluster: { metadata: { annotations: drained("drained") }, status: { rollout: { nodes: ["wave"] } } },
  nodes: names.map((name) => node(name, name === "unready" ? "Unknown" : "True")),
  linstorNodes: [...names, "deleted"].map((name) =>
    registered(name.toUpperCase(), name === "offline" ? "OFFLINE" : "ONLINE"),
  ),
  satellites: [
    satellite("well"),
    satellite("terminating"),
    satellite("stopping", { removal: { phase: "Stopping" } }),
    satellite("moving", { restoration: { moving: ["pvc-1"] } }),
  ],
  ownPods: [
    { metadata: { labels: { [LABEL.satellite]: "uid-well" } } },
    { metadata: { labels: { [LABEL.satellite]: "uid-terminating" }, deletionTimestamp: "2027-01-01T00:00:00Z" } },
  ],
};

test.each([
  ["drain", ["drained", "stopping", "wave"]],
  ["wave", ["drained", "stopping"]],
  ["upgrade", ["deleted", "offline", "unready"]],
  ["removal", ["drained", "offline", "stopping", "terminating", "wave"]],
  ["deletion", ["drained", "moving", "offline", "stopping", "terminating", "wave"]],
])("the nodes that count as down for a %s", (purpose, down) => {
  expect([...downNodes(purpose, sources)].sort()).toEqual(down);
});

test("the operator's own list of drained nodes replaces the recorded one", () => {
  expect([...downNodes("wave", { cluster: sources.cluster, drained: ["other"] })]).toEqual(["other"]);
});

test("two drained nodes that are both evacuated do not wait for each other, but a loss counts both", () => {
  const requests = { "removal.zea.piraeus.io/b": "evacuate" };
  const cluster = { metadata: { annotations: { ...drained("a", "b", "c"), ...requests } } };
  for (const satellites of [undefined, [satellite("b", { removal: { action: "Evacuate" } })]]) {
    expect([...downNodesForRemoval("a", "Evacuate", { cluster, satellites })]).toEqual(["c"]);
    expect([...downNodesForRemoval("a", "Lost", { cluster, satellites })]).toEqual(["b", "c"]);
  }
});

test.each([
  ["Gone", { node: null, linstorNode: registered("a") }],
  ["NotReady", { node: node("a", "False"), linstorNode: registered("a", "OFFLINE") }],
  ["Evicted", { node: node("a"), linstorNode: registered("a", "OFFLINE", ["EVICTED"]) }],
  ["Offline", { node: node("a"), linstorNode: registered("a", "OFFLINE", ["EVACUATE"]) }],
  ["Ready", { node: node("a") }],
  ["Unknown", { node: node("a"), satellite: satellite("a") }],
])("a node shows the worst that applies: %s", (status, joined) => {
  expect(nodeStatusOf(joined)).toBe(status);
});

test("LINSTOR says how many copies are wanted, or else the class, and a tie-breaker is no copy", () => {
  const replicas = volume("v", { a: OK, b: SYNC, c: TIE }).map((one) => ({ ...one, placeCount: 2 }));
  const [found] = layoutOf(replicas).get("a");
  const three = {
    metadata: { name: "three" },
    provisioner: "linstor.csi.linbit.com",
    parameters: { placementCount: "3" },
  };
  expect(redundancyOf(found)).toEqual({ wanted: 2, placed: 2, upToDate: 1 });
  expect(shortfallOf(found)).toBeUndefined();
  expect(shortfallOf(found, three)).toBeUndefined();
  expect(shortfallOf({ ...found, placeCount: undefined }, three)).toMatchObject({ wanted: 3, placed: 2 });
  expect(redundancyOf(found, { ...three, provisioner: "other" }).wanted).toBeUndefined();
});
