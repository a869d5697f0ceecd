/** Reads the disks and the cluster, and plans. It changes no data and no object. */
import type { Connection } from "../../cluster/connection.ts";
import { LINSTOR_PARTS } from "../../cluster/linstor/parts.ts";
import { inSatellites } from "../../cluster/satellites.ts";
import { readClusterState } from "../../cluster/state.ts";
import { judgeLocal } from "../../decide/recovery/local.ts";
import { type Planned, planRecovery } from "../../decide/recovery/plan.ts";
import type { FoundReplicated } from "../../decide/recovery/replicated.ts";
import { some } from "../../runtime/model/words.ts";
import { type Remarks, readLocal } from "./local.ts";
import { REPLICA_PARTS, readReplicated } from "./replicas.ts";

export type Choice = { names: string[]; withoutNodes: string[] };
export type Survey = Remarks & { planned: Planned<FoundReplicated>[] };

const PARTS = ["nodes", "pvs", "claims", "logicalVolumes", "storageClasses", "ownPods"] as const;

export async function survey(connection: Connection, { names, withoutNodes }: Choice): Promise<Survey> {
  const state = await readClusterState(connection.requireIdentity(), [...PARTS, ...REPLICA_PARTS], {
    timeoutMs: 60_000,
  });
  // Local volumes do not wait for LINSTOR.
  const failure = state.unseen.find(({ part }) => !(part in LINSTOR_PARTS));
  if (failure) throw new Error(`cannot read ${failure.what}: ${failure.why}`);
  const { nodes = [], pvs = [], claims = [], logicalVolumes = [], storageClasses = [], ownPods = [] } = state;
  const remarks: Remarks = { unseen: [...state.unseen], notes: [] };
  const included = nodes.filter(({ metadata }) => !withoutNodes.includes(metadata.name));
  const found: FoundReplicated[] = judgeLocal(readLocal(included, ownPods, remarks), logicalVolumes);
  if (state.linstorNodes && state.unseen.length === 0)
    found.push(...(await readReplicated(inSatellites(connection.client, ownPods), state, withoutNodes, remarks)));
  const planned = planRecovery(found, { pvs, claims }, names);

  const classes = new Set(
    planned.flatMap(({ verdict }) => (verdict.state === "Ready" ? verdict.record.storageClass : [])),
  );
  for (const name of ["", ...storageClasses.map(({ metadata }) => metadata.name)]) classes.delete(name);
  if (classes.size > 0)
    remarks.notes.push(`There is no StorageClass ${some([...classes])}. Claims work without theirs, but cannot grow.`);
  return { ...remarks, planned };
}
