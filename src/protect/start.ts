import { collectDefaultMetrics, Gauge, Registry } from "prom-client";
import { Connection } from "../cluster/connection.ts";
import type { KubeAccess } from "../kube/access.ts";
import { KubeClient } from "../kube/client.ts";
import { EventRecorder } from "../kube/events.ts";
import { Informer } from "../kube/informer.ts";
import { Election, type Term } from "../kube/leader.ts";
import { PROTECT_CONTROLLER } from "../render/names.ts";
import { systemClock as clock } from "../runtime/clock.ts";
import { type BindAddress, probe, scrape, serve } from "../runtime/endpoints.ts";
import type { Logger } from "../runtime/log.ts";
import { type Context, type Follow, followCaches } from "./context.ts";
import { CONTROLLERS } from "./controllers.ts";

export type ProtectOptions = {
  access: KubeAccess;
  inCluster: boolean;
  namespace: string;
  identity: string;
  linstorUrl: string | undefined;
  image: string | undefined;
  pullSecrets: string[];
  leaderElect: boolean;
  createSnapshotClasses: boolean;
  /** Serves the probes and the metrics. */
  health: BindAddress | undefined;
};

/** Runs the controllers that look after the volumes' data, until `signal` aborts. */
export async function runProtectController(options: ProtectOptions, log: Logger, signal: AbortSignal): Promise<void> {
  const { namespace, identity, createSnapshotClasses, image, pullSecrets } = options;
  const client = new KubeClient(options.access);
  const connection = new Connection(client, options);
  const [lasting, registry] = [new Registry(), new Registry()];
  collectDefaultMetrics({ register: lasting, eventLoopMonitoringPrecision: 1_000 });
  const help = "1 while this replica does the work.";
  const leader = new Gauge({ name: "zea_protect_controller_leader", help, registers: [lasting] });
  let caches: Pick<Informer<unknown>, "resource" | "problem" | "synced">[] = [];

  async function lead(term: Term): Promise<void> {
    const guarded = client.guarded(term.assertLeading);
    const follow: Follow = (resource, settings) => {
      const informer = new Informer(client, resource, { ...settings, log });
      caches.push(informer);
      void informer.run(term.signal);
      return informer;
    };
    const context: Context = {
      ...followCaches(follow),
      client: guarded,
      namespace,
      image,
      pullSecrets,
      linstor: (use) => connection.linstor(use, term.signal),
      follow,
      events: new EventRecorder({ client: guarded, controller: PROTECT_CONTROLLER, instance: identity, log }),
      registry,
      createSnapshotClasses,
      log,
      clock,
      signal: term.signal,
    };
    await Promise.all(caches.map(({ synced }) => synced));
    if (!term.signal.aborted) {
      log.info("reconciling");
      leader.set(1);
      await Promise.all(CONTROLLERS.map((run) => run(context)));
    }
    leader.set(0);
    registry.clear();
    caches = [];
  }

  const unready = (): string[] =>
    caches.flatMap(({ resource, problem }) => (problem ? `${resource.kind}: ${problem}` : []));
  const routes = {
    "/healthz": probe(() => []),
    "/readyz": probe(unready),
    "/metrics": () => scrape(Registry.merge([lasting, registry]))(),
  };
  if (options.health) await serve(options.health, routes, signal);
  await (options.leaderElect
    ? new Election({ client, name: PROTECT_CONTROLLER, namespace, identity, log }).run(lead, signal)
    : lead({ signal, assertLeading: () => signal.throwIfAborted() }));
  client.close();
}
