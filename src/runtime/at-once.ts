// Working through a list `width` items at a time: requests overlap, and thousands are never open together.

/** Like `Promise.all`: results are in the order of `items`, and the first failure is thrown while others still run. */
export async function mapAtOnce<T, R>(items: readonly T[], width: number, act: (item: T) => Promise<R>): Promise<R[]> {
  const results: R[] = [];
  const waiting = items.entries();
  const worker = async (): Promise<void> => {
    for (const [index, item] of waiting) results[index] = await act(item);
  };
  await Promise.all(Array.from({ length: Math.min(width, items.length) }, worker));
  return results;
}

/** Throws the first failure only once nothing is under way. `afterFailure` says whether further items still begin. */
export async function eachAtOnce<T>(
  items: readonly T[],
  { width, afterFailure }: { width: number; afterFailure: "stop" | "goOn" },
  act: (item: T) => Promise<unknown>,
): Promise<void> {
  const failures: unknown[] = [];
  await mapAtOnce(items, width, async (item) => {
    if (failures.length > 0 && afterFailure === "stop") return;
    try {
      await act(item);
    } catch (error) {
      failures.push(error);
    }
  });
  if (failures.length > 0) throw failures[0];
}
