/** The records of a file class's volumes, each in `records/ID`. */

import { mkdir, readdir, readFile, rename, rm, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { isVolumeId } from "../../../api/local-names.ts";
import { flush } from "./copy.ts";

export class RecordFiles {
  readonly #folder: string;
  readonly #known = new Map<string, string>();

  constructor(directory: string) {
    this.#folder = join(directory, "records");
  }

  /** By volume. Each file is read once. One that cannot be read counts as absent, so that its volume still works. */
  async read(): Promise<ReadonlyMap<string, string>> {
    const ids = new Set((await readdir(this.#folder).catch(() => [])).filter(isVolumeId));
    for (const id of this.#known.keys()) if (!ids.has(id)) this.#known.delete(id);
    for (const id of ids) {
      const text = this.#known.get(id) ?? (await readFile(join(this.#folder, id), "utf8").catch(() => undefined));
      if (text !== undefined && !this.#known.has(id)) this.#known.set(id, text);
    }
    return this.#known;
  }

  async write(id: string, record: string): Promise<void> {
    // Not recursive: that would make the class's directory where its disk has failed to mount.
    await mkdir(this.#folder, { mode: 0o700 }).catch((error: NodeJS.ErrnoException) => {
      if (error.code !== "EEXIST") throw error;
    });
    const fresh = join(this.#folder, "new");
    await writeFile(fresh, record, { mode: 0o600, flush: true });
    await rename(fresh, join(this.#folder, id));
    await flush(this.#folder);
    this.#known.set(id, record);
  }

  remove(id: string): Promise<void> {
    return rm(join(this.#folder, id), { force: true });
  }
}
