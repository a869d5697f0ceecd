import { isDeepStrictEqual } from "node:util";
import { Locator, type Lookup } from "../../../cluster/linstor/locator.ts";
import { LinstorClient } from "../../../linstor/client.ts";
import type { Dependencies } from "../options.ts";

// Enough for every worker that talks to LINSTOR and for the polls, so that hung writes never starve a read.
const MAX_SOCKETS = 128;

/** The one LINSTOR client, replaced when its address or its certificate changes. */
export class Link {
  readonly locator: Locator;
  readonly #dependencies: Dependencies;
  #current: { client: LinstorClient; made: unknown } | undefined;

  constructor(dependencies: Dependencies, lookup: Lookup) {
    this.locator = new Locator(dependencies.client, lookup, dependencies.options);
    this.#dependencies = dependencies;
  }

  get client(): LinstorClient {
    if (!this.#current) throw new Error("there is no LINSTOR controller to talk to");
    return this.#current.client;
  }

  async connect(signal: AbortSignal, target = this.locator.target()): Promise<this> {
    if (typeof target === "string") throw new Error(target);
    const { options, metrics } = this.#dependencies;
    const { urls, tunnel, apiTLS } = target;
    const tls = apiTLS && (await this.locator.credentials(apiTLS, signal));
    const made = { urls, tunnel, tls };
    if (isDeepStrictEqual(made, this.#current?.made)) return this;
    this.close();
    const client = new LinstorClient({
      ...options.linstor,
      urls,
      tls,
      maxSockets: MAX_SOCKETS,
      connect: tunnel ? (port) => this.locator.tunnel(port) : undefined,
      onRequest: ({ method, route, status = 0 }) => metrics.linstorRequests.inc({ method, route, code: status }),
    });
    this.#current = { client, made };
    return this;
  }

  close(): void {
    this.#current?.client.close();
    this.#current = undefined;
  }
}
