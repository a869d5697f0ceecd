import type { ObjectMeta } from "./types.generated.ts";

/** What every named Kubernetes object has. */
export type Named = { apiVersion: string; kind: string; metadata: ObjectMeta & { name: string } };

/** A named object of any kind. */
export type KubeObject = Named & { [field: string]: unknown };

/** Enough to find one object. */
export type ObjectRef = { apiVersion: string; kind: string; name: string; namespace?: string | undefined };

export function refOf({ apiVersion, kind, metadata }: Named): ObjectRef {
  return { apiVersion, kind, name: metadata.name, namespace: metadata.namespace };
}

export function isRecord(value: unknown): value is Record<string, unknown> {
  return typeof value === "object" && value !== null && !Array.isArray(value);
}

/** Byte order, as Kubernetes and Go sort names. `localeCompare` would differ between machines. */
export function compareText(a: string, b: string): number {
  return a < b ? -1 : a > b ? 1 : 0;
}

export function byName(a: Pick<Named, "metadata">, b: Pick<Named, "metadata">): number {
  return compareText(a.metadata.name, b.metadata.name);
}

export function hasFinalizer({ metadata }: Named, finalizer: string): boolean {
  return metadata.finalizers?.includes(finalizer) ?? false;
}

/** In whole seconds, as Kubernetes stores a time. */
export function timestamp(time: Date | number): string {
  return new Date(time).toISOString().replace(/\.\d+/, "");
}
