/**
 * Makes one device equal to another. The old node sends the chunks whose hashes differ. The new node reads each one
 * back from its disk and answers with its hash, so both ends know what the copy holds.
 */
import type { TLSSocket } from "node:tls";
import { messageOf } from "../../../runtime/errors.ts";
import { type Disk, digestOf, HASH_BYTES, type Layout } from "./disk.ts";
import { type Frame, framesIn, type Link, OP, sendFrame } from "./link.ts";

/** Which chunks a pass looks at. */
export type Selection = (chunk: number) => boolean;
export type OnProgress = (doneBytes: number, totalBytes: number) => void;
export type Passed = { readBytes: number; sentBytes: number; sent: Selection };
export const EVERYTHING: Selection = () => true;

const BATCHES_AT_ONCE = 8;
/** For each batch. Scattered chunks would otherwise wait for the disk one by one. */
const RUNS_AT_ONCE = 8;
/** The new node flushes beside its writes, so that little is left for the seal. Past `most`, the writes wait. */
const UNFLUSHED_BYTES = { least: 2 ** 24, most: 2 ** 28 };

/** Once this ends, in any way, none of the requests is under way. */
async function eachRun(disk: Disk, access: "read" | "write", chunks: number[], batch: Buffer): Promise<void> {
  const runs = disk.layout.runsOf(chunks);
  const left = runs.values();
  const loops = runs.slice(0, RUNS_AT_ONCE).map(async () => {
    for (const run of left) await disk[access](run, batch.subarray(run.at));
  });
  await Promise.allSettled(loops);
  await Promise.all(loops);
}

/** Gives the part of `batch` that it has filled. */
async function readChunks(disk: Disk, chunks: number[], batch: Buffer): Promise<Buffer> {
  await eachRun(disk, "read", chunks, batch);
  return batch.subarray(0, disk.layout.bytesOf(chunks));
}

const entryOf = (hashes: Buffer, index: number): Buffer =>
  hashes.subarray(index * HASH_BYTES, (index + 1) * HASH_BYTES);
/** `chunks` are in ascending order. */
const isOneRun = (chunks: number[]): boolean => (chunks.at(-1) ?? 0) - (chunks[0] ?? 0) === chunks.length - 1;
function lookUp(table: Buffer, chunks: number[]): Buffer {
  const [first = 0] = chunks;
  if (isOneRun(chunks)) return table.subarray(first * HASH_BYTES, (first + chunks.length) * HASH_BYTES);
  return Buffer.concat(chunks.map((chunk) => entryOf(table, chunk)));
}
function note(table: Buffer, chunks: number[], hashes: Buffer): void {
  if (isOneRun(chunks)) hashes.copy(lookUp(table, chunks));
  else for (const [index, chunk] of chunks.entries()) entryOf(hashes, index).copy(table, chunk * HASH_BYTES);
}

/** Reads the selected chunks, a few batches at a time. */
class Reader {
  readonly #disk: Disk;
  readonly #batches: Buffer[];

  constructor(disk: Disk) {
    this.#disk = disk;
    this.#batches = Array.from({ length: BATCHES_AT_ONCE }, () => disk.layout.newBatch());
  }

  /** Gives the bytes that it has read. `skips` is asked before each batch. */
  async each(
    selection: Selection,
    use: (chunks: number[], data: Buffer) => Promise<void> | void,
    onProgress: OnProgress,
    signal: AbortSignal,
    skips?: (chunks: number[]) => boolean,
  ): Promise<number> {
    const { layout } = this.#disk;
    let [doneBytes, totalBytes] = [0, 0];
    for (const chunks of layout.batches(selection)) totalBytes += layout.bytesOf(chunks);
    // One failure closes the generator, which ends the other loops too.
    const wanted = layout.batches(selection);
    const loops = this.#batches.map(async (batch) => {
      for (const chunks of wanted) {
        signal.throwIfAborted();
        if (skips?.(chunks)) continue;
        const data = await readChunks(this.#disk, chunks, batch);
        await use(chunks, data);
        doneBytes += data.length;
        onProgress(doneBytes, totalBytes);
      }
    });
    await Promise.allSettled(loops);
    await Promise.all(loops);
    return doneBytes;
  }
}

