/** From a scene to the answer. Nothing here or below reads the cluster. */
import { unseenOf } from "../../cluster/unseen.ts";
import { type Cause, cause, merged, zea } from "./cause.ts";
import { chainOf, type Link } from "./chain.ts";
import { claimCauses } from "./claim.ts";
import { nodeCauses, type OnlyCopy, onlyCopiesOn } from "./node.ts";
import { podCauses } from "./pod.ts";
import { awaitsConsumer, type Scene, type Subject } from "./scene.ts";

export type Answer = {
  subject: Subject;
  verdict: "healthy" | "trouble" | "unknown";
  chain: Link[];
  /** The first is the one to mend first. */
  causes: Cause[];
  /** Only for a node. */
  onlyCopies?: OnlyCopy[];
  unseen: Scene["unseen"];
};

function causesOf(scene: Scene): Cause[] {
  const { subject, pod } = scene;
  if (subject.kind === "Node") return nodeCauses(scene, subject.name);
  if (subject.kind === "Pod") return pod ? podCauses(scene, pod) : [];
  const claim = scene.claims.get(subject.name);
  const causes = claim ? claimCauses(scene, claim) : [];
  if (!claim || !pod || causes.length > 0 || !awaitsConsumer(scene, claim)) return causes;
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

/** Links that are not known to be well, although all could be read and no rule has found a cause. */
function doubtsIn(chain: Link[]): Scene["unseen"] {
  return chain
    .filter(({ kind, ok }) => kind !== "pod" && ok !== true)
    .map(({ kind, name, state }) => unseenOf("chain", `that ${kind} ${name} is well`, state));
}

export function explain(scene: Scene): Answer {
  const { subject } = scene;
  const causes = merged(causesOf(scene));
  const chain = chainOf(scene);
  const unseen = causes.length > 0 || scene.unseen.length > 0 ? scene.unseen : doubtsIn(chain);
  const verdict = causes.length > 0 ? "trouble" : unseen.length > 0 ? "unknown" : "healthy";
  const atStake = subject.kind === "Node" && { onlyCopies: onlyCopiesOn(scene, subject.name) };
  return { subject, verdict, chain, causes, ...atStake, unseen };
}
