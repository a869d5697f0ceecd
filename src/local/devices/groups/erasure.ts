/** Erases a thick group's extents before a raw block volume gets them. Progress is kept in a tag on the LV. */

import type { GroupClass } from "../../../api/lvmd/config.ts";
import { Status } from "../../../csi/status.ts";
import type { Lvm } from "../../../lvm/command.ts";
import type { Group, Lv } from "../../../lvm/report.ts";
import { extensionOf, readSegments } from "../../../lvm/segments.ts";
import type { Clock } from "../../../runtime/clock.ts";
import { StorageError } from "../../errors.ts";
import type { Batches } from "../batches.ts";
import { type Eraser, StillErasing } from "../erase.ts";
import type { NewVolume } from "../manager.ts";
import { ERASED_TAG, erasedBytesOf, RESERVE_PREFIX, UNFINISHED } from "./account.ts";

type Context = { lvm: Lvm; eraser: Eraser; clock: Clock };

/** What this needs of its `VolumeGroup`. */
type Operations = {
  account(): Group;
  change(subcommand: string, ...args: string[]): Promise<void>;
  activate(lv: Lv): Promise<string>;
  remove(id: string): Promise<void>;
  checkClass(lv: Lv): void;
  checkRoom(entry: GroupClass, cost: number): void;
  note(name: string, entry: GroupClass, sizeBytes: number): void;
};

/** Extents reserved for an expansion are released if it has not been retried for this long. */
const RESERVE_MS = 600_000;
const NOT_ERASED = ["--addtag", `${ERASED_TAG}0`];

/** `reserve`, `release` and the jobs of `upkeep` run inside a batch. The others start their own. */
export class Erasure {
  readonly #name: string;
  readonly #batches: Batches;
  readonly #context: Context;
  readonly #group: Operations;
  /** When each volume's reserve was last worked on, or first seen. */
  readonly #reservedAt = new Map<string, number>();

  constructor(name: string, batches: Batches, context: Context, group: Operations) {
    this.#name = name;
    this.#batches = batches;
    this.#context = context;
    this.#group = group;
  }

  /**
   * False if the volume exists already. Only an LV that has had the tag `UNFINISHED` since it was made is erased, and so
   * never one that holds data.
   */
  async create({ id, sizeBytes }: NewVolume, make: (options: string[]) => Promise<void>): Promise<boolean> {
    const isNew = await this.#batches.run(async () => {
      const lv = this.#group.account().lvs.get(id);
      if (lv) this.#group.checkClass(lv);
      if (lv && !lv.tags.includes(UNFINISHED)) return false;
      if (lv && erasedBytesOf(lv) !== undefined && lv.sizeBytes >= sizeBytes) return true;
      if (lv) await this.#group.remove(id);
      await make(NOT_ERASED);
      return true;
    });
    if (isNew) await this.#retag(id, "--deltag", UNFINISHED, "--deltag", await this.#erase(id));
    return isNew;
  }

  /** A striped LV takes equal parts of different disks, which is what the legs of any volume need. */
  async reserve(lv: Lv, entry: GroupClass, sizeBytes: number): Promise<void> {
    const [account, name] = [this.#group.account(), RESERVE_PREFIX + lv.name];
    const segments = await readSegments(this.#context.lvm, this.#name);
    const { legs, bytes, currentDisks } = extensionOf(account, segments, lv, sizeBytes);
    if (account.lvs.get(name)?.sizeBytes !== bytes) {
      await this.release(lv.name);
      this.#group.checkRoom(entry, bytes);
      const args = ["-n", name, "-L", `${bytes}b`, "--type", "striped", "-i", String(legs), "-W", "y", "-y"];
      const make = (...disks: string[]) => this.#group.change("lvcreate", ...args, ...NOT_ERASED, this.#name, ...disks);
      // As lvextend does, it prefers the disks that the volume is on.
      await make(...currentDisks).catch(() => make());
      this.#group.note(name, entry, bytes);
    }
    this.#reservedAt.set(lv.name, this.#context.clock.now());
  }

  /** Gives the reserve's extents, as lvextend takes them, once all are erased. */
  async eraseReserve(id: string): Promise<string[]> {
    const reserve = RESERVE_PREFIX + id;
    await this.#erase(reserve);
    const extents = (await readSegments(this.#context.lvm, this.#name))
      .filter(({ lv }) => lv === reserve)
      .flatMap(({ areas }) => areas.map(({ disk, extents }) => `${disk}:${extents}`));
    if (extents.length === 0) throw new StorageError(Status.aborted, `${this.#path(reserve)} was removed meanwhile`);
    return extents;
  }

  /** Removes the volume's reserve, if it has one. */
  async release(id: string): Promise<void> {
    const account = this.#group.account();
    const lv = account.lvs.get(RESERVE_PREFIX + id);
    if (!lv) return;
    await this.#group.change("lvremove", "-f", this.#path(lv.name));
    account.freeBytes += lv.sizeBytes;
    account.lvs.delete(lv.name);
    this.#reservedAt.delete(id);
  }

  /** Jobs that release abandoned reserves. */
  upkeep(): (() => Promise<void>)[] {
    const { clock } = this.#context;
    const ids = [...this.#group.account().lvs.keys()]
      .filter((name) => name.startsWith(RESERVE_PREFIX))
      .map((name) => name.slice(RESERVE_PREFIX.length));
    for (const id of ids) if (!this.#reservedAt.has(id)) this.#reservedAt.set(id, clock.now());
    const isAbandoned = (id: string): boolean => clock.now() - (this.#reservedAt.get(id) ?? 0) > RESERVE_MS;
    return ids.filter(isAbandoned).map((id) => async () => {
      if (isAbandoned(id)) await this.release(id);
    });
  }

  /** Runs beside the batches, so that no other volume waits for it. Gives the tag that it leaves on the LV. */
  async #erase(name: string): Promise<string> {
    const lv = this.#group.account().lvs.get(name);
    const from = lv && erasedBytesOf(lv);
    if (!lv || from === undefined) throw new StorageError(Status.aborted, `${this.#path(name)} was changed meanwhile`);
    const reached = await this.#context.eraser.step(await this.#group.activate(lv), from, lv.sizeBytes);
    if (reached >= lv.sizeBytes) return ERASED_TAG + from;
    if (reached > from) await this.#retag(name, "--deltag", ERASED_TAG + from, "--addtag", ERASED_TAG + reached);
    throw StillErasing.at(reached, lv.sizeBytes);
  }

  #retag(name: string, ...changes: string[]): Promise<void> {
    return this.#batches.run(() => this.#group.change("lvchange", ...changes, this.#path(name)));
  }

  #path(name: string): string {
    return `${this.#name}/${name}`;
  }
}
