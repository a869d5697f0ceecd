import { formatProblem, type Problem } from "../api/problem.ts";
import type { Position } from "../kube/model/yaml.ts";
import { printable } from "./terminal.ts";

/** A problem, or a note that needs no action, at its place in a user's file. */
export type FileProblem = Omit<Problem, "severity"> & {
  severity: Problem["severity"] | "note";
  file: string;
  position?: Position;
  /** The object, as `Kind/name`. */
  subject?: string;
};

/** One line in the form that editors and CI logs link to the place, safe to print. */
export function formatFileProblem(problem: FileProblem): string {
  const { file, position, severity, subject } = problem;
  const place = position ? `${file}:${position.line}:${position.column}` : file;
  return printable(`${place}: ${severity}: ${subject ? `${subject}: ` : ""}${formatProblem(problem)}`);
}
