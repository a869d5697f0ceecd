import { type Layout, layoutOf } from "../decide/replicas.ts";
import type { ConfiguredResource } from "../linstor/model/quorum.ts";

/**
 * LINSTOR reports no disk state for a volume without DRBD, only whether its satellite answers. That is too little to
 * count it as a copy of anything, but enough not to call it ill. `Created` is what LINSTOR's client shows.
 */
export function shownLayoutOf(resources: ConfiguredResource[]): Layout {
  return layoutOf(
    resources.map((one) =>
      one.layer_object?.drbd
        ? one
        : {
            ...one,
            volumes: one.volumes.map((volume) => ({ ...volume, state: { disk_state: "Created", ...volume.state } })),
          },
    ),
  );
}
