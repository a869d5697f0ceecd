import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { renderAll } from "../../src/render/all.ts";
import { renderCluster } from "../../src/render/cluster.ts";
import { tracePatch } from "../../src/render/configurations.ts";
import { cluster, configuration, jsonPatch, mergePatch, names, node, render, SATELLITE, settings } from "./fixtures.ts";

const DAEMON_SET = { kind: "DaemonSet", name: "linstor-satellite" };
const failing = (target) => jsonPatch(target, { op: "remove", path: "/absent" });
const inPod = (spec) => ({ podTemplate: { spec } });
const twoNodes = { nodes: [node("n1"), node("n2")] };
const said = ({ problems }) =>
  problems.map((p) => `${p.severity} ${p.source.name} ${p.path.join(".")}: ${p.message} | ${p.remedy}`);

describe("a failing patch", () => {
  test("blocks only the objects it touches", () => {
    const patches = [mergePatch({ kind: "CSIDriver" }, {}), failing({ kind: "DaemonSet", name: "ha-controller" })];
    const result = renderCluster(cluster({ patches }), settings);
    expect(result.blocked).toEqual([
      { apiVersion: "apps/v1", kind: "DaemonSet", name: "ha-controller", namespace: "piraeus-datastore" },
    ]);
    expect(result.objects).toHaveLength(renderCluster(cluster(), settings).objects.length - 1);
    expect(result.matched.map(names)).toEqual([["linstor.csi.linbit.com"], ["ha-controller"]]);
    expect(said(result)).toEqual([expect.stringMatching(/^error main spec.patches.1: .*DaemonSet ha-controller/)]);
  });

  test("is reported once, in the configuration it was written in", () => {
    const result = render({}, [inPod({}), { ...inPod({}), patches: [failing(DAEMON_SET)] }], twoNodes);
    expect(names(result.blocked)).toEqual([SATELLITE, "linstor-satellite.n2"]);
    expect(said(result)).toEqual([expect.stringMatching(/^error c1 spec.patches.0: /)]);
  });

  test("on a ConfigMap holds the pod that reads it, so that a typo restarts nothing", () => {
    const { blocked } = render({}, [{ patches: [failing({ name: "satellite-config" })] }]);
    expect(names(blocked)).toEqual(["satellite-config.n1", SATELLITE]);
  });

  test("on one LinstorSatellite leaves the other nodes alone", () => {
    const { blocked, workload } = render({ patches: [failing({ name: "n2" })] }, [], twoNodes);
    expect(blocked).toEqual([{ apiVersion: "piraeus.io/v1", kind: "LinstorSatellite", name: "n2" }]);
    expect(workload(SATELLITE)).toBeDefined();
  });
});

test("equal patches are traced to their own configurations, even after a cluster's patch has moved them", () => {
  const same = mergePatch(DAEMON_SET, {});
  const first = jsonPatch({ kind: "LinstorSatellite" }, { op: "add", path: "/spec/patches/0", value: failing({}) });
  const specs = [{ patches: [same] }, { ...inPod({}), patches: [same] }];
  const satellite = render({ patches: [first] }, specs).get("LinstorSatellite", "n1");
  const configurations = specs.map((spec, index) => configuration(`c${index}`, spec));
  const origins = satellite.spec.patches.map((_, index) => tracePatch(satellite, configurations, index));
  expect(origins.map((origin) => origin && `${origin.source.name} ${origin.path.join(".")}`)).toEqual([
    undefined,
    undefined,
    "c0 spec.patches.0",
    "c1 spec.podTemplate",
    "c1 spec.patches.0",
  ]);
});

test("configurations that are invalid only together are reported in one of them", () => {
  const pool = (name) => ({ storagePools: [{ name, lvmPool: {}, source: { hostDevices: ["/dev/vdb"] } }] });
  const result = render({}, [pool("aaa"), pool("bbb")], twoNodes);
  expect(said(result)).toEqual([expect.stringMatching(/^error c1 spec.storagePools.0.source.hostDevices.0: /)]);
  expect(names(result.blocked)).toEqual(["n1", "n2"]);
});

