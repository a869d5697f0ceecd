import { sameName } from "../../linstor/model/address.ts";
import type { SimulatedLinstor } from "../simulator/server.ts";

type Listed = { disks: string[]; diskless: string[]; pools: string[]; sizeBytes: number };

/** Enters the sandbox's replicated volumes in the simulated LINSTOR, so that all who ask it find them. */
export class Listing {
  readonly #linstor: SimulatedLinstor;
  readonly #users = new Map<string, string>();
  readonly #cuts = new Map<string, () => void>();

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

  add(name: string, { disks, diskless: [tieBreaker], pools, sizeBytes }: Listed): void {
    if (this.#has(name)) return;
    const own = new Set(disks.map((node) => this.poolOn(node, pools)));
    const [pool] = own.size === 1 ? own : [];
    this.#linstor.volumes.add({ name, replicas: disks, tieBreaker, pool, sizeKib: Math.ceil(sizeBytes / 1024) });
  }

  remove(name: string): void {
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

  setLink(a: string, b: string, up: boolean): void {
    const key = [a, b].sort().join(" ");
    this.#cuts.get(key)?.();
    this.#cuts.delete(key);
    if (!up && a !== b && this.knows(a) && this.knows(b)) this.#cuts.set(key, this.#linstor.volumes.cut(a, b));
  }

  #has(name: string): boolean {
    return this.#linstor.world.definitions.get(name) !== undefined;
  }
}
