import { measure } from "../api/limits.ts";
import { formatPath } from "../api/problem.ts";
import { isRecord, type KubeObject, type ObjectRef, refOf } from "../kube/model/object.ts";
import { type Content, contentOf, type PatchInput } from "./content.ts";
import { Effort } from "./effort.ts";
import { PatchFailure, quoted } from "./failure.ts";
import { applyJsonPatch } from "./json-patch.ts";
import { spelling } from "./spelling.ts";
import { applyStrategic } from "./strategic.ts";
import { compileTarget, headerOf, type Subject, sameIdentity } from "./target.ts";

export type { PatchInput } from "./content.ts";

/** What one patch did. Objects are named as they were before any patch. */
export type PatchOutcome = {
  /** Includes objects that it failed on, and those that an earlier patch had blocked. */
  matched: ObjectRef[];
  failures: { ref: ObjectRef; message: string }[];
  /** Parts of the patch that were applied as kustomize would, but hardly as their author meant. */
  warnings: string[];
  /** Set if the patch cannot be read at all. It then fails on every object that it may have been meant for. */
  error?: string;
};

/** An object that must be neither written nor pruned. `patch` is the index of the patch that failed on it. */
export type Blocked = { ref: ObjectRef; patch: number; message: string };

export type PatchResult = {
  /** In their original order, without the deleted and the blocked ones. They share structure with the input. */
  objects: KubeObject[];
  /** For each of `objects`, what it was before any patch. */
  origins: ObjectRef[];
  blocked: Blocked[];
  /** One for each patch. */
  outcomes: PatchOutcome[];
};

type Entry = Subject & { blocked?: Blocked };

/** Applies patches in order, as one `kustomize build` would, except that a failure stops only the object it is on. */
export function applyPatches(objects: readonly KubeObject[], patches: readonly PatchInput[]): PatchResult {
  const entries = new Set<Entry>(objects.map((object) => ({ object, origin: refOf(object) })));
  const effort = new Effort();
  const outcomes = patches.map((patch, index) => applyOne(entries, patch, index, effort));
  const sound = [...entries].filter((entry) => !entry.blocked);
  return {
    objects: sound.map((entry) => entry.object),
    origins: sound.map((entry) => entry.origin),
    blocked: [...entries].flatMap((entry) => entry.blocked ?? []),
    outcomes,
  };
}

/** What each of `patches` is given, starting with `object` itself. After a failure or a deletion, that is `object` again. */
export function statesBefore(object: KubeObject, patches: readonly PatchInput[]): KubeObject[] {
  const entry: Entry = { object, origin: refOf(object) };
  const [entries, effort] = [new Set([entry]), new Effort()];
  return patches.map((patch, index) => {
    const before = entries.has(entry) && !entry.blocked ? entry.object : object;
    applyOne(entries, patch, index, effort);
    return before;
  });
}

const WARNINGS_KEPT = 20;

function applyOne(entries: Set<Entry>, patch: PatchInput, index: number, effort: Effort): PatchOutcome {
  const content = contentOf(patch);
  const { passes, error } = reach(patch, content);
  const outcome: PatchOutcome = { matched: [], failures: [], warnings: [], ...(error && { error }) };
  const warn = (message: string): void => {
    if (outcome.warnings.length < WARNINGS_KEPT && !outcome.warnings.includes(message)) outcome.warnings.push(message);
  };
  const options = { ...patch.options, targeted: Boolean(patch.target), warn, spend: (n: number) => effort.spend(n) };

  for (const entry of entries) {
    if (!passes(entry)) continue;
    outcome.matched.push(entry.origin);
    if (entry.blocked) continue;
    try {
      if (error || content.type === "invalid") throw new PatchFailure(error);
      // Paying for the patch and its result bounds the objects too, and with them all that is done to them later.
      payFor(content.type === "json" ? content.operations : content.body, effort);
      const result =
        content.type === "json"
          ? applyJsonPatch(entry.object, content.operations, effort)
          : applyStrategic(entry.object, content.body, options);
      payFor(result, effort);
      if (result === undefined) entries.delete(entry);
      else entry.object = unique(finished(result), entry, entries);
    } catch (failure) {
      if (!(failure instanceof PatchFailure)) throw failure;
      outcome.failures.push({ ref: entry.origin, message: failure.message });
      entry.blocked = { ref: entry.origin, patch: index, message: failure.message };
    }
  }
  return outcome;
}

function payFor(value: unknown, effort: Effort): void {
  // Once nothing is left, not even measuring is done.
  effort.spend(1);
  const size = measure(value);
  effort.spendOn(size);
  if (size.fault) throw new PatchFailure(`${size.fault.message}, at ${formatPath(size.fault.path) || "its top"}`);
}

/** Which objects a patch is for, and why it cannot be used, if so. */
function reach(patch: PatchInput, content: Content): { passes(subject: Subject): boolean; error?: string | undefined } {
  const unreadable = content.type === "invalid" ? content.error : undefined;
  if (patch.target) {
    const { passes, error } = compileTarget(patch.target);
    return { passes, error: unreadable ?? error };
  }
  if (content.type !== "strategic") {
    return { passes: () => true, error: unreadable ?? "a JSON patch needs a target; add one with kind and name" };
  }
  const header = headerOf(content.body);
  return { passes: ({ object, origin }) => sameIdentity(header, origin) || sameIdentity(header, refOf(object)) };
}

/** Checks that the result is still an object, and makes its annotations text, as kustomize does. */
function finished(result: unknown): KubeObject {
  const { apiVersion, kind, name } = headerOf(isRecord(result) ? result : {});
  if (!isRecord(result) || !isRecord(result.metadata) || !apiVersion || !kind || !name) {
    throw new PatchFailure("the patch must leave the object its apiVersion, kind and metadata.name");
  }
  const { annotations, ...metadata } = result.metadata;
  if (!isRecord(metadata.labels ?? {}) || !isRecord(annotations ?? {})) {
    throw new PatchFailure("metadata.labels and metadata.annotations must be maps");
  }
  if (isRecord(annotations) && Object.keys(annotations).length > 0) {
    metadata.annotations = Object.fromEntries(Object.keys(annotations).map((key) => [key, spelling(annotations, key)]));
  }
  return { ...result, apiVersion, kind, metadata: { ...metadata, name } };
}

function unique(object: KubeObject, own: Entry, entries: Set<Entry>): KubeObject {
  const ref = refOf(object);
  if (sameIdentity(ref, refOf(own.object))) return object;
  if (![...entries].some((other) => sameIdentity(ref, refOf(other.object)))) return object;
  throw new PatchFailure(`there already is a ${ref.kind} named ${quoted(ref.name)}; choose another name`);
}
