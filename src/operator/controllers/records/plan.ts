import { recordFor, type VolumeRecord } from "../../../api/volume-record.ts";
import type { ReadVolumes } from "../../../cluster/linstor/placed-volumes.ts";
import {
  hasDisk,
  layoutOf,
  lvNameOf,
  type Place,
  placeOfRecords,
  withLayout,
} from "../../../decide/recovery/layout.ts";
import { resourceBehind } from "../../../decide/removal/workloads.ts";
import type { Informer } from "../../../kube/informer.ts";
import type { PersistentVolume, PersistentVolumeClaim } from "../../../kube/model/types.generated.ts";
import { poolKey } from "../../../linstor/measure.ts";
import type { LinstorPool, ResourceGroup } from "../../../linstor/model/objects.ts";
import { digestOf } from "../../../render/names.ts";
import { groupBy } from "../../../runtime/model/group.ts";

export type Wanted = { id: string; node: string; place: Place; name: string; record: VolumeRecord; digest: string };

type Sources = ReadVolumes & {
  groups: ResourceGroup[];
  pools: LinstorPool[];
  pvs: PersistentVolume[];
  claims: Pick<Informer<PersistentVolumeClaim>, "get">;
};

/** Otherwise its LV may not be there yet, or no longer. */
const WITH_DISK = /^(UpToDate|Consistent|Outdated|Inconsistent|Sync|Created)/;

/** By node. A volume without a PersistentVolume is not among them, and so keeps the record that it has. */
export function wantedRecords({ pvs, claims, pools, ...linstor }: Sources): Map<string, Wanted[]> {
  const lower = ({ name }: { name: string }): string => name.toLowerCase();
  const [definitions, groups] = [groupBy(linstor.definitions, lower), groupBy(linstor.groups, lower)];
  const replicas = groupBy(linstor.resources, lower);
  const places = new Map(pools.map((pool) => [poolKey(pool), placeOfRecords(pool)]));
  const byHandle = groupBy(pvs.filter(resourceBehind), ({ spec }) => spec?.csi?.volumeHandle ?? "");

  const all = [...byHandle].flatMap(([handle, twins]): Wanted[] => {
    const pv = twins.find(({ status }) => status?.phase === "Bound") ?? twins[0];
    const [key = "", number = "0"] = handle.toLowerCase().split("/");
    const [definition] = definitions.get(key) ?? [];
    const [group] = groups.get(definition?.resource_group_name?.toLowerCase() ?? "") ?? [];
    const resources = replicas.get(key) ?? [];
    const base = recordFor(pv, claims.get(pv.spec?.claimRef?.name ?? "", pv.spec?.claimRef?.namespace));
    const layout = base && definition && group && layoutOf({ definition, group, resources });
    if (!base || !layout) return [];
    const record = withLayout(base, pv, layout);
    const common = {
      id: key,
      name: lvNameOf(layout.resource, Number(number)),
      record,
      digest: digestOf(JSON.stringify(record)),
    };
    return resources.filter(hasDisk).flatMap(({ node_name, volumes, layer_object }) => {
      const { storage_pool_name = "", state } = volumes.find((one) => one.volume_number === Number(number)) ?? {};
      const place = places.get(poolKey({ node_name, storage_pool_name }));
      // Without DRBD, LINSTOR reports no state.
      return place && (!layer_object?.drbd || WITH_DISK.test(state?.disk_state ?? ""))
        ? { ...common, node: node_name.toLowerCase(), place }
        : [];
    });
  });
  return groupBy(all, ({ node }) => node);
}
