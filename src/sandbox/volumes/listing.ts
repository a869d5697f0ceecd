import { sameName } from "../../linstor/model/address.ts";
import { QUORUM } from "../../linstor/model/quorum.ts";
import type { SimulatedLinstor } from "../simulator/server.ts";
import { occupy } from "../simulator/space.ts";

type Listed = { disks: string[]; diskless: string[]; pools: string[]; sizeBytes: number; quorum?: string | undefined };

/** Enters the sandbox's replicated volumes in the simulated LINSTOR, so that all who ask it find them. */
export class Listing {
  readonly #linstor: SimulatedLinstor;
  readonly #users = new Map<string, string>();
  readonly #heals = new Map<string, () => void>();

  constructor(linstor: SimulatedLinstor) {
    this.#linstor = linstor;
  }

  knows(node: string): boolean {
    return this.#linstor.world.nodes.get(node) !== undefined;
  }

  /** The node's first pool among `pools`, or with none named its first of all. */
  poolOn(node: string, pools: string[]): string | undefined {
    const all = this.#linstor.world.nodes.get(node)?.pools.all() ?? [];
    const isWanted = (name: string): boolean => pools.length === 0 || pools.some((pool) => sameName(pool, name));
    return all.find(({ name, provider }) => provider !== "DISKLESS" && isWanted(name))?.name;
  }

  add(name: string, { disks, diskless: [tieBreaker], pools, sizeBytes, quorum }: Listed): void {
    if (this.#has(name)) return;
    const own = new Set(disks.map((node) => this.poolOn(node, pools)));
    const [pool] = own.size === 1 ? own : [];
    const props = quorum ? { [QUORUM]: quorum } : undefined;
    const sizeKib = Math.ceil(sizeBytes / 1024);
    this.#linstor.volumes.add({ name, replicas: disks, tieBreaker, pool, props, sizeKib, usedKib: sizeKib });
  }

  remove(name: string): void {
    const definition = this.#linstor.world.definitions.get(name);
    if (definition) for (const replica of definition.replicas) occupy(definition, replica, -1);
    this.#linstor.world.definitions.delete(name);
    this.#users.delete(name);
  }

  open(name: string, node: string): void {
    if (!this.#has(name) || !this.knows(node)) return;
    this.#linstor.volumes.use(name, node);
    this.#users.set(name, node);
  }

  /** After a fail-over, the old node closes it later than the new one opens it. */
  close(name: string, node: string): void {
    if (this.#has(name) && this.#users.get(name) === node) this.#linstor.volumes.use(name, undefined);
  }

  /** All its links go at once. One by one, it would keep quorum for a moment and leave a survivor Outdated. */
  setCutOff(node: string, cutOff: boolean): void {
    const heal = this.#heals.get(node);
    this.#heals.delete(node);
    if (cutOff && this.knows(node)) this.#heals.set(node, this.#linstor.volumes.isolate(node));
    heal?.();
  }

  #has(name: string): boolean {
    return this.#linstor.world.definitions.get(name) !== undefined;
  }
}
