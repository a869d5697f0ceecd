import type { VolumeUsage } from "../../../cluster/capacity/usage.ts";
import type { ClusterState } from "../../../cluster/state.ts";
import type { Observation } from "../../../cluster/summaries/plan.ts";
import { listVolumes } from "../../../cluster/volumes.ts";
import { withQuorum } from "../../../linstor/model/quorum.ts";
import { CSI_DRIVER } from "../../../render/names.ts";

/** Each replicated volume that has a claim, judged as `zea volumes` judges it. */
export function observeVolumes(state: ClusterState, usages: VolumeUsage[]): Observation[] {
  const { definitions = [], resourceGroups = [], linstorProperties = {} } = state;
  const claimed = (state.pvs ?? []).filter(({ spec }) => spec?.csi?.driver === CSI_DRIVER && spec.claimRef);
  if (claimed.length === 0) return [];
  const resources = withQuorum(state.resources ?? [], definitions, resourceGroups, linstorProperties);
  const pvs = new Map(claimed.map((pv) => [pv.metadata.name, pv]));
  const usage = new Map(usages.map((one) => [one.name, one]));
  return listVolumes({ ...state, pvs: claimed, resources }).flatMap((health) => {
    const pv = pvs.get(health.name);
    return pv ? [{ pv, kind: health.kind, health, usage: usage.get(health.name) }] : [];
  });
}
