import { type Config, parseConfig } from "../../api/lvmd/config.ts";
import { messageOf } from "../../runtime/errors.ts";
import { readText } from "../../runtime/text.ts";

const MAX_BYTES = 2 ** 20;

export async function loadConfig(file: string): Promise<Config> {
  let text: string;
  try {
    text = await readText(file, MAX_BYTES);
  } catch (error) {
    throw new Error(`cannot read ${file} (${messageOf(error)}); give --config the path of an lvmd.yaml in UTF-8`);
  }
  return parseConfig(text, file);
}
