/** A file class: each volume is a sparse file `ID.img`, which is made as `ID.partial` and renamed when whole. */

import { chmod, readdir, rename, rm, truncate, writeFile } from "node:fs/promises";
import { join } from "node:path";
import type { FileClass } from "../../../api/lvmd/config.ts";
import { Status } from "../../../csi/status.ts";
import { messageOf } from "../../../runtime/errors.ts";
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
import { type Copying, copyVolume, flush } from "./copy.ts";
import type { DiskRecords } from "./disk-records.ts";
import { FROZEN, thawAfterCrash } from "./freeze.ts";
import { FreezeLimit } from "./freeze-limit.ts";
import { attach, detach, fitToFile, isBackedBy, loopsOf } from "./loop.ts";
import { RecordFiles } from "./records.ts";
import { type FileSpace, heldBytesOf, idsWith, statsOf, type VolumeFile, WHOLE } from "./space.ts";

const BLOCK = 4096;
const MIB = 2 ** 20;
/** The same as LVM's default extent size. A file system with a journal needs at least this much. */
const SMALLEST = 4 * MIB;
const PARTIAL = ".partial";
/** A partial file younger than this may belong to a process that is still shutting down. */
const ABANDONED_MS = 30_000;

export class Directory implements Store {
  readonly #class: FileClass;
  readonly #space: FileSpace;
  readonly #disks: DiskRecords;
  readonly #context: Copying;
  readonly #freezeLimit: FreezeLimit;
  readonly #records: RecordFiles;
  /** The sizes that volumes will have once the actions under way are done. */
  readonly #promised = new Map<string, number>();
  readonly #copying = new Set<string>();
  readonly #loops = new Map<string, string>();
  #status: ClassStatus;
  #reading: Promise<void> = Promise.resolve();
  #nextReading: Promise<void> | undefined;

  constructor(entry: FileClass, space: FileSpace, disks: DiskRecords, context: Copying) {
    this.#class = entry;
    this.#space = space;
    this.#disks = disks;
    this.#context = context;
    this.#freezeLimit = new FreezeLimit(entry.freezeSeconds, context.clock, context.signal);
    this.#records = new RecordFiles(entry.directory);
    this.#status = unreadable({ ...entry, location: entry.directory }, NOT_READ_YET);
  }

  status(): StorageStatus {
    return { classes: [this.#status] };
  }

  /** Calls made during a read share the next read. */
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
    await this.#records.remove(id);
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
      this.#context.log.info({ volume: id, device }, "attached a volume");
    }
    // A process may have been killed between growing the file and telling the device.
    await fitToFile(device, sizeBytes, tool);
    return device;
  }

  async setRecord(id: string, record: string): Promise<void> {
    await this.#records.write(id, record);
    await this.read();
    // It may have been removed meanwhile.
    if (this.#status.readable && !volumeIn(this.status(), id)) await this.#records.remove(id);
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
    const { name, type, isDefault, directory, sizeBytes } = this.#class;
    const identity = { name, type, isDefault, location: directory };
    try {
      await this.#clearRemains();
      const { files, freeBytes, leftBytes, heldBytes } = await this.#space.measure(this.#class);
      const unmounted = await this.#disks.check(this.#class, files.length === 0);
      if (unmounted) {
        this.#status = unreadable(identity, unmounted);
        return;
      }
      const problem =
        freeBytes < MIB ? `the file system of ${directory} is full, so writes fail; free space on it` : undefined;
      const records = await this.#records.read();
      const volumes = files.map((file) => ({ ...volumeOf(file, name, problem), record: records.get(file.id) }));
      const rest = volumes.reduce((left, one) => left - (one.readOnly ? 0 : (one.usedBytes ?? 0)), heldBytes);
      this.#status = {
        ...identity,
        readable: true,
        problem,
        availableBytes: problem ? 0 : roundDown(leftBytes, BLOCK),
        groupSizeBytes: sizeBytes,
        groupFreeBytes: leftBytes,
        usage: { usedBytes: heldBytes, snapshotBytes: Math.max(rest, 0), perVolume: true },
        volumes,
      };
    } catch (error) {
      // It is never made here: on a disk that failed to mount, an empty one would say that every volume is gone.
      const remedy = "create it, and mount it into the container at that path";
      this.#status = unreadable(identity, `the directory ${directory} cannot be read (${messageOf(error)}); ${remedy}`);
    }
  }

  /** Cleans up after copies that were interrupted. */
  async #clearRemains(): Promise<void> {
    const { tool, clock } = this.#context;
    const names = await readdir(this.#class.directory);
    for (const id of idsWith(WHOLE + FROZEN, names)) {
      if (!this.#copying.has(id)) await thawAfterCrash(this.#path(id), tool, this.#context.log);
    }
    for (const id of idsWith(PARTIAL, names)) {
      const path = this.#path(id, PARTIAL);
      const stats = await statsOf(path);
      if (!stats || this.#promised.has(id) || clock.date().getTime() - stats.mtimeMs < ABANDONED_MS) continue;
      await rm(path, { force: true }).then(
        () => this.#context.log.warn({ volume: id }, "removed a half-made copy"),
        (error: unknown) =>
          this.#context.log.warn({ volume: id }, `cannot remove a half-made copy: ${messageOf(error)}`),
      );
    }
  }
}

function volumeOf(file: VolumeFile, deviceClass: string, problem: string | undefined): Volume {
  const { id, stats } = file;
  const createdAt = stats.birthtimeMs > 0 ? stats.birthtime.toISOString() : undefined;
  return {
    id,
    deviceClass,
    sizeBytes: stats.size,
    usedBytes: heldBytesOf(file),
    readOnly: !(stats.mode & 0o200),
    createdAt,
    problem,
  };
}
