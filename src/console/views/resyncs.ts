import { idOf } from "../../cluster/volumes.ts";
import { syncPercentOf } from "../../decide/volumes/replicas.ts";
import { groupBy } from "../../runtime/model/group.ts";
import { labelOf } from "../changes.ts";
import type { Look } from "../look.ts";

export type Resync = { volume: string; node: string; percent: number };

/** Each replica that is being filled. A volume's own `syncPercent` is absent while it also has a dead replica. */
export function resyncsOf({ state, volumes }: Look): Resync[] {
  // A claim's summary has one figure for the volume.
  if (!state.resources)
    return volumes.flatMap((one) => {
      const node = one.replicas.flatMap(({ node, healthy }) => (healthy ? [] : node)).join(", ");
      return one.syncPercent === undefined ? [] : { volume: labelOf(one), node, percent: one.syncPercent };
    });
  const filling = groupBy(
    state.resources.filter((one) => syncPercentOf(one) !== undefined),
    ({ name }) => idOf(name),
  );
  return volumes.flatMap((volume) =>
    (filling.get(volume.id) ?? []).map((one) => ({
      volume: labelOf(volume),
      node: one.node_name.toLowerCase(),
      percent: syncPercentOf(one) ?? 0,
    })),
  );
}
