import { withMoves } from "../../../decide/disruption/claims.ts";
import { type Layout, layoutOf } from "../../../decide/volumes/replicas.ts";
import { messageOf } from "../../../runtime/errors.ts";
import type { Cluster, Context } from "../../manager/context.ts";

/** The replicas as they are now; undefined if LINSTOR does not say. */
export async function readLayout({ caches, linstor, log, signal }: Context): Promise<Layout | undefined> {
  if (linstor.reach.is !== "up") return undefined;
  try {
    return withMoves(layoutOf(await linstor.client.viewReplicas({ signal })), caches.satellites.list());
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
