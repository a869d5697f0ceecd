import type { LinstorSatelliteConfiguration } from "../../../api/configuration.ts";
import { isError } from "../../../api/problem.ts";
import { allOf, unknown } from "../../../decide/findings.ts";
import { byName, compareText, type Named } from "../../../kube/model/object.ts";
import { matchingConfigurations } from "../../../render/configurations.ts";
import { ANNOTATION } from "../../../render/names.ts";
import type { RenderProblem } from "../../../render/rendered.ts";
import { unmatchedConfigurationPatches } from "../../../render/unmatched.ts";
import { counted } from "../../../runtime/model/words.ts";
import type { State } from "../../manager/context.ts";
import { isAbout, isInvalid, judgeProblems, problemsOf } from "../../manager/objects.ts";
import { placementResults } from "../placement/results.ts";
import { satelliteResults } from "../satellite/results.ts";
import type { StatusPlan } from "./clusters.ts";

const idlePatches = new WeakMap<LinstorSatelliteConfiguration, RenderProblem[]>();

/** The status of every LinstorSatelliteConfiguration. It holds only when the satellites have been written. */
export function planConfigurationStatuses(state: State): (StatusPlan<object> & { configuration: Named })[] {
  const { caches, settings } = state;
  const satellites = caches.satellites.list().sort(byName);
  const traced = satellites.flatMap(({ metadata }) => satelliteResults(state).get(metadata.name)?.problems ?? []);
  const held = [...placementResults(state)].filter(([, result]) => result.held).sort(([a], [b]) => compareText(a, b));

  return caches.configurations.list().map((configuration) => {
    const { name } = configuration.metadata;
    const appliedTo = satellites
      .filter(({ metadata }) => metadata.annotations?.[ANNOTATION.appliedConfigurations]?.split(",").includes(name))
      .map(({ metadata }) => metadata.name);

    const own = problemsOf(configuration);
    if (!own.some(isError) && !idlePatches.has(configuration))
      idlePatches.set(configuration, unmatchedConfigurationPatches(configuration, settings.current));
    const problems = [
      ...own,
      ...traced.filter((one) => isAbout(one, configuration)),
      ...(idlePatches.get(configuration) ?? []),
    ];
    const judged = judgeProblems(problems, configuration, `applied to ${counted(appliedTo.length, "satellite")}`);

    const blockers = held.flatMap(([node, result]) => {
      const matches = matchingConfigurations([configuration], caches.nodes.get(node) ?? {}).length > 0;
      return matches && result.held && judged.status === "True" ? [result.held] : [];
    });
    const cluster = caches.cluster();
    if (!cluster) blockers.push(unknown("NoCluster", "there is no LinstorCluster"));
    else if (isInvalid(cluster))
      blockers.push(unknown("Waiting", `LinstorCluster ${cluster.metadata.name} is invalid`));

    const fields = { matched: appliedTo.length, appliedTo: appliedTo.length > 0 ? appliedTo : undefined };
    return { configuration, findings: { Applied: allOf([judged, ...blockers], judged) }, fields };
  });
}
