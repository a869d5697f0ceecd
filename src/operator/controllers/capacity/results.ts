import type { VolumeUsage } from "../../../cluster/capacity/usage.ts";
import type { ClusterState } from "../../../cluster/state.ts";
import { perTerm } from "../../manager/context.ts";
import { Listeners } from "../../manager/listeners.ts";

/** Gets each reading of all volumes, joined with Kubernetes's objects, and the usage of the replicated ones. */
export const capacityResult = perTerm(() => ({ measured: new Listeners<[ClusterState, VolumeUsage[]]>() }));
