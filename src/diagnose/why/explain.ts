/** Turns the facts into the answer. Nothing here or in the rules reads the cluster. */
import { lookUp } from "../../cluster/state.ts";
import { unseenOf } from "../../cluster/unseen.ts";
import { type Cause, cause, merged, zea } from "./cause.ts";
import { chainOf, type Link } from "./chain.ts";
import { claimCauses } from "./claim.ts";
import { awaitsConsumer, type Facts, factsOf, type Subject, type SubjectState } from "./facts.ts";
import { nodeCauses, type OnlyCopy, onlyCopiesOn } from "./node.ts";
import { podCauses } from "./pod.ts";

export type Answer = {
  subject: Subject;
  verdict: "healthy" | "trouble" | "unknown";
  chain: Link[];
  /** In the order in which to fix them. */
  causes: Cause[];
  /** Only for a node. */
  onlyCopies?: OnlyCopy[];
  unseen: Facts["unseen"];
};

const CLUSTER_SCOPED = ["persistentvolumes", "storageclasses", "nodes", "csinodes"];

function causesOf(facts: Facts): Cause[] {
  const { subject, pod } = facts;
  if (subject.kind === "Node") return nodeCauses(facts, subject.name);
  if (subject.kind === "Pod") return pod ? podCauses(facts, pod) : [];
  const claim = lookUp(facts, "claims", subject.name);
  const causes = claim ? claimCauses(facts, claim) : [];
  if (!claim || !pod || causes.length > 0 || !awaitsConsumer(facts, claim)) return causes;
  const { name, namespace = "" } = pod.metadata;
  return [
    cause(
      "ConsumerNotScheduled",
      `pod/${name}`,
      { claim: subject.name, pod: name },
      zea("why", "pod", name, "-n", namespace),
    ),
  ];
}

/** Links whose health is unknown, although everything could be read and no rule has found a cause. */
function unverifiedLinks(chain: Link[]): Facts["unseen"] {
  return chain
    .filter(({ kind, ok }) => kind !== "pod" && ok !== true)
    .map(({ kind, name, state }) => unseenOf("chain", `that ${kind} ${name} is well`, state));
}

/** A team may not see what stands behind its claims, and need not where each has a summary. */
function unreadOf({ unseen, published, claims = [] }: Facts): Facts["unseen"] {
  if (!published || published.size < claims.length) return unseen;
  return unseen.filter(({ part, cause }) => cause !== "forbidden" || !CLUSTER_SCOPED.includes(part));
}

export function explain(state: SubjectState): Answer {
  const facts = factsOf(state);
  const { subject } = facts;
  const causes = merged(causesOf(facts));
  const chain = chainOf(facts);
  const unread = unreadOf(facts);
  const unseen = causes.length > 0 || unread.length > 0 ? unread : unverifiedLinks(chain);
  const verdict = causes.length > 0 ? "trouble" : unseen.length > 0 ? "unknown" : "healthy";
  const atStake = subject.kind === "Node" && { onlyCopies: onlyCopiesOn(facts, subject.name) };
  return { subject, verdict, chain, causes, ...atStake, unseen };
}
