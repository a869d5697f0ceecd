// The checks that an API server makes from a schema, for objects that have not been through one.
import { getField, setField } from "../kube/model/fields.ts";
import { isRecord } from "../kube/model/object.ts";
import { parseQuantity } from "../kube/model/quantity.ts";
import { nearest } from "../kube/model/suggest.ts";
import type { Schema } from "./crds.ts";
import { chooseFrom, error, formatPath, type Path, type Problem, quote } from "./problem.ts";

export type Conformed = {
  /** The value as a server stores it: with defaults, and without nulls and unknown fields. */
  value: unknown;
  /** Wrong types and broken constraints. With any of these, `value` does not have the schema's type. */
  faults: Problem[];
  unknownFields: Problem[];
};

type Walk = Omit<Conformed, "value"> & { isPatch: boolean; root: Schema; rootPath: Path };

/** Guessing what an unknown field was meant to be costs far more than finding it. */
const FIELDS_EXPLAINED = 20;

/** In a patch, null and directives such as `$patch` may stand anywhere. */
export function conform(value: unknown, schema: Schema, path: Path, { isPatch = false } = {}): Conformed {
  const walk: Walk = { faults: [], unknownFields: [], isPatch, root: schema, rootPath: path };
  return { value: visit(value, schema, path, walk), faults: walk.faults, unknownFields: walk.unknownFields };
}

function visit(value: unknown, schema: Schema, path: Path, walk: Walk): unknown {
  if (value === null && walk.isPatch) return value;
  const fault = typeFault(value, schema, path) ?? constraintFault(value, schema, path);
  if (fault) {
    walk.faults.push(fault);
    return value;
  }
  if (Array.isArray(value) && schema.items) return visitList(value, schema, path, walk);
  if (isRecord(value) && (schema.properties || schema.additionalProperties)) return visitMap(value, schema, path, walk);
  return value;
}

function visitList(list: unknown[], schema: Schema, path: Path, walk: Walk): unknown[] {
  const [key] = schema["x-kubernetes-list-map-keys"] ?? [];
  const seen = new Set<string>();
  return list.map((item, index) => {
    const name = key !== undefined && isRecord(item) ? item[key] : undefined;
    if (typeof name === "string") {
      if (seen.has(name)) walk.faults.push(error([...path, index], `${quote(name)} is listed twice`, "keep one entry"));
      seen.add(name);
    }
    return visit(item, schema.items ?? {}, [...path, index], walk);
  });
}

const defaulted = new WeakMap<Schema, [string, Schema][]>();

/** Kept for each schema, since a pod's have dozens of fields and are visited for every node. */
function withDefaults(schema: Schema): [string, Schema][] {
  const known = defaulted.get(schema);
  if (known) return known;
  const fields = Object.entries(schema.properties ?? {}).filter(([, field]) => field.default !== undefined);
  defaulted.set(schema, fields);
  return fields;
}

function visitMap(map: Record<string, unknown>, schema: Schema, path: Path, walk: Walk): Record<string, unknown> {
  const result: Record<string, unknown> = {};
  for (const [key, value] of Object.entries(map)) {
    if (value === undefined || (walk.isPatch && key.startsWith("$"))) continue;
    const field = getField(schema.properties, key) ?? schema.additionalProperties;
    if (!field) {
      const remedy = walk.unknownFields.length < FIELDS_EXPLAINED ? placeFor(key, schema, path, walk) : "remove it";
      walk.unknownFields.push(error([...path, key], `unknown field ${quote(key)}`, remedy));
    } else if (value !== null) {
      setField(result, key, visit(value, field, [...path, key], walk));
    }
  }
  for (const [key, field] of withDefaults(schema)) result[key] ??= field.default;
  for (const key of schema.required ?? []) {
    if (result[key] === undefined) walk.faults.push(error([...path, key], "this field is required", `add ${key}`));
  }
  return result;
}

/** An unknown field is usually misspelt, or else indented to the wrong level. */
function placeFor(key: string, schema: Schema, path: Path, { root, rootPath }: Walk): string {
  const known = Object.keys(schema.properties ?? {});
  const meant = known.find((name) => name === `${key}Name`) ?? nearest(key, known);
  if (meant) return `did you mean ${quote(meant)}?`;

  const home = findField(key, schema, path, 2) ?? findAbove(key, root, rootPath, path);
  if (home) return `it belongs at ${formatPath(home)}`;
  const [completed] = known
    .filter((name) => key.length > 2 && name.startsWith(key))
    .sort((a, b) => a.length - b.length);
  if (completed) return `did you mean ${quote(completed)}?`;
  return known.length > 20 ? "remove it" : `remove it, or use one of ${known.join(", ")}`;
}

