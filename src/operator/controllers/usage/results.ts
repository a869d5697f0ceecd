import type { ReadVolumes } from "../../../cluster/linstor/placed-volumes.ts";
import type { LinstorSnapshot } from "../../../linstor/model/objects.ts";
import { perTerm } from "../../manager/context.ts";
import { Listeners } from "../../manager/listeners.ts";

export type Reading = ReadVolumes & { linstorSnapshots: LinstorSnapshot[] };

export type Usage = {
  volumes: number;
  snapshots: number;
  /** By node, in lower case. `failedPools` has the pool of each replica whose disk has failed, in lower case too. */
  nodes: Map<string, { volumes: string[]; snapshots: string[]; failedPools: string[] }>;
};

export const usageResult = perTerm(() => ({
  current: undefined as Usage | undefined,
  /** Gets each node whose volumes or snapshots have changed. */
  changed: new Listeners<[node: string]>(),
  /** Gets each reading of all volumes. */
  read: new Listeners<[Reading]>(),
  /** Other controllers ask here for a reading, within so many milliseconds. */
  wanted: new Listeners<[ms: number]>(),
}));
