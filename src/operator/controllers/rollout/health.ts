import { withMoves } from "../../../decide/disruption/claims.ts";
import { byNode, type Layout, volumesOf } from "../../../decide/volumes/replicas.ts";
import { messageOf } from "../../../runtime/errors.ts";
import { inSlices } from "../../../runtime/slices.ts";
import type { Cluster, Context } from "../../manager/context.ts";
import { replicasAround } from "../drain/volumes.ts";

/** A node's volumes have their other replicas elsewhere, so beyond this share of the nodes it is cheaper to read all. */
const FEW_NODES = 0.2;

/** The replicas as they are now; undefined if LINSTOR does not say. With `nodes`, it may be complete only for those. */
export async function readLayout(
  { caches, linstor, log, signal }: Context,
  nodes?: string[],
): Promise<Layout | undefined> {
  if (linstor.reach.is !== "up") return undefined;
  try {
    const resources =
      nodes && nodes.length <= FEW_NODES * caches.satellites.size
        ? await replicasAround(linstor.client, nodes, { signal })
        : await linstor.client.viewReplicas({ signal });
    return withMoves(byNode(await inSlices(volumesOf(resources))), caches.satellites.list());
  } catch (error) {
    signal.throwIfAborted();
    log.debug({ error: messageOf(error) }, "cannot read the replicas");
    return undefined;
  }
}

export function withoutIgnored(layout: Layout, { spec }: Cluster): Layout {
  const ignored = new Set(spec?.rollout?.ignoreVolumes);
  return new Map([...layout].map(([node, volumes]) => [node, volumes.filter(({ name }) => !ignored.has(name))]));
}
