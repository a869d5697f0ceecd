import { getField } from "./fields.ts";
import { isRecord } from "./object.ts";

/** What client-side `kubectl apply` leaves: `wanted` over `live`, less what `last` had and `wanted` has not. */
export function mergeThreeWay(live: unknown, last: unknown, wanted: unknown): unknown {
  if (!isRecord(wanted)) return wanted;
  const [now, then] = [isRecord(live) ? live : {}, isRecord(last) ? last : {}];
  const kept = Object.entries(now).filter(([key]) => !Object.hasOwn(wanted, key) && !Object.hasOwn(then, key));
  const set = Object.entries(wanted)
    .filter(([, value]) => value !== null && value !== undefined)
    .map(([key, value]) => [key, mergeThreeWay(getField(now, key), getField(then, key), value)]);
  return Object.fromEntries([...kept, ...set]);
}

/** The same text for the same value, in whatever order its keys were set. */
export function sortedJson(value: unknown): string {
  return JSON.stringify(withSortedKeys(value));
}

/** A copy with its keys in the order in which an API server returns those of a custom resource. */
export function withSortedKeys<T>(value: T): T {
  if (Array.isArray(value)) return value.map((item) => withSortedKeys(item) ?? null) as T;
  if (!isRecord(value)) return value;
  // Such as a date, which YAML can yield.
  if (typeof value.toJSON === "function") return withSortedKeys(value.toJSON());
  const keys = Object.keys(value).filter((key) => value[key] !== undefined);
  return Object.fromEntries(keys.sort().map((key) => [key, withSortedKeys(value[key])])) as T;
}
