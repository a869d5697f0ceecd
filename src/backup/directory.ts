import { randomUUID } from "node:crypto";
import { createReadStream, existsSync } from "node:fs";
import { mkdir, open, readdir, rename, rm, stat, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { checkFileSize } from "./format.ts";
import { EXISTS, type Store } from "./store.ts";

export async function readLimited(stream: AsyncIterable<Buffer>): Promise<Buffer> {
  const chunks: Buffer[] = [];
  let bytes = 0;
  for await (const chunk of stream) {
    bytes += chunk.length;
    checkFileSize(bytes);
    chunks.push(chunk);
  }
  return Buffer.concat(chunks);
}

export function directoryStore(directory: string): Store {
  const locate = (name: string): string => join(directory, name);
  return {
    locate,
    names: () => readdir(directory),
    async read(name) {
      checkFileSize((await stat(locate(name))).size);
      return readLimited(createReadStream(locate(name)));
    },
    async write(name, content) {
      await mkdir(directory, { recursive: true, mode: 0o700 });
      const partial = locate(`.zea-${randomUUID()}.partial`);
      try {
        await writeFile(partial, content, { mode: 0o600, flush: true });
        if (existsSync(locate(name))) throw new Error(EXISTS);
        await rename(partial, locate(name));
      } finally {
        await rm(partial, { force: true });
      }
      // Retention comes next, and its deletions must not reach the disk before this name does.
      const folder = await open(directory);
      await folder.sync().finally(() => folder.close());
    },
    remove: (name) => rm(locate(name), { force: true }),
  };
}
