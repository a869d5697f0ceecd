/** Pure: what to do next for a pod with several new claims. */

export type Selection = {
  /** The node in the claim's annotation. */
  node: string | undefined;
  /** Whether Kubernetes has found no existing volume for it, and wants a new one. */
  isDue: boolean;
  /** When this controller last chose a node for it, or held it back. */
  heldAt: number | undefined;
};

export type Step =
  | { do: "provision"; node: string }
  /** Select the node on one claim only. The scheduler selects it on the others if the pod can run there. */
  | { do: "propose"; node: string }
  | { do: "awaitScheduler" }
  | { do: "awaitRoom" };

/** Longer than the scheduler's longest back-off. */
export const PROPOSAL_MS = 15_000;

/** `roomy` are the nodes with room for all the claims, the best first. `suits` leaves out those that the pod rules out. */
export function nextStep(claims: Selection[], roomy: string[], suits: (node: string) => boolean, now: number): Step {
  const selected = claims.filter(({ node }) => node !== undefined);
  const [{ node, heldAt } = { node: undefined, heldAt: undefined }] = selected;
  const candidates = roomy.filter(suits);
  if (node === undefined) return { do: "awaitScheduler" };
  if (!roomy.includes(node) || selected.some((claim) => claim.node !== node)) {
    return candidates[0] ? { do: "propose", node: candidates[0] } : { do: "awaitRoom" };
  }
  if (selected.length === claims.length) {
    return claims.every(({ isDue }) => isDue) ? { do: "provision", node } : { do: "awaitScheduler" };
  }
  if (heldAt === undefined || Math.abs(now - heldAt) < PROPOSAL_MS) return { do: "awaitScheduler" };
  // Going round by name reaches every candidate, with nothing to remember.
  const others = candidates.filter((name) => name !== node).sort();
  const next = others.find((name) => name > node) ?? others[0];
  return next ? { do: "propose", node: next } : { do: "awaitScheduler" };
}
