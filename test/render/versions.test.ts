import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { imageRelease } from "../../src/kube/model/release.ts";
import { followingController, heldDrivers } from "../../src/operator/controllers/rollout/companions.ts";
import { heldUpgrade } from "../../src/operator/controllers/rollout/upgrade.ts";
import { figures } from "../../src/operator/controllers/summary/plan.ts";
import { releaseIn } from "../../src/render/compatibility.ts";
import { loadImages } from "../../src/render/images.ts";
import { cluster, envOf, jsonPatch, node, render, SATELLITE, settings } from "./fixtures.ts";

const CSI = "linstor-csi-controller";
const withTags = (tags, tag?) => ({ imageSource: { tag, tags } });
const LOADER = "drbd-module-loader";
const BEFORE_1_33 = withTags({ "linstor-csi": "v1.12.0" }, "v1.32.3");
const imagePatch = (name, image) => ({ podTemplate: { spec: { containers: [{ name, image }] } } });

/** Each way to give a container of the CSI controller a tag. */
const WAYS = {
  "imageSource.tags": (name, tag, spec, more) =>
    render({ ...spec, imageSource: { ...spec.imageSource, tags: { [name]: tag } } }, [], more),
  "the image ConfigMap": (name, tag, spec, more) =>
    render(spec, [], { ...more, images: loadImages({ "1.yaml": `components: {${name}: {image: i, tag: ${tag}}}` }) }),
  RELATED_IMAGE: (name, tag, spec, more) =>
    render(spec, [], { ...more, images: loadImages({}, { [`RELATED_IMAGE_${name}`]: `r.test/i:${tag}@sha256:ab` }) }),
  "a patch": (name, tag, spec, more) =>
    render({ ...spec, csiController: imagePatch(name, `r.test/i:${tag}`) }, [], more),
};

describe.each(Object.entries(WAYS))("chosen by %s", (_, choose) => {
  test.each([
    ["v1.5.0", []],
    ["v1.9.0", ["node-cache-timeout"]],
    ["v1.11.2", ["enable-rwx", "nfs-reactor-config-map-name", "node-cache-timeout"]],
    ["v1.12.0", ["enable-rwx", "enable-consistency-groups", "nfs-reactor-config-map-name", "node-cache-timeout"]],
  ])("linstor-csi %s gets only the flags that it knows", (tag, wanted) => {
    const { args } = choose("linstor-csi", tag, {}).container(CSI, "linstor-csi");
    expect(args.slice(3).map((arg) => arg.replace(/^--|=.*/g, ""))).toEqual(wanted);
  });

  test("a driver that reads no key files gets its key in a variable", () => {
    const variables = (tag) => envOf(choose("linstor-csi", tag, { apiTLS: {} }).container(CSI, "linstor-csi"));
    expect(variables("v1.11.0")).toHaveProperty("LS_USER_KEY");
    expect(variables("v1.11.2")).toHaveProperty("LS_USER_KEY_FILE");
  });

  test.each([
    ["v8.6.0", ["v1beta2", "v1beta1"], "false"],
    ["v8.6.0", ["v1"], "true"],
    ["v8.5.0", ["v1", "v1beta1"], "false"],
    ["v8.4.0", ["v1beta2"], "true"],
    ["v8.3.0", ["v1", "v1beta2"], "false"],
    ["v8.2.0", ["v1beta1"], "true"],
    ["latest", ["v1", "v1beta2"], "false"],
    ["latest", ["v1", "v1beta2", "v1beta1"], "true"],
  ])("csi-snapshotter %s with the APIs %j has group snapshots %s", (tag, groupSnapshotApis, wanted) => {
    const snapshotter = choose("csi-snapshotter", tag, {}, { groupSnapshotApis }).container(CSI, "csi-snapshotter");
    expect(snapshotter.args.at(-1)).toMatch(/^--feature-gates=CSIVolumeGroupSnapshot=/);
    expect(envOf(snapshotter).FEATURE_GATE_CSI_VOLUME_GROUP_SNAPSHOT).toBe(wanted);
  });

  test.each([
    ["its own", withTags({}, "v1.34.0-rc.1"), {}],
    ["an external", { externalController: { url: "http://a" } }, { externalVersion: "1.34.0" }],
  ])("linstor-csi 1.13 is refused with %s LINSTOR 1.34", (_, spec, more) => {
    const { problems, blocked, workload } = choose("linstor-csi", "v1.13.0", spec, more);
    expect(problems).toMatchObject([
      { severity: "error", message: expect.stringMatching(/needs LINSTOR 1.35.0 or later.* 1.34.0/) },
    ]);
    expect([CSI, "linstor-csi-node", "linstor-controller"].filter(workload)).toEqual([]);
    expect(blocked.map(({ name }) => name)).toEqual(expect.arrayContaining([CSI, "linstor-csi-node"]));
  });
});

