import { Status } from "../../csi/status.ts";
import { StorageError } from "../errors.ts";
import type { ClassStatus, Growth, NewVolume, StorageStatus, Volume } from "./manager.ts";

/**
 * One place that keeps volumes: a volume group, a directory or an lvmd. The manager has checked ids and sizes, and
 * runs one action at a time on each volume. An action's result is in `status` by the time that it resolves.
 */
export type Store = {
  /** `problem` is set when the way to the store fails, and not when only its group or directory is missing. */
  status(): StorageStatus;
  /** Never rejects. */
  read(): Promise<void>;
  create(volume: NewVolume, deviceClass: string): Promise<void>;
  grow(id: string, sizeBytes: number, growth: Growth): Promise<void>;
  /** False if a fresh look does not find it, or is not possible. */
  remove(id: string): Promise<boolean>;
  device(id: string): Promise<string>;
  setRecord?(id: string, record: string): Promise<void>;
};

export const NOT_READ_YET = "the storage has not been read yet";

export function unreadable(
  { name, type, isDefault, location }: Pick<ClassStatus, "name" | "type" | "isDefault" | "location">,
  problem: string,
): ClassStatus {
  const nothing = { availableBytes: 0, groupSizeBytes: 0, groupFreeBytes: 0, volumes: [] };
  return { name, type, isDefault, location, readable: false, problem, ...nothing };
}

export function volumeIn({ classes }: StorageStatus, id: string): Volume | undefined {
  for (const { volumes } of classes) {
    const found = volumes.find((volume) => volume.id === id);
    if (found) return found;
  }
  return undefined;
}

export function roundUp(bytes: number, step: number): number {
  return Math.ceil(bytes / step) * step;
}

export function roundDown(bytes: number, step: number): number {
  return Math.max(Math.floor(bytes / step), 0) * step;
}

function sizeText(bytes: number): string {
  const [unit, name] = bytes >= 2 ** 30 ? [2 ** 30, "GiB"] : [2 ** 20, "MiB"];
  return `${Number((bytes / unit).toFixed(2))} ${name}`;
}

/** The code makes the scheduler try another node. */
export function takesNothing(deviceClass: string, why: string): StorageError {
  return new StorageError(Status.resourceExhausted, `device class ${deviceClass} has no room: ${why}`);
}

export function checkRoom(deviceClass: string, neededBytes: number, freeBytes: number, spareBytes = 0): void {
  if (neededBytes <= freeBytes) return;
  const spare = spareBytes > 0 ? ` beyond the spare of ${sizeText(spareBytes)}` : "";
  const sizes = `${sizeText(neededBytes)} is needed and ${sizeText(Math.max(freeBytes, 0))} is free${spare}`;
  throw takesNothing(deviceClass, `${sizes}; delete volumes or add space`);
}

export function checkCopySize(sizeBytes: number, sourceBytes: number): void {
  if (sizeBytes >= sourceBytes) return;
  const message = `a copy cannot be smaller than its source; ask for ${sourceBytes} bytes or more`;
  throw new StorageError(Status.outOfRange, message);
}

export function noVolume(id: string): StorageError {
  return new StorageError(Status.notFound, `volume ${id} is not on this node`);
}

export function inUse(id: string): StorageError {
  return new StorageError(Status.failedPrecondition, `volume ${id} is in use; stop what has it mounted or open`);
}
