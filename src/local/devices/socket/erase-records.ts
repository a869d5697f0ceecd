/** How far volumes are erased, kept in files on the node, since TopoLVM's lvmd cannot change an LV's tags. */

import { mkdir, readdir, readFile, rename, rm, writeFile } from "node:fs/promises";
import { dirname, join } from "node:path";
import { isVolumeId } from "../../../api/local-names.ts";
import { isRecord } from "../../../kube/model/object.ts";
import { flush } from "../files/copy.ts";

export class EraseRecords {
  readonly #directory: string;
  /** By volume, the offset from which it may hold another's bytes. */
  #offsets: Map<string, number> | undefined;

  constructor(stateDirectory: string) {
    this.#directory = join(stateDirectory, "erasing");
  }

  async load(): Promise<void> {
    if (this.#offsets) return;
    const names = await readdir(this.#directory).catch((error: NodeJS.ErrnoException) => {
      if (error.code !== "ENOENT") throw error;
      return [];
    });
    const offsets = new Map<string, number>();
    for (const id of names.filter(isVolumeId)) {
      const file = join(this.#directory, id);
      const record: unknown = JSON.parse(await readFile(file, "utf8"));
      if (!isRecord(record) || record.version !== 1 || !Number.isSafeInteger(record.fromBytes)) {
        throw new Error(`${file} is not of version 1; run the release of Zea that wrote it`);
      }
      offsets.set(id, Number(record.fromBytes));
    }
    this.#offsets = offsets;
  }

  get(id: string): number | undefined {
    return this.#offsets?.get(id);
  }

  async set(id: string, fromBytes: number): Promise<void> {
    const file = join(this.#directory, id);
    if (await mkdir(this.#directory, { recursive: true })) await flush(dirname(this.#directory));
    await writeFile(`${file}.new`, JSON.stringify({ version: 1, fromBytes }), { flush: true });
    await rename(`${file}.new`, file);
    await flush(this.#directory);
    this.#offsets?.set(id, fromBytes);
  }

  /** Flushed to disk. If a deleted record came back after a power cut, the user's data would be erased. */
  async delete(id: string): Promise<void> {
    if (!this.#offsets?.has(id)) return;
    await rm(join(this.#directory, id), { force: true });
    await flush(this.#directory);
    this.#offsets.delete(id);
  }
}
