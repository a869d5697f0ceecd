/** One reading of the cluster. Every page and every tab is drawn from the same one. */
import type { Source } from "../cluster/connection.ts";
import { StateReader } from "../cluster/reader.ts";
import type { ClusterState, ReadOptions } from "../cluster/state.ts";
import { listVolumes, type VolumeEntry } from "../cluster/volumes.ts";
import { claimsOf } from "../decide/pods.ts";
import { observe, type StatusReport, statusOf } from "../diagnose/status/report.ts";

export type Look = { state: ClusterState; status: StatusReport; volumes: VolumeEntry[] };

/** It asks LINSTOR exactly what `zea status` does. */
export async function readLook(source: Source, options: ReadOptions): Promise<Look> {
  const reader = new StateReader(source, { tolerant: true, signal: options.signal });
  const [observed] = await Promise.all([
    observe(source, options),
    reader.list("pods", { keep: (pod) => claimsOf(pod).length > 0 }),
  ]);
  const state = { ...observed, pods: reader.state.pods, unseen: [...observed.unseen, ...reader.state.unseen] };
  return { state, status: statusOf(observed), volumes: listVolumes(state) };
}
