import fc from "fast-check";
import { expect, test } from "vitest";
import { shellWord } from "../../src/runtime/model/words.ts";
import { run } from "../../src/runtime/subprocess.ts";

test("any text is one word to a shell", async () => {
  const unit = fc.constantFrom(..."a '\"$`\\\n;*~#=-");
  const texts = fc.sample(fc.string({ unit }), { seed: 3, numRuns: 200 });
  const { stdout } = await run("sh", ["-c", `printf '%s\\0' ${texts.map(shellWord).join(" ")}`]);
  expect(stdout.split("\0").slice(0, -1)).toEqual(texts);
});
