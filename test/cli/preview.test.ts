import { Readable } from "node:stream";
import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { exampleNodes } from "../../src/cli/example-nodes.ts";
import { formatFileProblem } from "../../src/cli/file-problem.ts";
import { readManifests } from "../../src/cli/manifests.ts";
import { formatObjects } from "../../src/cli/output.ts";
import { preview } from "../../src/cli/preview.ts";
import { matchesNode } from "../../src/kube/model/scheduling.ts";
import { cluster, configuration, satellite, storageClass } from "../api/objects.ts";

async function previewOf(...written) {
  const text = formatObjects(written, "yaml");
  const { objects, findings, assumptions } = preview(
    await readManifests(["-"], Readable.from([Buffer.from(text)])),
    "storage",
  );
  return {
    objects,
    assumptions,
    said: findings.map(formatFileProblem),
    /** The text of the line that each finding points at. */
    lines: findings.map(({ position }) => text.split("\n")[position.line - 1].trim()),
    satellites: objects.filter(({ kind }) => kind === "LinstorSatellite").map(({ metadata }) => metadata.name),
  };
}

const named = (name, object) => ({ ...object, metadata: { name } });
const node = (name, labels = {}, spec = {}) => ({ apiVersion: "v1", kind: "Node", metadata: { name, labels }, spec });
const requiring = (...matchExpressions) => ({ nodeAffinity: { nodeSelectorTerms: [{ matchExpressions }] } });

test("files without a cluster or nodes are rendered for a default cluster on three nodes, and that is said", async () => {
  const { satellites, said, assumptions } = await previewOf(storageClass({}));
  expect({ satellites, said }).toEqual({ satellites: ["node-1", "node-2", "node-3"], said: [] });
  expect(assumptions).toEqual([expect.stringContaining("no LinstorCluster"), expect.stringContaining("made up")]);
});

describe("a StorageClass's pool", () => {
  const pools = configuration({ storagePools: [{ name: "fast", lvmPool: {} }] });
  const using = (names) => storageClass({ "linstor.csi.linbit.com/storagePool": names });
  const add = [{ op: "add", path: "/spec/storagePools/-", value: { name: "slow", lvmPool: {} } }];
  const adding = cluster({ patches: [{ target: { kind: "LinstorSatellite" }, patch: JSON.stringify(add) }] });

  test("is a warning at its line if the cluster's files lack it, or if it looks like a slip", async () => {
    const whole = await previewOf(cluster({}), pools, using("fast slow"));
    expect(whole.said).toEqual([expect.stringMatching(/warning: .*has the pool "slow"; use one of fast$/)]);
    expect(whole.lines).toEqual(["linstor.csi.linbit.com/storagePool: fast slow"]);
    expect((await previewOf(pools, using("fsat"))).said).toEqual([expect.stringContaining('did you mean "fast"?')]);
  });

  test.each([
    ["the class stands alone", [using("slow")]],
    ["the files hold no pools", [cluster({}), using("slow")]],
    ["the files are only a part", [pools, using("slow")]],
    ["only the case differs", [cluster({}), pools, using("FAST")]],
    ["a patch adds it", [adding, pools, using("slow")]],
    ["the controller is external", [cluster({ externalController: { url: "http://a" } }), pools, using("slow")]],
  ])("is not remarked on if %s", async (_, objects) => expect((await previewOf(...objects)).said).toEqual([]));
});

test("a class's parameter that needs a newer LINSTOR or driver names the version", async () => {
  const parameters = { "qos.linbit.com/rbps": "1Mi", "property.linstor.csi.linbit.com/Luks/AllowDiscards": "true" };
  const newer = storageClass({ xreplicasondifferent: "zone: 1", ...parameters });
  const { said } = await previewOf(
    cluster({ imageSource: { tag: "v1.33.1", tags: { "linstor-csi": "v1.6.5" } } }),
    newer,
  );
  expect(said.map((line) => /needs (.*) or later/.exec(line)?.[1]).sort()).toEqual([
    "LINSTOR 1.34.0",
    "linstor-csi 1.11.3",
    "linstor-csi 1.7.0",
  ]);
  expect((await previewOf(cluster({}), newer)).said).toEqual([]);
});

test("Nodes in the files replace the example nodes, with their labels and taints", async () => {
  const taints = [{ key: "dedicated", effect: "NoSchedule" }];
  const nodes = [node("a", { disk: "yes" }), node("b"), node("c", { disk: "yes" }, { taints })];
  const { satellites, assumptions } = await previewOf(cluster({ nodeSelector: { disk: "yes" } }), ...nodes);
  expect({ satellites, assumptions }).toEqual({ satellites: ["a"], assumptions: [] });
});

