import type * as z from "zod";
import { sharer } from "../runtime/model/share.ts";
import { parseJson } from "./answers.ts";

/** Small enough to be garbage before the next collection. */
const BATCH_LENGTH = 32_768;
/** Such as `[{"name":`. */
const START = /^\[(\{"\w+":)/;

/**
 * Takes the items of a long list while it arrives, so that neither its text nor the fields that Zea ignores are ever held
 * whole. It guesses where an item ends, and a wrong guess does not parse. A tokeniser in JavaScript would be slower.
 */
export class ListReader<T> {
  readonly items: T[] = [];
  readonly #schema: z.ZodType<T[]>;
  readonly #share = sharer();
  #tryAt = BATCH_LENGTH;

  constructor(schema: z.ZodType<T[]>) {
    this.#schema = schema;
  }

  /** `text` is the start of a list. Gives the start of the list of those items that it has not taken. */
  take(text: string): string {
    if (text.length < this.#tryAt) return text;
    const opening = START.exec(text)?.[1];
    const end = opening ? text.lastIndexOf(`},${opening}`) + 1 : 0;
    const batch = end > 0 ? this.#schema.safeParse(parseJson(`${text.slice(0, end)}]`)).data : undefined;
    // Doubling keeps the wrong guesses linear in time. What is malformed stays in the text, and is reported at its end.
    this.#tryAt = batch ? BATCH_LENGTH : 2 * text.length;
    if (!batch) return text;
    for (const item of batch) this.items.push(this.#share(item));
    return `[${text.slice(end + 1)}`;
  }
}
