import { expect, test } from "vitest";
import { restoreVotes } from "../../src/failover/tie-breaker.ts";
import { watching } from "./watching.ts";

const link = (peer, state) => `change connection name:r peer-node-id:${peer} connection:${state}`;
const GIVES_UP = "change device name:r volume:0 disk:Diskless client:yes";
const bounce = (peer) => [`disconnect -- r ${peer}`, `connect -- r ${peer}`];

/** Gives a function that shows the agent some lines, lets its pause pass, and gives the commands that it ran. */
async function replica(device = "disk:UpToDate client:no") {
  const node = watching(restoreVotes);
  await node.sees(
    "exists resource name:r role:Secondary",
    `exists device name:r volume:0 minor:1001 ${device}`,
    ...[1, 2, 3].flatMap((peer) => [
      `exists connection name:r peer-node-id:${peer} connection:Connected`,
      `exists peer-device name:r peer-node-id:${peer} volume:0 replication:Established ${peer < 3 ? "peer-disk:UpToDate" : "peer-disk:Diskless peer-client:yes"}`,
    ]),
  );
  return async (...lines) => {
    await node.sees(...lines);
    for (const fire of node.timers.splice(0)) fire();
    return node.sees();
  };
}

test("a replica that gives up its disk connects anew to each disk, one after the other, once", async () => {
  const sees = await replica();
  expect(await sees(GIVES_UP)).toEqual(bounce(1));
  expect(await sees(link(1, "Connecting"))).toEqual([]);
  expect(await sees(link(1, "Connected"))).toEqual(bounce(2));
  expect(await sees(link(2, "Connecting"), link(2, "Connected"))).toEqual([]);
});

test.each([
  ["it is Primary", "change resource name:r role:Primary", "change resource name:r role:Secondary"],
  ["it is read", "change device name:r volume:0 open:yes", "change device name:r volume:0 open:no"],
  ["a disk is away", link(2, "Connecting"), link(2, "Connected")],
  [
    "a disk is behind",
    "change peer-device name:r peer-node-id:2 volume:0 peer-disk:Inconsistent",
    "change peer-device name:r peer-node-id:2 volume:0 peer-disk:UpToDate",
  ],
])("it waits while %s", async (_, begins, ends) => {
  const sees = await replica();
  expect(await sees(begins, GIVES_UP)).toEqual([]);
  expect(await sees(ends)).toEqual(bounce(1));
});

test("a replica that never had a disk, or whose disk has failed, is left alone", async () => {
  expect(await (await replica("disk:Diskless client:yes"))(GIVES_UP)).toEqual([]);
  expect(await (await replica())("change device name:r volume:0 disk:Diskless client:no")).toEqual([]);
});
