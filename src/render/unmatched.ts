/** Warnings for patches that match nothing. No single render can tell, as each sees only some of a patch's objects. */
import type { LinstorCluster } from "../api/cluster.ts";
import type { LinstorSatelliteConfiguration } from "../api/configuration.ts";
import { warning } from "../api/problem.ts";
import { type KubeObject, type Named, refOf } from "../kube/model/object.ts";
import type { Node } from "../kube/model/types.generated.ts";
import { applyPatches } from "../patch/apply.ts";
import { upgradeLegacyPatch } from "../patch/forms.ts";
import { explainNoMatch, type PatchScope } from "../patch/near-miss.ts";
import { listedPatches, type PlacedPatch } from "./build.ts";
import { clusterBase } from "./cluster.ts";
import { satelliteObjects } from "./components/satellite.ts";
import { patchesOf } from "./configurations.ts";
import type { RenderProblem } from "./rendered.ts";
import { satelliteResourceBase } from "./satellite-resource.ts";
import type { RenderSettings } from "./settings.ts";

/** With a Certificate, which some other configuration may ask for. */
const ANY_SATELLITE = satelliteObjects("node", { clusterRef: {}, internalTLS: { certManager: { name: "ca" } } }, false);
const ANY_CLUSTER: LinstorCluster = { apiVersion: "piraeus.io/v1", kind: "LinstorCluster", metadata: { name: "any" } };

/** `idle` without the patches that match one of `objects`. All of `patches` are applied, as one may prepare the next. */
function stillUnmatched(idle: PlacedPatch[], patches: PlacedPatch[], objects: KubeObject[]): PlacedPatch[] {
  const inputs = patches.map(({ patch }) => patch);
  const { outcomes } = applyPatches(objects, inputs);
  return idle.filter((each) => outcomes[patches.indexOf(each)]?.matched.length === 0);
}

function warnings(source: Named, idle: PlacedPatch[], scope: () => PatchScope): RenderProblem[] {
  return idle.map(({ patch, path }) => ({
    ...warning(path, `the patch ${explainNoMatch(patch, scope())}`, "Correct its target, or remove it."),
    source: refOf(source),
  }));
}

/** `nodes` are those that have a satellite. If there are none, no patch for kind LinstorSatellite is reported. */
export function unmatchedClusterPatches(
  cluster: LinstorCluster,
  configurations: readonly LinstorSatelliteConfiguration[],
  nodes: readonly Node[],
  settings: RenderSettings,
): RenderProblem[] {
  const patches = listedPatches(cluster.spec?.patches);
  if (patches.length === 0) return [];
  const { base } = clusterBase(cluster, settings);
  let idle = stillUnmatched(patches, patches, base);
  if (nodes.length === 0) idle = idle.filter(({ patch }) => patch.target?.kind !== "LinstorSatellite");
  const satellites: KubeObject[] = [];
  for (const node of nodes.length > 0 ? nodes : [{ metadata: { name: "node" } }]) {
    if (idle.length === 0) break;
    const satellite = satelliteResourceBase(cluster, configurations, node);
    satellites.push(satellite);
    idle = stillUnmatched(idle, patches, [satellite]);
  }
  // The search for a near miss is quadratic, and one node's name is much like another's.
  const objects = [...base, ...satellites.slice(0, 50)];
  return warnings(cluster, idle, () => ({ scope: "cluster", objects, otherObjects: ANY_SATELLITE }));
}

export function unmatchedConfigurationPatches(
  configuration: LinstorSatelliteConfiguration,
  settings: RenderSettings,
): RenderProblem[] {
  const patches = patchesOf(configuration).map(({ patch, path }) => ({ patch: upgradeLegacyPatch(patch), path }));
  return warnings(configuration, stillUnmatched(patches, patches, ANY_SATELLITE), () => ({
    scope: "satellite",
    objects: ANY_SATELLITE,
    otherObjects: clusterBase(ANY_CLUSTER, settings).base,
  }));
}
