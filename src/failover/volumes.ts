import type { PodFacts, Volume } from "../decide/failover/facts.ts";
import { type Binding, bindingOf, podFacts } from "../decide/failover/objects.ts";
import { claimsOf, hasFinished } from "../decide/pods.ts";
import type { Scope } from "../kube/client.ts";
import { isDnsSubdomain } from "../kube/model/labels.ts";
import type { Pod } from "../kube/model/types.generated.ts";
import { kinds, type Stored } from "../kube/resources.ts";
import { mapAtOnce } from "../runtime/at-once.ts";
import type { Clock } from "../runtime/clock.ts";
import type { Cluster } from "./cluster.ts";

export const AT_ONCE = 16;
const FOUND_MS = 60_000;

/** Finds the volumes of pods, and of DRBD resources, for the length of one incident. */
export class Volumes {
  readonly #cluster: Cluster;
  readonly #clock: Clock;
  /** By pod UID: a bound claim cannot change or go while a pod uses it. */
  readonly #bindings = new Map<string, Map<string, Map<string, Binding>>>();
  readonly #found = new Map<string, { volumes: Volume[]; at: number; complete?: boolean }>();

  constructor(cluster: Cluster, clock: Clock) {
    this.#cluster = cluster;
    this.#clock = clock;
  }

  async pods(scope: Scope): Promise<PodFacts[]> {
    const pods: Stored<Pod>[] = [];
    await this.#cluster.each(kinds.Pod, scope, (pod) => {
      pod.metadata.managedFields = undefined;
      if (!hasFinished(pod)) pods.push(pod);
    });
    const key = JSON.stringify(scope);
    const earlier = this.#bindings.get(key);
    const known = new Map(pods.map(({ metadata: { uid } }) => [uid, earlier?.get(uid) ?? new Map<string, Binding>()]));
    this.#bindings.set(key, known);
    return mapAtOnce(pods, AT_ONCE, async (pod) => {
      const bindings = known.get(pod.metadata.uid) ?? new Map<string, Binding>();
      for (const claim of claimsOf(pod).filter((name) => !bindings.has(name))) {
        const binding = await this.#behind(claim, pod.metadata.namespace);
        if (binding) bindings.set(claim, binding);
      }
      return podFacts(pod, bindings);
    });
  }

  /** The volumes of these resources. The search is skipped if the volumes known from `pods` satisfy `suffices`. */
  async of(resources: string[], pods: PodFacts[], suffices = (_: Volume[]): boolean => true): Promise<Volume[]> {
    const now = this.#clock.now();
    for (const [resource, { at }] of this.#found) if (now - at > FOUND_MS) this.#found.delete(resource);
    for (const { volume } of pods.flatMap(({ uses }) => uses)) {
      const found = this.#found.get(volume.resource);
      const others = found?.volumes.filter(({ handle }) => handle !== volume.handle) ?? [];
      this.#found.set(volume.resource, { ...found, volumes: [...others, volume], at: now });
    }
    const searched = new Map<string, Volume[]>();
    await mapAtOnce([...new Set(resources)], AT_ONCE, async (resource) => {
      const known = this.#found.get(resource);
      if (known && (known.complete || suffices(known.volumes))) return;
      const named = isDnsSubdomain(resource) && (await this.#cluster.get(kinds.PersistentVolume, { name: resource }));
      const volume = named ? bindingOf(named).volume : undefined;
      if (volume?.resource === resource && suffices([volume]))
        this.#found.set(resource, { volumes: [volume], at: now });
      else searched.set(resource, []);
    });
    // Rare: the PersistentVolume is not named after its DRBD resource, and no pod refers to it. List them all.
    if (searched.size > 0) {
      await this.#cluster.each(kinds.PersistentVolume, {}, (persistent) => {
        const { volume } = bindingOf(persistent);
        if (volume) searched.get(volume.resource)?.push(volume);
      });
      for (const [resource, volumes] of searched) this.#found.set(resource, { volumes, at: now, complete: true });
    }
    return [...new Set(resources)].flatMap((resource) => this.#found.get(resource)?.volumes ?? []);
  }

  forget(resource: string): void {
    this.#found.delete(resource);
  }

  async #behind(name: string, namespace: string | undefined): Promise<Binding | undefined> {
    const claim = isDnsSubdomain(name) && (await this.#cluster.get(kinds.PersistentVolumeClaim, { name, namespace }));
    const volumeName = claim ? claim.spec?.volumeName : undefined;
    if (!volumeName || !isDnsSubdomain(volumeName)) return undefined;
    const persistent = await this.#cluster.get(kinds.PersistentVolume, { name: volumeName });
    const owner = persistent?.spec?.claimRef;
    // Anybody can write the name of somebody else's volume into a claim.
    return persistent && owner?.name === name && owner.namespace === namespace ? bindingOf(persistent) : undefined;
  }
}
