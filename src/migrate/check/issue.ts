import type { Named } from "../../kube/model/object.ts";
import { shellWord } from "../../runtime/model/words.ts";

/** An error has to be fixed before a take-over, a warning needs a decision, and a note needs nothing. */
export type Severity = "error" | "warning" | "note";

export type MigrationIssue = {
  /** The kind of issue, for scripts. */
  id: string;
  severity: Severity;
  object: { kind: string; name: string; namespace?: string | undefined };
  message: string;
  /** Shell commands that fix it, in order. */
  fix: string[];
};

type Subject = Pick<Named, "kind" | "metadata">;

export function issue(
  severity: Severity,
  id: string,
  about: Subject,
  message: string,
  ...fix: string[]
): MigrationIssue {
  const { name, namespace } = about.metadata;
  return { id, severity, object: { kind: about.kind, name, namespace }, message, fix };
}

/** Kind and name are one word, so that no name reads as a flag. */
export function kubectl(verb: string, { kind, metadata: { name, namespace } }: Subject, ...more: string[]): string {
  const words = [...(namespace ? ["-n", namespace] : []), verb, `${kind.toLowerCase()}/${name}`, ...more];
  return ["kubectl", ...words.map(shellWord)].join(" ");
}
