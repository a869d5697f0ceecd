/** What differs between the file systems. */
import { open } from "node:fs/promises";

export type Filesystem = {
  type: string;
  /** Arguments of `mkfs.TYPE`. None forces it, so that its own check for signatures is a second guard. */
  mkfs: string[];
  mountOptions: string[];
  /** Lets a snapshot that was taken in use mount from a device that cannot be written. */
  noReplay: string;
  grow(device: string, mountPath: string): [program: string, args: string[]];
  /** The size that the superblock records, given the result of `readHead`. */
  bytes(head: Buffer): number;
};

const EXT_SUPERBLOCK = 1024;
const EXT_64BIT = 0x80;
const BTRFS_SUPERBLOCK = 65_536;

const ext = (type: string): Filesystem => ({
  type,
  mkfs: ["-q", "-m0"],
  mountOptions: [],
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
  mkfs: ["-q"],
  // A clone has the UUID of its source.
  mountOptions: ["nouuid"],
  noReplay: "norecovery",
  grow: (_, mountPath) => ["xfs_growfs", ["-d", mountPath]],
  bytes: (head) => head.readUInt32BE(4) * Number(head.readBigUInt64BE(8)),
};

export const BTRFS: Filesystem = {
  type: "btrfs",
  mkfs: ["-q"],
  mountOptions: [],
  noReplay: "rescue=nologreplay",
  grow: (_, mountPath) => ["btrfs", ["filesystem", "resize", "max", mountPath]],
  bytes: (head) => Number(head.readBigUInt64LE(BTRFS_SUPERBLOCK + 0x70)),
};

export function filesystemOf(type: string | undefined): Filesystem | undefined {
  return [EXT4, XFS, BTRFS, ext("ext3")].find((each) => each.type === type);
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