test("a satellite's own patch may not take it off the controller's version", () => {
  const satellites = [imagePatch("linstor-satellite", "r.test/s:v1.36.0")];
  expect(render({}, satellites).problems.map(({ message }) => message)).toEqual([
    `a controller of LINSTOR 1.35.3 needs satellites of that version, but ${SATELLITE} has 1.36.0`,
  ]);
  expect(render({ controller: imagePatch("linstor-controller", "r.test/s:v1.36.0") }, satellites).problems).toEqual([]);
});

test("a field that needs a newer LINSTOR or driver names the version, where it was written", () => {
  const properties = [{ name: "Autoplacer/MinThinFreeSpace", value: "1" }];
  const said = (tag, csi) =>
    render({ ...withTags({ "linstor-csi": csi }, tag), properties, nfsServer: { enabled: true } }, [
      { properties, storagePools: [{ name: "pool", fileThinPool: {}, properties }] },
    ]).problems.map(({ source, path, message }) => `${source.name} ${path.join(".")}: ${message}`);
  const needs = "Autoplacer/MinThinFreeSpace needs LINSTOR 1.34.0 or later, and this is 1.33.1";
  expect(said("v1.33.1", "v1.9.0")).toEqual([
    `main spec.properties.0.name: ${needs}`,
    "main spec.nfsServer: the NFS server needs linstor-csi 1.10.0 or later, and this is 1.9.0",
    `c0 spec.properties.0.name: ${needs}`,
    `c0 spec.storagePools.0.properties.0.name: ${needs}`,
  ]);
  expect([said("v1.34.0-rc.1", "v1.10.0"), said("latest", "latest")]).toEqual([[], []]);
});

test("LINSTOR may rewrite the stored versions of its CRDs", () => {
  expect(render().get("ClusterRole", "linstor-controller").rules).toContainEqual({
    apiGroups: ["apiextensions.k8s.io"],
    resources: ["customresourcedefinitions/status"],
    verbs: ["get", "patch", "update"],
  });
});

test("no cache, back-off or toleration adds minutes to a fail-over", () => {
  const { container, pod } = render();
  const value = (name, flag) => {
    const one = container(CSI, name);
    return envOf(one)[new RegExp(`--${flag}=\\$\\((\\w+)\\)`).exec(one.args.join(" "))[1]];
  };
  expect([value("linstor-csi", "node-cache-timeout"), value("csi-attacher", "retry-interval-max")]).toEqual([
    "5s",
    "10s",
  ]);
  for (const name of [CSI, "linstor-controller"])
    expect(pod(name).tolerations).toContainEqual(
      expect.objectContaining({ key: "node.kubernetes.io/unreachable", tolerationSeconds: 5 }),
    );
});

