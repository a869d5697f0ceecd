import { sharer } from "../runtime/model/share.ts";
import type { Call, KubeClient, Scope } from "./client.ts";
import type { Resource, Stored } from "./resources.ts";

/**
 * For a long list. The objects lose their `managedFields` and share what they have in common, so they are read-only.
 * Those that `keep` refuses take no memory.
 */
export async function listCompactly<T>(
  client: Pick<KubeClient, "pages">,
  resource: Resource<T>,
  { keep = () => true, ...scope }: Scope & { keep?: ((object: Stored<T>) => unknown) | undefined },
  call: Call,
): Promise<Stored<T>[]> {
  const share = sharer();
  const kept: Stored<T>[] = [];
  for await (const { items } of client.pages(resource, scope, call)) {
    for (const item of items.filter(keep)) {
      item.metadata.managedFields = undefined;
      kept.push(share(item));
    }
  }
  return kept;
}
