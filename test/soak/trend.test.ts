import { expect, test } from "vitest";
import { trackUsage } from "./trend.ts";

async function judge(figure, series) {
  const usage = trackUsage();
  const steady = { heapMib: 20, residentMib: 70, descriptors: 30, sockets: 10, timers: 30 };
  for (const value of [1, 2, 3, ...series]) {
    await usage.sample([{ name: "operator", process: { pid: 1 }, usage: () => ({ ...steady, [figure]: value }) }]);
  }
  return usage.check();
}

test("a socket lost in each round is a trend, and spare ones that come and go are not", async () => {
  await expect(judge("sockets", [10, 11, 12, 13, 14, 15, 16, 17, 18])).rejects.toThrow("sockets of operator");
  expect(await judge("sockets", [10, 15, 11, 17, 10, 16, 18, 11, 17])).toBe(true);
});