describe("while versions change", () => {
  const OLD = withTags({ "linstor-csi": "v1.11.2" }, "v1.33.3");
  const named = (list) => list.map(({ object }) => object.metadata.name);

  /** An operator that finds `written` in the cluster, is asked for `spec`, and hears `version` from LINSTOR. */
  function operator(written, spec, version?) {
    const find = (kind, name) => written.find((one) => one.kind === kind && one.metadata.name === name);
    const caches = {
      cluster: () => cluster(spec),
      componentPods: () => [],
      configurations: { list: () => [] },
      nodes: { list: () => [node()] },
      deployments: { get: (name) => find("Deployment", name) },
      daemonSets: { list: () => written.filter(({ kind }) => kind === "DaemonSet") },
    };
    const linstor = { reach: version ? { is: "up", version } : { is: "down" } };
    return { caches, linstor, settings: { current: settings }, applier: { cached: (ref) => find(ref.kind, ref.name) } };
  }

  test("the driver follows only once the new LINSTOR answers", () => {
    const [before, after] = [render(OLD), render()];
    const midway = [after.workload("linstor-controller"), ...before.objects];
    const held = (written, version?) =>
      named(heldDrivers(operator(written, {}, version), cluster(), after.objects, false));
    expect(held(before.objects)).toEqual([CSI, "linstor-csi-node"]);
    expect(held(midway, "1.33.3")).toEqual([CSI, "linstor-csi-node"]);
    expect(held(midway, "1.35.3")).toEqual([]);
    expect(held([])).toEqual([]);
  });

  test("the driver waits for an external controller's first answer, and for no later one", () => {
    const spec = { externalController: { url: "http://a" } };
    const { objects } = render(spec);
    const held = (written, version?) => heldDrivers(operator(written, spec, version), cluster(spec), objects, false);
    expect(held([])[0].finding.message).toMatch(/needs LINSTOR 1.35.0 or later and the controller has not answered/);
    expect([held([], "1.35.0"), held(objects)]).toEqual([[], []]);
  });

  test("LINSTOR does not go back under a driver that cannot be changed", async () => {
    const spec = { ...OLD, patches: [jsonPatch({ name: "linstor-csi-node" }, { op: "remove", path: "/absent" })] };
    const { objects, blocked } = render(spec);
    const held = await heldUpgrade(operator(render().objects, spec), cluster(spec), objects, blocked);
    expect(held.finding).toMatchObject({
      reason: "IncompatibleVersions",
      message: expect.stringMatching(/linstor-csi 1.13.2 needs/),
    });
  });

  test("a controller whose Deployment is gone does not go back, even if a flag names LINSTOR", async () => {
    const context = { ...operator([], OLD, "1.35.3"), options: { linstor: { url: "http://a" } } };
    const held = await heldUpgrade(
      context,
      { ...cluster(OLD), status: { version: "1.35.3" } },
      render(OLD).objects,
      [],
    );
    expect(held?.finding.message).toContain("LINSTOR 1.35.3 has run on this database");
  });

  test.each([
    ["no Deployment yet", [], {}, undefined],
    ["a Deployment", render().objects, {}, "1.35.3"],
    ["an external controller", [], { externalController: { url: "http://a" } }, "1.35.3"],
  ])("the version that is recorded with %s", (_, written, spec, version) => {
    const context = { ...operator(written, spec, "1.35.3"), store: new Map() };
    context.linstor.pools = () => [];
    expect(figures(context, cluster(spec), []).version).toBe(version);
  });

  test("a satellite, old or new, is given only the version of the controller that is there", () => {
    const tag = fc.constantFrom("v1.35.3", "v1.36.0", "v1.36.1");
    const property = fc.property(tag, tag, tag, fc.constantFrom("n1", "n2"), (running, controller, own, name) => {
      const spec = withTags({ "linstor-satellite": own }, controller);
      const wanted = render(spec, [], { nodes: [node(name)] });
      const context = operator(render(withTags({}, running)).objects, spec);
      const daemonSet = wanted.workload(`linstor-satellite.${name}`);
      const { objects, unfit } = followingController(context, wanted.get("LinstorSatellite", name), [daemonSet]);
      expect(`v${imageRelease(objects[0].spec.template.spec.containers[0].image)}`).toBe(running);
      expect(unfit !== undefined).toBe(own !== running && own !== controller);
    });
    fc.assert(property, { seed: 9, numRuns: 30 });
  });

  test("a satellite that stays on a LINSTOR before 1.33 for now is not given DRBD 9.3", () => {
    const wanted = render();
    const context = operator(render(BEFORE_1_33).objects, {});
    const daemonSet = wanted.workload("linstor-satellite.n1");
    const { objects } = followingController(context, wanted.get("LinstorSatellite", "n1"), [daemonSet]);
    expect(releaseIn(objects[0], LOADER)).toBe("9.2.20");
  });

  test("a satellite that waits for the controller does not go through all the others", () => {
    const context = operator(render(OLD).objects, {});
    context.caches.daemonSets.list = () => expect.unreachable();
    const wanted = render();
    const daemonSet = wanted.workload("linstor-satellite.n1");
    const { objects } = followingController(context, wanted.get("LinstorSatellite", "n1"), [daemonSet]);
    expect(imageRelease(objects[0].spec.template.spec.containers[0].image)).toBe("1.33.3");
  });
});

test.each([
  ["v1.33.1", false],
  ["v1.33.2", true],
  ["v1.33.3", true],
  ["v1.34.0", false],
  ["v1.35.3", false],
])("whether LINSTOR %s gets a warning that it cannot restore snapshots", (tag, warned) => {
  const { problems } = render(withTags({ "linstor-csi": "v1.12.0" }, tag));
  expect(problems.map(({ message }) => message)).toEqual(warned ? [expect.stringContaining("split brain")] : []);
});

describe("a LINSTOR that cannot make DRBD 9.3 replicate during a resync", () => {
  test("gets DRBD 9.2 by default, also as an external controller", () => {
    const external = { ...withTags({ "linstor-csi": "v1.12.0" }), externalController: { url: "http://a" } };
    for (const { workload, problems } of [render(BEFORE_1_33), render(external, [], { externalVersion: "1.32.3" })])
      expect([releaseIn(workload(SATELLITE), LOADER), problems]).toEqual(["9.2.20", []]);
  });

  test("is not installed with a DRBD 9.3 that was asked for", () => {
    const { workload, problems } = render(withTags({ "linstor-csi": "v1.12.0", [LOADER]: "v9.3.4" }, "v1.32.3"));
    expect(workload(SATELLITE)).toBeUndefined();
    expect(problems).toMatchObject([{ severity: "error", message: expect.stringContaining("lose acknowledged") }]);
  });

  test("keeps the DRBD 9.3 that it was taken over with, and gets a warning", () => {
    const loaders = [{ osImage: node().status.nodeInfo.osImage, image: "r.test/drbd9:v9.3.0", precompiled: false }];
    const held = { images: {}, loaders, components: [], flags: {}, csiReadsSecrets: false };
    const images = loadImages({}, {}, "images", { held, upgrade: false });
    const { workload, problems } = render(BEFORE_1_33, [], { images });
    expect(releaseIn(workload(SATELLITE), LOADER)).toBe("9.3.0");
    expect(problems).toMatchObject([{ severity: "warning", remedy: expect.stringContaining("1.33") }]);
  });
});
