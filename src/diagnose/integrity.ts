/** What the operator has recorded of a volume's split brain or verification, for `status` and `why`. */
import { recordOf } from "../api/integrity.ts";
import { faultOf } from "../decide/integrity/jobs.ts";
import { claimOf } from "../decide/volumes/local.ts";
import { shellWord } from "../runtime/model/words.ts";
import type { Problem } from "./status/problem.ts";
import { type Cause, cause, nonBlocking, zea } from "./why/cause.ts";
import type { PersistentVolume } from "./why/facts.ts";

const nameOf = (volume: PersistentVolume): string => claimOf(volume) ?? volume.metadata.name;

/** The cause does not block: each side of a split may work, which is the trouble. */
export function integrityCauses(volume: PersistentVolume): Cause[] {
  const fault = faultOf(recordOf(volume));
  if (!fault) return [];
  const [verb, ...flags] = fault.reason === "SplitBrain" ? ["resolve"] : ["verify", "--dry-run"];
  const step = zea("volumes", verb, nameOf(volume), ...flags);
  return [nonBlocking(cause(fault.reason, `pv/${volume.metadata.name}`, fault, step))];
}

export function integrityProblems(volume: PersistentVolume): Problem[] {
  return integrityCauses(volume).map(({ reason, message, steps }) => {
    const command = steps[0]?.run.map(shellWord).join(" ");
    return { severity: "error", kind: "PersistentVolume", name: volume.metadata.name, reason, message, command };
  });
}

export function integrityActivities(volume: PersistentVolume): { kind: "Volume"; message: string }[] {
  const { message, doneBytes = 0, totalBytes } = recordOf(volume).job ?? {};
  const percent = totalBytes ? `${Math.floor((100 * doneBytes) / totalBytes)}%, ` : "";
  return message ? [{ kind: "Volume", message: `${nameOf(volume)}: ${percent}${message}` }] : [];
}
