import type { ReadVolumes } from "../../../cluster/linstor/placed-volumes.ts";
import { perTerm } from "../../manager/context.ts";
import { Listeners } from "../../manager/listeners.ts";

export type Usage = {
  volumes: number;
  snapshots: number;
  /** By node, in lower case. `failedPools` has the pool of each replica whose disk has failed, in lower case too. */
  nodes: Map<string, { volumes: string[]; snapshots: string[]; failedPools: string[] }>;
};

/** `changed` gets each node whose volumes or snapshots have changed, and `read` each reading of all volumes. */
export const usageResult = perTerm(
  (): { current?: Usage; changed: Listeners<[node: string]>; read: Listeners<[ReadVolumes]> } => ({
    changed: new Listeners(),
    read: new Listeners(),
  }),
);
