import { NODE_UNAME } from "../../linstor/model/properties.ts";
import { Code } from "../../linstor/model/return-codes.ts";
import type { Clock } from "../../runtime/clock.ts";
import { type Machine, socketKey } from "./machine.ts";
import { ACTIVE_INTERFACE, type NodeRecord } from "./records.ts";
import { Refusal } from "./report.ts";
import { REFRESH_MS, refreshThinPools, remember, thinPoolsOf } from "./space.ts";

/** Each may be 0, for at once. The last two may be Infinity, for never. */
export interface Waits {
  /** How long a create or reconnect holds its answer when no satellite is there. */
  unreachableMs: number;
  /** How long after a change the controller dials offline nodes by itself. */
  retryMs: number;
  /** How long a frozen satellite still counts as ONLINE, and holds up the calls that need it. */
  silenceMs: number;
}

export const REAL_WAITS: Waits = { unreachableMs: 1_000, retryMs: 10_000, silenceMs: 6_500 };
export const NO_WAITS: Waits = { unreachableMs: 0, retryMs: 0, silenceMs: 0 };

type Timer = Machine | "retry" | "refresh";

/** The controller's connections: which node reaches which machine, and what state that leaves the node in. */
export class Links {
  readonly waits: Waits;
  /** The controller's version, which a satellite must match. */
  version = "1.33.3";
  readonly #clock: Clock;
  readonly #changed: () => void;
  readonly #listeners = new Map<string, Machine>();
  readonly #connected = new Map<Machine, Set<NodeRecord>>();
  /** With the socket that each is dialled at, so that a retry passes quickly over those where nothing listens. */
  readonly #offline = new Map<NodeRecord, string>();
  readonly #hostnames = new Map<string, NodeRecord>();
  readonly #timers = new Map<Timer, () => void>();
  readonly #waiting = new Set<() => void>();
  readonly #unwatch: (() => void)[] = [];

  /** `changed` is called when a machine or a timer, and not a request, has changed something. */
  constructor(waits: Waits, clock: Clock, changed: () => void) {
    this.#changed = changed;
    this.waits = waits;
    this.#clock = clock;
  }

