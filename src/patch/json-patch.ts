/** RFC 6902 as kustomize applies it, which is more lenient than the RFC. Nothing is changed in place. */
import { isDeepStrictEqual } from "node:util";
import { LIMITS, measure } from "../api/limits.ts";
import { getField } from "../kube/model/fields.ts";
import { isRecord, type KubeObject } from "../kube/model/object.ts";
import { nearest } from "../kube/model/suggest.ts";
import type { Effort } from "./effort.ts";
import { PatchFailure, quoted } from "./failure.ts";

type Container = unknown[] | Record<string, unknown>;
/** `left` is in characters. Each copy can double an object, so a short patch could otherwise fill the memory. */
type Budget = { left: number; effort: Effort };

/** Throws PatchFailure. */
export function applyJsonPatch(object: KubeObject, operations: readonly unknown[], effort: Effort): unknown {
  // kustomize keeps notes of its own in the annotations, so that map is always there to add to.
  let document: unknown = {
    ...object,
    metadata: { ...object.metadata, annotations: object.metadata.annotations ?? {} },
  };
  const budget = { left: LIMITS.copiedCharacters, effort };
  for (const [index, operation] of operations.entries()) {
    const fields = isRecord(operation) ? operation : {};
    try {
      document = perform(document, fields, budget);
    } catch (error) {
      if (!(error instanceof PatchFailure)) throw error;
      const what = typeof fields.path === "string" ? ` on ${quoted(fields.path)}` : "";
      throw new PatchFailure(`operation ${index + 1}${what}: ${error.message}`);
    }
  }
  return document;
}

function perform(document: unknown, operation: Record<string, unknown>, budget: Budget): unknown {
  const { op, value = null } = operation;
  const whole = operation.path === "" && (op === "replace" || op === "test");
  const path = whole ? [] : pointer(operation, "path");
  pay(document, path, budget);
  switch (op) {
    case "add":
      return edit(document, path, (parent, key) => insert(parent, key, value));
    case "remove":
      return edit(document, path, remove);
    case "replace":
      return whole ? value : edit(document, path, (parent, key) => put(parent, key, value));
    case "test":
      if (isDeepStrictEqual(read(document, path), value)) return document;
      throw new PatchFailure("the test failed, as the object has another value there");
    case "copy":
    case "move": {
      const from = pointer(operation, "from");
      const taken = read(document, from);
      pay(document, from, budget);
      charge(taken, budget);
      return edit(op === "move" ? edit(document, from, remove) : document, path, (at, key) => insert(at, key, taken));
    }
    default:
      throw new PatchFailure("op must be add, remove, replace, move, copy or test");
  }
}

function pointer(operation: Record<string, unknown>, field: "path" | "from"): string[] {
  const text = operation[field];
  // Whatever precedes the first slash is passed over, as kustomize does.
  const steps = typeof text === "string" ? text.split("/").slice(1) : [];
  if (steps.length === 0) throw new PatchFailure(`${field} must name a field, such as /spec/replicas`);
  if (steps.length > LIMITS.depth) throw new PatchFailure(`${field} has more than ${LIMITS.depth} steps`);
  return steps.map((step) => step.replaceAll("~1", "/").replaceAll("~0", "~"));
}

/** A key that its map lacks reads as null. */
function read(document: unknown, path: string[]): unknown {
  let found = document;
  if (path.length === 0) return found;
  edit(document, path, (parent, key) => {
    found = child(parent, key) ?? null;
    return parent;
  });
  return found;
}

/** Copies the containers along `path`, and lets `change` make the innermost one. */
function edit(
  node: unknown,
  path: string[],
  change: (parent: Container, key: string) => Container,
  depth = 0,
): Container {
  const key = path[depth] ?? "";
  const reached = (steps: number): string => quoted(`/${path.slice(0, steps).join("/")}`);
  if (!Array.isArray(node) && !isRecord(node)) throw new PatchFailure(`${reached(depth)} is neither a map nor a list`);
  if (depth === path.length - 1) return change(node, key);
  const next = child(node, key);
  if (next === undefined || next === null) {
    throw new PatchFailure(`${reached(depth + 1)} does not exist; ${hint(node, path.slice(depth)) ?? "add it first"}`);
  }
  return put(node, key, edit(next, path, change, depth + 1));
}

function hint(parent: Container, [key = "", ...rest]: string[]): string | undefined {
  if (rest.length === 1 && key.includes(".")) return "write a / inside a key as ~1";
  const meant = nearest(key, Object.keys(parent));
  return meant === undefined || meant === key ? undefined : `did you mean ${quoted(meant)}?`;
}

function child(parent: Container, key: string): unknown {
  return Array.isArray(parent) ? parent[position(key, parent, parent.length)] : getField(parent, key);
}

/** Replacing a key that is not there adds it. */
function put(parent: Container, key: string, value: unknown): Container {
  return Array.isArray(parent) ? parent.with(position(key, parent, parent.length), value) : { ...parent, [key]: value };
}

function insert(parent: Container, key: string, value: unknown): Container {
  if (!Array.isArray(parent)) return put(parent, key, value);
  return parent.toSpliced(key === "-" ? parent.length : position(key, parent, parent.length + 1), 0, value);
}

function remove(parent: Container, key: string): Container {
  if (Array.isArray(parent)) return parent.toSpliced(position(key, parent, parent.length), 1);
  if (!Object.hasOwn(parent, key)) {
    throw new PatchFailure(`there is no ${quoted(key)} to remove; ${hint(parent, [key]) ?? "drop the operation"}`);
  }
  const { [key]: _removed, ...rest } = parent;
  return rest;
}

/** Negative numbers count from the end. */
function position(key: string, list: unknown[], slots: number): number {
  if (!/^[-+]?\d+$/.test(key)) throw new PatchFailure(`a list takes an index, not ${quoted(key)}`);
  const index = Number(key);
  if (index < -slots || index >= slots) {
    throw new PatchFailure(`index ${index} is out of range; the list's length is ${list.length}`);
  }
  return index < 0 ? index + slots : index;
}

/** For the containers that an edit at `path` copies. */
function pay(document: unknown, path: string[], { effort }: Budget): void {
  let node = document;
  for (const key of path) {
    if (Array.isArray(node)) {
      effort.spend(node.length);
      node = node.at(Number(key));
    } else if (isRecord(node)) {
      effort.spend(Object.keys(node).length);
      node = getField(node, key);
    }
  }
}

function charge(value: unknown, budget: Budget): void {
  const size = measure(value);
  if (size.fault) throw new PatchFailure(size.fault.message);
  budget.effort.spendOn(size);
  budget.left -= size.values + size.characters;
  if (budget.left < 0)
    throw new PatchFailure(`the patch copies or moves more than ${LIMITS.copiedCharacters >> 20} MiB`);
}
