/** Reads Operator v1's objects from files, and says what becomes of them. */
import { formatProblem, isError } from "../../api/problem.ts";
import { validateManifest } from "../../api/validate.ts";
import type { KubeObject } from "../../kube/model/object.ts";
import type { StorageClass } from "../../kube/model/types.generated.ts";
import type { Note, Written } from "../../migrate/v1/fields.ts";
import { inV1Group, roleOf } from "../../migrate/v1/kinds.ts";
import { counted } from "../../runtime/model/words.ts";
import { type FileProblem, formatFileProblem } from "../file-problem.ts";
import { preview } from "../preview.ts";
import { printable } from "../terminal.ts";
import { findingAt, type Origin, visitObjects } from "../written-objects.ts";

export type V1Files = {
  origins: Map<Written, Origin>;
  storageClasses: StorageClass[] | undefined;
  findings: FileProblem[];
};

export async function readV1Files(paths: string[]): Promise<V1Files> {
  const read: V1Files = { origins: new Map(), storageClasses: undefined, findings: [] };
  await visitObjects(paths, undefined, read.findings, (written, origin, repeatedKeys) => {
    if (written.kind === "StorageClass") {
      const { object, problems } = validateManifest(written);
      const faults = problems.filter(isError);
      read.findings.push(...faults.map((fault) => findingAt(origin, { ...fault, severity: "warning" })));
      if (faults.length === 0)
        read.storageClasses = [...(read.storageClasses ?? []), object as KubeObject & StorageClass];
    }
    if (!inV1Group(written.apiVersion) && !roleOf(written.kind)) return;
    read.origins.set(written, origin);
    read.findings.push(...repeatedKeys.map((problem) => findingAt(origin, problem)));
  });
  return read;
}

/** What `zea check` would refuse in the converted objects. */
export function checkOutput(objects: KubeObject[], namespace: string): FileProblem[] {
  const checked = objects.map((written) => {
    const subject = `${written.kind}/${written.metadata.name}`;
    return { file: "<converted>", subject, locate: () => ({ line: 1, column: 1 }), ...validateManifest(written) };
  });
  const findings = checked.flatMap((one) => one.problems.map((problem) => findingAt(one, problem)));
  const manifests = {
    manifests: checked,
    refused: [],
    others: [],
    snapshotClasses: [],
    local: [],
    claims: [],
    findings,
  };
  return (findings.some(isError) ? findings : preview(manifests, namespace).findings)
    .filter(({ severity }) => severity !== "note")
    .map(({ position, ...finding }) => finding);
}

function placed({ source, ...note }: Note & { source: Written }, origins: V1Files["origins"]): FileProblem {
  const origin = origins.get(source);
  const { kind, metadata } = source as KubeObject;
  return origin ? findingAt(origin, note) : { ...note, file: "<cluster>", subject: `${kind}/${metadata.name}` };
}

/** The most pressing comes last, where a terminal shows it. */
export function formatReport(notes: Note[], others: FileProblem[], origins: V1Files["origins"] = new Map()): string {
  const findings = [
    ...notes.flatMap(({ source, ...note }) => (source ? placed({ source, ...note }, origins) : [])).sort(byPlace),
    ...others,
  ];
  const having = (severity: FileProblem["severity"]): string[] =>
    findings.filter((finding) => finding.severity === severity).map(formatFileProblem);
  const errors = having("error");
  if (errors.length > 0) return `${errors.join("\n")}\nNothing was converted: ${counted(errors.length, "error")}.\n`;
  const unasked = notes
    .filter(({ source }) => !source)
    .sort((a, b) => Number(a.severity === "warning") - Number(b.severity === "warning"))
    .map((note) => printable(`${note.severity}: ${formatProblem(note)}`));
  const sections = {
    "Fields with no equivalent, or a changed meaning:": having("note"),
    "What changes without being asked:": unasked,
    "Fields that need your attention:": having("warning"),
  };
  return Object.entries(sections)
    .flatMap(([title, lines]) => (lines.length > 0 ? `${[title, ...lines].join("\n")}\n` : []))
    .join("\n");
}

function byPlace(a: FileProblem, b: FileProblem): number {
  return a.file.localeCompare(b.file) || (a.position?.line ?? 0) - (b.position?.line ?? 0);
}
