import { unmet } from "../../../decide/findings.ts";
import type { Named } from "../../../kube/model/object.ts";
import type { Next } from "../../../kube/queue.ts";
import { SATELLITE_FINALIZER } from "../../../render/names.ts";
import type { Satellite } from "../../manager/context.ts";
import { RECHECK } from "../../manager/manager.ts";
import type { RemovalContext } from "./context.ts";
import { FOREGROUND, setFinalizer } from "./metadata.ts";
import { factsOf, planRemoval, type RemovalAction } from "./plan.ts";
import { removeNode } from "./remove.ts";
import { keepNode } from "./restore.ts";
import { clearMarks } from "./workloads.ts";

export async function reconcileNode(context: RemovalContext, name: string, isPlacing: () => boolean): Promise<Next> {
  const { caches, machines } = context;
  let action = planRemoval(factsOf(context, name));
  // A Machine is polled, so it is read only where it has a say.
  if (["wait", "remove", "keep"].includes(action.act) && caches.satellites.get(name))
    action = await machines.isDeleted(name).then((deleted) => planRemoval(factsOf(context, name), deleted));
  const concernsRemoval = action.act === "wait" || action.act === "remove" || (action.act === "keep" && action.undoes);
  // Whether the node qualifies, and by which policy, may be about to change.
  return concernsRemoval && isPlacing() ? { afterMs: 50 } : applyRemoval(context, name, action);
}

async function applyRemoval(context: RemovalContext, name: string, action: RemovalAction): Promise<Next> {
  const { records, machines, options } = context;
  switch (action.act) {
    case "none":
      return "onChange";
    case "release":
      if (action.unlessDeleted && (await isBeingDeleted(context, action.unlessDeleted))) return RECHECK;
      return release(context, action.satellite);
    case "dropForeground":
      await setFinalizer(context, action.satellite, FOREGROUND, false);
      return "onChange";
    case "pause":
      return pause(context, name, action.cluster);
    case "wait": {
      const SatelliteDeleted = unmet("Waiting", `nothing is removed meanwhile: ${action.why}`);
      records.update(name, { findings: { SatelliteDeleted } });
      return "onChange";
    }
    case "remove":
      return removeNode(context, action.subject, action.intent);
    case "keep": {
      const { satellite } = action.subject;
      if (satellite)
        await machines.hold(name, satellite.spec?.deletionPolicy === "Evacuate" ? ["drain", "terminate"] : []);
      const next = await keepNode(context, action.subject);
      return next === "onChange" && satellite && machines.addressOf(name) ? { afterMs: options.resyncMs } : next;
    }
  }
}

/** A deletion in the foreground may show on the satellites before it shows on their cluster. */
async function isBeingDeleted({ client, caches, signal }: RemovalContext, { metadata }: Named): Promise<boolean> {
  const live = await client.get(caches.clusters.resource, metadata, { signal });
  return live?.metadata.deletionTimestamp !== undefined;
}

/** Lets a deleted satellite go. Its objects follow through their owner references, and LINSTOR is not touched. */
async function release(context: RemovalContext, satellite: Satellite): Promise<Next> {
  const { records, machines, log } = context;
  const { name } = satellite.metadata;
  if (records.get(name).removal) await clearMarks(context, name);
  if (!(await machines.hold(name, []))) return "retry";
  await setFinalizer(context, satellite, SATELLITE_FINALIZER, false);
  log.info({ node: name }, "removed a satellite; the node stays registered in LINSTOR");
  return "onChange";
}

/** While the cluster waits for its volumes to be detached, every satellite keeps running and no removal advances. */
function pause({ caches, records }: RemovalContext, name: string, cluster: Named): Next {
  const { removal } = records.get(name);
  if (!removal && !caches.satellites.get(name)?.metadata.deletionTimestamp) return "onChange";
  const why = `it goes with LinstorCluster ${cluster.metadata.name}, and its replicas stay`;
  const findings = { SatelliteDeleted: unmet("Waiting", why), SatelliteEvacuated: undefined };
  records.update(name, { removal: removal && { ...removal, phase: "Blocked" }, findings });
  return "onChange";
}
