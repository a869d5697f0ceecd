import fc from "fast-check";
import { expect, test } from "vitest";
import { nextStep, PROPOSAL_MS } from "../../src/local/controller/together-plan.ts";

const NODES = ["a", "b", "c", "d"];
const on = (node, heldAt = undefined) => ({ node, isDue: node !== undefined, heldAt });

test("volumes are made only on a node with room that is selected for every claim", () => {
  const claim = fc.record({
    node: fc.constantFrom(undefined, "a", "a", "b"),
    isDue: fc.boolean(),
    heldAt: fc.option(fc.nat(60_000), { nil: undefined }),
  });
  const property = fc.property(
    fc.array(claim, { minLength: 2, maxLength: 3 }),
    fc.shuffledSubarray(NODES),
    fc.subarray(NODES),
    (claims, roomy, suiting) => {
      const step = nextStep(claims, roomy, (node) => suiting.includes(node), 30_000);
      const isAgreed =
        claims.every(({ node, isDue }) => isDue && node === claims[0].node) && roomy.includes(claims[0].node);
      expect(step.do === "provision").toBe(isAgreed);
      if (step.do === "propose") expect(roomy.includes(step.node) && suiting.includes(step.node)).toBe(true);
    },
  );
  fc.assert(property, { seed: 1, numRuns: 2_000 });
});

test("proposals reach the one node that the scheduler accepts, whichever it is", () => {
  const property = fc.property(fc.shuffledSubarray(NODES, { minLength: 1 }), fc.nat(), (roomy, pick) => {
    let claims = [on("full"), on("full")];
    const proposed = roomy.map((_, round) => {
      const { node } = nextStep(claims, roomy, () => true, round * PROPOSAL_MS);
      claims = [on(node, round * PROPOSAL_MS), on(undefined)];
      return node;
    });
    expect(proposed).toContain(roomy[pick % roomy.length]);
  });
  fc.assert(property, { seed: 1 });
});

test("a fresh proposal stands, and so does a node with room that somebody else selected", () => {
  for (const heldAt of [1e9 - PROPOSAL_MS + 1, undefined])
    expect(nextStep([on("a", heldAt), on(undefined)], NODES, () => true, 1e9)).toEqual({ do: "awaitScheduler" });
});
