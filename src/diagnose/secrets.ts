/** How a secret is recognised by its name or its place in a text, for the support archive and for a plan. */
import { isSecretKey } from "../linstor/model/properties.ts";

const WORD = "pass(?:w|phrase|(?![a-z]))|pwd|secret|token|credential|(?:access|api|private|priv)[-_]?key|signature";
const SECRET_WORD = new RegExp(WORD, "i");
/** These name a Secret, and hold none. */
const REFERENCE = /secret-?(name|namespace|ref)$|^(linstorPassphraseSecret|pullSecrets|secret-provider-class)$/i;

const QUOTED = String.raw`"""[^]*?"""|'''[^]*?'''|\\".*?\\"|"(?:\\.|[^"\\\n])*"|'[^'\n]*'`;
const KEY = String.raw`(?:${WORD})[\w.-]{0,40}`;
/**
 * Each has the part to keep, and then the secret. Two also match without one, to pass over a long word in which the
 * search has failed: starting again from each of its letters would take quadratic time.
 */
const PATTERNS = [
  /(-----BEGIN [A-Z ]{0,30}PRIVATE KEY-----)([\s\S]*?(?=-----END|$))/g,
  /(:\/\/[^\s/:@]*:)(?:([^\s"']+(?=@))|[^\s"']*)/g,
  /(:\/\/)([^\s/:@"']+(?=@))/g,
  /(\b(?:Bearer|Basic) +)([\w.~+/=-]{8,})/g,
  /()(AGE-SECRET-KEY-\w+)/g,
  /()(?:(\beyJ[\w-]{8,}\.[\w-]+\.[\w-]+)|\beyJ[\w-]*)/g,
  new RegExp(String.raw`(${KEY}\\?["']?[ \t]*[=:][ \t]*)(${QUOTED}|(?:\{\w+\}|[^\s&{[])[^\n]*)`, "gi"),
  new RegExp(String.raw`((?:^|\s)--?[\w-]{0,40}?${KEY}[ \t]+|shared-secret[ \t]+)(${QUOTED}|[^\s-]\S*)`, "gi"),
];

/** Most texts match none, which one search shows sooner than eight. */
const ANY_PATTERN = new RegExp(PATTERNS.map(({ source }) => source).join("|"), "i");

export const isSecretName = (name: string): boolean =>
  (SECRET_WORD.test(name) || isSecretKey(name)) && !REFERENCE.test(name);

/** Whether the argument after this one is a secret. */
export const isSecretFlag = (flag: unknown): boolean =>
  typeof flag === "string" && /^-[\w-]+$/.test(flag) && isSecretName(flag);

/** Puts `mark` in the place of each secret, which `found` is told of. */
export function withoutSecrets(text: string, mark: string, found?: (secret: string) => void): string {
  if (!ANY_PATTERN.test(text)) return text;
  return PATTERNS.reduce(
    (rest, pattern) =>
      rest.replace(pattern, (whole, kept: string, secret: string | undefined) => {
        if (secret === undefined) return whole;
        if (secret.includes(mark) && secret.length < mark.length + 5) return whole;
        if (REFERENCE.test(kept.replace(/(?<!\W)\W+$/, ""))) return whole;
        found?.(secret.replace(/^\\?["']+|\\?(?<!["'])["']+$/g, ""));
        return `${kept}${mark}`;
      }),
    text,
  );
}
