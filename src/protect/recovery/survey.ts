/** Reads the disks and the cluster, and plans. It changes no data and no object. */
import type { Connection } from "../../cluster/connection.ts";
import { readClusterState } from "../../cluster/state.ts";
import { judgeLocal } from "../../decide/recovery/local.ts";
import { type Planned, planRecovery } from "../../decide/recovery/plan.ts";
import { some } from "../../runtime/model/words.ts";
import { type Remarks, readLocal } from "./local.ts";

export type Choice = { names: string[]; withoutNodes: string[] };
export type Survey = Remarks & { planned: Planned[] };

const PARTS = ["nodes", "pvs", "claims", "logicalVolumes", "storageClasses", "ownPods"] as const;

export async function survey(connection: Connection, { names, withoutNodes }: Choice): Promise<Survey> {
  const state = await readClusterState(connection, PARTS, { timeoutMs: 60_000 });
  const [failure] = state.unseen;
  if (failure) throw new Error(`cannot read ${failure.what}: ${failure.why}`);
  const { nodes = [], pvs = [], claims = [], logicalVolumes = [], storageClasses = [], ownPods = [] } = state;
  const remarks: Remarks = { unseen: [], notes: [] };
  const included = nodes.filter(({ metadata }) => !withoutNodes.includes(metadata.name));
  const found = judgeLocal(readLocal(included, ownPods, remarks), logicalVolumes);
  const planned = planRecovery(found, { pvs, claims }, names);

  const classes = new Set(
    planned.flatMap(({ verdict }) => (verdict.state === "Ready" ? verdict.record.storageClass : [])),
  );
  for (const name of ["", ...storageClasses.map(({ metadata }) => metadata.name)]) classes.delete(name);
  if (classes.size > 0)
    remarks.notes.push(`There is no StorageClass ${some([...classes])}. Claims work without theirs, but cannot grow.`);
  return { ...remarks, planned };
}
