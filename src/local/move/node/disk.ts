/** A block device in chunks, read and written past the page cache, which is stale under a mounted file system. */
import { hash } from "node:crypto";
import { constants, read, write } from "node:fs";
import { type FileHandle, open } from "node:fs/promises";

declare const WebAssembly: { Memory: new (size: { initial: number }) => { buffer: ArrayBuffer } };

/** The first half of a chunk's SHA-256. */
export const HASH_BYTES = 16;
/** A page of PostgreSQL. A batch of smaller ones would have more chunks than a frame can count. */
const SMALLEST_CHUNK = 2 ** 13;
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
  readonly batchChunks: number;
  readonly #zeros: Buffer;
  readonly #hashOfZeros: string;

  constructor(sizeBytes: number) {
    this.sizeBytes = sizeBytes;
    this.chunkBytes = Math.max(SMALLEST_CHUNK, 2 ** Math.ceil(Math.log2(sizeBytes / MOST_CHUNKS)));
    this.chunks = Math.ceil(sizeBytes / this.chunkBytes);
    this.batchBytes = Math.max(BATCH_BYTES, this.chunkBytes);
    this.batchChunks = this.batchBytes / this.chunkBytes;
    this.#zeros = Buffer.alloc(this.chunkBytes);
    this.#hashOfZeros = sha256(this.#zeros);
  }

  /** The last chunk may be short. */
  bytesIn({ first, count }: Run): number {
    return Math.min(count * this.chunkBytes, this.sizeBytes - first * this.chunkBytes);
  }

  /** The chunks that are wanted, a batch at a time. Scattered ones share a batch, which saves a request for each. */
  *batches(isWanted: (chunk: number) => boolean): Generator<number[]> {
    let batch: number[] = [];
    for (let chunk = 0; chunk < this.chunks; chunk++) {
      if (!isWanted(chunk) || batch.push(chunk) < this.batchChunks) continue;
      yield batch;
      batch = [];
    }
    if (batch.length > 0) yield batch;
  }

  /** `chunks` are in ascending order. `at` is where a run's data starts among theirs. */
  runsOf(chunks: readonly number[]): (Run & { at: number })[] {
    const runs: (Run & { at: number })[] = [];
    for (const [index, first] of chunks.entries()) {
      const last = runs.at(-1);
      if (last && last.first + last.count === first) last.count++;
      else runs.push({ first, count: 1, at: index * this.chunkBytes });
    }
    return runs;
  }

  bytesOf(chunks: readonly number[]): number {
    return chunks.reduce((sum, first) => sum + this.bytesIn({ first, count: 1 }), 0);
  }

  hashesOf(data: Buffer): Buffer {
    const hashes = Buffer.alloc(Math.ceil(data.length / this.chunkBytes) * HASH_BYTES);
    for (let at = 0; at < data.length; at += this.chunkBytes) {
      const chunk = data.subarray(at, at + this.chunkBytes);
      const whole = chunk.equals(this.#zeros) ? this.#hashOfZeros : sha256(chunk);
      hashes.write(whole, (at / this.chunkBytes) * HASH_BYTES, HASH_BYTES, "binary");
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

/** As text, since a Buffer for each chunk costs a good part of the hashing. */
const sha256 = (data: Buffer): string => hash("sha256", data, "binary");

/** Stands for the whole content of a volume. */
export const digestOf = (table: Buffer): string => hash("sha256", table, "hex");

type Done = (error: Error | null, bytes: number) => void;
type Transfer = (fd: number, data: Buffer, offset: number, length: number, position: number, done: Done) => void;

/** Close it only once every read and write has ended. */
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

  read(run: Run, batch: Buffer): Promise<void> {
    return this.#transfer(read, "gave", run, batch);
  }

  write(run: Run, batch: Buffer): Promise<void> {
    return this.#transfer(write, "took", run, batch);
  }

  /** By callback, which takes less time for each request than a FileHandle's methods. */
  #transfer(call: Transfer, verb: string, run: Run, batch: Buffer): Promise<void> {
    const [at, length] = [run.first * this.layout.chunkBytes, this.layout.bytesIn(run)];
    return new Promise((resolve, reject) =>
      call(this.#file.fd, batch, 0, length, at, (error, bytes) => {
        if (!error && bytes === length) resolve();
        else reject(error ?? new Error(`the volume ${verb} ${bytes} of ${length} bytes at offset ${at}`));
      }),
    );
  }

  flush(): Promise<void> {
    return this.#file.sync();
  }

  close(): Promise<void> {
    return this.#file.close();
  }
}
