import type { KubeClient } from "../../kube/client.ts";
import type { Informer } from "../../kube/informer.ts";
import type { StorageClass } from "../../kube/model/types.generated.ts";
import { publishCapacity } from "./capacity.ts";
import { runNodeCleanup } from "./node-cleanup.ts";
import type { Volumes } from "./volumes.ts";

export type LeaderTaskOptions = {
  /** Refuses writes once this replica has lost the Lease. */
  client: KubeClient;
  volumes: Volumes;
  /** Running and synced. */
  storageClasses: Informer<StorageClass>;
  /** Where the CSIStorageCapacity objects go. */
  namespace: string;
  /** Deletes the claims that are bound to this driver's PersistentVolumes on a node, and leaves their data. */
  abandon: (node: string) => Promise<void>;
};

/** What only the leader does with volumes and Nodes, until `signal` aborts. */
export async function runLeaderTasks(options: LeaderTaskOptions, signal: AbortSignal): Promise<void> {
  await Promise.all([publishCapacity(options, signal), runNodeCleanup(options, signal)]);
}