test("an image ConfigMap in the files sets the images, whatever its Helm release is called", async () => {
  const data = { "1_mine.yaml": "base: example.com\ncomponents: {ha-controller: {image: ha, tag: v9}}" };
  const { objects } = await previewOf({
    apiVersion: "v1",
    kind: "ConfigMap",
    metadata: { name: "my-image-config" },
    data,
  });
  expect(JSON.stringify(objects)).toContain('"example.com/ha:v9"');
});

test("a satellite written by hand is rendered too", async () => {
  const { objects } = await previewOf(named("extra", satellite({ clusterRef: { name: "linstorcluster" } })));
  expect(objects.map(({ metadata }) => metadata.name)).toContain("linstor-satellite.extra");
});

describe("a patch", () => {
  const label = "- {op: add, path: /metadata/labels/a, value: b}";
  const fine = { patch: label, target: { kind: "DaemonSet" } };

  test("that fails is one error at its own line, however many nodes it meets", async () => {
    const failing = { patch: "- {op: remove, path: /spec/nothing}", target: { kind: "DaemonSet" } };
    const { said, lines } = await previewOf(
      named("a", configuration({ patches: [fine] })),
      named("b", configuration({ patches: [fine, failing] })),
    );
    expect(said).toEqual([expect.stringMatching(/error: LinstorSatelliteConfiguration\/b: spec.patches\[1\]/)]);
    expect(lines[0]).toContain("/spec/nothing");
  });

  test("that matches nothing is a warning with the near miss", async () => {
    const { said } = await previewOf(cluster({ patches: [fine, { patch: label, target: { kind: "Daemonset" } }] }));
    expect(said).toEqual([expect.stringMatching(/warning: LinstorCluster\/example: spec.patches\[1\].*DaemonSet/)]);
  });

  test("is tried although a StorageClass is invalid", async () => {
    const idle = cluster({ patches: [{ patch: label, target: { kind: "Job" } }] });
    expect((await previewOf(idle, storageClass({ autoPlace: "x" }))).said).toHaveLength(2);
  });
});

describe("a selector on a configuration", () => {
  const ssd = { nodeSelector: { disk: "ssd" } };

  test("is explained, with the nodes that get a satellite all the same", async () => {
    const { said, lines } = await previewOf(configuration(ssd), node("fast", { disk: "ssd" }), node("slow"));
    expect(said).toEqual([
      expect.stringMatching(/note: .*does not limit where satellites run: they still run on slow;/),
    ]);
    expect(lines).toEqual(["nodeSelector:"]);
  });

  test("needs no explanation if the cluster has it too", async () => {
    expect((await previewOf(cluster(ssd), configuration(ssd))).said).toEqual([]);
  });

  test("is a warning if it contradicts the cluster's", async () => {
    const { said } = await previewOf(cluster({ nodeSelector: { disk: "hdd" } }), configuration(ssd));
    expect(said).toEqual([expect.stringMatching(/warning: .*nothing here applies/)]);
  });
});

