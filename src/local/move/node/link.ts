/**
 * The connection between the two nodes of a move: TLS 1.3, in which each end accepts only the certificate that the
 * other has published on its LogicalVolume. The keys never leave the processes' memory.
 */
import { X509Certificate } from "node:crypto";
import { once } from "node:events";
import type { AddressInfo } from "node:net";
import { connect, createServer, type Server, type TLSSocket } from "node:tls";
import type { BindAddress } from "../../../runtime/endpoints.ts";
import { messageOf } from "../../../runtime/errors.ts";

export type Identity = { cert: string; key: string; fingerprint: string };

/** Each request gets one answer, in order: `done` with a payload, or `failed` with the reason. */
export const OP = { hello: 1, hash: 2, write: 3, flush: 4, seal: 5, done: 6, failed: 7 } as const;
export type Frame = { op: number; chunks: number[]; payload: Buffer };

const TLS = { minVersion: "TLSv1.3", ALPNProtocols: ["zea-move/1"], rejectUnauthorized: false } as const;
/** The request, the number of chunks and the payload's length. The chunks follow, and then the payload. */
const HEADER_BYTES = 6;
const INDEX_BYTES = 4;
const CONNECT_MS = 10_000;
const SILENCE_MS = 60_000;
const NOTHING = Buffer.alloc(0);

export async function newIdentity(): Promise<Identity> {
  const { selfSigned } = await import("../../../runtime/self-signed.ts");
  const { cert, key } = await selfSigned(new Date());
  return { cert, key, fingerprint: new X509Certificate(cert).fingerprint256 };
}

const shows = (socket: TLSSocket, fingerprint: string | undefined): boolean =>
  fingerprint !== undefined && socket.getPeerCertificate().fingerprint256 === fingerprint;

export function sendFrame(socket: TLSSocket, op: number, chunks: number[] = [], payload: Buffer = NOTHING): void {
  const header = Buffer.alloc(HEADER_BYTES + chunks.length * INDEX_BYTES);
  header.writeUInt8(op, 0);
  header.writeUInt8(chunks.length, 1);
  header.writeUInt32BE(payload.length, 2);
  for (const [n, chunk] of chunks.entries()) header.writeUInt32BE(chunk, HEADER_BYTES + n * INDEX_BYTES);
  socket.cork();
  socket.write(header);
  socket.write(payload);
  socket.uncork();
}

export async function* framesIn(stream: AsyncIterable<Buffer>, mostBytes: number): AsyncGenerator<Frame> {
  let [pieces, held, needed]: [Buffer[], number, number] = [[], 0, HEADER_BYTES];
  for await (const piece of stream) {
    pieces.push(piece);
    held += piece.length;
    if (held < needed) continue;
    let rest = Buffer.concat(pieces);
    for (needed = HEADER_BYTES; rest.length >= HEADER_BYTES; needed = HEADER_BYTES) {
      const [count, length] = [rest.readUInt8(1), rest.readUInt32BE(2)];
      if (length > mostBytes) throw new Error("the other node sent more than one batch at once");
      needed += count * INDEX_BYTES + length;
      if (rest.length < needed) break;
      const chunks = Array.from({ length: count }, (_, n) => rest.readUInt32BE(HEADER_BYTES + n * INDEX_BYTES));
      yield { op: rest.readUInt8(0), chunks, payload: rest.subarray(needed - length, needed) };
      rest = rest.subarray(needed);
    }
    [pieces, held] = [[rest], rest.length];
  }
}

export type Peer = { host: string; port: number; certificate: string; move: string };

/** The old node's end. */
export class Link {
  readonly #socket: TLSSocket;
  readonly #waiting: { resolve(payload: Buffer): void; reject(error: Error): void }[] = [];
  #failure: Error | undefined;

  private constructor(socket: TLSSocket, mostBytes: number) {
    this.#socket = socket;
    socket.setNoDelay().setTimeout(SILENCE_MS);
    socket.on("timeout", () => this.#waiting.length > 0 && this.close(new Error("the new node does not answer")));
    void this.#listen(mostBytes);
  }

  static async open({ host, port, certificate, move }: Peer, own: Identity, mostBytes: number): Promise<Link> {
    const socket = connect({ ...TLS, host, port, servername: move, cert: own.cert, key: own.key });
    try {
      await once(socket, "secureConnect", { signal: AbortSignal.timeout(CONNECT_MS) });
      if (!shows(socket, certificate)) throw new Error("it shows another certificate than the new node has published");
    } catch (error) {
      socket.on("error", () => {}).destroy();
      const why = (error as Error).name === "AbortError" ? "no answer; allow that port between the nodes' pods" : error;
      throw new Error(`cannot connect to port ${port} of ${host}: ${messageOf(why)}`);
    }
    return new Link(socket, mostBytes);
  }

  /** `payload` must stay as it is until the answer has come. */
  ask(op: number, chunks?: number[], payload?: Buffer): Promise<Buffer> {
    if (this.#failure) return Promise.reject(this.#failure);
    sendFrame(this.#socket, op, chunks, payload);
    return new Promise((resolve, reject) => this.#waiting.push({ resolve, reject }));
  }

  close(reason = new Error("the connection is closed")): void {
    this.#failure ??= reason;
    this.#socket.destroy();
    for (const { reject } of this.#waiting.splice(0)) reject(this.#failure);
  }

  async #listen(mostBytes: number): Promise<void> {
    try {
      for await (const { op, payload } of framesIn(this.#socket, mostBytes)) {
        if (op === OP.done) this.#waiting.shift()?.resolve(payload);
        else this.close(new Error(`the new node says: ${payload.toString()}`));
      }
      this.close(new Error("the new node has closed the connection"));
    } catch (error) {
      this.close(new Error(`the connection to the new node broke: ${messageOf(error)}`));
    }
  }
}

type Guest = { certificate(): string | undefined; admit(socket: TLSSocket): void };

/** The new node's port. It is open only while a volume is on its way here. */
export class Port {
  readonly #address: BindAddress;
  readonly #guests = new Map<string, Guest>();
  #server: Promise<Server> | undefined;

  constructor(address: BindAddress) {
    this.#address = address;
  }

  /** Admits the old node of one move while `use` runs. */
  async whileOpen<T>(move: string, own: Identity, guest: Guest, use: (port: number) => Promise<T>): Promise<T> {
    this.#guests.set(move, guest);
    this.#server ??= this.#listen(own);
    const server = this.#server;
    try {
      return await use(((await server).address() as AddressInfo).port);
    } finally {
      this.#guests.delete(move);
      if (this.#guests.size === 0) {
        this.#server = undefined;
        (await server.catch(() => undefined))?.close();
      }
    }
  }

  async #listen({ cert, key }: Identity): Promise<Server> {
    const server = createServer({ ...TLS, cert, key, requestCert: true, handshakeTimeout: CONNECT_MS }, (socket) => {
      socket.on("error", () => {});
      const guest = this.#guests.get(String((socket as TLSSocket & { servername?: string }).servername));
      if (guest && shows(socket, guest.certificate())) guest.admit(socket.setNoDelay());
      else socket.destroy();
    });
    server.on("tlsClientError", (_, socket) => socket.destroy());
    await once(server.listen(this.#address), "listening");
    return server.on("error", () => {});
  }
}
