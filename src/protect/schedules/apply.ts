import { isDeepStrictEqual } from "node:util";
import type { ScheduleStatus, VolumeSchedule } from "../../api/schedule.ts";
import { SNAPSHOTS, type VolumeSnapshot } from "../../cluster/kinds.ts";
import { hasStatus } from "../../kube/errors.ts";
import type { Informer } from "../../kube/informer.ts";
import { conditionOf } from "../../kube/model/conditions.ts";
import type { Named } from "../../kube/model/object.ts";
import type { Stored } from "../../kube/resources.ts";
import { mapAtOnce } from "../../runtime/at-once.ts";
import type { Context } from "../context.ts";
import type { Obstacle } from "../obstacles.ts";
import type { Take } from "../take.ts";
import type { BackupPlan } from "./backups.ts";
import type { Plan } from "./plan.ts";
import { snapshotFor } from "./snapshots.ts";

const AT_ONCE = 8;

/** Gives the refusals, by claim. */
export async function takeSnapshots(take: Take, schedule: VolumeSchedule, plan: Plan): Promise<Map<string, Obstacle>> {
  const refusals = new Map<string, Obstacle>();
  const runTime = schedule.status?.lastScheduleTime ?? "";
  await mapAtOnce(plan.take, AT_ONCE, async ({ claim, ...way }) => {
    const obstacle = await take(snapshotFor(schedule, claim, way.snapshotClass.metadata.name, runTime), way);
    if (obstacle) refusals.set(claim.metadata.name, obstacle);
  });
  return refusals;
}

export async function removeSnapshots(context: Context, expired: readonly Stored<VolumeSnapshot>[]): Promise<void> {
  const { client, log, signal, schedules, snapshots, claims, backups, restores } = context;
  // A cache that is behind may count a snapshot that is gone, or miss a restore or a new `keep`.
  if ([schedules, snapshots, claims, backups, restores].some(({ problem }) => problem)) return;
  await mapAtOnce(expired, AT_ONCE, async ({ metadata: { name, namespace, uid, resourceVersion } }) => {
    try {
      // The version makes sure that its label has not just been taken off, to keep it.
      if (await client.delete(SNAPSHOTS, { name, namespace }, { uid, resourceVersion, signal }))
        log.info({ namespace, name }, "deleted an expired snapshot");
    } catch (error) {
      if (!hasStatus(error, 409)) throw error;
    }
  });
}

/** Fails with 409 if the schedule has changed since it was read. */
export async function writeStatus(
  context: Context,
  schedule: Stored<VolumeSchedule>,
  status: ScheduleStatus,
): Promise<void> {
  const { client, schedules, events, signal } = context;
  if (isDeepStrictEqual(schedule.status, JSON.parse(JSON.stringify(status)))) return;
  const written = await client.replace({ ...schedule, status }, { subresource: "status", signal });
  schedules.note(written);
  const ready = conditionOf(written, "Ready", "False");
  if (ready && status.phase === "Failed" && schedule.status?.phase === "Running")
    events.record(schedule, { type: "Warning", reason: ready.reason, message: ready.message }, signal);
}

export async function applyBackups(context: Context, { create, forget, remove }: BackupPlan): Promise<void> {
  const { client, signal, schedules, backups, restores } = context;
  if ([schedules, backups, restores].some(({ problem }) => problem)) return;
  const cacheOf = ({ kind }: Named) => (kind === backups.resource.kind ? backups : restores) as Informer<unknown>;
  await mapAtOnce(create, AT_ONCE, async (object) => cacheOf(object).note(await client.create(object, { signal })));
  await mapAtOnce(forget, AT_ONCE, async ({ metadata: { name, namespace, resourceVersion } }) => {
    // The version makes sure that its label has not just been taken off, to keep it.
    const patch = { metadata: { resourceVersion }, spec: { forget: true } };
    backups.note(await client.patch(backups.resource, { name, namespace }, "merge", patch, { signal }));
  });
  await mapAtOnce(remove, AT_ONCE, (object) => {
    const { name, namespace, uid, resourceVersion } = object.metadata;
    return client.delete(cacheOf(object).resource, { name, namespace }, { uid, resourceVersion, signal });
  });
}
