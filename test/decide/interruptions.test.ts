import { expect, test } from "vitest";
import { hasRejoined } from "../../src/decide/disruption/interruptions.ts";
import { nextStep } from "../../src/decide/disruption/rollout.ts";
import { workloadEffects } from "../../src/decide/forecast.ts";
import { layoutOf } from "../../src/decide/volumes/replicas.ts";
import { withQuorum } from "../../src/linstor/model/quorum.ts";
import { agentsGap } from "../../src/operator/controllers/rollout/agents.ts";
import { OK, TIE, volume } from "./volumes.ts";

const [QUORUM, DATA] = ["on-no-quorum", "on-no-data-accessible"];
const layout = (states, options, ioErrors = []) =>
  layoutOf(volume("v", states, options).map((one) => ({ ...one, ioErrors })));
const USUAL = { a: OK, b: OK, c: TIE };
const REMOTE = { a: TIE, b: OK };
const onA = { inUse: "a" };

test.each([
  ["the user's own satellite", layout(USUAL, onA), ["paused a"], ["evicted a"]],
  ["none if it is not in use", layout(USUAL, {}, [QUORUM]), [], []],
  ["none without quorum", layout({ a: OK, b: OK }, onA, [QUORUM, DATA]), [], []],
  ["both of two with quorum", layout({ a: OK, b: OK }, { ...onA, quorum: "majority" }), ["paused a,b"], ["paused a,b"]],
  ["both ends of a remote disk", layout(REMOTE, onA, [QUORUM]), ["paused a,b"], ["paused a,b"]],
  ["as errors without quorum", layout(USUAL, onA, [QUORUM]), ["errors a"], ["errors a"]],
  ["as errors without data", layout(REMOTE, onA, [DATA]), ["errors a,b"], ["errors a,b"]],
  ["as a pause beside its own disk", layout(USUAL, onA, [DATA]), ["paused a"], ["evicted a"]],
])("of all restarts, a workload notices: %s", (_, found, withZea, withPiraeus) => {
  const effects = (evicts) =>
    workloadEffects(found, { restarting: ["a", "b", "c"], waiting: [] }, evicts).map(
      ({ effect, satellites }) => `${effect} ${satellites}`,
    );
  expect([effects(false), effects(true)]).toEqual([withZea, withPiraeus]);
});

test("a restart that would cause I/O errors waits, except on the host's network", () => {
  const found = layout(USUAL, onA, [QUORUM]);
  const step = (hostNetwork) =>
    nextStep({
      nodes: [{ name: "a", outdated: true, state: "serving", counts: true, overdue: false, hostNetwork }],
      ...{ layout: found, lastWave: [], draining: new Set(), paused: false, maxWaveSize: 1 },
    });
  expect(step(false)).toMatchObject({ wave: [], message: expect.stringMatching(/v is in use on a.*on-no-quorum/) });
  expect(step(true).wave).toEqual(["a"]);
  expect(workloadEffects(found, { restarting: [], waiting: ["a"] }, false)).toEqual([]);
});

test.each([
  [{}, {}, []],
  [{ hostNetwork: true }, {}, ["a"]],
  [{ hostNetwork: true, reloads: true }, {}, []],
  [{ hostNetwork: true }, { cut: ["a", "b"] }, []],
])("two disks that need each other let a satellite with %j and %j restart: %j", (node, fault, wave) => {
  const step = nextStep({
    nodes: [{ name: "a", outdated: true, state: "serving", counts: true, overdue: false, ...node }],
    layout: layout({ a: OK, b: OK }, { inUse: "b", quorum: "majority", ...fault }),
    ...{ lastWave: [], draining: new Set(), paused: false, maxWaveSize: 1 },
  });
  expect(step.wave).toEqual(wave);
});

test("what I/O does at a loss comes from the volume, its group, the controller or DRBD, in that order", () => {
  const set = (value) => (value ? { [`DrbdOptions/Resource/${QUORUM}`]: value } : {});
  const ioErrors = (own, group, controller) =>
    withQuorum(
      [{ name: "v" }],
      [{ name: "v", resource_group_name: "g", props: set(own) }],
      [{ name: "g", props: set(group) }],
      set(controller),
    )[0].ioErrors;
  expect(ioErrors()).toEqual([DATA]);
  expect(ioErrors(undefined, undefined, "io-error")).toEqual([QUORUM, DATA]);
  expect(ioErrors(undefined, "io-error", "suspend-io")).toEqual([QUORUM, DATA]);
  expect(ioErrors("suspend-io", "io-error", "io-error")).toEqual([DATA]);
});

test.each([
  ["with all connected", layout(USUAL), "", true],
  ["without a link to another diskless node", layout({ a: TIE, b: OK, c: OK, d: TIE }), "", true],
  ["without a peer whose machine is down", layout({ ...USUAL, b: null }), "b", true],
  ["without a peer whose satellite alone is down", layout({ ...USUAL, b: null }), "", false],
  ["without one link", layout(USUAL, { cut: ["a", "c"] }), "", false],
  ["while it reports nothing", layout({ a: null, b: null }), "b", false],
])("whether a node has rejoined %s", (_, found, down, expected) => {
  expect(hasRejoined(found, "a", (node) => node !== down)).toBe(expected);
});

test("waves wait for Zea's agent to replace another on each node that is up", () => {
  const spec = (image, command, nodeName) => ({ nodeName, containers: [{ name: "ha-controller", image, command }] });
  const pod = (node, image, generation) => ({
    metadata: { labels: { "pod-template-generation": generation } },
    spec: spec(image, undefined, node),
  });
  const metadata = { annotations: { "deprecated.daemonset.template.generation": "2" } };
  const gap = (command) =>
    agentsGap({
      daemonSets: new Map([["ha-controller", { metadata, spec: { template: { spec: spec("new", command) } } }]]),
      componentPods: () => [
        pod("a", "new", "1"),
        pod("b", "old", "1"),
        pod("c", "old", "1"),
        pod("d", "mirror/new", "2"),
      ],
      isNodeUp: (node) => node !== "c",
    });
  expect([gap(["zea", "failover"]), gap(undefined)]).toEqual([expect.stringMatching(/its pod on b$/), undefined]);
});
