/** A node's volumes, whether they are LVs, files, or kept by an lvmd. Failures are `StorageError`s. */

import type { ClassUsage } from "../../api/storage-report.ts";

export type Volume = {
  /** Passes `isVolumeId`, and is unique across the classes of a node. */
  id: string;
  deviceClass: string;
  sizeBytes: number;
  /** What it takes in its thin pool or directory, where that is known. */
  usedBytes?: number | undefined;
  /** A snapshot. */
  readOnly: boolean;
  /** Why the volume is unhealthy: a lost disk, a degraded RAID, a full pool. */
  problem?: string | undefined;
  /** RFC 3339, where it is known. */
  createdAt?: string | undefined;
  /** Its creation or expansion is not complete. It gets no device until `create` or `grow` has been called again. */
  unfinished?: boolean | undefined;
  /** What `setRecord` has put beside it. */
  record?: string | undefined;
  /** What LVM says of it. */
  lv?: { attr: string; path: string; major: number; minor: number; isActive: boolean } | undefined;
};

export type ClassStatus = {
  name: string;
  type: "thick" | "thin" | "file";
  isDefault: boolean;
  /** The volume group or directory. The class's name where an lvmd hides that. */
  location: string;
  /** Whether `volumes` is complete. False while the group, pool or directory is missing or cannot be read. */
  readable: boolean;
  /** Why the class takes no new volume, with the remedy. */
  problem?: string | undefined;
  /** The largest volume that `create` would make: after the spare, overprovisioning, RAID and real fullness. */
  availableBytes: number;
  /** Of the group or directory. The spare is taken off `groupFreeBytes`, except for a thin class. */
  groupSizeBytes: number;
  groupFreeBytes: number;
  pool?: { sizeBytes: number; dataPercent: number; metadataPercent: number } | undefined;
  usage?: ClassUsage | undefined;
  /** Only those whose names pass `isVolumeId`. Read at the same moment as `availableBytes`. */
  volumes: Volume[];
};

export type StorageStatus = {
  /** Why nothing works, with the remedy: the configuration is invalid, or the way of running LVM fails. */
  problem?: string | undefined;
  classes: ClassStatus[];
};

export type NewVolume = {
  id: string;
  /** Empty for the default class. */
  deviceClass: string;
  optionClass?: string | undefined;
  sizeBytes: number;
  /** Makes a snapshot (`readOnly`) or a writable copy of this volume. */
  source?: { id: string; readOnly: boolean } | undefined;
} & Usage;

export type Usage = {
  /** A file system shows only what was written to it. For any other volume, new space is erased first. */
  isFilesystem?: boolean | undefined;
};

export type Growth = Usage & {
  /** This much of the volume may hold its user's data, and is never erased. */
  keptBytes?: number | undefined;
};

export type VolumeManager = {
  /**
   * The last known state, at no cost. It shows an action's result by the time that the action resolves, and never
   * shows an action in flight as space that is gone without its volume.
   */
  status(): StorageStatus;
  /** Reads the disks again. It never rejects: trouble is in the status. */
  refresh(): Promise<StorageStatus>;
  /** Called after each action and each refresh. */
  onChange(listener: () => void): void;
  /** Refreshes now and then, so that outside changes and a filling pool are noticed, until `signal` aborts. */
  run(signal: AbortSignal): Promise<void>;

  /** Looks in every class, and reads the disks again before it says no. */
  find(id: string): Promise<Volume | undefined>;
  /**
   * Idempotent: it finishes a half-made volume of this id. Without room the code is `resourceExhausted`. This and
   * `grow` throw `StillErasing` after a few seconds of erasing, and go on when they are called again.
   */
  create(volume: NewVolume): Promise<Volume>;
  /** Idempotent, and never shrinks. */
  grow(id: string, sizeBytes: number, growth?: Growth): Promise<Volume>;
  /**
   * Destroys the data, half-made remains included, unless the volume is in use. False if a fresh look finds it in no
   * readable class; the caller judges from `status()` whether that proves that it is gone.
   */
  remove(id: string): Promise<boolean>;
  /** Keeps a text beside the volume's data, on the same disks. TopoLVM's lvmd keeps none. Calls no listener. */
  setRecord(id: string, record: string): Promise<void>;
  /** The path of the block device, which is activated or attached first if need be, as after a reboot. */
  device(id: string): Promise<string>;
};
