/** Answers the eviction of a guard pod, on any replica. */

import pLimit from "p-limit";
import { SATELLITES } from "../../../cluster/kinds.ts";
import { listLogicalVolumes } from "../../../cluster/logical-volumes.ts";
import { withoutProgress } from "../../../decide/disruption/drain.ts";
import { downNodes, isCordoned } from "../../../decide/nodes/availability.ts";
import { isReady } from "../../../decide/pods.ts";
import { describeLocal, localDataOn } from "../../../decide/volumes/local.ts";
import type { KubeClient } from "../../../kube/client.ts";
import { EventRecorder, type Happening } from "../../../kube/events.ts";
import { kinds } from "../../../kube/resources.ts";
import { DRAIN_GUARD, guardName } from "../../../render/drain-guard.ts";
import { FIELD_MANAGER, LABEL, OPERATOR_ACCOUNT } from "../../../render/names.ts";
import { sleep } from "../../../runtime/clock.ts";
import { messageOf } from "../../../runtime/errors.ts";
import { some } from "../../../runtime/model/words.ts";
import { sharedRead } from "../../../runtime/shared-read.ts";
import type { Eviction, EvictionAnswer, EvictionJudge } from "../../admission/review.ts";
import { EVICTION_TIMEOUT_SECONDS } from "../../admission/webhooks.ts";
import type { Dependencies } from "../../manager/options.ts";
import { type Fleet, Review } from "./review.ts";

/** The API server drops a late answer, and with it the reason for the wait. */
const DEADLINE_MS = (EVICTION_TIMEOUT_SECONDS - 3) * 1000;

export function evictionJudge(dependencies: Dependencies): EvictionJudge {
  const { client, options, log, clock } = dependencies;
  const events = new EventRecorder({ client, controller: FIELD_MANAGER, instance: options.identity, log, clock });
  // Two, so that a review which waits for a silent satellite does not stop all others.
  const inTurn = pLimit(2);
  const fleet = sharedRead(() => readFleet(dependencies));

  async function judge({ name, namespace, dryRun }: Eviction, signal: AbortSignal): Promise<EvictionAnswer> {
    const guard = namespace === options.namespace && (await client.get(kinds.Pod, { name, namespace }, { signal }));
    if (!guard || guard.metadata.labels?.[LABEL.component] !== DRAIN_GUARD || guard.metadata.deletionTimestamp)
      return {};
    const review = new Review({ ...dependencies, guard, dryRun, fleet, inTurn, signal });
    const answer = await withLocalVolumes(client, guard.spec?.nodeName ?? "", await review.answer());
    const satellite = review.satellites.find(({ metadata }) => metadata.name === guard.spec?.nodeName);
    if (satellite && !dryRun) events.record(satellite, eventFor(answer));
    return answer;
  }

  return (eviction, caller) =>
    new Promise<EvictionAnswer>((resolve, reject) => {
      caller.throwIfAborted();
      const call = new AbortController();
      const cancel = clock.after(DEADLINE_MS, () => call.abort(new Error("the checks took too long")));
      caller.addEventListener("abort", () => call.abort(caller.reason));
      // At once, even if the review is waiting for its turn or for a read that it shares.
      call.signal.addEventListener("abort", () => reject(call.signal.reason));
      void judge(eviction, call.signal).then(resolve, reject).finally(cancel);
    }).catch((error: unknown) => {
      log.warn({ pod: eviction.name, error: messageOf(error) }, "cannot judge a drain");
      const wayOut = `kubectl delete pod ${eviction.name} --namespace ${eviction.namespace}`;
      return {
        wait: `it is not known whether the node may go down: ${messageOf(error)}. To drain it regardless: ${wayOut}`,
      };
    });
}

/** What a review has to know of the other nodes. It is the same for all, so simultaneous reviews share one read. */
async function readFleet({ client, options: { namespace } }: Dependencies): Promise<Fleet> {
  const signal = AbortSignal.timeout(DEADLINE_MS);
  const [satellites, cordoned] = await Promise.all([
    client.list(SATELLITES, {}, { signal }),
    client.list(kinds.Node, { fieldSelector: "spec.unschedulable=true" }, { signal }),
  ]);
  const ifUnguarded = async (name: string): Promise<string[]> => {
    const guard = await client.get(kinds.Pod, { name: guardName(name), namespace }, { signal });
    return guard && !guard.metadata.deletionTimestamp ? [] : [name];
  };
  const unguarded = await Promise.all(cordoned.map(({ metadata }) => ifUnguarded(metadata.name)));
  return { satellites, down: downNodes("drain", { cluster: undefined, satellites, drained: unguarded.flat() }) };
}

function eventFor({ wait, warning }: EvictionAnswer): Happening {
  if (wait) return { type: "Warning", reason: "DrainWaiting", message: withoutProgress(wait) };
  return { type: warning ? "Warning" : "Normal", reason: "DrainAllowed", message: warning ?? "the node may go down" };
}

/** The approval is already recorded, so this read must end before the review's deadline. */
const LOCAL_TIMEOUT_MS = 1_000;

/** Adds a warning about the node's local volumes to an approval. No wait would help them, so they never hold a drain up. */
export async function withLocalVolumes(
  client: KubeClient,
  node: string,
  answer: EvictionAnswer,
): Promise<EvictionAnswer> {
  if (answer.wait) return answer;
  const remark = await listLogicalVolumes(client, node, AbortSignal.timeout(LOCAL_TIMEOUT_MS)).then(
    (logicals) => {
      const local = localDataOn(node, [], logicals).map(describeLocal);
      return (
        local.length > 0 && `${node} holds the only copy of ${some(local)}; \`zea why node ${node}\` names the claims`
      );
    },
    (error: unknown) => `the local volumes of ${node}, if any, could not be listed: ${messageOf(error)}`,
  );
  return remark ? { warning: [answer.warning, remark].filter(Boolean).join(". ") } : answer;
}

/** With the webhook's own seconds for stopping, this fits into a pod's default 30. */
const OWN_DRAIN_MS = 22_000;

/**
 * A drain evicts the operator along with the guard pod, and ends with an error if it finds no replica to ask. So the
 * last replica goes on answering while the drain of its node may still ask.
 */
export async function waitForOwnDrain(dependencies: Dependencies): Promise<void> {
  const { clock } = dependencies;
  const end = clock.now() + OWN_DRAIN_MS;
  while (clock.now() < end && (await drainMayAsk(dependencies).catch(() => false))) await sleep(clock, 500);
}

async function drainMayAsk({ client, options: { namespace } }: Dependencies): Promise<boolean> {
  const call = { signal: AbortSignal.timeout(2_000), noRetry: true };
  const labelSelector = `${LABEL.component}=${OPERATOR_ACCOUNT}`;
  const replicas = await client.list(kinds.Pod, { namespace, labelSelector }, call);
  if (replicas.some((pod) => isReady(pod) && !pod.metadata.deletionTimestamp)) return false;
  for (const name of replicas.flatMap(({ spec }) => spec?.nodeName ?? [])) {
    const node = await client.get(kinds.Node, { name }, call);
    if (node && isCordoned(node) && (await client.get(kinds.Pod, { name: guardName(name), namespace }, call)))
      return true;
  }
  return false;
}
