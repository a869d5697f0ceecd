/**
 * Which nodes have been allowed to drain. The list is an annotation of the LinstorCluster, whose status holds the rollout's wave,
 * so one resourceVersion puts all drains and all waves in order, whichever replica decides.
 */

import * as z from "zod";
import type { LinstorCluster } from "../../../api/cluster.ts";
import { apiVersion } from "../../../api/fields.ts";
import type { KubeClient } from "../../../kube/client.ts";
import { clusterScoped, type Stored } from "../../../kube/resources.ts";
import { FIELD_MANAGER } from "../../../render/names.ts";

const DRAINED_NODES = "zea.piraeus.io/drained-nodes";

/** By node, when its drain was allowed. */
export type DrainedNodes = Map<string, string>;

const entries = z.record(z.string(), z.string());

/** A malformed annotation counts as absent. */
export function readAnnotation<T>(schema: z.ZodType<T>, text: string | undefined): T | undefined {
  try {
    return text === undefined ? undefined : schema.parse(JSON.parse(text));
  } catch {
    return undefined;
  }
}

export function drainedNodesOf(cluster: LinstorCluster | undefined): DrainedNodes {
  return new Map(Object.entries(readAnnotation(entries, cluster?.metadata.annotations?.[DRAINED_NODES]) ?? {}));
}

/** Fails with 409 if the cluster has changed in any way since it was read. */
export function writeDrainedNodes(
  client: KubeClient,
  { metadata: { name, resourceVersion } }: Stored<LinstorCluster>,
  drained: DrainedNodes,
  signal: AbortSignal,
): Promise<Stored<LinstorCluster>> {
  const text = drained.size > 0 ? JSON.stringify(Object.fromEntries(drained)) : null;
  const patch = { metadata: { resourceVersion, annotations: { [DRAINED_NODES]: text } } };
  const resource = clusterScoped<LinstorCluster>(apiVersion, "LinstorCluster");
  return client.patch(resource, { name }, "merge", patch, { manager: FIELD_MANAGER, signal });
}

export function waveOf(cluster: LinstorCluster): string[] {
  return cluster.status?.rollout?.nodes ?? [];
}

export function isGuarded(cluster: LinstorCluster | undefined): cluster is LinstorCluster {
  return cluster !== undefined && cluster.spec?.drainGuard?.enabled !== false;
}