describe("example nodes", () => {
  const hostname = "kubernetes.io/hostname";
  const names = (nodes) => nodes.map(({ metadata }) => metadata.name);

  test("take the names that selectors ask for", () => {
    const byField = {
      nodeAffinity: {
        nodeSelectorTerms: [{ matchFields: [{ key: "metadata.name", operator: "In", values: ["db"] }] }],
      },
    };
    expect(names(exampleNodes({}, [{ nodeSelector: { [hostname]: "node-1" } }, byField]))).toEqual([
      "node-1",
      "db",
      "node-2",
    ]);
    expect(names(exampleNodes(requiring({ key: hostname, operator: "In", values: ["a", "b"] }), []))).toEqual([
      "a",
      "b",
    ]);
  });

  test("satisfy the cluster and every configuration that some real node satisfies", () => {
    const labels = fc.record(
      { a: fc.constantFrom("1", "2"), b: fc.constantFrom("", "x"), [hostname]: fc.constant("real") },
      { requiredKeys: [hostname] },
    );
    const requirement = fc.oneof(
      fc.record({
        key: fc.constantFrom("a", "b", hostname),
        operator: fc.constantFrom("In", "NotIn"),
        values: fc.subarray(["1", "2", "x", "real", "node-1"], { minLength: 1 }),
      }),
      fc.record({ key: fc.constantFrom("a", "b"), operator: fc.constantFrom("Exists", "DoesNotExist") }),
      fc.record({
        key: fc.constant("a"),
        operator: fc.constantFrom("Gt", "Lt"),
        values: fc.constantFrom(["1"], ["2"]),
      }),
    );
    const choice = fc
      .array(fc.array(requirement, { minLength: 1, maxLength: 2 }), { minLength: 1, maxLength: 2 })
      .map((terms) => ({
        nodeAffinity: { nodeSelectorTerms: terms.map((matchExpressions) => ({ matchExpressions })) },
      }));
    fc.assert(
      fc.property(labels, fc.array(choice, { minLength: 3, maxLength: 8 }), (own, choices) => {
        const [ofCluster = {}, ...configurations] = choices.filter((each) => matchesNode(each, node("real", own)));
        const nodes = exampleNodes(ofCluster, configurations);
        expect(new Set(names(nodes)).size).toBe(nodes.length);
        expect(nodes.filter((each) => !matchesNode(ofCluster, each))).toEqual([]);
        for (const wanted of [{}, ...configurations])
          expect(nodes.some((each) => matchesNode(wanted, each))).toBe(true);
      }),
      { seed: 7, numRuns: 500 },
    );
  });
});

describe("local volumes", () => {
  const local = (parameters, more = {}) => ({
    ...storageClass(parameters, "topolvm.io"),
    metadata: { name: "local" },
    ...more,
  });
  const lvmd = (entry) => ({
    apiVersion: "v1",
    kind: "ConfigMap",
    metadata: { name: "node" },
    data: { "lvmd.yaml": JSON.stringify({ "device-classes": [{ name: "ssd", "volume-group": "g", ...entry }] }) },
  });
  const claim = (spec) => ({ apiVersion: "v1", kind: "PersistentVolumeClaim", metadata: { name: "data" }, spec });
  const allowing = (key, value) => ({ allowedTopologies: [{ matchLabelExpressions: [{ key, values: [value] }] }] });
  const NODE = "topology.topolvm.io/node";

  test("that are sound get no finding", async () => {
    const sound = local({ "topolvm.io/device-class": "ssd", "csi.storage.k8s.io/fstype": "xfs" }, allowing(NODE, "a"));
    const claims = [
      claim({ storageClassName: "local" }),
      claim({ storageClassName: "nfs", accessModes: ["ReadWriteMany"] }),
    ];
    expect((await previewOf(sound, lvmd({}), ...claims)).said).toEqual([]);
  });

  test.each([
    [[local({}, allowing(NODE, `${NODE}=node-1`))], /warning: .*values\[0\]: .*write only "node-1"/],
    [[{ ...storageClass({}), ...allowing("zone", "a, b") }], /warning: .*no node can have "a, b"/],
    [[local({}, allowing("topology.topolvm.cybozu.com/node", "a"))], /did you mean "topology.topolvm.io\/node"/],
    [
      [local({ "topolvm.cybozu.com/device-class": "ssd" })],
      /ignores this parameter; did you mean "topolvm.io\/device-class"/,
    ],
    [[local({ deviceClass: "ssd" })], /did you mean "topolvm.io\/device-class"/],
    [[local({ "csi.storage.k8s.io/fstype": "zfs" })], /error: .*asks for the file system zfs/],
    [[local({}, { volumeBindingmode: "Immediate" })], /error: .*volumeBindingMode/],
    [[local({}, { kind: "storageclass" })], /error: .*correct apiVersion and kind/],
    [[local({}, { metadata: {} })], /error: .*has no name/],
    [[local({}, { provisioner: "topolvm.oi" })], /did you mean "topolvm.io"/],
    [[local({ "topolvm.io/device-class": "sdd" }), lvmd({})], /has "sdd"; did you mean "ssd"/],
    [[local({}), lvmd({})], /names no device class/],
    [[lvmd({ "lvcreate-options": ["--mirrors 1"] })], /error: ConfigMap\/node: .*as one argument/],
    [[lvmd({ name: "" })], /error: ConfigMap\/node: .*name/],
    [
      [local({}), claim({ storageClassName: "local", accessModes: ["ReadWriteMany"] })],
      /error: PersistentVolumeClaim\/data: .*ReadWriteMany/,
    ],
  ])("have their mistake named: %#", async (written, pattern) => {
    expect((await previewOf(...written)).said).toEqual([expect.stringMatching(pattern)]);
  });
});
