import { Gauge } from "prom-client";
import { hasStatus } from "../../kube/errors.ts";
import { Informer } from "../../kube/informer.ts";
import { kinds, type Resource } from "../../kube/resources.ts";
import { WEBHOOK_SECRET } from "../../render/names.ts";
import { backoffMs, sleep } from "../../runtime/clock.ts";
import { messageOf } from "../../runtime/errors.ts";
import { readValidity } from "../../runtime/pem.ts";
import { isValid } from "./certificate.ts";
import type { AdmissionOptions } from "./options.ts";
import { CONFIGURATIONS, WebhookReconciler } from "./reconciler.ts";
import { startServer } from "./server.ts";
import { hostOf } from "./webhooks.ts";

export type Admission = {
  port: number;
  /** Why this replica cannot take requests; empty if it can. For `/readyz`. */
  problems(): string[];
  /** Resolves once it can, or when it stops before that. */
  ready: Promise<void>;
  /** Resolves when everything has stopped, after `signal` aborts. It never rejects. */
  done: Promise<void>;
};

/** Timers stand still while a machine is suspended, and the date can be corrected, so long waits are cut up. */
const LONGEST_WAIT_MS = 3_600_000;
/** More passes with writes than this, each soon after the last, mean that someone keeps undoing them. */
const WRITE_CONFLICT = { passes: 10, gapMs: 60_000 };

/**
 * A Service sends requests to a stopping pod for a moment. A drain stops a
 * replica at the very time that it asks about its node.
 */
export const LINGER_MS = 3_000;

/** Starts the webhook, on any replica. Rejects only if `url` is malformed or the address cannot be bound. */
export async function startAdmission(options: AdmissionOptions): Promise<Admission> {
  const { client, namespace, log, registry, clock, signal } = options;
  hostOf(options);
  const server = await startServer(options, (): string[] => reconciler.tokens());
  const expiry = new Gauge({
    name: "zea_admission_certificate_expiry_timestamp_seconds",
    help: "When the certificate that this replica serves expires.",
    registers: [registry],
  });
  let markReady = (): void => {};
  const ready = new Promise<void>((resolve) => (markReady = resolve));
  const reconciler = new WebhookReconciler(options, (pair) => {
    server.present(pair);
    const { notAfter } = readValidity(pair.cert);
    expiry.set(notAfter.getTime() / 1000);
    log.info({ port: server.port, expires: notAfter }, "serving the webhook");
    markReady();
  });

  let changed = new AbortController();
  let failure: string | undefined;
  const follow = (resource: Resource<unknown>, name: string): Promise<void> => {
    const informer = new Informer(client, resource, { namespace, fieldSelector: `metadata.name=${name}`, log, clock });
    informer.onChange(() => changed.abort());
    // An object that was deleted between the first pass and the first list causes no event.
    const listed = informer.synced.then(() => changed.abort());
    return informer.run(signal).then(() => listed);
  };

  async function reconcileLoop(): Promise<void> {
    let failures = 0;
    let streak = 0;
    let lastWriteAt = Number.NEGATIVE_INFINITY;
    while (!signal.aborted) {
      changed = new AbortController();
      const writesBefore = reconciler.writes;
      let waitMs: number;
      try {
        waitMs = await reconciler.reconcile();
        failures = 0;
        failure = undefined;
      } catch (error) {
        if (signal.aborted) return;
        const routine = hasStatus(error, 409) || failure === messageOf(error);
        failure = messageOf(error);
        if (!routine) log.warn({ error: failure }, "cannot set up the webhook; trying again");
        waitMs = backoffMs(++failures, 100, 10_000);
      }
      if (reconciler.writes > writesBefore) {
        streak = clock.now() - lastWriteAt < WRITE_CONFLICT.gapMs ? streak + 1 : 1;
        lastWriteAt = clock.now();
        if (streak === WRITE_CONFLICT.passes)
          log.warn("something keeps changing the webhook's configuration or Secret");
        if (streak >= WRITE_CONFLICT.passes)
          await sleep(clock, backoffMs(streak - WRITE_CONFLICT.passes, 250, 30_000), signal);
      }
      await sleep(clock, Math.min(waitMs, LONGEST_WAIT_MS), changed.signal);
    }
  }

  signal.addEventListener("abort", () => changed.abort(), { once: true });
  const running = [
    follow(kinds.Secret, WEBHOOK_SECRET),
    ...CONFIGURATIONS.map(({ resource, name }) => follow(resource, name)),
  ];
  return {
    port: server.port,
    ready,
    done: Promise.all([...running, reconcileLoop()])
      .then(options.beforeClosing)
      .then(() => (options.url ? undefined : sleep(clock, LINGER_MS)))
      .then(() => server.close())
      .then(markReady),
    problems() {
      if (reconciler.serving && isValid(reconciler.serving, clock.date())) return [];
      return [`the webhook has no valid, trusted certificate yet${failure ? `: ${failure}` : ""}`];
    },
  };
}
