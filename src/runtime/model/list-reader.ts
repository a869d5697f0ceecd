/** Small enough to be garbage before the next collection. */
const BATCH_LENGTH = 32_768;

/** Gets the text of an answer so far, and returns what is to be kept of it. */
export type Take = (text: string) => string;

/**
 * Takes the items of a long JSON list while it arrives, so that neither its text nor the fields that Zea ignores are ever
 * held whole. It guesses where an item ends, and a wrong guess does not parse. A tokeniser in JavaScript would be slower.
 *
 * `start` matches the answer up to the list's `[`. `accept` gets the first items as a list of their own, and says whether
 * that was well-formed. What is left is the same answer without them.
 */
export function listReader(start: RegExp, accept: (list: string) => boolean): Take {
  let tryAt = BATCH_LENGTH;
  return (text) => {
    if (text.length < tryAt) return text;
    const head = start.exec(text)?.[0] ?? "";
    const opening = head && /^\{"\w+":/.exec(text.slice(head.length))?.[0];
    const end = opening ? text.lastIndexOf(`},${opening}`) + 1 : 0;
    const isTaken = end > head.length && accept(`${text.slice(head.length - 1, end)}]`);
    // Doubling keeps the wrong guesses linear in time. What is malformed stays in the text, and is reported at its end.
    tryAt = isTaken ? BATCH_LENGTH : 2 * text.length;
    return isTaken ? head + text.slice(end + 1) : text;
  };
}