  add(machine: Machine): void {
    if (this.#connected.has(machine)) return;
    this.#connected.set(machine, new Set());
    this.#unwatch.push(machine.watch(() => this.#follow(machine)));
    this.#follow(machine);
  }

  close(): void {
    for (const cancel of [...this.#unwatch, ...this.#timers.values()]) cancel();
  }

  /** Drops the node's connection, if it has one, and connects to whatever listens at its address now. */
  dial(node: NodeRecord): void {
    this.hangUp(node);
    const machine = this.#listeners.get(socketOf(node));
    if (machine?.state !== "running" || node.flags.has("EVICTED")) return;

    if ((machine.version ?? this.version) !== this.version) {
      this.#attach(node, machine, "VERSION_MISMATCH");
      return;
    }
    const known = node.props.get(NODE_UNAME);
    if (known !== machine.hostname) this.#release(node);
    const taken = known !== machine.hostname && this.#hostnames.has(machine.hostname);
    // A node that has had a satellite of its own keeps trying; a new one is stuck until it is told to reconnect.
    if (taken && known !== undefined) return;

    this.#attach(node, machine, taken ? "DUPLICATE_UNAME" : "ONLINE");
    if (taken) return;
    node.props.set(NODE_UNAME, machine.hostname);
    if (!this.#hostnames.has(machine.hostname)) this.#hostnames.set(machine.hostname, node);
    remember(node, node.pools.all());
  }

  hangUp(node: NodeRecord): void {
    if (node.machine) this.#connected.get(node.machine)?.delete(node);
    node.machine = undefined;
    node.unheard = false;
    node.status = node.props.has(ACTIVE_INTERFACE) ? "OFFLINE" : "NO_STLT_CONN";
    this.#offline.set(node, socketOf(node));
    this.#wake();
  }

  /** A connection to the old address is left as it is. */
  addressChanged(node: NodeRecord): void {
    if (this.#offline.has(node)) this.hangUp(node);
    this.retryLater();
  }

  forget(node: NodeRecord): void {
    this.hangUp(node);
    this.#offline.delete(node);
    this.#release(node);
    this.retryLater();
  }

  /** The real controller retries for ever. Only a change can alter the outcome, so only a change sets the timer. */
  retryLater(): void {
    this.#later("retry", this.waits.retryMs, () => {
      // A satellite serves one connection, so a node that shares its machine keeps being thrown off.
      const shared = [...this.#connected.values()].filter((nodes) => nodes.size > 1).flatMap((nodes) => [...nodes]);
      for (const node of shared) if (node.status === "ONLINE") this.dial(node);
      for (const [node, socket] of this.#offline) if (this.#listeners.has(socket)) this.dial(node);
    });
  }

  /** Sends a request to a node's satellite. Undefined if it is offline; refused if it goes offline before answering. */
  async ask(node: NodeRecord, failure = "", needsStorage = false): Promise<Machine | undefined> {
    const { machine } = node;
    if (!machine || node.status !== "ONLINE") return undefined;
    while ((machine.state === "frozen" || (needsStorage && machine.storageHangs)) && node.machine === machine) {
      await new Promise<void>((resolve) => this.#waiting.add(resolve));
    }
    if (node.machine !== machine) throw new Refusal(Code.unknown, failure);
    return machine;
  }

  /** As `ask`, where one silent satellite fails the call for all. */
  async askAll(nodes: readonly NodeRecord[], failure = ""): Promise<void> {
    await Promise.all(nodes.filter((node) => node.machine?.state === "frozen").map((node) => this.ask(node, failure)));
  }

  /** Asks about thin pools. Each answer is remembered as it comes, even if another never does. */
  async measure(nodes: readonly NodeRecord[]): Promise<void> {
    refreshThinPools(nodes);
    const held = nodes.filter(({ machine }) => machine?.state === "frozen" || machine?.storageHangs);
    await Promise.all(held.filter((node) => thinPoolsOf(node).length > 0).map((node) => this.ask(node, "", true)));
    refreshThinPools(held);
  }

  /** The controller's own round of the thin pools. It starts with the first of them. */
  keepRefreshing(): void {
    this.#later("refresh", REFRESH_MS, () => {
      for (const nodes of this.#connected.values()) refreshThinPools(nodes);
      this.keepRefreshing();
    });
  }

  #attach(node: NodeRecord, machine: Machine, status: NodeRecord["status"]): void {
    this.#offline.delete(node);
    this.#connected.get(machine)?.add(node);
    node.machine = machine;
    node.status = status;
  }

  #follow(machine: Machine): void {
    const dropAll = () => {
      for (const node of this.#connected.get(machine) ?? []) this.hangUp(node);
    };
    this.#timers.get(machine)?.();
    this.#timers.delete(machine);
    for (const socket of machine.sockets) {
      if (machine.state !== "killed") this.#listeners.set(socket, machine);
      else if (this.#listeners.get(socket) === machine) this.#listeners.delete(socket);
    }
    if (machine.state === "killed") dropAll();
    if (machine.state === "frozen") this.#later(machine, this.waits.silenceMs, dropAll);
    if (machine.state === "running") this.retryLater();
    this.#changed();
    this.#wake();
  }

  #later(key: Timer, ms: number, action: () => void): void {
    if (ms === 0) action();
    else if (Number.isFinite(ms) && !this.#timers.has(key)) {
      const cancel = this.#clock.after(ms, () => {
        this.#timers.delete(key);
        action();
        this.#changed();
      });
      this.#timers.set(key, cancel);
    }
  }

  #release(node: NodeRecord): void {
    const hostname = node.props.get(NODE_UNAME) ?? "";
    if (this.#hostnames.get(hostname) === node) this.#hostnames.delete(hostname);
  }

  #wake(): void {
    for (const resolve of this.#waiting) resolve();
    this.#waiting.clear();
  }
}

function socketOf(node: NodeRecord): string {
  const via = node.interfaces.get(node.props.get(ACTIVE_INTERFACE) ?? "");
  return via?.satellite ? socketKey(via.address, via.satellite.port, via.satellite.type === "SSL") : "";
}
