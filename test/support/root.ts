import { describe, test } from "vitest";
import { lacking } from "./needs.mjs";

export { needs } from "./needs.mjs";

/**
 * A `describe` block of the suite that needs root. Where it cannot run it is skipped, with the reason; with
 * ZEA_TEST_ROOT=required that is a failure. `settings` name the variables that hold paths of optional programs.
 */
export function describeRoot(title: string, needs: object, body: () => void, settings: string[] = []) {
  const unset = settings.filter((name) => !process.env[name]);
  const mode = process.env.ZEA_TEST_ROOT;
  const reason =
    (mode === "skip" && "ZEA_TEST_ROOT=skip") || (unset.length > 0 && `needs ${unset.join(", ")}`) || lacking(needs);
  if (!reason) return describe(title, body);
  if (mode === "required" && unset.length === 0) {
    return test(title, () => {
      throw new Error(`ZEA_TEST_ROOT=required, but this ${reason}`);
    });
  }
  // The default reporter counts skipped tests but does not name them.
  process.stderr.write(`Skipped "${title}": ${reason}\n`);
  return describe.skip(`${title} (${reason})`, body);
}
