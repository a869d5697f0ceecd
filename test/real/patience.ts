import { type UntilOptions, until as untilTrue } from "../../src/sandbox/until.ts";

const REMINDER_MS = 60_000;

/**
 * Waits for a condition for as long as an emulated node may need, and asks seldom enough to leave it the processor.
 * Through a long wait it says what is amiss.
 */
export async function until<T>(condition: () => T | Promise<T>, options: UntilOptions = {}) {
  const { what = String(condition) } = options;
  let cause = "";
  const reminder = setInterval(() => process.stderr.write(`   still waiting for ${what}${cause}\n`), REMINDER_MS);
  const attempt = async () => {
    try {
      return await condition();
    } catch (error) {
      cause = `: ${error.message}`;
      throw error;
    }
  };
  return untilTrue(attempt, { timeoutMs: 480_000, intervalMs: 1_000, ...options, what }).finally(() =>
    clearInterval(reminder),
  );
}
