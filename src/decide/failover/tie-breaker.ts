/**
 * When a replica gives up its disk, DRBD on the other nodes forgets that it exists, and leaves it out of their quorum.
 * It stays connected and looks like a tie-breaker, yet the loss of one disk then freezes the other. They learn of it
 * again when it connects anew, or when it writes as Primary.
 */
import type { DrbdState, Resource } from "../../drbd/model/state.ts";

/** By resource: `"disk"` while it has one, and afterwards the ids of the peers that it has not met since. */
export type Unmet = Map<string, "disk" | Set<string>>;

/** Brings `unmet` up to date. It has to see every change of `drbd`. */
export function trackUnmet(unmet: Unmet, { resources }: DrbdState): void {
  for (const name of unmet.keys()) if (!resources.has(name)) unmet.delete(name);
  for (const { name, devices, peers } of resources.values()) {
    const before = unmet.get(name);
    if ([...devices.values()].some(({ disk }) => disk !== "Diskless")) unmet.set(name, "disk");
    else if (before && [...devices.values()].every(({ client }) => client)) {
      const remain = [...peers].filter(
        ([id, { client, lostSince }]) => !client && lostSince === undefined && (before === "disk" || before.has(id)),
      );
      if (remain.length > 0) unmet.set(name, new Set(remain.map(([id]) => id)));
      else unmet.delete(name);
    }
  }
}

/** Nobody can miss this node for a moment: nothing here uses the volume, and all disks are there and up to date. */
function isDispensable({ role, devices, peers, suspended }: Resource): boolean {
  const isSound = [...peers.values()].every(
    ({ client, lostSince, devices }) =>
      client || (lostSince === undefined && [...devices.values()].every(({ disk }) => disk === "UpToDate")),
  );
  return isSound && role === "Secondary" && suspended.length === 0 && ![...devices.values()].some(({ open }) => open);
}

/** The id of the peer to connect to anew, if that is due. */
export function nextToMeet(unmet: Unmet, drbd: DrbdState | undefined, name: string): string | undefined {
  const [peers, resource] = [unmet.get(name), drbd?.resources.get(name)];
  return peers && peers !== "disk" && resource && isDispensable(resource) ? [...peers][0] : undefined;
}
