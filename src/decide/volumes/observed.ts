/** Replicas as the commands show them. The guards use `layoutOf` directly, which assumes nothing. */
import type { ConfiguredResource } from "../../linstor/model/quorum.ts";
import { byNode, type Layout, layoutOf } from "./replicas.ts";

/** `late`: its satellite is connected but did not answer, so the state of its disk is not known. */
export type ObservedResource = ConfiguredResource & { late?: boolean };

export function lateNodesOf(resources: readonly ObservedResource[]): string[] {
  return [...new Set(resources.flatMap(({ late, node_name }) => (late ? node_name.toLowerCase() : [])))];
}

/**
 * The layout for display. For a volume without DRBD, LINSTOR reports no disk state, only whether its satellite answers.
 * Such a replica is shown as `Created`, as LINSTOR's client does.
 * One that has been replaced is left out.
 * A late replica is assumed healthy, so that only observed faults are reported. Callers must then show it as unknown.
 */
export function shownLayoutOf(resources: ObservedResource[]): Layout {
  const layout = layoutOf(
    resources.map(assumeHealthy).map((one) =>
      one.layer_object?.drbd
        ? one
        : {
            ...one,
            volumes: one.volumes.map((volume) => ({ ...volume, state: { disk_state: "Created", ...volume.state } })),
          },
    ),
  );
  const volumes = [...new Set([...layout.values()].flat())];
  return byNode(volumes.map((one) => ({ ...one, replicas: one.replicas.filter(({ replaced }) => !replaced) })));
}

function assumeHealthy(one: ObservedResource): ObservedResource {
  if (!one.late) return one;
  const disk_state = one.flags.includes("DISKLESS") ? "Diskless" : "UpToDate";
  return { ...one, volumes: [{ volume_number: 0, state: { disk_state } }] };
}