/** Reads the whole device. */
export async function digestOfDisk(disk: Disk, onProgress: OnProgress, signal: AbortSignal): Promise<string> {
  const table = disk.layout.newTable();
  const use = (chunks: number[], data: Buffer): void => note(table, chunks, disk.layout.hashesOf(data));
  await new Reader(disk).each(EVERYTHING, use, onProgress, signal);
  return digestOf(table);
}

/** The old node's end. After a failure it is of no further use. */
export class Sender {
  readonly #layout: Layout;
  readonly #reader: Reader;
  readonly #link: Link;
  /** The hashes of what the copy holds. Empty until a pass has asked for them. */
  readonly #table: Buffer;
  #knowsCopy = false;
  /** The chunks that a pass has left to the next. */
  #owed: Uint8Array | undefined;

  constructor(disk: Disk, link: Link) {
    this.#layout = disk.layout;
    this.#reader = new Reader(disk);
    this.#link = link;
    this.#table = disk.layout.newTable();
  }

  /** The first pass looks at everything, whatever is selected. A later one that is `cut` leaves its rest to the next. */
  pass(selection: Selection, onProgress: OnProgress, signal: AbortSignal, cut?: AbortSignal): Promise<Passed> {
    return this.#knowsCopy ? this.#pass(selection, false, onProgress, signal, cut) : this.verify(onProgress, signal);
  }

  /** A pass that reads both volumes in full. It throws if the copy no longer holds what an earlier pass left there. */
  verify(onProgress: OnProgress, signal: AbortSignal): Promise<Passed> {
    return this.#pass(EVERYTHING, true, onProgress, signal);
  }

