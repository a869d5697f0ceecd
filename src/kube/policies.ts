import { hash } from "node:crypto";
import { DIGEST_ANNOTATION } from "./applier.ts";
import type { KubeClient } from "./client.ts";
import type { KubeObject } from "./model/object.ts";
import { resourceOf } from "./resources.ts";

/** Writes those admission policies and bindings that are missing, or were last written with other content. */
export async function applyPolicies(client: KubeClient, objects: KubeObject[], signal: AbortSignal): Promise<void> {
  for (const object of objects) {
    const digest = hash("sha256", JSON.stringify(object));
    const stored = await client.get(resourceOf(object), { name: object.metadata.name }, { signal });
    if (stored?.metadata.annotations?.[DIGEST_ANNOTATION] === digest) continue;
    const metadata = { ...object.metadata, annotations: { [DIGEST_ANNOTATION]: digest } };
    await client.apply({ ...object, metadata }, { manager: "zea", signal });
  }
}
