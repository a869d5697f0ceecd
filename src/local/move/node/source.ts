/** The old node's part in a move. It only ever reads the volume. */
import type { FileHandle } from "node:fs/promises";
import { systemClock as clock, sleep } from "../../../runtime/clock.ts";
import { messageOf } from "../../../runtime/errors.ts";
import { deviceBytes } from "../../mount-table.ts";
import { Disk, Layout } from "./disk.ts";
import { holdUnused } from "./fence.ts";
import { type BlockDevice, blockDeviceOf, inItsTurn, type Job } from "./job.ts";
import { Link, OP } from "./link.ts";
import { digestOfDisk, EVERYTHING, type OnProgress, type Passed, type Selection, Sender } from "./transfer.ts";
import { countersOf, type Pass, type WriteLog } from "./write-log.ts";

const REPORT_EVERY_MS = 3_000;
const MOST_PASSES = 5;
/** A pass that sent no more than this has caught up. */
const LITTLE_BYTES = 2 ** 24;
/** How often the copy is brought up to date while the stop waits. Without a write log, that reads the whole volume. */
const REFRESH_MS = { logged: 5_000, fenced: 1_000, unlogged: 600_000 };
const PING_MS = 5_000;
/** Behind the fence, this much is sent at once: it may be the last that the pod writes. */
const BURST_SECTORS = 2 ** 11;
const UNMOUNT_POLL_MS = 20;
/** A volume that is still in use this long after the fence is reported. */
const IN_USE_MS = 10_000;

/** Copies until the new node has sealed the copy. */
export async function sendVolume(job: Job): Promise<void> {
  const { record, copy, signal } = job;
  if (job.peer().sealed) return;
  const identity = await job.identity();
  await job.report({ certificate: identity.fingerprint, caughtUp: undefined });
  const { host, port, certificate } = job.peer();
  // The job starts again when the new node has published these.
  if (!host || !port || !certificate) return;

  const device = await blockDeviceOf(job, record.sourceId);
  const layout = new Layout(record.sizeBytes);
  const disk = await Disk.open(device.path, layout, "read");
  let link: Link | undefined;
  const hangUp = (): void => link?.close();
  signal.addEventListener("abort", hangUp);
  const changes = new Changes(job, device, layout);
  try {
    await requireSize(job, device);
    link = await Link.open({ host, port, certificate, move: copy.metadata.uid ?? "" }, identity, layout.batchBytes);
    await link.ask(OP.hello, [], Buffer.from(JSON.stringify({ round: record.round, sectorBytes: device.sectorBytes })));
    await job.report({ problem: undefined });
    await copyUntilSealed(job, { device, disk, link, changes });
  } finally {
    signal.removeEventListener("abort", hangUp);
    hangUp();
    await changes.close();
    await disk.close();
  }
}

type Session = { device: BlockDevice; disk: Disk; link: Link; changes: Changes };

async function copyUntilSealed(job: Job, { device, disk, link, changes }: Session): Promise<void> {
  const { signal, log } = job;
  const sender = new Sender(disk, link);
  let [passes, passedAt, passedSectors, pingedAt] = [0, 0, 0, clock.now()];
  async function pass(which: Pass | "verifying", cut?: AbortSignal): Promise<Passed> {
    const start = clock.now();
    passedSectors = (await countersOf(device.number)).sectors;
    const selection = await changes.take(which === "last" ? "last" : "next");
    const onProgress = progressOf(job, ++passes);
    const passed = await (which === "verifying"
      ? sender.verify(onProgress, signal)
      : sender.pass(selection, onProgress, signal, cut));
    passedAt = clock.now();
    const { readBytes, sentBytes } = passed;
    log.debug({ pass: passes, which, readBytes, sentBytes, ms: Math.round(passedAt - start) }, "copied changes");
    return passed;
  }

  async function catchUp(): Promise<void> {
    for (let [left, before] = [MOST_PASSES, Number.POSITIVE_INFINITY]; left > 0; left--) {
      const { sentBytes } = await pass("next");
      if (sentBytes <= LITTLE_BYTES || sentBytes > before / 2 || job.own().fenced) break;
      before = sentBytes;
    }
  }

  /** Tests the copy, and the write log too. A log that was lost begins again here, where that costs no pass. */
  async function verify(): Promise<void> {
    const wasLogged = changes.isLogged;
    if (!wasLogged) await changes.start();
    const { sent, sentBytes } = await pass("verifying");
    if (wasLogged) await changes.expect(sent);
    if (sentBytes > LITTLE_BYTES) await catchUp();
    await link.ask(OP.flush);
  }

  let pollMs = UNMOUNT_POLL_MS;
  async function holdIfStopped(): Promise<FileHandle | undefined> {
    if (!job.own().fenced) return undefined;
    const start = clock.now();
    const held = await holdUnused(device.path, device.number);
    // A disruption budget can hold the stop for hours, and a look at a long mount table is not free.
    pollMs = Math.min(Math.max(UNMOUNT_POLL_MS, 10 * (clock.now() - start)), 1_000);
    return held;
  }

  async function isRefreshDue(): Promise<boolean> {
    const mode = changes.isLogged ? (job.own().fenced ? "fenced" : "logged") : "unlogged";
    if (clock.now() - passedAt >= REFRESH_MS[mode]) return true;
    return mode === "fenced" && (await countersOf(device.number)).sectors - passedSectors >= BURST_SECTORS;
  }

  /** It ends early if the pods stop, since the last pass may have to read the same chunks again. */
  async function refresh(): Promise<void> {
    const over = new AbortController();
    async function untilStopped(): Promise<void> {
      for (await sleep(clock, pollMs, over.signal); !over.signal.aborted; await sleep(clock, pollMs, over.signal)) {
        const held = await holdIfStopped();
        if (held) return held.close();
      }
    }
    const both = [pass("next", over.signal), untilStopped()].map((work) => work.finally(() => over.abort()));
    await Promise.allSettled(both);
    await Promise.all(both);
  }

  async function finishIfStopped(): Promise<boolean> {
    const held = await holdIfStopped();
    if (!held) return false;
    try {
      const start = clock.now();
      job.report({ inUse: undefined }).catch(() => {});
      // A raw volume's last writes may still be in the page cache.
      await disk.flush();
      const before = await countersOf(device.number);
      const { readBytes, sentBytes } = await pass("last");
      await disk.flush();
      if (before.sectors !== (await countersOf(device.number)).sectors)
        throw new Error(`something on the node still writes to ${device.path}`);
      await requireSize(job, device);
      const ms = Math.round(clock.now() - start);
      log.info({ readBytes, sentBytes, ms, writeLog: changes.isLogged }, "copied the last changes");
      // The controller may act on the seal, and so end this job, before the answer is here.
      await sender.seal();
      return true;
    } finally {
      await held.close();
    }
  }

  // After a restart the pods may be waiting already. The first pass reads both volumes in full.
  if (await finishIfStopped()) return;
  await inItsTurn(job, async () => {
    await changes.start();
    await catchUp();
    await verify();
  });
  await job.report({ caughtUp: true, pass: undefined, doneBytes: undefined, totalBytes: undefined });

  let openAt = clock.now();
  while (!(await finishIfStopped())) {
    signal.throwIfAborted();
    const { fenced } = job.own();
    if (fenced && clock.now() - openAt >= IN_USE_MS) await job.report({ inUse: true });
    if (await isRefreshDue()) await refresh();
    else if (clock.now() - pingedAt >= PING_MS) {
      await link.ask(OP.flush);
      pingedAt = clock.now();
    } else await job.pause(fenced ? pollMs : PING_MS);
    if (!fenced) openAt = clock.now();
  }
}

