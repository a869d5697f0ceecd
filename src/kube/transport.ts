import { setMaxListeners } from "node:events";
import type { IncomingHttpHeaders } from "node:http";
import type { Socket } from "node:net";
import { isDeepStrictEqual } from "node:util";
import { type Clock, sleep, systemClock } from "../runtime/clock.ts";
import { messageOf } from "../runtime/errors.ts";
import type { Take } from "../runtime/model/list-reader.ts";
import { version } from "../runtime/version.ts";
import type { Credentials, KubeAccess } from "./access.ts";
import type { Listener, Message } from "./channels.ts";
import { Connections } from "./connections.ts";
import { KubeError } from "./errors.ts";

export type TransportOptions = {
  clock?: Clock;
  timeoutMs?: number;
  pingMs?: number;
  /** Called for each attempt. The status is 0 when there was no answer. */
  onResponse?: (method: string, status: number) => void;
};

export type Query = Record<string, string | number | boolean | undefined>;

export type Request = {
  method: "GET" | "POST" | "PUT" | "PATCH" | "DELETE";
  path: string;
  query?: Query;
  /** Sent as JSON, unless it is a form. */
  body?: unknown;
  contentType?: string;
  signal?: AbortSignal | undefined;
  timeoutMs?: number | undefined;
  /** Return a 429 to the caller. An eviction uses it to say that a disruption budget refuses. */
  noRetry?: boolean | undefined;
  /** Runs before each attempt, and stops it by throwing. */
  guard?: (() => void) | undefined;
  /** Makes this a watch: the text of a successful answer is handed over as it arrives. */
  onText?: (text: string) => void;
  /** Gets the text of a successful answer as it grows. No attempt follows one that has called it. */
  take?: Take | undefined;
  /** Called once the server has accepted the request, before any text. */
  onAccepted?: (() => void) | undefined;
};

export type Response = { status: number; headers: IncomingHttpHeaders; text: string };

const CREDENTIALS_MS = 60_000;
const MAX_ATTEMPTS = 8;
const MAX_RETRY_AFTER_S = 60;

/** Requests to an API server: credentials, deadlines, and waiting when it asks for that. */
export class Transport {
  readonly server: URL;
  readonly #access: KubeAccess;
  readonly #options: TransportOptions;
  readonly #clock: Clock;
  readonly #calls: Connections;
  readonly #watches: Connections;
  #cached: { credentials: Promise<Credentials>; readAt: number } | undefined;
  #tls: Credentials["tls"] | undefined;
  #refused = false;
  readonly #closed = new AbortController();

