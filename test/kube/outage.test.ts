import { expect, test } from "vitest";
import { msUntilOverdue } from "../../src/decide/failover/liveness.ts";
import { Election } from "../../src/kube/leader.ts";
import { sleep } from "../../src/runtime/clock.ts";
import { log, manualClock, testSignal } from "./support.ts";

test("a leader gives a silent kubelet its whole time again after the API server has been away", async () => {
  const clock = manualClock();
  let [isAway, stored, term] = [false, undefined, undefined];
  const answer = async (lease = stored) => {
    if (isAway) throw new Error("connection refused");
    stored = lease && { ...lease, metadata: { ...lease.metadata, resourceVersion: "1" } };
    return stored;
  };
  const client = { get: () => answer(), create: answer, replace: answer };
  const lead = (won) => {
    term = won;
    return sleep(clock, 1e9, won.signal);
  };
  void new Election({ client, clock, log, name: "l", namespace: "n", identity: "a" }).run(lead, testSignal());
  const msLeft = (ageMs) => msUntilOverdue({ ageMs, limitMs: 12_500 }, term.lastOutage(), clock.now());

  await clock.advance(1_000);
  expect(msLeft(60_000), "it cannot know what was before its start").toBe(11_500);
  await clock.advance(60_000);
  expect(msLeft(13_000)).toBe(0);

  isAway = true;
  await clock.advance(30_000);
  isAway = false;
  await clock.advance(3_000);
  expect(msLeft(35_000)).toBeGreaterThan(9_000);
  expect(msLeft(50_000), "that one was silent before the outage").toBe(0);

  isAway = true;
  await clock.advance(9_000);
  isAway = false;
  await clock.advance(3_000);
  expect(msLeft(47_000), "it was hardly back before it went again").toBeGreaterThan(9_000);
  await clock.advance(12_000);
  expect(msLeft(59_000)).toBe(0);
});
