import type { KubeClient } from "../kube/client.ts";
import { byName, type KubeObject } from "../kube/model/object.ts";
import { kinds, pathOf, type Resource } from "../kube/resources.ts";
import type { Definition } from "./kinds.ts";

type List = { items: KubeObject[]; metadata: { continue?: string } };

/** The cluster as it was at one revision of its etcd, however long the reading takes. */
export type Moment = {
  definitions: Definition[];
  /** Throws a `KubeError` with status 410 once etcd has compacted that revision away. */
  list(resource: Resource<unknown>, keep?: (object: KubeObject) => boolean, namespace?: string): Promise<KubeObject[]>;
};

/** All custom resources share one etcd with their CRDs, so the revision of that list holds for every table. */
export async function momentOf(client: KubeClient, signal?: AbortSignal): Promise<Moment> {
  const definitions: Definition[] = [];
  let revision = "";
  for await (const page of client.pages(kinds.CustomResourceDefinition, {}, { signal })) {
    definitions.push(...(page.items as KubeObject[] as Definition[]));
    revision = page.resourceVersion;
  }
  return {
    definitions,
    async list(resource, keep = () => true, namespace = undefined) {
      const { apiVersion, kind } = resource;
      const kept: KubeObject[] = [];
      let next: string | undefined;
      do {
        const position = next ? { continue: next } : { resourceVersion: revision, resourceVersionMatch: "Exact" };
        const path = pathOf(resource, { namespace });
        const page: List = await client.json({ method: "GET", path, query: { limit: 500, ...position }, signal });
        kept.push(...page.items.map((item) => withoutManagers({ ...item, apiVersion, kind })).filter(keep));
        next = page.metadata.continue;
      } while (next);
      return kept.sort(byName);
    },
  };
}

export function withoutManagers(object: KubeObject): KubeObject {
  const { managedFields: _, ...metadata } = object.metadata;
  return { ...object, metadata };
}
