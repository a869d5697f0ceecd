import { once } from "node:events";
import http from "node:http";
import net from "node:net";
import type { Duplex } from "node:stream";
import tls from "node:tls";
import type { Clock } from "../runtime/clock.ts";
import { messageOf } from "../runtime/errors.ts";
import type { ControllerUrl } from "./model/urls.ts";

/** PEM text. Without `ca`, the system's authorities are trusted. */
export interface TlsSettings {
  ca?: string | Buffer | undefined;
  cert?: string | Buffer | undefined;
  key?: string | Buffer | undefined;
}

export interface Dialling {
  secureContext: tls.SecureContext | undefined;
  connect: ((port: number) => Promise<Duplex>) | undefined;
  timeoutMs: number;
  clock: Clock;
}

export interface Answer {
  status: number;
  text: string;
}

export interface NoAnswer {
  problem: string;
  /** The request was handed to a connection, so it may have arrived. */
  sent: boolean;
  /** That connection had been idle, and may have been dead all along. */
  reused: boolean;
}

/** LINSTOR closes a connection after 30 idle seconds. Closing ours well before keeps a write from racing with that. */
const IDLE_MS = 15_000;
const MAX_ANSWER_MIB = 256;

/** The connections to one controller, over TCP or a tunnel. A request gets a connection only once TLS is up. */
export class Endpoint extends http.Agent {
  readonly url: ControllerUrl;
  readonly #dialling: Dialling;
  readonly #idleTimers = new WeakMap<Duplex, NodeJS.Timeout>();
  readonly #dials = new Set<AbortController>();

  constructor(url: ControllerUrl, dialling: Dialling) {
    super({ keepAlive: true });
    this.url = url;
    this.#dialling = dialling;
  }

  /** `take` gets the text of a successful answer as it grows, and returns what is to be kept of it. */
  exchange(
    method: string,
    path: string,
    body: string | undefined,
    signal: AbortSignal,
    take?: (text: string) => string,
  ): Promise<Answer | NoAnswer> {
    return new Promise((resolve) => {
      const headers = { accept: "application/json", ...(body && { "content-type": "application/json" }) };
      const request = http.request({ agent: this, host: this.url.host, port: this.url.port, method, path, headers });
      let sent = false;
      const settle = (outcome: Answer | NoAnswer) => {
        signal.removeEventListener("abort", abort);
        resolve(outcome);
      };
      const fail = (problem: string) => {
        settle({ problem, sent, reused: request.reusedSocket });
        request.destroy();
      };
      const abort = () => fail(messageOf(signal.reason));
      signal.addEventListener("abort", abort);

      request.on("socket", () => {
        sent = true;
      });
      request.on("error", (error) => {
        // LINSTOR turns a client away by closing the connection, without a word.
        const turnedAway = this.url.secure && !request.reusedSocket && /ECONNRESET|EPIPE/.test(codeOf(error));
        fail(messageOf(error) + (turnedAway ? " (does the controller trust the client certificate?)" : ""));
      });
      request.on("response", (response) => {
        const status = response.statusCode ?? 0;
        let [text, bytes] = ["", 0];
        response.setEncoding("utf8").on("data", (chunk: string) => {
          bytes += Buffer.byteLength(chunk);
          if (bytes > MAX_ANSWER_MIB * 2 ** 20) fail(`the answer is larger than ${MAX_ANSWER_MIB} MiB`);
          else text = take && status === 200 ? take(text + chunk) : text + chunk;
        });
        response.on("error", () => fail("the answer was cut short"));
        response.on("end", () => settle({ status, text }));
      });
      request.end(body);
    });
  }

  override createConnection(_: unknown, done?: (error: Error | null, stream: Duplex) => void): undefined {
    const dial = new AbortController();
    const { timeoutMs, clock } = this.#dialling;
    const cancel = clock.after(timeoutMs, () => dial.abort(new Error(`no connection within ${timeoutMs / 1_000} s`)));
    this.#dials.add(dial);
    const givenUp = once(dial.signal, "abort").then(() => Promise.reject(dial.signal.reason));
    void Promise.race([this.#dial(dial.signal), givenUp])
      .finally(() => {
        cancel();
        this.#dials.delete(dial);
      })
      .then(
        (stream) => done?.(null, stream),
        // Node's types ask for a stream even beside an error.
        (error: Error) => (done as (error: Error) => void)(error),
      );
  }

  override keepSocketAlive(stream: Duplex): boolean {
    this.#idleTimers.set(stream, setTimeout(() => stream.destroy(), IDLE_MS).unref());
    return true;
  }

  override reuseSocket(stream: Duplex, request: http.ClientRequest): void {
    // The base class would also call `ref`, which a tunnel does not have.
    clearTimeout(this.#idleTimers.get(stream));
    stream.removeAllListeners("error").on("error", () => stream.destroy());
    request.reusedSocket = true;
  }

  override destroy(): void {
    for (const dial of this.#dials) dial.abort(new Error("the client is closed"));
    super.destroy();
  }

  async #dial(signal: AbortSignal): Promise<Duplex> {
    const { host, port, secure } = this.url;
    const { connect, secureContext } = this.#dialling;
    const raw = connect ? await connect(port) : net.connect({ host, port, noDelay: true });
    tidyUp(raw, signal);
    if (!connect) await once(raw, "connect", { signal });
    if (!secure) return raw;

    const servername = net.isIP(host) ? undefined : host;
    const stream = tls.connect({ socket: raw, host, servername, secureContext });
    tidyUp(stream, signal);
    stream.once("close", () => raw.destroy());
    await once(stream, "secureConnect", { signal });
    return stream;
  }
}

/** Sees that a stream goes away when its dial is given up, when it fails while idle, and when its peer hangs up. */
function tidyUp(stream: Duplex, dial: AbortSignal): void {
  const destroy = () => void stream.destroy();
  stream.on("error", destroy).once("end", () => setImmediate(destroy));
  dial.addEventListener("abort", destroy);
  if (dial.aborted) destroy();
  dial.throwIfAborted();
}

function codeOf(error: Error): string {
  return (error as NodeJS.ErrnoException).code ?? "";
}
