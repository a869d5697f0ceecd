import { chmod, lstat, mkdir, opendir, readdir, realpath } from "node:fs/promises";
import { join } from "node:path";
import { Status } from "../../csi/status.ts";
import { messageOf } from "../../runtime/errors.ts";
import type { Logger } from "../../runtime/log.ts";
import { StorageError } from "../errors.ts";
import { BTRFS, type Filesystem, filesystemOf, isExt, readHead } from "../filesystems.ts";
import { deviceNumber, isMountOf, type Mount, mountAt, mountsOf } from "../mount-table.ts";
import { refuseBtrfsTwin } from "./btrfs-twin.ts";
import { explainMountFailure, recordedErrors, repair } from "./damage.ts";
import { type Device, ensureFilesystem } from "./format.ts";
import { clearTarget, makeTarget } from "./target.ts";
import { must, type Tools } from "./tools.ts";

export type Publication = {
  id: string;
  device: Device;
  /** A canonical path, as the mount table spells it. */
  target: string;
  readOnly: boolean;
  filesystem: Filesystem | undefined;
  options: string[];
};

/** Puts devices and their file systems at the kubelet's paths. Callers hold the volume's lock. */
export class Mounter {
  readonly #tools: Tools;
  readonly #stateDirectory: string;
  readonly #log: Logger;
  readonly #ungrown = new Map<string, string>();

  constructor(tools: Tools, stateDirectory: string, log: Logger) {
    this.#tools = tools;
    this.#stateDirectory = stateDirectory;
    this.#log = log;
  }

  /** Why the file system of this volume is smaller than its device. */
  growthProblem(id: string): string | undefined {
    return this.#ungrown.get(id);
  }

  /** The errors on record for a mounted file system, or why they cannot be read. */
  damageAt(mount: Mount): Promise<string | undefined> {
    return recordedErrors(this.#tools, mount).catch(
      (error: unknown) => `cannot tell whether the file system has errors: ${messageOf(error)}`,
    );
  }

