/** The inputs and outputs of the fail-over decisions. */
import type { DrbdState } from "../../drbd/model/state.ts";
import type { Requirement } from "../../kube/model/labels.ts";
import type { Named } from "../../kube/model/object.ts";
import type { Taint } from "../../kube/model/types.generated.ts";
import type { NodeRecord } from "./marks.ts";

export type Policy = {
  failOverMs: number;
  /** The longest interval between two checks of something that is unresolved. */
  reconcileMs: number;
  unsafePods: boolean;
  taints: boolean;
  podSelector: Requirement[];
};

/** `may_promote` flickers for up to 0.8 s. */
export const SETTLE_MS = 1_000;

/** What every judgement starts from. `now` is on the clock of the times in `drbd`. */
export type View = { drbd: DrbdState; now: number; policy: Policy };

/** A PersistentVolume of LINSTOR's. */
export type Volume = {
  ref: Named;
  claim: Named | undefined;
  handle: string;
  resource: string;
  block: boolean;
  nfs: boolean;
};

export type PodFacts = {
  ref: Named;
  owned: boolean;
  annotated: boolean;
  labels: Record<string, string> | undefined;
  /** Whether a container has run, and so its volumes were mounted. */
  started: boolean;
  /** When it was given its node, on the API server's clock. */
  scheduledAt: number;
  /** When a deletion should have been over, on the API server's clock. Undefined unless it is terminating. */
  deadline: number | undefined;
  /** The finalizers that keep a pod which has already been force-deleted. */
  heldBy: string[];
  uses: { volume: Volume; readOnly: boolean }[];
  /** Describes each of its volumes that it could go on writing to, whatever DRBD does. */
  unfenced: string[];
};

export type NodeFacts = {
  ref: Named;
  ready: boolean;
  taints: Taint[];
  record: NodeRecord;
  volumesInUse: string[];
};

export type Mark = { do: "mark"; node: NodeFacts; taints: Taint[]; record: NodeRecord };

export type Step = (
  | Mark
  | { do: "delete" | "evict" | "fail"; pod: Named }
  | { do: "release"; node: NodeFacts; volumesInUse: string[] }
  | { do: "detach"; attachment: Named }
  | { do: "demote"; resource: string }
) & {
  why: string;
  /** The DRBD resources whose state justifies the step. */
  resources: string[];
  /** The events to record once the step is done. */
  notices: Notice[];
};

export type Notice = {
  about: Named;
  related?: Named | undefined;
  type: "Normal" | "Warning";
  reason: string;
  action: string;
  message: string;
  /** The event is recorded only once for this key, however many agents try. */
  once?: string;
};

/** A `mark` comes first among the steps, and the others depend on it. */
export type Verdict = {
  steps: Step[];
  notices: Notice[];
  /** When to judge again even if DRBD reports nothing. Infinity for never. */
  againMs: number;
};

export const emptyVerdict = (againMs: number): Verdict => ({ steps: [], notices: [], againMs });

/**
 * Whether a state that began at `since` has lasted `ms`. If not yet, it sets `verdict.againMs` to when it will have.
 */
export function hasLasted(since: number | undefined, ms: number, now: number, verdict: Verdict): boolean {
  if (since === undefined) return false;
  if (now - since >= ms) return true;
  verdict.againMs = Math.min(verdict.againMs, since + ms - now);
  return false;
}

/** The time until the next check: short for a new fault, and longer as the fault gets older. */
export function paceMs(ageMs: number, { reconcileMs }: Policy): number {
  return Math.min(Math.max(500, ageMs / 20), reconcileMs);
}

export const resourcesOf = ({ uses }: PodFacts): string[] => [...new Set(uses.map(({ volume }) => volume.resource))];

export function listed(names: string[]): string {
  const shown = [...new Set(names)].sort();
  return shown.length > 15 ? `${shown.slice(0, 15).join(", ")} and ${shown.length - 15} more` : shown.join(", ");
}
