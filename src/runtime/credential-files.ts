/** Tokens, certificates and keys. A file that holds none is refused, or a request would go out as nobody. */
import { messageOf } from "./errors.ts";
import { readText, TextError } from "./text.ts";

const MAX_BYTES = 16 * 2 ** 20;

/** No message repeats what the file holds. */
async function readMatching(file: string, what: string, form: RegExp, problem: string): Promise<string> {
  const text = await readText(file, MAX_BYTES).catch((error: unknown) => {
    if (error instanceof TextError) return "";
    throw new Error(`cannot read ${what}: ${messageOf(error)}`, { cause: error });
  });
  if (!form.test(text.trim())) throw new Error(`${what} ${file} ${problem}`);
  return text;
}

/** `what` is the field or flag that names the file. */
export function readPem(file: string, what: string): Promise<string> {
  const problem = "holds no PEM; it needs a line that starts with -----BEGIN, and `openssl` converts other forms";
  return readMatching(file, what, /^-----BEGIN [A-Z\d ]+-----[ \t]*\r?\n/m, problem);
}

export async function readToken(file: string, what: string): Promise<string> {
  return (await readMatching(file, what, /^[ -~]+$/, "holds no token; write one as its only line")).trim();
}
