import type { RolloutNode } from "../../../decide/disruption/rollout.ts";
import { isEvicted, isOnline } from "../../../decide/nodes/availability.ts";
import { deploymentGap } from "../../../decide/pods.ts";
import { imageOf, judgeImage } from "../../../decide/versions.ts";
import { parseDuration } from "../../../kube/model/duration.ts";
import type { Pod } from "../../../kube/model/types.generated.ts";
import type { Stored } from "../../../kube/resources.ts";
import { COMPONENT } from "../../../render/names.ts";
import type { Cluster, Satellite, State } from "../../manager/context.ts";
import { versionOf } from "../../manager/watch.ts";
import { connectedPods } from "../registration/results.ts";
import { daemonSetOf, satellitePod } from "../satellite/pod.ts";
import { satelliteResults } from "../satellite/results.ts";
import { reloadBegun, wantsReload } from "./module.ts";

/** On a pod whose LINSTOR image was changed while it ran. It holds the image before. */
export const SWAPPED = "zea.piraeus.io/swapped-from";
const BROKEN_AFTER_MS = 45_000;
/**
 * For a satellite that listens. After a restart of the controller it reads as offline until it has looked at all of its
 * volumes. That must not pass for broken, since a broken one is restarted without regard to quorum.
 */
const RECONNECT_MS = 300_000;
const WAVE_TIMEOUT_MS = 600_000;

/** Describes the satellites to `nextStep`. If its memory is lost in a restart, the rollout only waits longer. */
export class SatelliteTracker {
  readonly #state: State;
  /** Pods that were deleted, which the cache may still show as running. */
  readonly #deleted = new Set<string>();
  #downSince = new Map<string, number>();

  constructor(state: State) {
    this.#state = state;
  }

  setDeleted({ metadata }: Stored<Pod>, deleted: boolean): void {
    if (deleted) this.#deleted.add(metadata.uid);
    else this.#deleted.delete(metadata.uid);
  }

  observe(cluster: Cluster): RolloutNode[] {
    const { caches, linstor, clock } = this.#state;
    const cached = new Set(this.#deleted.size > 0 ? caches.pods.list().map(({ metadata }) => metadata.uid) : []);
    for (const uid of this.#deleted) if (!cached.has(uid)) this.#deleted.delete(uid);

    const before = this.#downSince;
    this.#downSince = new Map();
    const downForMs = (key: string): number => {
      const since = (linstor.reach.is === "up" ? before.get(key) : undefined) ?? clock.now();
      this.#downSince.set(key, since);
      return clock.now() - since;
    };
    const version = this.#controllerVersion();
    return caches.satellites.list().flatMap((one) => this.#describe(cluster, one, version, downForMs) ?? []);
  }

  #controllerVersion(): string | undefined {
    const { caches, linstor } = this.#state;
    const deployment = caches.deployments.get(COMPONENT.controller);
    return linstor.reach.is === "up" && !(deployment && deploymentGap(deployment)) ? linstor.reach.version : undefined;
  }

  #describe(
    cluster: Cluster,
    satellite: Satellite,
    controllerVersion: string | undefined,
    downForMs: (key: string) => number,
  ): RolloutNode | undefined {
    const state = this.#state;
    const { caches, linstor } = state;
    const { name } = satellite.metadata;
    const result = satelliteResults(state).get(name);
    if (!result?.workloads.length && caches.satellitePods(satellite).length === 0) return undefined;
    const found = result && satellitePod(state, satellite, result);
    const pod =
      found && !found.pod.metadata.deletionTimestamp && !this.#deleted.has(found.pod.metadata.uid)
        ? found.pod
        : undefined;
    const known = linstor.reach.is === "up" ? linstor.node(name) : undefined;
    const status = known?.node.connection_status;

    // A template that is about to change again is not worth a restart.
    const settled = pod !== undefined && result?.version === versionOf(satellite);
    const reloads = settled && wantsReload(state, cluster, satellite);
    const outdated = reloads || (settled && found?.revision === "outdated");
    const running = imageOf(pod?.spec, COMPONENT.satellite);
    const daemonSet = daemonSetOf(caches, result);
    const wanted = imageOf(daemonSet?.spec?.template.spec, COMPONENT.satellite);
    const main = pod?.status?.containerStatuses?.find((container) => container.name === COMPONENT.satellite);
    const swapped = pod?.metadata.annotations?.[SWAPPED] !== undefined;
    const mismatch = status === "VERSION_MISMATCH" || (swapped && /Image/.test(main?.state?.waiting?.reason ?? ""));
    const image = settled && wanted ? judgeImage({ running, wanted, controllerVersion, mismatch }) : undefined;
    const counts = linstor.reach.is !== "up" || known !== undefined;
    const described = {
      name,
      outdated,
      undecided:
        found?.revision === "unknown" && daemonSet?.status?.observedGeneration !== daemonSet?.metadata.generation,
      hostNetwork: pod?.spec?.hostNetwork,
      reloads,
      onlyReload: found?.revision !== "outdated",
      image,
      counts,
      overdue: false,
    };

    if (!caches.isNodeUp(name) || isEvicted(known?.node)) return { ...described, state: "away" };
    // Its replicas have been taken down, and only a new pod brings them back.
    if (pod && reloadBegun(satellite, pod))
      return { ...described, outdated: true, image: undefined, state: "unstarted" };
    // A pod whose sidecar fails still serves its replicas, so it is restarted with the same care.
    const serving = connectedPods(state).get(name) === pod?.metadata.uid || (outdated && main?.ready);
    if (pod && serving && isOnline(known?.node)) return { ...described, state: "serving" };

    const downMs = downForMs(`${name} ${pod?.metadata.uid} ${running}`);
    const overdue =
      isStuck(pod) || downMs >= (parseDuration(cluster.spec?.rollout?.waveTimeout ?? "") ?? WAVE_TIMEOUT_MS);
    if (!pod) return { ...described, overdue, state: "absent" };
    const hasRun = main?.state?.running || main?.state?.terminated || main?.lastState?.terminated;
    if (!hasRun && connectedPods(state).get(name) !== pod.metadata.uid)
      return { ...described, overdue, state: "unstarted" };
    // After a swap the new image has to be pulled, and a new pod now would lose the address that DRBD is using.
    const late = downMs >= (main?.ready ? RECONNECT_MS : BROKEN_AFTER_MS) && !swapped;
    return { ...described, overdue, state: overdue || (outdated && late) ? "broken" : "starting" };
  }
}

export function isStuck(pod: Pod | undefined): boolean {
  const containers = [...(pod?.status?.initContainerStatuses ?? []), ...(pod?.status?.containerStatuses ?? [])];
  return containers.some(({ state }) => /BackOff$|Error$|^InvalidImageName$/.test(state?.waiting?.reason ?? ""));
}
