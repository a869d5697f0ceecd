/** Reads a v1 object so that nothing is lost in silence: whatever no converter has asked for is reported. */
import { chooseFrom, type Path, quote } from "../../api/problem.ts";
import { schemaOfShape } from "../../api/shapes.ts";
import { conform } from "../../api/structure.ts";
import { isRecord } from "../../kube/model/object.ts";
import { nearest } from "../../kube/model/suggest.ts";

export type Written = Record<string, unknown>;

/** An error stops the conversion, a warning needs a decision, and a note only tells. */
export type Note = {
  severity: "error" | "warning" | "note";
  /** The v1 object. Absent for what concerns the installation as a whole. */
  source?: Written | undefined;
  path: Path;
  message: string;
  remedy: string;
};

/** Helm writes a field that the user left out as one of these. */
function isUnset(value: unknown): boolean {
  if (Array.isArray(value)) return value.length === 0;
  return isRecord(value) ? Object.values(value).every(isUnset) : value === undefined || value === null || value === "";
}

/** The same, less its undefined and empty fields; undefined if none is left. Only the top level is looked at. */
export function compact<T extends object>(fields: { [K in keyof T]: T[K] | undefined }): T | undefined {
  const kept = Object.entries(fields).filter(([, value]) => value !== undefined && !isEmptyList(value));
  return kept.length > 0 ? (Object.fromEntries(kept) as T) : undefined;
}

const isEmptyList = (value: unknown): boolean => Array.isArray(value) && value.length === 0;

/** One map in a v1 object. */
export class Fields {
  readonly source: Written;
  readonly #notes: Note[];
  readonly #map: Written;
  readonly #path: Path;
  readonly #asked = new Set<string>();
  readonly #children: Fields[] = [];

  constructor(source: Written, notes: Note[], map: Written = source, path: Path = []) {
    this.source = source;
    this.#notes = notes;
    this.#map = map;
    this.#path = path;
  }

  /** About `key`, or about this map itself. */
  say(severity: Note["severity"], key: string | Path, message: string, remedy: string): void {
    this.#notes.push({ severity, source: this.source, path: this.#path.concat(key), message, remedy });
  }

  keys(): string[] {
    return Object.keys(this.#map);
  }

  /** The value as written, or undefined if it is unset. */
  take(key: string): unknown {
    this.#asked.add(key);
    const value = Object.hasOwn(this.#map, key) ? this.#map[key] : undefined;
    return isUnset(value) ? undefined : value;
  }

  /** For a field with no equivalent. False and 0 are what Go writes for one that is unset. */
  drop(key: string, message: string, remedy: string, severity: Note["severity"] = "note"): void {
    if (this.take(key)) this.say(severity, key, message, remedy);
  }

  /** The name in use among those that a field has had, newest first. An older one beside it is reported. */
  nameOf(...names: [string, ...string[]]): string {
    const [used = names[0], ...others] = names.filter((name) => this.take(name) !== undefined);
    for (const name of others) this.say("note", name, `left out, since ${used} replaced it`, "remove it");
    return used;
  }

  text(key: string): string | undefined {
    return this.#typed(key, "text", (value) => typeof value === "string");
  }

  flag(key: string): boolean | undefined {
    return this.#typed(key, "true or false", (value) => typeof value === "boolean");
  }

  count(key: string): number | undefined {
    const isCount = (value: unknown): value is number => Number.isSafeInteger(value) && Number(value) >= 0;
    return this.#typed(key, "a whole number, 0 or more", isCount);
  }

  texts(key: string): string[] {
    const areTexts = (value: unknown): value is string[] =>
      Array.isArray(value) && value.every((item) => typeof item === "string");
    return this.#typed(key, "a list of texts", areTexts) ?? [];
  }

  choice<T extends string>(key: string, choices: readonly T[]): T | undefined {
    const word = this.text(key);
    const found = choices.find((choice) => choice === word);
    if (word && !found) this.say("error", key, `${quote(word)} is not allowed here`, chooseFrom(word, choices));
    return found;
  }

  /** A map of texts, such as labels. An empty value in it counts. */
  pairs(key: string): [string, string][] {
    this.#asked.add(key);
    const written = this.#map[key];
    const map = isRecord(written) ? written : this.#typed(key, "a map", isRecord);
    return Object.entries(map ?? {}).flatMap(([name, value]): [string, string][] => {
      if (typeof value !== "object" || value === null) return [[name, String(value ?? "")]];
      this.say("error", [key, name], "this is not text", "correct it");
      return [];
    });
  }

  map(key: string): Fields {
    return this.#child(this.#typed(key, "a map", isRecord) ?? {}, [key]);
  }

  maps(key: string): Fields[] {
    return this.#list(key).flatMap(([item, path]) => (isUnset(item) ? [] : this.#child(item, path)));
  }

  /** A value of one of Kubernetes' own types, such as `Affinity`. */
  shape<T>(key: string, type: string): T | undefined {
    const value = this.#typed(key, "a map", isRecord);
    return value && this.#conformed<T>(value, type, [key]);
  }

  shapes<T>(key: string, type: string): T[] {
    return this.#list(key).flatMap(([item, path]) => this.#conformed<T>(item, type, path) ?? []);
  }

  /** Reports what nobody has asked for, here and below. Values stay out of it, since any may be a secret. */
  finish(): void {
    for (const [key, value] of Object.entries(this.#map)) {
      if (this.#asked.has(key) || isUnset(value)) continue;
      const meant = nearest(key, this.#asked);
      const remedy = meant ? `did you mean ${quote(meant)}?` : "if it mattered, express it as a patch";
      this.say("warning", key, "no known release of Operator v1 has this field, so it is left out", remedy);
    }
    for (const child of this.#children) child.finish();
  }

  #typed<T>(key: string, what: string, fits: (value: unknown) => value is T): T | undefined {
    const value = this.take(key);
    if (value === undefined || fits(value)) return value;
    this.say("error", key, `this must be ${what}`, "correct it");
    return undefined;
  }

  #list(key: string): [Written, Path][] {
    return (this.#typed(key, "a list", Array.isArray) ?? []).flatMap((item: unknown, index): [Written, Path][] => {
      if (isRecord(item)) return [[item, [key, index]]];
      if (item !== null) this.say("error", [key, index], "this must be a map", "correct it");
      return [];
    });
  }

  #child(map: Written, path: Path): Fields {
    const child = new Fields(this.source, this.#notes, map, [...this.#path, ...path]);
    this.#children.push(child);
    return child;
  }

  #conformed<T>(written: Written, type: string, at: Path): T | undefined {
    const { value, faults, unknownFields } = conform(written, schemaOfShape(type), at);
    for (const { path, message, remedy } of faults) this.say("error", path, message, remedy);
    for (const { path, remedy } of unknownFields) {
      this.say("warning", path, "Kubernetes has no such field, so it is left out", remedy);
    }
    return faults.length === 0 ? (value as T) : undefined;
  }
}
