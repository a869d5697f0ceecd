/** One request and its answer, over HTTP/2 or HTTP/1.1. */
import { Agent, type IncomingHttpHeaders, type OutgoingHttpHeaders, request } from "node:http";
import { connect, constants } from "node:http2";
import type { Socket } from "node:net";
import { type Clock, sleep } from "../runtime/clock.ts";

export type Message = { method: string; path: string; headers: OutgoingHttpHeaders; body: string | undefined };

/** Whichever of `onEnd` and `onError` is called first counts. */
export type Listener = {
  onResponse(status: number, headers: IncomingHttpHeaders): void;
  onText(text: string): void;
  onEnd(): void;
  onError(cause: unknown): void;
};

export type Channel = {
  /** The result cancels the request, unless that has ended. */
  send(message: Message, listener: Listener): () => void;
  isOpen(): boolean;
  /** At once. A graceful close would keep the socket until a server that may be gone has closed its end. */
  destroy(): void;
};

// The default of 64 KiB would make a large list wait for many round trips.
const WINDOW_BYTES = 4 << 20;
// Less than load balancers and web servers keep an unused connection.
const IDLE_MS = 4_000;
const CLOSED = "the connection closed";

/** It is pinged, so that a connection gone silent fails its requests. */
export function http2Channel(origin: string, socket: Socket, clock: Clock, pingMs: number): Channel {
  const session = connect(origin, { createConnection: () => socket, settings: { initialWindowSize: WINDOW_BYTES } });
  const closed = new AbortController();
  // Every stream of the session gets the same error, and reports it.
  session.on("error", () => {});
  // This event comes a tick late, and in between the session may have been destroyed.
  session.once("connect", () => session.destroyed || session.setLocalWindowSize(WINDOW_BYTES));
  session.once("close", () => closed.abort());

  async function keepPinging(): Promise<void> {
    let missed = 0;
    const answered = (error?: Error | null): void => {
      if (!error) missed = 0;
    };
    while (!session.destroyed) {
      // Two intervals, since one can pass in a pause of this process with the answer waiting unread.
      if (++missed > 2) return session.destroy(new Error("the connection has gone silent"));
      // A session that the server is closing sends no pings; the deadlines of its last requests end it.
      if (session.closed) missed = 0;
      else if (!session.connecting) session.ping(answered);
      await sleep(clock, pingMs, closed.signal);
    }
  }
  void keepPinging();

  return {
    send({ method, path, headers, body }, { onResponse, onText, onEnd, onError }) {
      const stream = session.request({ ":method": method, ":path": path, ...headers }, { endStream: !body });
      if (body) stream.end(body);
      let answered = false;
      stream.on("response", (received) => {
        answered = true;
        onResponse(received[":status"] ?? 0, received);
      });
      stream.setEncoding("utf8").on("data", onText).on("error", onError);
      stream.on("close", () => (answered && stream.rstCode === constants.NGHTTP2_NO_ERROR ? onEnd() : onError(CLOSED)));
      return () => void (stream.closed || stream.close(constants.NGHTTP2_CANCEL));
    },
    isOpen: () => !session.closed && !session.destroyed,
    destroy: () => session.destroy(),
  };
}

/** A socket for each request at a time, starting with `first`. There are no pings here, only TCP's keep-alive. */
export function http1Channel(host: string, first: Socket, dialAnother: () => Promise<Socket>): Channel {
  const agent = new Agent({ keepAlive: true, keepAliveMsecs: 5_000, timeout: IDLE_MS });
  const unused = [first];
  Object.assign(agent, {
    createConnection(_: unknown, done: (error: unknown, socket?: Socket) => void): Socket | undefined {
      const socket = unused.pop();
      if (socket?.writable) return socket;
      dialAnother().then((another) => done(null, another), done);
      return undefined;
    },
  });

  function send(message: Message, listener: Listener): () => void {
    const { method, path, body } = message;
    // Without a length, Node.js sends the body of a DELETE in a way that no server reads.
    const headers = { host, ...message.headers, ...(body && { "content-length": Buffer.byteLength(body) }) };
    let mayRepeat = method === "GET";
    let cancelRepeat: (() => void) | undefined;
    const sent = request({ agent, method, path, headers }, (response) => {
      mayRepeat = false;
      listener.onResponse(response.statusCode ?? 0, response.headers);
      response.setEncoding("utf8").on("data", listener.onText).on("end", listener.onEnd);
      response.on("error", () => listener.onError(CLOSED));
    });
    sent.on("error", (error) => {
      // The server closed an idle connection just as it was used again.
      if (mayRepeat && sent.reusedSocket) cancelRepeat = send(message, listener);
      else listener.onError(error);
    });
    sent.end(body);
    return () => {
      mayRepeat = false;
      cancelRepeat?.();
      // This leaves the socket open if the whole answer has come.
      sent.destroy();
    };
  }

  return {
    send,
    isOpen: () => true,
    destroy() {
      unused.pop()?.destroy();
      agent.destroy();
    },
  };
}
