/** Answers the eviction of a guard pod, on any replica. */

import pLimit from "p-limit";
import { SATELLITES } from "../../../cluster/kinds.ts";
import { withoutProgress } from "../../../decide/disruption/drain.ts";
import { downNodes } from "../../../decide/nodes/availability.ts";
import { EventRecorder, type Happening } from "../../../kube/events.ts";
import { kinds } from "../../../kube/resources.ts";
import { DRAIN_GUARD, guardName } from "../../../render/drain-guard.ts";
import { FIELD_MANAGER, LABEL } from "../../../render/names.ts";
import { messageOf } from "../../../runtime/errors.ts";
import { sharedRead } from "../../../runtime/shared-read.ts";
import type { Eviction, EvictionAnswer, EvictionJudge } from "../../admission/review.ts";
import { EVICTION_TIMEOUT_SECONDS } from "../../admission/webhooks.ts";
import type { Dependencies } from "../../manager/options.ts";
import { withLocalVolumes } from "./local-warning.ts";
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
