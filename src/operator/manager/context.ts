import type { Applier } from "../../kube/applier.ts";
import type { KubeClient } from "../../kube/client.ts";
import type { EventRecorder } from "../../kube/events.ts";
import type { Clock } from "../../runtime/clock.ts";
import type { Logger } from "../../runtime/log.ts";
import type { Caches } from "./caches.ts";
import type { LinstorView } from "./linstor/view.ts";
import type { Metrics } from "./metrics.ts";
import type { OperatorOptions } from "./options.ts";
import type { Settings } from "./settings.ts";

/** What the process has before it becomes the leader. */
export type Dependencies = {
  options: OperatorOptions;
  client: KubeClient;
  metrics: Metrics;
  log: Logger;
  clock: Clock;
};

/** What a `plan` may read. It has no client, so a plan cannot write. */
export type State = {
  options: OperatorOptions;
  caches: Caches;
  applier: Pick<Applier, "cached" | "surplus">;
  linstor: Pick<LinstorView, "reach" | "node" | "nodes">;
  settings: Pick<Settings, "current">;
  clock: Clock;
  /** The values of `perTerm`. */
  store: Map<unknown, unknown>;
  dryRun?: boolean;
};

/** What the controllers share for one term of leadership. Its clients refuse to write once the term is over. */
export type Context = Omit<State, "applier" | "linstor" | "settings"> &
  Dependencies & {
    applier: Applier;
    linstor: LinstorView;
    settings: Settings;
    events: EventRecorder;
    signal: AbortSignal;
  };

/**
 * Declares a value that is made on first use and kept for one term, or one dry run. A controller declares what others
 * may read in its `results.ts`, and only that controller writes it.
 */
export function perTerm<T, C extends Pick<State, "store"> = Pick<State, "store">>(
  create: (context: C) => T,
): (context: C) => T {
  return (context) => {
    if (!context.store.has(create)) context.store.set(create, create(context));
    return context.store.get(create) as T;
  };
}
