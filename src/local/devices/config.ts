import { createReadStream } from "node:fs";
import { buffer } from "node:stream/consumers";
import { type Config, parseConfig } from "../../api/lvmd/config.ts";
import { messageOf } from "../../runtime/errors.ts";

const MAX_BYTES = 2 ** 20;

export async function loadConfig(file: string): Promise<Config> {
  let text: string;
  try {
    const bytes = await buffer(createReadStream(file, { end: MAX_BYTES }));
    if (bytes.length > MAX_BYTES) throw new Error("it is larger than 1 MiB");
    text = new TextDecoder("utf-8", { fatal: true }).decode(bytes);
  } catch (error) {
    throw new Error(`cannot read ${file} (${messageOf(error)}); give --config the path of an lvmd.yaml in UTF-8`);
  }
  return parseConfig(text, file);
}
