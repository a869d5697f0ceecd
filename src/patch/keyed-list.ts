/**
 * Lists whose items have an identity, such as containers by `name`. The usual result is the patch's items in its order,
 * then the untouched ones. The rest of this file is what kustomize does when identities are incomplete or repeated;
 * existing patches were tuned against those results, so they are kept, with a warning.
 */
import { isRecord } from "../kube/model/object.ts";
import { describeType, PatchFailure, type Place } from "./failure.ts";
import { spelling } from "./spelling.ts";

type Item = Record<string, unknown>;
/** The values of an item's key fields, with "" for one that it lacks. */
type Identity = string[];

/** Whether every item has a first key of its own and all agree on giving the second, so that merging changes nothing. */
export function isTidy(list: unknown[], [first = "", second]: readonly string[]): boolean {
  if (!list.every(isRecord)) return false;
  const names = new Set(list.map((item) => spelling(item, first))).add("");
  return names.size > list.length && (!second || new Set(list.map((item) => item[second] === undefined)).size < 2);
}

/** `base` and `patch` are the same array when the patch brings the whole list. */
export function mergeKeyed(
  base: unknown[],
  patch: unknown[],
  allKeys: readonly string[],
  mergeItem: (base: Item | undefined, patch: Item | undefined, name: string) => unknown,
  place: Place,
): unknown[] {
  const fromPatch = asItems(patch, allKeys, place);
  let existing = asItems(base, allKeys, place);
  const everything = [...fromPatch, ...existing];
  // Every item is compared with every other, but a comparison is less than a step.
  place.spend(everything.length ** 2 / 8);
  // A key that no item gives, typically `protocol`, plays no part.
  const used = allKeys.filter((key) => everything.some((item) => spelling(item, key) !== ""));
  const keys = used.length > 0 ? used : allKeys;
  const applied = new Set<Item | undefined>();

  let front: Item[] = [];
  let emptied = false;
  for (const full of identities(everything, allKeys)) {
    const identity = keys.map((key) => full[allKeys.indexOf(key)] ?? "");
    const old = existing.find((item) => isNamed(item, keys, identity));
    const given = base === patch ? old : fromPatch.find((item) => isNamed(item, keys, identity));
    const merged = mergeItem(old, given, identity.join("/"));
    applied.add(given);
    // A directive is used up, which shows if the item survives for want of a protocol, or a second one shares its identity.
    if (given?.$patch === "delete") {
      const { $patch: _used, ...rest } = given;
      fromPatch[fromPatch.indexOf(given)] = rest;
      existing = existing.map((item) => (item === given ? rest : item));
      applied.add(rest);
    }
    if (!isRecord(merged) || Object.keys(merged).length === 0) {
      emptied ||= identity[0] === "";
      existing = existing.filter((item) => !fits(item, keys, identity));
      continue;
    }
    front = withItem(front, merged, keys, identity);
    if (old && given?.$patch === "replace" && base !== patch) {
      place.warn(`$patch: replace has no effect on ${place.path}[${identity[0]}]; set unwanted fields to null instead`);
    } else if (old) {
      existing[existing.indexOf(old)] = merged;
    }
  }

  for (const item of fromPatch) {
    const lacking = keys.find((key) => spelling(item, key) === "");
    if (lacking === undefined || applied.has(item)) continue;
    const effect = emptied && lacking === allKeys[0] ? "drops the list's other items" : "has no effect";
    place.warn(`an item of ${place.path} has no ${lacking}, so it ${effect}; add that field`);
  }
  return existing.reduce((list, item) => settle(list, item, keys), front);
}

function asItems(list: unknown[], keys: readonly string[], { path }: Place): Item[] {
  return list
    .filter((item) => item !== null)
    .map((item) => {
      if (isRecord(item)) return item;
      throw new PatchFailure(`an item of ${path} is ${describeType(item)}, but must be a map with ${keys[0]}`);
    });
}

/** In order of first appearance. Port 80 without a protocol takes on the identity of port 80 with one. */
function identities(items: Item[], keys: readonly string[]): Identity[] {
  const all = items.map((item) => keys.map((key) => spelling(item, key)));
  const written = [...new Map(all.map((identity) => [identity.join("\0"), identity])).values()];
  const complete = (part: Identity): Identity => {
    if (!part.includes("")) return part;
    const completes = (other: Identity): boolean =>
      other !== part &&
      part.some((value, i) => value === other[i]) &&
      part.every((value, i) => value === "" || value === other[i]);
    // Between TCP and UDP, the first one ahead of it wins, else the last one behind it.
    const fuller = written.slice(0, written.indexOf(part)).find(completes) ?? written.findLast(completes);
    return fuller ? complete(fuller) : part;
  };
  return written.map(complete);
}

/** Looking an item up ignores the parts of an identity that are blank, unless all are. */
function isNamed(item: Item, keys: readonly string[], identity: Identity): boolean {
  const blank = identity.every((value) => value === "");
  return keys.every((key, i) => (!blank && identity[i] === "") || (key in item && spelling(item, key) === identity[i]));
}

/** Removing or replacing items takes a blank part to mean any value. */
function fits(item: Item, keys: readonly string[], identity: Identity): boolean {
  return identity.every((value, i) => {
    const key = keys[i] ?? "";
    return key in item && (value === "" || spelling(item, key) === value);
  });
}

function withItem(list: Item[], item: Item, keys: readonly string[], identity: Identity): Item[] {
  if (!list.some((other) => fits(other, keys, identity))) return [...list, item];
  return list.map((other) => (fits(other, keys, identity) ? item : other));
}

/** Puts an item that was already in the list into the result. It has the last word over the patch's version. */
function settle(list: Item[], item: Item, keys: readonly string[]): Item[] {
  const identity = keys.filter((key) => key in item).map((key) => spelling(item, key));
  if (identity.length === 0) return Object.keys(item).length > 0 ? [item] : list;
  // With two keys, existing items keep their own order, behind the new ones.
  if (keys.length > 1) return [...[...list, item].filter((other) => !fits(other, keys, identity)), item];
  return withItem(list, item, keys, identity);
}
