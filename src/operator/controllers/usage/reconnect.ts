import { isOnline } from "../../../decide/nodes/availability.ts";
import type { LinstorResource } from "../../../linstor/model/objects.ts";
import { messageOf } from "../../../runtime/errors.ts";
import { groupBy } from "../../../runtime/model/group.ts";
import type { Context } from "../../manager/context.ts";

/** Longer than a satellite takes to bring a replica up, and shorter than the time between two counts of the volumes. */
const PATIENCE_MS = 50_000;

/** After a partition, LINSTOR can show a satellite as online and yet hear nothing of a replica. Drains and deletions then hang. */
function isUnreported({ state, flags, layer_object }: LinstorResource): boolean {
  return !state && layer_object?.drbd !== undefined && !flags.includes("INACTIVE");
}

/** DRBD gives a connection up for good after a split brain, but also after some races in its handshake. */
export function isStandAlone({ layer_object }: LinstorResource): boolean {
  return Object.values(layer_object?.drbd?.connections ?? {}).some(({ message }) => message === "StandAlone");
}

/**
 * A reconnected satellite reports all its replicas anew, and has DRBD dial its peers again. That discards no data: a
 * split brain stays apart. But it cuts off a backup that is being shipped, so it is tried only once for each fault.
 */
export class SatelliteReconnector {
  readonly #context: Context;
  /** By node and volume, when to reconnect for it. `Infinity` once that has been done. */
  #dueAt = new Map<string, number>();

  constructor(context: Context) {
    this.#context = context;
  }

  async reconnect(resources: LinstorResource[]): Promise<void> {
    const { caches, linstor, clock, log, signal } = this.#context;
    const before = this.#dueAt;
    this.#dueAt = new Map();
    const stuck = resources.filter((replica) => isUnreported(replica) || isStandAlone(replica));
    for (const [node, replicas] of groupBy(stuck, ({ node_name }) => node_name.toLowerCase())) {
      if (!caches.satellites.get(node) || !isOnline(linstor.node(node)?.node)) continue;
      const keys = replicas.map(({ name }) => `${node} ${name}`);
      const isDue = keys.some((key) => (before.get(key) ?? Infinity) <= clock.now());
      for (const key of keys) this.#dueAt.set(key, isDue ? Infinity : (before.get(key) ?? clock.now() + PATIENCE_MS));
      if (!isDue) continue;
      log.warn({ node, volumes: replicas.length }, "reconnecting a satellite with unreported or StandAlone replicas");
      await linstor.client
        .reconnectNode(node, { signal })
        .catch((error: unknown) => log.warn({ node, error: messageOf(error) }, "cannot reconnect the satellite"));
    }
  }
}
