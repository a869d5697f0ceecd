import { expect, test } from "vitest";
import { outageOf } from "../../src/diagnose/outage.ts";

const MAJORITY = { votes: "majority", upToDate: "off" };
const pv = (name, spec = {}) => ({
  metadata: { name: `pv-${name}` },
  spec: {
    csi: { driver: "linstor.csi.linbit.com", volumeHandle: `pv-${name}` },
    claimRef: { namespace: "db", name },
    ...spec,
  },
});
const onlyOn = (node) => ({
  csi: { driver: "topolvm.io", volumeHandle: "x" },
  nodeAffinity: {
    required: {
      nodeSelectorTerms: [{ matchExpressions: [{ key: "topology.topolvm.io/node", operator: "In", values: [node] }] }],
    },
  },
});
const pod = (nodeName, claims = ["data"], metadata = {}) => ({
  metadata: { namespace: "db", name: "p", ownerReferences: [{}], ...metadata },
  spec: { nodeName, volumes: claims.map((claimName) => ({ name: claimName, persistentVolumeClaim: { claimName } })) },
  status: { phase: "Running" },
});

/** Volume `data`, with these disk states by node, in use by a pod on `user`. */
function cluster(states, { user = "a", quorum = MAJORITY, ...more } = {}) {
  const resources = Object.entries(states).map(([node, disk_state]) => {
    const peers = Object.keys(states).flatMap((peer) => (peer === node ? [] : [[peer, { connected: true }]]));
    return {
      ...{ name: "pv-data", node_name: node, quorum, flags: disk_state === "Diskless" ? ["DISKLESS"] : [] },
      ...{ state: { in_use: node === user }, volumes: [{ state: { disk_state } }] },
      layer_object: { drbd: { connections: Object.fromEntries(peers) } },
    };
  });
  return { clusters: [], pvs: [pv("data")], pods: [pod(user)], resources, unseen: [], ...more };
}

const WELL = { a: "UpToDate", b: "UpToDate", c: "Diskless" };
const noAgents = [{ metadata: {}, spec: { highAvailabilityController: { enabled: false } } }];

test.each([
  ["its own node", cluster(WELL), "safe", "moves", /fail-over/, "goes on"],
  ["a peer", cluster(WELL, { user: "b" }), "safe", undefined, undefined, "goes on"],
  ["the last good copy", cluster({ ...WELL, b: "Outdated" }), "harm", "stops", /db\/data stops/, "stops"],
  [
    "the only copy, used from afar",
    cluster({ a: "UpToDate", c: "Diskless" }, { user: "c" }),
    "harm",
    "stops",
    /stops/,
    "stops",
  ],
  ["one of two voters", cluster({ a: "UpToDate", b: "UpToDate" }, { user: "b" }), "harm", "stops", /stops/, "stops"],
  [
    "no quorum setting",
    cluster(WELL, { quorum: { votes: "off", upToDate: "off" } }),
    "harm",
    "stays",
    /no quorum/,
    "goes on",
  ],
  [
    "a pod without an owner",
    cluster(WELL, { pods: [pod("a", ["data"], { ownerReferences: [] })] }),
    "harm",
    "stays",
    /no owner/,
    "goes on",
  ],
  ["fail-over turned off", cluster(WELL, { clusters: noAgents }), "harm", "stays", /turns fail-over off/, "goes on"],
])("losing %s", (_, state, verdict, ofPod, why, ofVolume) => {
  expect(outageOf(state, "a")).toMatchObject({
    verdict,
    pods: ofPod ? [{ name: "db/p", effect: ofPod, why: expect.stringMatching(why) }] : [],
    volumes: [{ name: "db/data", effect: ofVolume }],
  });
});

test("a local volume stops its pod, although the pod's other volume goes on", () => {
  const state = cluster(WELL, { pvs: [pv("data"), pv("cache", onlyOn("a"))], pods: [pod("a", ["data", "cache"])] });
  const { summary, volumes } = outageOf(state, "a");
  expect(summary).toBe("1 volume would stop. 1 pod would be without storage.");
  expect(volumes.map(({ name, effect }) => `${name} ${effect}`)).toEqual(["db/cache stops", "db/data goes on"]);
  expect(outageOf(state, "b").verdict).toBe("safe");
});

test("a loss is not called safe while replicas or pods were not seen", () => {
  for (const part of ["resources", "pods"])
    expect(outageOf(cluster(WELL, { [part]: undefined, unseen: [{ part }] }), "a").verdict).toBe("unknown");
});
