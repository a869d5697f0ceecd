import fc from "fast-check";
import { expect, test } from "vitest";
import { isCidr } from "../../src/api/rules/cidr.ts";
import { validate } from "../../src/api/validate.ts";
import { nextMarking } from "../../src/nfs/marking.ts";
import { nodeRules, serverRules } from "../../src/nfs/rules.ts";
import { loadImages } from "../../src/render/images.ts";
import { cluster, containersOf, isWorkload, render } from "./fixtures.ts";

const [PLUGIN, SERVER, NAME] = ["linstor-csi-node", "linstor-csi-nfs-server", "nfs-firewall"];
const rendered = (spec = {}, more = {}) => render(spec, [], { image: "zea", ...more });
const guarded = ({ objects }) =>
  objects
    .filter((one) => isWorkload(one) && containersOf(one.spec.template.spec).some(({ name }) => name === NAME))
    .map(({ metadata }) => metadata.name);

test("by default the server starts behind the firewall, and only the node's firewall gets a token", () => {
  const result = rendered();
  expect([guarded(result), result.problems]).toEqual([[PLUGIN, SERVER], []]);
  const sidecar = result.workload(SERVER).spec.template.spec.initContainers.at(-1);
  expect(sidecar).toMatchObject({ name: NAME, restartPolicy: "Always", startupProbe: { tcpSocket: { port: 999 } } });
  const { selector, template } = result.workload(PLUGIN).spec;
  const withToken = containersOf(template.spec).filter((one) => JSON.stringify(one).includes("serviceaccount"));
  expect([template.spec.automountServiceAccountToken, withToken.map(({ name }) => name)]).toEqual([false, [NAME]]);
  // A DaemonSet's selector cannot change.
  expect(selector).toEqual(render().workload(PLUGIN).spec.selector);
});

test("there is none without an NFS server, without the CSI plugin, or on held images", () => {
  const held = { images: {}, loaders: [], flags: {}, components: [SERVER] };
  const images = loadImages({}, {}, undefined, { held, upgrade: false });
  const off = { enabled: false };
  const results = [rendered({ nfsServer: off }), rendered({ csiNode: off }), rendered({}, { images })];
  expect(results.map(guarded)).toEqual([[], [], []]);
});

test("a node is let in without waiting for its satellite, and patches see Piraeus's init containers", () => {
  const patch = JSON.stringify([{ op: "add", path: "/spec/template/spec/initContainers/0/tty", value: true }]);
  const { template } = rendered({ patches: [{ target: { kind: "DaemonSet", name: PLUGIN }, patch }] }).workload(
    PLUGIN,
  ).spec;
  expect(template.spec.initContainers).toMatchObject([
    { name: NAME, restartPolicy: "Always" },
    { name: "linstor-wait-node-online", tty: true },
  ]);
  expect(template.metadata.labels["zea.piraeus.io/nfs-firewall"]).toBe("v1");
});

test("letting everybody in needs no nftables", () => {
  const result = rendered({ nfsServer: { allowedCIDRs: ["::/0", "0.0.0.0/0"] } });
  expect([guarded(result), result.problems]).toEqual([[], []]);
});

const SIZE = { cpu: "100m", memory: "128Mi" };
test.each([
  [undefined, undefined],
  [{ requests: { memory: "1Gi" } }, { requests: { memory: SIZE.memory } }],
  [{ limits: { cpu: "1", memory: "1Gi" } }, { requests: SIZE, limits: SIZE }],
])("a pod that was sized with %j keeps its class and its place in a quota", (resources, expected) => {
  for (const [field, workload] of Object.entries({ csiNode: PLUGIN, nfsServer: SERVER })) {
    const before = render().workload(workload).spec.template.spec;
    const sized = (list) => before[list].map(({ name }) => ({ name, ...(resources && { resources }) }));
    const spec = { containers: sized("containers"), initContainers: sized("initContainers") };
    expect(rendered({ [field]: { podTemplate: { spec } } }).container(workload, NAME).resources).toEqual(expected);
  }
});

test.each([
  [{ nfsServer: { podTemplate: { spec: { hostNetwork: true } } } }, "host network"],
  [{ csiNode: { podTemplate: { spec: { containers: [{ name: NAME, $patch: "delete" }] } } } }, "has no container"],
])("with %j, nodes can still mount, and the cluster says that pods can too", (spec, cause) => {
  const result = rendered(spec);
  expect(guarded(result)).not.toContain(SERVER);
  expect(result.problems).toMatchObject([{ severity: "warning", message: expect.stringContaining(cause) }]);
});

test("allowedCIDRs takes networks and nothing else", () => {
  const allowedCIDRs = ["0.0.0.0/0", "2001:db8::/32", "192.0.2.1", "192.0.2.0/33", "fe80::%eth0/64", "1.2.3.4/8 drop"];
  expect(validate(cluster({ nfsServer: { allowedCIDRs } })).map(({ path }) => path.at(-1))).toEqual([2, 3, 4, 5]);
});

test("text that is no address never reaches the rules", () => {
  const junk = fc.tuple(fc.oneof(fc.ipV4(), fc.ipV6()), fc.stringMatching(/^[ ;%{}\n].*$/)).map((all) => all.join(""));
  const rules = (list) => {
    const peers = { nodes: list, unmarked: ["192.0.2.1", ...list], servers: list, allowed: list };
    return [nodeRules(peers), serverRules(peers)];
  };
  fc.assert(
    fc.property(junk, (text) => {
      expect([isCidr(text), rules([text])]).toEqual([false, rules([])]);
    }),
    { seed: 1 },
  );
});

const [MARKED, MISSED] = [true, false].map((isMarked) => ({ addresses: [], isMarked }));
const FAILING = { isFailing: true, answer: MISSED };
test.each([
  ["no server answers", [{}, { renewals: 2 }], false],
  [
    "its rules were flushed, and written again",
    [{ answer: MISSED }, { answer: MISSED }, { answer: MARKED, renewals: 2 }],
    false,
  ],
  [
    "the network loses the mark, if only to some servers",
    [{ answer: MISSED }, { answer: MISSED, renewals: 2 }, { answer: MARKED }],
    true,
  ],
  ["nft fails", [FAILING, FAILING], false],
  ["nft fails under its mounts", [{ ...FAILING, hasMounts: true }], true],
  ["nft fails, but the last rules still mark", [{ isFailing: true, hasMounts: true, answer: MARKED }], false],
  [
    "nft works again",
    [
      { ...FAILING, hasMounts: true },
      { hasMounts: true, renewals: 2, answer: MARKED },
    ],
    false,
  ],
])("whether a node is let in without the mark when %s", (_, steps, expected) => {
  const usual = { renewals: 1, isFailing: false, hasMounts: false };
  expect(steps.reduce((before, step) => nextMarking(before, { ...usual, ...step }), {}).isExempt).toBe(expected);
});
