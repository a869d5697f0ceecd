import { unmet } from "../../../decide/findings.ts";
import { CLUSTER_FINALIZER } from "../../../decide/removal/intent.ts";
import type { ConditionResult } from "../../../kube/model/conditions.ts";
import type { Next } from "../../../kube/queue.ts";
import { some } from "../../../runtime/model/words.ts";
import type { Context } from "../../manager/context.ts";
import { ALL } from "../../manager/manager.ts";
import { clusterStatus } from "../../manager/status.ts";
import { pollAgain } from "./context.ts";
import { FOREGROUND, setFinalizer } from "./metadata.ts";
import { listAttachments, listVolumes } from "./workloads.ts";

const FEATURE = "cluster-deletion";

/** Holds a deleted cluster while volumes are attached: without its CSI driver they could never be detached. */
export async function guardClusterDeletion(context: Context): Promise<Next> {
  const { caches } = context;
  const active = caches.cluster();
  for (const other of caches.clusters.list())
    if (other.metadata.uid !== active?.metadata.uid) await setFinalizer(context, other, CLUSTER_FINALIZER, false);
  if (!active?.metadata.deletionTimestamp) {
    clusterStatus(context).set(ALL, FEATURE, undefined);
    if (active) await setFinalizer(context, active, CLUSTER_FINALIZER, true);
    return "onChange";
  }

  const blocked = await judgeAttachments(context);
  if (!blocked) {
    await setFinalizer(context, active, CLUSTER_FINALIZER, false);
    return "onChange";
  }
  clusterStatus(context).set(ALL, FEATURE, { findings: { ClusterDeleted: blocked }, unready: blocked });
  // This turns the deletion into one in the background. What Kubernetes has deleted so far is written again.
  await setFinalizer(context, active, FOREGROUND, false);
  return pollAgain(context, "soon");
}

async function judgeAttachments(context: Context): Promise<ConditionResult | undefined> {
  const attachments = await listAttachments(context);
  if (attachments.length === 0) return undefined;
  const claims = new Map((await listVolumes(context)).map(({ metadata, spec }) => [metadata.name, spec?.claimRef]));
  const names = attachments.map(({ metadata, spec: { source, nodeName } }) => {
    const claim = claims.get(source.persistentVolumeName ?? "");
    return `${source.persistentVolumeName ?? metadata?.name}${claim ? ` (${claim.namespace}/${claim.name})` : ""} on ${nodeName}`;
  });
  const message = `the cluster is deleted once these volumes are detached; stop their pods: ${some(names.sort(), ", ", 20)}`;
  return unmet("VolumesAttached", message);
}
