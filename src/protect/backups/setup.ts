import { backupKind, restoreKind, targetKind } from "../../api/volume-backups.ts";
import { hasStatus } from "../../kube/errors.ts";
import type { Informer } from "../../kube/informer.ts";
import type { Named } from "../../kube/model/object.ts";
import { type Next, WorkQueue } from "../../kube/queue.ts";
import type { Stored } from "../../kube/resources.ts";
import { messageOf } from "../../runtime/errors.ts";
import type { Context } from "../context.ts";
import { poolChecker } from "../take.ts";
import { advanceBackup, backupHasWork } from "./backups.ts";
import { isScratchOf, Movers, setPolicy } from "./movers.ts";
import { advanceRestore, restoreHasWork, restoreWantedBy } from "./restores.ts";
import { advanceTarget, planTarget } from "./targets.ts";
import { type Owner, ownerKey, ownerOf, type WorkRecord } from "./work.ts";

const CONCURRENCY = 8;
/** While a mover works, for its progress. */
const POLL: Next = { afterMs: 3_000 };
const VOLUME = "PersistentVolume";

/** Carries out BackupTargets, VolumeBackups and VolumeRestores. A key is `KIND/NAMESPACE/NAME`. */
export async function runBackups(context: Context): Promise<void> {
  const { targets, stores, backups, restores, snapshots, claims, pvs, storageClasses, clock, log, signal } = context;
  const movers = new Movers(context);
  const checkPool = poolChecker(context);
  await movers.synced();

  /** Cleans up after work whose owner is gone or needs it no more. `step` gets the work that is under way. */
  async function reconcileOwner<T>(
    cache: Informer<T>,
    owner: Omit<Owner, "uid">,
    hasWork: (object: Stored<T>) => boolean,
    step: (object: Stored<T>, work: WorkRecord | undefined) => Promise<Next> | Promise<void>,
  ): Promise<Next> {
    const object = cache.get(owner.name, owner.namespace);
    const active = object && !object.metadata.deletionTimestamp && hasWork(object) ? object : undefined;
    const all = movers.of(owner);
    const own = all.find((work) => work.owner.uid === active?.metadata.uid);
    for (const work of all) if (work !== own || work.ended) await movers.end(work);
    const next = active && !own?.ended ? await step(active, own) : undefined;
    return movers.of(owner).length > 0 ? POLL : (next ?? "onChange");
  }

  async function reconcile(key: string): Promise<Next> {
    const [kind = "", namespace = "", name = ""] = key.split("/");
    const owner = { kind, namespace, name };
    if (kind === backupKind.kind)
      return reconcileOwner(backups, owner, backupHasWork, (backup, work) =>
        advanceBackup(context, movers, backup, work),
      );
    if (kind === restoreKind.kind)
      return reconcileOwner(restores, owner, restoreHasWork, (one, work) =>
        advanceRestore(context, movers, checkPool, one, work),
      );
    if (kind === targetKind.kind) {
      return reconcileOwner(
        targets,
        owner,
        () => true,
        async (target, work) => {
          if (!work) return planTarget(context, movers, target);
          if (await advanceTarget(context, movers, target, work)) await movers.end(work);
          return "onChange";
        },
      );
    }
    // A scratch volume of a class that retains would otherwise outlive its claim.
    const volume = pvs.get(name);
    if (volume && isScratchOf(volume, context.namespace) && volume.spec?.persistentVolumeReclaimPolicy !== "Delete")
      await setPolicy(context, volume, "Delete");
    return "onChange";
  }

  const onError = (key: string, error: unknown): void => {
    if (!hasStatus(error, 404, 409)) log.warn({ key, error: messageOf(error) }, "failed; trying again");
  };
  const queue = new WorkQueue({ work: reconcile, onError, concurrency: CONCURRENCY, clock });
  const add = (object: Named | undefined): void => object && queue.add(ownerKey(ownerOf(object)));
  /** The oldest first, which gives them their turns in that order. */
  const addUnfinished = (namespace?: string): void => {
    const within = <T>(cache: Informer<T>): Stored<T>[] => (namespace ? cache.indexed(namespace) : cache.list());
    const all = [...within(restores).filter(restoreHasWork), ...within(backups).filter(backupHasWork)];
    const createdAt = ({ metadata }: Named): number => Date.parse(metadata.creationTimestamp ?? "");
    for (const object of [...within(targets), ...all.sort((a, b) => createdAt(a) - createdAt(b))]) add(object);
  };
  const addVolume = (volume: Parameters<typeof isScratchOf>[0] | undefined): void => {
    if (volume && isScratchOf(volume, context.namespace)) queue.add(`${VOLUME}//${volume.metadata.name}`);
  };

  for (const cache of [targets, backups, restores] as Informer<unknown>[]) {
    cache.onChange((current, previous) => add(current ?? previous));
  }
  for (const cache of [targets, snapshots] as Informer<unknown>[]) {
    cache.onChange((current, previous) => addUnfinished((current ?? previous)?.metadata.namespace));
  }
  backups.onChange((current, previous) => {
    const concernsOthers =
      current?.status?.phase !== previous?.status?.phase || current?.spec.forget !== previous?.spec.forget;
    if (concernsOthers) addUnfinished((current ?? previous)?.metadata.namespace);
  });
  restores.onChange((current, previous) => !current && addUnfinished(previous?.metadata.namespace));
  claims.onChange((...sides) => {
    for (const wanted of sides.map((claim) => claim && restoreWantedBy(claim)))
      if (wanted) add(restores.get(wanted.name, wanted.namespace));
  });
  for (const cache of [stores, storageClasses]) cache.onChange(() => addUnfinished());
  pvs.onChange((current, previous) => {
    addVolume(current);
    const work = [current, previous].map((volume) => volume && isScratchOf(volume, context.namespace)).find(Boolean);
    for (const { name, owner } of work ? movers.all() : []) if (name === work) queue.add(ownerKey(owner));
  });
  movers.watch((owner) => queue.add(ownerKey(owner)), addUnfinished);

  for (const { owner } of movers.all()) queue.add(ownerKey(owner));
  addUnfinished();
  pvs.list().forEach(addVolume);
  return queue.run(signal);
}
