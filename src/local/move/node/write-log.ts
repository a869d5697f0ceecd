/**
 * Learns from the kernel's block tracepoint which chunks of a device are written, so that the last pass of a move need
 * not read the others. It works on any block device, and changes nothing about the device.
 */
import { constants } from "node:fs";
import { type FileHandle, mkdir, open, readdir, readFile, rmdir, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { sleep, systemClock } from "../../../runtime/clock.ts";
import { InTurn } from "../../../runtime/in-turn.ts";
import { clearTarget, makeTarget } from "../../node/target.ts";
import { must, type Tools } from "../../node/tools.ts";
import type { Layout } from "./disk.ts";
import type { Selection } from "./transfer.ts";

const SECTOR = 512;
const EVENT = "events/block/block_bio_queue";
const EVENT_LINE = /: block_bio_queue: \d+,\d+ (\S+) (\d+) \+ (\d+) \[/g;
const PREFIX = "zea-move-";
/** For each processor. It holds about 18,000 writes. */
const BUFFER_KIB = 1024;
const DRAIN_MS = 50;
const SETTLE_MS = 200;
const SETTLE_TRIES = 2_000;

/** The chunks that the kernel's trace has named. */
export class WrittenChunks {
  events = 0;
  /** Discards are left out, as in the device's own count. */
  sectors = 0;
  readonly #layout: Layout;
  /**
   * A write is traced before it lands, so a pass that follows its event may still read the old bytes. That is why this
   * is never cleared.
   */
  readonly #ever: Uint8Array;
  #recent: Uint8Array;
  #rest = "";

  constructor(layout: Layout) {
    this.#layout = layout;
    this.#ever = new Uint8Array(layout.chunks);
    this.#recent = new Uint8Array(layout.chunks);
  }

  /** Takes the trace's text, in pieces of any length. */
  read(piece: string): void {
    const text = this.#rest + piece;
    const end = text.lastIndexOf("\n") + 1;
    this.#rest = text.slice(end);
    const perChunk = this.#layout.chunkBytes / SECTOR;
    for (const [, kind = "", start, length] of text.slice(0, end).matchAll(EVENT_LINE)) {
      const [first, last] = [
        Math.floor(Number(start) / perChunk),
        Math.ceil((Number(start) + Number(length)) / perChunk),
      ];
      this.#ever.fill(1, first, last);
      this.#recent.fill(1, first, last);
      this.events++;
      if (!kind.includes("D")) this.sectors += Number(length);
    }
  }

  /** The chunks that were written at any time, or since the last call. */
  take(since: "start" | "lastCall"): Selection {
    const chunks = since === "start" ? this.#ever.slice() : this.#recent;
    this.#recent = new Uint8Array(this.#layout.chunks);
    return (chunk) => chunks[chunk] === 1;
  }
}

/** The sectors that were written to a device since it appeared, and the requests that are under way. */
export async function countersOf(device: string): Promise<{ written: number; discarded: number; inFlight: number }> {
  const fields = (await readFile(`/sys/dev/block/${device}/stat`, "utf8")).trim().split(/\s+/).map(Number);
  return { written: fields[6] ?? 0, inFlight: fields[8] ?? 0, discarded: fields[13] ?? 0 };
}

export type WriteLog = {
  /** Throws if a write may have been missed. */
  take(since: "start" | "lastCall"): Promise<Selection>;
  close(): Promise<void>;
};

export class Tracing {
  readonly #tools: Tools;
  readonly #mountPoint: string;
  readonly #turns = new InTurn();

  constructor(tools: Tools, mountPoint: string) {
    this.#tools = tools;
    this.#mountPoint = mountPoint;
  }

  /** Once this resolves, each write that has not landed yet is in the log. `device` is `major:minor`. */
  async start(volume: string, device: string, layout: Layout): Promise<WriteLog> {
    const root = await this.#openRoot();
    const instance = instanceIn(root, volume);
    const chunks = new WrittenChunks(layout);
    const stop = new AbortController();
    const text = Buffer.alloc(2 ** 16);
    let pipe: FileHandle | undefined;
    let draining = Promise.resolve();

    async function drain(): Promise<void> {
      while (pipe) {
        const { bytesRead } = await pipe.read(text, 0, text.length, null).catch((error: NodeJS.ErrnoException) => {
          if (error.code === "EAGAIN") return { bytesRead: 0 };
          throw error;
        });
        if (bytesRead === 0) return;
        chunks.read(text.toString("latin1", 0, bytesRead));
      }
    }
    const inTurn = <T>(work: () => Promise<T>): Promise<T> => this.#turns.run([volume], work);
    async function close(): Promise<void> {
      stop.abort();
      await draining;
      await pipe?.close();
      await rmdir(instance).catch(() => {});
      await root.close();
    }

    try {
      await rmdir(instance).catch(() => {});
      await mkdir(instance);
      const [major = 0, minor = 0] = device.split(":").map(Number);
      const writes = `dev == ${major * 2 ** 20 + minor} && nr_sector > 0 && !(rwbs ~ "R*")`;
      await writeFile(join(instance, "buffer_size_kb"), String(BUFFER_KIB));
      await writeFile(join(instance, EVENT, "filter"), writes);
      await writeFile(join(instance, EVENT, "enable"), "1");
      await writeFile(join(instance, "tracing_on"), "1");
      pipe = await open(join(instance, "trace_pipe"), constants.O_RDONLY | constants.O_NONBLOCK);
      draining = (async () => {
        // A read that fails here fails again in `take`, or shows there as an event that is missing.
        while (!stop.signal.aborted) {
          await inTurn(drain).catch(() => {});
          await sleep(systemClock, DRAIN_MS, stop.signal);
        }
      })();
      const before = await writtenOnceIdle(device);
      const take = (since: "start" | "lastCall"): Promise<Selection> =>
        inTurn(async () => {
          const { written } = await countersOf(device);
          await drain();
          const { lost, read } = await tallyOf(instance);
          const isOn = await Promise.all(
            ["tracing_on", `${EVENT}/enable`].map((file) => readFile(join(instance, file))),
          );
          if (!isOn.every((value) => value.toString().trim() === "1")) throw new Error("the trace was switched off");
          if (lost > 0 || read !== chunks.events) throw new Error("the trace has lost writes");
          if (written - before > chunks.sectors) throw new Error("the device counts more writes than the trace has");
          return chunks.take(since);
        });
      return { take, close };
    } catch (error) {
      await close();
      throw error;
    }
  }

  /** Ends the trace that a killed process has left running. */
  async clear(volume: string): Promise<void> {
    const root = await this.#openRoot();
    await rmdir(instanceIn(root, volume)).catch(() => {});
    await root.close();
  }

  /** A container has no tracefs. It is mounted only for as long as it takes to open it. */
  #openRoot(): Promise<FileHandle> {
    const [tools, path] = [this.#tools, this.#mountPoint];
    return this.#turns.run([path], async () => {
      await clearTarget(tools, path);
      await makeTarget(path, "directory");
      await must(tools, "mount", ["--types", "tracefs", "--", "tracefs", path]);
      return open(path, "r").finally(() => must(tools, "umount", ["--lazy", "--", path]));
    });
  }
}

const instanceIn = (root: FileHandle, volume: string): string =>
  `/proc/self/fd/${root.fd}/instances/${PREFIX}${volume}`;

/** Waits for the writes that began before the trace did. */
async function writtenOnceIdle(device: string): Promise<number> {
  await sleep(systemClock, SETTLE_MS);
  for (let tries = 0; tries < SETTLE_TRIES; tries++) {
    const { written, inFlight } = await countersOf(device);
    if (inFlight === 0) return written;
    await sleep(systemClock, 2);
  }
  throw new Error("the device is never idle");
}

async function tallyOf(instance: string): Promise<{ lost: number; read: number }> {
  const processors = await readdir(join(instance, "per_cpu"));
  const stats = await Promise.all(processors.map((name) => readFile(join(instance, "per_cpu", name, "stats"), "utf8")));
  const sum = (pattern: RegExp): number =>
    [...stats.join("").matchAll(pattern)].reduce((total, [, count]) => total + Number(count), 0);
  return { lost: sum(/(?:overrun|dropped events): (\d+)/g), read: sum(/read events: (\d+)/g) };
}
