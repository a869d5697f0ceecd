import { setMaxListeners } from "node:events";
import type { Duplex } from "node:stream";
import { createSecureContext, type SecureContext } from "node:tls";
import { type Clock, sleep, systemClock } from "../runtime/clock.ts";
import { messageOf } from "../runtime/errors.ts";
import { type Answer, Endpoint, type TlsSettings } from "./endpoint.ts";
import { LinstorError } from "./error.ts";
import { RateLimit, Slots } from "./limits.ts";
import { parseControllerUrls } from "./model/urls.ts";

export interface LinstorClientOptions {
  /** One or more controllers, in any form that `LS_CONTROLLERS` allows. The one that last answered is asked first. */
  urls: string | readonly string[];
  tls?: TlsSettings | undefined;
  /** Requests a second; 100 by default, and 0 for no limit. */
  qps?: number | undefined;
  /** The deadline of a call, from when `qps` lets it go; 30 s by default. */
  timeoutMs?: number | undefined;
  /** Requests under way at a time, and so connections; 32 by default. */
  maxSockets?: number | undefined;
  /** Opens a tunnel to be used in place of TCP. TLS runs through it, and is checked against the URL's host. */
  connect?: ((port: number) => Promise<Duplex>) | undefined;
  /** Called after each attempt at a request. */
  onRequest?: ((request: RequestReport) => void) | undefined;
  clock?: Clock | undefined;
}

export interface RequestReport {
  method: string;
  /** The path with placeholders for names, fit for a metric's label. */
  route: string;
  path: string;
  origin: string;
  /** Undefined when no answer came. */
  status: number | undefined;
  durationMs: number;
}

export interface CallOptions {
  /** An aborted call rejects with the signal's reason. */
  signal?: AbortSignal | undefined;
  timeoutMs?: number | undefined;
}

export interface Request {
  method: "GET" | "POST" | "PUT" | "DELETE";
  route: string;
  path: string;
  body?: object | undefined;
  /** Called before each attempt, for the `take` of `Endpoint.exchange`. */
  begin?: () => (text: string) => string;
}

const MAX_DIAL_MS = 5_000;
/** LINSTOR's REST API has no use for these; they come from a proxy whose controller is away. */
const GATEWAY_STATUSES = [502, 503, 504];

/** Gets one request to one of the controllers, within a deadline. */
export class Transport {
  readonly #endpoints: Endpoint[];
  readonly #rate: RateLimit;
  readonly #slots: Slots;
  readonly #timeoutMs: number;
  readonly #onRequest: LinstorClientOptions["onRequest"];
  readonly #clock: Clock;
  readonly #calls = new Set<AbortController>();
  #closed = false;

  constructor(options: LinstorClientOptions) {
    const { urls, tls, qps = 100, timeoutMs = 30_000, maxSockets = 32, connect, clock = systemClock } = options;
    const controllers = parseControllerUrls(urls, tls !== undefined);
    // A controller whose packets vanish must leave time to try the others.
    const dialMs = controllers.length === 1 ? timeoutMs : Math.min(MAX_DIAL_MS, timeoutMs / controllers.length);
    const dialling = { secureContext: tls && secureContextOf(tls), connect, timeoutMs: dialMs, clock };
    this.#endpoints = controllers.map((url) => new Endpoint(url, dialling));
    this.#rate = new RateLimit(qps);
    this.#slots = new Slots(maxSockets);
    this.#timeoutMs = timeoutMs;
    this.#onRequest = options.onRequest;
    this.#clock = clock;
  }

  async send(request: Request, { signal, timeoutMs = this.#timeoutMs }: CallOptions): Promise<Answer> {
    signal?.throwIfAborted();
    if (this.#closed) throw noAnswer(request, false, "the client is closed");
    const call = new AbortController();
    // One long-lived signal is shared by any number of calls, which is no leak.
    if (signal) setMaxListeners(0, signal);
    const abort = () => call.abort();
    signal?.addEventListener("abort", abort);
    this.#calls.add(call);
    let cancelDeadline: (() => void) | undefined;
    try {
      const waitMs = this.#rate.reserve(this.#clock.now());
      if (waitMs > 0) await sleep(this.#clock, waitMs, call.signal);
      const expire = () => call.abort(new Error(`timed out after ${timeoutMs / 1_000} s`));
      cancelDeadline = this.#clock.after(timeoutMs, expire);
      return await this.#slots.hold(call.signal, () => this.#tryEach(request, call.signal, signal));
    } catch (error) {
      signal?.throwIfAborted();
      if (error instanceof LinstorError || !call.signal.aborted) throw error;
      throw noAnswer(request, false, `${messageOf(call.signal.reason)}, while waiting behind other requests`);
    } finally {
      cancelDeadline?.();
      signal?.removeEventListener("abort", abort);
      this.#calls.delete(call);
    }
  }

  close(): void {
    this.#closed = true;
    for (const call of this.#calls) call.abort(new Error("the client is closed"));
    for (const endpoint of this.#endpoints) endpoint.destroy();
  }

  async #tryEach(request: Request, signal: AbortSignal, callers: AbortSignal | undefined): Promise<Answer> {
    const repeatable = request.method === "GET";
    const problems: string[] = [];
    let sent = false;
    for (const endpoint of [...this.#endpoints]) {
      signal.throwIfAborted();
      let outcome = await this.#attempt(endpoint, request, signal);
      // After a restart of the controller, every idle connection may turn out dead.
      while (repeatable && "problem" in outcome && outcome.reused && !signal.aborted) {
        outcome = await this.#attempt(endpoint, request, signal);
      }
      if ("status" in outcome) return outcome;

      callers?.throwIfAborted();
      this.#demote(endpoint);
      problems.push(`${endpoint.url.origin}: ${outcome.problem}`);
      sent ||= outcome.sent;
      if (signal.aborted || (sent && !repeatable)) break;
    }
    throw noAnswer(request, sent, problems.join("; "));
  }

  async #attempt(endpoint: Endpoint, { method, route, path, body, begin }: Request, signal: AbortSignal) {
    const startedAt = this.#clock.now();
    const outcome = await endpoint.exchange(method, path, body && JSON.stringify(body), signal, begin?.());
    const status = "status" in outcome ? outcome.status : undefined;
    const durationMs = this.#clock.now() - startedAt;
    this.#onRequest?.({ method, route, path, origin: endpoint.url.origin, status, durationMs });
    return status !== undefined && GATEWAY_STATUSES.includes(status)
      ? { problem: `HTTP ${status}`, sent: true, reused: false }
      : outcome;
  }

  #demote(endpoint: Endpoint): void {
    this.#endpoints.push(...this.#endpoints.splice(this.#endpoints.indexOf(endpoint), 1));
  }
}

function secureContextOf(tls: TlsSettings): SecureContext {
  try {
    return createSecureContext({ ca: tls.ca, cert: tls.cert, key: tls.key });
  } catch (error) {
    throw new Error(`the LINSTOR client certificate and key are not a matching pair in PEM form: ${messageOf(error)}`);
  }
}

/** Names a request in a message, without the query, which may list hundreds of nodes. */
export function nameOf({ method, path }: Request): string {
  return `${method} ${path.replace(/\?.*/, "")}`;
}

function noAnswer(request: Request, sent: boolean, why: string): LinstorError {
  const what = nameOf(request);
  return sent
    ? new LinstorError("lost", `LINSTOR did not answer ${what}: ${why}`)
    : new LinstorError("unsent", `LINSTOR could not be reached for ${what}: ${why}`);
}
