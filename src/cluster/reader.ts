/**
 * Fills a `ClusterState` step by step, for a command that needs only some objects of a part, or that learns from one
 * part what to read of the next. `readClusterState` is the simpler way for a command that needs whole parts.
 */

import { shownLayoutOf } from "../decide/volumes/observed.ts";
import type { KubeClient, Scope } from "../kube/client.ts";
import type { Named } from "../kube/model/object.ts";
import type { Resource, Stored } from "../kube/resources.ts";
import type { CallOptions, LinstorClient } from "../linstor/client.ts";
import { sharer } from "../runtime/model/share.ts";
import { ifServed } from "./kinds.ts";
import { currentPools } from "./linstor/pools.ts";
import { currentReplicas } from "./linstor/replicas.ts";
import { preferablyOn } from "./logical-volumes.ts";
import {
  type ClusterState,
  emptyState,
  type KubePart,
  lookUp,
  type ObjectOf,
  type Part,
  resourcesOf,
} from "./state.ts";
import { unseenOf } from "./unseen.ts";

/** Past this many objects of a kind, one list costs the API server less than a request for each. */
const MAX_GETS = 20;

/** Without a `namespace` it covers all of them, also for a part that is otherwise Zea's own. */
export type Selection<T> = Scope & {
  /** Applied to each object as it arrives, so that other objects take no memory. */
  keep?: ((object: T) => boolean) | undefined;
  /** Lets a server that can do so send only the objects of this node. `keep` has to drop the others. */
  node?: string | undefined;
  /** Chooses among the part's resources. LogicalVolumes have one for each driver name. */
  only?: ((resource: Resource<unknown>) => boolean) | undefined;
};

/** LINSTOR's part of a state that was read whole. */
export type KnownVolumes = ClusterState<"resources" | "linstorNodes" | "pools">;

type Options = {
  /** A read that fails is added to `unseen`, and leaves its part as it was. Otherwise it throws. */
  tolerant?: boolean;
  /** Every list shows the etcd revision of the first one. */
  oneRevision?: boolean;
  signal?: AbortSignal | undefined;
};

export class StateReader {
  readonly state: ClusterState & Required<Pick<ClusterState, "narrowed">>;
  readonly #client: KubeClient;
  readonly #options: Options;
  #revision: string | undefined;

  constructor({ client, namespace }: { client: KubeClient; namespace: string }, options: Options = {}) {
    this.state = { ...emptyState(namespace), narrowed: {} };
    this.#client = client;
    this.#options = options;
  }

  /** Adds the objects of every selection, or none if one fails, and returns them. Without a selection it reads all. */
  async list<P extends KubePart>(part: P, ...selections: Selection<ObjectOf<P>>[]): Promise<ObjectOf<P>[]> {
    const requests = (selections.length > 0 ? selections : [{}]).flatMap(
      ({ only = () => true, node, ...selection }: Selection<ObjectOf<P>>) =>
        resourcesOf(part)
          .filter(only)
          .map((resource) => {
            const list = (scope: Scope) => this.objects(resource, { ...(selection as Selection<unknown>), ...scope });
            return this.#attempt(part, resource, preferablyOn(node, list));
          }),
    );
    const lists = await Promise.all(requests);
    if (lists.includes(undefined)) return [];
    const found = lists.flatMap((objects) => objects ?? []) as ObjectOf<P>[];
    this.add(part, found);
    if (selections.length === 0) delete this.state.narrowed[part];
    return found;
  }

  /** Adds the named objects, unless it is known already whether they exist. */
  async get<P extends KubePart>(
    part: P,
    names: string[],
    { namespace, only = () => true }: Selection<never> = {},
  ): Promise<void> {
    const wanted = new Set(names.filter((name) => name && lookUp(this.state, part, name) === undefined));
    const keep = ({ metadata }: Named): boolean => wanted.has(metadata.name);
    const read = async (resource: Resource<unknown>, batch: string[]): Promise<void> => {
      const request: Promise<Named[] | Named | undefined> =
        batch.length > 1
          ? this.objects(resource, { namespace, keep })
          : this.#client.get(resource, { name: batch[0] ?? "", namespace }).then((found) => found ?? []);
      const found = await this.#attempt(part, resource, request);
      if (found !== undefined) this.add(part, [found ?? []].flat(), batch);
    };
    const batches = wanted.size > MAX_GETS ? [[...wanted]] : [...wanted].map((name) => [name]);
    await Promise.all(
      resourcesOf(part)
        .filter(only)
        .flatMap((resource) => batches.map((batch) => read(resource, batch))),
    );
  }

