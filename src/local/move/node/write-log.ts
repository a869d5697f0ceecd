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
import { EVERYTHING, type Selection } from "./transfer.ts";

const SECTOR = 512;
const EVENT = "events/block/block_bio_queue";
const EVENT_LINE = /: block_bio_queue: \d+,\d+ \S+ (\d+) \+ (\d+) \[/g;
const PREFIX = "zea-move-";
/** For each processor. It holds about 18,000 writes. */
const BUFFER_KIB = 1024;
const DRAIN_MS = 50;
const IDLE_TRIES = 100;
/** Once or twice, that is a write from before the trace, or one that was on its way when the device looked idle. */
const MOST_SURPRISES = 3;

/**
 * The chunks that the kernel's trace has named, and which of them a pass has to read.
 *
 * A write is traced before it lands, so a pass that follows its event may still read the old bytes. The device's own
 * count of sectors settles that. Whenever all that was traced has landed, the two counts are the same distance apart. A
 * greater distance means that a write is on its way, and a smaller one that a write was not traced.
 */
export class WrittenChunks {
  events = 0;
  sectors = 0;
  readonly #layout: Layout;
  /** For each chunk, the pass that was next when it was last written. */
  readonly #dueIn: Uint32Array;
  #nextPass = 1;
  /** The least distance so far, and the last pass that began at it. */
  #settled = { distance: Number.POSITIVE_INFINITY, pass: 0 };
  #surprises = 0;
  #rest = "";

  constructor(layout: Layout) {
    this.#layout = layout;
    this.#dueIn = new Uint32Array(layout.chunks);
  }

  /** Takes the trace's text, in pieces of any length. */
  read(piece: string): void {
    const text = this.#rest + piece;
    const end = text.lastIndexOf("\n") + 1;
    this.#rest = text.slice(end);
    const perChunk = this.#layout.chunkBytes / SECTOR;
    for (const [, start, length] of text.slice(0, end).matchAll(EVENT_LINE)) {
      const [first, last] = [Number(start) / perChunk, (Number(start) + Number(length)) / perChunk];
      this.#dueIn.fill(this.#nextPass, Math.floor(first), Math.ceil(last));
      this.events++;
      this.sectors += Number(length);
    }
  }

  readonly ever: Selection = this.#after(0);

  /** Begins a pass, which has to be completed. `counted` is the device's count of sectors, if it is idle. */
  take(counted: number | undefined, which: Pass): Selection {
    const [pass, before] = [this.#nextPass++, this.#settled];
    if (counted === undefined) return which === "last" ? EVERYTHING : this.#after(pass - 1);
    const distance = this.sectors - counted;
    if (distance > before.distance) return which === "last" ? this.ever : this.#after(pass - 1);
    this.#settled = { distance, pass };
    if (distance === before.distance) return this.#after(before.pass);
    if (before.pass > 0 && ++this.#surprises >= MOST_SURPRISES)
      throw new Error("the device counts more writes than the trace has");
    return EVERYTHING;
  }

  #after(pass: number): Selection {
    return (chunk) => (this.#dueIn[chunk] ?? 0) > pass;
  }
}

/** The sectors that were written or discarded since the device appeared, and the writes that are under way. */
export async function countersOf(device: string): Promise<{ sectors: number; writing: number | undefined }> {
  const fieldsOf = async (file: string): Promise<number[]> =>
    (await readFile(`/sys/dev/block/${device}/${file}`, "utf8")).trim().split(/\s+/).map(Number);
  const { 6: written = 0, 13: discarded = 0 } = await fieldsOf("stat");
  return { sectors: written + discarded, writing: (await fieldsOf("inflight"))[1] };
}

export type Pass = "next" | "last";

/** `take` and `written` throw if the trace cannot be trusted. */
export type WriteLog = {
  /** What a pass that begins now has to read. */
  take(which: Pass): Promise<Selection>;
  /** All that has been written since the log began. */
  written(): Promise<Selection>;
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

  /** `device` is `major:minor`. */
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
    /** Gives the device's count, if there is a moment at which it stands still. */
    async function drainAtIdle(): Promise<number | undefined> {
      for (let tries = 0; tries < IDLE_TRIES; tries++) {
        const before = await countersOf(device);
        await drain();
        const after = await countersOf(device);
        if (before.writing === 0 && after.writing === 0 && before.sectors === after.sectors) return before.sectors;
        await sleep(systemClock, 2);
      }
      return undefined;
    }
    async function requireWhole(): Promise<void> {
      const { lost, read } = await tallyOf(instance);
      const isOn = await Promise.all(["tracing_on", `${EVENT}/enable`].map((file) => readFile(join(instance, file))));
      if (!isOn.every((value) => value.toString().trim() === "1")) throw new Error("the trace was switched off");
      if (lost > 0 || read !== chunks.events) throw new Error("the trace has lost writes");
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
      const take = (which: Pass): Promise<Selection> =>
        inTurn(async () => {
          const counted = await drainAtIdle();
          await requireWhole();
          return chunks.take(counted, which);
        });
      const written = (): Promise<Selection> =>
        inTurn(async () => {
          await drain();
          await requireWhole();
          return chunks.ever;
        });
      return { take, written, close };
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

async function tallyOf(instance: string): Promise<{ lost: number; read: number }> {
  const processors = await readdir(join(instance, "per_cpu"));
  const stats = await Promise.all(processors.map((name) => readFile(join(instance, "per_cpu", name, "stats"), "utf8")));
  const sum = (pattern: RegExp): number =>
    [...stats.join("").matchAll(pattern)].reduce((total, [, count]) => total + Number(count), 0);
  return { lost: sum(/(?:overrun|dropped events): (\d+)/g), read: sum(/read events: (\d+)/g) };
}
