/** One attempt to evict a guard pod: reads what the node's volumes need, and records an approval before it answers. */

import { isDeepStrictEqual } from "node:util";
import type { LinstorCluster } from "../../../api/cluster.ts";
import { ALLOW_DRAIN } from "../../../api/drain-guard.ts";
import { claimInTheWay, drainedNodesOf, waveOf, withMoves } from "../../../decide/disruption/claims.ts";
import { byRisk, judgeDrain, riskOf } from "../../../decide/disruption/drain.ts";
import { downNodes } from "../../../decide/nodes/availability.ts";
import { type Layout, layoutOf } from "../../../decide/volumes/replicas.ts";
import { hasStatus } from "../../../kube/errors.ts";
import { conditionOf } from "../../../kube/model/conditions.ts";
import type { Named } from "../../../kube/model/object.ts";
import type { Pod } from "../../../kube/model/types.generated.ts";
import { kinds, type Stored } from "../../../kube/resources.ts";
import type { ConfiguredResource } from "../../../linstor/model/quorum.ts";
import { some } from "../../../runtime/model/words.ts";
import type { EvictionAnswer } from "../../admission/review.ts";
import type { Dependencies } from "../../manager/context.ts";
import { isCleared, withdrawClearance } from "./clearance.ts";
import { isGuarded, writeDrainedNodes } from "./drained-nodes.ts";
import type { Fleet } from "./fleet.ts";
import { LiveReader, type Unreachable } from "./live-reader.ts";
import { replicasOn } from "./volumes.ts";

/** How many volumes are read first. Their names fit into one request. */
export const FIRST_LOOK = 50;
const NAMED = 3;

type ReviewRequest = Dependencies & {
  guard: Stored<Pod>;
  dryRun: boolean;
  fleet(): Promise<Fleet>;
  /** Limits how many reviews read all of a node's volumes at a time. */
  inTurn<T>(work: () => Promise<T>): Promise<T>;
  signal: AbortSignal;
};
type Cluster = Stored<LinstorCluster>;
/** `isNeeded` is set if a volume was seen to need the node. */
type Verdict = EvictionAnswer & { isNeeded?: boolean };
/** `judgedOn` is the cluster as it was before anything else was read. */
type Facts = Fleet & { judgedOn: Cluster };

export class Review {
  /** What an event about the answer belongs to. */
  satellite: Named | undefined;
  readonly #request: ReviewRequest;
  readonly #node: string;
  readonly #reader: LiveReader;
  /** The other nodes that are down. None is ever taken out: a node that is back by now was down when its health was read. */
  readonly #out = new Set<string>();

  constructor(subject: ReviewRequest) {
    this.#request = subject;
    this.#node = subject.guard.spec?.nodeName ?? "";
    this.#reader = new LiveReader(subject, subject.signal);
  }

  answer(): Promise<EvictionAnswer> {
    return this.#decide().finally(() => this.#reader.close());
  }

