/**
 * A drain evicts the operator along with the guard pod, and ends with an error if it finds no replica to ask. So the
 * last replica goes on answering while the drain of its node may still ask.
 */

import { isCordoned } from "../../../decide/nodes/availability.ts";
import { isReady } from "../../../decide/pods.ts";
import { kinds } from "../../../kube/resources.ts";
import { guardName } from "../../../render/drain-guard.ts";
import { LABEL, OPERATOR_ACCOUNT } from "../../../render/names.ts";
import { sleep } from "../../../runtime/clock.ts";
import type { Dependencies } from "../../manager/options.ts";

/** With the webhook's own seconds for stopping, this fits into a pod's default 30. */
const LONGEST_MS = 22_000;

export async function waitForOwnDrain(dependencies: Dependencies): Promise<void> {
  const { clock } = dependencies;
  const end = clock.now() + LONGEST_MS;
  while (clock.now() < end && (await isNeeded(dependencies).catch(() => false))) await sleep(clock, 500);
}

async function isNeeded({ client, options: { namespace } }: Dependencies): Promise<boolean> {
  const call = { signal: AbortSignal.timeout(2_000), noRetry: true };
  const labelSelector = `${LABEL.component}=${OPERATOR_ACCOUNT}`;
  const replicas = await client.list(kinds.Pod, { namespace, labelSelector }, call);
  if (replicas.some((pod) => isReady(pod) && !pod.metadata.deletionTimestamp)) return false;
  for (const name of replicas.flatMap(({ spec }) => spec?.nodeName ?? [])) {
    const node = await client.get(kinds.Node, { name }, call);
    if (node && isCordoned(node) && (await client.get(kinds.Pod, { name: guardName(name), namespace }, call)))
      return true;
  }
  return false;
}
