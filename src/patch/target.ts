import type { PatchTarget } from "../api/patch.ts";
import { isPlainWord, matchesWord, patternOf } from "../api/pattern.ts";
import { matchesRequirements, parseSelector, type Requirement, SelectorError } from "../kube/model/labels.ts";
import { memoize } from "../kube/model/memo.ts";
import { isRecord, type KubeObject, type ObjectRef, refOf } from "../kube/model/object.ts";
import { isClusterScoped } from "./merge-keys.ts";

/** An object as patches see it. One that was renamed still answers to the name it had at first. */
export type Subject = { object: KubeObject; origin: ObjectRef };

export type TargetField = keyof PatchTarget;
type Test = { passes(subject: Subject): boolean; error?: string };

export const TARGET_FIELDS = [
  "kind",
  "name",
  "group",
  "version",
  "namespace",
  "labelSelector",
  "annotationSelector",
] as const satisfies TargetField[];

/** A field that cannot be read rules nothing out: whatever the patch might have been meant for must wait. */
export function compileTarget(target: PatchTarget): Test {
  const tests = TARGET_FIELDS.flatMap((field) => (target[field] ? [testFor(field, target[field])] : []));
  const error = tests.find((test) => test.error)?.error;
  return { passes: (subject) => tests.every((test) => test.passes(subject)), ...(error && { error }) };
}

/** What the regular expression in a target's field is tried against. */
export function valuesFor(field: TargetField, { object, origin }: Subject): string[] {
  const slash = object.apiVersion.indexOf("/");
  if (field === "group") return [object.apiVersion.slice(0, Math.max(0, slash))];
  if (field === "version") return [object.apiVersion.slice(slash + 1)];
  if (field === "kind") return [object.kind];
  if (field === "name") return [origin.name, object.metadata.name];
  return [namespaceOf(origin), namespaceOf(refOf(object))];
}

function testFor(field: TargetField, text: string): Test {
  if (field === "labelSelector" || field === "annotationSelector") {
    const requirements = selectorOf(text);
    if (requirements instanceof SelectorError) return unreadable(field, requirements.message);
    const map = field === "labelSelector" ? "labels" : "annotations";
    return { passes: ({ object }) => matchesRequirements(requirements, object.metadata[map]) };
  }
  // Most targets are plain words, and RE2JS takes microseconds for what a comparison does in nanoseconds.
  if (isPlainWord(text))
    return { passes: (subject) => valuesFor(field, subject).some((value) => matchesWord(text, value)) };
  const pattern = patternOf(text, { whole: true });
  if (pattern.fault !== undefined) return unreadable(field, `it ${pattern.fault}`);
  return { passes: (subject) => [...new Set(valuesFor(field, subject))].some(pattern.test) };
}

function unreadable(field: TargetField, why: string): Test {
  return { passes: () => true, error: `target.${field} cannot be read: ${why}` };
}

const selectorOf = memoize((text): Requirement[] | SelectorError => {
  try {
    return parseSelector(text);
  } catch (error) {
    if (error instanceof SelectorError) return error;
    throw error;
  }
});

function namespaceOf({ kind, namespace }: ObjectRef): string {
  return isClusterScoped(kind) ? "_non_namespaceable_" : namespace || "default";
}

export function sameIdentity(a: ObjectRef, b: ObjectRef): boolean {
  return a.name === b.name && a.kind === b.kind && a.apiVersion === b.apiVersion && namespaceOf(a) === namespaceOf(b);
}

/** The object that a strategic merge patch names in its own first lines. */
export function headerOf({ apiVersion, kind, metadata }: Record<string, unknown>): ObjectRef {
  const text = (value: unknown): string => (typeof value === "string" ? value : "");
  const { name, namespace } = isRecord(metadata) ? metadata : {};
  return { apiVersion: text(apiVersion), kind: text(kind), name: text(name), namespace: text(namespace) };
}
