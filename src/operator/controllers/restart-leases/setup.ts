import type { Pod } from "../../../kube/model/types.generated.ts";
import type { Next } from "../../../kube/queue.ts";
import type { Stored } from "../../../kube/resources.ts";
import { LABEL } from "../../../render/names.ts";
import { ALL, type Manager } from "../../manager/manager.ts";
import { restartLeases } from "./leases.ts";
import { isComingBack } from "./plan.ts";

/** Keeps a Lease for each node whose satellite is restarting, so that the fail-over agents wait for it. */
export function setup(manager: Manager): void {
  const { caches } = manager.context;
  const leases = restartLeases(manager.context);
  // Unless the rollout has ended the pod, this comes late, but seconds before an agent acts.
  const reconcile = async (node: string): Promise<Next> => {
    if (caches.isNodeUp(node) && isComingBack(manager.context, node)) await leases.announce(node, false);
    return "onChange";
  };
  const stopped = manager.addController({ name: "stopped-satellites", concurrency: 16, reconcile });
  const rejoined = manager.addController({ name: "rejoined-satellites", reconcile: () => leases.withdraw() });

  const onStopping = ({ metadata, spec }: Stored<Pod>): void => {
    if (metadata.labels?.[LABEL.satellite] && spec?.nodeName && !spec.hostNetwork) stopped.add(spec.nodeName);
  };
  caches.pods.onChange((current, previous) => {
    const stays = current?.metadata.uid === previous?.metadata.uid && !current?.metadata.deletionTimestamp;
    if (previous && !previous.metadata.deletionTimestamp && !stays) onStopping(previous);
  });
  for (const pod of caches.pods.list()) if (pod.metadata.deletionTimestamp) onStopping(pod);

  leases.added.add(() => manager.soon(rejoined));
  rejoined.add(ALL);
}
