/** What differs between the file systems. */
import { open } from "node:fs/promises";
import { NEWER_EXT4_FEATURE, NEWER_XFS_FEATURES } from "../api/oldest-kernel.ts";

export type Filesystem = {
  type: string;
  /** Arguments of `mkfs.TYPE`. None forces it, so that its own check for signatures is a second guard. */
  mkfs: string[];
  /** A volume's own options come after these, and win. */
  mountOptions: string[];
  /** What an administrator runs on a damaged device. */
  repairCommand: string;
  /** Lets a snapshot that was taken in use mount from a device that cannot be written. */
  noReplay: string;
  grow(device: string, mountPath: string): [program: string, args: string[]];
  /** The size that the superblock records, given the result of `readHead`. */
  bytes(head: Buffer): number;
};

const EXT_SUPERBLOCK = 1024;
const EXT_64BIT = 0x80;
const EXT_NEEDS_RECOVERY = 0x4;
const EXT_STATE = { valid: 0x1, errors: 0x2 };
const BTRFS_SUPERBLOCK = 65_536;

const ext = (type: string): Filesystem => ({
  type,
  mkfs: ["-q", "-m0", "-O", `^${NEWER_EXT4_FEATURE}`],
  // Left to itself, it goes on writing to what it knows is damaged.
  mountOptions: ["errors=remount-ro"],
  repairCommand: "e2fsck -f",
  noReplay: "noload",
  grow: (device) => ["resize2fs", [device]],
  bytes(head) {
    const field = (offset: number): number => head.readUInt32LE(EXT_SUPERBLOCK + offset);
    const [low, blockShift, features, high] = [field(0x4), field(0x18), field(0x60), field(0x150)];
    return (low + (features & EXT_64BIT ? high * 2 ** 32 : 0)) * 1024 * 2 ** blockShift;
  },
});

export const EXT4: Filesystem = ext("ext4");

export const XFS: Filesystem = {
  type: "xfs",
  mkfs: ["-q", ...NEWER_XFS_FEATURES.flatMap(([flag, feature]) => [flag, `${feature}=0`])],
  // A clone has the UUID of its source.
  mountOptions: ["nouuid"],
  repairCommand: "xfs_repair",
  noReplay: "norecovery",
  grow: (_, mountPath) => ["xfs_growfs", ["-d", mountPath]],
  bytes: (head) => head.readUInt32BE(4) * Number(head.readBigUInt64BE(8)),
};

export const BTRFS: Filesystem = {
  type: "btrfs",
  mkfs: ["-q"],
  mountOptions: [],
  repairCommand: "btrfs check",
  noReplay: "rescue=nologreplay",
  grow: (_, mountPath) => ["btrfs", ["filesystem", "resize", "max", mountPath]],
  bytes: (head) => Number(head.readBigUInt64LE(BTRFS_SUPERBLOCK + 0x70)),
};

export function filesystemOf(type: string | undefined): Filesystem | undefined {
  return [EXT4, XFS, BTRFS, ext("ext3")].find((each) => each.type === type);
}

export const isExt = (type: string): boolean => type === "ext4" || type === "ext3";

/** Of an ext file system that is not mounted, given the result of `readHead`. */
export function extStateOf(head: Buffer): "clean" | "not unmounted" | "errors" {
  const superblock = head.subarray(EXT_SUPERBLOCK);
  const [state, errorCount] = [superblock.readUInt16LE(0x3a), superblock.readUInt32LE(0x194)];
  if (state & EXT_STATE.errors || errorCount > 0) return "errors";
  return state & EXT_STATE.valid && !(superblock.readUInt32LE(0x60) & EXT_NEEDS_RECOVERY) ? "clean" : "not unmounted";
}

/** mkfs.xfs writes its superblock first, with this flag, and clears the flag last. The others write theirs last. */
export function isUnfinishedXfs(head: Buffer): boolean {
  return head.toString("latin1", 0, 4) === "XFSB" && head[126] !== 0;
}

/** The start of a device, far enough to hold each of the superblocks. */
export function readHead(device: string): Promise<Buffer> {
  return readAt(device, 0, BTRFS_SUPERBLOCK + 4096);
}

export async function readAt(device: string, position: number, length: number): Promise<Buffer> {
  const file = await open(device, "r");
  try {
    const { buffer, bytesRead } = await file.read(Buffer.alloc(length), 0, length, position);
    if (bytesRead < length) throw new Error(`${device} gave ${bytesRead} of ${length} bytes at offset ${position}`);
    return buffer;
  } finally {
    await file.close();
  }
}
