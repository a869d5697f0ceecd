/** A cause that `zea why` has found, and the commands that it suggests. */

import type { Named } from "../../kube/model/object.ts";
import { type Diagnosis, diagnosis, type ReasonCode, type ReasonKey, type Values } from "../../reasons/catalogue.ts";
import { COMPONENT } from "../../render/names.ts";
import type { Facts } from "./facts.ts";

/** `warning` is set on each command that can lose data or stop a workload. */
export type Step = { run: string[]; warning?: string };

export type Cause = Diagnosis & {
  /** Where the fault is, such as `node/node-2`. */
  object: string;
  steps: Step[];
  /** What it does to the subject, where that is not plain from the message. */
  effects: string[];
  /** False if the subject works for now, as with one replica of three behind. */
  blocking: boolean;
};

export function cause<Key extends ReasonKey>(key: Key, object: string, values: Values<Key>, ...steps: Step[]): Cause {
  return causeFrom(diagnosis(key, values), object, ...steps);
}

export function causeFrom({ reason, message, remedy }: Diagnosis, object: string, ...steps: Step[]): Cause {
  return { reason, object, message, remedy, steps, effects: [], blocking: true };
}

export const hasReason = ({ reason }: Cause, ...codes: ReasonCode[]): boolean => codes.some((code) => code === reason);

export function leadingTo(effect: string, root: Cause, blocking = true): Cause {
  return { ...root, effects: [effect], blocking };
}

export const nonBlocking = (found: Cause): Cause => ({ ...found, blocking: false });

/** One entry for each fault, however many volumes it hits. Those that block come first. */
export function merged(causes: Cause[]): Cause[] {
  const byFault = new Map<string, Cause>();
  for (const one of causes) {
    const key = `${one.reason} ${one.object}`;
    const earlier = byFault.get(key) ?? one;
    const effects = [...new Set([...earlier.effects, ...one.effects])];
    byFault.set(key, { ...earlier, effects, blocking: earlier.blocking || one.blocking });
  }
  const blocking = [...byFault.values()].filter((one) => one.blocking);
  // A dead node that already blocks the subject is not listed again as a fault that does not block.
  const isRepeat = (found: Cause): boolean =>
    hasReason(found, "NodeNotReady", "NodeDeleted") && blocking.some(({ object }) => object === found.object);
  return [...blocking, ...[...byFault.values()].filter((one) => !one.blocking && !isRepeat(one))];
}

export const kubectl = (...args: string[]): Step => ({ run: ["kubectl", ...args] });
export const zea = (...args: string[]): Step => ({ run: ["zea", ...args] });

export function kubectlOn(verb: string, kind: string, { metadata }: Named, ...rest: string[]): Step {
  return kubectl(verb, kind, metadata.name, ...(metadata.namespace ? ["-n", metadata.namespace] : []), ...rest);
}

export function stopPod(pod: Named): Step {
  return { ...kubectlOn("delete", "pod", pod), warning: "This stops that pod. The volume's data stays." };
}

/** Sets fields of the LinstorCluster's spec. */
export function patchCluster({ metadata }: Named, spec: object): Step {
  return kubectl("patch", "linstorcluster", metadata.name, "--type=merge", "-p", JSON.stringify({ spec }));
}

export function linstor({ namespace, cluster }: Facts, ...args: string[]): Step {
  const external = cluster?.spec?.externalController;
  if (external) return { run: ["linstor", "--controllers", external.url, ...args] };
  return kubectl("exec", "-n", namespace, `deploy/${COMPONENT.controller}`, "--", "linstor", ...args);
}
