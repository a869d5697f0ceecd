/** What the sandbox's DRBD prints, where real DRBD under LINSTOR was recorded to do the same. */
import { expect, test } from "vitest";
import { Dump } from "../../src/sandbox/volumes/dump.ts";
import { Replication } from "../../src/sandbox/volumes/replication.ts";

/** Disks on a and b, a tie-breaker on c. After each step, all that is waiting happens. */
function stage() {
  const due = [];
  const dumps = Object.fromEntries([..."abcd"].map((node) => [node, new Dump()]));
  const drbd = new Replication({
    clock: { after: (_, action) => due.push(action) },
    detectionMs: () => 0,
    print(node, lines) {
      for (const line of lines) dumps[node].add(line);
    },
  });
  drbd.add("db", { disks: ["a", "b"], diskless: ["c"] });
  return {
    drbd,
    after(step) {
      step();
      while (due.length > 0) due.shift()();
    },
    said: (node, field) => [
      ...new Set(dumps[node].lines().flatMap((line) => new RegExp(` ${field}:(\\S+)`).exec(line)?.[1] ?? [])),
    ],
  };
}

test("a new diskless node has quorum while one of two disks is dead, and no connection to the tie-breaker", () => {
  const { drbd, after, said } = stage();
  after(() => drbd.setRunning("a", false));
  after(() => drbd.attach("db", "d"));
  expect([said("d", "quorum"), said("d", "conn-name"), said("c", "conn-name")]).toEqual([
    ["yes"],
    ["a", "b"],
    ["a", "b"],
  ]);
  expect(drbd.open("db", "d")).toBe(true);
});

test("an isolated disk says UpToDate until it meets the tie-breaker, which brings no quorum back", () => {
  const { drbd, after, said } = stage();
  after(() => drbd.open("db", "a"));
  after(() => ["a", "c"].map((peer) => drbd.setLink("b", peer, false)));
  after(() => drbd.setRunning("a", false));
  expect(said("b", "disk")).toEqual(["UpToDate"]);
  after(() => drbd.setLink("b", "c", true));
  expect([said("b", "disk"), said("b", "quorum")]).toEqual([["Outdated"], ["no"]]);
});
