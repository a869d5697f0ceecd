import { homeOf } from "../../api/local-names.ts";
import { bytesOf, volumeIdOf } from "../../api/logical-volume.ts";
import { Status } from "../../csi/status.ts";
import { StorageError } from "../errors.ts";
import type { Context } from "./context.ts";
import { ANNOTATION } from "./keys.ts";
import type { Pv } from "./objects.ts";
import type { StoredVolume } from "./volumes.ts";

export const handleOf = (pv: Pv): string => pv.spec?.csi?.volumeHandle ?? "";

export function cachedVolumeOf({ volumes }: Context, pv: Pv): StoredVolume | undefined {
  const matches = (volume: StoredVolume): boolean => volumeIdOf(volume) === handleOf(pv);
  const namesake = volumes.objects.get(pv.metadata.name);
  if (namesake && matches(namesake)) return namesake;
  return volumes.objects.indexed(homeOf(pv) ?? "").find(matches);
}

/** The LogicalVolume of a PersistentVolume, made again if it has been lost. */
export async function volumeOf(
  { volumes, names, client }: Context,
  pv: Pv,
  signal: AbortSignal,
): Promise<StoredVolume> {
  const [id, node, call] = [handleOf(pv), homeOf(pv), { client, signal }];
  const { name, annotations } = pv.metadata;
  const deviceClass = annotations?.[ANNOTATION.deviceClass];
  const volume = node
    ? await volumes.recover({ id, name, node, deviceClass, sizeBytes: bytesOf(pv.spec?.capacity?.storage) }, call)
    : await volumes.find(id, call);
  if (volume) return volume;
  const message = `no LogicalVolume has the id ${id}, and ${name} has no node affinity on ${names.topology} to find it by`;
  throw new StorageError(Status.notFound, message);
}
