/**
 * One attempt to evict a guard pod: reads what the node's volumes need, and records an approval before it answers. Every
 * read goes to the source: a standby has no caches, and a leader's may be behind.
 */

import { isDeepStrictEqual } from "node:util";
import { ALLOW_DRAIN } from "../../../api/drain-guard.ts";
import { activeCluster } from "../../../cluster/active-cluster.ts";
import { CLUSTERS } from "../../../cluster/kinds.ts";
import { lookupIn, NO_CONTROLLER, readController } from "../../../cluster/linstor/locator.ts";
import { claimInTheWay, drainedNodesOf, waveOf, withMoves } from "../../../decide/disruption/claims.ts";
import { byRisk, judgeDrain, riskOf } from "../../../decide/disruption/drain.ts";
import { downNodes } from "../../../decide/nodes/availability.ts";
import { describeUnready, isReady } from "../../../decide/pods.ts";
import { type Layout, layoutOf } from "../../../decide/volumes/replicas.ts";
import { conditionOf } from "../../../kube/model/conditions.ts";
import type { Pod } from "../../../kube/model/types.generated.ts";
import { kinds, type Stored } from "../../../kube/resources.ts";
import type { CallOptions, LinstorClient } from "../../../linstor/client.ts";
import type { ConfiguredResource } from "../../../linstor/model/quorum.ts";
import { messageOf } from "../../../runtime/errors.ts";
import { some } from "../../../runtime/model/words.ts";
import type { EvictionAnswer } from "../../admission/review.ts";
import type { Cluster, Satellite } from "../../manager/context.ts";
import { Link } from "../../manager/linstor/link.ts";
import type { Dependencies } from "../../manager/options.ts";
import { isCleared, withdrawClearance } from "./clearance.ts";
import { isGuarded, writeDrainedNodes } from "./results.ts";
import { replicasOn } from "./volumes.ts";

/** How many volumes are read first. Their names fit into one request. */
export const FIRST_LOOK = 50;
const NAMED = 3;
/** LINSTOR takes about 7 s to give up on a silent satellite. */
const LINSTOR_TIMEOUT_MS = 8_000;

/** `down` are cordoned nodes whose guard is gone, whether or not anyone asked, and those that a removal may stop. */
export type Fleet = { satellites: Satellite[]; down: Set<string> };
type ReviewRequest = Dependencies & {
  guard: Stored<Pod>;
  dryRun: boolean;
  fleet(): Promise<Fleet>;
  /** Limits how many reviews read all of a node's volumes at a time. */
  inTurn<T>(work: () => Promise<T>): Promise<T>;
  signal: AbortSignal;
};
/** Why health is unknown. `controllerGone` means that the LINSTOR controller has no ready pod. */
type Unreachable = { why: string; controllerGone: boolean };
/** `isNeeded` is set if a volume was seen to need the node. */
type Verdict = EvictionAnswer & { isNeeded?: boolean };

export class Review {
  /** Known once the other nodes have been read. */
  satellites: Satellite[] = [];
  readonly #request: ReviewRequest;
  readonly #node: string;
  /** The other nodes that are down. None is ever taken out: a node that is back by now was down when its health was read. */
  readonly #out = new Set<string>();
  /** The cluster as it was before anything else was read. */
  #judgedOn: Cluster | undefined;
  #controller = NO_CONTROLLER;
  #link: Promise<Link> | undefined;

  constructor(request: ReviewRequest) {
    this.#request = request;
    this.#node = request.guard.spec?.nodeName ?? "";
  }

  answer(): Promise<EvictionAnswer> {
    return this.#decide().finally(() => void this.#link?.then((link) => link.close(), messageOf));
  }

  async #decide(): Promise<EvictionAnswer> {
    const { client, fleet, signal } = this.#request;
    const name = this.#node;
    const [cluster, node] = await Promise.all([this.#readCluster(), client.get(kinds.Node, { name }, { signal })]);
    if (!node || !cluster) return {};
    this.#judgedOn = cluster;
    const others = fleet().then(({ satellites, down }) => {
      this.satellites = satellites;
      this.#countOut(down);
    });
    if (node.metadata.annotations?.[ALLOW_DRAIN] === "true") {
      const warning = `${name} is drained unchecked, since it has the annotation ${ALLOW_DRAIN}; remove that afterwards`;
      await Promise.allSettled([this.#recordAnswer(cluster, () => ({ warning })), others]);
      return { warning };
    }

    const replicas = this.#fromLinstor(async (linstor, call) => {
      const own = await replicasOn(linstor, name, call);
      return own.length > FIRST_LOOK
        ? linstor.addQuorum(own, { ...call, resources: own.map(({ name }) => name) })
        : own;
    });
    const [own] = await Promise.all([replicas, others]);
    return Array.isArray(own)
      ? this.#judgeVolumes(own, cluster)
      : this.#recordAnswer(cluster, (now) => this.#judge(own, now));
  }

  /** One volume is enough to refuse, so those most at risk are read first. An approval needs all of them. */
  async #judgeVolumes(own: ConfiguredResource[], judgedOn: Cluster): Promise<EvictionAnswer> {
    const troubled = this.satellites.filter((one) => one.status?.removal || conditionOf(one, "Available", "False"));
    const likeliest = (): string[] => {
      const doubted = new Set([...this.#out, ...troubled.map(({ metadata }) => metadata.name)]);
      return own.some((one) => riskOf(one, doubted) > 0) ? byRisk(own, doubted).slice(0, FIRST_LOOK) : [];
    };
    const onAll = async (cluster: Cluster): Promise<EvictionAnswer> => {
      const health = await this.#readHealth(own.map(({ name }) => name));
      return this.#recordAnswer(cluster, (now) => this.#judge(health, now));
    };
    if (own.length <= FIRST_LOOK) return onAll(judgedOn);

    for (;;) {
      const names = likeliest();
      const first = this.#judge(await this.#readHealth(names), judgedOn, "some");
      if (first.wait) return this.#recordAnswer(judgedOn, () => first);
      const answer = await this.#request.inTurn(async () => {
        const cluster = await this.#readCluster();
        if (!cluster) return {};
        // A drain that has passed meanwhile may have put other volumes at risk.
        return isDeepStrictEqual(likeliest(), names) ? onAll(cluster) : undefined;
      });
      if (answer) return answer;
    }
  }

