import { hasStatus } from "../../kube/errors.ts";
import type { Informer } from "../../kube/informer.ts";
import type { Named } from "../../kube/model/object.ts";
import { type Next, WorkQueue } from "../../kube/queue.ts";
import { messageOf } from "../../runtime/errors.ts";
import { type Context, scheduleKeyOf } from "../context.ts";
import { wayToSnapshot } from "../obstacles.ts";
import { snapshotTaker } from "../take.ts";
import { applyBackups, removeSnapshots, takeSnapshots, writeStatus } from "./apply.ts";
import { registerMetrics } from "./metrics.ts";
import { type Facts, type Plan, planSchedule } from "./plan.ts";

const CONCURRENCY = 8;
const keyOf = ({ metadata }: Named): string => `${metadata.namespace}/${metadata.name}`;

/** Carries out VolumeSchedules. Between runs it writes nothing. */
export function runSchedules(context: Context): Promise<void> {
  const { schedules, snapshots, snapshotClasses, claims, pvs, targets, backups, restores, clock, log, signal } =
    context;
  const take = snapshotTaker(context);

  async function reconcile(key: string): Promise<Next> {
    const [namespace = "", name = ""] = key.split("/");
    const schedule = schedules.get(name, namespace);
    if (!schedule || schedule.metadata.deletionTimestamp) return "onChange";
    const planWith = (refusals: Facts["refusals"]): Plan =>
      planSchedule({
        schedule,
        claims: claims.indexed(namespace),
        snapshots: snapshots.indexed(key),
        wayFor: (claim) => wayToSnapshot(context, claim, schedule.spec.volumeSnapshotClassName),
        refusals,
        copies: {
          backups: backups.indexed(namespace),
          restores: restores.indexed(namespace),
          target: targets.get(schedule.spec.backup?.targetName ?? "", namespace),
        },
        nowMs: clock.date().getTime(),
      });
    let plan = planWith(new Map());
    if (plan.take.length > 0) plan = planWith(await takeSnapshots(take, schedule, plan));
    // Taking may have lasted, and nothing is deleted by a `keep` that has been raised meanwhile.
    if (schedules.get(name, namespace)?.metadata.generation !== schedule.metadata.generation) return "retry";
    await writeStatus(context, schedule, plan.status);
    await removeSnapshots(context, plan.remove);
    if (plan.backups) await applyBackups(context, plan.backups);
    return plan.afterMs === Infinity ? "onChange" : { afterMs: plan.afterMs };
  }

  const onError = (key: string, error: unknown): void => {
    if (!hasStatus(error, 404, 409)) log.warn({ schedule: key, error: messageOf(error) }, "failed; trying again");
  };
  const queue = new WorkQueue({ work: reconcile, onError, concurrency: CONCURRENCY, clock });
  const addAll = (some: Named[]): void => {
    for (const schedule of some) queue.add(keyOf(schedule), "routine");
  };
  const addIn = (namespace = ""): void => addAll(schedules.indexed(namespace));

  schedules.onChange((current) => current && queue.add(keyOf(current)));
  snapshots.onChange((...sides) => {
    for (const key of sides.map((side) => side && scheduleKeyOf(side))) if (key) queue.add(key);
  });
  claims.onChange((current, previous) => addIn((current ?? previous)?.metadata.namespace));
  pvs.onChange((current) => addIn(current?.spec?.claimRef?.namespace));
  for (const cache of [targets, backups, restores] as Informer<unknown>[])
    cache.onChange((current, previous) => addIn((current ?? previous)?.metadata.namespace));
  snapshotClasses.onChange(() => addAll(schedules.list()));
  addAll(schedules.list());
  registerMetrics(context);
  return queue.run(signal);
}
