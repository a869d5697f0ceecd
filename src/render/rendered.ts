import type { Problem } from "../api/problem.ts";
import type { KubeObject, ObjectRef } from "../kube/model/object.ts";

export type FieldPath = Problem["path"];

/** A problem in the field `path` of `source`. It is `incompatible` if it lies in versions that cannot work together. */
export type RenderProblem = Problem & { source: ObjectRef; incompatible?: true };

export type Rendered = {
  /** In an order that is safe to apply. */
  objects: KubeObject[];
  /**
   * Objects that could not be rendered, by their final names: neither apply nor prune them. While there are any,
   * prune nothing else either, since a broken patch may be the one that used to rename an object.
   */
  blocked: ObjectRef[];
  problems: RenderProblem[];
  /** For each of the source's `spec.patches`, the objects it was aimed at, under the names that patches see. */
  matched: ObjectRef[][];
};

export function describeRef({ kind, name }: ObjectRef): string {
  return `${kind} ${name}`;
}
