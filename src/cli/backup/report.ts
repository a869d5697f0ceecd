import type { Entry } from "../../backup/catalog.ts";
import type { Header } from "../../backup/format.ts";
import type { Plan } from "../../backup/plan.ts";
import { messageOf } from "../../runtime/errors.ts";
import { counted } from "../../runtime/model/words.ts";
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
  if (entry.state !== "good") return `${entry.name}  ${entry.state.toUpperCase()}   ${entry.problem}`;
  const { warnings } = entry.header;
  const more = warnings.length > 0 ? `, ${counted(warnings.length, "warning")}` : "";
  return `${entry.name}  good  ${contentsOf(entry.header)}${more}`;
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
