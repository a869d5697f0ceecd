/**
 * The volume manager over all stores: it validates each request, finds the store, and runs one action at a time on each
 * volume.
 */

import { isVolumeId } from "../../api/local-names.ts";
import { Status } from "../../csi/status.ts";
import { type Clock, sleep } from "../../runtime/clock.ts";
import { messageOf } from "../../runtime/errors.ts";
import { InTurn } from "../../runtime/in-turn.ts";
import type { Logger } from "../../runtime/log.ts";
import { StorageError } from "../errors.ts";
import type { ClassStatus, Growth, NewVolume, StorageStatus, Volume, VolumeManager } from "./manager.ts";
import { NOT_READ_YET, noVolume, type Store, takesNothing, volumeIn } from "./store.ts";

const POLL_MS = 15_000;
const RETRY_MS = 2_000;
const RECORD = /^[\w.-]{1,16000}$/;

export class Router implements VolumeManager {
  readonly #open: () => Promise<Store[]>;
  readonly #log: Logger;
  readonly #clock: Clock;
  readonly #listeners: (() => void)[] = [];
  readonly #turns = new InTurn();
  /** What the log last said of each class. */
  readonly #told = new Map<string, string | undefined>();
  #opening: Promise<Store[]> | undefined;
  #stores: Store[] = [];
  #problem: string | undefined = NOT_READ_YET;

  /** `open` is tried at each refresh until it succeeds, so that a corrected configuration needs no restart. */
  constructor(open: () => Promise<Store[]>, log: Logger, clock: Clock) {
    this.#open = open;
    this.#log = log;
    this.#clock = clock;
  }

  status(): StorageStatus {
    const all = this.#stores.map((store) => store.status());
    const classes = all.flatMap((status) => status.classes);
    const broken = classes.some(({ readable }) => readable) ? undefined : all.find(({ problem }) => problem);
    return { problem: this.#problem ?? broken?.problem, classes };
  }

  async refresh(): Promise<StorageStatus> {
    try {
      this.#opening ??= this.#open();
      const stores = await this.#opening;
      await Promise.all(stores.map((store) => store.read()));
      [this.#stores, this.#problem] = [stores, undefined];
    } catch (error) {
      [this.#opening, this.#problem] = [undefined, messageOf(error)];
    }
    const status = this.status();
    this.#tell(status);
    this.#changed();
    return status;
  }

  onChange(listener: () => void): void {
    this.#listeners.push(listener);
  }

  async run(signal: AbortSignal): Promise<void> {
    while (!signal.aborted) {
      const { problem } = await this.refresh();
      await sleep(this.#clock, problem ? RETRY_MS : POLL_MS, signal);
    }
  }

  async find(id: string): Promise<Volume | undefined> {
    if (!isVolumeId(id)) return undefined;
    return volumeIn(this.status(), id) ?? volumeIn(await this.refresh(), id);
  }

  async create(volume: NewVolume): Promise<Volume> {
    const { id, source, sizeBytes } = volume;
    const ids = source ? [id, source.id] : [id];
    if (!ids.every(isVolumeId) || id === source?.id) {
      throw new StorageError(
        Status.invalidArgument,
        "a volume's name must be a UID in lower case, and not its source's",
      );
    }
    checkSize(sizeBytes);
    return this.#act(ids, async () => {
      if (!this.#classFor(volume)?.readable) await this.refresh();
      const wanted = this.#classFor(volume);
      const store = this.#stores.find((one) => one.status().classes.some(({ name }) => name === wanted?.name));
      if (!wanted || !store) throw this.#noClass(volume.deviceClass);
      if (!wanted.readable) throw takesNothing(wanted.name, wanted.problem ?? NOT_READ_YET);
      await store.create(volume, wanted.name);
      const made = this.#shown(store, id);
      this.#log.info({ ...logged(made), source: source?.id, optionClass: volume.optionClass }, "created a volume");
      return made;
    });
  }

  async grow(id: string, sizeBytes: number, growth: Growth = {}): Promise<Volume> {
    checkSize(sizeBytes);
    return this.#act([id], async () => {
      const store = await this.#holder(id);
      await store.grow(id, sizeBytes, growth);
      const grown = this.#shown(store, id);
      this.#log.info(logged(grown), "grew a volume");
      return grown;
    });
  }

  async remove(id: string): Promise<boolean> {
    if (!isVolumeId(id)) return false;
    return this.#act([id], async () => {
      if (this.#problem) await this.refresh();
      const known = volumeIn(this.status(), id);
      const holder = this.#storeWith(id);
      for (const store of new Set([...(holder ? [holder] : []), ...this.#stores])) {
        if (!(await store.remove(id))) continue;
        this.#log.info(known ? logged(known) : { volume: id }, "removed a volume");
        return true;
      }
      return false;
    });
  }

  device(id: string): Promise<string> {
    return this.#inTurn([id], async () => (await this.#holder(id)).device(id));
  }

  /** It takes no turn, so that no mount waits for it. */
  async setRecord(id: string, record: string): Promise<void> {
    if (!RECORD.test(record)) throw new StorageError(Status.invalidArgument, "that is not a volume's record");
    await this.#storeWith(id)?.setRecord?.(id, record);
  }

  /** A volume that exists stays in its class, even if the default has changed since a first attempt. */
  #classFor({ id, deviceClass }: NewVolume): ClassStatus | undefined {
    const status = this.status();
    const name = volumeIn(status, id)?.deviceClass ?? deviceClass;
    return status.classes.find((entry) => (name ? entry.name === name : entry.isDefault));
  }

  #noClass(name: string): StorageError {
    const { problem, classes } = this.status();
    if (problem) return new StorageError(Status.unavailable, problem);
    const lack = name ? `no device class ${JSON.stringify(name)}` : "no default device class";
    const names = classes.map((entry) => entry.name).join(", ");
    return new StorageError(Status.notFound, `this node has ${lack}; add it to lvmd.yaml, or name one of: ${names}`);
  }

