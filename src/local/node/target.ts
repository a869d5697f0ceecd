/** The path that the kubelet names for a volume. Nothing here ever removes what is below one. */

import { lstat, mkdir, realpath, rmdir, unlink, writeFile } from "node:fs/promises";
import { basename, dirname, join, resolve } from "node:path";
import { Status } from "../../csi/status.ts";
import { StorageError } from "../errors.ts";
import { mountAt } from "../mount-table.ts";
import { must, type Tools } from "./tools.ts";

const unless =
  (...codes: string[]) =>
  (error: NodeJS.ErrnoException): undefined => {
    if (!codes.includes(error.code ?? "")) throw error;
    return undefined;
  };

/** As the mount table spells it. The last part is not looked at, because a failed file system may be mounted there. */
export async function canonical(target: string): Promise<string> {
  const path = resolve(target);
  const parent = await realpath(dirname(path)).catch(unless("ENOENT", "ENOTDIR"));
  return parent ? join(parent, basename(path)) : path;
}

export async function makeTarget(path: string, kind: "directory" | "file"): Promise<void> {
  await mkdir(dirname(path), { recursive: true, mode: 0o750 });
  const making = kind === "file" ? writeFile(path, "", { flag: "wx", mode: 0o640 }) : mkdir(path, { mode: 0o750 });
  await making.catch(unless("EEXIST"));
  const found = await lstat(path);
  // Early TopoLVM put a device node there.
  if (kind === "directory" ? found.isDirectory() : found.isFile() || found.isBlockDevice()) return;
  throw new StorageError(Status.failedPrecondition, `${path} exists and is not a ${kind}; move it away`);
}

/** Unmounts and removes `path`, and tells whether anything was mounted. */
export async function clearTarget(tools: Tools, path: string): Promise<boolean> {
  let mounts = 0;
  // TopoLVM may have stacked several.
  for (; await mountAt(path); mounts++) await must(tools, "umount", ["--no-canonicalize", path]);
  const found = await lstat(path).catch(unless("ENOENT", "ENOTDIR"));
  const occupied = new StorageError(
    Status.failedPrecondition,
    `${path} is unmounted but holds data that is not on the volume; look at it on the node, and move it away`,
  );
  if (found?.isDirectory()) {
    await rmdir(path).catch((error: NodeJS.ErrnoException) => {
      throw error.code === "ENOTEMPTY" ? occupied : error;
    });
  } else if (found) {
    if (found.isFile() && found.size > 0) throw occupied;
    await unlink(path);
  }
  return mounts > 0;
}
