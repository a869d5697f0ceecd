import { listLogicalVolumes } from "../../../cluster/logical-volumes.ts";
import { describeLocal, localDataOn } from "../../../decide/volumes/local.ts";
import type { KubeClient } from "../../../kube/client.ts";
import { messageOf } from "../../../runtime/errors.ts";
import { some } from "../../../runtime/model/words.ts";
import type { EvictionAnswer } from "../../admission/review.ts";

/** The approval is already recorded, so this read must end before the review's deadline. */
const TIMEOUT_MS = 1_000;

/** Adds a warning about the node's local volumes to an approval. No wait would help them, so they never hold a drain up. */
export async function withLocalVolumes(
  client: KubeClient,
  node: string,
  answer: EvictionAnswer,
): Promise<EvictionAnswer> {
  if (answer.wait) return answer;
  const remark = await listLogicalVolumes(client, node, AbortSignal.timeout(TIMEOUT_MS)).then(
    (logicals) => {
      const local = localDataOn(node, [], logicals).map(describeLocal);
      return (
        local.length > 0 && `${node} holds the only copy of ${some(local)}; \`zea why node ${node}\` names the claims`
      );
    },
    (error: unknown) => `the local volumes of ${node}, if any, could not be listed: ${messageOf(error)}`,
  );
  return remark ? { warning: [answer.warning, remark].filter(Boolean).join(". ") } : answer;
}
