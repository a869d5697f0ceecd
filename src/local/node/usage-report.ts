import { type LogicalVolume, volumeIdOf } from "../../api/logical-volume.ts";
import { hasMoved, type MeasuredUsage, USAGE_ANNOTATION, usageOf, usageText } from "../../api/usage.ts";
import type { KubeClient } from "../../kube/client.ts";
import { hasStatus } from "../../kube/errors.ts";
import type { Informer } from "../../kube/informer.ts";
import { sleep, systemClock } from "../../runtime/clock.ts";
import { messageOf } from "../../runtime/errors.ts";
import type { Logger } from "../../runtime/log.ts";
import type { Volume, VolumeManager } from "../devices/manager.ts";

type Options = {
  client: KubeClient;
  nodeName: string;
  manager: Pick<VolumeManager, "status">;
  objects: Informer<LogicalVolume>;
  /** By volume id, what `df` said when the kubelet last asked. */
  fileSystemBytes?: Map<string, number>;
  log: Logger;
};

const EVERY_MS = 30_000;

/** What to write, if anything. A figure that cannot be measured now, as of a volume that is not mounted, stands. */
export function usageChange(
  object: LogicalVolume,
  volume: Volume,
  inFiles: number | undefined,
): MeasuredUsage | undefined {
  const shown = usageOf(object);
  const now = { usedBytes: volume.usedBytes ?? shown?.usedBytes, fileSystemBytes: inFiles ?? shown?.fileSystemBytes };
  const isNews =
    !shown ||
    hasMoved(shown.usedBytes ?? 0, now.usedBytes ?? 0, volume.sizeBytes) ||
    hasMoved(shown.fileSystemBytes, now.fileSystemBytes, volume.sizeBytes);
  return isNews && !volume.readOnly ? now : undefined;
}

/** Keeps each volume's use on its LogicalVolume, in steps. It runs no command, and never rejects. */
export async function publishUsage(options: Options, signal: AbortSignal): Promise<void> {
  const { client, nodeName, manager, objects, fileSystemBytes = new Map<string, number>(), log } = options;
  const pause = (): Promise<void> => sleep(systemClock, EVERY_MS, signal);
  for (await pause(); !signal.aborted; await pause()) {
    const volumes = new Map(manager.status().classes.flatMap((entry) => entry.volumes.map((one) => [one.id, one])));
    for (const id of fileSystemBytes.keys()) if (!volumes.has(id)) fileSystemBytes.delete(id);
    for (const object of objects.indexed(nodeName)) {
      const volume = volumes.get(volumeIdOf(object) ?? "");
      const usage = volume && usageChange(object, volume, fileSystemBytes.get(volume.id));
      if (!usage) continue;
      const { name, uid } = object.metadata;
      const metadata = { uid, annotations: { [USAGE_ANNOTATION]: usageText(usage) } };
      try {
        objects.note(await client.patch(objects.resource, { name }, "merge", { metadata }, { signal }));
      } catch (error) {
        if (hasStatus(error, 404, 409)) continue;
        if (!signal.aborted) log.warn({ name, error: messageOf(error) }, "cannot report a volume's use");
        break;
      }
    }
  }
}
