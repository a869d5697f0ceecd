import type { KubeClient, Scope } from "../../kube/client.ts";
import type { Pod } from "../../kube/model/types.generated.ts";
import { kinds, type Stored } from "../../kube/resources.ts";

/** The pods in a scope, each with a claim that it mounts. Pods are listed when needed, and never watched. */
export async function* claimUsers(
  client: KubeClient,
  scope: Scope,
  signal: AbortSignal,
): AsyncGenerator<{ pod: Stored<Pod>; claim: string }> {
  for await (const { items } of client.pages(kinds.Pod, scope, { signal })) {
    for (const pod of items) {
      for (const { name, ephemeral, persistentVolumeClaim } of pod.spec?.volumes ?? []) {
        const claim = ephemeral ? `${pod.metadata.name}-${name}` : persistentVolumeClaim?.claimName;
        if (claim) yield { pod, claim };
      }
    }
  }
}
