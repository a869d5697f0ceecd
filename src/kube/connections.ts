import { type ClientHttp2Session, type ClientHttp2Stream, connect, type OutgoingHttpHeaders } from "node:http2";
import { type Clock, sleep } from "../runtime/clock.ts";
import type { Credentials } from "./access.ts";

// The API server allows 100 streams a connection, and a further one would wait without an error.
const STREAMS_PER_CONNECTION = 90;
// The default of 64 KiB would make a large list wait for many round trips.
const WINDOW_BYTES = 4 << 20;

type Connection = { session: ClientHttp2Session; streams: number; retired: boolean };

/** A graceful close would stop the pings, and keep the socket until a server that may be gone has closed its end. */
function endIfDone({ session, streams, retired }: Connection): void {
  if (retired && streams === 0) session.destroy();
}

/** HTTP/2 connections to one server, each pinged so that one gone silent fails its streams. */
export class Connections {
  readonly #open = new Set<Connection>();
  readonly #origin: string;
  readonly #clock: Clock;
  readonly #pingMs: number;

  constructor(origin: string, clock: Clock, pingMs: number) {
    this.#origin = origin;
    this.#clock = clock;
    this.#pingMs = pingMs;
  }

  request(tls: Credentials["tls"], headers: OutgoingHttpHeaders, endStream: boolean): ClientHttp2Stream {
    const usable = ({ session, streams, retired }: Connection): boolean =>
      !retired && !session.closed && !session.destroyed && streams < STREAMS_PER_CONNECTION;
    const connection = [...this.#open].find(usable) ?? this.#connect(tls);
    const stream = connection.session.request(headers, { endStream });
    connection.streams++;
    stream.once("close", () => {
      connection.streams--;
      endIfDone(connection);
    });
    return stream;
  }

  /** Lets running requests finish, and gives later ones a new connection. */
  retire(): void {
    for (const connection of this.#open) {
      connection.retired = true;
      endIfDone(connection);
    }
  }

  close(): void {
    for (const { session } of this.#open) session.destroy();
  }

  #connect(tls: Credentials["tls"]): Connection {
    const session = connect(this.#origin, { ...tls, settings: { initialWindowSize: WINDOW_BYTES } });
    const connection = { session, streams: 0, retired: false };
    const closed = new AbortController();
    this.#open.add(connection);
    // Every stream of the session gets the same error, and reports it.
    session.on("error", () => {});
    // This event comes a tick late, and in between the session may have been destroyed.
    session.once("connect", () => session.destroyed || session.setLocalWindowSize(WINDOW_BYTES));
    session.once("close", () => {
      this.#open.delete(connection);
      closed.abort();
    });
    void this.#keepPinging(session, closed.signal);
    return connection;
  }

  async #keepPinging(session: ClientHttp2Session, closed: AbortSignal): Promise<void> {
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
      await sleep(this.#clock, this.#pingMs, closed);
    }
  }
}
