/** One reading of the cluster. Every page and every tab is drawn from the same one. */
import type { VolumeUsage } from "../cluster/capacity/usage.ts";
import type { Source } from "../cluster/connection.ts";
import { stateWith } from "../cluster/partial-state.ts";
import { StateReader } from "../cluster/reader.ts";
import type { ClusterState, ReadOptions } from "../cluster/state.ts";
import { unseenOf } from "../cluster/unseen.ts";
import { listVolumes, type VolumeEntry } from "../cluster/volumes.ts";
import { claimsOf } from "../decide/pods.ts";
import { type CapacityReport, capacityReport, teamCapacity, usagesIn } from "../diagnose/capacity/report.ts";
import { observe, type StatusReport, statusOf, teamStatusOf } from "../diagnose/status/report.ts";
import { readTeamView } from "../diagnose/team/view.ts";

export type Look = {
  state: ClusterState;
  status: StatusReport;
  volumes: VolumeEntry[];
  /** These two are worked out when they are first asked for. */
  usages(): VolumeUsage[];
  capacity(): CapacityReport;
};

function lookAt(state: ClusterState, status: StatusReport): Look {
  let usages: VolumeUsage[] | undefined;
  let capacity: CapacityReport | undefined;
  return {
    state,
    status,
    volumes: listVolumes(state),
    usages: () => (usages ??= usagesIn(state)),
    capacity: () => (capacity ??= capacityReport(state)),
  };
}

/** These do not grow with the volumes, and so arrive long before the rest in a large cluster. */
const FIRST_OBJECTS = ["clusters", "satellites", "nodes"];
const FIRST_PARTS = [...FIRST_OBJECTS, "linstorVersion", "linstorNodes", "pools"];

/** How many of those are there, or 0 while that is too little to show. */
export const firstPartsIn = (arrived: Map<string, unknown>): number =>
  FIRST_OBJECTS.every((part) => arrived.has(part)) ? FIRST_PARTS.filter((part) => arrived.has(part)).length : 0;

/** What the overview can show of the parts that have arrived. Nothing in it is called healthy. */
export function firstLook(namespace: string, arrived: Map<string, unknown>): Look {
  const state: ClusterState = stateWith(
    namespace,
    Object.fromEntries(FIRST_PARTS.map((part) => [part, arrived.get(part)])),
  );
  state.unseen.push(unseenOf("pvs", "volumes", "They are being read."));
  return lookAt(state, statusOf(state));
}

/** It asks LINSTOR exactly what `zea status` does. */
export async function readLook(source: Source, options: ReadOptions): Promise<Look> {
  const reader = new StateReader(source, { tolerant: true, signal: options.signal });
  const rules = {};
  const [observed] = await Promise.all([
    observe(source, { ...options, onRules: (read) => Object.assign(rules, read) }),
    reader.list("pods", { keep: (pod) => claimsOf(pod).length > 0 }),
  ]);
  const { pods, unseen } = reader.state;
  const state = { ...observed, ...rules, pods, unseen: [...observed.unseen, ...unseen] };
  return lookAt(state, statusOf(observed));
}

/** From the summaries on the claims. It asks neither LINSTOR nor for anything outside the namespace. */
export async function readTeamLook(source: Source, namespace: string | undefined, options: ReadOptions): Promise<Look> {
  const reader = new StateReader(source, { tolerant: true, signal: options.signal });
  const [view] = await Promise.all([readTeamView(source, namespace, options), reader.list("schedules", { namespace })]);
  const failure = view.unseen.find(({ part }) => part === "persistentvolumeclaims");
  if (failure) throw new Error(failure.why);
  const state = { ...view.state, schedules: reader.state.schedules, unseen: [...view.unseen, ...reader.state.unseen] };
  return {
    state,
    status: teamStatusOf(state, view.volumes),
    volumes: view.volumes,
    usages: () => view.volumes.map(({ usage }) => usage),
    capacity: () => teamCapacity(view),
  };
}
