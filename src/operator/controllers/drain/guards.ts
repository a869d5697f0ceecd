import type { LinstorCluster } from "../../../api/cluster.ts";
import { isClosed } from "../../../decide/disruption/drain.ts";
import { hasFinished, isReady } from "../../../decide/pods.ts";
import type { Named } from "../../../kube/model/object.ts";
import type { OwnerReference, Pod } from "../../../kube/model/types.generated.ts";
import type { Next } from "../../../kube/queue.ts";
import { kinds, type Stored } from "../../../kube/resources.ts";
import { DRAIN_GUARD, GUARD_REVISION, guardName, renderGuard } from "../../../render/drain-guard.ts";
import { FIELD_MANAGER } from "../../../render/names.ts";
import { sleep } from "../../../runtime/clock.ts";
import { messageOf } from "../../../runtime/errors.ts";
import { sharedRead } from "../../../runtime/shared-read.ts";
import type { Context } from "../../manager/context.ts";
import { installationOwner } from "../../manager/installation.ts";
import { clusterResult } from "../cluster/results.ts";
import { isGuarded, ledgerOf } from "./ledger.ts";

/** A kubelet that has refused one pod, for want of room perhaps, may refuse the next as well. */
const REVIVE_GAP_MS = 300_000;

/** Keeps a guard pod on each storage node that has not been drained. */
export class Guards {
  readonly #context: Context;
  /** Nodes that have never had a guard. They get one even if cordoned, as some storage nodes always are. */
  readonly #newcomers = new Set<string>();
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

  welcome(node: string): void {
    if (!this.podOf(node) && !ledgerOf(this.cluster()).has(node)) this.#newcomers.add(node);
  }

  pods(): Stored<Pod>[] {
    return this.#context.caches.componentPods(DRAIN_GUARD);
  }

  podOf(node: string): Stored<Pod> | undefined {
    return this.#context.caches.pods.get(guardName(node));
  }

  /** Whether the node is closed and its guard has gone, with or without leave. */
  isVacated(name: string): boolean {
    const node = this.#context.caches.nodes.get(name);
    if (!node || !isClosed(node) || this.#newcomers.has(name)) return false;
    const pod = this.podOf(name);
    return !pod || pod.metadata.deletionTimestamp !== undefined;
  }

  async reconcile(name: string): Promise<Next> {
    const { caches, client, clock, options, signal } = this.#context;
    // The pod's account is one of the cluster's objects. Waiting here costs a timer a worker, and not one a node.
    while (!clusterResult(this.#context).current && this.cluster() && !signal.aborted) await sleep(clock, 100, signal);
    const [cluster, satellite, live] = [this.cluster(), caches.satellites.get(name), this.podOf(name)];
    if (live || !satellite) this.#newcomers.delete(name);
    if (!satellite) this.#revivedAt.delete(name);
    if (live?.metadata.deletionTimestamp) return "onChange";
    if (!cluster || !satellite || !caches.nodes.get(name)) return this.#delete(live);
    // Replacing a guard leaves a gap, so one that runs is kept whatever its image.
    if (live && isReady(live) && !hasFinished(live)) return this.#adopt(live);

    const [daemonSet] = caches.daemonSets.indexed(satellite.metadata.uid);
    const place = { namespace: options.namespace, clusterName: cluster.metadata.name };
    const wanted = renderGuard(satellite, daemonSet?.spec?.template.spec, place);
    if (!wanted || satellite.metadata.deletionTimestamp) return "onChange";
    const isCurrent = live?.metadata.labels?.[GUARD_REVISION] === wanted.metadata.labels?.[GUARD_REVISION];
    if (isCurrent) {
      // A node's shutdown ends its pods for good.
      if (!live || !hasFinished(live)) return "onChange";
      const afterMs = (this.#revivedAt.get(name) ?? -Infinity) + REVIVE_GAP_MS - clock.now();
      if (afterMs > 0) return { afterMs };
    }
    if (!this.#newcomers.has(name)) {
      // From the server, since the news of an eviction can overtake that of the cordon before it.
      const node = await client.get(kinds.Node, { name }, { signal });
      if (!node || isClosed(node)) return "onChange";
    }
    if (isCurrent) this.#revivedAt.set(name, clock.now());
    return live ? this.#delete(live) : this.#create(wanted, satellite);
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
    this.#newcomers.delete(satellite.metadata.name);
    return "onChange";
  }

  async #delete(pod: Stored<Pod> | undefined): Promise<Next> {
    const { client, signal } = this.#context;
    if (pod) await client.delete(kinds.Pod, pod.metadata, { uid: pod.metadata.uid, signal });
    return "onChange";
  }
}
