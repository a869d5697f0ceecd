/** A block device in chunks, read and written past the page cache, which is stale under a mounted file system. */
import { createHash } from "node:crypto";
import { constants } from "node:fs";
import { type FileHandle, open } from "node:fs/promises";

declare const WebAssembly: { Memory: new (size: { initial: number }) => { buffer: ArrayBuffer } };

/** The first half of a chunk's SHA-256. */
export const HASH_BYTES = 16;
const SMALLEST_CHUNK = 2 ** 14;
/** Keeps the hashes of one volume within 32 MiB. */
const MOST_CHUNKS = 2 ** 21;
const BATCH_BYTES = 2 ** 20;
const WASM_PAGE = 2 ** 16;

/** Chunks that follow each other. */
export type Run = { first: number; count: number };

export class Layout {
  readonly sizeBytes: number;
  readonly chunkBytes: number;
  readonly chunks: number;
  /** The most that is read or sent at once. */
  readonly batchBytes: number;
  readonly #zeros: Buffer;
  readonly #hashOfZeros: Buffer;

  constructor(sizeBytes: number) {
    this.sizeBytes = sizeBytes;
    this.chunkBytes = Math.max(SMALLEST_CHUNK, 2 ** Math.ceil(Math.log2(sizeBytes / MOST_CHUNKS)));
    this.chunks = Math.ceil(sizeBytes / this.chunkBytes);
    this.batchBytes = Math.max(BATCH_BYTES, this.chunkBytes);
    this.#zeros = Buffer.alloc(this.chunkBytes);
    this.#hashOfZeros = sha256(this.#zeros);
  }

  /** The last chunk may be short. */
  bytesIn({ first, count }: Run): number {
    return Math.min(count * this.chunkBytes, this.sizeBytes - first * this.chunkBytes);
  }

  /** The chunks of `within` that are wanted, in runs of at most one batch. */
  *runs(isWanted: (chunk: number) => boolean, within: Run = { first: 0, count: this.chunks }): Generator<Run> {
    const [end, most] = [within.first + within.count, this.batchBytes / this.chunkBytes];
    for (let first = within.first; first < end; ) {
      let count = 0;
      while (count < most && first + count < end && isWanted(first + count)) count++;
      if (count > 0) yield { first, count };
      first += Math.max(count, 1);
    }
  }

  hashesOf(data: Buffer): Buffer {
    const hashes = Buffer.alloc(Math.ceil(data.length / this.chunkBytes) * HASH_BYTES);
    for (let at = 0; at < data.length; at += this.chunkBytes) {
      const chunk = data.subarray(at, at + this.chunkBytes);
      const hash = chunk.equals(this.#zeros) ? this.#hashOfZeros : sha256(chunk);
      hash.copy(hashes, (at / this.chunkBytes) * HASH_BYTES, 0, HASH_BYTES);
    }
    return hashes;
  }

  /** Room for the hash of each chunk. */
  newTable(): Buffer {
    return Buffer.alloc(this.chunks * HASH_BYTES);
  }

  /** Direct I/O needs memory that starts at a page, and in Node.js only WebAssembly's is sure to. */
  newBatch(): Buffer {
    return Buffer.from(new WebAssembly.Memory({ initial: this.batchBytes / WASM_PAGE }).buffer);
  }
}

const sha256 = (data: Buffer): Buffer => createHash("sha256").update(data).digest();

/** Stands for the whole content of a volume. */
export const digestOf = (table: Buffer): string => sha256(table).toString("hex");

export class Disk {
  readonly layout: Layout;
  readonly #file: FileHandle;

  private constructor(file: FileHandle, layout: Layout) {
    this.#file = file;
    this.layout = layout;
  }

  static async open(path: string, layout: Layout, access: "read" | "write"): Promise<Disk> {
    const mode = access === "read" ? constants.O_RDONLY : constants.O_RDWR;
    return new Disk(await open(path, mode | constants.O_DIRECT), layout);
  }

  /** Gives the part of `batch` that it has filled. */
  async read(run: Run, batch: Buffer): Promise<Buffer> {
    const [at, length] = [run.first * this.layout.chunkBytes, this.layout.bytesIn(run)];
    const { bytesRead } = await this.#file.read(batch, 0, length, at);
    if (bytesRead !== length) throw new Error(`the volume gave ${bytesRead} of ${length} bytes at offset ${at}`);
    return batch.subarray(0, length);
  }

  async write(run: Run, batch: Buffer): Promise<void> {
    const [at, length] = [run.first * this.layout.chunkBytes, this.layout.bytesIn(run)];
    const { bytesWritten } = await this.#file.write(batch, 0, length, at);
    if (bytesWritten !== length) throw new Error(`the volume took ${bytesWritten} of ${length} bytes at offset ${at}`);
  }

  flush(): Promise<void> {
    return this.#file.sync();
  }

  close(): Promise<void> {
    return this.#file.close();
  }
}
