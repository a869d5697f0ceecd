import { existsSync } from "node:fs";
import { readdir, readFile } from "node:fs/promises";
import { join } from "node:path";
import { Status } from "../../csi/status.ts";
import { StorageError } from "../errors.ts";
import type { Device } from "./format.ts";

/**
 * A clone has the UUID of its source. Linux 6.7 learnt to tell such twins apart; older kernels refuse the second
 * with a message that explains nothing, or take it for another path to the first.
 */
export async function refuseBtrfsTwin(device: Device, uuid: string, sysfs = "/sys/fs/btrfs"): Promise<void> {
  const members = join(sysfs, uuid, "devices");
  if (existsSync(join(sysfs, "features", "temp_fsid")) || !existsSync(members)) return;
  const names = await readdir(members);
  const numbers = await Promise.all(names.map((name) => readFile(join(members, name, "dev"), "utf8")));
  if (numbers.some((number) => number.trim() === device.number)) return;
  throw new StorageError(
    Status.failedPrecondition,
    `${device.path} has the same btrfs UUID as ${names.join(", ")}, which is mounted, and this kernel cannot mount ` +
      `both; use Linux 6.7 or later, stop the other pod, or run \`btrfstune -m ${device.path}\` on the node`,
  );
}
