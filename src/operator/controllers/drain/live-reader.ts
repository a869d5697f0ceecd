import type { LinstorCluster } from "../../../api/cluster.ts";
import { activeCluster } from "../../../cluster/active-cluster.ts";
import { CLUSTERS } from "../../../cluster/kinds.ts";
import { CONTROLLER_SELECTOR, Locator, NO_CONTROLLER, readController } from "../../../cluster/linstor/locator.ts";
import { describeUnready, isReady } from "../../../decide/pods.ts";
import type { Stored } from "../../../kube/resources.ts";
import { kinds } from "../../../kube/resources.ts";
import type { CallOptions, LinstorClient } from "../../../linstor/client.ts";
import { messageOf } from "../../../runtime/errors.ts";
import type { Dependencies } from "../../manager/context.ts";
import { Link } from "../../manager/linstor/link.ts";

/** LINSTOR takes about 7 s to give up on a silent satellite. */
const LINSTOR_TIMEOUT_MS = 8_000;

/** Why health is unknown. `controllerGone` means that the LINSTOR controller has no ready pod. */
export type Unreachable = { why: string; controllerGone: boolean };

/** The reads for one eviction. All go to the source: a standby has no caches, and a leader's may be behind. */
export class LiveReader {
  readonly #dependencies: Dependencies;
  readonly #signal: AbortSignal;
  #cluster: Stored<LinstorCluster> | undefined;
  #controller = NO_CONTROLLER;
  readonly #link: Link;
  #connected: Promise<void> | undefined;

  constructor(dependencies: Dependencies, signal: AbortSignal) {
    this.#dependencies = dependencies;
    this.#signal = signal;
    const { client, options, metrics } = dependencies;
    const lookup = {
      cluster: () => this.#cluster,
      services: { list: () => this.#controller.services },
      componentPods: () => this.#controller.pods,
    };
    this.#link = new Link(new Locator(client, lookup, options), options.linstor, metrics);
  }

  async cluster(): Promise<Stored<LinstorCluster> | undefined> {
    const clusters = await this.#dependencies.client.list(CLUSTERS, {}, { signal: this.#signal });
    this.#cluster = activeCluster(clusters, () => this.#controller.services);
    return this.#cluster;
  }

  /** Call `cluster` first, and `close` at the end. */
  async fromLinstor<T>(read: (client: LinstorClient, call: CallOptions) => Promise<T>): Promise<T | Unreachable> {
    const { client, options } = this.#dependencies;
    try {
      this.#connected ??= this.#connect();
      await this.#connected;
      return await read(this.#link.client, { signal: this.#signal, timeoutMs: LINSTOR_TIMEOUT_MS });
    } catch (error) {
      if (this.#cluster?.spec?.externalController) return { why: messageOf(error), controllerGone: false };
      const scope = { namespace: options.namespace, labelSelector: CONTROLLER_SELECTOR };
      const pods = await client.list(kinds.Pod, scope, { signal: this.#signal });
      if (pods.some(isReady)) return { why: messageOf(error), controllerGone: false };
      const pod = pods.find(({ metadata }) => !metadata.deletionTimestamp) ?? pods[0];
      return { why: pod ? describeUnready(pod) : "its controller has no pod", controllerGone: true };
    }
  }

  close(): void {
    this.#link.close();
  }

  async #connect(): Promise<void> {
    const { client, options } = this.#dependencies;
    this.#controller = await readController(client, options.namespace, this.#signal);
    const target = this.#link.locator.target();
    if (typeof target === "string") throw new Error(target);
    await this.#link.connect(target, this.#signal);
  }
}
