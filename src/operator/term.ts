import { Applier } from "../kube/applier.ts";
import type { KubeClient } from "../kube/client.ts";
import { EventRecorder } from "../kube/events.ts";
import type { Term } from "../kube/leader.ts";
import { FIELD_MANAGER } from "../render/names.ts";
import { backoffMs, type Clock, sleep } from "../runtime/clock.ts";
import { messageOf } from "../runtime/errors.ts";
import type { Logger } from "../runtime/log.ts";
import type { Caches } from "./caches.ts";
import type { Context } from "./context.ts";
import { connectDrain } from "./drain/connect.ts";
import { connectHostNetwork } from "./hosts/host-network.ts";
import { Link } from "./linstor/link.ts";
import { Locator } from "./linstor/target.ts";
import { LinstorView } from "./linstor/view.ts";
import type { Metrics } from "./metrics.ts";
import type { OperatorOptions } from "./options.ts";
import { Queues } from "./queues.ts";
import { connectRawBlockPolicy } from "./reconcilers/raw-block.ts";
import { connectRemoval } from "./removal/connect.ts";
import { Reports } from "./reports.ts";
import { Settings } from "./settings.ts";
import { connectTakeOver } from "./takeover/images.ts";
import { recallTakeOver } from "./takeover/record.ts";
import { connectTls } from "./tls/issuer.ts";
import { connectTriggers } from "./triggers.ts";

export type Surroundings = {
  options: OperatorOptions;
  client: KubeClient;
  metrics: Metrics;
  log: Logger;
  clock: Clock;
};

/** Does the operator's work until the term ends. */
export async function runTerm(surroundings: Surroundings, caches: Caches, term: Term): Promise<void> {
  const { options, metrics, log, clock } = surroundings;
  const { signal } = term;
  const client = surroundings.client.guarded(term.assertLeading);
  const link = new Link(new Locator(client, caches, options), options.linstor, metrics);
  const context: Context = {
    ...surroundings,
    client,
    caches,
    signal,
    applier: new Applier({ client, manager: FIELD_MANAGER, caches: caches.owned, log, signal }),
    events: new EventRecorder({ client, controller: FIELD_MANAGER, instance: options.identity, log, clock }),
    linstor: new LinstorView({ link, options, term, clock, log }),
    settings: new Settings(options),
    reports: new Reports(),
  };

  const watches = caches.all.map((cache) => cache.run(signal));
  // Acting on half of the picture would delete what only seems to be unwanted.
  await Promise.all([discover(context), ...caches.all.map((cache) => cache.synced)]);
  const takeOver = await recallTakeOver(context);
  if (!signal.aborted) {
    const queues = new Queues(context);
    if (takeOver) connectTakeOver(context, queues, takeOver);
    connectTriggers(context, queues);
    connectTls(context, queues);
    connectRemoval(context, queues);
    connectHostNetwork(context, queues);
    connectDrain(context, queues);
    connectRawBlockPolicy(context, queues);
    log.info({ namespace: options.namespace }, "reconciling");
    await Promise.all([
      context.linstor.run(),
      keepDiscovering(context),
      ...queues.all.map((queue) => queue.run(signal)),
    ]);
  }
  await Promise.all(watches);
}

async function discover({ settings, client, clock, log, signal }: Context): Promise<void> {
  for (let failures = 1; !signal.aborted; failures++) {
    try {
      return await settings.discover(client, signal);
    } catch (error) {
      log.debug({ error: messageOf(error) }, "cannot discover the API server's kinds");
      await sleep(clock, backoffMs(failures, 250, 5_000), signal);
    }
  }
}

async function keepDiscovering(context: Context): Promise<void> {
  while (!context.signal.aborted) {
    await sleep(context.clock, context.options.resyncMs, context.signal);
    await discover(context);
  }
}
