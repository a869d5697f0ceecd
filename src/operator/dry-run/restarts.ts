/** Which pods a change replaces. */

import { isDeepStrictEqual } from "node:util";
import {
  type Edit,
  type Forecast,
  forecastWaves,
  type LinstorChange,
  type Waves,
  type WorkloadEffect,
  workloadEffects,
} from "../../decide/forecast.ts";
import { imageOf } from "../../decide/versions.ts";
import type { Layout } from "../../decide/volumes/replicas.ts";
import { controllerUid } from "../../kube/applier.ts";
import { getField } from "../../kube/model/fields.ts";
import { withSortedKeys } from "../../kube/model/three-way.ts";
import { COMPONENT, LABEL } from "../../render/names.ts";
import { annotationOf, TEMPLATE_ANNOTATION, type Workload } from "../../render/pod-template.ts";
import { wantedAgent } from "../controllers/rollout/agents.ts";
import { rolloutFacts } from "../controllers/rollout/plan.ts";
import { SatelliteTracker } from "../controllers/rollout/tracker.ts";
import { daemonSetOf } from "../controllers/satellite/pod.ts";
import { satelliteResults } from "../controllers/satellite/results.ts";
import type { Cluster, Context } from "../manager/context.ts";

const MINUTE_MS = 60_000;

function changesTemplate({ before, after }: Edit): boolean {
  const [old, next] = [before, after].map((one) => (one as Workload | undefined)?.spec?.template);
  return old !== undefined && next !== undefined && !isDeepStrictEqual(withSortedKeys(old), withSortedKeys(next));
}

const satelliteOf = ({ after }: Edit): string | undefined =>
  after?.metadata.ownerReferences?.find(({ kind }) => kind === "LinstorSatellite")?.name;

/** The nodes whose satellite gets another template. */
export function withNewTemplate(edits: Iterable<Edit>): Set<string> {
  return new Set([...edits].filter(changesTemplate).flatMap((edit) => satelliteOf(edit) ?? []));
}

export function wavesOf(context: Context, cluster: Cluster, changed: Set<string>, layout: Layout | undefined): Waves {
  const { caches } = context;
  const compare = (name: string): { sameRest: boolean; sameImage: boolean } => {
    const pod = caches.satellitePodOn(name);
    const daemonSet = daemonSetOf(caches, satelliteResults(context).get(name));
    const digest = getField(pod?.metadata.annotations, TEMPLATE_ANNOTATION.rest);
    return {
      sameRest: digest !== undefined && digest === annotationOf(daemonSet, TEMPLATE_ANNOTATION.rest),
      sameImage:
        imageOf(pod?.spec, COMPONENT.satellite) === imageOf(daemonSet?.spec?.template.spec, COMPONENT.satellite),
    };
  };
  // Observed twice, a simulated minute apart, so that a satellite that is down now counts as staying down.
  let now = 0;
  const tracker = new SatelliteTracker({ ...context, clock: { ...context.clock, now: () => now } });
  tracker.observe(cluster);
  now += MINUTE_MS;
  const nodes = tracker.observe(cluster).flatMap((node) => {
    // One that has no pod yet starts with the new template.
    if (!caches.satellitePodOn(node.name)) return [];
    if (!changed.has(node.name)) return [{ ...node, undecided: false }];
    // Going back to the template that the pod runs restarts nothing.
    const { sameRest, sameImage } = compare(node.name);
    const outdated = !sameRest || !sameImage;
    const state = outdated && node.state === "starting" && layout ? "broken" : node.state;
    return [{ ...node, outdated, state, undecided: false, onlyReload: false }];
  });
  const facts = rolloutFacts(context, cluster, nodes, layout);
  const waves = forecastWaves(facts, (name) => compare(name).sameRest);
  if (layout || !waves.blocked) return waves;
  const why = "the waves depend on where the replicas are, which LINSTOR did not say";
  return { ...waves, blocked: { ...waves.blocked, why } };
}

/** `replaced` are the satellites that stop outside any wave. */
export function workloadsOf({ caches }: Context, layout: Layout, rollout: Waves, replaced: string[]): WorkloadEffect[] {
  const onHost = new Set(caches.satelliteNodesWhere(({ spec }) => spec?.hostNetwork));
  const onPodNetwork = (nodes: string[]): string[] => nodes.filter((node) => !onHost.has(node));
  const restarting = onPodNetwork([...rollout.waves.flat(), ...rollout.repaired, ...replaced]);
  const waiting = onPodNetwork(rollout.blocked?.nodes ?? []);
  return workloadEffects(layout, { restarting, waiting }, wantedAgent(caches)?.isZeas === false);
}

/** Workloads with a new template, and the CSI plugins of nodes whose topology keys change. */
export function otherRestarts({ caches }: Context, edits: Edit[], linstor: LinstorChange[]): Forecast["restarts"] {
  const restarts = edits.flatMap((edit) => {
    if (!edit.after || !changesTemplate(edit) || satelliteOf(edit)) return [];
    const { kind, metadata, spec } = edit.after as Workload;
    const pods = caches.componentPods(spec?.template?.metadata?.labels?.[LABEL.component] ?? "");
    return [{ kind, name: metadata.name, nodes: pods.flatMap((pod) => pod.spec?.nodeName ?? []).sort() }];
  });
  const nodes = linstor.flatMap(({ action, kind, node = "", properties = [] }) => {
    const rekeyed = properties.some(
      ({ key, before, after }) => key.startsWith("Aux/topology/") && (before === undefined || after === undefined),
    );
    return action === "update" && kind === "node" && rekeyed && caches.csiNodePods(node).length > 0 ? [node] : [];
  });
  const owner = caches.csiNodePods(nodes[0] ?? "").map(controllerUid)[0];
  const name = caches.daemonSets.list().find(({ metadata }) => metadata.uid === owner)?.metadata.name;
  const covered = restarts.some((one) => one.name === name);
  return name && !covered ? [...restarts, { kind: "DaemonSet", name, nodes }] : restarts;
}
