import { expect, test } from "vitest";
import { startMeter } from "../../src/cli/operation.ts";

const GI = 2 ** 30;

test("the meter gives a rate and the time left once the copy has moved, and starts anew with the next copy", () => {
  let now = 0;
  const meter = startMeter(() => now);
  const at = (seconds, doneGi) => {
    now = seconds * 1000;
    return meter(doneGi * GI, 10 * GI);
  };
  expect([at(0, 1), at(10, 2), at(100, 2), at(101, 0), at(102, 5)]).toEqual([
    "10% of 10Gi",
    "20% of 10Gi, 102Mi/s, 80s left",
    "20% of 10Gi",
    "0% of 10Gi",
    "50% of 10Gi, 5Gi/s, 1s left",
  ]);
});
