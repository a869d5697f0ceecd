/** The classes of an lvmd, TopoLVM's or Zea's, behind its socket. */

import { isVolumeId } from "../../../api/local-names.ts";
import { dial, type RpcClient } from "../../../csi/client.ts";
import { Status, statusOf } from "../../../csi/status.ts";
import { isOpen, isThin, zeroesNewChunks } from "../../../lvm/attributes.ts";
import type { Clock } from "../../../runtime/clock.ts";
import { messageOf } from "../../../runtime/errors.ts";
import { StorageError } from "../../errors.ts";
import { Batches } from "../batches.ts";
import { type Eraser, StillErasing } from "../erase.ts";
import { fullnessOf, NO_ZEROING, volumeOf } from "../groups/account.ts";
import { isBlockDevice } from "../groups/group.ts";
import type { ClassStatus, Growth, NewVolume, StorageStatus, Volume } from "../manager.ts";
import {
  checkRoom,
  inUse,
  NOT_READ_YET,
  noVolume,
  roundUp,
  type Store,
  takesNothing,
  unreadable,
  volumeIn,
} from "../store.ts";
import type { EraseRecords } from "./erase-records.ts";
import { type ClassSpace, LVService, type Space, VGService, type WireVolume } from "./lvmd.generated.ts";

type Context = { eraser: Eraser; clock: Clock; signal: AbortSignal };

/** Applies only to reads, because TopoLVM's lvmd kills the LVM command when a call is cancelled. */
const READING = { timeoutMs: 120_000 };
/** lvmd passes sizes on to LVM, which takes only whole sectors. */
const BLOCK = 4096;
/** TopoLVM's name for the default class, where its real one cannot be learnt. */
const UNKNOWN_DEFAULT = "00default";

export class LvmdClient implements Store {
  readonly #socket: string;
  readonly #volumes: RpcClient<typeof LVService>;
  readonly #groups: RpcClient<typeof VGService>;
  readonly #batches: Batches;
  /** Bytes that each class has given out since the last reading. */
  readonly #taken = new Map<string, number>();
  readonly #records: EraseRecords;
  readonly #eraser: Eraser;
  /** Zea's lvmd erases new space itself. With TopoLVM's, this process has to. */
  #serverErases = false;
  #keepsRecords = false;
  #account: StorageStatus = { problem: NOT_READ_YET, classes: [] };
  #status = this.#account;

  constructor(socket: string, records: EraseRecords, { eraser, clock, signal }: Context) {
    this.#socket = socket;
    this.#records = records;
    this.#eraser = eraser;
    this.#volumes = dial(socket, LVService);
    this.#groups = dial(socket, VGService);
    signal.addEventListener("abort", () => {
      this.#volumes.close();
      this.#groups.close();
    });
    const publish = (): void => {
      this.#status = this.#account;
    };
    this.#batches = new Batches({ read: () => this.#read(), settle: async () => {}, publish }, clock, signal);
  }

  status(): StorageStatus {
    return this.#status;
  }

  read(): Promise<void> {
    return this.#batches.read();
  }

