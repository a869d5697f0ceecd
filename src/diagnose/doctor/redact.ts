/**
 * Takes secrets out of objects and text. What it removes by its place is remembered, and so are the values of Secrets,
 * so that the same text also goes where nothing marks it, as in a log.
 */
import { isRecord } from "../../kube/model/object.ts";
import { readYaml, writeYaml } from "../../kube/model/yaml.ts";
import { redactor } from "../../runtime/model/redact.ts";
import { isSecretFlag, isSecretName, withoutSecrets } from "../secrets.ts";

const REMOVED = "[removed]";

/** Any other variable's value goes, as its name need not tell what it holds. */
const PLAIN_VARIABLE =
  /^(LB_(HOW|FAIL_\w+|DRBD_\w+|SELINUX_AS)|LS_CONTROLLERS|JAVA_OPTS|ZEA_IMAGE|USE_LEGACY|NAMESPACE|(HTTPS?|NO)_PROXY)$/i;
/** Copies of the whole object as its user wrote it, and what no reader needs. */
const DROPPED =
  /^managedFields$|^binaryData$|last-applied-configuration$|^objectset\.rio\.cattle\.io\/applied$|^kapp\.k14s\.io\/original/;
/** Shorter values would match ordinary words all over the archive. */
const SHORTEST_KNOWN = 8;

const RECENT = 6;

const DROP = Symbol("drop");

/** Copies only what changes, since a large cluster's objects would otherwise be in memory three times. */
function withItems(items: unknown[], change: (item: unknown, at: number) => unknown): unknown[] {
  const changed = items.map(change);
  return changed.every((item, at) => item === items[at]) ? items : changed;
}

function withFields(fields: Record<string, unknown>, change: (value: unknown, field: string) => unknown): object {
  let copy: Record<string, unknown> | undefined;
  for (const field in fields) {
    const changed = change(fields[field], field);
    if (changed === fields[field]) continue;
    copy ??= { ...fields };
    if (changed === DROP) delete copy[field];
    else copy[field] = changed;
  }
  return copy ?? fields;
}

/** A long list's items share their parts, so most are the very ones that the field held in the items just before. */
class Recent {
  readonly #values: unknown[] = [];
  readonly #results: unknown[] = [];
  #next = 0;

  resultFor(value: unknown, make: () => unknown): unknown {
    const at = this.#values.indexOf(value);
    if (at >= 0) return this.#results[at];
    const result = make();
    const place = this.#next++ % RECENT;
    [this.#values[place], this.#results[place]] = [value, result];
    return result;
  }
}

type Named = { isDropped: boolean; isSecret: boolean; isProse: boolean; cleaned: Recent };

export class Redactor {
  readonly #known = new Set<string>();
  /** What a field's name says about its value. The same few names come up a million times. */
  readonly #names = new Map<string, Named>();

  /** Also in the forms that a log would give it. */
  remember(secret: string): void {
    for (const line of secret.split(/\r?\n/).map((one) => one.trim())) {
      if (line.length < SHORTEST_KNOWN || line.startsWith("-----") || line.includes(REMOVED)) continue;
      const bytes = Buffer.from(line);
      const forms = [line, JSON.stringify(line).slice(1, -1), encodeURIComponent(bytes.toString())];
      for (const form of [...forms, bytes.toString("base64")]) this.#known.add(form);
    }
  }

  /** The first pass, over everything. `learn` is off for logs, where a guess would spread over the archive. */
  text(text: string, learn = true): string {
    return withoutSecrets(text, REMOVED, (secret) => {
      // In a URL's query it ends at the next parameter.
      if (learn) for (const form of [secret, secret.replace(/&.*/s, "")]) this.remember(form);
    });
  }

  object(value: unknown, key = ""): unknown {
    return this.#named(key).cleaned.resultFor(value, () => this.#clean(value, key));
  }

  #clean(value: unknown, key: string): unknown {
    // LINSTOR's return codes have 64 bits, and JSON has no such number.
    if (typeof value === "bigint") return String(value);
    if (typeof value === "string" || typeof value === "number") {
      const { isSecret, isProse } = this.#named(key);
      if (isSecret && (typeof value === "string" || !/seconds$/i.test(key))) return this.#remove(value);
      if (typeof value === "number") return value;
      return key === "patch" ? this.#patch(value) : this.text(value, !isProse);
    }
    if (Array.isArray(value))
      return withItems(value, (item, at) =>
        isSecretFlag(value[at - 1]) && typeof item === "string" ? this.#remove(item) : this.object(item, key),
      );
    if (!isRecord(value)) return value;
    return withFields(value, (inner, field) =>
      inner === undefined ? inner : this.#named(field).isDropped ? DROP : this.#field(value, key, field, inner),
    );
  }

  /** The second pass, once all has been through the first. */
  finish(value: unknown): unknown {
    const scrub = redactor(this.#known, REMOVED);
    const recent = new Map<string, Recent>();
    const inField = (inner: unknown, field: string): unknown => {
      if (typeof inner !== "string" && typeof inner !== "object") return inner;
      const known = recent.get(field) ?? new Recent();
      recent.set(field, known);
      return known.resultFor(inner, () => walk(inner));
    };
    const walk = (inner: unknown): unknown => {
      if (typeof inner === "string") return scrub(inner);
      if (Array.isArray(inner)) return withItems(inner, walk);
      return isRecord(inner) ? withFields(inner, inField) : inner;
    };
    return walk(value);
  }

  #named(field: string): Named {
    let named = this.#names.get(field);
    if (!named) {
      named = {
        isDropped: DROPPED.test(field),
        isSecret: isSecretName(field),
        isProse: /message$|^note$/.test(field),
        cleaned: new Recent(),
      };
      this.#names.set(field, named);
    }
    return named;
  }

  #field(parent: Record<string, unknown>, parentKey: string, field: string, value: unknown): unknown {
    const { name, path, kind } = parent;
    if (field === "stringData" || (field === "data" && kind === "Secret")) return this.#remove(value);
    if (field !== "value") return this.object(value, field);
    if (typeof name === "string" && isSecretName(name)) return this.#remove(value);
    if (parentKey === "env" && !PLAIN_VARIABLE.test(String(name))) return REMOVED;
    if (!("op" in parent) || typeof path !== "string") return this.object(value, field);
    // A JSON patch says in its path what the value is. One variable's or argument's value comes without its name.
    if (/\/env\/\d+\/value$|\/(args|command)\/[^/]+$/.test(path)) return this.#forget(value);
    const steps = path.split("/").filter((step) => !/^(\d+|-)$/.test(step));
    return this.object(value, steps.at(-1));
  }

  #forget(value: unknown): string {
    this.object(value);
    return REMOVED;
  }

  #remove(value: unknown): string {
    for (const one of isRecord(value) ? Object.values(value) : [value]) this.remember(String(one));
    return REMOVED;
  }

  /** Written anew, so its comments go too. */
  #patch(text: string): string {
    try {
      return readYaml(text)
        .map(({ value }) => writeYaml(this.object(value)))
        .join("---\n");
    } catch {
      return REMOVED;
    }
  }
}
