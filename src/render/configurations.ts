/**
 * Merges LinstorSatelliteConfigurations into one satellite's settings, and traces a setting back to its configuration.
 */
import { isDeepStrictEqual } from "node:util";
import type { LinstorSatelliteConfiguration } from "../api/configuration.ts";
import { hostSwitches } from "../api/host.ts";
import type { Patch } from "../api/patch.ts";
import type { LinstorSatellite, SatelliteSpec } from "../api/satellite.ts";
import { byName, compareText, type ObjectRef, refOf } from "../kube/model/object.ts";
import { matchesNode } from "../kube/model/scheduling.ts";
import type { Node } from "../kube/model/types.generated.ts";
import { podTemplatePatch } from "../patch/forms.ts";
import { ANNOTATION, COMPONENT } from "./names.ts";
import type { FieldPath, RenderProblem } from "./rendered.ts";

type Configurations = readonly LinstorSatelliteConfiguration[];

export const SATELLITE_WORKLOAD = { kind: "DaemonSet", name: COMPONENT.satellite };

/** In the order in which they are merged, so the last one wins. */
export function matchingConfigurations(configurations: Configurations, node: Node): LinstorSatelliteConfiguration[] {
  return configurations.filter(({ spec }) => matchesNode(spec ?? {}, node)).sort(byName);
}

/** What one configuration adds to a satellite's `spec.patches`. */
export function patchesOf({ spec }: LinstorSatelliteConfiguration): { patch: Patch; path: FieldPath }[] {
  const listed = (spec?.patches ?? []).map((patch, index) => ({ patch, path: ["spec", "patches", index] }));
  if (!spec?.podTemplate) return listed;
  return [{ patch: podTemplatePatch(spec.podTemplate, SATELLITE_WORKLOAD), path: ["spec", "podTemplate"] }, ...listed];
}

/** A later entry replaces an earlier one of the same name, whole and in its place. */
export function lastByName<T extends { name: string }>(entries: T[]): T[] {
  return [...new Map(entries.map((entry) => [entry.name, entry])).values()];
}

const REPLACED_FIELDS = [
  "internalTLS",
  "ipFamilies",
  "deletionPolicy",
  "evacuationStrategy",
  "resourceNameSuffixSeparator",
  ...hostSwitches,
] as const;

type Merged = Required<Pick<SatelliteSpec, "patches" | "properties" | "storagePools">> &
  Pick<SatelliteSpec, (typeof REPLACED_FIELDS)[number] | "networkInterfaces">;

export function mergeConfigurations(matching: Configurations): Merged {
  const specs = matching.map(({ spec }) => spec ?? {});
  const sorted = <T extends { name: string }>(entries: T[]): T[] =>
    lastByName(entries).sort((a, b) => compareText(a.name, b.name));
  const whole = specs
    .flatMap((spec) => REPLACED_FIELDS.map((field) => [field, spec[field]] as const))
    .filter(([, value]) => (Array.isArray(value) ? value.length > 0 : value || value === false));
  const networkInterfaces = sorted(specs.flatMap((spec) => spec.networkInterfaces ?? []));
  return {
    patches: matching.flatMap(patchesOf).map(({ patch }) => patch),
    properties: sorted(specs.flatMap(({ properties }) => properties ?? [])),
    storagePools: sorted(specs.flatMap(({ storagePools }) => storagePools ?? [])),
    ...(networkInterfaces.length > 0 && { networkInterfaces }),
    ...Object.fromEntries(whole),
  };
}

export type Origin = { source: ObjectRef; path: FieldPath };

export function appliedTo(
  satellite: LinstorSatellite,
  configurations: Configurations,
): LinstorSatelliteConfiguration[] {
  const names = satellite.metadata.annotations?.[ANNOTATION.appliedConfigurations]?.split(",") ?? [];
  return configurations.filter(({ metadata }) => names.includes(metadata.name)).sort(byName);
}

/** Where entry `index` of a satellite's `spec.patches` was written, unless no configuration holds it (any more). */
export function tracePatch(
  satellite: LinstorSatellite,
  configurations: Configurations,
  index: number,
): Origin | undefined {
  // Compared by content, since a cluster's patch can move entries. Equal entries are told apart by their order.
  const patches = satellite.spec?.patches ?? [];
  const same = (patch: Patch): boolean => isDeepStrictEqual(patch, patches[index]);
  const origins = appliedTo(satellite, configurations).flatMap((configuration) =>
    patchesOf(configuration)
      .filter(({ patch }) => same(patch))
      .map(({ path }) => ({ source: refOf(configuration), path })),
  );
  return origins[patches.slice(0, index).filter(same).length];
}

function traceField(satellite: LinstorSatellite, configurations: Configurations, path: FieldPath): Origin | undefined {
  const [root, field, index, ...rest] = path;
  if (root !== "spec" || typeof index !== "number") return undefined;
  if (field === "patches") {
    const origin = tracePatch(satellite, configurations, index);
    return origin?.path[1] === "patches" ? { ...origin, path: [...origin.path, ...rest] } : origin;
  }
  if (field !== "storagePools" && field !== "properties" && field !== "networkInterfaces") return undefined;
  const entry = satellite.spec?.[field]?.[index];
  for (const configuration of appliedTo(satellite, configurations).reverse()) {
    const found = configuration.spec?.[field]?.findLastIndex((each) => isDeepStrictEqual(each, entry)) ?? -1;
    if (found >= 0) return { source: refOf(configuration), path: [root, field, found, ...rest] };
  }
  return undefined;
}

/** Moves a problem in a satellite's patch, pool, interface or property to the configuration in which the user can fix it. */
export function traceProblem(
  problem: RenderProblem,
  satellite: LinstorSatellite,
  configurations: Configurations,
): RenderProblem {
  if (problem.source.kind !== satellite.kind) return problem;
  return { ...problem, ...traceField(satellite, configurations, problem.path) };
}
