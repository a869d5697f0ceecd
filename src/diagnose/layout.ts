import { type Layout, layoutOf } from "../decide/safety.ts";
import type { LinstorResource } from "../linstor/model/objects.ts";

/**
 * LINSTOR reports no disk state for a volume without DRBD, only whether its satellite answers. That is too little to
 * count it as a copy of anything, but enough not to call it ill. `Created` is what LINSTOR's client shows.
 */
export function shownLayoutOf(resources: LinstorResource[]): Layout {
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
