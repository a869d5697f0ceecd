import { podRevision } from "../../../decide/pods.ts";
import type { DaemonSet, Pod } from "../../../kube/model/types.generated.ts";
import type { Stored } from "../../../kube/resources.ts";
import { LABEL } from "../../../render/names.ts";
import type { Caches } from "../../manager/caches.ts";
import type { Satellite, State } from "../../manager/context.ts";
import type { SatelliteResult } from "./results.ts";

export type SatellitePod = { pod: Stored<Pod>; revision: ReturnType<typeof podRevision> };

/** The satellite's pod, unless it has none or, for a moment, two. */
export function satellitePod(
  { caches }: State,
  satellite: Satellite,
  result: SatelliteResult,
): SatellitePod | undefined {
  const [pod, ...others] = caches.satellitePods(satellite);
  if (!pod || others.length > 0) return undefined;
  if (result.retired) return { pod, revision: "outdated" };
  const daemonSet = daemonSetOf(caches, result);
  return { pod, revision: daemonSet ? podRevision(pod, daemonSet) : "unknown" };
}

/** The one that is wanted for the satellite, not one that is retired. */
export function daemonSetOf(caches: Caches, result: SatelliteResult | undefined): Stored<DaemonSet> | undefined {
  return caches.daemonSets.get(result?.workloads[0]?.name ?? "");
}

/** The node of a satellite's pod. One that is not scheduled yet is found through its DaemonSet's owner. */
export function satelliteNodeOf(caches: Caches, { metadata, spec }: Stored<Pod>): string | undefined {
  if (!metadata.labels?.[LABEL.satellite]) return undefined;
  return (
    spec?.nodeName ??
    caches.daemonSets.get(metadata.ownerReferences?.[0]?.name ?? "")?.metadata.ownerReferences?.[0]?.name
  );
}
