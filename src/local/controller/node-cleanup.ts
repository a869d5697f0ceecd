import { isReclaimed } from "../../api/logical-volume.ts";
import type { KubeClient } from "../../kube/client.ts";
import { hasStatus } from "../../kube/errors.ts";
import { patchFinalizer } from "../../kube/finalizers.ts";
import { WorkQueue } from "../../kube/queue.ts";
import { kinds } from "../../kube/resources.ts";
import { messageOf } from "../../runtime/errors.ts";
import { dropFinalizer } from "../protocol.ts";
import type { Volumes } from "./volumes.ts";

type Options = { client: KubeClient; volumes: Volumes; abandon: (node: string) => Promise<void> };

/**
 * Handles deleted Nodes. Clean-up runs only for a Node that is being deleted and still has the finalizer. It never runs
 * for a Node that is just missing, because all Nodes are missing while a cluster is being rebuilt.
 */
export async function runNodeCleanup({ client, volumes, abandon }: Options, signal: AbortSignal): Promise<void> {
  const { names, log, nodeCleanup } = volumes.options;
  const call = { client, signal };

  async function cleanUp(node: string): Promise<void> {
    await abandon(node);
    for (const volume of volumes.objects.indexed(node)) await volumes.forget(volume, call);
  }

  async function reconcile(name: string): Promise<void> {
    const node = volumes.nodes.get(name);
    if (!node) {
      const leaving = volumes.objects
        .indexed(name)
        .filter((volume) => (isReclaimed(volume) ? nodeCleanup : volume.metadata.deletionTimestamp));
      for (const volume of leaving) await volumes.forget(volume, call);
      return;
    }
    const { finalizers = [], deletionTimestamp } = node.metadata;
    if (finalizers.includes(names.nodeFinalizer)) {
      if (nodeCleanup && !deletionTimestamp) return;
      if (nodeCleanup) await cleanUp(name);
      await dropFinalizer(client, node, names.nodeFinalizer);
    } else if (nodeCleanup && !deletionTimestamp && volumes.capacity.report(name)) {
      volumes.nodes.note(await patchFinalizer(client, kinds.Node, node, names.nodeFinalizer, true, { signal }));
    }
  }

  const queue = new WorkQueue({
    concurrency: 4,
    work: (name) => reconcile(name).then(() => "onChange"),
    onError(node, error) {
      if (!hasStatus(error, 404, 409)) log.warn({ node, error: messageOf(error) }, "cannot follow a node's deletion");
    },
  });
  volumes.nodes.onChange((now, before) => {
    queue.add((now ?? before)?.metadata.name ?? "");
    const kept = now || !before ? 0 : volumes.objects.indexed(before.metadata.name).length;
    if (kept > 0 && !nodeCleanup) {
      log.warn({ node: before?.metadata.name, volumes: kept }, "a deleted node's volumes stay: node clean-up is off");
    }
  }, signal);
  volumes.objects.onChange((now) => now && queue.add(now.spec.nodeName), signal);
  for (const { metadata } of volumes.nodes.list()) queue.add(metadata.name, "routine");
  for (const { spec } of volumes.objects.list()) queue.add(spec.nodeName, "routine");
  await queue.run(signal);
}
