import type { Mark, NodeFacts } from "../decide/failover/facts.ts";
import { type Heartbeat, heartbeatOf, type Outage } from "../decide/failover/liveness.ts";
import { formatRecord, RECORD_ANNOTATION } from "../decide/failover/marks.ts";
import { type KubeClient, type Scope, type Target, unlessAbsent } from "../kube/client.ts";
import { hasStatus } from "../kube/errors.ts";
import type { Named } from "../kube/model/object.ts";
import type { Lease, Node } from "../kube/model/types.generated.ts";
import { kinds, pathOf, type Resource, resourceOf, type Stored } from "../kube/resources.ts";
import { timedAnswer } from "../kube/server-time.ts";
import { COMPONENT } from "../render/names.ts";
import type { Clock } from "../runtime/clock.ts";
import { messageOf } from "../runtime/errors.ts";
import type { Logger } from "../runtime/log.ts";

/** All that the agent asks of Kubernetes. Reads come from the server, never from a cache. */
export type Cluster = {
  get<T>(resource: Resource<T>, target: Target): Promise<Stored<T> | undefined>;
  /** Hands over one object at a time, so that a long list takes no memory. */
  each<T>(resource: Resource<T>, scope: Scope, visit: (object: Stored<T>) => void): Promise<void>;
  heartbeat(node: string): Promise<{ heartbeat: Heartbeat | undefined; serverNow: number }>;
  /** Has the kubelet of an agent's pod send a byte of that pod's log. */
  askKubelet(agent: Named): Promise<unknown>;
  /** `mark` and `setVolumesInUse` fail with 409 if the Node has changed since it was read. */
  mark(mark: Mark): Promise<Stored<Node>>;
  setVolumesInUse(node: NodeFacts, volumesInUse: string[]): Promise<unknown>;
  /** `delete`, `evict` and `fail` return false if the object with that UID was already gone. */
  delete(object: Named): Promise<boolean>;
  evict(pod: Named): Promise<boolean>;
  /** Reports a pod as ended by a disruption, in its kubelet's place. 409 if it has changed since it was read. */
  fail(pod: Named): Promise<boolean>;
  outage: Outage | undefined;
};

export type ClusterOptions = {
  client: KubeClient;
  clock: Clock;
  log: Logger;
  signal: AbortSignal;
  graceSeconds: number;
  timeoutMs: number;
};

const manager = "linstor.linbit.com/high-availability-controller/v2";
const PAGE_SIZE = 100;
/** The first timeout is short, because the API server behind this connection may have been on the dead node. */
const FIRST_TIMEOUT_MS = 4_000;
/** Shorter outages are ignored. The margin allowed for a Lease's renewal covers them. */
const OUTAGE_MS = 2_000;

export class KubeCluster implements Cluster {
  outage: Outage | undefined;
  readonly #options: ClusterOptions;
  #failingSince: number | undefined;
  #failedAt = 0;
  #patienceMs = FIRST_TIMEOUT_MS;
  #warnedOfLeases = false;

  constructor(options: ClusterOptions) {
    this.#options = options;
  }

