import type { LinstorCluster } from "../../../api/cluster.ts";
import { drainedNodesOf } from "../../../decide/disruption/claims.ts";
import { isCordoned } from "../../../decide/nodes/availability.ts";
import type { Named } from "../../../kube/model/object.ts";
import type { OwnerReference, Pod } from "../../../kube/model/types.generated.ts";
import type { Next } from "../../../kube/queue.ts";
import { kinds, type Stored } from "../../../kube/resources.ts";
import { DRAIN_GUARD, guardName } from "../../../render/drain-guard.ts";
import { FIELD_MANAGER } from "../../../render/names.ts";
import { sleep } from "../../../runtime/clock.ts";
import { messageOf } from "../../../runtime/errors.ts";
import { sharedRead } from "../../../runtime/shared-read.ts";
import type { Context } from "../../manager/context.ts";
import { installationOwner } from "../../manager/installation.ts";
import { clusterResult } from "../cluster/results.ts";
import { isGuarded } from "./drained-nodes.ts";
import { planGuard } from "./plan.ts";

/** Keeps a guard pod on each storage node that has not been drained. */
export class Guards {
  readonly #context: Context;
  /** Nodes that have never had a guard. They get one even if cordoned, as some storage nodes always are. */
  readonly #newNodes = new Set<string>();
  readonly #revivedAt = new Map<string, number>();
  readonly #installation: () => Promise<OwnerReference | undefined>;

  constructor(context: Context) {
    this.#context = context;
    this.#installation = sharedRead(() => installationOwner(context.client, context.signal));
  }

  /** The cluster, if its nodes are to be guarded. With no webhook to answer for it, a guard would only mislead. */
  cluster(): Stored<LinstorCluster> | undefined {
    const cluster = this.#context.caches.cluster();
    return this.#context.options.webhook && isGuarded(cluster) ? cluster : undefined;
  }

  markNew(node: string): void {
    if (!this.podOf(node) && !drainedNodesOf(this.cluster()).has(node)) this.#newNodes.add(node);
  }

  pods(): Stored<Pod>[] {
    return this.#context.caches.componentPods(DRAIN_GUARD);
  }

  podOf(node: string): Stored<Pod> | undefined {
    return this.#context.caches.pods.get(guardName(node));
  }

  /** Whether the node is cordoned and its guard pod is gone, whether evicted or deleted. */
  hasLostGuard(name: string): boolean {
    const node = this.#context.caches.nodes.get(name);
    if (!node || !isCordoned(node) || this.#newNodes.has(name)) return false;
    const pod = this.podOf(name);
    return !pod || pod.metadata.deletionTimestamp !== undefined;
  }

  async reconcile(name: string): Promise<Next> {
    const { caches, client, clock, signal } = this.#context;
    // The pod's account is one of the cluster's objects. Waiting here needs one timer per worker, not one per node.
    while (!clusterResult(this.#context).current && this.cluster() && !signal.aborted) await sleep(clock, 100, signal);
    const satellite = caches.satellites.get(name);
    if (this.podOf(name) || !satellite) this.#newNodes.delete(name);
    if (!satellite) this.#revivedAt.delete(name);
    const action = planGuard(this.#context, this.cluster(), name, this.#revivedAt.get(name));
    if (action.act === "wait") return action.next;
    if (action.act !== "replace") return action.act === "adopt" ? this.#adopt(action.pod) : this.#delete(action.pod);

    if (!this.#newNodes.has(name)) {
      // Not from the cache, which can show an eviction before the cordon that preceded it.
      const node = await client.get(kinds.Node, { name }, { signal });
      if (!node || isCordoned(node)) return "onChange";
    }
    if (action.revives) this.#revivedAt.set(name, clock.now());
    return action.old ? this.#delete(action.old) : this.#create(action.wanted, action.satellite);
  }

  /** An uninstall keeps the satellites, so it would leave behind a guard that belongs to one. */
  async #ownership(): Promise<{ ownerReferences: OwnerReference[] } | undefined> {
    const owner = await this.#installation();
    return owner && { ownerReferences: [{ ...owner, controller: true }] };
  }

  async #adopt({ metadata: pod }: Stored<Pod>): Promise<Next> {
    const { client, signal } = this.#context;
    const metadata = pod.ownerReferences?.[0]?.kind === kinds.ClusterRole.kind ? undefined : await this.#ownership();
    if (metadata) await client.patch(kinds.Pod, pod, "merge", { metadata }, { manager: FIELD_MANAGER, signal });
    return "onChange";
  }

  async #create(rendered: Named & Pod, satellite: Named): Promise<Next> {
    const { caches, client, events, signal } = this.#context;
    try {
      const pod = { ...rendered, metadata: { ...rendered.metadata, ...(await this.#ownership()) } };
      caches.pods.note(await client.apply(pod, { manager: FIELD_MANAGER, signal }));
    } catch (error) {
      const message = `drains of this node are not guarded, since its guard pod cannot be created: ${messageOf(error)}`;
      events.record(satellite, { type: "Warning", reason: "DrainGuardMissing", message }, signal);
      throw error;
    }
    this.#newNodes.delete(satellite.metadata.name);
    return "onChange";
  }

  async #delete(pod: Stored<Pod>): Promise<Next> {
    const { client, signal } = this.#context;
    await client.delete(kinds.Pod, pod.metadata, { uid: pod.metadata.uid, signal });
    return "onChange";
  }
}