/** Reads the whole old volume once more. The controller compares the result with what the new node sealed. */
export async function proveVolume(job: Job): Promise<void> {
  if (job.own().proof) return;
  const device = await blockDeviceOf(job, job.record.sourceId);
  await job.report({ problem: undefined });
  const disk = await Disk.open(device.path, new Layout(device.bytes), "read");
  const proof = await inItsTurn(job, () => digestOfDisk(disk, progressOf(job), job.signal)).finally(() => disk.close());
  await job.report({ proof });
}

/** Confirms that the old volume is there, without which the copy of a cancelled move is not removed. */
export async function releaseVolume(job: Job): Promise<void> {
  const { sourceId } = job.record;
  if (!(await job.manager.find(sourceId)))
    throw new Error(`volume ${sourceId} is in none of the node's device classes`);
  await job.report({ released: true, problem: undefined });
}

async function requireSize({ record }: Job, { number }: BlockDevice): Promise<void> {
  const bytes = await deviceBytes(number);
  if (bytes === record.sizeBytes) return;
  throw new Error(`the volume has ${bytes} bytes, and had ${record.sizeBytes}; call the move off, and ask again`);
}

function progressOf(job: Job, pass?: number): OnProgress {
  let reportedAt = clock.now();
  return (doneBytes, totalBytes) => {
    if (clock.now() - reportedAt < REPORT_EVERY_MS) return;
    reportedAt = Number.POSITIVE_INFINITY;
    const again = (): void => {
      reportedAt = clock.now();
    };
    job.report({ pass, doneBytes, totalBytes }).then(again, again);
  };
}

/** Which chunks may have changed. Whenever the write log is in doubt, that is all of them. */
class Changes {
  readonly #job: Job;
  readonly #layout: Layout;
  readonly #start: () => Promise<WriteLog>;
  #log: WriteLog | undefined;

  constructor(job: Job, { number }: BlockDevice, layout: Layout) {
    this.#job = job;
    this.#layout = layout;
    this.#start = () => job.tracing.start(job.record.sourceId, number, layout);
  }

  get isLogged(): boolean {
    return this.#log !== undefined;
  }

  async start(): Promise<void> {
    this.#log = await this.#start().catch((error: unknown) => this.#giveUp(error));
  }

  async take(which: Pass): Promise<Selection> {
    return (await this.#log?.take(which).catch((error: unknown) => this.#giveUp(error))) ?? EVERYTHING;
  }

  /** Gives the log up unless it knows of each of these chunks. */
  async expect(changed: Selection): Promise<void> {
    const written = await this.#log?.written().catch((error: unknown) => this.#giveUp(error));
    const [[missed] = []] = written ? this.#layout.batches((chunk) => changed(chunk) && !written(chunk)) : [];
    if (missed !== undefined)
      await this.#giveUp(`the trace has missed a write at offset ${missed * this.#layout.chunkBytes}`);
  }

  async close(): Promise<void> {
    const log = this.#log;
    this.#log = undefined;
    await log?.close();
  }

  async #giveUp(error: unknown): Promise<undefined> {
    this.#job.log.warn({ error: messageOf(error) }, "cannot follow writes, so the stop will read the whole volume");
    await this.close();
  }
}
