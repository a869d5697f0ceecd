// Working through a list `width` items at a time: requests overlap, and thousands are never open together.
import pLimit from "p-limit";

/** p-limit's `map`, but a failure drops the items that still wait. Otherwise each would ask a server that is down. */
export function mapAtOnce<T, R>(items: readonly T[], width: number, act: (item: T) => Promise<R>): Promise<R[]> {
  const limit = pLimit(width);
  return limit.map(items, (item) => act(item)).finally(limit.clearQueue);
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
