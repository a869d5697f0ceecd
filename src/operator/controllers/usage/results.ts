import { perTerm } from "../../manager/context.ts";
import { Listeners } from "../../manager/listeners.ts";

export type Usage = {
  volumes: number;
  snapshots: number;
  /** By node, in lower case. */
  nodes: Map<string, { volumes: string[]; snapshots: string[] }>;
};

/** `changed` gets each node whose volumes or snapshots have changed. */
export const usageResult = perTerm((): { current?: Usage; changed: Listeners<[node: string]> } => ({
  changed: new Listeners(),
}));
