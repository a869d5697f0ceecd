import { requestFor } from "../../../decide/removal/intent.ts";
import type { Next } from "../../../kube/queue.ts";
import { SATELLITE_FINALIZER } from "../../../render/names.ts";
import { some } from "../../../runtime/model/words.ts";
import type { Cluster, Context, Satellite } from "../../manager/context.ts";
import { writeObjects } from "../../manager/objects.ts";
import { countUsage } from "../usage/plan.ts";
import { type Usage, usageResult } from "../usage/results.ts";
import { FOREGROUND } from "./metadata.ts";

const NO_PLUGIN =
  "The CSI plugin and the fail-over agent no longer run on the node, so no volume can be mounted or unmounted there.";

type Outcome = { kept?: { reason: string; message: string }; next: Next };

/** Whether `deletionPolicy: Retain` decides what becomes of this satellite, with no request or removal to override it. */
export function isRetained(cluster: Cluster, { metadata, spec, status }: Satellite): boolean {
  const overridden = metadata.deletionTimestamp || status?.removal || requestFor(cluster, metadata.name);
  return (spec?.deletionPolicy ?? "Retain") === "Retain" && !overridden;
}

/**
 * `Retain`: deletes the satellite of a node that no longer qualifies, unless it serves replicas, as a label edit is
 * not consent to stop those. Either way the node, its pools and its replicas stay in LINSTOR.
 */
export async function deleteIfEmpty(context: Context, satellite: Satellite): Promise<Outcome> {
  const { linstor, signal } = context;
  const { name } = satellite.metadata;
  const byHand = `To stop it all the same, run \`kubectl delete linstorsatellite ${name}\`.`;
  if (context.caches.nodes.get(name)) {
    if (linstor.reach.is === "unknown") return { next: "onChange" };
    const held = await volumesOn(context, name).catch(() => signal.throwIfAborted());
    if (!held) {
      const message = `It is kept until LINSTOR says whether it holds volumes. ${byHand}`;
      return { kept: { reason: "Waiting", message }, next: "retry" };
    }
    if (held.length > 0) {
      const message = `It is kept because it holds ${some(held)}, and goes once those are moved or deleted. ${NO_PLUGIN} ${byHand}`;
      return { kept: { reason: "HoldsVolumes", message }, next: { afterMs: context.options.resyncMs } };
    }
  }
  const refusal = await writeObjects(context, { prune: [satellite] });
  return refusal ? { kept: refusal, next: "retry" } : { next: "onChange" };
}

/** The cached count is enough to keep a satellite. Before one is deleted, LINSTOR is asked again. */
async function volumesOn(context: Context, name: string): Promise<string[]> {
  const { linstor, signal } = context;
  const call = { nodes: [name], signal };
  const ask = async (): Promise<Usage> =>
    countUsage([], await linstor.client.viewResources(call), await linstor.client.viewSnapshots(call));
  const held = usageResult(context).current?.nodes.get(name) ?? (linstor.node(name) && (await ask()).nodes.get(name));
  return held ? [...held.volumes, ...held.snapshots] : [];
}

/** A deleted satellite keeps running while the operator's finalizer holds it, unless Kubernetes is deleting its objects. */
export function isLeaving({ metadata: { deletionTimestamp, finalizers = [] } }: Satellite): boolean {
  return (
    deletionTimestamp !== undefined && (!finalizers.includes(SATELLITE_FINALIZER) || finalizers.includes(FOREGROUND))
  );
}
