import type { Writable } from "node:stream";
import { pipeline } from "node:stream/promises";
import { createGzip } from "node:zlib";
import { createTarPacker } from "modern-tar";

/** A longer list has one item on each line. */
const MAX_INDENTED = 1_000;
const ITEMS_AT_ONCE = 50;

/** A text as it is, and anything else as JSON. */
function* piecesOf(content: unknown): Iterable<string> {
  if (typeof content === "string") yield content;
  else if (!Array.isArray(content) || content.length <= MAX_INDENTED) yield `${JSON.stringify(content, null, 2)}\n`;
  else {
    for (let at = 0; at < content.length; at += ITEMS_AT_ONCE) {
      const lines = content.slice(at, at + ITEMS_AT_ONCE).map((item) => JSON.stringify(item));
      yield `${at === 0 ? "[" : ","}\n${lines.join(",\n")}`;
    }
    yield "\n]\n";
  }
}

/** Writes a gzipped tar file, without ever holding the text of a long list. */
export async function writeArchive(files: Map<string, unknown>, folder: string, output: Writable): Promise<void> {
  const { readable, controller } = createTarPacker();
  async function pack(): Promise<void> {
    for (const [name, content] of files) {
      // The size precedes the text, which is therefore made twice.
      let size = 0;
      for (const piece of piecesOf(content)) size += Buffer.byteLength(piece);
      const writer = controller.add({ name: `${folder}/${name}`, size, mode: 0o600, type: "file" }).getWriter();
      for (const piece of piecesOf(content)) await writer.write(Buffer.from(piece));
      await writer.close();
    }
    controller.finalize();
  }
  await Promise.all([pack(), pipeline(readable, createGzip({ level: 3 }), output)]);
}
