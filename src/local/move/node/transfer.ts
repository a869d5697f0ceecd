/**
 * Makes one device equal to another. The old node sends the chunks whose hashes differ. The new node reads each one
 * back from its disk and answers with its hash, so both ends know what the copy holds.
 */
import type { TLSSocket } from "node:tls";
import { messageOf } from "../../../runtime/errors.ts";
import { type Disk, digestOf, HASH_BYTES, type Layout, type Run } from "./disk.ts";
import { type Frame, framesIn, type Link, OP, sendFrame } from "./link.ts";

/** Which chunks a pass looks at. */
export type Selection = (chunk: number) => boolean;
export type OnProgress = (doneBytes: number, totalBytes: number) => void;
export type Passed = { readBytes: number; sentBytes: number; sent: Selection };
export const EVERYTHING: Selection = () => true;

const BATCHES_AT_ONCE = 8;
/** So that no flush takes long, least of all the last. */
const FLUSH_EVERY_BYTES = 2 ** 28;

/** Reads the selected chunks, a few batches at a time. */
class Reader {
  readonly #disk: Disk;
  readonly #batches: Buffer[];

  constructor(disk: Disk) {
    this.#disk = disk;
    this.#batches = Array.from({ length: BATCHES_AT_ONCE }, () => disk.layout.newBatch());
  }

  async each(
    selection: Selection,
    use: (run: Run, data: Buffer) => Promise<void> | void,
    onProgress: OnProgress,
    signal: AbortSignal,
  ): Promise<void> {
    const { layout } = this.#disk;
    let [doneBytes, totalBytes] = [0, 0];
    for (const run of layout.runs(selection)) totalBytes += layout.bytesIn(run);
    // One failure closes the generator, which ends the other loops too.
    const runs = layout.runs(selection);
    const loops = this.#batches.map(async (batch) => {
      for (const run of runs) {
        signal.throwIfAborted();
        await use(run, await this.#disk.read(run, batch));
        doneBytes += layout.bytesIn(run);
        onProgress(doneBytes, totalBytes);
      }
    });
    await Promise.allSettled(loops);
    await Promise.all(loops);
  }
}

