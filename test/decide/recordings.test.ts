/** The verdicts on each moment that was recorded from LINSTOR on real DRBD. */
import { describe, expect, test } from "vitest";
import { listVolumes } from "../../src/cluster/volumes.ts";
import { judgeDrain } from "../../src/decide/disruption/drain.ts";
import { nextStep } from "../../src/decide/disruption/rollout.ts";
import { isCutOff, outageBlockers } from "../../src/decide/disruption/safety.ts";
import { judgeRemoval } from "../../src/decide/removal/step.ts";
import { stoppage } from "../../src/decide/volumes/quorum.ts";
import { layoutOf } from "../../src/decide/volumes/replicas.ts";
import { statusOf } from "../../src/diagnose/status/report.ts";
import { factsOf } from "../../src/diagnose/why/facts.ts";
import { nodeCauses } from "../../src/diagnose/why/node.ts";
import { AUTO, MAJORITY, MOMENTS, replicasAt } from "../linstor/on-drbd.ts";

const NONE = new Set();
const pvs = [AUTO, MAJORITY].map((name) => ({
  metadata: { name },
  spec: { csi: { driver: "linstor.csi.linbit.com", volumeHandle: name } },
}));
const volumesOf = (resources) => [...new Set([...layoutOf(resources).values()].flat())];

/** For each volume: its state, and then by node number what keeps that node from going down. */
const VERDICTS = {
  "02": ["Healthy", "Healthy"],
  "03": ["Degraded 1:LastGoodCopy 3:Quorum", "Degraded 3:Quorum"],
  "04": ["Degraded 2:LastGoodCopy 3:Quorum", "Degraded 2:Quorum 3:LastGoodCopy"],
  "05": ["Degraded 2:LastGoodCopy 3:Quorum", "Degraded 2:Quorum 3:LastGoodCopy"],
  "06": ["Syncing 2:LastGoodCopy", "Syncing 3:LastGoodCopy"],
  "07": ["Healthy", "Healthy"],
  "08": ["Unavailable 1:Quorum 2:Quorum", "Degraded 1:LastGoodCopy 2:Quorum"],
  "09": ["Degraded 1:Quorum 2:Quorum", "Degraded 1:LastGoodCopy 2:Quorum"],
  10: ["Unavailable 1:Quorum 2:LastGoodCopy 3:Quorum", "Unavailable 1:Quorum 2:Quorum 3:LastGoodCopy"],
  12: ["Unavailable 1:LastGoodCopy 2:Quorum 3:Quorum", "Unavailable 1:LastGoodCopy 2:Quorum 3:LastGoodCopy"],
  14: ["Healthy 2:OnlyCopy", "Healthy 3:OnlyCopy"],
  15: ["Healthy", "Healthy"],
  16: ["Degraded 2:LastGoodCopy", "Healthy"],
  17: ["Degraded 2:LastGoodCopy", "Healthy"],
  18: ["Degraded 2:LastGoodCopy", "Healthy"],
  19: ["Healthy 2:OnlyCopy", "Healthy"],
  // Node 1 is being evacuated.
  20: ["Healthy 2:OnlyCopy", "Syncing 2:Quorum 3:LastGoodCopy"],
  21: ["Healthy", "Degraded 2:TooFewVoters 3:TooFewVoters"],
  22: ["Degraded 3:LastGoodCopy", "Unavailable 2:TooFewVoters 3:LastGoodCopy"],
};

describe.each(MOMENTS)("at %s", (moment) => {
  const resources = replicasAt(moment);

  test("each volume has its state, and holds up the nodes that it needs", () => {
    const layout = layoutOf(resources);
    const entries = listVolumes({ pvs, resources });
    const verdicts = [AUTO, MAJORITY].map((name) => {
      const held = [...layout.keys()].sort().flatMap((node) =>
        outageBlockers(layout, node, NONE)
          .filter(({ volume }) => volume === name)
          .map(({ reason }) => `${node.at(-1)}:${reason}`),
      );
      return [entries.find((one) => one.name === name).state, ...held].join(" ");
    });
    expect(verdicts).toEqual(VERDICTS[moment]);
  });

  test("the count of votes alone finds the same replicas stopped as DRBD did", () => {
    for (const volume of volumesOf(resources)) {
      const blind = { ...volume, replicas: volume.replicas.map((one) => ({ ...one, serves: undefined })) };
      for (const [index, { node, serves }] of volume.replicas.entries()) {
        if (serves !== undefined)
          expect([volume.name, node, !stoppage(blind, blind.replicas[index])]).toEqual([volume.name, node, serves]);
      }
    }
  });
});

function removal(moment, name, action, connection_status, more = {}) {
  const node = { name, uuid: "uuid", flags: [], connection_status };
  const nodes = [1, 2, 3, 4].map((n) => ({ name: `node-${n}`, flags: [], props: {}, connection_status: "ONLINE" }));
  const calm = { nodes, snapshots: [], out: NONE, attached: NONE, stopped: false };
  return judgeRemoval({ node, action, resources: replicasAt(moment), ...calm, ...more });
}

