import http from "node:http";
import https from "node:https";
import type { Socket } from "node:net";
import { type Clock, systemClock } from "../../runtime/clock.ts";
import { freePort, listen, loopback } from "../loopback.ts";
import { Api, type LoggedRequest } from "./api.ts";
import type { Fault } from "./faults.ts";
import { NO_WAITS, type Waits } from "./links.ts";
import { Machine, type MachineSpec } from "./machine.ts";
import type { ReplicaRecord } from "./records.ts";
import { type ReplicaSpec, Volumes } from "./volumes.ts";
import { World } from "./world.ts";

export { REAL_WAITS } from "./links.ts";

/** PEM text. With `ca`, clients must present a certificate that it signed. */
export interface ServerTls {
  cert: string;
  key: string;
  ca?: string | undefined;
}

export interface SimulatorOptions {
  /** The plain port, and the one for HTTPS; free ones by default. */
  port?: number | undefined;
  securePort?: number | undefined;
  tls?: ServerTls | undefined;
  machines?: readonly (Machine | MachineSpec)[];
  /** None by default. `REAL_WAITS` has those of the real controller. */
  waits?: Partial<Waits>;
  clock?: Clock;
  /** Of the controller; that of the recordings by default. */
  version?: string | undefined;
}

/** The real controller's limits. */
const SERVER_OPTIONS = { maxHeaderSize: 8_192, keepAliveTimeout: 30_000, noDelay: true };

export async function startSimulatedLinstor(options: SimulatorOptions = {}): Promise<SimulatedLinstor> {
  const simulator = new SimulatedLinstor(
    options,
    options.port || (await freePort()),
    options.securePort || (await freePort()),
  );
  await simulator.up();
  return simulator;
}

/** A stand-in for a LINSTOR controller and its satellites, on loopback. */
export class SimulatedLinstor {
  readonly port: number;
  readonly securePort: number;
  /** The controller's state, for tests to look at. */
  readonly world: World;
  readonly volumes: Volumes;
  readonly #api: Api;
  readonly #machines = new Map<string, Machine>();
  readonly #sockets = new Set<Socket>();
  #servers: http.Server[] = [];
  readonly #tls: ServerTls | undefined;

  constructor(
    { tls, machines = [], waits, clock = systemClock, version }: SimulatorOptions,
    port: number,
    securePort: number,
  ) {
    this.port = port;
    this.securePort = securePort;
    this.world = new World({ ...NO_WAITS, ...waits }, clock);
    if (version) this.world.links.version = version;
    this.volumes = new Volumes(this.world);
    this.#api = new Api(this.world);
    this.#tls = tls;
    for (const machine of machines) this.add(machine);
  }

  /** Where the API is: the HTTPS port if TLS is on, when the plain one only redirects. */
  get url(): string {
    return this.#tls ? `https://${loopback}:${this.securePort}` : `http://${loopback}:${this.port}`;
  }

  /** The latest requests (at least 50,000), oldest first. Tests may empty it. */
  get requests(): LoggedRequest[] {
    return this.#api.log;
  }

  get writes(): LoggedRequest[] {
    return this.requests.filter(({ method }) => method !== "GET");
  }

  get requestCount(): number {
    return this.#api.count;
  }

  add(machine: Machine | MachineSpec): Machine {
    const added = machine instanceof Machine ? machine : new Machine(machine);
    this.#machines.set(added.hostname, added);
    this.world.links.add(added);
    return added;
  }

  machine(hostname: string): Machine {
    const machine = this.#machines.get(hostname);
    if (!machine) throw new Error(`no simulated machine is called ${hostname}`);
    return machine;
  }

  placeReplica(spec: ReplicaSpec): ReplicaRecord {
    return this.volumes.place(spec);
  }

  /** Returns a function that removes the fault. */
  inject(fault: Fault): () => void {
    return this.#api.faults.inject(fault);
  }

  /** Stops the controller: its ports close, and its database stays. */
  async down(): Promise<void> {
    this.world.forgetAll();
    const closed = this.#servers.splice(0).map((server) => new Promise((resolve) => server.close(resolve)));
    for (const socket of this.#sockets) socket.destroy();
    await Promise.all(closed);
  }

  /** Starts it again. Every node reads OFFLINE until `waits.retryMs` has passed. */
  async up(): Promise<void> {
    if (this.#servers.length > 0) return;
    this.restart();

    const tls = this.#tls;
    const plain = http.createServer(SERVER_OPTIONS, (request, response) =>
      this.#api.serve(request, response, tls && this.url),
    );
    await this.#listen(plain, this.port);
    if (!tls) return;
    const secure = https.createServer(
      { ...SERVER_OPTIONS, ...tls, requestCert: Boolean(tls.ca) },
      (request, response) => this.#api.serve(request, response),
    );
    await this.#listen(secure, this.securePort);
  }

  get version(): string {
    return this.world.links.version;
  }

  /** Restarts the controller in no time, perhaps as another version. Its ports stay open. */
  restart(version = this.version): void {
    for (const socket of this.#sockets) socket.destroy();
    this.world.forgetAll();
    this.world.links.version = version;
    this.world.links.retryLater();
    this.world.settle();
  }

  async close(): Promise<void> {
    this.#api.faults.liftAll();
    this.world.links.close();
    await this.down();
  }

  async #listen(server: http.Server, port: number): Promise<void> {
    server.on("connection", (socket: Socket) => {
      this.#sockets.add(socket);
      socket.once("close", () => this.#sockets.delete(socket));
    });
    this.#servers.push(server);
    await listen(server, port);
  }
}
