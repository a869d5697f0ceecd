import { isOnline } from "../../../decide/nodes/availability.ts";
import type { LinstorResource } from "../../../linstor/model/objects.ts";
import { messageOf } from "../../../runtime/errors.ts";
import { groupBy } from "../../../runtime/model/group.ts";
import type { Context } from "../../manager/context.ts";

/** Longer than a satellite takes to bring a replica up, and shorter than the time between two counts of the volumes. */
const PATIENCE_MS = 50_000;

/**
 * After a partition, LINSTOR can show a satellite as online and yet hear nothing of its replicas. Drains then wait for
 * ever, and deletions hang. Reconnecting mends that and leaves DRBD alone, but it cuts off a backup that is being
 * shipped, so it is tried only once for each silence.
 */
export class SilentSatellites {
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
    const unheard = resources.filter(
      ({ state, flags, layer_object }) => !state && layer_object?.drbd && !flags.includes("INACTIVE"),
    );
    for (const [node, replicas] of groupBy(unheard, ({ node_name }) => node_name.toLowerCase())) {
      if (!caches.satellites.get(node) || !isOnline(linstor.node(node)?.node)) continue;
      const keys = replicas.map(({ name }) => `${node} ${name}`);
      const isDue = keys.some((key) => (before.get(key) ?? Infinity) <= clock.now());
      for (const key of keys) this.#dueAt.set(key, isDue ? Infinity : (before.get(key) ?? clock.now() + PATIENCE_MS));
      if (!isDue) continue;
      log.warn({ node, volumes: replicas.length }, "reconnecting a satellite that says nothing of its replicas");
      await linstor.client
        .reconnectNode(node, { signal })
        .catch((error: unknown) => log.warn({ node, error: messageOf(error) }, "cannot reconnect the satellite"));
    }
  }
}
