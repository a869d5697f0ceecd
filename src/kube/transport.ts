import { type ClientHttp2Stream, constants, type IncomingHttpHeaders } from "node:http2";
import { isDeepStrictEqual } from "node:util";
import { type Clock, sleep, systemClock } from "../runtime/clock.ts";
import { messageOf } from "../runtime/errors.ts";
import { version } from "../runtime/version.ts";
import type { Credentials, KubeAccess } from "./access.ts";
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
  #closed = false;

  constructor(access: KubeAccess, options: TransportOptions = {}) {
    this.server = new URL(access.server);
    this.#access = access;
    this.#options = options;
    this.#clock = options.clock ?? systemClock;
    this.#calls = new Connections(this.server.origin, this.#clock, options.pingMs ?? 5_000);
    this.#watches = new Connections(this.server.origin, this.#clock, options.pingMs ?? 5_000);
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
      const credentials = await this.credentials();
      request.signal?.throwIfAborted();
      request.guard?.();
      const response = await this.#exchange(request, credentials);
      const { status, headers } = response;
      if (status < 300) return response;

      if (status === 401) this.#cached = undefined;
      if (status === 401 && attempt === 1) continue;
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

  close(): void {
    this.#closed = true;
    this.#calls.close();
    this.#watches.close();
  }

  async #readCredentials(): Promise<Credentials> {
    const credentials = await this.#access.credentials();
    // A connection keeps the client certificate that it was opened with.
    if (!isDeepStrictEqual(credentials.tls, this.#tls)) {
      this.#calls.retire();
      this.#watches.retire();
    }
    this.#tls = credentials.tls;
    return credentials;
  }

  #open({ method, path, query, body, contentType, onText }: Request, credentials: Credentials): ClientHttp2Stream {
    if (this.#closed) throw new Error("the Kubernetes client is closed");
    const headers = {
      ":method": method,
      ":path": this.target(path, query),
      accept: "application/json",
      "user-agent": `zea/${version}`,
      ...(body === undefined ? {} : { "content-type": contentType ?? "application/json" }),
      ...credentials.headers,
    };
    const stream = (onText ? this.#watches : this.#calls).request(credentials.tls, headers, body === undefined);
    if (body !== undefined) stream.end(JSON.stringify(body));
    return stream.setEncoding("utf8");
  }

  #exchange(request: Request, credentials: Credentials): Promise<Response> {
    const { method, path, signal, onText } = request;
    const timeoutMs = request.timeoutMs ?? this.#options.timeoutMs ?? 30_000;
    return new Promise((resolve, reject) => {
      const stream = this.#open(request, credentials);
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
        if (!stream.closed) stream.close(constants.NGHTTP2_CANCEL);
      };
      const fail = (cause: unknown): void => {
        const root = cause instanceof Error && cause.cause ? cause.cause : cause;
        settle(new Error(`no answer from ${this.server.host} to ${method} ${path}: ${messageOf(root)}`, { cause }));
      };
      const abort = (): void => settle(signal?.reason);
      const cancelDeadline = this.#clock.after(timeoutMs, () => fail(`gave up after ${timeoutMs / 1000} s`));
      signal?.addEventListener("abort", abort);

      stream.on("response", (headers) => {
        response.status = headers[":status"] ?? 0;
        response.headers = headers;
        if (response.status < 300) request.onAccepted?.();
      });
      stream.on("data", (text: string) => {
        if (settled) return;
        try {
          if (onText && response.status < 300) onText(text);
          else response.text += text;
        } catch (error) {
          settle(error);
        }
      });
      stream.on("error", fail);
      stream.on("close", () => {
        if (response.status !== 0 && stream.rstCode === constants.NGHTTP2_NO_ERROR) settle();
        else fail("the connection closed");
      });
    });
  }
}
