/** Which fail-over agent would see a satellite restart. */
import { currentPodLabel, daemonSetGap, runsProgram } from "../../../decide/pods.ts";
import type { PodSpec } from "../../../kube/model/types.generated.ts";
import { COMPONENT } from "../../../render/names.ts";
import { some } from "../../../runtime/model/words.ts";
import type { Caches } from "../../manager/caches.ts";

const NAME = COMPONENT.haController;

function agentIn(spec: PodSpec | undefined): { image: string | undefined; isZeas: boolean } | undefined {
  const container = spec?.containers.find(({ name }) => name === NAME);
  return container && { image: container.image, isZeas: runsProgram(container, "failover") };
}

export function wantedAgent({ daemonSets }: Caches): ReturnType<typeof agentIn> {
  return agentIn(daemonSets.get(NAME)?.spec?.template.spec);
}

/** An agent that is about to be replaced, as after a take-over or an upgrade of Zea, may not know to wait. */
export function agentsGap(caches: Caches): string | undefined {
  const wanted = wantedAgent(caches);
  const daemonSet = caches.daemonSets.get(NAME);
  if (!wanted?.isZeas || !daemonSet || !daemonSetGap(daemonSet)) return undefined;
  const current = Object.entries(currentPodLabel(daemonSet));
  const behind = caches.componentPods(NAME).flatMap(({ metadata, spec }) => {
    // The image alone does not tell, since a webhook may rewrite it in every pod.
    if (current.every(([key, value]) => metadata.labels?.[key] === value)) return [];
    const node = spec?.nodeName ?? "";
    return caches.isNodeUp(node) && agentIn(spec)?.image !== wanted.image ? [node] : [];
  });
  return behind.length > 0 ? `waiting for DaemonSet ${NAME} to replace its pod on ${some(behind.sort())}` : undefined;
}
