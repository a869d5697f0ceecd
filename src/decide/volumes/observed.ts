/** Replicas as the commands show them. The guards use `layoutOf` directly, which assumes nothing. */
import type { ConfiguredResource } from "../../linstor/model/quorum.ts";
import { groupBy } from "../../runtime/model/group.ts";
import { byNode, type Layout, type Volume, volumeOf } from "./replicas.ts";

/** `late`: its satellite is connected but did not answer, so the state of its disk is not known. */
export type ObservedResource = ConfiguredResource & { late?: boolean };

export function lateNodesOf(resources: readonly ObservedResource[]): string[] {
  return [...new Set(resources.filter(({ late }) => late).map(({ node_name }) => node_name.toLowerCase()))];
}

/**
 * The layout for display. For a volume without DRBD, LINSTOR reports no disk state, only whether its satellite answers.
 * Such a replica is shown as `Created`, as LINSTOR's client does.
 * One that has been replaced is left out.
 * A late replica is assumed healthy, so that only observed faults are reported. Callers must then show it as unknown.
 */
export function shownLayoutOf(resources: ObservedResource[]): Layout {
  return byNode([...groupBy(resources, ({ name }) => name).values()].flatMap((all) => shownVolumeOf(all) ?? []));
}

/** The same for the replicas of one volume. Undefined if none is shown. */
export function shownVolumeOf(resources: ObservedResource[]): Volume | undefined {
  const volume = volumeOf(resources[0]?.name ?? "", resources.map(assumeHealthy).map(assumeCreated));
  volume.replicas = volume.replicas.filter(({ replaced }) => !replaced);
  return volume.replicas.length > 0 ? volume : undefined;
}

function assumeCreated(one: ObservedResource): ObservedResource {
  if (one.layer_object?.drbd) return one;
  return {
    ...one,
    volumes: one.volumes.map((volume) => ({ ...volume, state: { disk_state: "Created", ...volume.state } })),
  };
}

function assumeHealthy(one: ObservedResource): ObservedResource {
  if (!one.late) return one;
  const disk_state = one.flags.includes("DISKLESS") ? "Diskless" : "UpToDate";
  return { ...one, volumes: [{ volume_number: 0, state: { disk_state } }] };
}
