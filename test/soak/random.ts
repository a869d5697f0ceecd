import { createHash } from "node:crypto";

/** Numbers that follow from `seed` alone. */
export function randomFrom(seed: string) {
  let drawn = 0;
  const below = (limit: number) => createHash("sha256").update(`${seed} ${drawn++}`).digest().readUInt32BE() % limit;
  const shuffled = <T>(items: Iterable<T>): T[] =>
    [...items]
      .map((item) => [below(2 ** 32), item] as const)
      .sort(([a], [b]) => a - b)
      .map(([, item]) => item);
  return {
    shuffled,
    between: (low: number, high: number) => low + below(high - low + 1),
    oneIn: (count: number) => below(count) === 0,
    pick: <T>(items: Iterable<T>): T => shuffled(items)[0],
    /** Deals every item before it deals any again. */
    deck<T>(items: T[]) {
      const left: T[] = [];
      return (): T => {
        if (left.length === 0) left.push(...shuffled(items));
        return left.pop();
      };
    },
  };
}
