/** How many of the latest values at one path a new one is compared with. */
const RECENT = 6;
/** V8 keeps one copy of shorter strings by itself. */
const SHORTEST_TEXT = 11;
/** Keys can be data, such as the names of annotations. Beyond this many paths, all are forgotten. */
const MAX_PATHS = 2_000;

type Path = { recent: unknown[]; below: Map<string, Path> | undefined };
type Fields = Record<string, unknown>;

const newPath = (): Path => ({ recent: [], below: undefined });

/** What is inside them has been shared already, so it is compared by identity. */
function isSame(a: unknown, b: unknown): boolean {
  if (typeof a !== "object" || typeof b !== "object") return a === b;
  if (Array.isArray(a) || Array.isArray(b))
    return Array.isArray(a) && Array.isArray(b) && a.length === b.length && a.every((item, at) => item === b[at]);
  let count = 0;
  for (const key in a) {
    const value = (a as Fields)[key];
    if (value !== (b as Fields)[key] || (value === undefined && !(key in (b as Fields)))) return false;
    count++;
  }
  for (const _ in b) count--;
  return count === 0;
}

/** Gives the recent value that equals `value`, if there is one, and moves that to the front. */
function recall(recent: unknown[], value: unknown): unknown {
  for (let at = 0; at < recent.length; at++) {
    const known = recent[at];
    if (!isSame(value, known)) continue;
    remember(recent, known, at);
    return known;
  }
  return undefined;
}

function remember(recent: unknown[], value: unknown, dropped: number): void {
  for (let at = dropped; at > 0; at--) recent[at] = recent[at - 1];
  recent[0] = value;
}

/**
 * For the items of a long list, which are mostly alike. The function makes an item's parts the very objects that earlier
 * items have, where they are equal. So it changes its argument, and from then on the items are read-only.
 */
export function sharer(): <T>(item: T) => T {
  let [root, paths] = [newPath(), 0];

  /** Whether the field's value is new. What holds a new value is new as well, and needs no comparing. */
  function shareField(holder: Fields, key: string | number, value: unknown, parent: Path): boolean {
    const isText = typeof value === "string";
    if (isText ? value.length < SHORTEST_TEXT : typeof value !== "object" || value === null) return false;
    const field = typeof key === "string" ? key : "";
    let path = parent.below?.get(field);
    if (!path) {
      path = newPath();
      parent.below = (parent.below ?? new Map()).set(field, path);
      paths++;
    }
    const { recent } = path;
    const known = !isText && shareInside(value as Fields, path) ? undefined : recall(recent, value);
    if (known === undefined) remember(recent, value, Math.min(recent.length, RECENT - 1));
    else holder[key] = known;
    return known === undefined;
  }

  /** Whether anything inside is new. An instance of a class always is. */
  function shareInside(holder: Fields, path: Path): boolean {
    let holdsNew = false;
    if (Array.isArray(holder))
      for (let at = 0; at < holder.length; at++) holdsNew = shareField(holder, at, holder[at], path) || holdsNew;
    else if (Object.getPrototypeOf(holder) !== Object.prototype) return true;
    else for (const key in holder) holdsNew = shareField(holder, key, holder[key], path) || holdsNew;
    return holdsNew;
  }

  return (item) => {
    if (paths > MAX_PATHS) [root, paths] = [newPath(), 0];
    if (typeof item === "object" && item !== null) shareInside(item as Fields, root);
    return item;
  };
}
