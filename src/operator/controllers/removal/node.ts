import { isError } from "../../../api/problem.ts";
import type { LinstorSatellite } from "../../../api/satellite.ts";
import { unmet } from "../../../decide/findings.ts";
import { intentOf, requestFor } from "../../../decide/removal/intent.ts";
import { hasFinalizer, type Named } from "../../../kube/model/object.ts";
import type { Next } from "../../../kube/queue.ts";
import type { Stored } from "../../../kube/resources.ts";
import { SATELLITE_FINALIZER } from "../../../render/names.ts";
import { problemsOf } from "../../manager/objects.ts";
import { placementResults } from "../placement/results.ts";
import type { RemovalContext } from "./context.ts";
import { FOREGROUND, setFinalizer } from "./metadata.ts";
import { removeNode } from "./remove.ts";
import { keepNode } from "./restore.ts";
import { clearMarks } from "./workloads.ts";

/** Finds out whether one node is to be removed, and has that done or undone. */
export async function reconcileNode(context: RemovalContext, name: string, placing: () => boolean): Promise<Next> {
  const { caches, records, machines, options } = context;
  const cluster = caches.cluster();
  const satellite = caches.satellites.get(name);
  const deleted = satellite?.metadata.deletionTimestamp !== undefined;
  if (satellite && deleted && !hasFinalizer(satellite, SATELLITE_FINALIZER)) return "onChange";
  // A satellite that goes with its cluster says nothing about its node, so no policy applies.
  if (!cluster || (satellite && !belongsTo(satellite, cluster)))
    return satellite && deleted ? release(context, satellite) : "onChange";

  const request = requestFor(cluster, name);
  const policy = satellite?.spec?.deletionPolicy ?? "Retain";
  if (satellite && deleted) {
    if (policy === "Retain" && !request && !cluster.metadata.deletionTimestamp)
      return (await isBeingDeleted(context, cluster)) ? { afterMs: 100 } : release(context, satellite);
    if (hasFinalizer(satellite, FOREGROUND)) {
      await setFinalizer(context, caches.satellites, satellite, FOREGROUND, false);
      return "onChange";
    }
  }
  if (cluster.metadata.deletionTimestamp) return standDown(context, name, deleted, cluster);

  const placement = placementResults(context).get(name);
  if (satellite && !placement) return "onChange";
  const unwanted = placement?.unwanted ?? false;
  const machineDeleted = satellite !== undefined && (await machines.isDeleted(name));
  const intent = intentOf({ request, policy, satelliteDeleted: deleted, unwanted, machineDeleted });
  const underWay = records.get(name).removal !== undefined;
  // Whether the node qualifies, and by which policy, may be about to change.
  if ((intent || underWay || request) && placing()) return { afterMs: 50 };
  const doubt = problemsOf(cluster).some(isError) ? placement?.selected : request ? undefined : placement?.held;
  if (doubt && (intent || underWay || request)) {
    records.update(name, {
      findings: { SatelliteDeleted: unmet("Waiting", `nothing is removed meanwhile: ${doubt.message}`) },
    });
    return "onChange";
  }

  const subject = { name, cluster, satellite, unwanted, machineDeleted };
  if (intent) return removeNode(context, subject, intent);
  if (satellite) await machines.hold(name, policy === "Evacuate" ? ["drain", "terminate"] : []);
  const next = await keepNode(context, subject);
  return next === "onChange" && satellite && machines.addressOf(name) ? { afterMs: options.resyncMs } : next;
}

function belongsTo({ metadata, spec }: LinstorSatellite, cluster: Named): boolean {
  const owner = metadata.ownerReferences?.find(({ kind }) => kind === cluster.kind);
  return owner ? owner.uid === cluster.metadata.uid : spec?.clusterRef.name === cluster.metadata.name;
}

/** A deletion in the foreground may show on the satellites before it shows on their cluster. */
async function isBeingDeleted({ client, caches, signal }: RemovalContext, { metadata }: Named): Promise<boolean> {
  const live = await client.get(caches.clusters.resource, metadata, { signal });
  return live?.metadata.deletionTimestamp !== undefined;
}

/** Lets a deleted satellite go. Its objects follow through their owner references, and LINSTOR is not touched. */
async function release(context: RemovalContext, satellite: Stored<LinstorSatellite>): Promise<Next> {
  const { caches, records, machines, log } = context;
  const { name } = satellite.metadata;
  if (records.get(name).removal) await clearMarks(context, name);
  if (!(await machines.hold(name, []))) return "retry";
  await setFinalizer(context, caches.satellites, satellite, SATELLITE_FINALIZER, false);
  log.info({ node: name }, "removed a satellite; the node stays registered in LINSTOR");
  return "onChange";
}

/** While the cluster waits for its volumes to be detached, every satellite serves on and no removal advances. */
function standDown({ records }: RemovalContext, name: string, deleted: boolean, cluster: Named): Next {
  const { removal } = records.get(name);
  if (!removal && !deleted) return "onChange";
  const SatelliteDeleted = unmet(
    "Waiting",
    `it goes with LinstorCluster ${cluster.metadata.name}, and its replicas stay`,
  );
  records.update(name, {
    removal: removal && { ...removal, phase: "Blocked" },
    findings: { SatelliteDeleted, SatelliteEvacuated: undefined },
  });
  return "onChange";
}
