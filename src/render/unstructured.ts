/**
 * Untyped access to patched objects. A patch can put anything anywhere, so these never throw. The API server refuses
 * what is malformed.
 */
import { isRecord, type KubeObject } from "../kube/model/object.ts";

export type Unstructured = Record<string, unknown>;

export function mapAt(value: unknown, ...path: string[]): Unstructured | undefined {
  const found = path.reduce((parent, key) => (isRecord(parent) ? parent[key] : undefined), value);
  return isRecord(found) ? found : undefined;
}

/** Like `mapAt`, but makes the maps that are missing. */
export function ensureMap(root: Unstructured, ...path: string[]): Unstructured {
  return path.reduce((parent, key) => {
    const child = mapAt(parent, key) ?? {};
    parent[key] = child;
    return child;
  }, root);
}

export function mapsIn(list: unknown): Unstructured[] {
  return Array.isArray(list) ? list.filter(isRecord) : [];
}

export function isWorkload({ kind }: { kind: string }): boolean {
  return kind === "Deployment" || kind === "DaemonSet";
}

export function podOf(object: KubeObject | undefined): Unstructured | undefined {
  return mapAt(object, "spec", "template", "spec");
}

export const CONTAINER_LISTS = ["initContainers", "containers"] as const;

export function containersOf(object: KubeObject | undefined): Unstructured[] {
  return CONTAINER_LISTS.flatMap((list) => mapsIn(podOf(object)?.[list]));
}
