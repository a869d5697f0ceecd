/** What a review has to know of the other nodes. It is the same for all, so simultaneous reviews share one read. */

import type { LinstorSatellite } from "../../../api/satellite.ts";
import { SATELLITES } from "../../../cluster/kinds.ts";
import { downNodes } from "../../../decide/nodes/availability.ts";
import type { KubeClient } from "../../../kube/client.ts";
import { kinds, type Stored } from "../../../kube/resources.ts";
import { guardName } from "../../../render/drain-guard.ts";

export type Fleet = {
  satellites: Stored<LinstorSatellite>[];
  /** Cordoned nodes whose guard is gone, whether or not anyone asked, and those whose satellite a removal may stop. */
  down: Set<string>;
};

export async function readFleet(client: KubeClient, namespace: string, signal: AbortSignal): Promise<Fleet> {
  const [satellites, cordoned] = await Promise.all([
    client.list(SATELLITES, {}, { signal }),
    client.list(kinds.Node, { fieldSelector: "spec.unschedulable=true" }, { signal }),
  ]);
  const ifUnguarded = async (name: string): Promise<string[]> => {
    const guard = await client.get(kinds.Pod, { name: guardName(name), namespace }, { signal });
    return guard && !guard.metadata.deletionTimestamp ? [] : [name];
  };
  const unguarded = await Promise.all(cordoned.map(({ metadata }) => ifUnguarded(metadata.name)));
  return { satellites, down: downNodes("drain", { cluster: undefined, satellites, drained: unguarded.flat() }) };
}
