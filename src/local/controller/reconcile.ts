/** One queue, keyed by the PersistentVolume's name, so that two operations never run on one volume at once. */

import { isReclaimed, volumeIdOf } from "../../api/logical-volume.ts";
import { Status } from "../../csi/status.ts";
import { hasStatus } from "../../kube/errors.ts";
import { type Next, WorkQueue } from "../../kube/queue.ts";
import { saysErasing } from "../../reasons/logical-volume.ts";
import { messageOf } from "../../runtime/errors.ts";
import { codeOf } from "../errors.ts";
import { Mover, type Outcome } from "../move/controller/mover.ts";
import type { Context } from "./context.ts";
import { expand } from "./expand.ts";
import { type Claim, provisionerOf, volumeNameFor, wantsVolume } from "./objects.ts";
import { Provisioner } from "./provision.ts";
import { pvActionOf } from "./pv-action.ts";
import { Reclaimer } from "./reclaim.ts";
import type { Sources } from "./sources.ts";
import { provisionalClaimOf, type StoredVolume } from "./volumes.ts";

/** After this long an event says that a node has not answered, and the wait goes on. */
const ATTEMPT_TIMEOUT_MS = 30_000;
/** Most workers only wait for a node. There are many, so that those waiting for a dead node do not block the rest. */
const WORKERS = 1_000;

export async function reconcileVolumes(context: Context, sources: Sources, signal: AbortSignal): Promise<void> {
  const { claims, pvs, storageClasses, volumes, names, clock, log } = context;
  const provisioner = new Provisioner(context, sources);
  const reclaimer = new Reclaimer(context);
  const running = new Map<string, AbortController>();

  async function reconcile(name: string, attempt: AbortSignal): Promise<Next> {
    const isHeldBy = (move: Outcome | undefined): boolean => {
      if (typeof move?.next === "object") queue.addAfter(name, move.next.afterMs);
      return move?.isHeld ?? false;
    };
    const move = await mover.carryOn(name, attempt);
    if (isHeldBy(move)) return "onChange";
    const pv = pvs.get(name);
    if (!pv) return provisioner.reconcile(name, attempt);
    if (!pv.spec) return "onChange";
    await reclaimer.reconcile(pv, attempt);
    if (!move && isHeldBy(await mover.begin(pv, attempt))) return "onChange";
    return expand(context, pv, provisioner.outOfSpace, attempt);
  }

  const queue: WorkQueue = new WorkQueue({
    concurrency: WORKERS,
    firstBackoffMs: 250,
    async work(name) {
      const attempt = new AbortController();
      const cancel = clock.after(ATTEMPT_TIMEOUT_MS, () =>
        attempt.abort(new Error("the API server has not answered in time")),
      );
      running.set(name, attempt);
      try {
        return await reconcile(name, attempt.signal);
      } catch (error) {
        if (attempt.signal.aborted && codeOf(error) === Status.deadlineExceeded) return { afterMs: 0 };
        throw error;
      } finally {
        cancel();
        running.delete(name);
      }
    },
    onError(volume, error) {
      if (!hasStatus(error, 404, 409)) log.warn({ volume, error: messageOf(error) }, "failed; trying again");
    },
  });
  const mover = new Mover(context, (name) => queue.add(name), signal);
  const interrupt = (name: string): void => running.get(name)?.abort(new Error("it is no longer wanted"));
  signal.addEventListener("abort", () => {
    for (const attempt of running.values()) attempt.abort(signal.reason);
  });

  function followClaim(now: Claim | undefined, before?: Claim): void {
    for (const claim of [now, before]) {
      const bound = claim?.spec?.volumeName;
      if (bound && pvs.get(bound)?.spec) queue.add(bound);
      if (!claim || !wantsVolume(claim) || provisionerOf(claim) !== names.driver) continue;
      const name = volumeNameFor(claim.metadata.uid);
      queue.add(name);
      if (!pvs.get(name) && !now?.spec?.volumeName && (!now || now.metadata.deletionTimestamp)) interrupt(name);
    }
  }
  function followVolume(volume: StoredVolume): void {
    // While the claim is pending, changes to its volume come from this controller's own attempts. Requeuing on them
    // would defeat the back-off.
    const { name } = volume.metadata;
    if (provisionalClaimOf(volume) && (pvs.get(name) || !claims.indexed(name)[0])) queue.add(name);
    // The reclaim annotation may be written after its attempt was interrupted, or by the previous leader.
    for (const pv of isReclaimed(volume) ? pvs.indexed(volumeIdOf(volume) ?? "") : []) {
      if (pvActionOf(pv, names.driver) !== "reclaim") queue.add(pv.metadata.name);
    }
  }
  const retryOutOfSpace = (): void => {
    for (const name of provisioner.outOfSpace) queue.add(name, "routine");
  };

  claims.onChange(followClaim);
  pvs.onChange((now, before) => {
    const pv = now ?? before;
    if (!pv?.spec) return;
    queue.add(pv.metadata.name);
    const wasDue = before && pvActionOf(before, names.driver) === "reclaim";
    if (now && wasDue && pvActionOf(now, names.driver) !== "reclaim") interrupt(now.metadata.name);
  });
  storageClasses.onChange((now) => {
    if (now?.provisioner === names.driver) for (const claim of claims.list()) followClaim(claim);
  });
  volumes.objects.onChange((now, before) => {
    if (before && saysErasing(before.status?.message)) queue.add(before.metadata.name);
    if (now) followVolume(now);
    else if (before && volumeIdOf(before)) retryOutOfSpace();
  }, signal);
  volumes.nodes.onChange((now, before) => {
    if (now?.metadata.annotations?.[names.report] !== before?.metadata.annotations?.[names.report]) retryOutOfSpace();
  }, signal);
  volumes.capacity.pods.onChange(retryOutOfSpace, signal);

  for (const claim of claims.list()) followClaim(claim);
  for (const volume of volumes.objects.list()) followVolume(volume);
  for (const { spec, metadata } of pvs.list()) if (spec) queue.add(metadata.name, "routine");
  await queue.run(signal);
}
