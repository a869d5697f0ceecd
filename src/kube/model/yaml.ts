import {
  Composer,
  type CST,
  Document,
  isAlias,
  isMap,
  isNode,
  isScalar,
  isSeq,
  Lexer,
  LineCounter,
  type Node,
  Parser,
  type Scalar,
  visit,
  type YAMLMap,
} from "yaml";
import { setField } from "./fields.ts";
import { isRecord } from "./object.ts";
import { plainScalar } from "./yaml-scalar.ts";

export const YAML_LIMITS = { characters: 16 * 1024 * 1024, depth: 100, aliasedValues: 100_000 } as const;

/** Both count from 1. */
export type Position = { line: number; column: number };
export type YamlPath = readonly (string | number)[];

export type YamlDocument = {
  /** Plain JSON data. Aliases are expanded into copies. */
  value: unknown;
  /** Where the field at `path` is written or, if it is absent, its nearest parent. */
  locate(path: YamlPath): Position;
  /** Keys given twice in one map. As with kubectl, the later one wins. */
  duplicates: (Position & { path: YamlPath })[];
  /** How many values aliases have stood for up to the end of this document, even ones that a later key replaced. */
  aliasedValues: number;
};

export type YamlDialect = {
  /** How unquoted keys and values are read. */
  key(text: string): string;
  value(text: string): unknown;
  /** Drops white space from the end first, so that a block of text there loses its last line break. */
  trimsEnd?: boolean;
  /** JSON objects may follow one another, as jq prints them. Each is a document. */
  takesJsonStream?: boolean;
};

export const KUBECTL: YamlDialect = { key: (text) => String(plainScalar(text) ?? text), value: plainScalar };

/** `message` is `reason` with the position in front. Neither quotes the text, which may hold a secret. */
export class YamlError extends Error {
  readonly reason: string;
  readonly line: number;
  readonly column: number;
  constructor(reason: string, { line, column }: Position) {
    super(`line ${line}, column ${column}: ${reason}`);
    this.name = "YamlError";
    this.reason = reason;
    this.line = line;
    this.column = column;
  }
}

const TOO_DEEP = `values are nested more than ${YAML_LIMITS.depth} deep`;

