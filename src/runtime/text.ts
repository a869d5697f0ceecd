import { createReadStream } from "node:fs";
import { getBOMEncoding } from "@exodus/bytes/encoding-lite.js";

/** What stands in a text for bytes that are no character. */
export const UNREADABLE = "\uFFFD";

/** The input cannot be used as text. The message says why, without naming the file. */
export class TextError extends Error {
  readonly remedy: string;

  constructor(message: string, remedy: string) {
    super(message);
    this.remedy = remedy;
  }
}

/**
 * UTF-8, or UTF-16 with a byte-order mark. As in kubectl, other bytes become `UNREADABLE`, so that a comment in a
 * Windows code page does no harm. With `exact` they are refused.
 */
export async function readText(
  source: string | AsyncIterable<Uint8Array>,
  maxBytes: number,
  { exact = false }: { exact?: boolean } = {},
): Promise<string> {
  const chunks: Uint8Array[] = [];
  let size = 0;
  for await (const chunk of typeof source === "string" ? createReadStream(source) : source) {
    size += chunk.length;
    if (size > maxBytes) throw new TextError(`the file is larger than ${maxBytes >> 20} MiB`, "split it");
    chunks.push(chunk);
  }
  return decodeText(Buffer.concat(chunks), { exact });
}

export function decodeText(bytes: Uint8Array, { exact = false }: { exact?: boolean } = {}): string {
  try {
    const text = new TextDecoder(getBOMEncoding(bytes) ?? "utf-8", { fatal: exact }).decode(bytes);
    if (exact || !text.includes("\0")) return text;
  } catch {
    // Refused below, like a text with zero bytes in it.
  }
  throw new TextError("the file is not UTF-8 text", "save it as UTF-8");
}
