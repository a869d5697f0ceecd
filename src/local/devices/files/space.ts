/** The room of all file classes of a node. It is measured in one place, since several may be on one file system. */

import { spawn } from "node:child_process";
import { once } from "node:events";
import type { Stats } from "node:fs";
import { lstat, readdir, realpath, stat, statfs } from "node:fs/promises";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { isVolumeId } from "../../../api/local-names.ts";
import type { FileClass } from "../../../api/lvmd/config.ts";
import type { Clock } from "../../../runtime/clock.ts";
import { messageOf } from "../../../runtime/errors.ts";
import type { Logger } from "../../../runtime/log.ts";
import { mountAbove } from "../../mount-table.ts";
import { roundDown } from "../store.ts";
import { overlapOf, sharesOf } from "./shares.ts";

export const WHOLE = ".img";
const MIB = 2 ** 20;
/** The types that `statfs` gives for XFS, btrfs and bcachefs. */
const HAS_REFLINKS = [0x58465342, 0x9123683e, 0xca451a4e];
/** Writes only lessen what clones share, so an old figure errs on the safe side. */
const OVERLAP_MS = 600_000;
/** The rest is for the file system's own records of the volumes' blocks. */
const USABLE = 0.99;

export type VolumeFile = { id: string; path: string; stats: Stats };
type Overlap = { bytes: Promise<number>; paths: Set<string>; measuredAt: number };
type Context = { environment: NodeJS.ProcessEnv; clock: Clock; log: Logger };

const sum = (numbers: number[]): number => numbers.reduce((total, number) => total + number, 0);
export const heldBytesOf = ({ stats }: VolumeFile): number => Math.min(stats.blocks * 512, stats.size);

export function idsWith(ending: string, names: string[]): string[] {
  return names.flatMap((name) => (name.endsWith(ending) ? name.slice(0, -ending.length) : [])).filter(isVolumeId);
}

export class FileSpace {
  readonly #classes: FileClass[];
  readonly #context: Context;
  /** By file system. */
  readonly #overlaps = new Map<string, Overlap>();

  constructor(classes: FileClass[], context: Context) {
    this.#classes = classes;
    this.#context = context;
  }

  /** `leftBytes` more can be promised, even if every volume on the file system is then written in full. `heldBytes` are the class's own. */
  async measure(
    entry: FileClass,
  ): Promise<{ files: VolumeFile[]; freeBytes: number; leftBytes: number; heldBytes: number }> {
    const fileSystem = await fileSystemOf(entry.directory);
    const classes = [entry];
    for (const other of this.#classes.filter((one) => one !== entry)) {
      if ((await fileSystemOf(other.directory).catch(() => undefined)) === fileSystem) classes.push(other);
    }
    const lists = await Promise.all(classes.map(({ directory }) => filesIn(directory)));
    const { type, blocks, bfree, bavail, bsize } = await statfs(entry.directory);
    const all = lists.flat();
    const overlap = HAS_REFLINKS.includes(type >>> 0) ? await this.#overlapOf(fileSystem, all) : 0;
    const held = Math.min(Math.max(sum(all.map(heldBytesOf)) - overlap, 0), (blocks - bfree) * bsize);
    const usable = (bavail * bsize + held) * USABLE - Math.max(...classes.map(({ spareBytes }) => spareBytes));
    const usages = classes.map(({ sizeBytes }, index) => ({
      limitBytes: sizeBytes,
      promisedBytes: sum(lists[index]?.map(({ stats }) => stats.size) ?? []),
    }));
    // Round down, so that small writes by other users of the disk do not change the reported capacity.
    const [share = 0] = sharesOf(roundDown(usable, usable > 16_384 * MIB ? 1024 * MIB : 16 * MIB), usages);
    const files = lists[0] ?? [];
    const heldBytes = held && Math.round((held * sum(files.map(heldBytesOf))) / sum(all.map(heldBytesOf)));
    return { files, freeBytes: bavail * bsize, leftBytes: share - (usages[0]?.promisedBytes ?? 0), heldBytes };
  }

  /** A block that clones share counts in the size on disk of each. Finding those is costly, so the figure is kept. */
  #overlapOf(fileSystem: string, files: VolumeFile[]): Promise<number> {
    const { clock, environment, log } = this.#context;
    const known = this.#overlaps.get(fileSystem);
    const paths = new Set(files.map(({ path }) => path));
    const written = files.filter((file) => heldBytesOf(file) > 0);
    const isCurrent =
      known &&
      clock.now() - known.measuredAt < OVERLAP_MS &&
      written.every(({ path }) => known.paths.has(path)) &&
      [...known.paths].every((path) => paths.has(path));
    const measure = async (): Promise<number> => {
      if (written.length < 2) return 0;
      return sharedBytes(written, environment).catch((error: unknown) => {
        log.warn(`cannot tell which blocks clones share (${messageOf(error)}), so less is offered; install e2fsprogs`);
        return sum(written.map(heldBytesOf)) - Math.max(...written.map(heldBytesOf));
      });
    };
    const overlap = isCurrent ? { ...known, paths } : { bytes: measure(), paths, measuredAt: clock.now() };
    this.#overlaps.set(fileSystem, overlap);
    return overlap.bytes;
  }
}

/** The mount table gives all subvolumes of a btrfs one number, and `stat` does not. */
async function fileSystemOf(directory: string): Promise<string> {
  return (await mountAbove(await realpath(directory)))?.device ?? String((await stat(directory)).dev);
}

/** Undefined if there is no such file. */
export function statsOf(path: string): Promise<Stats | undefined> {
  return lstat(path).catch((error: NodeJS.ErrnoException) => {
    if (error.code !== "ENOENT") throw error;
    return undefined;
  });
}

async function filesIn(directory: string): Promise<VolumeFile[]> {
  const files = idsWith(WHOLE, await readdir(directory)).map(async (id) => {
    const path = join(directory, id + WHOLE);
    const stats = await statsOf(path);
    return stats?.isFile() ? [{ id, path, stats }] : [];
  });
  return (await Promise.all(files)).flat();
}

/** Reads line by line, since a database's file can have a million extents. */
async function sharedBytes(files: VolumeFile[], environment: NodeJS.ProcessEnv): Promise<number> {
  const args = ["-e", "-b1024", ...files.map(({ path }) => path)];
  const child = spawn("filefrag", args, { env: { ...environment, LC_ALL: "C" }, stdio: ["ignore", "pipe", "ignore"] });
  const [starts, ends]: [number[], number[]] = [[], []];
  createInterface({ input: child.stdout }).on("line", (line) => {
    // The columns are: number, range in the file, range on the disk, length, and the flags last.
    const [, start, length] = /^ *\d+:[ \d.]+: *(\d+)\.\. *\d+: *(\d+):.*\bshared\b/.exec(line) ?? [];
    if (!start) return;
    starts.push(Number(start));
    ends.push(Number(start) + Number(length));
  });
  const [code] = await once(child, "close");
  if (code !== 0) throw new Error(`filefrag exited with code ${code}`);
  return overlapOf(starts, ends) * 1024;
}
