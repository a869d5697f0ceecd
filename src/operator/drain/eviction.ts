/** Answers the eviction of a guard pod, on any replica. */
import type { LinstorCluster } from "../../api/cluster.ts";
import { ALLOW_DRAIN } from "../../api/drain-guard.ts";
import { claimInTheWay } from "../../decide/disruption.ts";
import { judgeDrain, withoutProgress } from "../../decide/drain.ts";
import type { Layout } from "../../decide/replicas.ts";
import { hasStatus } from "../../kube/errors.ts";
import { EventRecorder, type Happening } from "../../kube/events.ts";
import type { Named } from "../../kube/model/object.ts";
import { kinds } from "../../kube/resources.ts";
import { DRAIN_GUARD } from "../../render/drain-guard.ts";
import { FIELD_MANAGER, LABEL } from "../../render/names.ts";
import { messageOf } from "../../runtime/errors.ts";
import { some } from "../../runtime/model/words.ts";
import type { Eviction, EvictionAnswer, EvictionJudge } from "../admission/review.ts";
import { EVICTION_TIMEOUT_SECONDS } from "../admission/webhooks.ts";
import type { Surroundings } from "../term.ts";
import { isCleared, withdrawClearance } from "./clearance.ts";
import { isGuarded, ledgerOf, waveOf, writeLedger } from "./ledger.ts";
import { type Silence, Survey } from "./survey.ts";

/** The API server takes a late answer for a yes, so a slow judgement has to end in a no before that. */
const DEADLINE_MS = (EVICTION_TIMEOUT_SECONDS - 3) * 1000;

type Case = { guard: Named; node: string; dryRun: boolean };

export function evictionJudge(surroundings: Surroundings): EvictionJudge {
  const { client, options, log, clock } = surroundings;
  const events = new EventRecorder({ client, controller: FIELD_MANAGER, instance: options.identity, log, clock });

  async function judge({ name, namespace, dryRun }: Eviction, signal: AbortSignal): Promise<EvictionAnswer> {
    const guard = namespace === options.namespace && (await client.get(kinds.Pod, { name, namespace }, { signal }));
    if (!guard || guard.metadata.labels?.[LABEL.component] !== DRAIN_GUARD || guard.metadata.deletionTimestamp)
      return {};
    const answer = await decide(surroundings, { guard, node: guard.spec?.nodeName ?? "", dryRun }, signal);
    const [owner] = guard.metadata.ownerReferences ?? [];
    if (owner && !dryRun) {
      const { apiVersion, kind, name, uid } = owner;
      events.record({ apiVersion, kind, metadata: { name, uid } }, eventFor(answer));
    }
    return answer;
  }

  return async (eviction, closing) => {
    const deadline = new AbortController();
    const cancel = clock.after(DEADLINE_MS, () => deadline.abort(new Error("the checks took too long")));
    try {
      return await judge(eviction, AbortSignal.any([deadline.signal, closing]));
    } catch (error) {
      log.warn({ pod: eviction.name, error: messageOf(error) }, "cannot judge a drain");
      return { wait: `it is not known whether the node may go down: ${messageOf(error)}` };
    } finally {
      cancel();
    }
  };
}

function eventFor({ wait, warning }: EvictionAnswer): Happening {
  if (wait) return { type: "Warning", reason: "DrainWaiting", message: withoutProgress(wait) };
  return { type: warning ? "Warning" : "Normal", reason: "DrainAllowed", message: warning ?? "the node may go down" };
}

async function decide(surroundings: Surroundings, subject: Case, signal: AbortSignal): Promise<EvictionAnswer> {
  const { client, clock } = surroundings;
  const { guard, node, dryRun } = subject;
  const survey = new Survey(surroundings, signal);
  let [cluster, machine] = await Promise.all([survey.cluster(), client.get(kinds.Node, { name: node }, { signal })]);
  if (!machine || !isGuarded(cluster)) return {};
  const judgedOn = cluster;
  const overridden = machine.metadata.annotations?.[ALLOW_DRAIN] === "true";
  const [health, unguarded = [], stopping = []] = overridden
    ? []
    : await Promise.all([survey.health(), survey.unguardedNodes(), survey.stoppingNodes()]);

  // It only grows, since a node that has come back meanwhile did so after its health was read.
  const out = new Set([...unguarded, ...stopping]);
  while (isGuarded(cluster)) {
    const ledger = ledgerOf(cluster);
    for (const other of [...ledger.keys(), ...waveOf(cluster)]) out.add(other);
    out.delete(node);
    const claimed = health && claimInTheWay(cluster, clock.date(), judgedOn);
    if (claimed) return { wait: `${node} cannot go down yet: ${claimed}` };
    const answer = health
      ? answerFor(subject, cluster, health instanceof Map ? survey.withMoves(health) : health, out, clock.date())
      : { warning: `${node} is drained unchecked, since it has the annotation ${ALLOW_DRAIN}; remove that afterwards` };
    if (dryRun) return answer;
    if (answer.wait) {
      if (health instanceof Map) await withdrawClearance(client, guard, signal);
      return answer;
    }
    try {
      await writeLedger(client, cluster, ledger.set(node, clock.date().toISOString()), signal);
      return answer;
    } catch (error) {
      if (!hasStatus(error, 409)) return overridden ? answer : Promise.reject(error);
    }
    cluster = await survey.cluster();
  }
  return {};
}

function answerFor(
  { guard, node }: Case,
  cluster: LinstorCluster,
  health: Layout | Silence,
  out: ReadonlySet<string>,
  now: Date,
): EvictionAnswer {
  const waitFor = (...reasons: string[]): EvictionAnswer => ({
    wait: `${node} cannot go down yet: ${reasons.join(". ")}. To drain it regardless: kubectl annotate node ${node} ${ALLOW_DRAIN}=true`,
  });
  if (!(health instanceof Map)) {
    if (health.controllerGone && isCleared(guard, out, now))
      return { warning: `the LINSTOR controller has left ${node}, so its volumes were judged when it was cordoned` };
    return waitFor(`the health of its volumes is unknown, since LINSTOR does not answer: ${health.why}`);
  }

  const { waits, unavailable } = judgeDrain(health, node, out, cluster.spec?.drainGuard);
  if (waits.length === 0) {
    if (unavailable.length === 0) return {};
    return { warning: `unavailable while ${node} is down, for want of another replica: ${some(unavailable, ", ", 3)}` };
  }
  const peers = new Set(health.get(node)?.flatMap(({ replicas }) => replicas.map((one) => one.node)));
  const absences = [...out]
    .filter((other) => peers.has(other))
    .map((other) =>
      waveOf(cluster).includes(other)
        ? `The rollout is restarting the satellite of ${other}`
        : `Node ${other} was drained, and counts as down until it is uncordoned and up to date`,
    );
  return waitFor(some(waits, "; ", 3), ...absences.slice(0, 3));
}