  #storeWith(id: string): Store | undefined {
    return this.#stores.find((store) => volumeIn(store.status(), id));
  }

  async #holder(id: string): Promise<Store> {
    const store = (await this.find(id)) && this.#storeWith(id);
    if (store) return store;
    const doubt = isVolumeId(id) && doubtIn(this.status());
    throw doubt ? new StorageError(Status.unavailable, `volume ${id} cannot be found: ${doubt}`) : noVolume(id);
  }

  #shown(store: Store, id: string): Volume {
    const volume = volumeIn(store.status(), id);
    if (volume) return volume;
    const doubt = doubtIn(store.status()) ?? "check the class's lvcreate options";
    throw new StorageError(Status.unavailable, `volume ${id} does not show after the change: ${doubt}`);
  }

  #act<T>(ids: string[], work: () => Promise<T>): Promise<T> {
    return this.#inTurn(ids, work).finally(() => this.#changed());
  }

  #inTurn<T>(ids: string[], work: () => Promise<T>): Promise<T> {
    return this.#turns.run(ids, work).catch((error: unknown) => {
      throw error instanceof StorageError ? error : new StorageError(Status.internal, messageOf(error));
    });
  }

  #changed(): void {
    for (const listener of this.#listeners) listener();
  }

  #tell({ problem, classes }: StorageStatus): void {
    if (problem && problem !== this.#told.get("")) this.#log.error(problem);
    this.#told.set("", problem);
    if (problem) return;
    for (const { name, type, location, groupSizeBytes, availableBytes, volumes, problem } of classes) {
      if (this.#told.has(name) && this.#told.get(name) === problem) continue;
      this.#told.set(name, problem);
      const facts = { deviceClass: name, type, location, groupSizeBytes, availableBytes, volumes: volumes.length };
      if (problem) this.#log.warn(facts, problem);
      else this.#log.info(facts, "found a device class");
    }
  }
}

/** Why a volume that is in no class may exist all the same. */
function doubtIn({ problem, classes }: StorageStatus): string | undefined {
  return problem ?? classes.find(({ readable }) => !readable)?.problem;
}

function checkSize(bytes: number): void {
  if (Number.isSafeInteger(bytes) && bytes > 0) return;
  throw new StorageError(Status.outOfRange, `${bytes} is no size for a volume; ask for 1 byte to 8 PiB`);
}

function logged({ id, deviceClass, sizeBytes }: Volume): object {
  return { volume: id, deviceClass, sizeBytes };
}
