import type { Named } from "../../kube/model/object.ts";

/** An error has to be mended before a take-over, a warning needs a decision, and a note needs nothing. */
export type Severity = "error" | "warning" | "note";

export type Finding = {
  /** The kind of finding, for scripts. */
  id: string;
  severity: Severity;
  object: { kind: string; name: string; namespace?: string | undefined };
  message: string;
  /** Shell commands that mend it, in order. */
  fix: string[];
};

type Subject = Pick<Named, "kind" | "metadata">;

export function finding(severity: Severity, id: string, about: Subject, message: string, ...fix: string[]): Finding {
  const { name, namespace } = about.metadata;
  return { id, severity, object: { kind: about.kind, name, namespace }, message, fix };
}

/** One word of a shell command, whatever the text holds. */
export function word(text: string): string {
  return /^[\w@%+=:,./-]+$/.test(text) ? text : `'${text.replaceAll("'", String.raw`'\''`)}'`;
}

/** Kind and name are one word, so that no name reads as a flag. */
export function kubectl(verb: string, { kind, metadata: { name, namespace } }: Subject, ...more: string[]): string {
  const words = [...(namespace ? ["-n", namespace] : []), verb, `${kind.toLowerCase()}/${name}`, ...more];
  return ["kubectl", ...words.map(word)].join(" ");
}
