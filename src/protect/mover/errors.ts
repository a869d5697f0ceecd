/** Turns restic's complaints into reasons. Only a few causes have an exit code of their own. */
import * as z from "zod";
import { type Diagnosis, diagnosis } from "../../reasons/catalogue.ts";
import { readJson } from "../../runtime/model/json.ts";

const MAX_DETAIL = 500;

const complaint = z.union([
  z.object({ message: z.string() }).transform(({ message }) => message),
  z.object({ error: z.object({ message: z.string() }) }).transform(({ error }) => error.message),
]);

/** One line of restic's standard error, which is JSON or not, as plain words. */
export function wordsOf(line: string): string {
  return (readJson(complaint, line) ?? line).replace(/\p{Cc}+/gu, " ").trim();
}

export const shortened = (text: string): string =>
  text.length > MAX_DETAIL ? `${text.slice(0, MAX_DETAIL)}...` : text;

export const NO_ROOM =
  /no space left|quota|insufficient storage|minimum free|storage (is )?full|no (more )?(free|writable) vol/i;

/** The first that matches counts. */
const SIGNS = [
  ["TargetFull", NO_ROOM],
  ["TargetDenied", /access ?denied|access key|signature|forbidden|permission denied|read-only file system/i],
  [
    "RepositoryDamaged",
    /ciphertext|invalid data returned|not found in (repository|index)|is damaged|too short|key does not exist|<(data|index)\/.*no such file/i,
  ],
  [
    "TargetUnreachable",
    /dial tcp|connection (re|timed)|timeout|x509|tls:|HTTP response to HTTPS|returned error, retrying/i,
  ],
] as const;

/** `lines` are from `wordsOf`. `code` is undefined while restic still runs. */
export function explain(lines: readonly string[], code?: number | null): Diagnosis {
  const detail = shortened([...new Set(lines)].slice(-3).join("; ") || `restic ended with code ${code}`);
  if (code === 12) return diagnosis("WrongKey", {});
  if (code === 10) return diagnosis("NoRepository", {});
  if (code === 11) return diagnosis("RepositoryLocked", { detail });
  if (code === 3) return diagnosis("SourceUnreadable", { detail });
  for (const [reason, sign] of SIGNS) {
    const line = lines.findLast((one) => sign.test(one));
    if (line) return diagnosis(reason, { detail: shortened(line.replace(/ returned error, retrying after \S+/, ":")) });
  }
  return diagnosis("MoverFailed", { detail });
}
