/** Whether Zea's own controllers run. While they do not, conditions are stale. */

import { localReports } from "../cluster/nodes.ts";
import type { ClusterState } from "../cluster/state.ts";
import { BEING_UPDATED, daemonSetGap, deploymentGap, runsProgram } from "../decide/pods.ts";
import type { Named } from "../kube/model/object.ts";
import type { Deployment, Lease } from "../kube/model/types.generated.ts";
import { brief } from "../reasons/catalogue.ts";
import { LABEL, LOCAL_CONTROLLER_ACCOUNT, MANAGED_BY, OPERATOR_LEASE } from "../render/names.ts";
import { shellWord } from "../runtime/model/words.ts";
import type { Problem } from "./status/problem.ts";

export const CONTROLLER_PARTS = ["clusters", "nodes", "deployments", "daemonSets", "leases"] as const;
type Observed = ClusterState<(typeof CONTROLLER_PARTS)[number]>;

const CONTROLLERS = [
  {
    program: "operator",
    lease: OPERATOR_LEASE,
    usesLease: (args: string[]) => args.some((arg) => /^--?leader-elect(=true)?$/.test(arg)),
    isNeeded: ({ clusters = [] }: Observed) => clusters.length > 0,
    reason: "OperatorDown" as const,
  },
  {
    program: "local-controller",
    lease: LOCAL_CONTROLLER_ACCOUNT,
    usesLease: (args: string[]) => !args.some((arg) => /^--?leader-election(=false|-id|-namespace)/.test(arg)),
    isNeeded: ({ nodes = [] }: Observed) => nodes.some((node) => localReports(node).length > 0),
    reason: "ProvisionerDown.local" as const,
  },
];

export function controllerProblems(observed: Observed): Problem[] {
  return [...absentControllers(observed), ...workloadGaps(observed)];
}

export function isHeld({ spec }: Lease, now: Date): boolean {
  const ageMs = now.getTime() - Date.parse(spec?.renewTime ?? "");
  // The holder wrote that time by its own clock, so it gets twice the Lease's duration.
  return Boolean(spec?.holderIdentity) && ageMs < 2_000 * (spec?.leaseDurationSeconds ?? 0);
}

function argumentsOf({ spec }: Deployment, program: string): string[] | undefined {
  const container = spec?.template.spec?.containers.find((one) => runsProgram(one, program));
  return container && [...(container.command ?? []), ...(container.args ?? [])];
}

/** A pod can be available and yet not work, so the Lease decides wherever one is used. */
function absentControllers(observed: Observed): Problem[] {
  const { leases, deployments, namespace, at } = observed;
  if (!leases || !deployments) return [];
  return CONTROLLERS.flatMap(({ program, lease, usesLease, isNeeded, reason }): Problem[] => {
    if (!isNeeded(observed) || leases.some((one) => one.metadata.name === lease && isHeld(one, at))) return [];
    const deployment = deployments.find((one) => argumentsOf(one, program));
    if (deployment?.status?.availableReplicas && !usesLease(argumentsOf(deployment, program) ?? [])) return [];
    const look = deployment ? `logs deployment/${shellWord(deployment.metadata.name)}` : "get deployments";
    const found = brief(reason, { lease: `${namespace}/${lease}` });
    const command = `kubectl -n ${shellWord(namespace)} ${look}`;
    return [{ severity: "error", kind: "zea", name: program, ...found, command }];
  });
}

function workloadGaps({ deployments = [], daemonSets = [], namespace }: Observed): Problem[] {
  const gaps = [
    ...deployments.map((object) => ({ object, gap: deploymentGap(object) })),
    ...daemonSets.map((object) => ({ object, gap: daemonSetGap(object) })),
  ];
  return gaps.flatMap(({ object, gap }): Problem[] => {
    const { kind, metadata } = object;
    if (!belongsToZea(object) || !gap || gap === BEING_UPDATED) return [];
    const command = `kubectl -n ${shellWord(namespace)} describe ${kind.toLowerCase()} ${shellWord(metadata.name)}`;
    const severity = kind === "Deployment" ? "error" : "warning";
    return [{ severity, kind, name: metadata.name, ...brief("WorkloadNotReady", { detail: gap }), command }];
  });
}

export function belongsToZea({ metadata }: Named): boolean {
  return ["zea", MANAGED_BY].includes(metadata.labels?.[LABEL.name] ?? "");
}

export const componentOf = ({ metadata }: Named): string | undefined => metadata.labels?.[LABEL.component];
