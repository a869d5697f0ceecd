/** Replicas as the commands show them. The guards use `layoutOf` directly, which assumes nothing. */
import type { ConfiguredResource } from "../../linstor/model/quorum.ts";
import { type Layout, layoutOf } from "./replicas.ts";

/** `late`: its satellite is connected but did not answer, so the state of its disk is not known. */
export type ObservedResource = ConfiguredResource & { late?: boolean };

export function lateNodesOf(resources: readonly ObservedResource[]): string[] {
  return [...new Set(resources.flatMap(({ late, node_name }) => (late ? node_name.toLowerCase() : [])))];
}

/**
 * LINSTOR reports no disk state for a volume without DRBD, only whether its satellite answers. That is too little to
 * count it as a copy of anything, but enough not to call it ill. `Created` is what LINSTOR's client shows.
 *
 * A late replica is taken to be well, so that only faults that were seen are found. Callers must not call it healthy.
 */
export function shownLayoutOf(resources: ObservedResource[]): Layout {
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

function assumedWell(one: ObservedResource): ObservedResource {
  if (!one.late) return one;
  const disk_state = one.flags.includes("DISKLESS") ? "Diskless" : "UpToDate";
  return { ...one, volumes: [{ volume_number: 0, state: { disk_state } }] };
}
