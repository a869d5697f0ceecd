import type { SeenResource } from "../../cluster/linstor/replicas.ts";
import { type Layout, layoutOf } from "./replicas.ts";

/**
 * LINSTOR reports no disk state for a volume without DRBD, only whether its satellite answers. That is too little to
 * count it as a copy of anything, but enough not to call it ill. `Created` is what LINSTOR's client shows.
 *
 * A late replica is taken to be well, so that only faults that were seen are found. Callers must not call it healthy.
 */
export function shownLayoutOf(resources: SeenResource[]): Layout {
  return layoutOf(
    resources.map(assumedWell).map((one) =>
      one.layer_object?.drbd
        ? one
        : {
            ...one,
            volumes: one.volumes.map((volume) => ({ ...volume, state: { disk_state: "Created", ...volume.state } })),
          },
    ),
  );
}

function assumedWell(one: SeenResource): SeenResource {
  if (!one.late) return one;
  const disk_state = one.flags.includes("DISKLESS") ? "Diskless" : "UpToDate";
  return { ...one, volumes: [{ volume_number: 0, state: { disk_state } }] };
}