test.each([
  ["04", "node-1", "Lost", "OFFLINE", "unregister", ["Redundant", "Redundant"]],
  ["05", "node-1", "Lost", "OFFLINE", "unregister", ["Redundant", "Redundant"]],
  ["10", "node-1", "Lost", "OFFLINE", "wait", ["UnprovenCopy", "UnprovenCopy"]],
  ["12", "node-2", "Lost", "OFFLINE", "wait", ["UnprovenCopy", "Redundant"]],
  ["22", "node-2", "Lost", "OFFLINE", "wait", ["UnprovenCopy", "UnprovenCopy"]],
  ["09", "node-3", "Delete", "ONLINE", "unregister", ["Redundant", "Redundant"]],
  ["21", "node-2", "Delete", "ONLINE", "wait", ["Redundant", "TooFewVoters"]],
  ["15", "node-1", "Evacuate", "ONLINE", "evacuate", ["Pending", "Pending"]],
  ["18", "node-1", "Evacuate", "ONLINE", "evacuate", ["Pending", "Pending"]],
  ["20", "node-4", "Evacuate", "ONLINE", "wait", ["Syncing"]],
])("at %s, %s and %s", (moment, node, action, status, step, reasons) => {
  const verdict = removal(moment, node, action, status);
  expect([verdict.step, verdict.remaining.map(({ reason }) => reason)]).toEqual([step, reasons]);
});

test("the dead node with the only current copy is given up only with consent to the loss", () => {
  const { reason, message, confirmation } = removal("10", "node-1", "Lost", "OFFLINE");
  expect(reason).toBe("ConfirmationRequired");
  expect(message).toContain(`${MAJORITY} may have writes that only node-1 holds: node-3 says UpToDate`);
  expect(removal("10", "node-1", "Lost", "OFFLINE", { confirmation }).step).toBe("unregister");
});

function rollout(moment) {
  const layout = layoutOf(replicasAt(moment));
  const nodes = [...layout.keys()].map((name) => ({ name, outdated: true, state: "serving", counts: true }));
  return nextStep({ nodes, layout, lastWave: [], draining: NONE, paused: false, maxWaveSize: 9 });
}

function why(moment, name, spec = {}) {
  const resources = replicasAt(moment);
  const linstorNodes = resources.map(({ node_name, state }) => ({
    ...{ name: node_name, type: "SATELLITE", flags: [], props: {} },
    connection_status: state ? "ONLINE" : "OFFLINE",
  }));
  const own = {
    nodes: [{ metadata: { name }, spec, status: { conditions: [{ type: "Ready", status: "True" }] } }],
    narrowed: { nodes: new Set([name]) },
  };
  return nodeCauses(
    factsOf({ namespace: "zea", subject: { kind: "Node", name }, resources, linstorNodes, ...own }),
    name,
  );
}

test("two diskless nodes hold up no rollout", () => expect(rollout("15").wave).toHaveLength(1));

test("a diskless node is not taken for dead on the word of another", () => {
  const withoutDisks = replicasAt("15")
    .filter(({ name }) => name === AUTO)
    .map((one) => (one.node_name === "node-3" ? one : { ...one, state: undefined }));
  expect(isCutOff(layoutOf(withoutDisks), "node-4")).toBe(false);
});

test("two replicas with a majority and no tie-breaker hold up a drain and a rollout, which say what helps", () => {
  const reason = `${MAJORITY} would lose quorum, since it has quorum majority with 2 replicas and no tie-breaker; give it a tie-breaker on another node, or set its quorum to off`;
  expect(judgeDrain(layoutOf(replicasAt("21")), "node-2", NONE).waits).toEqual([reason]);
  expect(rollout("21")).toMatchObject({ phase: "Waiting", wave: [], message: expect.stringContaining(reason) });
  expect(rollout("21").message).toContain("spec.rollout.ignoreVolumes");
  const { blocking, steps } = why("21", "node-2", { unschedulable: true }).find((one) => one.reason === "DrainHeld");
  expect([blocking, ...steps.map(({ run, warning }) => [run.slice(-2).join(" "), warning !== undefined])]).toEqual([
    true,
    ["DrbdOptions/auto-add-quorum-tiebreaker true", false],
    ["DrbdOptions/Resource/quorum off", true],
    ["node-2 zea.piraeus.io/allow-drain=true", true],
  ]);
});

test.each([
  ["12", "node-1", [AUTO, MAJORITY]],
  ["22", "node-3", [MAJORITY]],
])("frozen I/O at %s is an error, and blocks on %s", (moment, node, frozen) => {
  const seen = { namespace: "zea", at: new Date(), unseen: [{}], absent: [], pvs, resources: replicasAt(moment) };
  const errors = statusOf(seen).problems.filter(({ kind, severity }) => kind === "volume" && severity === "error");
  expect(errors.map(({ name }) => name)).toEqual(frozen);
  const effects = why(moment, node).flatMap(({ blocking, effects }) => (blocking ? effects : []));
  expect([...new Set(effects)]).toEqual(frozen.map((name) => `${name} has no quorum on ${node}`));
});