  async create(volume: NewVolume, resolved: string): Promise<void> {
    const { id, source, optionClass = "", deviceClass, isFilesystem = false } = volume;
    const size = roundUp(volume.sizeBytes, BLOCK);
    // An empty class is passed on, since lvmd knows its default for sure.
    const request = { name: id, deviceClass, sizeBytes: BigInt(size) };
    const createLV = (): Promise<{ stillErasing: string }> =>
      this.#volumes.createLV({ ...request, optionClass, usage: { isFilesystem } });
    if (this.#serverErases && !isFilesystem && !source) return this.#askToErase(createLV);
    await this.#run(async () => {
      const found = volumeIn(this.#account, id);
      // No call protects a snapshot afterwards. One that is still writable was never handed out, so it is made again.
      if (found && source?.readOnly && !found.readOnly) await this.#remove(found);
      else if (found) return this.#grow(found, size, isFilesystem);
      await this.#take(resolved, size, async () => {
        if (source) {
          return this.#volumes.createLVSnapshot({
            ...request,
            source: source.id,
            access: source.readOnly ? "ro" : "rw",
          });
        }
        const isThick = this.#account.classes.some(({ name, type }) => name === resolved && type === "thick");
        if (isThick && !isFilesystem) await this.#records.set(id, 0);
        return createLV();
      });
    });
    if (!isFilesystem && !source?.readOnly) this.#checkZeroing(this.#find(id));
    await this.#erase(id);
  }

  async grow(id: string, sizeBytes: number, { isFilesystem = false, keptBytes = 0 }: Growth): Promise<void> {
    const size = roundUp(sizeBytes, BLOCK);
    if (this.#serverErases && !isFilesystem) {
      const request = { name: id, deviceClass: this.#find(id).deviceClass, sizeBytes: BigInt(size) };
      await this.#askToErase(() => this.#volumes.resizeLV({ ...request, usage: { isFilesystem } }));
    } else {
      // Whether it is open has to be known as of now.
      if (!isFilesystem) await this.read();
      // As when TopoLVM's node took over in the middle of an erase, and handed the volume out.
      if ((this.#records.get(id) ?? keptBytes) < keptBytes) await this.#records.set(id, keptBytes);
      await this.#run(() => this.#grow(this.#find(id), size, isFilesystem));
    }
    await this.#erase(id);
  }

  async remove(id: string): Promise<boolean> {
    const wasThere = await this.#removeIfThere(id);
    if (wasThere || this.#status.classes.every(({ readable }) => readable)) await this.#records.delete(id);
    return wasThere;
  }

  async #removeIfThere(id: string): Promise<boolean> {
    if (!volumeIn(this.#status, id)) await this.read();
    if (!volumeIn(this.#status, id)) {
      // Zea's lvmd does not list half-made remains, but removes them.
      const entry = this.#status.classes.find(({ readable }) => readable);
      await (entry && this.#volumes.removeLV({ name: id, deviceClass: entry.name }).catch(() => {}));
      return false;
    }
    try {
      await this.#run(() => this.#remove(this.#find(id)));
      return true;
    } catch (error) {
      // TopoLVM answers NOT_FOUND for a missing group too, so only the next reading counts.
      if (volumeIn(this.#status, id)) throw error;
      return false;
    }
  }

  async device(id: string): Promise<string> {
    const { unfinished, sizeBytes } = this.#find(id);
    if (unfinished) throw StillErasing.at(this.#records.get(id) ?? 0, sizeBytes);
    return this.#pathOf(id);
  }

  async setRecord(name: string, record: string): Promise<void> {
    if (!this.#keepsRecords) return;
    await this.#volumes.setRecord({ name, record }).catch(rethrow);
    await this.read();
  }

  /** Outside the batches, where it would hold up other volumes. Zea's lvmd checks the room itself. */
  async #askToErase(call: () => Promise<{ stillErasing: string }>): Promise<void> {
    const { stillErasing } = await call().catch(rethrow);
    if (stillErasing) throw new StillErasing(stillErasing);
    await this.read();
  }

  /** Goes on with the erase that is recorded for the volume, if there is one. */
  async #erase(id: string): Promise<void> {
    const from = this.#records.get(id);
    if (from === undefined) return;
    const { sizeBytes } = this.#find(id);
    const reached = from < sizeBytes ? await this.#eraser.step(await this.#pathOf(id), from, sizeBytes) : from;
    if (reached < sizeBytes) {
      if (reached > from) await this.#records.set(id, reached);
      throw StillErasing.at(reached, sizeBytes);
    }
    await this.#records.delete(id);
    await this.read();
  }

  #checkZeroing({ deviceClass, lv }: Volume): void {
    if (this.#serverErases || !lv || !isThin(lv.attr) || zeroesNewChunks(lv.attr)) return;
    throw new StorageError(Status.failedPrecondition, `the thin pool of ${deviceClass}: ${NO_ZEROING}`);
  }

  async #pathOf(id: string): Promise<string> {
    // A loop device's name may be another volume's by now, if lvmd attached it anew.
    const { lv } = this.#find(id);
    if (!lv?.isActive || !lv.path.endsWith(id) || !(await isBlockDevice(lv.path))) await this.read();
    const path = this.#find(id).lv?.path ?? "";
    if (await isBlockDevice(path)) return path;
    const remedy = "activate it on the host with lvchange -ay, and mount the host's /dev into the container";
    throw new StorageError(Status.failedPrecondition, `volume ${id} has no device at "${path}"; ${remedy}`);
  }

  #find(id: string): Volume {
    const volume = volumeIn(this.#account, id);
    if (volume) return volume;
    throw this.#account.problem ? new StorageError(Status.unavailable, this.#account.problem) : noVolume(id);
  }

  async #grow(volume: Volume, size: number, isFilesystem: boolean): Promise<void> {
    const { id, deviceClass, sizeBytes, lv: { attr } = { attr: "" } } = volume;
    if (size <= sizeBytes) return;
    if (!isFilesystem) this.#checkZeroing(volume);
    const mustErase = !isFilesystem && !this.#serverErases && !isThin(attr);
    if (mustErase && isOpen(attr)) {
      const cause = "this lvmd cannot erase new space before the pod of a raw block volume can read it";
      const remedy = "stop the pod until the volume has grown, or use this release's zea lvmd or --embed-lvmd";
      throw new StorageError(Status.failedPrecondition, `${cause}; ${remedy}`);
    }
    await this.#take(deviceClass, size - sizeBytes, async () => {
      if (mustErase) await this.#records.set(id, this.#records.get(id) ?? sizeBytes);
      await this.#volumes.resizeLV({ name: id, deviceClass, sizeBytes: BigInt(size), usage: { isFilesystem } });
    });
  }

  async #remove({ id, deviceClass, sizeBytes, lv }: Volume): Promise<void> {
    if (isOpen(lv?.attr ?? "")) throw inUse(id);
    await this.#volumes.removeLV({ name: id, deviceClass });
    this.#taken.set(deviceClass, (this.#taken.get(deviceClass) ?? 0) - sizeBytes);
  }

  /** TopoLVM's lvmd guards neither the spare nor a pool that is full. */
  async #take(name: string, bytes: number, call: () => Promise<unknown>): Promise<void> {
    const entry = this.#account.classes.find((one) => one.name === name);
    if (entry?.problem) throw takesNothing(name, entry.problem);
    const taken = this.#taken.get(name) ?? 0;
    checkRoom(name, bytes, (entry?.availableBytes ?? 0) - taken);
    await call();
    this.#taken.set(name, taken + bytes);
  }

  #run(work: () => Promise<void>): Promise<void> {
    return this.#batches.run(work).catch(rethrow);
  }

  async #read(): Promise<void> {
    const before = this.#account.classes.filter(({ name }) => name !== UNKNOWN_DEFAULT);
    this.#taken.clear();
    try {
      await this.#records.load();
    } catch (error) {
      this.#account = { problem: `cannot tell which volumes are still to be erased: ${messageOf(error)}`, classes: [] };
      return;
    }
    try {
      const space = await this.#space();
      this.#serverErases = space.erases;
      this.#keepsRecords = space.keepsRecords;
      const classes = await Promise.all(space.classes.map((entry) => this.#classOf(entry)));
      const lost = before.filter(({ name }) => !classes.some((entry) => entry.name === name));
      for (const entry of lost) {
        const why = await this.#list(entry.name);
        if (why) classes.push(unreadable(entry, missingClass(entry.name, why)));
      }
      this.#account = { classes: await this.#withDefault(classes, Number(space.defaultFreeBytes)) };
    } catch (error) {
      const remedy = "start lvmd and mount its socket's directory, or use --embed-lvmd";
      const problem = `lvmd does not answer at ${this.#socket} (${messageOf(error)}); ${remedy}`;
      this.#account = { problem, classes: before.map((entry) => unreadable(entry, problem)) };
    }
  }

  /** A new watch is answered at once, whereas TopoLVM tells an open one of outside changes only every ten minutes. */
  async #space(): Promise<Space> {
    for await (const space of this.#groups.watch({}, READING)) return space;
    throw new Error("it ended the watch");
  }

  /** The volumes, or why they cannot be listed, or undefined if there is no such class. */
  async #list(deviceClass: string): Promise<WireVolume[] | string | undefined> {
    try {
      return (await this.#groups.getLVList({ deviceClass }, READING)).volumes.filter(({ name }) => isVolumeId(name));
    } catch (error) {
      return statusOf(error) === Status.notFound ? undefined : messageOf(error);
    }
  }

  async #classOf({ deviceClass: name, freeBytes, sizeBytes, pool }: ClassSpace): Promise<ClassStatus> {
    const identity = { name, type: pool ? "thin" : "thick", isDefault: false, location: name } as const;
    const listed = await this.#list(name);
    if (!Array.isArray(listed)) return unreadable(identity, missingClass(name, listed));
    const fullness = pool && fullnessOf(pool);
    const problem = fullness && `the thin pool of ${name}: ${fullness}`;
    const inherited = pool && pool.dataPercent >= 100 ? problem : undefined;
    // A growth that failed leaves nothing to erase. Its record must not pass for that of a later lvextend by hand.
    for (const lv of listed)
      if ((this.#records.get(lv.name) ?? -1) >= lv.sizeBytes) await this.#records.delete(lv.name);
    return {
      ...identity,
      readable: true,
      problem,
      availableBytes: problem ? 0 : Number(pool?.availableBytes ?? freeBytes),
      groupSizeBytes: Number(sizeBytes),
      groupFreeBytes: Number(freeBytes),
      pool: pool && {
        sizeBytes: Number(pool.sizeBytes),
        dataPercent: pool.dataPercent,
        metadataPercent: pool.metadataPercent,
      },
      volumes: listed.map((lv) => {
        const volume = {
          ...volumeOf({ ...lv, sizeBytes: Number(lv.sizeBytes) }, name, inherited),
          record: lv.record || undefined,
        };
        return this.#records.get(volume.id) === undefined ? volume : { ...volume, unfinished: true };
      }),
    };
  }

  /** lvmd does not name its default class, which shows only by having the same volumes and the same room. */
  async #withDefault(classes: ClassStatus[], freeBytes: number): Promise<ClassStatus[]> {
    const readable = classes.filter((entry) => entry.readable);
    const alike = readable.filter(({ availableBytes, problem }) => problem || availableBytes === freeBytes);
    let [chosen] = alike;
    if (freeBytes === 0 || alike.length !== 1) {
      const listed = await this.#list("");
      if (typeof listed === "string" && !classes.some(({ isDefault }) => isDefault)) {
        const identity = { name: UNKNOWN_DEFAULT, type: "thick", isDefault: true, location: UNKNOWN_DEFAULT } as const;
        return [...classes, unreadable(identity, missingClass("that is the default", listed))];
      }
      const holds = ({ volumes }: ClassStatus, [first]: WireVolume[]): boolean =>
        first ? volumes.some(({ id }) => id === first.name) : volumes.length === 0;
      chosen = Array.isArray(listed) ? alike.find((entry) => holds(entry, listed)) : undefined;
    }
    return chosen ? classes.map((entry) => ({ ...entry, isDefault: entry === chosen })) : classes;
  }
}

function rethrow(error: unknown): never {
  const message = messageOf(error);
  const isFull = /insufficient (free|suitable)/i.test(message);
  throw new StorageError(isFull ? Status.resourceExhausted : statusOf(error), message);
}

function missingClass(name: string, why: unknown): string {
  const cause = typeof why === "string" ? ` (${why})` : "";
  return `lvmd cannot read the device class ${name}${cause}; check its volume group on the host`;
}
