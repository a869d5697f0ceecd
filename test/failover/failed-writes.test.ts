import { setImmediate as settle } from "node:timers/promises";
import { expect, test } from "vitest";
import { parseEvent } from "../../src/drbd/model/events.ts";
import { applyEvent } from "../../src/drbd/model/state.ts";
import { resyncFailedWrites } from "../../src/failover/failed-writes.ts";
import { createLogger } from "../../src/runtime/log.ts";
import { filesOf, linesOf, read, scenarios } from "../drbd/recordings.ts";

/** An agent's view of DRBD, which is fed line by line. */
function agent(onNoQuorum = "suspend-io") {
  const drbd = { resources: new Map(), settings: { get: () => ({ onNoQuorum }) } };
  const it = {
    commands: [],
    timers: [],
    trusted: true,
    refuses: false,
    async sees(...lines) {
      for (const event of lines.map(parseEvent).filter(Boolean)) {
        applyEvent(drbd.resources, event, 0);
        onChange();
      }
      await settle();
      return it.commands.splice(0);
    },
  };
  async function command(args) {
    it.commands.push(args.join(" "));
    if (it.refuses) throw new Error("State change failed");
  }
  const onChange = resyncFailedWrites({
    drbd: { state: () => (it.trusted ? drbd : undefined), command },
    clock: { after: (_, then) => it.timers.push(then) && (() => {}) },
    log: createLogger("silent"),
    signal: new AbortController().signal,
  });
  return it;
}

const link = (replication, peer = 1) =>
  `change peer-device name:r peer-node-id:${peer} volume:0 replication:${replication}`;
const cutOff = (...peers) => [
  "exists resource name:r role:Primary suspended:quorum force-io-failures:no",
  "exists device name:r volume:0 minor:1001 disk:UpToDate quorum:no",
  ...peers.flatMap((peer) => [
    `exists connection name:r peer-node-id:${peer} connection:Connecting`,
    `exists peer-device name:r peer-node-id:${peer} volume:0 replication:Off peer-disk:UpToDate`,
  ]),
];
const DEMOTED = [
  "change resource name:r role:Secondary force-io-failures:yes",
  "change resource name:r force-io-failures:no",
];
const VERIFY = "verify --start=0 -- r 1 0";
const TAKE = "invalidate --reset-bitmap=no --sync-from-peer-node-id=1 -- 1001";

test("a demoted Primary that reconnects without a resync verifies, and takes the blocks that differ, once", async () => {
  const node = agent();
  expect(await node.sees(...cutOff(1), ...DEMOTED)).toEqual([]);
  expect(await node.sees(link("Established"))).toEqual([VERIFY]);
  expect(await node.sees(link("VerifyS"))).toEqual([]);
  expect(await node.sees(link("Established"))).toEqual([TAKE]);
  expect(await node.sees(link("WFBitMapT"), link("SyncTarget"), link("Established"))).toEqual([]);
});

test("a node that is Primary again gives its blocks, and then gives them to every peer", async () => {
  const node = agent();
  await node.sees(
    ...cutOff(1, 2),
    ...DEMOTED,
    link("Established"),
    link("VerifyS"),
    "change resource name:r role:Primary",
  );
  expect(await node.sees(link("Established"))).toEqual(["invalidate-remote --reset-bitmap=no -- r 1 0"]);
  await node.sees("change resource name:r role:Secondary", link("Established", 2), link("VerifyS", 2));
  expect(await node.sees(link("Established", 2))).toEqual(["invalidate-remote --reset-bitmap=no -- r 2 0"]);
});

test("writes that were only suspended need nothing, and those that io-error failed do", async () => {
  expect(await agent().sees(...cutOff(1), link("Established"))).toEqual([]);
  expect(await agent("io-error").sees(...cutOff(1), link("Established"))).toEqual([VERIFY]);
});

test("a verify that was refused, cut short or not watched to its end is run again", async () => {
  const node = agent();
  node.refuses = true;
  expect(await node.sees(...cutOff(1), ...DEMOTED, link("Established"))).toEqual([VERIFY]);
  node.refuses = false;
  expect(await node.sees(link("Established"))).toEqual([]);
  node.timers.pop()();
  expect(await node.sees()).toEqual([VERIFY]);
  // The bitmap has been cleared by now, so a later resync does not cover the blocks.
  expect(await node.sees(link("VerifyS"), link("Off"), link("SyncTarget"), link("Established"))).toEqual([VERIFY]);
  node.trusted = false;
  await node.sees(link("VerifyS"));
  node.trusted = true;
  expect(await node.sees(link("Established"))).toEqual([VERIFY]);
});

test("a verify of somebody else's, which made DRBD refuse the agent's, does not count", async () => {
  const node = agent();
  node.refuses = true;
  const lines = [...cutOff(1), ...DEMOTED, link("Established"), link("VerifyS"), link("Established")];
  expect(await node.sees(...lines)).toEqual([VERIFY]);
  node.timers.pop()();
  expect(await node.sees()).toEqual([VERIFY]);
});

test("real DRBD's stream calls for a verify only where it reconnected without a resync", async () => {
  const [node, commands] = [agent(), []];
  for (const line of read("../bed/demoted-and-reconnected.events2").split("\n"))
    commands.push(...(await node.sees(line)));
  expect(commands).toEqual([
    expect.stringMatching(/^verify --start=0 -- pvc-c301\S+ 1 0$/),
    "invalidate --reset-bitmap=no --sync-from-peer-node-id=1 -- 1000",
  ]);

  for (const scenario of scenarios) {
    for (const file of filesOf(scenario).filter((name) => /^node-.\.events2$/.test(name))) {
      const other = agent(scenario.includes("io-error") ? "io-error" : undefined);
      expect(await other.sees(...linesOf(scenario, file)), `${scenario}/${file}`).toEqual([]);
    }
  }
});