  /** An approval counts only once it is recorded on the resourceVersion of the cluster that it was decided on. */
  async #recordAnswer(first: Cluster, judge: (cluster: Cluster) => Verdict): Promise<EvictionAnswer> {
    const { clock, dryRun, guard } = this.#request;
    for (let cluster: Cluster | undefined = first; cluster; cluster = await this.#readCluster()) {
      const answer = judge(cluster);
      if (dryRun) return answer;
      if (answer.isNeeded) await withdrawClearance(this.#request, guard);
      const drained = drainedNodesOf(cluster).set(this.#node, clock.date().toISOString());
      if (answer.wait || (await writeDrainedNodes(this.#request, cluster, drained))) return answer;
    }
    return {};
  }

  /** Undefined if drains are not guarded. */
  async #readCluster(): Promise<Cluster | undefined> {
    const { client, signal } = this.#request;
    const cluster = activeCluster(await client.list(CLUSTERS, {}, { signal }), () => this.#controller.services);
    if (!cluster || !isGuarded(cluster)) return undefined;
    this.#countOut(downNodes("drain", { cluster }));
    return cluster;
  }

  #countOut(nodes: Iterable<string>): void {
    for (const node of nodes) if (node !== this.#node) this.#out.add(node);
  }

  #readHealth(resources: string[]): Promise<Layout | Unreachable> {
    return this.#fromLinstor(async (linstor, call) => layoutOf(await linstor.viewReplicas({ ...call, resources })));
  }

  async #fromLinstor<T>(read: (client: LinstorClient, call: CallOptions) => Promise<T>): Promise<T | Unreachable> {
    const { client, options, signal } = this.#request;
    try {
      this.#link ??= readController(client, options.namespace, signal).then((controller) => {
        this.#controller = controller;
        return new Link(this.#request, lookupIn(this.#judgedOn, controller)).connect(signal);
      });
      return await read((await this.#link).client, { signal, timeoutMs: LINSTOR_TIMEOUT_MS });
    } catch (error) {
      if (this.#judgedOn?.spec?.externalController) return { why: messageOf(error), controllerGone: false };
      const { pods } = await readController(client, options.namespace, signal);
      if (pods.some(isReady)) return { why: messageOf(error), controllerGone: false };
      const pod = pods.find(({ metadata }) => !metadata.deletionTimestamp) ?? pods[0];
      return { why: pod ? describeUnready(pod) : "its controller has no pod", controllerGone: true };
    }
  }

  #judge(health: Layout | Unreachable, cluster: Cluster, volumes: "all" | "some" = "all"): Verdict {
    const [node, out, now] = [this.#node, this.#out, this.#request.clock.date()];
    const claimed = claimInTheWay(cluster, now, this.#judgedOn);
    if (claimed) return { wait: `${node} cannot go down yet: ${claimed}` };
    const waitFor = (...reasons: string[]): EvictionAnswer => ({
      wait: `${node} cannot go down yet: ${reasons.join(". ")}. To drain it regardless: kubectl annotate node ${node} ${ALLOW_DRAIN}=true`,
    });
    if (!(health instanceof Map)) {
      if (health.controllerGone && isCleared(this.#request.guard, out, now))
        return { warning: `the LINSTOR controller has left ${node}, so its volumes were judged when it was cordoned` };
      return waitFor(`the health of its volumes is unknown, since LINSTOR does not answer: ${health.why}`);
    }

    const layout = withMoves(health, this.satellites);
    const { waits, unavailable } = judgeDrain(layout, node, out, cluster.spec?.drainGuard);
    if (waits.length === 0) {
      if (unavailable.length === 0) return {};
      return {
        warning: `unavailable while ${node} is down, for want of another replica: ${some(unavailable, ", ", NAMED)}`,
      };
    }
    const peers = new Set(layout.get(node)?.flatMap(({ replicas }) => replicas.map((one) => one.node)));
    const absences = [...out]
      .filter((other) => peers.has(other))
      .map((other) =>
        waveOf(cluster).includes(other)
          ? `The rollout is restarting the satellite of ${other}`
          : `Node ${other} was drained, and counts as down until it is uncordoned and up to date`,
      );
    const uncounted = volumes === "some" && waits.length > NAMED;
    const reasons = uncounted ? `${waits.slice(0, NAMED).join("; ")}; and more` : some(waits, "; ", NAMED);
    return { ...waitFor(reasons, ...absences.slice(0, NAMED)), isNeeded: true };
  }
}
