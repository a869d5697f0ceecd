/** Copies the record of each LogicalVolume to the disk. It removes none: on a new cluster, they are all that is left. */

import { isReclaimed, type LogicalVolume, VOLUME_ANNOTATION, volumeIdOf } from "../../api/logical-volume.ts";
import { type Next, WorkQueue } from "../../kube/queue.ts";
import { messageOf } from "../../runtime/errors.ts";
import type { Logger } from "../../runtime/log.ts";
import type { VolumeManager } from "../devices/manager.ts";

type Options = { manager: VolumeManager; log: Logger; own: () => readonly LogicalVolume[] };

/** `update` is for any change of the objects or the disks. The manager's regular refresh thus retries a failure. */
export function keepRecords({ manager, log, own }: Options): {
  update(): void;
  run(signal: AbortSignal): Promise<void>;
} {
  let problem: string | undefined;

  // One at a time, so that a burst of claims gets its volumes first.
  async function work(): Promise<Next> {
    const wanted = new Map(
      own().flatMap((object) => {
        const record = object.metadata.annotations?.[VOLUME_ANNOTATION.record];
        return record && !isReclaimed(object) ? [[volumeIdOf(object), record] as const] : [];
      }),
    );
    const before = problem;
    problem = undefined;
    for (const { id, record } of manager.status().classes.flatMap(({ volumes }) => volumes)) {
      const text = wanted.get(id);
      if (!text || text === record) continue;
      await manager.setRecord(id, text).catch((error: unknown) => (problem ??= `${id}: ${messageOf(error)}`));
    }
    if (problem && problem !== before) log.warn({ error: problem }, "cannot write the record that `zea recover` needs");
    return "onChange";
  }

  const queue = new WorkQueue({ work, onError: (_, error) => log.warn(messageOf(error)) });
  return { update: () => queue.add("records"), run: (signal) => queue.run(signal) };
}
