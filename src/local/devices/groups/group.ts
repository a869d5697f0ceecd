/** The thick and thin classes of one volume group. */

import { stat } from "node:fs/promises";
import { isVolumeId } from "../../../api/local-names.ts";
import { type GroupClass, spaceOf } from "../../../api/lvmd/config.ts";
import { Status } from "../../../csi/status.ts";
import {
  hasClassicSnapshots,
  isInactive,
  isOpen,
  isReadOnly,
  isVdo,
  skipsActivation,
} from "../../../lvm/attributes.ts";
import { type Lvm, LvmError, type LvmFailure } from "../../../lvm/command.ts";
import { costOf, growthFactor, layoutOf } from "../../../lvm/layout.ts";
import { retagging, whyNoRoomForRecords } from "../../../lvm/record-tags.ts";
import { type Group, type Lv, readGroup } from "../../../lvm/report.ts";
import type { Clock } from "../../../runtime/clock.ts";
import { messageOf } from "../../../runtime/errors.ts";
import type { Logger } from "../../../runtime/log.ts";
import { codeOf, StorageError } from "../../errors.ts";
import { Batches } from "../batches.ts";
import type { Eraser } from "../erase.ts";
import type { Growth, NewVolume, StorageStatus } from "../manager.ts";
import {
  checkCopySize,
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
import { CLASS_TAG, classOf, identityOf, lacksZeroing, problemOf, roomOf, statusOf, UNFINISHED } from "./account.ts";
import { Erasure } from "./erasure.ts";

type Context = {
  lvm: Lvm;
  eraser: Eraser;
  optionClasses: Map<string, string[]>;
  log: Logger;
  clock: Clock;
  signal: AbortSignal;
};

const REPORT_TIMEOUT_MS = 120_000;
const CODES: Record<LvmFailure, number> = {
  cannotRun: Status.unavailable,
  noGroup: Status.unavailable,
  noSpace: Status.resourceExhausted,
  inUse: Status.failedPrecondition,
  other: Status.internal,
};

export async function isBlockDevice(path: string): Promise<boolean> {
  return (await stat(path).catch(() => undefined))?.isBlockDevice() ?? false;
}

export class VolumeGroup implements Store {
  readonly #name: string;
  readonly #classes: GroupClass[];
  readonly #context: Context;
  readonly #batches: Batches;
  readonly #erasure: Erasure;
  /** Made in this batch, and still tagged as unfinished. */
  readonly #made: string[] = [];
  /** Volumes whose `UNFINISHED` tag has been removed, though a report that was read meanwhile may still show it. */
  readonly #finished: string[] = [];
  #whyUnfinished = "";
  /** The last report, with the changes of this batch. */
  #account: Group | LvmError = new LvmError("other", NOT_READ_YET);
  #status: StorageStatus = { classes: [] };

  constructor(name: string, classes: GroupClass[], context: Context) {
    this.#name = name;
    this.#classes = classes;
    this.#context = context;
    const cache = { read: () => this.#read(), settle: () => this.#settle(), publish: () => this.#publish() };
    this.#batches = new Batches(cache, context.clock, context.signal);
    this.#erasure = new Erasure(name, this.#batches, context, {
      account: () => this.#group(),
      change: (subcommand, ...args) => this.#lvm(subcommand, ...args),
      activate: (lv) => this.#activate(lv.name, lv),
      remove: (id) => this.#remove(id),
      checkClass: (lv) => this.#checkClass(lv.name),
      checkRoom: (entry, cost) => this.#checkRoom(entry, cost),
      note: (lv, entry, sizeBytes) => this.#note(lv, entry, sizeBytes, sizeBytes),
    });
  }

  status(): StorageStatus {
    return this.#status;
  }

  async read(): Promise<void> {
    await this.#batches.read();
    for (const job of this.#upkeep()) {
      await this.#batches.run(job).catch((error: unknown) => this.#context.log.warn(messageOf(error)));
    }
  }

  async create(volume: NewVolume, deviceClass: string): Promise<void> {
    const { id, optionClass } = volume;
    const entry = this.#classes.find(({ name }) => name === deviceClass);
    const options = optionClass ? this.#context.optionClasses.get(optionClass) : entry?.options;
    if (!entry || !options) {
      const message = `this node has no lvcreate option class ${JSON.stringify(optionClass)}; add it to lvmd.yaml`;
      throw new StorageError(Status.invalidArgument, message);
    }
    if (!entry.pool && !volume.isFilesystem && !volume.source) {
      const make = (tags: string[]): Promise<void> => this.#make(volume, entry, [...tags, ...options]);
      if (!(await this.#erasure.create(volume, make))) await this.grow(id, volume.sizeBytes, {});
      return;
    }
    await this.#batches.run(async () => {
      // It may hold an earlier volume's file system, which lvcreate did not live to wipe.
      if (this.#group().lvs.get(id)?.tags.includes(UNFINISHED)) await this.#remove(id);
      if (this.#group().lvs.has(id)) return this.#adopt(volume);
      if (volume.source) await this.#copy(volume, volume.source, entry);
      else await this.#make(volume, entry, options);
      this.#made.push(id);
    });
    if (volumeIn(this.#status, id)?.unfinished) throw new StorageError(Status.internal, this.#whyUnfinished);
  }

  /** A pod can read new extents the moment that they join its volume. So they are erased in an LV of their own first. */
  async grow(id: string, sizeBytes: number, { isFilesystem }: Growth): Promise<void> {
    const isReserved = await this.#batches.run(async () => {
      const [lv, entry] = this.#find(id);
      const mustErase = !isFilesystem && !entry.pool && !isVdo(lv.attr) && sizeBytes > lv.sizeBytes;
      if (mustErase) await this.#erasure.reserve(lv, entry, sizeBytes);
      else await this.#erasure.release(id).then(() => this.#grow(id, sizeBytes));
      return mustErase;
    });
    if (!isReserved) return;
    const extents = await this.#erasure.eraseReserve(id);
    await this.#batches.run(async () => {
      await this.#erasure.release(id);
      await this.#grow(id, sizeBytes, extents);
    });
  }

  async remove(id: string): Promise<boolean> {
    if (!volumeIn(this.#status, id)) await this.read();
    if (!volumeIn(this.#status, id)) {
      // As when its class was pointed at another pool of this group. It would not even show as an orphan.
      if (this.#account instanceof LvmError || !this.#account.lvs.has(id)) return false;
      throw new StorageError(Status.failedPrecondition, this.#inNoClass(id));
    }
    try {
      await this.#batches.run(() => this.#remove(id));
      return true;
    } catch (error) {
      if (codeOf(error) === Status.notFound || !volumeIn(this.#status, id)) return false;
      throw error;
    }
  }

  async device(id: string): Promise<string> {
    const { lv, unfinished } = volumeIn(this.#status, id) ?? {};
    if (!lv) throw noVolume(id);
    if (unfinished) {
      const remedy = `if TopoLVM has handed it out meanwhile, run lvchange --deltag ${UNFINISHED} ${this.#path(id)}`;
      throw new StorageError(Status.failedPrecondition, `volume ${id} was never finished; ${remedy}`);
    }
    return this.#activate(id, lv);
  }

  async setRecord(id: string, record: string): Promise<void> {
    // Judged before a batch begins, since each batch ends with another report.
    const { metadata, missingDisks } = this.#group();
    if (missingDisks > 0) throw new StorageError(Status.unavailable, `volume group ${this.#name} has lost a disk`);
    const full = !volumeIn(this.#status, id)?.record && whyNoRoomForRecords(this.#name, metadata);
    if (full) throw new StorageError(Status.resourceExhausted, full);
    await this.#batches.run(async () => {
      const change = retagging(this.#group().lvs.get(id)?.tags ?? [], record);
      if (this.#group().lvs.has(id) && change.length > 0) await this.#lvm("lvchange", ...change, this.#path(id));
    });
  }

  async #activate(id: string, lv: { path: string; attr: string }): Promise<string> {
    if (!isInactive(lv.attr) && (await isBlockDevice(lv.path))) return lv.path;
    await this.#batches.run(async () => {
      await this.#lvm("lvchange", "-a", "y", "-K", this.#path(id));
      // A volume that was active already gets no new link.
      if (!(await isBlockDevice(lv.path))) await this.#lvm("vgmknodes", this.#path(id));
    });
    if (!(await isBlockDevice(lv.path))) {
      const remedy = "mount the host's /dev into the container, and check that lvm.conf allows activation";
      throw new StorageError(Status.failedPrecondition, `${lv.path} is missing after activation; ${remedy}`);
    }
    this.#context.log.info({ volume: id, device: lv.path }, "activated a volume");
    return lv.path;
  }

  /** Maintenance jobs: turn on zeroing in thin pools, and release abandoned reserves. */
  #upkeep(): (() => Promise<void>)[] {
    const { log } = this.#context;
    const group = this.#account;
    if (group instanceof LvmError || group.missingDisks > 0) return [];
    const pools = this.#classes.flatMap((entry) => (entry.pool && lacksZeroing(group, entry) ? entry.pool.name : []));
    return [
      ...pools.map((pool) => async () => {
        await this.#lvm("lvchange", "--zero", "y", this.#path(pool));
        log.warn({ pool: this.#path(pool) }, "turned zeroing on in a thin pool, so that no volume shows deleted data");
      }),
      ...this.#erasure.upkeep(),
    ];
  }

  async #make({ id, sizeBytes }: NewVolume, entry: GroupClass, options: string[]): Promise<void> {
    const group = this.#group();
    const size = roundUp(sizeBytes, group.extentBytes);
    const cost = entry.pool ? size : costOf(size, layoutOf(options), group.extentBytes);
    this.#checkRoom(entry, cost);
    const common = [...this.#naming(id, entry), "-W", "y", "-y", ...options];
    if (entry.pool) await this.#lvm("lvcreate", "-T", this.#path(entry.pool.name), "-V", `${size}b`, ...common);
    else await this.#lvm("lvcreate", "-L", `${size}b`, ...common, this.#name);
    this.#note(id, entry, size, cost);
  }

  async #copy(
    { id, sizeBytes }: NewVolume,
    source: NonNullable<NewVolume["source"]>,
    entry: GroupClass,
  ): Promise<void> {
    if (!entry.pool) {
      const message = `device class ${entry.name} is thick; snapshots and clones need a thin or a file class`;
      throw new StorageError(Status.unimplemented, message);
    }
    const [origin, home] = this.#find(source.id);
    if (spaceOf(home) !== spaceOf(entry)) {
      throw new StorageError(Status.invalidArgument, `a copy stays in its source's device class; use ${home.name}`);
    }
    const size = roundUp(sizeBytes, this.#group().extentBytes);
    checkCopySize(size, origin.sizeBytes);
    this.#checkRoom(entry, size);
    await this.#lvm("lvcreate", "-s", "-k", "n", "-p", "rw", ...this.#naming(id, entry), this.#path(source.id));
    this.#note(id, entry, size, size);
    if (size > origin.sizeBytes) await this.#lvm("lvextend", "-L", `${size}b`, this.#path(id));
    if (source.readOnly) await this.#lvm("lvchange", "-p", "r", this.#path(id));
  }

  /**
   * Takes over an existing LV, which Zea finished or TopoLVM began. It may hold data, so it is only adjusted to the
   * request.
   */
  async #adopt({ id, sizeBytes, source }: NewVolume): Promise<void> {
    const lv = this.#checkClass(id);
    if (source && !source.readOnly && isReadOnly(lv.attr)) await this.#lvm("lvchange", "-p", "rw", this.#path(id));
    if (source && skipsActivation(lv.attr)) await this.#lvm("lvchange", "-k", "n", this.#path(id));
    await this.#grow(id, sizeBytes);
    if (source?.readOnly && !isReadOnly(lv.attr)) await this.#lvm("lvchange", "-p", "r", this.#path(id));
  }

  /** Takes only `extents`, if any are given. */
  async #grow(id: string, sizeBytes: number, extents: string[] = []): Promise<void> {
    const group = this.#group();
    const [lv, entry] = this.#find(id);
    const size = roundUp(sizeBytes, group.extentBytes);
    if (size <= lv.sizeBytes) return;
    const cost = (size - lv.sizeBytes) * growthFactor(group, id);
    this.#checkRoom(entry, cost);
    // Unlike lvresize, this cannot shrink a volume that somebody has grown meanwhile.
    await this.#lvm("lvextend", "-L", `${size}b`, this.#path(id), ...extents);
    lv.sizeBytes = size;
    if (!entry.pool) group.freeBytes -= cost;
  }

  async #remove(id: string): Promise<void> {
    const [lv, entry] = this.#find(id);
    if (isOpen(lv.attr)) throw inUse(id);
    if (hasClassicSnapshots(lv.attr)) {
      const message = `${this.#path(id)} has LVM snapshots, which would go with it; remove them with lvremove`;
      throw new StorageError(Status.failedPrecondition, message);
    }
    await this.#erasure.release(id);
    // A single -f only skips the prompt. LVM still refuses a volume that is open.
    await this.#lvm("lvremove", "-f", this.#path(id));
    const group = this.#group();
    if (!entry.pool) group.freeBytes += lv.sizeBytes * growthFactor(group, id);
    group.lvs.delete(id);
  }

  #naming(id: string, entry: GroupClass): string[] {
    const isShared = this.#classes.some((other) => other !== entry && spaceOf(other) === spaceOf(entry));
    return ["-n", id, "--addtag", UNFINISHED, ...(isShared ? ["--addtag", CLASS_TAG + entry.name] : [])];
  }

  #note(name: string, { pool }: GroupClass, sizeBytes: number, cost: number): void {
    const group = this.#group();
    const unknown = { path: "", major: 0, minor: 0, dataPercent: 0, metadataPercent: 0, createdAt: undefined };
    const attr = pool ? "Vwi-a-t---" : "-wi-a-----";
    group.lvs.set(name, { ...unknown, name, sizeBytes, attr, pool: pool?.name ?? "", tags: [UNFINISHED] });
    if (!pool) group.freeBytes -= cost;
  }

  #checkRoom(entry: GroupClass, cost: number): void {
    const problem = problemOf(this.#group(), entry);
    if (problem) throw takesNothing(entry.name, problem);
    checkRoom(entry.name, cost, roomOf(this.#group(), entry), entry.pool ? 0 : entry.spareBytes);
  }

  /** Gives an LV that exists, unless it belongs to no class. */
  #checkClass(id: string): Lv {
    const lv = this.#group().lvs.get(id);
    if (lv && classOf(lv, this.#classes)) return lv;
    throw new StorageError(Status.alreadyExists, this.#inNoClass(id));
  }

  #find(id: string): [Lv, GroupClass] {
    const lv = this.#group().lvs.get(id);
    const entry = lv && classOf(lv, this.#classes);
    if (!lv || !entry) throw noVolume(id);
    return [lv, entry];
  }

  #group(): Group {
    if (this.#account instanceof LvmError) throw new StorageError(Status.unavailable, this.#account.message);
    return this.#account;
  }

  #inNoClass(id: string): string {
    return `${this.#path(id)} exists, but in no device class; add its class to lvmd.yaml`;
  }

  #path(name: string): string {
    return `${this.#name}/${name}`;
  }

  /** A change is never cut short: killed halfway, LVM can leave a device suspended. */
  async #lvm(subcommand: string, ...args: string[]): Promise<void> {
    await this.#context.lvm(subcommand, args).catch((error: unknown) => {
      throw error instanceof LvmError ? new StorageError(CODES[error.kind], error.message) : error;
    });
  }

  async #settle(): Promise<void> {
    const ids = this.#made.splice(0);
    if (ids.length === 0) return;
    try {
      await this.#lvm("lvchange", "--deltag", UNFINISHED, ...ids.map((id) => this.#path(id)));
      this.#finished.push(...ids);
    } catch (error) {
      this.#whyUnfinished = messageOf(error);
    }
  }

  async #read(): Promise<void> {
    const late = new AbortController();
    const cancel = this.#context.clock.after(REPORT_TIMEOUT_MS, () => late.abort());
    try {
      const isOwn = (lv: string): boolean => isVolumeId(lv) || this.#classes.some(({ pool }) => pool?.name === lv);
      this.#account = await readGroup(this.#context.lvm, this.#name, isOwn, late.signal);
    } catch (error) {
      const kind = error instanceof LvmError ? error.kind : "other";
      const missing = `volume group ${this.#name} is not on this node; create it with vgcreate, or bring its disks back`;
      this.#account = new LvmError(kind, kind === "noGroup" ? missing : messageOf(error));
    } finally {
      cancel();
    }
  }

  #publish(): void {
    const [account, classes] = [this.#account, this.#classes];
    for (const id of this.#finished.splice(0)) {
      const lv = account instanceof LvmError ? undefined : account.lvs.get(id);
      if (lv) lv.tags = lv.tags.filter((tag) => tag !== UNFINISHED);
    }
    this.#status =
      account instanceof LvmError
        ? {
            problem: account.kind === "noGroup" ? undefined : account.message,
            classes: classes.map((entry) => unreadable(identityOf(entry), account.message)),
          }
        : { classes: classes.map((entry) => statusOf(account, entry, classes)) };
  }
}