/** Reads the whole device. */
export async function digestOfDisk(disk: Disk, onProgress: OnProgress, signal: AbortSignal): Promise<string> {
  const table = disk.layout.newTable();
  const note = ({ first }: Run, data: Buffer): void => void disk.layout.hashesOf(data).copy(table, first * HASH_BYTES);
  await new Reader(disk).each(EVERYTHING, note, onProgress, signal);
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

  constructor(disk: Disk, link: Link) {
    this.#layout = disk.layout;
    this.#reader = new Reader(disk);
    this.#link = link;
    this.#table = disk.layout.newTable();
  }

  /** The first pass looks at everything, whatever is selected. */
  pass(selection: Selection, onProgress: OnProgress, signal: AbortSignal): Promise<Passed> {
    return this.#knowsCopy ? this.#pass(selection, false, onProgress, signal) : this.verify(onProgress, signal);
  }

  /** A pass that reads both volumes in full. It throws if the copy no longer holds what an earlier pass left there. */
  verify(onProgress: OnProgress, signal: AbortSignal): Promise<Passed> {
    return this.#pass(EVERYTHING, true, onProgress, signal);
  }

  async #pass(selection: Selection, readsCopy: boolean, onProgress: OnProgress, signal: AbortSignal): Promise<Passed> {
    const [layout, link, table] = [this.#layout, this.#link, this.#table];
    const sent = new Uint8Array(layout.chunks);
    let [readBytes, sentBytes] = [0, 0];
    const compare = async (run: Run, data: Buffer): Promise<void> => {
      const own = layout.hashesOf(data);
      readBytes += data.length;
      const part = (whole: Buffer, unit: number, { first, count }: Run): Buffer =>
        whole.subarray((first - run.first) * unit, (first - run.first + count) * unit);
      const held = table.subarray(run.first * HASH_BYTES, (run.first + run.count) * HASH_BYTES);
      if (readsCopy) {
        const found = await link.ask(OP.hash, run.first, Buffer.of(run.count));
        if (this.#knowsCopy && !found.equals(held)) {
          const at = run.first * layout.chunkBytes;
          throw new Error(`the new volume has changed by itself after offset ${at}; check its disk`);
        }
        found.copy(held);
      }
      if (held.equals(own)) return;
      const differs = (first: number): boolean =>
        !part(own, HASH_BYTES, { first, count: 1 }).equals(part(held, HASH_BYTES, { first, count: 1 }));
      const writes = [...layout.runs(differs, run)].map(async (changed) => {
        const stored = await link.ask(OP.write, changed.first, part(data, layout.chunkBytes, changed));
        if (!stored.equals(part(own, HASH_BYTES, changed))) {
          const at = changed.first * layout.chunkBytes;
          throw new Error(`the new volume reads back other bytes than were written at offset ${at}; check its disk`);
        }
        stored.copy(table, changed.first * HASH_BYTES);
        sent.fill(1, changed.first, changed.first + changed.count);
        sentBytes += layout.bytesIn(changed);
      });
      await Promise.all(writes);
    };
    await this.#reader.each(selection, compare, onProgress, signal);
    this.#knowsCopy = true;
    await link.ask(OP.flush);
    return { readBytes, sentBytes, sent: (chunk) => sent[chunk] === 1 };
  }

  /** Has the new node confirm that it holds the same, and take no more writes. */
  async seal(): Promise<void> {
    await this.#link.ask(OP.seal, 0, Buffer.from(digestOf(this.#table)));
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
  let unflushedBytes = 0;

  function runAt(first: number, count: number): Run {
    const isInside = count > 0 && first + count <= layout.chunks && count * layout.chunkBytes <= layout.batchBytes;
    if (!isInside) throw new Error(`${count} chunks from chunk ${first} are no batch of this volume`);
    return { first, count };
  }
  async function readBack(run: Run, batch: Buffer): Promise<Buffer> {
    const hashes = layout.hashesOf(await disk.read(run, batch));
    hashes.copy(table, run.first * HASH_BYTES);
    return hashes;
  }
  async function flush(): Promise<undefined> {
    unflushedBytes = 0;
    await disk.flush();
  }
  async function answer({ op, chunk, payload }: Frame, batch: Buffer): Promise<Buffer | undefined> {
    if (op === OP.hello) return void onHello(payload);
    if (op === OP.flush || op === OP.seal) return flush();
    if (op === OP.hash) return readBack(runAt(chunk, payload.readUInt8(0)), batch);
    if (op !== OP.write) throw new Error(`request ${op} is unknown`);
    const run = runAt(chunk, Math.ceil(payload.length / layout.chunkBytes));
    if (payload.length !== layout.bytesIn(run)) throw new Error(`chunk ${chunk} came incomplete`);
    beforeWrite();
    payload.copy(batch);
    await disk.write(run, batch);
    unflushedBytes += payload.length;
    if (unflushedBytes >= FLUSH_EVERY_BYTES) await flush();
    return readBack(run, batch);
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
        if (digestOf(table) !== frame.payload.toString()) throw new Error("the copy differs from the old volume");
        return digestOf(table);
      }
      const ended = work.catch(() => {}).finally(() => working.delete(ended));
      working.add(ended);
      answered = answered.then(async () => sendFrame(socket, OP.done, 0, await work));
      lane.done = answered;
      // The old node may send nothing more until it has this answer.
      answered.catch((error: unknown) => conclude(socket, error));
    }
    await answered;
    return undefined;
  } finally {
    await Promise.all(working);
  }
}

/** Gives the last answer, and hangs up. */
export function conclude(socket: TLSSocket, failure?: unknown): void {
  if (socket.writableEnded) return;
  if (failure) sendFrame(socket, OP.failed, 0, Buffer.from(messageOf(failure)));
  else sendFrame(socket, OP.done);
  socket.end().resume();
}
