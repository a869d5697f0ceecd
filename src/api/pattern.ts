// The only place where a user's regular expression is compiled. RE2JS has Go's syntax and never backtracks, but a match
// takes time for each instruction, and a dozen characters with a repeat count can make thousands of those.
import { RE2JS, RE2JSSyntaxException } from "re2js";
import { memoize } from "../kube/model/memo.ts";
import { LIMITS } from "./limits.ts";

/** `size` counts characters and instructions. `fault` is a phrase to follow the expression, such as "is longer...". */
export type Pattern = { size: number } & (
  | { fault?: undefined; test(text: string): boolean }
  | { fault: string; remedy: string }
);

const CHARACTERS_PER_INSTRUCTION = 32;

const compile = memoize(
  (source): Pattern => {
    try {
      const program = RE2JS.compile(source);
      const size = source.length + program.programSize();
      if (program.programSize() <= LIMITS.patternInstructions) {
        return { size, test: (text) => program.matcher(text).find() };
      }
      const fault = `compiles to more than ${LIMITS.patternInstructions} instructions`;
      return { size, fault, remedy: "write * or + in place of a repeat count" };
    } catch (cause) {
      if (!(cause instanceof RE2JSSyntaxException)) throw cause;
      return {
        size: source.length,
        fault: `is not a regular expression: ${cause.getDescription()}`,
        remedy: 'use Go\'s syntax, in which ".*" stands for any text',
      };
    }
  },
  ({ size, fault }) => (fault === undefined ? size * CHARACTERS_PER_INSTRUCTION : 0),
);

/** Whether `source` is special in nothing but its dots, as a node's name is, and so needs no compiling. */
export function isPlainWord(source: string): boolean {
  return source.length <= LIMITS.patternCharacters && /^[\w.-]*$/.test(source);
}

/** Whether a plain word, read as an expression, matches all of `text`. */
export function matchesWord(word: string, text: string): boolean {
  if (word === text) return true;
  if (text.length < word.length || text.length > 2 * word.length || !word.includes(".")) return false;
  const letters = [...text];
  const fits = (letter: string, at: number): boolean => (word[at] === "." ? letter !== "\n" : word[at] === letter);
  return letters.length === word.length && letters.every(fits);
}

/** With `whole`, the expression has to match all of a text. */
export function patternOf(source: string, { whole = false } = {}): Pattern {
  if (source.length <= LIMITS.patternCharacters) return compile(whole ? `^(?:${source})$` : source);
  return { size: 0, fault: `is longer than ${LIMITS.patternCharacters} characters`, remedy: "shorten it" };
}