describe("a patch that matches nothing", () => {
  test.each([
    [{ kind: "Daemonset" }, /should be "DaemonSet"/],
    [DAEMON_SET, /move it to a LinstorSatelliteConfiguration/],
    [{ kind: "LinstorSatellite", name: "n3" }, /matches no object/],
  ])("in a cluster is a warning: %j", (target, hint) => {
    const [only, ...rest] = said(render({ patches: [mergePatch(target, {})] }, [], twoNodes));
    expect([only, rest]).toEqual([expect.stringMatching(/^warning main spec.patches.0: /), []]);
    expect(only).toMatch(hint);
  });

  test("in a configuration is a warning, even if no node matches", () => {
    const patches = [mergePatch({ name: SATELLITE }, {}), mergePatch({ kind: "Deployment" }, {})];
    expect(said(render({}, [{ nodeSelector: { a: "b" }, ...inPod({}), patches }]))).toEqual([
      expect.stringMatching(/^warning c0 spec.patches.0: .*should be "linstor-satellite"/),
      expect.stringMatching(/^warning c0 spec.patches.1: .*move it to the LinstorCluster/),
    ]);
  });

  test.each([[twoNodes], [{ nodes: [] }]])("is not one that may match a single satellite", (nodes) => {
    const patches = [mergePatch({ kind: "LinstorSatellite", name: "n2" }, {})];
    expect(said(render({ patches }, [], nodes))).toEqual([]);
  });
});

describe("a container with no image", () => {
  const resources = { limits: { memory: "1Gi" } };

  test.each([
    ["csi-health-monitor", /no longer exists/],
    ["csi-atacher", /Did you mean "csi-attacher"/],
    ["linstor-wait-api-online", /Move it from containers to initContainers/],
  ])("%s is left out with a warning, and the rest of the patch applies", (name, hint) => {
    const containers = [name, "csi-resizer"].map((each) => ({ name: each, resources }));
    const result = render({ csiController: inPod({ containers }) });
    expect(names(result.pod("linstor-csi-controller").containers)).not.toContain(name);
    expect(result.container("linstor-csi-controller", "csi-resizer").resources).toEqual(resources);
    expect(said(result)).toEqual([expect.stringMatching(/^warning main spec.csiController.podTemplate: /)]);
    expect(result.problems[0].remedy).toMatch(hint);
  });

  test("is blamed on the patch that brought a deleted container back", () => {
    const loader = (more) => inPod({ initContainers: [{ name: "drbd-module-loader", ...more }] });
    const result = render({}, [loader({ $patch: "delete" }), loader({ resources }), inPod({ hostPID: true })]);
    expect(said(result)).toEqual([expect.stringMatching(/^warning c1 spec.podTemplate: .*earlier patch deletes it/)]);
  });

  test("is fine if a later patch gives it one", () => {
    const extra = (more) => inPod({ containers: [{ name: "extra", ...more }] });
    expect(said(render({}, [extra({ resources }), extra({ image: "busybox" })]))).toEqual([]);
  });

  test("is an error if the patch took the image away", () => {
    const result = render({ controller: inPod({ initContainers: [{ name: "run-migration", image: null }] }) });
    expect(said(result)).toEqual([expect.stringMatching(/^error .*"run-migration" is left with no image/)]);
    expect(names(result.blocked)).toEqual(["linstor-controller"]);
  });
});

test.each([
  [
    { patches: [jsonPatch(DAEMON_SET, { op: "add", path: "/spec/template/spec/containers/0/env/0/value", value: 1 })] },
    /^error c0 spec.patches.0: .*expected text.*in quotes/,
  ],
  [
    inPod({ tolerations: [{ key: "a", $patch: "delete" }] }),
    /^error c0 spec.podTemplate: .*write out the items to keep/,
  ],
  [inPod({ hostNetwrok: true }), /^warning c0 spec.podTemplate: .*"hostNetwork"/],
])("what the API server would refuse is traced to its patch: case %#", (spec, expected) => {
  const reordering = inPod({ containers: [{ name: "drbd-reactor", tty: true }] });
  expect(said(render({}, [spec, reordering]))).toEqual([expect.stringMatching(expected)]);
});

test("deleting a volume that is still mounted is an error", () => {
  const result = render({}, [inPod({ volumes: [{ name: "usr-src", $patch: "delete" }] })]);
  expect(said(result)).toEqual([expect.stringMatching(/^error c0 .*"drbd-module-loader" mounts volume "usr-src"/)]);
  expect(names(result.blocked)).toEqual([SATELLITE]);
});

