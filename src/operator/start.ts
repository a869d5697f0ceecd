import { isDeepStrictEqual } from "node:util";
import { KubeClient } from "../kube/client.ts";
import { Election, type Term } from "../kube/leader.ts";
import { OPERATOR_LEASE } from "../render/names.ts";
import { systemClock } from "../runtime/clock.ts";
import { probe, scrape, serve } from "../runtime/endpoints.ts";
import type { Logger } from "../runtime/log.ts";
import type { Admission } from "./admission/start.ts";
import { evictionJudge, waitForOwnDrain } from "./controllers/drain/eviction.ts";
import { Predecessor } from "./controllers/takeover/predecessor.ts";
import { Caches } from "./manager/caches.ts";
import { Metrics } from "./manager/metrics.ts";
import type { OperatorOptions } from "./manager/options.ts";
import { runTerm } from "./term.ts";

/** Runs the operator until `signal` aborts. */
export async function runOperator(options: OperatorOptions, log: Logger, signal: AbortSignal): Promise<void> {
  const { namespace, identity, lease, webhook } = options;
  const clock = systemClock;
  const metrics = new Metrics();
  const client = new KubeClient(options.access, {
    onResponse: (method, code) => metrics.kubeRequests.inc({ method, code }),
  });

  let admission: Admission | undefined;
  let caches: Caches | undefined;
  let hasWorked = false;
  const dependencies = { options, client, metrics, log, clock };
  const predecessor = new Predecessor(dependencies);
  const unready = (): string[] => [
    // Once it has worked there are guard pods, whose evictions its webhook has to go on judging.
    ...(hasWorked ? [] : (predecessor.obstacles ?? [`Pod: ${predecessor.problem}`])),
    ...(admission?.problems() ?? []),
    ...(caches?.all.flatMap(({ resource, problem }) => (problem ? [`${resource.kind}: ${problem}`] : [])) ?? []),
  ];
  const lead = (term: Term): Promise<void> => predecessor.share(term, operate);
  const operate = async (term: Term): Promise<void> => {
    hasWorked = true;
    caches = new Caches(client, options, log);
    metrics.leader.set(1);
    await runTerm(dependencies, caches, term);
    for (const gauge of [metrics.leader, metrics.linstorUp, metrics.ready]) gauge.set(0);
    metrics.rolloutPhase.reset();
    metrics.queues.clear();
    caches = undefined;
  };

  // A restart does not bring back the API server or LINSTOR, so liveness only checks that the process answers.
  const probes = { "/healthz": probe(() => []), "/readyz": probe(unready) };
  const scrapes = { "/metrics": scrape(metrics.registry) };
  const working = lease
    ? (): Promise<void> =>
        new Election({ client, name: OPERATOR_LEASE, namespace, identity, log, timing: lease }).run(lead, signal)
    : (): Promise<void> => lead({ signal, assertLeading: () => signal.throwIfAborted() });

  if (options.metrics && !isDeepStrictEqual(options.metrics, options.health))
    await serve(options.metrics, scrapes, signal);
  if (webhook) {
    // Loaded late, since its certificate library costs memory that `--no-webhook` need not pay.
    const { startAdmission } = await import("./admission/start.ts");
    const beforeClosing = (): Promise<void> => waitForOwnDrain(dependencies);
    const hooks = { beforeClosing, judgeEviction: evictionJudge(dependencies) };
    admission = await startAdmission({
      ...webhook,
      ...dependencies,
      ...hooks,
      namespace,
      registry: metrics.registry,
      signal,
    });
  }
  const work = Promise.all([predecessor.run(signal), predecessor.gone(signal).then(working)]);
  // A stopping pod that stays ready still gets the Service's requests, as long as there is no other.
  const stopped = new AbortController();
  if (options.health) await serve(options.health, { ...probes, ...scrapes }, stopped.signal);
  await Promise.all([work, admission?.done]).finally(() => stopped.abort());
  client.close();
}
