import { expect, test } from "vitest";
import { Turns } from "../../src/operator/rollout/turns.ts";

const cluster = { metadata: { name: "main" } };
const CALL = "the evacuation of a";

function unanswered() {
  const turns = new Turns();
  expect(turns.take(cluster, CALL)).toBeUndefined();
  const delay: { pass?: () => void } = {};
  const ending = turns.endAfter(CALL, new Promise((pass) => Object.assign(delay, { pass })));
  const passTime = () => Promise.all([delay.pass(), ending]);
  return { turns, passTime };
}

test("a call that got no answer holds waves back a while longer, and then outdates what was read", async () => {
  const { turns, passTime } = unanswered();
  expect(turns).toMatchObject({ wavesWaitFor: `waiting for the start of ${CALL}`, ended: 0 });
  await passTime();
  expect(turns).toMatchObject({ wavesWaitFor: undefined, ended: 1 });
});

test("the end of that wait does not end the turn of the next call", async () => {
  const { turns, passTime } = unanswered();
  turns.take(cluster, CALL);
  await passTime();
  expect(turns.wavesWaitFor).toContain(CALL);
});
