import { setMaxListeners } from "node:events";
import type { Socket } from "node:net";
import { TLSSocket } from "node:tls";
import type { Clock } from "../runtime/clock.ts";
import type { Credentials } from "./access.ts";
import { type Channel, http1Channel, http2Channel } from "./channels.ts";
import { dial, proxyHeaders, type Route } from "./dial.ts";

// The API server allows 100 streams a connection, and a further one would wait without an error.
const STREAMS_PER_CONNECTION = 90;

type Connection = {
  ready: Promise<Channel>;
  channel?: Channel;
  ended: AbortController;
  users: number;
  retired: boolean;
};
type Destination = Omit<Route, "tls"> & { http1Only: boolean };

/** Connections to one server: HTTP/2 where it is offered, and else HTTP/1.1. */
export class Connections {
  readonly #open = new Set<Connection>();
  readonly #destination: Destination;
  readonly #clock: Clock;
  readonly #pingMs: number;

  constructor(destination: Destination, clock: Clock, pingMs: number) {
    this.#destination = destination;
    this.#clock = clock;
    this.#pingMs = pingMs;
  }

  /** Room for one request. The caller releases it once. */
  reserve(tls: Credentials["tls"]): { ready: Promise<Channel>; release(): void } {
    for (const connection of this.#open) if (connection.channel?.isOpen() === false) this.#retire(connection);
    const usable = ({ users, retired }: Connection): boolean => !retired && users < STREAMS_PER_CONNECTION;
    const connection = [...this.#open].find(usable) ?? this.#connect(tls);
    connection.users++;
    const release = (): void => {
      if (--connection.users === 0 && connection.retired) this.#end(connection);
    };
    return { ready: connection.ready, release };
  }

  /** Lets running requests finish, and gives later ones a new connection. */
  retire(): void {
    for (const connection of this.#open) this.#retire(connection);
  }

  close(): void {
    for (const connection of this.#open) this.#end(connection);
  }

  /** It gets as long as a connection may stay silent. */
  async dial(route: Route, protocols: string[], signal: AbortSignal): Promise<Socket> {
    signal.throwIfAborted();
    const stop = new AbortController();
    const abort = (): void => stop.abort(signal.reason);
    const cancel = this.#clock.after(2 * this.#pingMs, () => stop.abort(new Error("the connection has gone silent")));
    signal.addEventListener("abort", abort);
    return dial(route, protocols, stop.signal).finally(() => {
      cancel();
      signal.removeEventListener("abort", abort);
    });
  }

  #retire(connection: Connection): void {
    connection.retired = true;
    if (connection.users === 0) this.#end(connection);
  }

  #end(connection: Connection): void {
    this.#open.delete(connection);
    connection.ended.abort(new Error("the connection closed"));
    connection.channel?.destroy();
  }

  #connect(tls: Credentials["tls"]): Connection {
    const ended = new AbortController();
    setMaxListeners(0, ended.signal);
    const connection: Connection = { ready: this.#channel(tls, ended.signal), ended, users: 0, retired: false };
    this.#open.add(connection);
    connection.ready.then(
      (channel) => {
        connection.channel = channel;
        if (ended.signal.aborted) channel.destroy();
      },
      () => this.#retire(connection),
    );
    return connection;
  }

  async #channel(tls: Credentials["tls"], signal: AbortSignal): Promise<Channel> {
    const { server, proxy, http1Only } = this.#destination;
    // Web proxies forward plain requests themselves, and most would refuse a tunnel to such a port.
    const forwarder = server.protocol === "http:" && proxy?.protocol.startsWith("http") ? proxy : undefined;
    const route = forwarder ? { server: forwarder, proxy: undefined, tls } : { server, proxy, tls };
    const socket = await this.dial(route, forwarder || http1Only ? ["http/1.1"] : ["h2", "http/1.1"], signal);
    if (socket instanceof TLSSocket && socket.alpnProtocol === "h2") {
      return http2Channel(server.origin, socket, this.#clock, this.#pingMs);
    }
    const channel = http1Channel(server.host, socket, () => this.dial(route, ["http/1.1"], signal));
    if (!forwarder) return channel;
    return {
      ...channel,
      send({ path, headers, ...message }, listener) {
        const addressed = { path: server.origin + path, headers: { ...headers, ...proxyHeaders(forwarder) } };
        return channel.send({ ...message, ...addressed }, listener);
      },
    };
  }
}
