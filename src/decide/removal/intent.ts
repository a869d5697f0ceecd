/**
 * Whether a node is to be removed, and how. What a person asks for is kept in annotations of the LinstorCluster, since
 * it has to outlive both the LinstorSatellite and the Node.
 */
import type { Removal } from "../../api/removal.ts";
import type { SatelliteSpec } from "../../api/satellite.ts";
import { compareText, type Named } from "../../kube/model/object.ts";
import { fitName } from "../../render/names.ts";

export const CLUSTER_FINALIZER = "zea.piraeus.io/volume-protection";
export const REQUEST_PREFIX = "removal.zea.piraeus.io";
export const CONFIRMATION_PREFIX = "confirm-loss.zea.piraeus.io";

/** `restore` is carried out once. It leaves `keep` behind if the removal would otherwise begin again. */
export const REQUESTS = ["evacuate", "lost", "restore", "keep"] as const;
export type Request = (typeof REQUESTS)[number];
export type Intent = Pick<Removal, "action" | "cause">;

export function keyFor(prefix: string, node: string): string {
  return `${prefix}/${fitName(node, 63)}`;
}

export function requestFor(cluster: Named, node: string): Request | undefined {
  const value = cluster.metadata.annotations?.[keyFor(REQUEST_PREFIX, node)];
  return REQUESTS.find((request) => request === value);
}

export function confirmationFor(cluster: Named, node: string): string | undefined {
  return cluster.metadata.annotations?.[keyFor(CONFIRMATION_PREFIX, node)];
}

/** Whether the node is to have no satellite, however well it qualifies. */
export function isBeingRemoved(cluster: Named, node: string): boolean {
  const request = requestFor(cluster, node);
  return request === "evacuate" || request === "lost";
}

export type RemovalTriggers = {
  request: Request | undefined;
  policy: SatelliteSpec["deletionPolicy"];
  satelliteDeleted: boolean;
  /** The node is gone, or no longer qualifies. */
  unwanted: boolean;
  machineDeleted: boolean;
};

export function intentOf(triggers: RemovalTriggers): Intent | undefined {
  const { request, policy: action = "Retain", satelliteDeleted, unwanted, machineDeleted } = triggers;
  if (request === "evacuate") return { action: "Evacuate", cause: "Requested" };
  if (request === "lost") return { action: "Lost", cause: "Requested" };
  if (request || action === "Retain") return undefined;
  if (satelliteDeleted) return { action, cause: "SatelliteDeleted" };
  if (unwanted) return { action, cause: "NotSelected" };
  return machineDeleted && action === "Evacuate" ? { action, cause: "MachineDeleted" } : undefined;
}

export type QueuedEvacuation = Pick<Removal, "phase" | "since"> & { node: string };

/** The nodes that `own` has to wait for. An evacuation that has begun keeps its place, even if the limit is lowered. */
export function aheadOf(own: QueuedEvacuation, others: QueuedEvacuation[], limit: number | undefined): string[] {
  const isRunning = ({ phase }: QueuedEvacuation): boolean => phase === "Preparing" || phase === "Evacuating";
  if (!limit || isRunning(own)) return [];
  const place = ({ since, node }: QueuedEvacuation): string => `${since} ${node}`;
  const ahead = others.filter(
    (one) => isRunning(one) || (one.phase === "Waiting" && compareText(place(one), place(own)) < 0),
  );
  return ahead.length < limit ? [] : ahead.map(({ node }) => node).sort();
}
