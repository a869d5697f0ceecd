import { type UntilOptions, until as untilTrue } from "../../src/sandbox/until.ts";

/** Waits for a condition for as long as an emulated node may need, and seldom enough to leave it the processor. */
export const until = <T>(condition: () => T | Promise<T>, options?: UntilOptions) =>
  untilTrue(condition, { timeoutMs: 480_000, intervalMs: 1_000, ...options });