  async #pass(
    selection: Selection,
    readsCopy: boolean,
    onProgress: OnProgress,
    signal: AbortSignal,
    cut?: AbortSignal,
  ): Promise<Passed> {
    const [layout, link, table] = [this.#layout, this.#link, this.#table];
    const sent = new Uint8Array(layout.chunks);
    const offsetOf = ([first = 0]: number[]): number => first * layout.chunkBytes;
    let sentBytes = 0;
    const compare = async (chunks: number[], data: Buffer): Promise<void> => {
      const own = layout.hashesOf(data);
      if (readsCopy) {
        const found = await link.ask(OP.hash, chunks);
        if (this.#knowsCopy && !found.equals(lookUp(table, chunks)))
          throw new Error(`the new volume has changed by itself after offset ${offsetOf(chunks)}; check its disk`);
        note(table, chunks, found);
      }
      const known = lookUp(table, chunks);
      if (own.equals(known)) return;
      const differs = (_: number, n: number): boolean => {
        const [start, end] = [n * HASH_BYTES, (n + 1) * HASH_BYTES];
        return own.compare(known, start, end, start, end) !== 0;
      };
      const [places, changed] = [[...chunks.keys()].filter(differs), chunks.filter(differs)];
      const partAt = (n: number): Buffer => data.subarray(n * layout.chunkBytes, (n + 1) * layout.chunkBytes);
      const payload = changed.length === chunks.length ? data : Buffer.concat(places.map(partAt));
      const stored = await link.ask(OP.write, changed, payload);
      if (!stored.equals(lookUp(own, places))) {
        const at = offsetOf(changed);
        throw new Error(`the new volume reads back other bytes than were written after offset ${at}; check its disk`);
      }
      note(table, changed, stored);
      for (const chunk of changed) sent[chunk] = 1;
      sentBytes += payload.length;
    };
    const owed = this.#owed;
    this.#owed = undefined;
    const isDue: Selection = owed ? (chunk) => owed[chunk] === 1 || selection(chunk) : selection;
    const skips = (chunks: number[]): boolean => {
      if (!cut?.aborted) return false;
      this.#owed ??= new Uint8Array(layout.chunks);
      for (const chunk of chunks) this.#owed[chunk] = 1;
      return true;
    };
    const readBytes = await this.#reader.each(isDue, compare, onProgress, signal, skips);
    this.#knowsCopy = true;
    return { readBytes, sentBytes, sent: (chunk) => sent[chunk] === 1 };
  }

  /** Has the new node confirm that it holds the same, and take no more writes. */
  async seal(): Promise<void> {
    if (this.#owed) throw new Error("the last pass was cut short");
    await this.#link.ask(OP.seal, [], Buffer.from(digestOf(this.#table)));
  }
}

export type Receiver = {
  disk: Disk;
  /** Each of these throws to refuse. */
  onHello(payload: Buffer): void;
  beforeWrite(): void;
};

/** The new node's end. Gives the digest once the copy is whole and on disk, and nothing if the old node leaves sooner. */
export async function receive(
  socket: TLSSocket,
  { disk, onHello, beforeWrite }: Receiver,
): Promise<string | undefined> {
  const { layout } = disk;
  const table = layout.newTable();
  let [unflushedBytes, flushes] = [0, 0];
  let flushed = Promise.resolve(undefined);

  function requireBatch(chunks: number[]): void {
    const isInside = chunks.every((chunk, n) => chunk < (chunks[n + 1] ?? layout.chunks));
    if (chunks.length === 0 || chunks.length > layout.batchChunks || !isInside)
      throw new Error(`${chunks.length} chunks from chunk ${chunks[0]} are no batch of this volume`);
  }
  async function readBack(chunks: number[], batch: Buffer): Promise<Buffer> {
    const hashes = layout.hashesOf(await readChunks(disk, chunks, batch));
    note(table, chunks, hashes);
    return hashes;
  }
  /** The kernel reports a failed flush only once, so a failure sticks to all later ones. */
  function flush(): Promise<undefined> {
    unflushedBytes = 0;
    flushes++;
    flushed = flushed.then(async () => {
      await disk.flush();
      flushes--;
      return undefined;
    });
    return flushed;
  }
  async function answer({ op, chunks, payload }: Frame, batch: Buffer): Promise<Buffer | undefined> {
    if (op === OP.hello) return void onHello(payload);
    if (op === OP.flush || op === OP.seal) return flush();
    if (op !== OP.hash && op !== OP.write) throw new Error(`request ${op} is unknown`);
    requireBatch(chunks);
    if (op === OP.hash) return readBack(chunks, batch);
    if (payload.length !== layout.bytesOf(chunks)) throw new Error(`the batch from chunk ${chunks[0]} came incomplete`);
    beforeWrite();
    payload.copy(batch);
    await eachRun(disk, "write", chunks, batch);
    unflushedBytes += payload.length;
    if (unflushedBytes >= UNFLUSHED_BYTES.most) await flush();
    else if (unflushedBytes >= UNFLUSHED_BYTES.least && flushes === 0) flush().catch(() => {});
    return readBack(chunks, batch);
  }

  // The old node never has two requests for one chunk under way, so they can run side by side.
  const lanes = Array.from({ length: BATCHES_AT_ONCE }, () => ({ batch: layout.newBatch(), done: Promise.resolve() }));
  const working = new Set<Promise<unknown>>();
  let answered = Promise.resolve();
  let count = 0;
  try {
    // The socket has to outlive the loop, or the last answer would be lost.
    for await (const frame of framesIn(socket.iterator({ destroyOnReturn: false }), layout.batchBytes)) {
      const lane = lanes[count++ % lanes.length];
      const isChunk = frame.op === OP.hash || frame.op === OP.write;
      await (isChunk ? lane?.done : answered);
      if (!lane || socket.destroyed) break;
      const work = answer(frame, lane.batch);
      if (frame.op === OP.seal) {
        await work;
        const digest = digestOf(table);
        if (digest !== frame.payload.toString()) throw new Error("the copy differs from the old volume");
        return digest;
      }
      const ended = work.catch(() => {}).finally(() => working.delete(ended));
      working.add(ended);
      answered = answered.then(async () => sendFrame(socket, OP.done, [], await work));
      lane.done = answered;
      // The old node may send nothing more until it has this answer.
      answered.catch((error: unknown) => conclude(socket, error));
    }
    await answered;
    return undefined;
  } finally {
    await Promise.all(working);
    await flushed.catch(() => {});
  }
}

/** Gives the last answer, and hangs up. */
export function conclude(socket: TLSSocket, failure?: unknown): void {
  if (socket.writableEnded) return;
  if (failure) sendFrame(socket, OP.failed, [], Buffer.from(messageOf(failure)));
  else sendFrame(socket, OP.done);
  socket.end().resume();
}
