import type { LinstorCluster } from "../../../api/cluster.ts";
import { Locator } from "../../../cluster/linstor/locator.ts";
import { describeUnready, isReady } from "../../../decide/pods.ts";
import type { Informer } from "../../../kube/informer.ts";
import type { Stored } from "../../../kube/resources.ts";
import type { CallOptions, LinstorClient } from "../../../linstor/client.ts";
import { APP_NAME, COMPONENT, LABEL } from "../../../render/names.ts";
import { messageOf } from "../../../runtime/errors.ts";
import { Caches } from "../../manager/caches.ts";
import type { Dependencies } from "../../manager/context.ts";
import { Link } from "../../manager/linstor/link.ts";

/** LINSTOR takes about 7 s to give up on a silent satellite. */
const LINSTOR_TIMEOUT_MS = 8_000;
const CONTROLLER = `${LABEL.name}=${APP_NAME},${LABEL.component}=${COMPONENT.controller}`;

/** Why health is unknown. `controllerGone` means that the LINSTOR controller has no ready pod. */
export type Unreachable = { why: string; controllerGone: boolean };

/** The reads for one eviction. All go to the source: a standby has no caches, and a leader's may be behind. */
export class LiveReader {
  readonly #dependencies: Dependencies;
  readonly #signal: AbortSignal;
  /** Never started. They hold what was read here, for the look-ups that the leader uses too. */
  readonly #caches: Caches;
  readonly #link: Link;
  #connected: Promise<void> | undefined;

  constructor(dependencies: Dependencies, signal: AbortSignal) {
    this.#dependencies = dependencies;
    this.#signal = signal;
    const { client, options, log, metrics } = dependencies;
    this.#caches = new Caches(client, options, log);
    this.#link = new Link(new Locator(client, this.#caches, options), options.linstor, metrics);
  }

  async cluster(): Promise<Stored<LinstorCluster> | undefined> {
    await this.#read(this.#caches.clusters);
    return this.#caches.cluster();
  }

  /** Call `cluster` first, and `close` at the end. */
  async fromLinstor<T>(read: (client: LinstorClient, call: CallOptions) => Promise<T>): Promise<T | Unreachable> {
    const caches = this.#caches;
    try {
      this.#connected ??= this.#connect();
      await this.#connected;
      return await read(this.#link.client, { signal: this.#signal, timeoutMs: LINSTOR_TIMEOUT_MS });
    } catch (error) {
      if (caches.cluster()?.spec?.externalController) return { why: messageOf(error), controllerGone: false };
      await this.#read(caches.pods, CONTROLLER);
      const pods = caches.componentPods(COMPONENT.controller);
      if (pods.some(isReady)) return { why: messageOf(error), controllerGone: false };
      const pod = pods.find(({ metadata }) => !metadata.deletionTimestamp) ?? pods[0];
      return { why: pod ? describeUnready(pod) : "its controller has no pod", controllerGone: true };
    }
  }

  close(): void {
    this.#link.close();
  }

  async #connect(): Promise<void> {
    await Promise.all([this.#read(this.#caches.services, CONTROLLER), this.#read(this.#caches.pods, CONTROLLER)]);
    const target = this.#link.locator.target();
    if (typeof target === "string") throw new Error(target);
    await this.#link.connect(target, this.#signal);
  }

  async #read<T>(cache: Informer<T>, labelSelector?: string): Promise<void> {
    const { client, options } = this.#dependencies;
    const scope = { namespace: options.namespace, labelSelector };
    for (const object of await client.list(cache.resource, scope, { signal: this.#signal })) cache.note(object);
  }
}
