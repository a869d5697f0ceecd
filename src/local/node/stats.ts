import { lstat, statfs } from "node:fs/promises";
import { VolumeUsage_Unit as Unit } from "../../csi/csi.generated.ts";
import { messageOf } from "../../runtime/errors.ts";
import { filesystemOf } from "../filesystems.ts";
import { deviceBytes, deviceNumber, type Mount } from "../mount-table.ts";

type Usage = { unit: Unit; total: bigint; used?: bigint; available?: bigint };
export type Stats = { usage: Usage[]; problem: string | undefined };

/** Asks only the kernel. Nothing if `mount` is not a volume's. */
export async function statsOf(mount: Mount): Promise<Stats | undefined> {
  if (!filesystemOf(mount.type)) {
    const number = await deviceNumber(mount.path);
    if (!number) return undefined;
    const bytes = await deviceBytes(number).catch(() => 0);
    const problem = bytes === 0 ? "the block device is gone" : undefined;
    return { usage: [{ unit: Unit.BYTES, total: BigInt(bytes) }], problem };
  }
  const { bsize, blocks, bfree, bavail, files, ffree } = await statfs(mount.path, { bigint: true });
  const usage: Usage[] = [
    { unit: Unit.BYTES, total: blocks * bsize, used: (blocks - bfree) * bsize, available: bavail * bsize },
  ];
  // btrfs has no fixed number of inodes.
  if (files > 0n) usage.push({ unit: Unit.INODES, total: files, used: files - ffree, available: ffree });
  return { usage, problem: await problemOf(mount) };
}

async function problemOf({ path, frozen, readOnly }: Mount): Promise<string | undefined> {
  const remedy = "see dmesg on the node, mend the cause and restart the pod";
  if (frozen && !readOnly) return `the file system has turned read-only; ${remedy}`;
  // XFS shuts down instead, and then fails even this.
  return lstat(path).then(
    () => undefined,
    (error: unknown) => `the file system has failed (${messageOf(error)}); ${remedy}`,
  );
}
