import pLimit from "p-limit";
import { expect, test, vi } from "vitest";
import { inItsTurn } from "../../../src/local/move/node/job.ts";

/** A job on a node whose only slot is taken until `free` is called. */
function behindAnother(own = {}, peer = {}) {
  const [inSlot, stop] = [pLimit(1), new AbortController()];
  let finish;
  const other = new Promise((resolve) => (finish = resolve));
  void inSlot(() => other);
  const free = () => {
    finish();
    return inSlot(() => {});
  };
  return { job: { inSlot, signal: stop.signal, own: () => own, peer: () => peer }, stop, free };
}

test("a move that is called off does not wait for another volume's copy, and never begins", async () => {
  const [{ job, stop, free }, work] = [behindAnother(), vi.fn()];
  const turn = inItsTurn(job, work);
  stop.abort(new Error("called off"));
  await expect(turn).rejects.toThrow("called off");
  await free();
  expect(work).not.toHaveBeenCalled();
});

test("work that has begun is waited for, though its job is aborted", async () => {
  const { job, stop, free } = behindAnother();
  const turn = inItsTurn(job, async () => {
    stop.abort();
    return "ended by itself";
  });
  await free();
  expect(await turn).toBe("ended by itself");
});

test("pods that may be down do not wait for another volume's copy", async () => {
  expect(await inItsTurn(behindAnother({ fenced: true }).job, async () => "sent")).toBe("sent");
});

test.each([
  ["a first copy", {}, {}],
  ["a proof", { fenced: true }, { sealed: "x" }],
])("%s waits for its turn", async (_, own, peer) => {
  const [{ job, free }, work] = [behindAnother(own, peer), vi.fn()];
  const turn = inItsTurn(job, work);
  await new Promise(setImmediate);
  expect(work).not.toHaveBeenCalled();
  await Promise.all([free(), turn]);
  expect(work).toHaveBeenCalledOnce();
});
