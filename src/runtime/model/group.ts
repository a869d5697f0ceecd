/** `Map.groupBy`, which Node 20 lacks. */
export function groupBy<T, K>(items: readonly T[] | undefined, keyOf: (item: T) => K): Map<K, T[]> {
  const groups = new Map<K, T[]>();
  for (const item of items ?? []) {
    const key = keyOf(item);
    const group = groups.get(key) ?? [];
    groups.set(key, group);
    group.push(item);
  }
  return groups;
}
