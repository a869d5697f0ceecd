import type { Clock } from "../../runtime/clock.ts";
import {
  arePeers,
  describe,
  type IsLinkUp,
  isWritable,
  mayPromote,
  type Replica,
  type SimulatedResource,
  settle,
} from "./replicas.ts";

export type ReplicationOptions = {
  clock: Clock;
  /** How long one end of one connection takes to notice that the other is gone. */
  detectionMs(node: string): number;
  /** Gets a node's lines of `events2`. */
  print(node: string, lines: string[]): void;
};

export type ResourceSpec = { disks: string[]; diskless?: string[]; quorum?: boolean; onNoQuorum?: string };

const CONNECT_MS = 500;

/** Simulated DRBD on a set of nodes, as their kernels report it, with time passing between a fault and its notice. */
export class Replication {
  readonly #options: ReplicationOptions;
  readonly #resources = new Map<string, SimulatedResource>();
  readonly #off = new Set<string>();
  readonly #cuts = new Set<string>();
  readonly #printed = new WeakMap<Replica, Map<string, string>>();
  readonly #timers = new Set<string>();
  /** Connections that have missed a packet. They never carry one again, and have to be made anew. */
  readonly #broken = new WeakMap<Replica, Set<Replica>>();

  constructor(options: ReplicationOptions) {
    this.#options = options;
  }

  add(name: string, { disks, diskless = [], quorum = true, onNoQuorum = "suspend-io" }: ResourceSpec): void {
    const resource: SimulatedResource = { name, quorum, onNoQuorum, replicas: [] };
    this.#resources.set(name, resource);
    for (const node of [...disks, ...diskless]) this.#join(resource, node, !disks.includes(node));
    this.#update(resource);
  }

