/** The recursive part of a strategic merge. Nothing is changed in place, and what stays the same is shared. */
import { getField, setField } from "../kube/model/fields.ts";
import { isRecord } from "../kube/model/object.ts";
import { describeType, PatchFailure, type Place, quoted } from "./failure.ts";
import { isTidy, mergeKeyed } from "./keyed-list.ts";
import type { Shape } from "./merge-keys.ts";
import { needsQuotes, spelling } from "./spelling.ts";

type Directive = "merge" | "replace" | "delete";

/** `undefined` stands for an absent value, on either side and in the result. */
export function merge(base: unknown, patch: unknown, shape: Shape | undefined, place: Place): unknown {
  if (patch === null) return undefined;
  if (patch === undefined && (shape === undefined || base === undefined || base === null)) return base;
  const existing = base ?? undefined;
  if (existing !== undefined && patch !== undefined && describeType(existing) !== describeType(patch)) {
    const remedy = isRecord(patch) && "$patch" in patch ? "; to remove it, set it to null" : "";
    throw new PatchFailure(
      `${place.path} is ${describeType(existing)}, but the patch has ${describeType(patch)}${remedy}`,
    );
  }
  const either = existing ?? patch;
  if (isRecord(either)) return mergeMap(asMap(existing), asMap(patch), shape, place);
  if (Array.isArray(either) && shape?.keys) return mergeList(asList(existing), asList(patch), shape, place);
  return patch ?? base;
}

export function directiveOf(patch: Record<string, unknown> | undefined, place: Place): Directive {
  if (patch?.$patch === undefined) return "merge";
  const word = spelling(patch, "$patch");
  if (word === "merge" || word === "replace" || word === "delete") return word;
  throw new PatchFailure(`${place.path || "the patch"} has $patch: ${quoted(word)}; use delete, replace or merge`);
}

function mergeMap(
  base: Record<string, unknown> | undefined,
  patch: Record<string, unknown> | undefined,
  shape: Shape | undefined,
  place: Place,
): Record<string, unknown> | undefined {
  const directive = directiveOf(patch, place);
  if (directive === "delete") return undefined;
  // A new map is merged with itself, which carries out the nulls and directives inside it.
  const start = (directive === "replace" ? patch : (base ?? patch)) ?? {};
  let result = start;
  const update = (key: string, value: unknown): void => {
    if (value === getField(start, key)) return;
    if (result === start) result = { ...start };
    if (value === undefined) delete result[key];
    else setField(result, key, value);
  };
  const inside = (key: string): Place => ({ ...place, path: place.path ? `${place.path}.${key}` : key });

  for (const [key, given] of Object.entries(patch ?? {})) {
    const old = getField(start, key);
    // The old value's quotes stay, so `value: 10` over `value: "5"` gives text, as an env var needs.
    const keepsQuotes = (typeof given === "number" || typeof given === "boolean") && typeof old === "string";
    if (key === "$patch") update(key, undefined);
    else if (patch && keepsQuotes && needsQuotes(old)) update(key, spelling(patch, key));
    else update(key, merge(old, given, getField(shape?.fields, key), inside(key)));
    if (key === "$retainKeys" || key.startsWith("$setElementOrder/") || key.startsWith("$deleteFromPrimitiveList/")) {
      place.warn(`${inside(key).path} is not understood and stays in the object; remove it`);
    }
  }
  // Keyed lists that the patch does not mention still lose their duplicates.
  for (const key in shape?.fields) {
    if (start[key] === undefined || patch?.[key] !== undefined) continue;
    update(key, merge(start[key], undefined, shape.fields[key], inside(key)));
  }
  return result;
}

function mergeList(
  base: unknown[] | undefined,
  patch: unknown[] | undefined,
  shape: Shape,
  place: Place,
): unknown[] | undefined {
  // Only the first item with a directive can speak for the list, and only if the list already exists.
  const marker = base && patch?.map(asMap).find((item) => item?.$patch !== undefined);
  const bare = marker !== undefined && Object.keys(marker).length === 1;
  const directive = bare ? directiveOf(marker, place) : "merge";
  if (directive === "delete") return undefined;
  const given = (bare ? patch?.filter((item) => asMap(item)?.$patch !== directive) : patch) ?? [];
  const start = base === undefined || base === patch || directive === "replace" ? given : base;

  const { keys = [], ...itemShape } = shape;
  const mergeItem = (old: unknown, item: unknown, name: string): unknown =>
    merge(old, item, shape.fields && itemShape, { ...place, path: `${place.path}[${name}]` });
  let result: unknown[];
  if (keys.length === 0) result = mergeSet(start, given, place);
  else if (given.length > 0 || !isTidy(start, keys)) result = mergeKeyed(start, given, keys, mergeItem, place);
  else result = shape.fields ? start.map((item, index) => mergeItem(item, undefined, String(index))) : start;
  return result.length === start.length && result.every((item, index) => item === start[index]) ? start : result;
}

function mergeSet(base: unknown[], patch: unknown[], place: Place): unknown[] {
  const values = [...new Set([...patch, ...base])];
  if (values.some((value) => typeof value === "object"))
    throw new PatchFailure(`${place.path} takes plain values only`);
  return values;
}

export function asMap(value: unknown): Record<string, unknown> | undefined {
  return isRecord(value) ? value : undefined;
}

function asList(value: unknown): unknown[] | undefined {
  return Array.isArray(value) ? value : undefined;
}