/** The path of a field at most `depth` maps below, if just one is called `key`. */
function findField(key: string, schema: Schema, path: Path, depth: number): Path | undefined {
  if (getField(schema.properties, key)) return [...path, key];
  if (depth === 0) return undefined;
  const found = Object.entries(schema.properties ?? {})
    .map(([name, field]) => findField(key, field, [...path, name], depth - 1))
    .filter((home) => home !== undefined);
  return found.length === 1 ? found[0] : undefined;
}

function findAbove(key: string, root: Schema, rootPath: Path, path: Path): Path | undefined {
  let home: Path | undefined;
  let schema: Schema | undefined = root;
  for (let length = rootPath.length; length < path.length; length++) {
    if (getField(schema?.properties, key)) home = [...path.slice(0, length), key];
    schema = schema?.items ?? getField(schema?.properties, String(path[length]));
  }
  return home;
}

const expectations = {
  string: { name: "text", holds: (value: unknown) => typeof value === "string" },
  boolean: { name: "true or false", holds: (value: unknown) => typeof value === "boolean" },
  integer: { name: "a whole number", holds: Number.isInteger },
  array: { name: "a list", holds: Array.isArray },
  object: { name: "a map", holds: isRecord },
  intOrString: {
    name: "a whole number or text",
    holds: (value: unknown) => typeof value === "string" || Number.isInteger(value),
  },
  quantity: {
    name: "a quantity such as 500m or 1Gi",
    holds: (value: unknown) =>
      typeof value === "number" || (typeof value === "string" && parseQuantity(value.trim()) !== undefined),
  },
};

function typeFault(value: unknown, { type, format }: Schema, path: Path): Problem | undefined {
  const expected = getField(expectations, type ?? format ?? "");
  if (!expected || expected.holds(value)) return undefined;
  return error(path, `expected ${expected.name}, found ${describe(value)}`, typeRemedy(value, type, expected.name));
}

/** Text is not shown, since a value in the wrong place may be a secret. */
function describe(value: unknown): string {
  if (typeof value === "number") return `the number ${value}`;
  if (typeof value === "boolean") return `the boolean ${value}`;
  if (typeof value === "string") return "text";
  return Array.isArray(value) ? "a list" : value === null ? "nothing" : "a map";
}

function typeRemedy(value: unknown, type: Schema["type"], expected: string): string {
  if (value === null) return "fill in the item or remove it";
  if (type === "string") return typeof value === "object" ? "write a single value" : "put the value in quotes";
  if (type === "array") return 'start each item with "- "';
  if (type === "object" && Array.isArray(value)) return 'write "key: value" lines, without "- "';
  if (type === "object") return 'write "key: value" lines below it, or {} for none';
  const quoted = typeof value === "string" && /^(?:-?\d+|true|false)$/.test(value);
  return `write ${expected}${quoted ? " without quotes" : ""}`;
}

function constraintFault(value: unknown, schema: Schema, path: Path): Problem | undefined {
  if (typeof value === "string") {
    const { enum: choices, minLength = 0, maxLength = Infinity, pattern } = schema;
    if (choices && !choices.includes(value)) {
      return error(path, `${quote(value)} is not allowed`, chooseFrom(value, choices));
    }
    if (value.length < minLength) {
      return error(path, `${quote(value)} is too short`, `write ${minLength} or more characters`);
    }
    if (value.length > maxLength) return error(path, "the text is too long", `write at most ${maxLength} characters`);
    // The text is not shown, since an address may have a password in it.
    if (pattern && !new RegExp(pattern).test(value))
      return error(path, "the text has the wrong form", `write one that matches ${pattern}`);
  }
  if (typeof value === "number" && schema.type === "integer") {
    const limit = schema.format === "int32" ? 2 ** 31 : 2 ** 63;
    const minimum = schema.minimum ?? -limit;
    if (value < minimum) return error(path, `${value} is too small`, `write ${minimum} or more`);
    if (value >= limit) return error(path, `${value} is too large`, `write less than ${limit}`);
  }
  if (Array.isArray(value) && value.length < (schema.minItems ?? 0)) {
    return error(path, "the list is too short", `list ${schema.minItems} or more items`);
  }
  return undefined;
}
