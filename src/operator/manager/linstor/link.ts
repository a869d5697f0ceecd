import { isDeepStrictEqual } from "node:util";
import type { Locator, Target } from "../../../cluster/linstor/locator.ts";
import { LinstorClient } from "../../../linstor/client.ts";
import type { Metrics } from "../metrics.ts";
import type { OperatorOptions } from "../options.ts";

// Enough for every worker that talks to LINSTOR and for the polls, so that hung writes never starve a read.
const MAX_SOCKETS = 128;

/** The one LINSTOR client, replaced when its address or its certificate changes. */
export class Link {
  readonly locator: Locator;
  readonly #options: OperatorOptions["linstor"];
  readonly #metrics: Metrics;
  #current: { client: LinstorClient; made: unknown } | undefined;

  constructor(locator: Locator, options: OperatorOptions["linstor"], metrics: Metrics) {
    this.locator = locator;
    this.#options = options;
    this.#metrics = metrics;
  }

  get client(): LinstorClient {
    if (!this.#current) throw new Error("there is no LINSTOR controller to talk to");
    return this.#current.client;
  }

  async connect({ urls, tunnel, apiTLS }: Target, signal: AbortSignal): Promise<void> {
    const tls = apiTLS && (await this.locator.credentials(apiTLS, signal));
    const made = { urls, tunnel, tls };
    if (isDeepStrictEqual(made, this.#current?.made)) return;
    this.close();
    const client = new LinstorClient({
      urls,
      tls,
      qps: this.#options.qps,
      timeoutMs: this.#options.timeoutMs,
      maxSockets: MAX_SOCKETS,
      connect: tunnel ? (port) => this.locator.tunnel(port) : undefined,
      onRequest: ({ method, route, status = 0 }) => this.#metrics.linstorRequests.inc({ method, route, code: status }),
    });
    this.#current = { client, made };
  }

  close(): void {
    this.#current?.client.close();
    this.#current = undefined;
  }
}