  /** Clears what a killed process left, which would keep its volume in use. */
  async recover(): Promise<void> {
    const directory = await this.#workbench();
    for (const id of await readdir(directory)) await clearTarget(this.#tools, join(directory, id));
  }

  async publishBlock({ id, device, target, readOnly }: Publication): Promise<void> {
    if (await mountAt(target)) {
      if ((await deviceNumber(target)) === device.number) return;
      throw taken(target, "another volume");
    }
    await makeTarget(target, "file");
    await this.#mount(["--bind", ...(readOnly ? ["--read-only"] : [])], device.path, target);
    this.#log.info({ volume: id, target, readOnly }, "published a block volume");
  }

  async publishFilesystem(publication: Publication): Promise<void> {
    const { id, device, target, options } = publication;
    const sealed = device.readOnly || options.includes("ro");
    const readOnly = publication.readOnly || sealed;
    const present = await mountAt(target);
    if (present) {
      const filesystem = filesystemOf(present.type);
      if (!filesystem || !(await isMountOf(present, device.number))) throw taken(target, "another volume");
      if (present.readOnly !== readOnly) throw taken(target, `this volume, ${readOnly ? "writable" : "read-only"}`);
      // The call that mounted it may have been killed before this step.
      if (!readOnly && !present.frozen) await this.#prepare(publication, filesystem, target);
      return;
    }

    const others = await mountsOf(device.number);
    const frozen = others.some((mount) => mount.frozen);
    if (frozen && !readOnly) {
      throw new StorageError(
        Status.failedPrecondition,
        `its file system is read-only at ${others[0]?.path}, perhaps after an error (see dmesg); stop the pods that use it`,
      );
    }
    const filesystem = await this.#filesystemFor(publication, others);
    const all = [...filesystem.mountOptions, ...options, ...(device.readOnly ? [filesystem.noReplay] : [])];
    // Without --rw, mount quietly falls back to read-only.
    const access = sealed || frozen ? "--read-only" : "--rw";
    const flags = ["--types", filesystem.type, ...(all.length > 0 ? [`--options=${all.join(",")}`] : []), access];

    if (access === "--rw") await this.#ensureSound(publication, filesystem, others[0]);

    await makeTarget(target, "directory");
    try {
      if (readOnly && access === "--rw") await this.#mountReadOnlyView(publication, filesystem, flags);
      else await this.#mount(flags, device.path, target);
    } catch (error) {
      throw explainMountFailure(error, device.path, filesystem);
    }
    if (!readOnly) await this.#prepare(publication, filesystem, target);
    this.#log.info({ volume: id, target, fsType: filesystem.type, readOnly }, "mounted a volume");
  }

  async unpublish(id: string, target: string): Promise<void> {
    if (await clearTarget(this.#tools, target)) this.#log.info({ volume: id, target }, "unmounted a volume");
  }

  /** Makes the file system at `mount` fill its device. */
  async grow(id: string, device: Device, filesystem: Filesystem, mount: Mount): Promise<void> {
    if (mount.frozen) throw new StorageError(Status.failedPrecondition, "a read-only file system cannot grow");
    // resize2fs works through the first mount that it finds. A mount's flags do not propagate, so no pod sees this.
    const [first] = await mountsOf(device.number);
    const closed = new Set([first, mount].flatMap((each) => (each?.readOnly ? [each.path] : [])));
    try {
      for (const path of closed) await this.#remount(path, "rw");
      await must(this.#tools, ...filesystem.grow(device.path, mount.path));
    } finally {
      for (const path of closed) await this.#remount(path, "ro");
    }
    this.#ungrown.delete(id);
    this.#log.info({ volume: id, bytes: device.bytes }, "grew a file system");
  }

  async #filesystemFor({ id, device, filesystem: wanted }: Publication, mounts: Mount[]): Promise<Filesystem> {
    // What is mounted needs no probe, which could catch a superblock in the middle of a write.
    const mounted = filesystemOf(mounts[0]?.type);
    if (mounted && (!wanted || wanted.type === mounted.type)) return mounted;
    const marker = join(this.#stateDirectory, "formatting", id);
    const { filesystem, uuid, fresh } = await ensureFilesystem(this.#tools, device, wanted, marker);
    if (fresh) this.#log.info({ volume: id, fsType: filesystem.type }, "formatted a blank volume");
    if (filesystem === BTRFS && uuid) await refuseBtrfsTwin(device, uuid);
    return filesystem;
  }

  /** A file system that is mounted cannot be repaired, so one with errors gets no further writer. */
  async #ensureSound({ id, device, readOnly }: Publication, filesystem: Filesystem, mount?: Mount): Promise<void> {
    if (mount) {
      const errors = !readOnly && isExt(filesystem.type) && (await recordedErrors(this.#tools, mount));
      if (errors) throw new StorageError(Status.failedPrecondition, errors);
      return;
    }
    const output = await repair(this.#tools, device.path, filesystem);
    if (output !== undefined) this.#log.warn({ volume: id, output }, "repaired a file system");
  }

  /**
   * A file system is writable or not as a whole, and another pod may want to write. So it is mounted writable out of
   * sight, and a read-only view of that appears at the target in one step, in every mount namespace.
   */
  async #mountReadOnlyView(publication: Publication, filesystem: Filesystem, flags: string[]): Promise<void> {
    const aside = join(await this.#workbench(), publication.id);
    await clearTarget(this.#tools, aside);
    await makeTarget(aside, "directory");
    try {
      await this.#mount(flags, publication.device.path, aside);
      await this.#prepare(publication, filesystem, aside);
      await this.#remount(aside, "ro");
      await this.#mount(["--bind"], aside, publication.target);
    } finally {
      await clearTarget(this.#tools, aside);
    }
  }

  async #prepare({ id, device }: Publication, filesystem: Filesystem, path: string): Promise<void> {
    if (await isUntouched(path)) await chmod(path, 0o2777);
    try {
      const mount = filesystem.bytes(await readHead(device.path)) < device.bytes && (await mountAt(path));
      if (mount) await this.grow(id, device, filesystem, mount);
      else this.#ungrown.delete(id);
    } catch (error) {
      // A database is better off started at its old size than not at all.
      this.#ungrown.set(id, `the file system is smaller than the volume: ${messageOf(error)}`);
      this.#log.warn({ volume: id, error: messageOf(error) }, "cannot grow a file system; it is mounted as it is");
    }
  }

  async #workbench(): Promise<string> {
    const directory = join(this.#stateDirectory, "mounting");
    await mkdir(directory, { recursive: true, mode: 0o700 });
    return realpath(directory);
  }

  #mount(flags: string[], source: string, target: string): Promise<string> {
    return must(this.#tools, "mount", [...flags, "--", source, target]);
  }

  #remount(path: string, access: "ro" | "rw"): Promise<string> {
    return must(this.#tools, "mount", [`--options=remount,bind,${access}`, "--target", path]);
  }
}

function taken(target: string, by: string): StorageError {
  return new StorageError(Status.alreadyExists, `${target} is already a mount of ${by}`);
}

/**
 * Whether the root directory is still as mkfs left it. Only then is it opened to every user, so a mode set by its owner
 * stays.
 */
async function isUntouched(root: string): Promise<boolean> {
  const { uid, gid, mode } = await lstat(root);
  if (uid !== 0 || gid !== 0 || (mode & 0o7777) !== 0o755) return false;
  for await (const { name } of await opendir(root)) if (name !== "lost+found") return false;
  return true;
}
