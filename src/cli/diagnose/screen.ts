/** Lines for a terminal. Every string that passes through here is made printable, so callers hand in raw text. */

import { stripVTControlCharacters } from "node:util";
import type { Unseen } from "../../cluster/unseen.ts";
import { groupBy } from "../../runtime/model/group.ts";
import type { ConnectionFlags } from "../connection-flags.ts";
import { asTyped } from "../invocation.ts";
import { commandForCluster, withCommands } from "../suggested-command.ts";
import { printable } from "../terminal.ts";

export type Tone = "bad" | "warn" | "good" | "dim" | "bold";
export type Span = string | { text: string; tone?: Tone | undefined };
/** One span, or several side by side. */
export type Text = Span | Span[];
/** A column that may `shrink` is cut, down to that many characters, when the table is too wide. */
export type Column = { title: string; right?: boolean; shrink?: number };

const SGR: Record<Tone, number> = { bad: 31, warn: 33, good: 32, dim: 2, bold: 1 };
const GAP = "  ";

export const toned = (tone: Tone | undefined, text: string): Span => ({ text, tone });

export function spansOf(text: Text): { text: string; tone?: Tone | undefined }[] {
  return (Array.isArray(text) ? text : [text]).map((span) =>
    typeof span === "string" ? toPrintable(span, undefined) : toPrintable(span.text, span.tone),
  );
}

const toPrintable = (text: string, tone: Tone | undefined) => ({ text: printable(text), tone });

export function widthOf(text: Text): number {
  if (Array.isArray(text)) return text.reduce<number>((sum, span) => sum + widthOf(span), 0);
  return printable(typeof text === "string" ? text : text.text).length;
}

function cut(text: Text, width: number): Span[] {
  if (widthOf(text) <= width) return spansOf(text);
  let room = width - 1;
  const kept = spansOf(text).map((span) => {
    const part = span.text.slice(0, Math.max(room, 0));
    room -= part.length;
    return { ...span, text: part };
  });
  return [...kept, "…"];
}