  /**
   * Call this when any read or watch ends, to detect outages of the API server. The status is 0 if there was no
   * response.
   */
  noteRead(status: number, beganAt: number = this.#options.clock.now()): void {
    const now = this.#options.clock.now();
    const failed = status === 0 || status >= 500;
    // A resumed watch reports no success, so a long gap ends a run of failures too.
    if (!failed || beganAt - this.#failedAt > 15_000) this.#failingSince = undefined;
    if (!failed) return;
    this.#failedAt = now;
    this.#failingSince = Math.min(this.#failingSince ?? beganAt, beganAt);
    if (now - this.#failingSince >= OUTAGE_MS) this.outage = { from: this.#failingSince, to: now };
  }

  async get<T>(resource: Resource<T>, target: Target): Promise<Stored<T> | undefined> {
    return (await unlessAbsent(this.#read<Stored<T>>(pathOf(resource, target))))?.body;
  }

  async each<T>(resource: Resource<T>, scope: Scope, visit: (object: Stored<T>) => void): Promise<void> {
    const { namespace, ...selectors } = scope;
    const { apiVersion, kind } = resource;
    let next: string | undefined;
    do {
      const query = { ...selectors, limit: PAGE_SIZE, continue: next };
      type List = { items: Stored<T>[]; metadata: { continue?: string } };
      const { body } = await this.#read<List>(pathOf(resource, { namespace }), query);
      for (const item of body.items) visit(Object.assign(item, { apiVersion, kind }));
      next = body.metadata.continue;
    } while (next);
  }

  async heartbeat(name: string): Promise<{ heartbeat: Heartbeat | undefined; serverNow: number }> {
    try {
      const { body, serverNow } = await this.#read<Lease>(pathOf(kinds.Lease, { name, namespace: "kube-node-lease" }));
      return { heartbeat: heartbeatOf(body, serverNow), serverNow };
    } catch (error) {
      if (!hasStatus(error, 403, 404)) throw error;
      if (error.status === 403 && !this.#warnedOfLeases) {
        this.#warnedOfLeases = true;
        this.#options.log.warn({ error: messageOf(error) }, "without Leases, a node is dead only once it is not Ready");
      }
      return { heartbeat: undefined, serverNow: (await this.#read("/version")).serverNow };
    }
  }

  askKubelet({ metadata: { name, namespace } }: Named): Promise<unknown> {
    const path = pathOf(kinds.Pod, { name, namespace, subresource: "log" });
    const query = { container: COMPONENT.haController, tailLines: 1, limitBytes: 1 };
    return this.#options.client.send({ method: "GET", path, query, ...this.#call() });
  }

  mark({ node, taints, record }: Mark): Promise<Stored<Node>> {
    const { name, resourceVersion } = node.ref.metadata;
    const annotations = { [RECORD_ANNOTATION]: formatRecord(record) ?? null };
    const body = { metadata: { resourceVersion, annotations }, spec: { taints } };
    return this.#options.client.patch(kinds.Node, { name }, "merge", body, { ...this.#call(), manager });
  }

  setVolumesInUse(node: NodeFacts, volumesInUse: string[]): Promise<unknown> {
    const { name, resourceVersion } = node.ref.metadata;
    const body = { metadata: { resourceVersion }, status: { volumesInUse } };
    const target = { name, subresource: "status" };
    return this.#options.client.patch(kinds.Node, target, "merge", body, { ...this.#call(), manager });
  }

  delete(object: Named): Promise<boolean> {
    const { name, namespace, uid } = object.metadata;
    const removal = { ...this.#call(), uid, gracePeriodSeconds: 0 };
    return this.#options.client.delete(resourceOf(object), { name, namespace }, removal);
  }

  async evict({ metadata: { name, namespace, uid } }: Named): Promise<boolean> {
    const deleteOptions = { gracePeriodSeconds: this.#options.graceSeconds, preconditions: { uid } };
    const body = { apiVersion: "policy/v1", kind: "Eviction", metadata: { name, namespace }, deleteOptions };
    const path = pathOf(kinds.Pod, { name, namespace, subresource: "eviction" });
    try {
      await this.#options.client.send({ method: "POST", path, body, ...this.#call() });
      return true;
    } catch (error) {
      if (hasStatus(error, 404, 409)) return false;
      throw error;
    }
  }

  async fail({ metadata: { name, namespace, resourceVersion } }: Named): Promise<boolean> {
    const condition = {
      type: "DisruptionTarget",
      status: "True",
      reason: "DeletionByFailOver",
      message: "Its node is dead.",
    };
    const body = { metadata: { resourceVersion }, status: { phase: "Failed", conditions: [condition] } };
    const target = { name, namespace, subresource: "status" };
    const patched = this.#options.client.patch(kinds.Pod, target, "strategic", body, { ...this.#call(), manager });
    return (await unlessAbsent(patched)) !== undefined;
  }

  /** Writes are not retried here, because the reason for one may be gone by the time of the retry. */
  #call(): { signal: AbortSignal; timeoutMs: number; noRetry: true } {
    return { signal: this.#options.signal, timeoutMs: this.#options.timeoutMs, noRetry: true };
  }

  async #read<T>(
    path: string,
    query?: Record<string, string | number | undefined>,
  ): Promise<{ body: T; serverNow: number }> {
    const { client, clock, signal } = this.#options;
    const timeoutMs = Math.min(this.#patienceMs, this.#options.timeoutMs);
    const beganAt = clock.now();
    try {
      const answer = await client.send({ method: "GET", path, query, signal, timeoutMs });
      this.#patienceMs = Math.max(FIRST_TIMEOUT_MS, this.#patienceMs * 0.99);
      return timedAnswer(answer);
    } catch (error) {
      if (clock.now() - beganAt >= timeoutMs - 10) {
        this.#patienceMs = timeoutMs * 2;
        this.noteRead(0, beganAt);
        client.transport.redial();
      }
      throw error;
    }
  }
}
