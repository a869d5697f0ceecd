/** How good or bad each state is shown to be, in a terminal and in the console. */
import type { State } from "../cluster/volumes.ts";
import type { NodeStatus } from "../decide/nodes/availability.ts";

export type StateTone = "bad" | "warn" | "good" | "dim";

export const STATE_TONES: Record<State, StateTone> = {
  Missing: "bad",
  Unavailable: "bad",
  Degraded: "warn",
  Syncing: "warn",
  Unknown: "dim",
  Healthy: "good",
};

/** Any other state is bad. */
export const NODE_TONES: Partial<Record<NodeStatus, StateTone>> = {
  Ready: "good",
  Cordoned: "warn",
  Evacuating: "warn",
  Unknown: "dim",
};
