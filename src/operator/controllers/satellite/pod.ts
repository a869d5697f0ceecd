import type { LinstorSatellite } from "../../../api/satellite.ts";
import { podRevision } from "../../../decide/pods.ts";
import type { DaemonSet, Pod } from "../../../kube/model/types.generated.ts";
import type { Stored } from "../../../kube/resources.ts";
import type { Context } from "../../manager/context.ts";
import type { SatelliteReport } from "../../reports.ts";

export type SatellitePod = { pod: Stored<Pod>; revision: ReturnType<typeof podRevision> };

/** The satellite's pod, unless it has none or, for a moment, two. */
export function satellitePod(
  { caches }: Context,
  satellite: Stored<LinstorSatellite>,
  report: SatelliteReport,
): SatellitePod | undefined {
  const [pod, ...others] = caches.satellitePods(satellite);
  if (!pod || others.length > 0) return undefined;
  if (report.retired) return { pod, revision: "outdated" };
  const daemonSet = daemonSetOf(caches, report);
  return { pod, revision: daemonSet ? podRevision(pod, daemonSet) : "unknown" };
}

/** The one that is wanted for the satellite, not one that is retired. */
export function daemonSetOf(
  caches: Context["caches"],
  report: SatelliteReport | undefined,
): Stored<DaemonSet> | undefined {
  return caches.daemonSets.get(report?.workloads[0]?.name ?? "");
}
