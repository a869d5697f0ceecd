import type { KubeClient, Write } from "./client.ts";
import type { Named } from "./model/object.ts";
import type { Resource, Stored } from "./resources.ts";

type Options = Write & {
  /**
   * What must not have changed since the object was read, or the write fails.
   * - `object`, the default: anything in it.
   * - `finalizers`: its UID and its list of finalizers.
   * - `uid`: only its UID. This is a strategic patch, which custom resources do not take.
   */
  unchanged?: "object" | "finalizers" | "uid";
};

/** Adds or removes a finalizer, and gives the object as it is then. It always writes: ask `hasFinalizer` first. */
export function patchFinalizer<T>(
  client: KubeClient,
  resource: Resource<T>,
  { metadata: { name, namespace, uid, resourceVersion, finalizers: before } }: Named,
  finalizer: string,
  wanted: boolean,
  { unchanged = "object", ...write }: Options = {},
): Promise<Stored<T>> {
  const target = { name, namespace };
  if (unchanged === "uid") {
    const metadata = { uid, [wanted ? "finalizers" : "$deleteFromPrimitiveList/finalizers"]: [finalizer] };
    return client.patch(resource, target, "strategic", { metadata }, write);
  }
  const others = before?.filter((other) => other !== finalizer) ?? [];
  const finalizers = wanted ? [...others, finalizer] : others;
  if (unchanged === "object") {
    return client.patch(resource, target, "merge", { metadata: { resourceVersion, finalizers } }, write);
  }
  const path = "/metadata/finalizers";
  const operations = [
    { op: "test", path: "/metadata/uid", value: uid },
    { op: "test", path, value: before ?? null },
    { op: "add", path, value: finalizers },
  ];
  return client.patch(resource, target, "json", operations, write);
}
