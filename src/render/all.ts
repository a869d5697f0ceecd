import type { LinstorCluster } from "../api/cluster.ts";
import type { LinstorSatelliteConfiguration } from "../api/configuration.ts";
import { warning } from "../api/problem.ts";
import { validate } from "../api/validate.ts";
import { refOf } from "../kube/model/object.ts";
import type { Node } from "../kube/model/types.generated.ts";
import { secureClients, secureController, secureSatellite, wantedAutoTls } from "./auto-tls.ts";
import { renderCluster } from "./cluster.ts";
import { incompatibleSatellites } from "./compatibility.ts";
import { traceProblem } from "./configurations.ts";
import { type Placement, placeSatellite } from "./placement.ts";
import type { Rendered, RenderProblem } from "./rendered.ts";
import { renderSatellite } from "./satellite.ts";
import { renderSatelliteResource } from "./satellite-resource.ts";
import type { RenderSettings } from "./settings.ts";
import { unmatchedClusterPatches, unmatchedConfigurationPatches } from "./unmatched.ts";

export type Inputs = {
  clusters: readonly LinstorCluster[];
  configurations: readonly LinstorSatelliteConfiguration[];
  nodes: readonly Node[];
};

type Part = Omit<Rendered, "matched">;

/** What a first installation would consist of. The inputs have to be free of validation errors. */
export function renderAll(
  { clusters: [cluster, ...surplus], configurations, nodes }: Inputs,
  settings: RenderSettings,
): Part & { placements: (Placement & { node: string })[] } {
  if (!cluster) return { objects: [], blocked: [], problems: [], placements: [] };
  const placements = nodes.map((node) => ({
    node: node.metadata?.name ?? "",
    ...placeSatellite(cluster, node, false),
  }));
  const selected = nodes.filter((_, index) => placements[index]?.selected);
  const own = renderCluster(cluster, settings);
  const tls = secureController(own.objects, wantedAutoTls(cluster.spec));
  if (tls.api) secureClients(own.objects);
  const parts = [own, ...selected.flatMap((node) => renderNode(cluster, configurations, node, settings, tls.internal))];
  const message = `it is not rendered, as its objects would have the same names as those of ${cluster.metadata.name}`;
  const objects = parts.flatMap((part) => part.objects);
  const problems = [
    ...surplus.map((other) => ({ ...warning([], message, "Keep one LinstorCluster."), source: refOf(other) })),
    ...parts.flatMap((part) => part.problems),
    ...incompatibleSatellites(cluster, objects),
    ...unmatchedClusterPatches(cluster, configurations, selected, settings),
    ...configurations.flatMap((configuration) => unmatchedConfigurationPatches(configuration, settings)),
  ];
  return {
    objects,
    blocked: parts.flatMap((part) => part.blocked),
    problems: distinct(problems),
    placements,
  };
}

function renderNode(
  cluster: LinstorCluster,
  configurations: Inputs["configurations"],
  node: Node,
  settings: RenderSettings,
  autoTls: boolean,
): Part[] {
  const resource = renderSatelliteResource(cluster, configurations, node, settings);
  const [satellite] = resource.objects;
  if (!satellite) return [resource];
  // Valid configurations can add up to an invalid satellite, such as one with a device in two pools.
  const source = refOf(satellite);
  const errors = validate(satellite).flatMap((each) => (each.severity === "error" ? [{ ...each, source }] : []));
  const own: Part =
    errors.length > 0
      ? { objects: [], blocked: [source], problems: errors }
      : renderSatellite(satellite, node, settings);
  if (autoTls && !satellite.spec?.internalTLS) secureSatellite(own.objects);
  return [
    errors.length > 0 ? { ...resource, objects: [] } : resource,
    { ...own, problems: own.problems.map((problem) => traceProblem(problem, satellite, configurations)) },
  ];
}

/** A mistake in one configuration shows on every node that it matches, but is worth saying once. */
export function distinct(problems: RenderProblem[]): RenderProblem[] {
  const identity = ({ source, path, message }: RenderProblem): string =>
    JSON.stringify([source.kind, source.name, path, message]);
  return [...new Map(problems.map((problem) => [identity(problem), problem])).values()];
}
