import { error, type Path, type Problem, warning } from "../api/problem.ts";
import { isRecord, type KubeObject } from "../kube/model/object.ts";
import { KUBECTL, type Position, readYaml, type YamlDocument, YamlError } from "../kube/model/yaml.ts";
import { UNREADABLE } from "../runtime/text.ts";
import type { FileProblem } from "./file-problem.ts";
import { readTextFiles, type TextFile } from "./files.ts";

/** Where an object is written. */
export type Origin = { file: string; subject?: string; locate(path: Path): Position };

export type Manifest = Origin & { object: KubeObject };

export type Written = Record<string, unknown>;

type Visitor = (written: Written, origin: Origin, textProblems: Problem[]) => void;

/** Hands over each object in the files as it is written. What cannot be read goes to `findings`. */
export async function visitObjects(
  paths: readonly string[],
  stdin: AsyncIterable<Uint8Array> | undefined,
  findings: FileProblem[],
  visit: Visitor,
): Promise<void> {
  for await (const input of readTextFiles(paths, stdin)) {
    if ("text" in input) readFile(input, findings, visit);
    else findings.push({ severity: "error", path: [], ...input });
  }
}

export function findingAt(origin: Origin, problem: Omit<FileProblem, "file">): FileProblem {
  const { severity, path, message, remedy } = problem;
  const { file, subject } = origin;
  return { severity, path, message, remedy, file, subject, position: origin.locate(path) };
}

function readFile({ file, text }: TextFile, findings: FileProblem[], visit: Visitor): void {
  let documents: YamlDocument[];
  try {
    documents = readYaml(text, { ...KUBECTL, takesJsonStream: true });
  } catch (cause) {
    if (!(cause instanceof YamlError)) throw cause;
    const { line, column, reason } = cause;
    findings.push({
      ...error([], `invalid YAML: ${reason}`, "correct the text"),
      file,
      position: { line, column },
    });
    return;
  }
  for (const document of documents) {
    if (typeof document.value !== "object") {
      const problem = error([], "this is not a Kubernetes object", "check that the file is a YAML or JSON manifest");
      findings.push(findingAt({ file, locate: document.locate }, problem));
    }
    for (const [written, base] of objectsIn(document.value, [])) {
      const origin = { file, subject: subjectOf(written), locate: (path: Path) => document.locate([...base, ...path]) };
      const repeated = document.duplicates
        .filter(({ path }) => base.every((step, index) => path[index] === step))
        .map(({ path }) =>
          warning(path.slice(base.length), "this key is given twice, and only the last counts", "merge the two"),
        );
      const garbled = (text.includes(UNREADABLE) ? garbledIn(written, []) : []).map((path) =>
        warning(path, `this has bytes that are not UTF-8, which are stored as ${UNREADABLE}`, "save the file as UTF-8"),
      );
      visit(written, origin, [...repeated, ...garbled]);
    }
  }
}

function garbledIn(value: unknown, path: Path): Path[] {
  if (typeof value === "string") return value.includes(UNREADABLE) ? [path] : [];
  if (Array.isArray(value)) return value.flatMap((item, index) => garbledIn(item, [...path, index]));
  return isRecord(value) ? Object.entries(value).flatMap(([key, field]) => garbledIn(field, [...path, key])) : [];
}

/** Unpacks lists, which as for kubectl is whatever has `items`. The items of a typed list, as the API returns it, take their kind from it. */
function* objectsIn(value: unknown, base: Path): Iterable<[Written, Path]> {
  if (Array.isArray(value)) {
    for (const [index, item] of value.entries()) yield* objectsIn(item, [...base, index]);
  } else if (isRecord(value) && Array.isArray(value.items)) {
    const [, kind] = /^(.+)List$/.exec(textOf(value.kind)) ?? [];
    const inherited = kind ? { apiVersion: value.apiVersion, kind } : {};
    const items = value.items.map((item) => (isRecord(item) ? { ...inherited, ...item } : item));
    yield* objectsIn(items, [...base, "items"]);
  } else if (isRecord(value)) {
    yield [value, base];
  }
}

export function textOf(value: unknown): string {
  return typeof value === "string" ? value : "";
}

export function nameOf({ metadata }: Written): string {
  return isRecord(metadata) ? textOf(metadata.name) : "";
}

function subjectOf(written: Written): string {
  return [textOf(written.kind), nameOf(written)].filter(Boolean).join("/");
}
