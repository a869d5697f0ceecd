import type { RolloutStatus } from "../../../api/rollout.ts";
import { claimInTheWay } from "../../../decide/disruption/claims.ts";
import { nextStep, type RolloutFacts, type RolloutNode, type RolloutStep } from "../../../decide/disruption/rollout.ts";
import { downNodes } from "../../../decide/nodes/availability.ts";
import { deploymentGap } from "../../../decide/pods.ts";
import type { Layout } from "../../../decide/volumes/replicas.ts";
import { COMPONENT } from "../../../render/names.ts";
import { currentState } from "../../cluster-state.ts";
import type { Cluster, State } from "../../manager/context.ts";
import { agentsGap } from "./agents.ts";
import { withoutIgnored } from "./health.ts";

/** Nodes that a drain or a removal has been allowed to take down. */
export function goingDown(state: State): Set<string> {
  return downNodes("wave", currentState(state));
}

/** What `nextStep` decides by, apart from the wave and other work that are under way. */
export function rolloutFacts(
  state: State,
  cluster: Cluster,
  nodes: RolloutNode[],
  layout: Layout | undefined,
): RolloutFacts {
  const { paused = false, maxWaveSize = Infinity } = cluster.spec?.rollout ?? {};
  const relevant = layout && withoutIgnored(layout, cluster);
  return { nodes, layout: relevant, lastWave: [], draining: goingDown(state), paused, maxWaveSize };
}

/** `cluster` is as it was before `layout` was read. `shown` is the rollout's last status. */
export function planRollout(
  state: State,
  cluster: Cluster,
  nodes: RolloutNode[],
  layout: Layout | undefined,
  shown: RolloutStatus | undefined,
): RolloutStep {
  const { caches, clock } = state;
  const claimed = claimInTheWay(caches.cluster() ?? cluster, clock.date(), cluster);
  const controller = caches.deployments.get(COMPONENT.controller);
  const gap = controller && deploymentGap(controller);
  // A controller that is about to be replaced could not tell the peers of a new pod its address.
  const waitFor = claimed ?? (gap && `waiting for LINSTOR's controller, which ${gap}`) ?? agentsGap(caches);
  return nextStep({ ...rolloutFacts(state, cluster, nodes, layout), lastWave: shown?.nodes ?? [], waitFor });
}

/** `restarting` are the nodes of the wave that are not back yet and still have time. */
export type PlannedStatus = { rollout: RolloutStatus & { message: string }; restarting: string[] };

export function planStatus(nodes: RolloutNode[], step: RolloutStep, shown: RolloutStatus | undefined): PlannedStatus {
  const { phase, message, wave } = step;
  const waves = (shown?.phase ?? "Complete") === "Complete" ? 0 : (shown?.wave ?? 0);
  const goesOn = phase === "Rolling" || phase === "Failed" || phase === "Upgrading";
  const underWay = new Set([...(wave.length > 0 ? wave : (shown?.nodes ?? [])), ...step.swap, ...step.repair]);
  const rollout = {
    phase,
    wave: waves + (wave.length > 0 ? 1 : 0),
    nodes: goesOn && underWay.size > 0 ? [...underWay].sort() : undefined,
    remaining: nodes.filter(({ outdated }) => outdated).length - wave.length,
    message,
  };
  const isAwaited = ({ name, state, overdue }: RolloutNode): boolean =>
    underWay.has(name) && !overdue && state !== "serving" && state !== "away";
  return { rollout, restarting: wave.length > 0 ? wave : nodes.filter(isAwaited).map(({ name }) => name) };
}
