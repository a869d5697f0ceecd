/** Keeps the Secret, the two webhook configurations and the certificate being served in step. */

import { isDeepStrictEqual } from "node:util";
import type { ValidatingWebhookConfiguration } from "../../kube/model/types.generated.ts";
import { kinds, type Stored } from "../../kube/resources.ts";
import {
  FIELD_MANAGER,
  LABEL,
  MUTATING_CONFIGURATION,
  OPERATOR_ACCOUNT,
  WEBHOOK_CONFIGURATION,
  WEBHOOK_SECRET,
} from "../../render/names.ts";
import type { KeyPair } from "../../runtime/x509.ts";
import { installationOwner } from "../manager/requests.ts";
import {
  type Credentials,
  caBundle,
  dueAt,
  fromSecretData,
  isValid,
  tokenOf,
  toSecretData,
  wantedCredentials,
} from "./certificate.ts";
import type { AdmissionOptions } from "./options.ts";
import { hostOf, keepSelectors, mutatingWebhooks, validatingWebhooks } from "./webhooks.ts";

/** In the order of writing: the validating one refuses each eviction that the mutating one has not seen. */
export const CONFIGURATIONS = [
  { resource: kinds.MutatingWebhookConfiguration, name: MUTATING_CONFIGURATION, render: mutatingWebhooks },
  { resource: kinds.ValidatingWebhookConfiguration, name: WEBHOOK_CONFIGURATION, render: validatingWebhooks },
];
type Configuration = (typeof CONFIGURATIONS)[number] & { live: Stored<ValidatingWebhookConfiguration> | undefined };

/** How long every API server is given to learn of a new authority before its certificate is served. */
export const SETTLE_MS = 60_000;

export class WebhookReconciler {
  /** What this replica presents. */
  serving: Credentials | undefined;
  /** How many writes this replica has made. */
  writes = 0;
  readonly #options: AdmissionOptions;
  readonly #present: (pair: KeyPair) => void;
  #stored: Credentials | undefined;
  #published: Credentials | undefined;
  /** Since when both configurations have been as they should be for `#published`. */
  #trustedSince: number | undefined;

  constructor(options: AdmissionOptions, present: (pair: KeyPair) => void) {
    this.#present = present;
    this.#options = options;
  }

  /** The newest token, and for as long as its certificate is still served, the one before. */
  tokens(): string[] {
    return [this.#stored, this.serving].flatMap((credentials) => (credentials ? tokenOf(credentials) : []));
  }

  /** One pass. Returns the milliseconds until the next is due. A 409 means that another replica was quicker. */
  async reconcile(): Promise<number> {
    const { client, clock, signal } = this.#options;
    // All are read from the server, and the Secret last. A replica that holds an outdated Secret then also holds
    // outdated resourceVersions of the configurations, and cannot undo what another has published.
    const configurations = await Promise.all(
      CONFIGURATIONS.map(async (one) => ({
        ...one,
        live: await client.get(one.resource, { name: one.name }, { signal }),
      })),
    );
    const credentials = await this.#ensureSecret();
    this.#stored = credentials;
    for (const configuration of configurations) await this.#publish(configuration, credentials);
    if (this.#published?.cert !== credentials.cert) this.#trustedSince = undefined;
    this.#trustedSince ??= clock.now();
    this.#published = credentials;
    return Math.min(this.#changeOver(credentials), dueAt(credentials) - clock.date().getTime());
  }

  async #ensureSecret(): Promise<Credentials> {
    const { client, namespace, clock, log, signal } = this.#options;
    const name = WEBHOOK_SECRET;
    const secret = await client.get(kinds.Secret, { namespace, name }, { signal });
    const stored = fromSecretData(secret?.data);
    const inUse = [...(this.serving?.authorities.slice(0, 1) ?? []), ...(this.#published?.authorities ?? [])];
    const { credentials, why } = await wantedCredentials(stored, {
      host: hostOf(this.#options),
      now: clock.date(),
      inUse,
    });
    if (why === undefined) return credentials;

    const data = toSecretData(credentials);
    const write = { manager: FIELD_MANAGER, signal };
    const metadata = { name, namespace, labels: { [LABEL.name]: "zea", [LABEL.component]: OPERATOR_ACCOUNT } };
    if (secret) await client.replace({ ...secret, data }, write);
    else await client.create({ apiVersion: "v1", kind: "Secret", metadata, type: "kubernetes.io/tls", data }, write);
    this.writes++;
    log.info({ secret: name, why }, "wrote the webhook's Secret");
    return credentials;
  }

  async #publish({ resource, name, render, live }: Configuration, credentials: Credentials): Promise<void> {
    const { client, log, signal } = this.#options;
    const settings = { ...this.#options, caBundle: caBundle(credentials.authorities), token: tokenOf(credentials) };
    const webhooks = keepSelectors(render(settings), live?.webhooks);
    if (isDeepStrictEqual(webhooks, live?.webhooks)) return;

    const { apiVersion, kind } = resource;
    const owner = live ? undefined : await installationOwner({ client, signal });
    const fresh = { apiVersion, kind, metadata: { name, ownerReferences: owner && [owner] }, webhooks };
    const write = (dryRun: boolean): Promise<ValidatingWebhookConfiguration> => {
      const how = { manager: FIELD_MANAGER, signal, dryRun };
      // An update, as an apply could not take away a `url` or a condition that someone else has put in.
      return live ? client.replace({ ...live, webhooks }, how) : client.apply(fresh, how);
    };
    // An old API server drops the conditions in silence. The webhooks would then refuse everybody's requests.
    if (!(await write(true)).webhooks?.some(({ matchConditions }) => matchConditions))
      throw new Error("the API server ignores the match conditions of webhooks; Zea needs Kubernetes 1.30 or later");
    await write(false);
    this.writes++;
    this.#trustedSince = undefined;
    log.info({ configuration: name }, "wrote the webhook configuration");
  }

  /** Serves `next` once that is safe, or at once if there is nothing to lose. Returns how long is left to wait. */
  #changeOver(next: Credentials): number {
    const { clock } = this.#options;
    const current = this.serving;
    if (current?.cert === next.cert) return Number.POSITIVE_INFINITY;
    const works = current && isValid(current, clock.date()) && next.authorities.includes(current.authorities[0]);
    const waitMs = (this.#trustedSince ?? 0) + SETTLE_MS - clock.now();
    if (works && waitMs > 0) return waitMs;
    this.#present(next);
    this.serving = next;
    return Number.POSITIVE_INFINITY;
  }
}
