/** Bounds what one memo keeps, in characters of its keys; parsed forms are mostly proportional to them. */
const BUDGET = 4 * 1024 * 1024;
const ENTRY_COST = 256;

/**
 * Remembers `compute` per text, since every node's satellite repeats the same patches. Oldest entries go first.
 * `extraCost` is for results that can be far larger than their text.
 */
export function memoize<T extends object>(
  compute: (text: string) => T,
  extraCost: (value: T) => number = () => 0,
): (text: string) => T {
  const known = new Map<string, { value: T; cost: number }>();
  let used = 0;
  return (text) => {
    const hit = known.get(text);
    if (hit) return hit.value;
    const value = compute(text);
    const cost = text.length + ENTRY_COST + extraCost(value);
    known.set(text, { value, cost });
    used += cost;
    for (const [oldest, entry] of known) {
      if (used <= BUDGET) break;
      known.delete(oldest);
      used -= entry.cost;
    }
    return value;
  };
}
