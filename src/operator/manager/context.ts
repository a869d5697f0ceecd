import type { LinstorCluster } from "../../api/cluster.ts";
import type { LinstorSatellite } from "../../api/satellite.ts";
import type { Applier } from "../../kube/applier.ts";
import type { EventRecorder } from "../../kube/events.ts";
import type { Term } from "../../kube/leader.ts";
import type { Stored } from "../../kube/resources.ts";
import type { Clock } from "../../runtime/clock.ts";
import type { Caches } from "./caches.ts";
import type { LinstorView } from "./linstor/view.ts";
import type { Dependencies, OperatorOptions } from "./options.ts";
import type { Settings } from "./settings.ts";

export type Cluster = Stored<LinstorCluster>;
export type Satellite = Stored<LinstorSatellite>;

/** What a `plan` may read. It has no client, so a plan cannot write. */
export type State = {
  options: OperatorOptions;
  caches: Caches;
  applier: Pick<Applier, "cached" | "surplus">;
  linstor: Pick<LinstorView, "reach" | "node" | "nodes" | "pools">;
  settings: Pick<Settings, "current">;
  clock: Clock;
  /** The values of `perTerm`. */
  store: Map<unknown, unknown>;
  dryRun?: boolean;
};

/** What the controllers share for one term of leadership. Its clients refuse to write once the term is over. */
export type Context = State &
  Dependencies & {
    applier: Applier;
    linstor: LinstorView;
    settings: Settings;
    events: EventRecorder;
    term: Term;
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