  /** Adds LINSTOR's named volumes, and the nodes that hold them or are in `others`. Without `others`, every node. */
  async volumes(client: LinstorClient, call: CallOptions, names: string[], others?: string[]): Promise<void> {
    const { unseen } = this.state;
    const resources = await currentReplicas(client, { ...call, resources: [...new Set(names)] }, unseen);
    const nodes = others && [...new Set([...others, ...shownLayoutOf(resources).keys()])];
    const linstorNodes = await client.listNodes({ ...call, nodes });
    const pools = await currentPools(
      client,
      { ...call, nodes: others && linstorNodes.map(({ name }) => name) },
      unseen,
    );
    this.#addVolumes({ resources, linstorNodes, pools }, names, nodes);
  }

  /** The same, out of an earlier reading, with what that could not see. */
  volumesFrom(known: KnownVolumes, names: string[], others?: string[]): void {
    const wanted = new Set(names.map((name) => name.toLowerCase()));
    const resources = known.resources?.filter(({ name }) => wanted.has(name.toLowerCase()));
    const nodes = others && [...new Set([...others, ...shownLayoutOf(resources ?? []).keys()])];
    const isNear = (node: string): boolean => nodes?.includes(node.toLowerCase()) ?? true;
    const linstorNodes = known.linstorNodes?.filter(({ name }) => isNear(name));
    const pools = known.pools?.filter(({ node_name }) => isNear(node_name));
    const parts = ["resources", "linstorNodes", "pools", "diskStates", "poolFigures"];
    this.state.unseen.push(...known.unseen.filter(({ part }) => parts.includes(part)));
    if (resources && linstorNodes && pools) this.#addVolumes({ resources, linstorNodes, pools }, names, nodes);
  }

  #addVolumes(
    found: Pick<KnownVolumes, "resources" | "linstorNodes" | "pools">,
    names: string[],
    nodes?: string[],
  ): void {
    const { narrowed } = Object.assign(this.state, found);
    narrowed.resources = new Set(names);
    if (nodes) Object.assign(narrowed, { linstorNodes: new Set(nodes), pools: new Set() });
  }

  /** For objects that the caller has read itself. Those of `asked` that are not among them do not exist. */
  add(part: KubePart, objects: Named[], asked: string[] = []): void {
    const { state } = this;
    const keyOf = ({ apiVersion, metadata }: Named): string => `${apiVersion} ${metadata.namespace} ${metadata.name}`;
    if (!state[part]) state.narrowed[part] = new Set();
    for (const name of asked) state.narrowed[part]?.add(name);
    const merged = new Map([...(state[part] ?? []), ...objects].map((one) => [keyOf(one), one]));
    Object.assign(state, { [part]: [...merged.values()] });
  }

  note(part: string, what: string, error: unknown): undefined {
    const { unseen } = this.state;
    if (!unseen.some((one) => one.part === part)) unseen.push(unseenOf(part, what, error));
  }

  /** Lists a resource without adding it to the state, and throws if it cannot. Its objects lose `managedFields`, and are read-only. */
  async objects<T>(
    resource: Resource<T>,
    { keep = () => true, ...scope }: Omit<Selection<Stored<T>>, "only" | "node"> = {},
  ): Promise<Stored<T>[]> {
    const { oneRevision, signal } = this.#options;
    const kept: Stored<T>[] = [];
    const share = sharer();
    const cut = (object: Stored<T>): Stored<T> | undefined => {
      if (!keep(object)) return undefined;
      delete object.metadata.managedFields;
      return share(object);
    };
    for await (const page of this.#client.pages(resource, { ...scope, revision: this.#revision }, { signal }, cut)) {
      if (oneRevision) this.#revision ??= page.resourceVersion;
      kept.push(...page.items);
    }
    return kept;
  }

  /** Null if the kind is not installed, and undefined if the request has failed. */
  async #attempt<T>(part: Part, resource: Resource<unknown>, request: Promise<T>): Promise<T | null | undefined> {
    try {
      const found = await ifServed(this.#client, resource, request);
      if (found === undefined) this.state.absent.push(part);
      return found ?? null;
    } catch (error) {
      if (!this.#options.tolerant) throw error;
      return this.note(resource.plural, resource.plural, error);
    }
  }
}
