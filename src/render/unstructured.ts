/** Access to patched objects. A patch can put anything anywhere, and what is malformed is for the API server to refuse. */
import { isRecord, type KubeObject } from "../kube/model/object.ts";

export type Loose = Record<string, unknown>;

export function mapAt(value: unknown, ...path: string[]): Loose | undefined {
  const found = path.reduce((parent, key) => (isRecord(parent) ? parent[key] : undefined), value);
  return isRecord(found) ? found : undefined;
}

/** Like `mapAt`, but makes the maps that are missing. */
export function ensureMap(root: Loose, ...path: string[]): Loose {
  return path.reduce((parent, key) => {
    const child = mapAt(parent, key) ?? {};
    parent[key] = child;
    return child;
  }, root);
}

export function mapsIn(list: unknown): Loose[] {
  return Array.isArray(list) ? list.filter(isRecord) : [];
}

export function isWorkload({ kind }: { kind: string }): boolean {
  return kind === "Deployment" || kind === "DaemonSet";
}

export function podOf(object: KubeObject | undefined): Loose | undefined {
  return mapAt(object, "spec", "template", "spec");
}

export const CONTAINER_LISTS = ["initContainers", "containers"] as const;

export function containersOf(object: KubeObject | undefined): Loose[] {
  return CONTAINER_LISTS.flatMap((list) => mapsIn(podOf(object)?.[list]));
}
