/** What a review has to know of the other nodes. It is the same for all, so simultaneous reviews share one read. */
import { apiVersion } from "../../../api/fields.ts";
import type { LinstorSatellite } from "../../../api/satellite.ts";
import { stoppingNodes } from "../../../decide/removal/progress.ts";
import type { KubeClient } from "../../../kube/client.ts";
import { clusterScoped, kinds, type Stored } from "../../../kube/resources.ts";
import { guardName } from "../../../render/drain-guard.ts";

export type Fleet = {
  satellites: Stored<LinstorSatellite>[];
  /** Cordoned nodes whose guard is gone, whether or not anyone asked, and those whose satellite a removal may stop. */
  down: string[];
};

export async function readFleet(client: KubeClient, namespace: string, signal: AbortSignal): Promise<Fleet> {
  const [satellites, cordoned] = await Promise.all([
    client.list(clusterScoped<LinstorSatellite>(apiVersion, "LinstorSatellite"), {}, { signal }),
    client.list(kinds.Node, { fieldSelector: "spec.unschedulable=true" }, { signal }),
  ]);
  const ifUnguarded = async (name: string): Promise<string[]> => {
    const guard = await client.get(kinds.Pod, { name: guardName(name), namespace }, { signal });
    return guard && !guard.metadata.deletionTimestamp ? [] : [name];
  };
  const unguarded = await Promise.all(cordoned.map(({ metadata }) => ifUnguarded(metadata.name)));
  return { satellites, down: [...unguarded.flat(), ...stoppingNodes(satellites)] };
}
