/** A file class: each volume is a sparse file `ID.img`, which is made as `ID.partial` and renamed when whole. */

import { chmod, lstat, readdir, rename, rm, statfs, truncate, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { isVolumeId } from "../../../api/local-names.ts";
import type { FileClass } from "../../../api/lvmd/config.ts";
import { Status } from "../../../csi/status.ts";
import { messageOf } from "../../../runtime/errors.ts";
import type { Logger } from "../../../runtime/log.ts";
import { StorageError } from "../../errors.ts";
import type { ClassStatus, NewVolume, StorageStatus, Volume } from "../manager.ts";
import {
  checkCopySize,
  checkRoom,
  inUse,
  NOT_READ_YET,
  noVolume,
  roundDown,
  roundUp,
  type Store,
  takesNothing,
  unreadable,
  volumeIn,
} from "../store.ts";
import { type Copying, copyVolume, FROZEN, flush, thawAfterCrash } from "./copy.ts";
import { FreezeLimit } from "./freeze-limit.ts";
import { attach, detach, fitToFile, isBackedBy, loopsOf } from "./loop.ts";

const BLOCK = 4096;
const MIB = 2 ** 20;
/** As with LVM's usual extent. A file system with a journal needs that much. */
const SMALLEST = 4 * MIB;
const WHOLE = ".img";
const PARTIAL = ".partial";

export class Directory implements Store {
  readonly #class: FileClass;
  readonly #context: Copying;
  readonly #log: Logger;
  readonly #freezeLimit: FreezeLimit;
  /** The sizes that volumes will have once the actions under way are done. */
  readonly #promised = new Map<string, number>();
  readonly #copying = new Set<string>();
  readonly #loops = new Map<string, string>();
  #status: ClassStatus;
  #reading: Promise<void> = Promise.resolve();
  #nextReading: Promise<void> | undefined;

  constructor(entry: FileClass, context: Copying, log: Logger) {
    this.#class = entry;
    this.#context = context;
    this.#log = log;
    this.#freezeLimit = new FreezeLimit(entry.freezeSeconds, context.clock, context.signal);
    this.#status = unreadable({ ...entry, location: entry.directory }, NOT_READ_YET);
  }

  status(): StorageStatus {
    return { classes: [this.#status] };
  }

  /** Callers that come during a reading share the next one. */
  read(): Promise<void> {
    this.#nextReading ??= this.#reading.then(() => {
      this.#nextReading = undefined;
      this.#reading = this.#scan();
      return this.#reading;
    });
    return this.#nextReading;
  }

  async create({ id, sizeBytes, source, optionClass }: NewVolume): Promise<void> {
    if (optionClass) {
      const message = `device class ${this.#class.name} keeps files; take the lvcreate option class off the StorageClass`;
      throw new StorageError(Status.invalidArgument, message);
    }
    await this.read();
    if (volumeIn(this.status(), id)) return this.grow(id, sizeBytes);
    const size = Math.max(roundUp(sizeBytes, BLOCK), SMALLEST);
    if (source) checkCopySize(size, this.#volume(source.id).sizeBytes);
    const partial = this.#path(id, PARTIAL);
    await this.#withRoom(id, size, async () => {
      try {
        // Never reused: the `cp` of a killed process may still be writing to it.
        await rm(partial, { force: true });
        if (source) await this.#copy(source.id, partial);
        else await writeFile(partial, "", { flag: "wx", mode: 0o600 });
        await chmod(partial, 0o600);
        await truncate(partial, size);
        if (source?.readOnly) await chmod(partial, 0o400);
        await flush(partial);
        await rename(partial, this.#path(id));
        await flush(this.#class.directory);
      } finally {
        await rm(partial, { force: true });
      }
    });
  }

  async grow(id: string, sizeBytes: number): Promise<void> {
    await this.read();
    const [file, size] = [this.#path(id), roundUp(sizeBytes, BLOCK)];
    if (size <= this.#volume(id).sizeBytes) return;
    await this.#withRoom(id, size, async () => {
      await truncate(file, size);
      await flush(file);
      for (const device of await loopsOf(file, this.#context.tool)) await fitToFile(device, size, this.#context.tool);
    });
  }

  async remove(id: string): Promise<boolean> {
    await this.read();
    if (!this.#status.readable) return false;
    await rm(this.#path(id, PARTIAL), { force: true });
    if (!volumeIn(this.status(), id)) return false;
    const { tool, clock } = this.#context;
    const file = this.#path(id);
    for (const device of await loopsOf(file, tool)) if (!(await detach(device, file, tool, clock))) throw inUse(id);
    this.#loops.delete(id);
    await rm(file + FROZEN, { force: true });
    await rm(file);
    await flush(this.#class.directory);
    await this.read();
    return true;
  }

  async device(id: string): Promise<string> {
    const { tool } = this.#context;
    const { readOnly, sizeBytes } = this.#volume(id);
    const file = this.#path(id);
    let device = this.#loops.get(id);
    if (!device || !(await isBackedBy(device, file))) {
      device = await attach(file, readOnly, tool).catch((error: unknown) => {
        const remedy = "loop devices need root, the host's /dev and the loop module";
        throw new StorageError(Status.failedPrecondition, `${messageOf(error)}; ${remedy}`);
      });
      this.#loops.set(id, device);
      this.#log.info({ volume: id, device }, "attached a volume");
    }
    // A process may have been killed between growing the file and telling the device.
    await fitToFile(device, sizeBytes, tool);
    return device;
  }

  #path(id: string, ending = WHOLE): string {
    return join(this.#class.directory, id + ending);
  }

  #volume(id: string): Volume {
    const volume = volumeIn(this.status(), id);
    if (volume) return volume;
    throw this.#status.readable ? noVolume(id) : new StorageError(Status.unavailable, this.#status.problem ?? "");
  }

  async #copy(id: string, target: string): Promise<void> {
    this.#copying.add(id);
    await copyVolume(this.#path(id), target, this.#freezeLimit, this.#context).finally(() => this.#copying.delete(id));
  }

  async #withRoom(id: string, sizeBytes: number, work: () => Promise<void>): Promise<void> {
    const { name, availableBytes, problem } = this.#status;
    if (problem) throw takesNothing(name, problem);
    const more = (of: string, size: number): number => size - (volumeIn(this.status(), of)?.sizeBytes ?? 0);
    const promised = [...this.#promised].reduce((sum, [other, size]) => sum + more(other, size), 0);
    checkRoom(name, more(id, sizeBytes), availableBytes - promised);
    this.#promised.set(id, sizeBytes);
    try {
      await work();
    } catch (error) {
      throw /no space left|quota exceeded/i.test(messageOf(error)) ? takesNothing(name, messageOf(error)) : error;
    } finally {
      await this.read();
      this.#promised.delete(id);
    }
  }

  async #scan(): Promise<void> {
    const { name, type, isDefault, directory, sizeBytes, spareBytes } = this.#class;
    const identity = { name, type, isDefault, location: directory };
    try {
      const entries = await readdir(directory);
      const idsWith = (ending: string): string[] =>
        entries.flatMap((entry) => (entry.endsWith(ending) ? entry.slice(0, -ending.length) : [])).filter(isVolumeId);
      for (const id of idsWith(WHOLE + FROZEN)) await this.#thaw(id);
      const files = (await Promise.all(idsWith(WHOLE).map((id) => this.#look(id)))).flat();
      const { bavail, bsize } = await statfs(directory);
      const free = bavail * bsize;
      // The holes of sparse files are spoken for. The steps keep other writers on the disk from changing the figure.
      const onDisk = files.reduce((sum, { usedBytes }) => sum + usedBytes, free - spareBytes);
      const capacity = Math.min(sizeBytes, roundDown(onDisk, onDisk > 16_384 * MIB ? 1024 * MIB : 16 * MIB));
      const left = files.reduce((sum, { volume }) => sum - volume.sizeBytes, capacity);
      const problem =
        free < MIB ? `the file system of ${directory} is full, so writes fail; free space on it` : undefined;
      this.#status = {
        ...identity,
        readable: true,
        problem,
        availableBytes: problem ? 0 : roundDown(left, BLOCK),
        groupSizeBytes: sizeBytes,
        groupFreeBytes: Math.max(left, 0),
        volumes: files.map(({ volume }) => ({ ...volume, problem })),
      };
    } catch (error) {
      // It is never made here: on a disk that failed to mount, an empty one would say that every volume is gone.
      const remedy = "create it, and mount it into the container at that path";
      this.#status = unreadable(identity, `the directory ${directory} cannot be read (${messageOf(error)}); ${remedy}`);
    }
  }

  async #look(id: string): Promise<{ volume: Volume; usedBytes: number }[]> {
    const file = await lstat(this.#path(id)).catch((error: NodeJS.ErrnoException) => {
      if (error.code !== "ENOENT") throw error;
    });
    if (!file?.isFile()) return [];
    const createdAt = file.birthtimeMs > 0 ? file.birthtime.toISOString() : undefined;
    const volume = {
      id,
      deviceClass: this.#class.name,
      sizeBytes: file.size,
      readOnly: !(file.mode & 0o200),
      createdAt,
    };
    return [{ volume, usedBytes: Math.min(file.blocks * 512, file.size) }];
  }

  async #thaw(id: string): Promise<void> {
    if (this.#copying.has(id)) return;
    await thawAfterCrash(this.#path(id), this.#context.tool).catch((error: unknown) =>
      this.#log.error({ volume: id }, `the volume may be frozen (${messageOf(error)}); run fsfreeze --unfreeze on it`),
    );
  }
}
