/** A directory that holds a migration's progress and what it has saved. It survives a kill or a power cut at any time. */
import { existsSync } from "node:fs";
import { chmod, mkdir, open, readdir, readFile, rename, rm, writeFile } from "node:fs/promises";
import { join, resolve } from "node:path";

const PROGRESS = "progress.json";
const LOCK = "lock";

export class Journal<State extends object> {
  readonly directory: string;

  constructor(directory: string) {
    this.directory = resolve(directory);
  }

  path(name: string): string {
    return join(this.directory, name);
  }

  hasClosed(outcome: string): boolean {
    return existsSync(this.path(`${outcome}.json`));
  }

  /** Undefined unless a migration is under way. */
  async read(): Promise<State | undefined> {
    const text = await readFile(this.path(PROGRESS), "utf8").catch(absent);
    try {
      return text === undefined ? undefined : (JSON.parse(text) as State);
    } catch {
      // The parser's message would quote the file, which may hold a password.
      throw new Error(`${this.path(PROGRESS)} is not the JSON that was written there; undo any edit to it`);
    }
  }

  record(state: State): Promise<void> {
    return this.save(PROGRESS, JSON.stringify(state, null, 2));
  }

  /** Ends the migration. Its record stays, under another name. */
  close(outcome: string): Promise<void> {
    return rename(this.path(PROGRESS), this.path(`${outcome}.json`));
  }

  /** Whole or not at all, on the disk, and readable by its owner alone. */
  async save(name: string, content: string | Uint8Array): Promise<void> {
    const partial = this.path(`${name}.partial`);
    await rm(partial, { force: true });
    await writeFile(partial, content, { mode: 0o600, flag: "wx", flush: true });
    await rename(partial, this.path(name));
    const directory = await open(this.directory);
    await directory.sync().finally(() => directory.close());
  }

  /** Makes the directory, and keeps other processes out of it while `work` runs. */
  async locked<T>(work: () => Promise<T>): Promise<T> {
    await mkdir(this.directory, { recursive: true, mode: 0o700 });
    // It will hold secrets, and is by default beside the user's manifests. One with files in it may serve other ends.
    if ((await readdir(this.directory)).length === 0) {
      // A mounted volume may belong to somebody else. Each file is private anyway.
      await chmod(this.directory, 0o700).catch(() => {});
      await writeFile(this.path(".gitignore"), "*\n");
    }
    const lock = this.path(LOCK);
    const holder = Number(await readFile(lock, "utf8").catch(absent));
    if (holder > 0 && holder !== process.pid && isAlive(holder)) {
      throw new Error(`process ${holder} is working in ${this.directory}; if that is not zea, remove ${lock}`);
    }
    if (!Number.isNaN(holder)) await rm(lock, { force: true });
    await writeFile(lock, String(process.pid), { flag: "wx", mode: 0o600 });
    try {
      return await work();
    } finally {
      await rm(lock, { force: true });
    }
  }
}

function absent(error: NodeJS.ErrnoException): undefined {
  if (error.code !== "ENOENT") throw error;
  return undefined;
}

function isAlive(pid: number): boolean {
  try {
    return process.kill(pid, 0);
  } catch (error) {
    return (error as NodeJS.ErrnoException).code === "EPERM";
  }
}
