import { Applier } from "../kube/applier.ts";
import { EventRecorder } from "../kube/events.ts";
import type { Term } from "../kube/leader.ts";
import { FIELD_MANAGER } from "../render/names.ts";
import { backoffMs, sleep } from "../runtime/clock.ts";
import { messageOf } from "../runtime/errors.ts";
import * as controllers from "./controllers/index.ts";
import type { Caches } from "./manager/caches.ts";
import type { Context } from "./manager/context.ts";
import { Link } from "./manager/linstor/link.ts";
import { LinstorView } from "./manager/linstor/view.ts";
import { Manager } from "./manager/manager.ts";
import type { Dependencies } from "./manager/options.ts";
import { Settings } from "./manager/settings.ts";

/** Runs the controllers until the term of leadership ends. */
export async function runTerm(dependencies: Dependencies, caches: Caches, term: Term): Promise<void> {
  const { options, log, clock } = dependencies;
  const { signal } = term;
  const client = dependencies.client.guarded(term.assertLeading);
  const link = new Link({ ...dependencies, client }, caches);
  const context: Context = {
    ...dependencies,
    client,
    caches,
    term,
    signal,
    applier: new Applier({ client, manager: FIELD_MANAGER, caches: caches.owned, log, signal }),
    events: new EventRecorder({ client, controller: FIELD_MANAGER, instance: options.identity, log, clock }),
    linstor: new LinstorView({ ...dependencies, link, term }),
    settings: new Settings(options),
    store: new Map(),
  };

  const watches = caches.all.map((cache) => cache.run(signal));
  // With a cache half filled, a controller would delete what only seems to be unwanted.
  await Promise.all([discover(context), ...caches.all.map((cache) => cache.synced)]);
  const manager = new Manager(context);
  for (const { setup } of Object.values(controllers)) if (!signal.aborted) await setup(manager);
  if (!signal.aborted) {
    log.info({ namespace: options.namespace }, "reconciling");
    await Promise.all([manager.run(), keepDiscovering(context)]);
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
