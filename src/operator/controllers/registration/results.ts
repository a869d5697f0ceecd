import type { Pod } from "../../../kube/model/types.generated.ts";
import type { Stored } from "../../../kube/resources.ts";
import { perTerm, type State } from "../../manager/context.ts";

/** By node, the UID of the satellite's pod that LINSTOR has been seen connected to. */
export const connectedPods = perTerm(() => new Map<string, string>());

export function connectedPodOn(state: State, node: string): Stored<Pod> | undefined {
  const satellite = state.caches.satellites.get(node);
  return (
    satellite &&
    state.caches.satellitePods(satellite).find(({ metadata }) => metadata.uid === connectedPods(state).get(node))
  );
}
