import type { KubeClient } from "./client.ts";
import type { Resource } from "./resources.ts";

const PATH = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews";

/** `namespace` counts only for a kind that has namespaces. */
export type Right = { verb: string; resource: Resource<unknown>; namespace?: string | undefined };

/** Those that the API server denies to this client's user, each as `VERB PLURAL`. */
export async function missingRights(client: KubeClient, rights: Right[], signal?: AbortSignal): Promise<string[]> {
  async function lacks({ verb, resource: { apiVersion, plural, namespaced }, namespace }: Right): Promise<string[]> {
    const group = apiVersion.split("/").at(-2) ?? "";
    const resourceAttributes = { group, resource: plural, verb, ...(namespaced && { namespace }) };
    const request = { method: "POST", path: PATH, body: { spec: { resourceAttributes } }, signal } as const;
    const { status } = await client.json<{ status: { allowed: boolean } }>(request);
    return status.allowed ? [] : [`${verb} ${plural}`];
  }
  return (await Promise.all(rights.map(lacks))).flat();
}
