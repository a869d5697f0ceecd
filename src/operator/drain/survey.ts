import type { LinstorCluster } from "../../api/cluster.ts";
import { withMoves } from "../../decide/disruption.ts";
import { describeUnready, isReady } from "../../decide/pods.ts";
import { stoppingNodes } from "../../decide/removal-progress.ts";
import { type Layout, layoutOf } from "../../decide/replicas.ts";
import type { Informer } from "../../kube/informer.ts";
import { kinds, type Stored } from "../../kube/resources.ts";
import { guardName } from "../../render/drain-guard.ts";
import { APP_NAME, COMPONENT, LABEL } from "../../render/names.ts";
import { messageOf } from "../../runtime/errors.ts";
import { Caches } from "../caches.ts";
import { Link } from "../linstor/link.ts";
import { Locator } from "../linstor/target.ts";
import type { Surroundings } from "../term.ts";

/** LINSTOR takes about 7 s to give up on a silent satellite. */
const LINSTOR_TIMEOUT_MS = 8_000;
const CONTROLLER = `${LABEL.name}=${APP_NAME},${LABEL.component}=${COMPONENT.controller}`;

/** Why health is unknown. `controllerGone` is set if that is for want of a controller pod. */
export type Silence = { why: string; controllerGone: boolean };

/** The reads for one eviction. All go to the source: a standby has no caches, and a leader's may be behind. */
export class Survey {
  readonly #surroundings: Surroundings;
  readonly #signal: AbortSignal;
  /** Never started. They hold what was read here, for the look-ups that the leader uses too. */
  readonly #caches: Caches;

  constructor(surroundings: Surroundings, signal: AbortSignal) {
    this.#surroundings = surroundings;
    this.#signal = signal;
    this.#caches = new Caches(surroundings.client, surroundings.options, surroundings.log);
  }

  async cluster(): Promise<Stored<LinstorCluster> | undefined> {
    await this.#read(this.#caches.clusters);
    return this.#caches.cluster();
  }

  /** Cordoned nodes whose guard is gone, whether or not anyone asked. */
  async unguardedNodes(): Promise<string[]> {
    const { client, options } = this.#surroundings;
    const call = { signal: this.#signal };
    const cordoned = await client.list(kinds.Node, { fieldSelector: "spec.unschedulable=true" }, call);
    const check = async (name: string): Promise<string[]> => {
      const guard = await client.get(kinds.Pod, { name: guardName(name), namespace: options.namespace }, call);
      return guard && !guard.metadata.deletionTimestamp ? [] : [name];
    };
    return (await Promise.all(cordoned.map(({ metadata }) => check(metadata.name)))).flat();
  }

  /** Nodes whose satellite a removal has been allowed to stop. */
  async stoppingNodes(): Promise<string[]> {
    await this.#read(this.#caches.satellites);
    return stoppingNodes(this.#caches.satellites.list());
  }

  /** Call `stoppingNodes` first. */
  withMoves(layout: Layout): Layout {
    return withMoves(layout, this.#caches.satellites.list());
  }

  /** Call `cluster` first. */
  async health(): Promise<Layout | Silence> {
    const { client, options, metrics } = this.#surroundings;
    const caches = this.#caches;
    const signal = this.#signal;
    await Promise.all([this.#read(caches.services, CONTROLLER), this.#read(caches.pods, CONTROLLER)]);
    const link = new Link(new Locator(client, caches, options), options.linstor, metrics);
    try {
      const target = link.locator.target();
      if (typeof target === "string") throw new Error(target);
      await link.connect(target, signal);
      return layoutOf(await link.client.viewReplicas({ signal, timeoutMs: LINSTOR_TIMEOUT_MS }));
    } catch (error) {
      const pods = caches.componentPods(COMPONENT.controller);
      if (caches.cluster()?.spec?.externalController || pods.some(isReady))
        return { why: messageOf(error), controllerGone: false };
      const pod = pods.find(({ metadata }) => !metadata.deletionTimestamp) ?? pods[0];
      return { why: pod ? describeUnready(pod) : "its controller has no pod", controllerGone: true };
    } finally {
      link.close();
    }
  }

  async #read<T>(cache: Informer<T>, labelSelector?: string): Promise<void> {
    const { client, options } = this.#surroundings;
    const scope = { namespace: options.namespace, labelSelector };
    for (const object of await client.list(cache.resource, scope, { signal: this.#signal })) cache.note(object);
  }
}
