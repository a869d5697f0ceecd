import type { Health, State } from "../api/claim-summary.ts";
import { homeOf } from "../api/local-names.ts";
import { isMissing, type LogicalVolume, volumeIdOf } from "../api/logical-volume.ts";
import { isTrue } from "../kube/model/conditions.ts";
import type { Node, PersistentVolume } from "../kube/model/types.generated.ts";
import { groupBy } from "../runtime/model/group.ts";
import { localReports } from "./nodes.ts";
import { idOf } from "./volume-ids.ts";

/** Finds the LogicalVolume behind a PersistentVolume of the local driver. */
export function logicalVolumeIndex(
  all: readonly LogicalVolume[] | undefined,
): (pv: PersistentVolume) => LogicalVolume | undefined {
  const byId = groupBy(all, volumeIdOf);
  // An object that was restored without its status has no ID, but has kept its PersistentVolume's name.
  const byName = groupBy(byId.get(undefined), ({ metadata }) => metadata.name);
  return ({ metadata, spec }) => (byId.get(idOf(spec?.csi?.volumeHandle)) ?? byName.get(metadata?.name ?? ""))?.[0];
}

export function localHealth(
  pv: PersistentVolume,
  object: LogicalVolume | undefined,
  nodes: Map<string, Node> | undefined,
  sawObjects: boolean,
): Health {
  const node = object?.spec.nodeName ?? homeOf(pv);
  if (!node) return { state: "Unknown", replicas: [] };
  const judged = (state: State, message?: string): Health => ({
    state,
    ...(message && { message }),
    replicas: [{ node, diskful: true, state, healthy: state === "Healthy" }],
  });
  const host = nodes?.get(node);
  if (nodes && !host) return judged("Unavailable", `Node ${node} does not exist`);
  if (host && !isTrue(host, "Ready")) return judged("Unavailable", `${node} is not ready`);
  const { code, message = "" } = object?.status ?? {};
  if (object && code) return judged(isMissing(object) ? "Missing" : "Degraded", message);
  if (host && localReports(host).length === 0) return judged("Unknown", `${node} does not report its local storage`);
  return judged(nodes && sawObjects ? "Healthy" : "Unknown");
}