  async #decide(): Promise<EvictionAnswer> {
    const { client, fleet, signal } = this.#request;
    const [name, reader] = [this.#node, this.#reader];
    const [cluster, node] = await Promise.all([this.#readCluster(), client.get(kinds.Node, { name }, { signal })]);
    if (!node || !cluster) return {};
    const readFleet = async (): Promise<Fleet> => {
      const found = await fleet();
      this.satellite = found.satellites.find(({ metadata }) => metadata.name === name);
      this.#countOut(found.down);
      return found;
    };
    if (node.metadata.annotations?.[ALLOW_DRAIN] === "true") {
      const warning = `${name} is drained unchecked, since it has the annotation ${ALLOW_DRAIN}; remove that afterwards`;
      await Promise.allSettled([this.#recordAnswer(cluster, () => ({ warning })), readFleet()]);
      return { warning };
    }

    const [found, own] = await Promise.all([
      readFleet(),
      reader.fromLinstor(async (linstor, call) => {
        const own = await replicasOn(linstor, name, call);
        return own.length > FIRST_LOOK
          ? linstor.addQuorum(own, { ...call, resources: own.map(({ name }) => name) })
          : own;
      }),
    ]);
    const facts = { ...found, judgedOn: cluster };
    return Array.isArray(own)
      ? this.#judgeVolumes(own, facts)
      : this.#recordAnswer(cluster, (now) => this.#judge(own, now, facts));
  }

  /** One volume is enough to refuse, so those most at risk are read first. An approval needs all of them. */
  async #judgeVolumes(own: ConfiguredResource[], facts: Facts): Promise<EvictionAnswer> {
    const troubled = facts.satellites.filter((one) => one.status?.removal || conditionOf(one, "Available", "False"));
    const likeliest = (): string[] => {
      const doubted = new Set([...this.#out, ...troubled.map(({ metadata }) => metadata.name)]);
      return own.some((one) => riskOf(one, doubted) > 0) ? byRisk(own, doubted).slice(0, FIRST_LOOK) : [];
    };
    const onAll = async (cluster: Cluster): Promise<EvictionAnswer> => {
      const health = await this.#readHealth(own.map(({ name }) => name));
      return this.#recordAnswer(cluster, (now) => this.#judge(health, now, facts));
    };
    if (own.length <= FIRST_LOOK) return onAll(facts.judgedOn);

    for (;;) {
      const names = likeliest();
      const first = this.#judge(await this.#readHealth(names), facts.judgedOn, facts, "some");
      if (first.wait) return this.#recordAnswer(facts.judgedOn, () => first);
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
  async #recordAnswer(first: Cluster, judge: (cluster: Cluster) => EvictionAnswer): Promise<EvictionAnswer> {
    const { client, clock, dryRun, guard, signal } = this.#request;
    for (let cluster: Cluster | undefined = first; cluster; cluster = await this.#readCluster()) {
      const answer: Verdict = judge(cluster);
      if (dryRun) return answer;
      if (answer.isNeeded) await withdrawClearance(client, guard, signal);
      if (answer.wait) return answer;
      try {
        await writeDrainedNodes(
          client,
          cluster,
          drainedNodesOf(cluster).set(this.#node, clock.date().toISOString()),
          signal,
        );
        return answer;
      } catch (error) {
        if (!hasStatus(error, 409)) throw error;
      }
    }
    return {};
  }

  /** Undefined if drains are not guarded. */
  async #readCluster(): Promise<Cluster | undefined> {
    const cluster = await this.#reader.cluster();
    if (!isGuarded(cluster)) return undefined;
    this.#countOut(downNodes("drain", { cluster }));
    return cluster;
  }

  #countOut(nodes: Iterable<string>): void {
    for (const node of nodes) if (node !== this.#node) this.#out.add(node);
  }

  #readHealth(resources: string[]): Promise<Layout | Unreachable> {
    return this.#reader.fromLinstor(async (linstor, call) =>
      layoutOf(await linstor.viewReplicas({ ...call, resources })),
    );
  }

  #judge(health: Layout | Unreachable, cluster: Cluster, facts: Facts, volumes: "all" | "some" = "all"): Verdict {
    const [node, out, now] = [this.#node, this.#out, this.#request.clock.date()];
    const claimed = claimInTheWay(cluster, now, facts.judgedOn);
    if (claimed) return { wait: `${node} cannot go down yet: ${claimed}` };
    const waitFor = (...reasons: string[]): EvictionAnswer => ({
      wait: `${node} cannot go down yet: ${reasons.join(". ")}. To drain it regardless: kubectl annotate node ${node} ${ALLOW_DRAIN}=true`,
    });
    if (!(health instanceof Map)) {
      if (health.controllerGone && isCleared(this.#request.guard, out, now))
        return { warning: `the LINSTOR controller has left ${node}, so its volumes were judged when it was cordoned` };
      return waitFor(`the health of its volumes is unknown, since LINSTOR does not answer: ${health.why}`);
    }

    const layout = withMoves(health, facts.satellites);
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
