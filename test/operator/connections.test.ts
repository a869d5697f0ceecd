import { expect, test } from "vitest";
import { planningSteps } from "../../src/decide/nodes/connections.ts";
import { withPauses } from "../../src/operator/controllers/connections/apply.ts";

const NODES = 40;

/** Two zones. Each look at a pair reads the selector once, and is counted. */
function planning() {
  const looks = { count: 0 };
  const spec = {
    properties: [{ name: "Aux/far", value: "yes" }],
    get selector() {
      looks.count++;
      return [{ matchLabels: [{ key: "zone", op: "NotSame" }] }];
    },
  };
  const peers = Array.from({ length: NODES }, (_, index) => ({
    name: `node-${index}`,
    labels: { zone: `${index % 2}` },
    interfaces: [],
  }));
  return { looks, steps: planningSteps([{ metadata: { name: "far" }, spec }], peers, []) };
}

test("other work runs after each node's pairs, so a large cluster cannot cost the operator its Lease", async () => {
  const { looks, steps } = planning();
  let longest = 0;
  const otherWork = () => {
    longest = Math.max(longest, looks.count);
    looks.count = 0;
    next = setImmediate(otherWork);
  };
  let next = setImmediate(otherWork);
  const plan = await withPauses(steps, new AbortController().signal);
  clearImmediate(next);
  expect(plan.writes).toHaveLength((NODES / 2) ** 2);
  expect(longest).toBe(NODES - 1);
});

test("planning ends with the term", async () => {
  const { looks, steps } = planning();
  await expect(withPauses(steps, AbortSignal.abort())).rejects.toThrow("aborted");
  expect(looks.count).toBe(0);
});