  /** Makes `node` a diskless client, unless it has a replica. */
  attach(name: string, node: string): void {
    const resource = this.#resources.get(name);
    if (!resource || this.#replica(name, node)) return;
    this.#join(resource, node, true);
    this.#update(resource);
  }

  remove(name: string): void {
    const replicas = this.#resources.get(name)?.replicas.splice(0) ?? [];
    this.#resources.delete(name);
    for (const { node, up } of replicas) if (up) this.#options.print(node, [`destroy resource name:${name}`]);
  }

  nodesOf(name: string): string[] {
    return this.#resources.get(name)?.replicas.map(({ node }) => node) ?? [];
  }

  /** What `drbdsetup show --json` prints there. */
  show(node: string): string {
    const local = [...this.#resources.values()].filter(({ name }) => this.#replica(name, node)?.up);
    return JSON.stringify(
      local.map(({ name, quorum, onNoQuorum }) => ({
        resource: name,
        options: { quorum: quorum ? "majority" : "off", "on-no-quorum": onNoQuorum },
      })),
    );
  }

  setLink(a: string, b: string, up: boolean): void {
    if (a === b || up !== this.#cuts.has(`${a} ${b}`)) return;
    for (const key of [`${a} ${b}`, `${b} ${a}`]) this.#cuts[up ? "delete" : "add"](key);
    for (const resource of this.#resources.values()) this.#update(resource);
  }

  /** Going down is silent, as in a power cut. */
  setRunning(node: string, up: boolean): void {
    if (up !== this.#off.has(node)) return;
    this.#off[up ? "delete" : "add"](node);
    for (const resource of this.#resources.values()) {
      const replica = this.#replica(resource.name, node);
      if (replica) Object.assign(replica, { up, open: false, primary: false, failing: false, sees: new Set() });
      if (replica) this.#printed.delete(replica);
      this.#update(resource);
    }
  }

  /** False if DRBD refuses. */
  open(name: string, node: string, readOnly = false): boolean {
    const [resource, replica] = [this.#resources.get(name), this.#replica(name, node)];
    if (!resource || !replica) return false;
    if (replica.open) return !replica.failing;
    const inTouch = [...replica.sees].every((peer) => this.#carries(replica, peer));
    if (!inTouch || !mayPromote(replica, resource, this.#carries)) return false;
    this.#change(name, node, { open: true, primary: !readOnly });
    return true;
  }

  close(name: string, node: string): void {
    if (!this.#replica(name, node)?.open) return;
    this.#change(name, node, { open: false, primary: false, failing: false });
  }

  forceSecondary(name: string, node: string): void {
    this.#change(name, node, { primary: false, failing: this.#replica(name, node)?.open ?? false });
  }

  isWritable(name: string, node: string): boolean {
    const replica = this.#replica(name, node);
    return !!replica && isWritable(replica, this.#carries);
  }

  /** Whether a process that writes there hangs, and so cannot end. */
  isStuck(name: string, node: string): boolean {
    const suspends = this.#resources.get(name)?.onNoQuorum === "suspend-io";
    return suspends && !!this.#replica(name, node)?.primary && !this.isWritable(name, node);
  }

  #replica(name: string, node: string): Replica | undefined {
    return this.#resources.get(name)?.replicas.find((replica) => replica.node === node);
  }

  #change(name: string, node: string, change: Partial<Replica>): void {
    const resource = this.#resources.get(name);
    Object.assign(this.#replica(name, node) ?? {}, change);
    if (resource) this.#update(resource);
  }

  #join({ replicas }: SimulatedResource, node: string, diskless: boolean): void {
    const state = {
      open: false,
      primary: false,
      failing: false,
      quorum: false,
      stale: false,
      outdated: false,
      alone: false,
    };
    const replica: Replica = {
      ...state,
      node,
      id: replicas.length,
      diskless,
      up: !this.#off.has(node),
      primaries: new Set(),
      sees: new Set(),
    };
    this.#broken.set(replica, new Set());
    for (const peer of replicas.filter((each) => this.#reaches(replica, each))) this.#connect(replica, peer);
    replicas.push(replica);
  }

  #reaches(a: Replica, b: Replica): boolean {
    return arePeers(a, b) && a.up && b.up && !this.#cuts.has(`${a.node} ${b.node}`);
  }

  readonly #carries: IsLinkUp = (a, b) => a.sees.has(b) && b.sees.has(a) && !this.#broken.get(a)?.has(b);

  #connect(a: Replica, b: Replica): void {
    a.sees.add(b);
    b.sees.add(a);
    this.#broken.get(a)?.delete(b);
    this.#broken.get(b)?.delete(a);
  }

  #later(resource: SimulatedResource, key: string, ms: () => number, action: () => void): void {
    if (this.#timers.has(key)) return;
    this.#timers.add(key);
    this.#options.clock.after(ms(), () => {
      this.#timers.delete(key);
      action();
      this.#update(resource);
    });
  }

  #update(resource: SimulatedResource): void {
    const pairs = resource.replicas.flatMap((a) =>
      resource.replicas.filter((b) => a !== b).map((b) => [a, b] as const),
    );
    for (const [a, b] of pairs) if (!this.#reaches(a, b)) this.#broken.get(a)?.add(b);
    for (const [a, b] of pairs.filter((pair) => !this.#carries(...pair))) {
      const key = `${resource.name} ${a.id} ${b.id}`;
      if (a.sees.has(b)) {
        this.#later(
          resource,
          `lose ${key}`,
          () => this.#options.detectionMs(a.node),
          () => this.#carries(a, b) || a.sees.delete(b),
        );
      } else if (this.#reaches(a, b)) {
        this.#later(
          resource,
          `meet ${key}`,
          () => CONNECT_MS,
          () => {
            if (!this.#reaches(a, b) || this.#carries(a, b)) return;
            // The other end learns from the new connection that its old one is gone.
            if (b.sees.delete(a)) this.#update(resource);
            this.#connect(a, b);
          },
        );
      }
    }
    // Twice, since a resync or a demotion in the first round can let another replica write.
    settle(resource, this.#carries);
    settle(resource, this.#carries);
    for (const replica of resource.replicas) {
      const [before, after] = [this.#printed.get(replica), describe(replica, resource, this.#carries)];
      const changed = [...after].filter(([key, state]) => before?.get(key) !== state);
      this.#printed.set(replica, after);
      const lines = changed.map(([key, state]) => `${before?.has(key) ? "change" : "create"} ${key} ${state}`);
      if (lines.length > 0) this.#options.print(replica.node, lines);
    }
  }
}
