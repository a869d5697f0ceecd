/** One reading of the cluster. Every page and every tab is drawn from the same one. */
import type { Source } from "../cluster/connection.ts";
import { StateReader } from "../cluster/reader.ts";
import { type ClusterState, type ReadOptions, readClusterState } from "../cluster/state.ts";
import { listVolumes, type VolumeEntry } from "../cluster/volumes.ts";
import { claimsOf } from "../decide/pods.ts";
import { type CapacityReport, capacityReport, teamCapacity } from "../diagnose/capacity/report.ts";
import { observe, type StatusReport, statusOf, teamStatusOf } from "../diagnose/status/report.ts";
import { readTeamView } from "../diagnose/team/view.ts";

/** `capacity` is worked out when it is first asked for. */
export type Look = { state: ClusterState; status: StatusReport; volumes: VolumeEntry[]; capacity(): CapacityReport };

/** It asks LINSTOR exactly what `zea status` does. */
export async function readLook(source: Source, options: ReadOptions): Promise<Look> {
  const reader = new StateReader(source, { tolerant: true, signal: options.signal });
  const rules = {};
  const [observed, { poolHistory, classHistory }] = await Promise.all([
    observe(source, { ...options, onRules: (read) => Object.assign(rules, read) }),
    readClusterState(source, ["poolHistory", "classHistory"], options),
    reader.list("pods", { keep: (pod) => claimsOf(pod).length > 0 }),
  ]);
  const { pods, unseen } = reader.state;
  const state = { ...observed, ...rules, poolHistory, classHistory, pods, unseen: [...observed.unseen, ...unseen] };
  let capacity: CapacityReport | undefined;
  return {
    state,
    status: statusOf(observed),
    volumes: listVolumes(state),
    capacity: () => (capacity ??= capacityReport(state)),
  };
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
    capacity: () => teamCapacity(view),
  };
}
