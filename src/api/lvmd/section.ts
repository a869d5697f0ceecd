import { isRecord } from "../../kube/model/object.ts";
import { nearest } from "../../kube/model/suggest.ts";
import type { YamlDocument, YamlPath } from "../../kube/model/yaml.ts";

type Source = { file: string; document: YamlDocument; warnings: string[]; faults: string[] };

/** One map of lvmd.yaml, read as Go reads it: keys in any case, null for absent, and any scalar where text is due. */
export class Section {
  readonly #source: Source;
  readonly #path: YamlPath;
  readonly #values = new Map<string, unknown>();

  constructor(source: Source, path: YamlPath, value: unknown, keys: readonly string[]) {
    this.#source = source;
    this.#path = path;
    if (!isRecord(value)) throw new Error(this.#say(path, `write a map with keys such as ${keys[0]}`));
    if (path.length === 0 && "apiVersion" in value && !("device-classes" in value)) {
      throw new Error(this.#say(path, "this is a Kubernetes object; give the text of lvmd.yaml itself"));
    }
    for (const [key, field] of Object.entries(value)) {
      if (keys.includes(key.toLowerCase())) this.#values.set(key.toLowerCase(), field ?? undefined);
      else {
        const meant = nearest(key, keys);
        this.warn(key, `this key is unknown, and ignored; ${meant ? `did you mean ${meant}?` : "remove it"}`);
      }
    }
  }

  has(key: string): boolean {
    return this.#values.get(key) !== undefined;
  }

  text(key: string): string | undefined {
    return this.has(key) ? this.#text(key, this.#values.get(key)) : undefined;
  }

  texts(key: string): string[] | undefined {
    return this.#list(key)?.map((item) => this.#text(key, item));
  }

  number(key: string): number | undefined {
    const value = this.#values.get(key);
    if (value === undefined || (typeof value === "number" && value >= 0 && value < 2 ** 23)) return value;
    return this.fail(key, "write a number from 0 to 8388607, without quotes or a unit");
  }

  flag(key: string): boolean | undefined {
    const value = this.#values.get(key);
    if (value === undefined || typeof value === "boolean") return value;
    return this.fail(key, "write true or false, without quotes");
  }

  raw(key: string): unknown {
    return this.#values.get(key);
  }

  section(key: string, keys: readonly string[]): Section | undefined {
    return this.has(key) ? new Section(this.#source, [...this.#path, key], this.#values.get(key), keys) : undefined;
  }

  sections(key: string, keys: readonly string[]): Section[] {
    return (this.#list(key) ?? []).map((item, at) => new Section(this.#source, [...this.#path, key, at], item, keys));
  }

  warn(key: string, message: string): string {
    const warning = this.#say([...this.#path, key], message);
    this.#source.warnings.push(warning);
    return warning;
  }

  /** A warning about something that cannot work. The rest of the file still counts. */
  fault(key: string, message: string): string {
    const warning = this.warn(key, message);
    this.#source.faults.push(warning);
    return warning;
  }

  fail(key: string, message: string): never {
    // A misspelt key is the likeliest cause of a missing one.
    const hints = this.#source.warnings.filter((warning) => warning.endsWith(`did you mean ${key}?`));
    throw new Error([this.#say([...this.#path, key], message), ...hints.slice(-1)].join(". "));
  }

  #list(key: string): unknown[] | undefined {
    const value = this.#values.get(key);
    return value === undefined || Array.isArray(value) ? value : this.fail(key, "write a list");
  }

  #text(key: string, value: unknown): string {
    return typeof value === "object" ? this.fail(key, "write text here, not a list, a map or null") : String(value);
  }

  #say(path: YamlPath, message: string): string {
    const field = path.map((step) => (typeof step === "number" ? `[${step}]` : `.${step.slice(0, 80)}`)).join("");
    const { file, document } = this.#source;
    return `${file}:${document.locate(path).line}: ${field && `${field.slice(1)}: `}${message}`;
  }
}
