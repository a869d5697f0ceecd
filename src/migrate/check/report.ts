import { checkFields } from "./fields.ts";
import type { MigrationIssue, Severity } from "./issue.ts";
import { checkPiraeus } from "./piraeus.ts";
import { checkRemoval } from "./removal.ts";
import type { Snapshot, Unseen } from "./snapshot.ts";
import { checkTopolvm } from "./topolvm.ts";

export type Report = {
  /** `Incomplete` if there is no error in what could be seen, but something could not. */
  verdict: "Clear" | "Blocked" | "Incomplete";
  /** Which of the two APIs the cluster has. */
  found: ("Piraeus" | "TopoLVM")[];
  /** The errors first, in an order in which their commands can be run. */
  findings: MigrationIssue[];
  unseen: Unseen[];
};

const SEVERITIES: Severity[] = ["error", "warning", "note"];

export function checkTakeOver(snapshot: Snapshot): Report {
  const { unseen, crds, clusters, volumes } = snapshot;
  const all = [
    ...checkRemoval(snapshot),
    ...checkPiraeus(snapshot),
    ...checkTopolvm(snapshot),
    ...checkFields(snapshot),
  ];
  const findings = SEVERITIES.flatMap((wanted) => all.filter(({ severity }) => severity === wanted));
  const serves = (prefix: string): boolean => crds.some(({ metadata }) => metadata.name.startsWith(prefix));
  return {
    verdict: findings[0]?.severity === "error" ? "Blocked" : unseen.length > 0 ? "Incomplete" : "Clear",
    found: [
      ...(clusters.length > 0 || serves("linstor") ? (["Piraeus"] as const) : []),
      ...(volumes.length > 0 || serves("logicalvolumes") ? (["TopoLVM"] as const) : []),
    ],
    findings,
    unseen,
  };
}
