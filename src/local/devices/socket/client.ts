/** The classes of an lvmd, TopoLVM's or Zea's, behind its socket. */

import { isVolumeId } from "../../../api/local-names.ts";
import { dial, type RpcClient } from "../../../csi/client.ts";
import { Status, statusOf } from "../../../csi/status.ts";
import { isOpen } from "../../../lvm/attributes.ts";
import type { Clock } from "../../../runtime/clock.ts";
import { messageOf } from "../../../runtime/errors.ts";
import { StorageError } from "../../errors.ts";
import { Batches } from "../batches.ts";
import { fullnessOf, volumeOf } from "../groups/account.ts";
import { isBlockDevice } from "../groups/group.ts";
import type { ClassStatus, NewVolume, StorageStatus, Volume } from "../manager.ts";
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
import { type ClassSpace, LVService, type Space, VGService, type WireVolume } from "./lvmd.generated.ts";

/** Only for reading. TopoLVM's lvmd kills LVM when a call is given up. */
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
  #account: StorageStatus = { problem: NOT_READ_YET, classes: [] };
  #status = this.#account;

  constructor(socket: string, clock: Clock, signal: AbortSignal) {
    this.#socket = socket;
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

  create({ id, sizeBytes, source, optionClass = "", deviceClass }: NewVolume, resolved: string): Promise<void> {
    const size = roundUp(sizeBytes, BLOCK);
    return this.#run(async () => {
      const found = volumeIn(this.#account, id);
      // No call protects a snapshot afterwards. One that is still writable was never handed out, so it is made again.
      if (found && source?.readOnly && !found.readOnly) await this.#remove(found);
      else if (found) return this.#grow(found, size);
      // An empty class is passed on, since lvmd knows its default for sure.
      const request = { name: id, deviceClass, sizeBytes: BigInt(size) };
      await this.#take(resolved, size, () =>
        source
          ? this.#volumes.createLVSnapshot({ ...request, source: source.id, access: source.readOnly ? "ro" : "rw" })
          : this.#volumes.createLV({ ...request, optionClass }),
      );
    });
  }

  grow(id: string, sizeBytes: number): Promise<void> {
    return this.#run(() => this.#grow(this.#find(id), roundUp(sizeBytes, BLOCK)));
  }

  async remove(id: string): Promise<boolean> {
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

  async #grow({ id, deviceClass, sizeBytes }: Volume, size: number): Promise<void> {
    if (size <= sizeBytes) return;
    const request = { name: id, deviceClass, sizeBytes: BigInt(size) };
    await this.#take(deviceClass, size - sizeBytes, () => this.#volumes.resizeLV(request));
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
    return this.#batches.run(work).catch((error: unknown) => {
      const message = messageOf(error);
      throw new StorageError(
        /insufficient (free|suitable)/i.test(message) ? Status.resourceExhausted : statusOf(error),
        message,
      );
    });
  }

  async #read(): Promise<void> {
    const before = this.#account.classes.filter(({ name }) => name !== UNKNOWN_DEFAULT);
    this.#taken.clear();
    try {
      const space = await this.#space();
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
      volumes: listed.map((lv) => volumeOf({ ...lv, sizeBytes: Number(lv.sizeBytes) }, name, inherited)),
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

function missingClass(name: string, why: unknown): string {
  const cause = typeof why === "string" ? ` (${why})` : "";
  return `lvmd cannot read the device class ${name}${cause}; check its volume group on the host`;
}