test.each([
  mergePatch(DAEMON_SET, { spec: { updateStrategy: { type: "RollingUpdate" } } }),
  jsonPatch(DAEMON_SET, { op: "remove", path: "/spec/updateStrategy" }),
])("no patch makes a satellite restart by itself: case %#", (patch) => {
  const result = render({}, [{ patches: [patch] }]);
  expect(result.workload(SATELLITE).spec.updateStrategy).toEqual({ type: "OnDelete" });
  expect(said(result)).toEqual([expect.stringMatching(/^warning c0 spec.patches.0: .*OnDelete/)]);
});

test("no patch lets a satellite's pod onto another node", () => {
  const matchExpressions = [{ key: "storage", operator: "Exists" }];
  const terms = (nodeSelectorTerms) => ({
    nodeAffinity: { requiredDuringSchedulingIgnoredDuringExecution: { nodeSelectorTerms } },
  });
  const matchFields = [{ key: "metadata.name", operator: "In", values: ["n1"] }];
  const affinityAfter = (affinity) => render({}, [inPod({ affinity })]).pod(SATELLITE).affinity;
  expect(affinityAfter(terms([{ matchExpressions }]))).toEqual(terms([{ matchExpressions, matchFields }]));
  expect(affinityAfter(null)).toEqual(terms([{ matchFields }]));
});

test("a selector meant for every Service does not reach the NFS one", () => {
  const result = render({ patches: [mergePatch({ kind: "Service" }, { spec: { selector: { a: "b" } } })] });
  expect(result.get("Service", "linstor-csi-nfs").spec).not.toHaveProperty("selector");
  expect(result.get("Service", "linstor-controller").spec.selector.a).toBe("b");
  expect(said(result)).toEqual([expect.stringMatching(/^warning .*linstor-csi-nfs/)]);
});

test.each([
  [{ kind: "LinstorSatellite" }, "/metadata/name", "n1"],
  [{ kind: "CSIDriver" }, "/kind", "linstor.csi.linbit.com"],
])("changing what %j is blocks it under its real name", (target, path, name) => {
  const { blocked } = render({ patches: [jsonPatch(target, { op: "replace", path, value: "other" })] });
  expect(blocked).toMatchObject([{ ...target, name }]);
});

test("references follow a renamed account", () => {
  const target = { kind: "ServiceAccount", name: "ha-controller" };
  const { pod, get } = render({ patches: [jsonPatch(target, { op: "replace", path: "/metadata/name", value: "ha" })] });
  expect(pod("ha-controller").serviceAccountName).toBe("ha");
  expect(names(get("ClusterRoleBinding", "ha-controller").subjects)).toEqual(["ha"]);
});

test("the namespace and the operator's labels win over a patch", () => {
  const metadata = { name: "any", namespace: "other", labels: { "app.kubernetes.io/instance": "other", mine: "kept" } };
  const { get } = render({ patches: [mergePatch({ kind: "Service" }, { metadata })] });
  expect(get("Service", "linstor-controller").metadata).toMatchObject({
    namespace: "piraeus-datastore",
    labels: { "app.kubernetes.io/instance": "main", mine: "kept" },
  });
});

test("only the first of several clusters is rendered", () => {
  const result = renderAll({ clusters: [cluster(), cluster({}, "second")], configurations: [], nodes: [] }, settings);
  expect(result.objects).toEqual(render({}, [], { nodes: [] }).objects);
  expect(said(result)).toEqual([expect.stringMatching(/^warning second/)]);
});

test("whatever a patch puts anywhere, no object goes missing unannounced", () => {
  const pod = ["", "/containers", "/containers/0", "/containers/0/ports", "/volumes/0", "/affinity/nodeAffinity"];
  const path = fc.constantFrom(
    ...["/metadata/labels", "/metadata/finalizers", "/spec", "/spec/selector", "/spec/template", "/data", "/subjects"],
    ...["/spec/patches", "/spec/storagePools", "/spec/clusterRef", "/metadata/annotations"],
    ...pod.map((rest) => `/spec/template/spec${rest}`),
  );
  const count = render().objects.length;
  fc.assert(
    fc.property(path, fc.jsonValue({ maxDepth: 1 }), fc.boolean(), (where, value, inCluster) => {
      const spec = { patches: [jsonPatch({}, { op: "add", path: where, value })] };
      const { objects, blocked, problems } = inCluster ? render(spec) : render({}, [spec]);
      const behindSatellite = blocked.some(({ kind }) => kind === "LinstorSatellite") ? 3 : 0;
      expect(objects.length + blocked.length + behindSatellite).toBe(count);
      expect(blocked.length > 0).toBe(problems.some(({ severity }) => severity === "error"));
    }),
    { seed: 4, numRuns: 200 },
  );
});
