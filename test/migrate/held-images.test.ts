import fc from "fast-check";
import { expect, test } from "vitest";
import { obstaclesAmong } from "../../src/decide/predecessor.ts";
import { runningImages } from "../../src/decide/running-images.ts";
import { splitImage } from "../../src/render/held-images.ts";
import { loadImages } from "../../src/render/images.ts";
import { configuration, envOf, isWorkload, node, render, SATELLITE } from "../render/fixtures.ts";
import { imitated, OLD_IMAGES, oldOperator } from "./installations.ts";

const CSI = "linstor-csi-controller";

function heldIn({ objects }) {
  const all = (wanted) => objects.filter(({ kind }) => kind === wanted);
  const [cluster, satellites, nodes] = [all("LinstorCluster")[0], all("LinstorSatellite"), all("Node")];
  return runningImages({ cluster, satellites, nodes, workloads: objects.filter(isWorkload), csiRules: [] });
}

const old = heldIn(imitated());
function renderHeld(spec = {}, { held = old, upgrade = false, config = {}, osImage = "Ubuntu 24.04.1 LTS" } = {}) {
  const images = loadImages(config, {}, undefined, { held: held ?? undefined, upgrade });
  return render(spec, [], { images, image: "example.test/zea:1", nodes: [node("n1", { osImage })] });
}
const withImages = (images) => ({ ...old, images: { ...old.images, ...images } });
const flags = (rendered, name) => rendered.container(CSI, name).args.map((arg) => arg.replace(/=.*/, ""));

test("a held driver whose tag names no version gets only the flags that it ran with", () => {
  const held = { ...old, flags: { "linstor-csi": ["enable-rwx"] } };
  expect(flags(renderHeld({}, { held }), "linstor-csi").slice(3)).toEqual(["--enable-rwx"]);
  const tagged = { ...withImages({ "linstor-csi": "r.test/piraeus-csi:v1.7.1" }), flags: held.flags };
  expect(flags(renderHeld({}, { held: tagged }), "linstor-csi").slice(3)).toEqual(["--node-cache-timeout"]);
});

test("an old provisioner is told to honour topology, and an old snapshotter gets no feature gate", () => {
  expect(renderHeld().container(CSI, "csi-provisioner").args).toContain("--feature-gates=Topology=true");
  expect(flags(renderHeld(), "csi-snapshotter")).not.toContain("--feature-gates");
  expect(flags(render(), "csi-snapshotter")).toContain("--feature-gates");
});

test("held clients get their certificate in variables, and keep the right to Secrets only if they had it", () => {
  const rendered = renderHeld({ apiTLS: {} }, { held: { ...old, csiReadsSecrets: true } });
  const variables = envOf(rendered.container("linstor-csi-node", "linstor-wait-node-online"));
  expect(variables.LS_USER_KEY).toEqual({ secretKeyRef: { name: "linstor-csi-node-tls", key: "tls.key" } });
  expect(variables).not.toHaveProperty("LS_USER_KEY_FILE");
  const readsSecrets = (one) =>
    one.get("ClusterRole", CSI).rules.some(({ resources }) => resources.includes("secrets"));
  expect([rendered, renderHeld()].map(readsSecrets)).toEqual([true, false]);
});

test("a component that did not run starts only if the spec mentions it", () => {
  expect(renderHeld().workload("linstor-affinity-controller")).toBeUndefined();
  expect(renderHeld({ affinityController: { enabled: true } }).workload("linstor-affinity-controller")).toBeDefined();
});

test("the image of a patch for most nodes does not spread to the others", () => {
  const podTemplate = { spec: { containers: [{ name: "drbd-reactor", image: "own.test/reactor:1" }] } };
  const matchExpressions = [{ key: "kubernetes.io/hostname", operator: "In", values: ["n1", "n2"] }];
  const patch = configuration("own", { podTemplate, nodeAffinity: { nodeSelectorTerms: [{ matchExpressions }] } });
  expect(heldIn(imitated({}, [patch])).images).toEqual(old.images);
  expect(heldIn(imitated({}, [configuration("own", { podTemplate })])).images["drbd-reactor"]).toBe(
    "own.test/reactor:1",
  );
});

test("a new operating system gets its loader at the held version, unless the ConfigMap names one", () => {
  const loader = (options) => renderHeld({}, options).container(SATELLITE, "drbd-module-loader").image;
  expect(loader({ osImage: "Ubuntu 24.04.3 LTS" })).toBe(OLD_IMAGES["drbd-module-loader"]);
  expect(loader({ osImage: "Rocky Linux 9.4" })).toBe("mirror.test:5000/p/drbd9-almalinux9:v9.2.11");
  const config = { "1.yaml": "base: own.test\ncomponents: {drbd-module-loader: {image: loader, tag: v1}}" };
  expect([loader({ config, osImage: "Flatcar" }), loader({ config })]).toEqual([
    "own.test/loader:v1",
    OLD_IMAGES["drbd-module-loader"],
  ]);
});

test("imageSource changes a held image's tag or registry, and nothing else", () => {
  const images = (imageSource) => {
    const rendered = renderHeld({ imageSource });
    return [rendered.container(SATELLITE).image, rendered.container("ha-controller").image];
  };
  expect(images({ tag: "v1.30.0" })).toEqual([
    "mirror.test:5000/p/piraeus-server:v1.30.0",
    OLD_IMAGES["ha-controller"],
  ]);
  expect(images({ repository: "r.test/" })).toEqual([
    "r.test/piraeus-server:v1.29.2",
    "r.test/piraeus-ha-controller:v1.2.2",
  ]);
});

test("after the upgrade, Piraeus's own image document gives only its registry", () => {
  const config = {
    "0_a.yaml": "base: m.test\ncomponents: {linstor-controller: {image: piraeus-server, tag: v1.29.2}}",
  };
  const rendered = renderHeld({}, { held: null, upgrade: true, config });
  expect(rendered.container("linstor-controller").image).toBe("m.test/piraeus-server:v1.35.3");
  expect(rendered.container("linstor-affinity-controller").image).toMatch(/^m.test\//);
});

test("an image reference is split without loss", () => {
  const reference = fc.string({ unit: fc.constantFrom("a", "/", ":", "@", ".", "\n") });
  const property = fc.property(reference, (text) => Object.values(splitImage(text)).join("") === text);
  fc.assert(property, { seed: 7 });
});

test("only a live pod of the old operator, or LINSTOR in another namespace, is waited for", () => {
  const pod = (container, phase = "Running") => {
    const { metadata, spec } = oldOperator("ops", container).spec.template;
    const ownerReferences = [{ kind: "ReplicaSet", name: "old-6d5f" }];
    return { metadata: { ...metadata, name: "p", namespace: "ops", ownerReferences }, spec, status: { phase } };
  };
  expect(obstaclesAmong([pod({}, "Pending")], "ops")).toEqual([
    expect.stringContaining("-n ops scale deployment old --replicas=0"),
  ]);
  expect(obstaclesAmong([pod({}, "Failed"), pod({ command: ["zea", "operator"] })], "ops")).toEqual([]);
  const controller = render().workload("linstor-controller").spec.template;
  const running = [{ ...controller, metadata: { ...controller.metadata, namespace: "storage" } }];
  expect([obstaclesAmong(running, "storage"), obstaclesAmong(running, "zea")]).toEqual([
    [],
    [expect.stringMatching(/install Zea in storage/)],
  ]);
});
