/** From what was rendered to objects in Kubernetes, and to the `Applied` condition. */

import { formatProblem, isError } from "../../api/problem.ts";
import { validate } from "../../api/validate.ts";
import { met, unmet } from "../../decide/findings.ts";
import { hasStatus } from "../../kube/errors.ts";
import type { ConditionResult } from "../../kube/model/conditions.ts";
import { type KubeObject, type Named, type ObjectRef, refOf } from "../../kube/model/object.ts";
import type { Stored } from "../../kube/resources.ts";
import type { ReasonCode } from "../../reasons/catalogue.ts";
import { describeRef, type RenderProblem } from "../../render/rendered.ts";
import { messageOf } from "../../runtime/errors.ts";
import { some } from "../../runtime/model/words.ts";
import type { Context } from "./context.ts";

/** The outcome of rendering one version of a spec, and of writing its objects. */
export type AppliedResult = {
  /** See `versionOf`. A status waits until the result is for the current version, so a restart writes nothing. */
  version: string;
  applied: ConditionResult;
  problems: RenderProblem[];
  /** The Deployments and DaemonSets that are wanted. */
  workloads: ObjectRef[];
};

const validated = new WeakMap<object, RenderProblem[]>();

/** The webhook fails open, so anything may be stored. Each version of a cached object is checked once. */
export function problemsOf(object: Named): RenderProblem[] {
  const known = validated.get(object) ?? validate(object).map((problem) => ({ ...problem, source: refOf(object) }));
  validated.set(object, known);
  return known;
}

export const isInvalid = (object: Named): boolean => problemsOf(object).some(isError);

export function isAbout({ source }: RenderProblem, { kind, metadata }: Named): boolean {
  return source.kind === kind && source.name === metadata.name;
}

/** One line a problem, as shown on `object`. Those that lie in another object name it. */
export function describeProblems(problems: RenderProblem[], object?: Named): string {
  const lines = problems.map((problem) => {
    const where = object && isAbout(problem, object) ? "" : `${describeRef(problem.source)}: `;
    return `${isError(problem) ? "" : "warning: "}${where}${formatProblem(problem)}`;
  });
  return some([...new Set(lines)], "\n", 10);
}

/** Errors make it False. Warnings follow `message`, and change only the reason. */
export function judgeProblems(problems: RenderProblem[], object: Named, message: string): ConditionResult {
  const errors = problems.filter(isError);
  if (errors.length > 0) return unmet(reasonFor(errors), describeProblems(errors, object));
  return problems.length > 0 ? met(`${message}\n${describeProblems(problems, object)}`, "HasWarnings") : met(message);
}

export const INCOMPATIBLE = "IncompatibleVersions";

export function reasonFor(errors: RenderProblem[]): ReasonCode {
  if (errors.every(({ incompatible }) => incompatible)) return INCOMPATIBLE;
  return errors.every(({ path }) => path.includes("patches") || path.includes("podTemplate"))
    ? "PatchFailed"
    : "Invalid";
}

/**
 * Applies each object, whatever becomes of the others, and returns what failed. `prune` is deleted in the same way, but
 * only if every apply has succeeded.
 */
export async function writeObjects(
  { applier, signal }: Context,
  { apply = [], prune = [] }: { apply?: KubeObject[]; prune?: Stored<KubeObject>[] },
): Promise<ConditionResult | undefined> {
  const failures: string[] = [];
  const note = (object: KubeObject, done: string, error: unknown): void => {
    signal.throwIfAborted();
    const noKind = object.kind === "Certificate" && hasStatus(error, 404);
    const remedy = "cert-manager is not installed; install it, or remove certManager and create the Secret";
    failures.push(`${describeRef(refOf(object))} could not be ${done}: ${noKind ? remedy : messageOf(error)}`);
  };
  for (const one of apply) await applier.apply(one).catch((error: unknown) => note(one, "written", error));
  if (failures.length === 0)
    for (const one of prune) await applier.delete(one).catch((error: unknown) => note(one, "deleted", error));
  return failures.length > 0 ? unmet("ApplyFailed", some(failures, "\n")) : undefined;
}
