import { isDeepStrictEqual } from "node:util";
import pLimit from "p-limit";
import type { LocalNames } from "../../api/local-names.ts";
import { identityService } from "../../csi/identity.ts";
import { listen } from "../../csi/server.ts";
import type { KubeAccess } from "../../kube/access.ts";
import { KubeClient } from "../../kube/client.ts";
import { EventRecorder } from "../../kube/events.ts";
import { Informer } from "../../kube/informer.ts";
import { Election, type LeaseTiming, type Term } from "../../kube/leader.ts";
import { kinds } from "../../kube/resources.ts";
import { systemClock as clock } from "../../runtime/clock.ts";
import { type BindAddress, probe, scrape, serve } from "../../runtime/endpoints.ts";
import type { Logger } from "../../runtime/log.ts";
import { secureMetrics } from "../secure-metrics.ts";
import { abandonClaims } from "./abandon.ts";
import type { Context } from "./context.ts";
import { runHousekeeping } from "./housekeeping.ts";
import { runLeaderTasks } from "./leader-tasks.ts";
import { Metrics } from "./metrics.ts";
import { trimClaim, trimPv, volumeNameFor, wantsVolume } from "./objects.ts";
import { reconcileVolumes } from "./reconcile.ts";
import { runRecords } from "./records.ts";
import { controllerService } from "./service.ts";
import type { Minimums } from "./sizing.ts";
import { Sources } from "./sources.ts";
import { TopolvmLeases } from "./topolvm-leases.ts";
import { followUsage } from "./usage.ts";
import { Volumes } from "./volumes.ts";

export type ControllerOptions = {
  access: KubeAccess;
  names: LocalNames;
  /** Where the CSIStorageCapacity objects go. */
  namespace: string;
  identity: string;
  lease: { name: string; namespace: string; timing: LeaseTiming } | undefined;
  minimums: Minimums;
  nodeCleanup: boolean;
  csiSocket: string | undefined;
  health: BindAddress | undefined;
  metrics: BindAddress | undefined;
  secureMetrics: boolean;
};

/** A thousand workers that all ask at once overflow the API server's queues, and it answers 429. */
const REQUESTS_AT_ONCE = 64;

type Cache = { resource: { kind: string }; problem: string | undefined };

const problemsOf = (caches: Cache[]): string[] =>
  caches.flatMap(({ resource, problem }) => (problem ? [`${resource.kind}: ${problem}`] : []));

/** Runs the controller of local volumes until `signal` aborts. */
export async function runLocalController(options: ControllerOptions, log: Logger, signal: AbortSignal): Promise<void> {
  const { names, identity, lease, minimums, nodeCleanup, namespace } = options;
  const metrics = new Metrics();
  metrics.nodeCleanup.set(Number(nodeCleanup));
  const client = new KubeClient(options.access, {
    onResponse: (method, code) => metrics.requests.inc({ method, code }),
  });
  const volumes = new Volumes({ client, names, log, nodeCleanup });
  const ownLease = lease ? `${lease.namespace}/${lease.name}` : "";
  const topolvm = new TopolvmLeases({ client, driver: names.driver, ownLease, log, clock });
  let leaderCaches: Cache[] = [];
  const obstacles = (): string[] =>
    problemsOf([volumes.objects, volumes.nodes, volumes.capacity.pods, ...topolvm.informers]).concat(
      topolvm.obstacle ?? [],
    );

  async function lead(term: Term): Promise<void> {
    const guarded = client.guarded(term.assertLeading);
    const context: Context = {
      // Events, capacities and the Lease go past this queue, so that a burst of claims does not hold them up.
      client: client.guarded(term.assertLeading, pLimit(REQUESTS_AT_ONCE)),
      names,
      volumes,
      claims: new Informer(client, kinds.PersistentVolumeClaim, {
        log,
        trim: trimClaim,
        index: (claim) => (wantsVolume(claim) ? volumeNameFor(claim.metadata.uid) : undefined),
      }),
      pvs: new Informer(client, kinds.PersistentVolume, {
        log,
        trim: (pv) => trimPv(pv, names.driver),
        index: ({ spec }) => spec?.csi?.volumeHandle,
      }),
      storageClasses: new Informer(client, kinds.StorageClass, { log }),
      minimums,
      events: new EventRecorder({ client: guarded, controller: names.driver, instance: identity, log }),
      metrics,
      log,
      clock,
    };
    const { claims, pvs, storageClasses } = context;
    const caches = [claims, pvs, storageClasses];
    leaderCaches = caches;
    metrics.leader.set(1);
    const work = caches.map((cache) => cache.run(term.signal));
    await Promise.all(caches.map(({ synced }) => synced));
    if (!term.signal.aborted) {
      const sources = new Sources(context);
      const abandon = (node: string): Promise<void> => abandonClaims(context, node, term.signal);
      work.push(
        reconcileVolumes(context, sources, term.signal),
        runRecords(context, term.signal),
        runHousekeeping(context, sources, term.signal),
        followUsage(context, namespace, term),
        runLeaderTasks({ client: guarded, volumes, storageClasses, namespace, abandon }, term.signal),
      );
    }
    await Promise.all(work);
    metrics.leader.set(0);
    leaderCaches = [];
  }

  const runElection = (turn: AbortSignal): Promise<void> =>
    lease
      ? new Election({ client, identity, log, ...lease }).run(lead, turn)
      : lead({ signal: turn, assertLeading: () => turn.throwIfAborted() });

  const scrapes = { "/metrics": scrape(metrics.registry) };
  // No restart mends a lost API server, so liveness asks only that the process answers.
  const probes = { "/healthz": probe(() => []), "/readyz": probe(() => [...obstacles(), ...problemsOf(leaderCaches)]) };
  const sharesPort = isDeepStrictEqual(options.metrics, options.health);
  const security =
    options.metrics && options.secureMetrics ? await secureMetrics(options.access, log, signal) : undefined;
  if (security && sharesPort) {
    throw new Error("with --secure-metrics-server, --metrics-bind-address needs another port than the health probes'");
  }
  if (options.metrics && !sharesPort) await serve(options.metrics, scrapes, signal, security);
  if (options.health) await serve(options.health, sharesPort ? { ...probes, ...scrapes } : probes, signal);
  const services = [
    identityService(names.driver, () => obstacles().length === 0),
    controllerService({ volumes, minimums, obstacle: () => obstacles()[0] }),
  ];
  const listener = options.csiSocket ? await listen(options.csiSocket, services, log) : undefined;

  await Promise.all([
    volumes.run(signal),
    ...topolvm.informers.map((informer) => informer.run(signal)),
    volumes.synced.then(() => topolvm.whileUnheld(runElection, signal)),
  ]);
  // Do not wait for CSI calls that are waiting for a node. Their LogicalVolumes stay, and the callers retry.
  void listener?.close();
  client.close();
}
