/**
 * Remembers where the disk of each file class is mounted. If it fails to mount, its mount point is an empty directory:
 * every volume would seem gone, and new ones would land on the disk beneath and vanish at the next mount.
 */

import { mkdir, readFile, realpath, writeFile } from "node:fs/promises";
import { basename, dirname, join, relative } from "node:path";
import type { FileClass } from "../../../api/lvmd/config.ts";
import { isRecord } from "../../../kube/model/object.ts";
import { messageOf } from "../../../runtime/errors.ts";
import type { Logger } from "../../../runtime/log.ts";
import { type Mount, mountAbove } from "../../mount-table.ts";

/**
 * Where the host has mounted the file system of `directory`. In a container the directory is a mount of its own, so
 * this goes by the part of the file system that the mount shows. Device numbers would change with a reboot.
 */
export function hostMountPointOf(directory: string, { root, path }: Pick<Mount, "root" | "path">): string {
  let [outer, inner] = [directory, join(root, relative(path, directory))];
  while (outer !== "/" && basename(outer) === basename(inner)) [outer, inner] = [dirname(outer), dirname(inner)];
  return outer;
}

export class DiskRecords {
  readonly #directory: string;
  readonly #log: Logger;
  #hasWarned = false;

  constructor(stateDirectory: string, log: Logger) {
    this.#directory = join(stateDirectory, "file-classes");
    this.#log = log;
  }

  /** Why an empty directory is not the class's own, with the remedy. One that has volumes was moved on purpose. */
  async check({ name, directory }: FileClass, isEmpty: boolean): Promise<string | undefined> {
    const path = await realpath(directory);
    const mount = await mountAbove(path);
    if (!mount) return undefined;
    const file = join(this.#directory, `${name}.json`);
    const [now, before] = [hostMountPointOf(path, mount), await recordedIn(file, directory)];
    if (now === before) return undefined;
    if (isEmpty && before.startsWith(join(now, "/"))) {
      return `the disk of ${directory} is no longer mounted at ${before}; mount it, or if it is gone for good delete ${file} on the node`;
    }
    try {
      await mkdir(this.#directory, { recursive: true });
      await writeFile(file, JSON.stringify({ version: 1, directory, mountPoint: now }), { flush: true });
    } catch (error) {
      if (!this.#hasWarned)
        this.#log.warn(`cannot note where the disk of ${directory} is mounted: ${messageOf(error)}`);
      this.#hasWarned = true;
    }
    return undefined;
  }
}

async function recordedIn(file: string, directory: string): Promise<string> {
  const record: unknown = await readFile(file, "utf8")
    .then(JSON.parse)
    .catch(() => undefined);
  return isRecord(record) && record.version === 1 && record.directory === directory ? String(record.mountPoint) : "/";
}
