import { readdirSync, readFileSync } from "node:fs";
import { readYaml } from "../../src/kube/model/yaml.ts";
import { renderAll } from "../../src/render/all.ts";
import { loadImages } from "../../src/render/images.ts";
import { hasShared, sharedPath } from "../support/shared.ts";

export const NAMESPACE = "piraeus-datastore";
export const settings = {
  namespace: NAMESPACE,
  operatorVersion: "1.2.3",
  images: loadImages({}),
  groupSnapshotApis: ["v1"],
};

const resource = (kind, name, spec) => ({ apiVersion: "piraeus.io/v1", kind, metadata: { name }, spec });
export const cluster = (spec = {}, name = "main") => resource("LinstorCluster", name, spec);
export const configuration = (name, spec) => resource("LinstorSatelliteConfiguration", name, spec);

export function node(name = "n1", { labels = {}, taints = [], osImage = "Ubuntu 24.04.1 LTS" } = {}) {
  return {
    apiVersion: "v1",
    kind: "Node",
    metadata: { name, labels },
    spec: { taints },
    status: { nodeInfo: { osImage } },
  };
}

export const names = (list) => list.map(({ name }) => name);
export const named = (list, name) => list.find((each) => each.name === name);
export const envOf = (container) => Object.fromEntries(container.env.map((v) => [v.name, v.value ?? v.valueFrom]));
export const containersOf = (pod) => [...(pod.initContainers ?? []), ...pod.containers];
export const isWorkload = ({ kind }) => kind === "Deployment" || kind === "DaemonSet";

/** A result with ways to look into it. */
export function view(result) {
  const get = (kind, name) => result.objects.find((each) => each.kind === kind && each.metadata.name === name);
  const workload = (name) => get("Deployment", name) ?? get("DaemonSet", name);
  const pod = (name) => workload(name).spec.template.spec;
  const container = (name, inner = name.split(".")[0]) => named(containersOf(pod(name)), inner);
  return { ...result, get, workload, pod, container };
}

export const SATELLITE = "linstor-satellite.n1";

/** One cluster, a configuration `c0`, `c1`... for each further spec, and by default one node. */
export function render(spec = {}, specs = [], { nodes = [node()], ...more } = {}) {
  const configurations = specs.map((each, index) => configuration(`c${index}`, each));
  return view(renderAll({ clusters: [cluster(spec)], configurations, nodes }, { ...settings, ...more }));
}

export const jsonPatch = (target, ...operations) => ({ target, patch: JSON.stringify(operations) });
export const mergePatch = (target, body) => ({
  target,
  patch: JSON.stringify({ apiVersion: "v1", kind: "Any", metadata: { name: "any" }, ...body }),
});

export const manifestFiles = hasShared
  ? readdirSync(sharedPath("manifests")).filter((file) => /^(?!v1-|invalid-).*\.yaml$/.test(file))
  : [];

/** The objects of an installation that Piraeus Operator 2.8.1 made. */
export function recordedObjects() {
  const text = readFileSync(sharedPath("recordings", "piraeus-installation", "objects.jsonl"), "utf8");
  return text.trim().split("\n").map(JSON.parse);
}

/** A user's file, for one node that has every label which the file selects on. */
export function renderManifest(file, osImage) {
  const objects = readYaml(readFileSync(sharedPath("manifests", file), "utf8")).map(({ value }) => value);
  const labels = Object.assign({}, ...objects.map(({ spec }) => spec?.nodeSelector));
  const clusters = [objects.find(({ kind }) => kind === "LinstorCluster") ?? cluster()];
  const configurations = objects.filter(({ kind }) => kind === "LinstorSatelliteConfiguration");
  return view(renderAll({ clusters, configurations, nodes: [node("n1", { labels, osImage })] }, settings));
}
