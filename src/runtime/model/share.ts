/** How many of the latest values at one path a new one is compared with. */
const RECENT = 6;
/** V8 keeps one copy of shorter strings by itself. */
const SHORTEST_TEXT = 11;

type Path = { recent: unknown[]; next: number; below: Map<string, Path> };
type Fields = Record<string, unknown>;

const newPath = (): Path => ({ recent: [], next: 0, below: new Map() });

const isShareable = (value: unknown): boolean =>
  typeof value === "string"
    ? value.length >= SHORTEST_TEXT
    : typeof value === "object" && value !== null && (Array.isArray(value) || value.constructor === Object);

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

/**
 * For the items of a long list, which are mostly alike. The function makes an item's parts the very objects that earlier
 * items have, where they are equal. So it changes its argument, and from then on the items are read-only.
 */
export function sharer(): <T>(item: T) => T {
  const root = newPath();
  /** Of the value that `share` returned last. What holds a new value is new as well, and needs no comparing. */
  let isNew = false;

  function shareField(holder: Fields, key: string | number, field: string, { below }: Path): boolean {
    const value = holder[key];
    if (!isShareable(value)) return false;
    let path = below.get(field);
    if (!path) {
      path = newPath();
      below.set(field, path);
    }
    const shared = share(value, path);
    if (!isNew) holder[key] = shared;
    return isNew;
  }

  /** Whether anything inside is new. */
  function shareInside(value: unknown, path: Path): boolean {
    let holdsNew = false;
    const holder = value as Fields;
    if (Array.isArray(value))
      for (let at = 0; at < value.length; at++) holdsNew = shareField(holder, at, "", path) || holdsNew;
    else if (typeof value === "object")
      for (const key in value) holdsNew = shareField(holder, key, key, path) || holdsNew;
    return holdsNew;
  }

  function share(value: unknown, path: Path): unknown {
    const { recent } = path;
    isNew = shareInside(value, path);
    for (let at = isNew ? RECENT : 0; at < recent.length; at++) if (isSame(value, recent[at])) return recent[at];
    recent[path.next++ % RECENT] = value;
    isNew = true;
    return value;
  }

  return (item) => {
    shareInside(item, root);
    return item;
  };
}