/** Breaks at spaces only, and not within backticks, so that a name or a command can still be copied. */
export function wrap(text: string, width: number): string[] {
  return text.split(/\r?\n/).flatMap((paragraph) => {
    const lines: string[] = [];
    for (const word of printable(paragraph).match(/(?:`[^`]*`|[^ ])+/g) ?? [""]) {
      const last = lines.at(-1);
      if (last !== undefined && last.length + 1 + word.length <= width) lines[lines.length - 1] = `${last} ${word}`;
      else lines.push(word);
    }
    return lines;
  });
}

export type Shape = {
  width: number;
  /** Only a terminal has one. */
  height?: number | undefined;
  colour: boolean;
  /** Nothing is cut in output for another program. */
  piped?: boolean;
  /** Repeated in each command that is suggested. */
  connection?: ConnectionFlags;
};

export class Screen {
  readonly shape: Shape;
  readonly width: number;
  readonly lines: string[] = [];

  constructor(shape: Shape) {
    this.shape = shape;
    this.width = shape.width;
  }

  /** What it takes on a terminal, which folds a line that is too long. */
  get rows(): number {
    return this.lines.reduce(
      (sum, line) => sum + (Math.ceil(stripVTControlCharacters(line).length / this.width) || 1),
      0,
    );
  }

  /** As it is, however long. */
  line(...texts: Text[]): this {
    this.lines.push(this.#paint(texts).trimEnd());
    return this;
  }

  #paint(text: Text | Text[]): string {
    if (Array.isArray(text)) return text.map((one) => this.#paint(one)).join("");
    if (typeof text === "string") return printable(text);
    const shown = printable(text.text);
    return text.tone && shown && this.shape.colour ? `\x1b[${SGR[text.tone]}m${shown}\x1b[0m` : shown;
  }

  /** Cut to one line. */
  clipped(...texts: Text[]): this {
    return this.line(cut(texts.flat(), this.width));
  }

  /** One empty line, but none at the top. */
  gap(): this {
    return this.lines.at(-1) ? this.line() : this;
  }

  heading(title: string, tone: Tone = "bold"): this {
    return this.gap().line(toned(tone, title));
  }

  /** Wrapped. `lead`, such as an indent or a mark, starts the first line, and the others line up after it. */
  paragraph(text: string, { lead = "", tone, maxLines }: { lead?: Text; tone?: Tone; maxLines?: number } = {}): this {
    const indent = widthOf(lead);
    const typed = withCommands(text, (command) => this.#typed(command));
    const lines = wrap(typed, this.width - indent);
    const shown = lines.slice(0, maxLines);
    for (const [index, line] of shown.entries()) {
      const rest = index === shown.length - 1 ? lines.slice(index).join(" ") : line;
      this[maxLines && (rest !== line || !line.includes("`")) ? "clipped" : "line"](
        index === 0 ? lead : " ".repeat(indent),
        toned(tone, rest),
      );
    }
    return this;
  }

  /** Never broken or cut, so that it can be copied. */
  command(text: string, lead = "  "): this {
    return this.line(lead, toned("bold", this.#typed(text)));
  }

  #typed(command: string): string {
    return asTyped(commandForCluster(command, this.shape.connection));
  }

  /** Without any title there is no head line. */
  table(columns: Column[], rows: Text[][], lead = ""): this {
    const head = columns.some(({ title }) => title) ? [columns.map(({ title }) => toned("dim", title))] : [];
    const all: Text[][] = [...head, ...rows];
    const widths = columns.map((_, at) => all.reduce((most, row) => Math.max(most, widthOf(row[at] ?? "")), 0));
    let excess = widths.reduce((sum, width) => sum + width + GAP.length, lead.length - GAP.length) - this.width;
    for (; excess > 0 && !this.shape.piped; excess--) {
      const slack = widths.map((width, at) => width - (columns[at]?.shrink ?? width));
      const widest = slack.indexOf(Math.max(...slack));
      if ((slack[widest] ?? 0) <= 0) break;
      widths[widest] = (widths[widest] ?? 0) - 1;
    }
    for (const row of all) {
      const cells = widths.map((width, at): string => {
        const cell = row[at] ?? "";
        const room = width - widthOf(cell);
        const [text, padding] = room < 0 ? [this.#paint(cut(cell, width)), ""] : [this.#paint(cell), " ".repeat(room)];
        return columns[at]?.right ? padding + text : text + padding;
      });
      this.lines.push((this.#paint(lead) + cells.join(GAP)).trimEnd());
    }
    return this;
  }

  /** The footer. Parts that failed for the same reason share an entry. */
  unseen(unseen: readonly Unseen[], maxLines?: number): this {
    const byReason = groupBy(unseen, ({ cause, why }) =>
      cause === "forbidden" ? `permission is missing${missingRight(why, unseen)}` : why,
    );
    if (byReason.size > 0) this.gap();
    for (const [reason, group] of byReason) {
      const whats = [...new Set(group.map(({ what }) => what))];
      this.paragraph(`Could not see ${whats.join(", ")}: ${reason}`, { lead: toned("warn", "? "), maxLines });
    }
    return this;
  }

  toString(): string {
    return this.lines.map((line) => `${line}\n`).join("");
  }
}

/** Names the missing permission, unless it is plain from the part that could not be listed. */
function missingRight(why: string, all: readonly Unseen[]): string {
  const right = /cannot (\w+) resource "([^"]+)"/.exec(why);
  const shared = all.filter((other) => other.why === why).length > 1;
  return right && (shared || right[1] !== "list") ? ` to ${right[1]} ${right[2]}` : "";
}

/** Lines of prose get hard to read beyond this. */
const MAX_WIDTH = 160;

export function shapeOf(stream: NodeJS.WriteStream = process.stdout, env = process.env): Shape {
  const piped = !stream.isTTY;
  const columns = (piped ? Number(env.COLUMNS) : stream.columns) || 80;
  return {
    width: Math.min(Math.max(columns, 40), MAX_WIDTH),
    height: piped ? undefined : stream.rows || undefined,
    colour: !piped && !env.NO_COLOR && env.TERM !== "dumb",
    piped,
  };
}