/** Reads every document of a YAML or JSON text as kubectl does, leaving out empty ones. Throws YamlError. */
export function readYaml(text: string, dialect: YamlDialect = KUBECTL): YamlDocument[] {
  if (text.length > YAML_LIMITS.characters) {
    throw new YamlError(`the text is longer than ${YAML_LIMITS.characters >> 20} MiB; split it`, {
      line: 1,
      column: 1,
    });
  }
  const source = (dialect.trimsEnd ? text.trimEnd() : text).replace(/^\uFEFF/gm, "").replace(/\r\n?/g, "\n");
  const lines = new LineCounter();
  const at = (offset: number): Position => {
    const { line, col } = lines.linePos(offset);
    return { line, column: col };
  };
  const converter = new Converter(dialect, at, source.length);
  const documents: YamlDocument[] = [];
  for (const { errors, contents } of compose(tokens(source, dialect, lines, at))) {
    const [error] = errors;
    if (error) {
      const position = at(error.pos[0]);
      const line = source.slice(lines.lineStarts[position.line - 1], lines.lineStarts[position.line]);
      throw new YamlError(slipIn(line) ?? error.message.replace(/: "[\s\S]*/, ""), position);
    }
    if (
      contents === null ||
      (isScalar(contents) && contents.type === "PLAIN" && plainScalar(contents.source) === null)
    ) {
      continue;
    }
    documents.push(converter.document(contents));
  }
  return documents;
}

/** Reads a text that holds one value; an empty text gives null. Throws YamlError. */
export function parseYaml(text: string): unknown {
  const [first, second] = readYaml(text);
  if (second) throw new YamlError("expected one YAML document, but a second begins here", second.locate([]));
  return first ? first.value : null;
}

/** One document, ending in a newline, that kubectl reads back as `value`. */
export function writeYaml(value: unknown): string {
  const document = new Document(value, { aliasDuplicateObjects: false, compat: "yaml-1.1" });
  visit(document, {
    Scalar(_, node) {
      if (typeof node.value !== "string") return;
      // Go also breaks lines at U+0085, U+2028 and U+2029, and misreads block texts that start with white space.
      if (plainScalar(node.value) !== node.value || /^<<$|^\s|[\u007f-\u009f\u2028\u2029\ufeff]/.test(node.value)) {
        node.type = "QUOTE_DOUBLE";
      }
    },
  });
  return document
    .toString({ lineWidth: 0, indentSeq: false, doubleQuotedAsJSON: true })
    .replace(/[\u007f-\u009f\u2028\u2029\ufeff]/g, (c) => `\\u${c.charCodeAt(0).toString(16).padStart(4, "0")}`);
}

/** What comes along when YAML is copied from a web page, and of which the parser's own message gives no hint. */
function slipIn(line: string): string | undefined {
  if (line.startsWith("```")) return "this line is a Markdown code fence";
  return /(?:^ *|[:-])\u00a0/.test(line) ? "this line has a no-break space in place of a plain one" : undefined;
}

/** Only the first error is shown. The library would make one for each stray character, at 15 µs and 1 kB apiece. */
function compose(all: Iterable<CST.Token>): Iterable<Document.Parsed> {
  const composer = new Composer({ schema: "failsafe", uniqueKeys: false, strict: false, resolveKnownTags: false });
  const report: (...details: unknown[]) => void = Reflect.get(composer, "onError");
  let [errors, strays] = [0, 0];
  Reflect.set(composer, "onError", (source: unknown, code: string, message: string, isWarning?: boolean) => {
    if (!isWarning && errors++ === 0) report(source, code, message);
  });
  function* wanted(): Generator<CST.Token> {
    for (const token of all) if (token.type !== "error" || strays++ === 0) yield token;
  }
  return composer.compose(wanted());
}

/** Parses step by step, so that deep nesting is refused before anything recurses into it. */
function* tokens(
  source: string,
  dialect: YamlDialect,
  lines: LineCounter,
  at: (offset: number) => Position,
): Generator<CST.Token> {
  const parser = new Parser(lines.addNewLine);
  lines.addNewLine(0);
  const isStream = dialect.takesJsonStream && /^\s*\{/.test(source);
  let [open, previous] = [0, ""];
  for (const lexeme of new Lexer().lex(source)) {
    if (isStream && lexeme === "{" && open === 0 && previous === "}") {
      yield* parser.next("---");
      parser.offset -= "---".length;
    }
    if (isStream && /[!-~]/.test(lexeme)) {
      open += Number(lexeme === "{") - Number(lexeme === "}");
      previous = lexeme;
    }
    yield* parser.next(lexeme);
    if (parser.stack.length > YAML_LIMITS.depth + 2) throw new YamlError(TOO_DEEP, at(parser.offset));
  }
  yield* parser.end();
}

/** Turns syntax trees into data. One instance serves a whole text, so that the alias limit does too. */
class Converter {
  readonly #dialect: YamlDialect;
  readonly #at: (offset: number) => Position;
  readonly #length: number;
  readonly #anchors = new Map<string, Node>();
  readonly #aliasTargets = new Map<Node, Node>();
  #duplicates: YamlDocument["duplicates"] = [];
  #aliasedValues = 0;

  constructor(dialect: YamlDialect, at: (offset: number) => Position, length: number) {
    this.#length = length;
    this.#dialect = dialect;
    this.#at = at;
  }

  document(root: Node): YamlDocument {
    this.#duplicates = [];
    const value = this.#value(root, [], undefined);
    return {
      value,
      duplicates: this.#duplicates,
      aliasedValues: this.#aliasedValues,
      locate: (path) => this.#locate(root, path),
    };
  }

  #position(node: Node): Position {
    return this.#at(node.range?.[0] ?? 0);
  }

  /** `alias` is the outermost alias being expanded, if any. */
  #value(node: unknown, path: YamlPath, alias: Node | undefined): unknown {
    if (!isNode(node)) return null;
    if (path.length > YAML_LIMITS.depth) throw new YamlError(TOO_DEEP, this.#position(alias ?? node));
    if (alias) this.#charge(node, alias);
    else if (node.anchor) this.#anchors.set(node.anchor, node);

    if (isAlias(node)) {
      const target = this.#aliasTargets.get(node) ?? this.#anchors.get(node.source);
      if (!target) throw new YamlError("a value that starts with * needs quotes or an anchor", this.#position(node));
      const [start = 0, end = 0] = target.range ?? [];
      const [offset = 0] = node.range ?? [];
      if (start <= offset && offset < end) throw new YamlError("an anchor contains itself", this.#position(node));
      this.#aliasTargets.set(node, target);
      return this.#value(target, path, alias ?? node);
    }
    if (isSeq(node)) return node.items.map((item, index) => this.#value(item, [...path, index], alias));
    return isMap(node) ? this.#map(node, path, alias) : this.#scalar(node);
  }

  /** A long text counts as many values, or a few aliases of it could fill the memory once written out. */
  #charge(node: Node, alias: Node): void {
    this.#aliasedValues += 1 + (isScalar(node) ? String(node.source).length >> 7 : 0);
    if (this.#aliasedValues > YAML_LIMITS.aliasedValues) {
      throw new YamlError(`aliases expand to more than ${YAML_LIMITS.aliasedValues} values`, this.#position(alias));
    }
  }

  #map(node: YAMLMap, path: YamlPath, alias: Node | undefined): Record<string, unknown> {
    const result: Record<string, unknown> = {};
    const written = new Set<string>();
    for (const { key, value } of node.items) {
      const keyNode = isNode(key) ? key : node;
      if (isScalar(key) && key.type === "PLAIN" && key.source === "<<") {
        const merged = this.#value(value, [...path, "<<"], alias);
        for (const source of [merged].flat().reverse()) {
          if (!isRecord(source)) throw new YamlError("<< takes a map or a list of maps", this.#position(key));
          for (const [name, field] of Object.entries(source)) setField(result, name, field);
        }
        continue;
      }
      // Walking the key records its anchor, resolves its alias and charges for it.
      if (isNode(key) && (alias || key.anchor || isAlias(key))) this.#value(key, path, alias);
      const name = this.#key(key);
      if (name === undefined) {
        throw new YamlError("a key must be text; is a {{ template }} left unfilled?", this.#position(keyNode));
      }
      if (written.has(name) && !alias) this.#duplicates.push({ ...this.#position(keyNode), path: [...path, name] });
      written.add(name);
      setField(result, name, this.#value(value, [...path, name], alias));
    }
    return result;
  }

  #key(key: unknown): string | undefined {
    const node = isAlias(key) ? this.#aliasTargets.get(key) : key;
    if (!isScalar(node)) return undefined;
    return node.type === "PLAIN" && !node.tag ? this.#dialect.key(String(node.source)) : String(node.source);
  }

  #scalar(node: Scalar): unknown {
    const text = String(node.source);
    const endsText = node.type?.startsWith("BLOCK") && node.range?.[1] === this.#length;
    if (endsText && this.#dialect.trimsEnd) return text.replace(/\n$/, "");
    if (node.tag === "tag:yaml.org,2002:binary") return Buffer.from(text, "base64").toString();
    const typed = node.tag ? /^tag:yaml\.org,2002:(?:int|float|bool|null)$/.test(node.tag) : node.type === "PLAIN";
    if (!typed) return text;
    if (Number.isNaN(plainScalar(text))) {
      throw new YamlError(`${text} is not a number that JSON can hold; put it in quotes`, this.#position(node));
    }
    return this.#dialect.value(text);
  }

  #locate(root: Node, path: YamlPath): Position {
    let found = root;
    let node: unknown = root;
    for (const step of path) {
      if (isAlias(node)) node = this.#aliasTargets.get(node);
      const pair = isMap(node) ? node.items.findLast(({ key }) => this.#key(key) === String(step)) : undefined;
      const next: unknown = isSeq(node) ? node.items[Number(step)] : pair?.key;
      if (!isNode(next)) break;
      found = next;
      node = pair ? pair.value : next;
    }
    return this.#position(found);
  }
}
