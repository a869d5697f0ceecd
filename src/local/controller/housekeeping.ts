/** Background work on claims: removes finalizers that are no longer needed, and explains why a claim gets no node. */
import { hasStatus } from "../../kube/errors.ts";
import { hasFinalizer } from "../../kube/model/object.ts";
import { type Next, WorkQueue } from "../../kube/queue.ts";
import { kinds } from "../../kube/resources.ts";
import { messageOf } from "../../runtime/errors.ts";
import type { Context } from "./context.ts";
import { ANNOTATION, FINALIZER, OBSOLETE_FINALIZERS } from "./keys.ts";
import { type Claim, classNameOf, keyOf, provisionerOf, wantsVolume } from "./objects.ts";
import { claimUsers } from "./pods.ts";
import { type Sources, sourceKeyOf } from "./sources.ts";

/** Nearly every claim has been given a node by then, so its pods need not be listed. */
const FIRST_CHECK_MS = 10_000;
const RECHECK_MS = 5 * 60_000;

export async function runHousekeeping(context: Context, sources: Sources, signal: AbortSignal): Promise<void> {
  const { client, claims, storageClasses, names, events, log } = context;

  function waitsForScheduler(claim: Claim): boolean {
    if (!wantsVolume(claim) || claim.metadata.annotations?.[ANNOTATION.selectedNode]) return false;
    const storageClass = storageClasses.get(classNameOf(claim));
    return storageClass?.provisioner === names.driver && storageClass.volumeBindingMode === "WaitForFirstConsumer";
  }

  async function explainPinnedPods(namespace: string): Promise<Next> {
    const waiting = claims.list().filter((claim) => claim.metadata.namespace === namespace && waitsForScheduler(claim));
    if (waiting.length === 0) return "onChange";
    const scope = { namespace, fieldSelector: "status.phase=Pending,spec.nodeName!=" };
    for await (const { pod, claim: name } of claimUsers(client, scope, signal)) {
      const claim = claims.get(name, namespace);
      if (!claim || !waitsForScheduler(claim)) continue;
      const message = `pod ${pod.metadata.name} sets spec.nodeName, so no scheduler selects a node for this claim; give the pod a nodeSelector instead, or annotate the claim with ${ANNOTATION.selectedNode}=${pod.spec?.nodeName}`;
      events.record(claim, { type: "Warning", reason: "PodBypassesScheduler", message, once: pod.metadata.uid });
    }
    return { afterMs: RECHECK_MS };
  }

  async function stripObsolete(namespace: string, name: string): Promise<void> {
    const metadata = { "$deleteFromPrimitiveList/finalizers": OBSOLETE_FINALIZERS };
    await client.patch(kinds.PersistentVolumeClaim, { namespace, name }, "strategic", { metadata }, { signal });
  }

  const queue = new WorkQueue({
    concurrency: 4,
    async work(key): Promise<Next> {
      const [job, namespace = "", name = ""] = key.split("/");
      if (job === "pinned") return explainPinnedPods(namespace);
      if (job === "snapshots") for (const held of await sources.heldSnapshots(signal)) queue.add(held, "routine");
      else if (job !== "obsolete") await sources.release(key, signal);
      else if (hasObsolete(claims.get(name, namespace))) await stripObsolete(namespace, name);
      return "onChange";
    },
    onError(job, error) {
      if (!hasStatus(error, 404, 409)) log.warn({ job, error: messageOf(error) }, "cannot tidy up; trying again");
    },
  });

  function follow(now: Claim | undefined, before?: Claim): void {
    const served = before && provisionerOf(before) === names.driver && wantsVolume(before) && sourceKeyOf(before);
    if (served && !(now && wantsVolume(now) && sourceKeyOf(now) === served)) queue.add(served);
    if (!now) return;
    if (hasFinalizer(now, FINALIZER.cloneSource)) queue.add(`clone/${keyOf(now)}`);
    if (hasObsolete(now)) queue.add(`obsolete/${keyOf(now)}`);
    if (waitsForScheduler(now)) queue.addAfter(`pinned/${now.metadata.namespace}`, FIRST_CHECK_MS);
  }
  claims.onChange(follow);
  for (const claim of claims.list()) follow(claim);
  queue.add("snapshots", "routine");
  await queue.run(signal);
}

function hasObsolete(claim: Claim | undefined): boolean {
  return claim !== undefined && OBSOLETE_FINALIZERS.some((name) => hasFinalizer(claim, name));
}
