import type { Entry } from "../../backup/catalog.ts";
import { gapsOf, type Header } from "../../backup/format.ts";
import type { Plan } from "../../backup/plan.ts";
import { messageOf } from "../../runtime/errors.ts";
import { counted, some } from "../../runtime/model/words.ts";
import { printable } from "../terminal.ts";

export const say = (line: string): void => void process.stdout.write(`${printable(line)}\n`);
export const warn = (line: string): void => void process.stderr.write(`warning: ${printable(line)}\n`);

/** Puts the file's name in front of whatever goes wrong with it. */
export function concerning<T>(location: string, work: Promise<T>): Promise<T> {
  return work.catch((error: unknown) => {
    throw new Error(`${location}: ${messageOf(error)}`);
  });
}

export function contentsOf({ counts, encrypted }: Header): string {
  return [
    counted(counts.databaseRows, "database row"),
    counted(counts.linstorVolumes, "LINSTOR volume"),
    counted(counts.localVolumes, "local volume"),
    counted(counts.persistentVolumes, "PersistentVolume"),
    encrypted ? "encrypted" : "without secrets",
  ].join(", ");
}

export function describeEntry(entry: Entry): string {
  if ("problem" in entry) return `${entry.name}  ${entry.state.toUpperCase()}   ${entry.problem}`;
  const { warnings } = entry.header;
  const more = warnings.length > 0 ? `, ${counted(warnings.length, "warning")}` : "";
  const gaps = gapsOf(entry.header).map(({ message }) => `; ${message}`);
  return `${entry.name}  ${gaps.length > 0 ? "INCOMPLETE" : "good"}  ${contentsOf(entry.header)}${more}${gaps.join("")}`;
}

/** The last line of a restore in which all is created and bound. */
export function describeOutcome({ unknownVolumes, absentSecrets }: Plan): string {
  if (unknownVolumes?.length)
    return `Not all is restored: LINSTOR does not know ${counted(unknownVolumes.length, "volume")}: ${some(unknownVolumes)}.`;
  const left = [...(unknownVolumes ? [] : ["LINSTOR's database"]), ...absentSecrets.map((place) => `Secret ${place}`)];
  if (left.length === 0) return "Restored.";
  return `Restored, except for ${some(left, ", ", 20)}. Bring that back, and check the volumes with \`zea status\`.`;
}

export function describePlan({ database, tables, rows, first, rest, existing }: Plan): string[] {
  const size = `${counted(tables.length, "CRD")} and ${counted(rows.length, "row")}`;
  const actions = {
    restore: `create ${size}`,
    resume: `go on with ${size}`,
    done: "restored already",
    none: rows.length > 0 ? "skipped" : "not in the backup",
  };
  const objects = [...first, ...rest];
  const byKind = [...new Set(objects.map(({ kind }) => kind))].map((kind) => {
    const all = objects.filter((object) => object.kind === kind);
    const left = all.filter((object) => existing.has(object)).length;
    return `  ${kind}: create ${all.length - left}${left > 0 ? `, leave ${left} existing` : ""}`;
  });
  return [`  LINSTOR's database: ${actions[database]}`, ...byKind];
}
