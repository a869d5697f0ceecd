/** Whether LINSTOR's controller may get another version. It then migrates its database, which cannot be undone. */

import type { LinstorCluster } from "../../api/cluster.ts";
import { imageRelease, isOlder, releaseOf } from "../../kube/model/release.ts";
import { some } from "../../runtime/model/words.ts";
import { stoppage } from "../volumes/quorum.ts";
import { shortfallOf } from "../volumes/redundancy.ts";
import type { Layout, Volume } from "../volumes/replicas.ts";
import { degradation } from "./safety.ts";

export type UpgradeCase = {
  /** The controller's new image. */
  wanted: string;
  settings: NonNullable<LinstorCluster["spec"]>["rollout"];
  /** The version that last answered. */
  lastVersion: string | undefined;
  /** Whether a database may exist although no version is on record, as after a take-over. */
  inherited: boolean;
  controllerReady: boolean;
};

export type Health = {
  /** Undefined if LINSTOR does not say. Without the volumes that are to be ignored. */
  layout: Layout | undefined;
  /** The nodes that have a satellite, and are down or not connected. */
  offline: readonly string[];
  draining: ReadonlySet<string>;
};

const consentTo = (image: string): string => (imageRelease(image) ? `v${imageRelease(image)}` : image);

/** `check` means start if `healthObstacle` finds nothing. `force` means start as soon as no wave is running. */
export function judgeUpgrade(upgrade: UpgradeCase): "start" | "force" | "check" | { wait: string } {
  const { wanted, settings, inherited, controllerReady } = upgrade;
  const [release, last] = [imageRelease(wanted), releaseOf(upgrade.lastVersion)];
  if (release && last && isOlder(release, last) && !settings?.allowDowngrade) {
    return {
      wait: `LINSTOR ${last} has run on this database, which an older one may be unable to open; set spec.imageSource.tag to v${last}, or spec.rollout.allowDowngrade`,
    };
  }
  // Nothing is migrated where an upgrade that never came up is taken back, or a first installation is corrected.
  if (!controllerReady && (upgrade.lastVersion ? release !== undefined && release === last : !inherited))
    return "start";
  if (settings?.paused) return { wait: "spec.rollout.paused is set" };
  const forced = settings?.forceUpgradeTo;
  if (forced === wanted || (release && releaseOf(forced) === release)) return "force";
  if (controllerReady) return "check";
  return { wait: `the controller does not run, so the health of nodes and volumes is not known. ${wayOut(wanted)}` };
}

function wayOut(wanted: string): string {
  return `If the cluster needs this version in order to heal, back up its database and set spec.rollout.forceUpgradeTo to ${consentTo(wanted)}`;
}

export function healthObstacle(wanted: string, { layout, offline, draining }: Health): string | undefined {
  if (!layout) return `waiting for LINSTOR to say how the volumes are. ${wayOut(wanted)}`;
  if (offline.length > 0) {
    const remedy = "it starts once every node is back, or has been given up with `zea node lost`";
    return `the satellite on ${some(offline.toSorted())} is not connected; ${remedy}. ${wayOut(wanted)}`;
  }
  const faults = [...new Set([...layout.values()].flat())].flatMap((volume) => faultOf(volume, draining) ?? []).sort();
  if (faults.length === 0) return undefined;
  const remedy = "it starts once they are healthy, or are listed in spec.rollout.ignoreVolumes";
  return `${some(faults, ", ", 3)}; ${remedy}. ${wayOut(wanted)}`;
}

function faultOf(volume: Volume, draining: ReadonlySet<string>): string | undefined {
  const { name, replicas, replicated } = volume;
  const drained = replicas.find(({ node }) => draining.has(node));
  if (drained) return `${name} has a replica on ${drained.node}, which is drained`;
  // Without DRBD there are no connections to judge.
  if (!replicated)
    return replicas.flatMap((one) => degradation({ ...volume, replicated: true, replicas: [one] }) ?? [])[0];
  const stop = stoppage(volume)?.message;
  const shortfall = shortfallOf(volume);
  const short = shortfall && `${name} has ${shortfall.placed} of its ${shortfall.wanted} replicas`;
  return degradation(volume) ?? (stop && `${name} ${stop}`) ?? short;
}
