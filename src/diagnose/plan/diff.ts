/** The difference between two objects, field by field, with secrets hidden. */
import { isDeepStrictEqual } from "node:util";
import { formatPath } from "../../api/problem.ts";
import type { Edit } from "../../decide/forecast.ts";
import { DIGEST_ANNOTATION } from "../../kube/applier.ts";
import { getField } from "../../kube/model/fields.ts";
import { isRecord, type KubeObject } from "../../kube/model/object.ts";
import { parseYaml } from "../../kube/model/yaml.ts";
import { TEMPLATE_ANNOTATION } from "../../render/pod-template.ts";
import { isSecretFlag, isSecretName, withoutSecrets } from "../secrets.ts";
import { contentOf, LAST_APPLIED } from "./apply.ts";

/** A field that is added has no `before`, and one that is removed no `after`. */
export type FieldChange = { path: string; before?: unknown; after?: unknown };

export type ObjectChange = {
  action: "create" | "update" | "delete";
  kind: string;
  name: string;
  /** Only an update has any. */
  fields: FieldChange[];
};

const HIDDEN = "(hidden)";

const BOOKKEEPING = [LAST_APPLIED, DIGEST_ANNOTATION, TEMPLATE_ANNOTATION.rest];
/** Fields such as `secretName` say where a secret is, not what. */
const REFERENCE =
  /^(secret|secretKeyRef|\w*[sS]ecretName|\w*[pP]ullSecrets|\w+PassphraseSecret|automountServiceAccountToken)$/;

/** A value under a field called `name`, as it may be shown. */
export function censored(value: unknown, name = ""): unknown {
  if (value === undefined || typeof value === "boolean") return value;
  if (name === "stringData" || (isSecretName(name) && !REFERENCE.test(name))) return HIDDEN;
  if (typeof value === "string") return withoutSecrets(value, HIDDEN);
  if (Array.isArray(value)) return value.map((item, at) => (isSecretFlag(value[at - 1]) ? HIDDEN : censored(item)));
  if (!isRecord(value)) return value;
  // A variable or a property has its name beside its value. An operation on a variable's value does not name it at all.
  const label = String(value.name ?? value.path ?? "");
  const hides = isSecretName(label) || /\/env\/\d+\/value$|^\/stringData\b/.test(label);
  return Object.fromEntries(
    Object.entries(value).map(([key, one]) => [key, key === "value" && hides ? HIDDEN : censored(one, key)]),
  );
}

/** Parses each patch, so that its fields are compared and redacted one by one. */
function opened(value: unknown, name = ""): unknown {
  if (name === "patch" && typeof value === "string") {
    try {
      return opened(parseYaml(value));
    } catch {
      return value;
    }
  }
  if (Array.isArray(value)) return value.map((item) => opened(item));
  if (!isRecord(value)) return value;
  const fields = Object.entries(value).filter(([key]) => !BOOKKEEPING.includes(key));
  const entries = fields.map(([key, one]) => [key, opened(one, key)] as const);
  const isEmptyMap = (one: unknown): boolean => isRecord(one) && Object.keys(one).length === 0;
  return Object.fromEntries(entries.filter(([key, one]) => !(/^(annotations|labels)$/.test(key) && isEmptyMap(one))));
}

/** A value and its redacted form. Changes are detected on the real value. */
type Side = { real: unknown; shown: unknown };

function within({ real, shown }: Side, step: string | number): Side {
  const at = (value: unknown): unknown => getField(value as Record<string, unknown> | undefined, String(step));
  return { real: at(real), shown: at(shown) };
}

const ABSENT: Side = { real: undefined, shown: undefined };

function namesOf(list: unknown[]): string[] | undefined {
  const names = list.flatMap((item) => (isRecord(item) && typeof item.name === "string" ? [item.name] : []));
  return new Set(names).size === list.length ? names : undefined;
}

function* compare(a: Side, b: Side, path: string): Iterable<FieldChange> {
  if (isDeepStrictEqual(a.real, b.real)) return;
  const both = (test: (value: unknown) => boolean): boolean => [a.real, a.shown, b.real, b.shown].every(test);
  if (both(isRecord)) {
    for (const key of new Set([...Object.keys(a.real as object), ...Object.keys(b.real as object)])) {
      const step = formatPath([key]);
      yield* compare(within(a, key), within(b, key), path && !step.startsWith("[") ? `${path}.${step}` : path + step);
    }
  } else if (both(Array.isArray)) yield* compareLists(a, b, path);
  else if (both((value) => typeof value === "string" && value.includes("\n"))) {
    const lines = (text: unknown): string[] => String(text).split("\n");
    const only = (own: Side, other: Side): string | undefined => {
      const theirs = new Set(lines(other.shown));
      return (
        lines(own.shown)
          .filter((line) => !theirs.has(line))
          .join("\n") || undefined
      );
    };
    const [before, after] = [only(a, b), only(b, a)];
    yield before || after ? { path, before, after } : { path, before: HIDDEN, after: HIDDEN };
  } else yield { path, before: a.shown, after: b.shown };
}

function* compareLists(a: Side, b: Side, path: string): Iterable<FieldChange> {
  const [old, next] = [a.real as unknown[], b.real as unknown[]];
  const [oldNames, nextNames] = [namesOf(old), namesOf(next)];
  if (oldNames && nextNames) {
    for (const name of new Set([...oldNames, ...nextNames]))
      yield* compare(within(a, oldNames.indexOf(name)), within(b, nextNames.indexOf(name)), `${path}[${name}]`);
    const before = oldNames.filter((name) => nextNames.includes(name));
    const after = nextNames.filter((name) => oldNames.includes(name));
    if (!isDeepStrictEqual(before, after)) yield { path, before, after };
    return;
  }
  // Items that only moved because of one put in before them are no change.
  let tail = 0;
  while (tail < Math.min(old.length, next.length) && isDeepStrictEqual(old.at(-1 - tail), next.at(-1 - tail))) tail++;
  for (let index = 0; index < Math.max(old.length, next.length) - tail; index++) {
    const item = (side: Side, list: unknown[]): Side => (index < list.length - tail ? within(side, index) : ABSENT);
    yield* compare(item(a, old), item(b, next), `${path}[${index}]`);
  }
}

export function describeEdit({ before, after }: Edit): ObjectChange {
  const { kind, metadata } = (after ?? before) as KubeObject;
  const { name } = metadata;
  if (!before || !after) return { action: after ? "create" : "delete", kind, name, fields: [] };
  const side = (object: KubeObject): Side => {
    const real = opened(contentOf(object));
    return { real, shown: censored(real) };
  };
  return { action: "update", kind, name, fields: [...compare(side(before), side(after), "")] };
}