  constructor(access: KubeAccess, options: TransportOptions = {}) {
    this.server = new URL(access.server);
    this.#access = access;
    this.#options = options;
    this.#clock = options.clock ?? systemClock;
    const destination = { server: this.server, proxy: access.proxy, http1Only: access.http1Only ?? false };
    this.#calls = new Connections(destination, this.#clock, options.pingMs ?? 5_000);
    this.#watches = new Connections(destination, this.#clock, options.pingMs ?? 5_000);
    setMaxListeners(0, this.#closed.signal);
  }

  credentials(): Promise<Credentials> {
    if (!this.#cached || this.#clock.now() - this.#cached.readAt > CREDENTIALS_MS) {
      this.#cached = { credentials: this.#readCredentials(), readAt: this.#clock.now() };
      this.#cached.credentials.catch(() => (this.#cached = undefined));
    }
    return this.#cached.credentials;
  }

  /** The path on the server, which a proxy such as Rancher's puts under a prefix. */
  target(path: string, query: Query = {}): string {
    const pairs = Object.entries(query).flatMap(([key, value]): [string, string][] =>
      value === undefined ? [] : [[key, String(value)]],
    );
    return this.server.pathname.replace(/\/$/, "") + path + (pairs.length > 0 ? `?${new URLSearchParams(pairs)}` : "");
  }

  /** Returns a 2xx answer, and throws for anything else. */
  async send(request: Request): Promise<Response> {
    for (let attempt = 1; ; attempt++) {
      const asked = this.credentials();
      const credentials = await asked;
      request.signal?.throwIfAborted();
      const response = await this.#exchange(request, credentials);
      const { status, headers } = response;
      if (status < 300) return response;

      // Requests that are refused together share one new login.
      if (status === 401 && this.#cached?.credentials === asked) [this.#cached, this.#refused] = [undefined, true];
      if (status === 401 && attempt === 1) continue;
      if (status < 400 && headers.location) {
        const elsewhere = `${this.server.host} redirects to ${headers.location.split("?")[0]}`;
        throw new KubeError(status, "", `${elsewhere}; give that server's address, or log in to what stands before it`);
      }
      const retryAfter = headers["retry-after"];
      const asksToWait = status === 429 || (status >= 500 && retryAfter !== undefined);
      if (!asksToWait || request.noRetry || attempt === MAX_ATTEMPTS) {
        throw KubeError.from(status, response.text, `${request.method} ${request.path}`);
      }
      await sleep(this.#clock, Math.min(Number(retryAfter) || 1, MAX_RETRY_AFTER_S) * 1000, request.signal);
    }
  }

  /** Sends later calls over a new connection, for when the present one may lead to a server that is gone. */
  redial(): void {
    this.#calls.retire();
  }

  /** A socket of its own to the server, for HTTP/1.1. */
  dial(tls: Credentials["tls"]): Promise<Socket> {
    const route = { server: this.server, proxy: this.#access.proxy, tls };
    return this.#calls.dial(route, ["http/1.1"], this.#closed.signal);
  }

  close(): void {
    this.#closed.abort(new Error("the Kubernetes client is closed"));
    this.#calls.close();
    this.#watches.close();
  }

  async #readCredentials(): Promise<Credentials> {
    const refused = this.#refused;
    this.#refused = false;
    const credentials = await this.#access.credentials(refused);
    // A connection keeps the client certificate that it was opened with.
    if (!isDeepStrictEqual(credentials.tls, this.#tls)) {
      this.#calls.retire();
      this.#watches.retire();
    }
    this.#tls = credentials.tls;
    return credentials;
  }

  #message({ method, path, query, body, contentType }: Request, credentials: Credentials): Message {
    const headers = {
      accept: "application/json",
      "user-agent": `zea/${version}`,
      ...(body === undefined ? {} : { "content-type": contentType ?? "application/json" }),
      ...credentials.headers,
    };
    const text = body instanceof URLSearchParams ? String(body) : JSON.stringify(body);
    return { method, path: this.target(path, query), headers, body: text };
  }

  #exchange(request: Request, credentials: Credentials): Promise<Response> {
    const { method, path, signal, onText, take } = request;
    const timeoutMs = request.timeoutMs ?? this.#options.timeoutMs ?? 30_000;
    return new Promise((resolve, reject) => {
      this.#closed.signal.throwIfAborted();
      const message = this.#message(request, credentials);
      const { ready, release } = (onText ? this.#watches : this.#calls).reserve(credentials.tls);
      let cancel: (() => void) | undefined;
      const response: Response = { status: 0, headers: {}, text: "" };
      let settled = false;
      const settle = (error?: unknown): void => {
        if (settled) return;
        settled = true;
        cancelDeadline();
        signal?.removeEventListener("abort", abort);
        this.#options.onResponse?.(method, response.status);
        if (error === undefined) resolve(response);
        else reject(error);
        cancel?.();
        release();
      };
      const fail = (cause: unknown): void => {
        const root = cause instanceof Error && cause.cause ? cause.cause : cause;
        settle(new Error(`no answer from ${this.server.host} to ${method} ${path}: ${messageOf(root)}`, { cause }));
      };
      const abort = (): void => settle(signal?.reason);
      const cancelDeadline = this.#clock.after(timeoutMs, () => fail(`gave up after ${timeoutMs / 1000} s`));
      signal?.addEventListener("abort", abort);

      const listener: Listener = {
        onResponse(status, headers) {
          Object.assign(response, { status, headers });
          if (status < 300) request.onAccepted?.();
        },
        onText(text) {
          if (settled) return;
          try {
            if (onText && response.status < 300) onText(text);
            else if (take && response.status < 300) response.text = take(response.text + text);
            else response.text += text;
          } catch (error) {
            settle(error);
          }
        },
        onEnd: () => settle(),
        onError: fail,
      };
      ready
        .then((channel) => {
          if (settled) return;
          // Only now, since connecting may have taken long.
          request.guard?.();
          cancel = channel.send(message, listener);
        }, fail)
        .catch(settle);
    });
  }
}
