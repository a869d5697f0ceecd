import * as z from "zod";
import { listReader } from "../runtime/model/list-reader.ts";
import { sharer } from "../runtime/model/share.ts";
import { parseJson, readData, readOutcome } from "./answers.ts";
import { LinstorError } from "./error.ts";
import {
  type ControllerVersion,
  connectionSchema,
  type LinstorNode,
  type LinstorPool,
  type LinstorResource,
  type LinstorSnapshot,
  type NodeConnection,
  nodeSchema,
  type Properties,
  poolSchema,
  propertiesSchema,
  type ResourceDefinition,
  type ResourceGroup,
  resourceDefinitionSchema,
  resourceGroupSchema,
  resourceSchema,
  snapshotSchema,
  versionSchema,
} from "./model/objects.ts";
import { SKIP_DISK } from "./model/properties.ts";
import { type ConfiguredResource, type Settings, settingsIndex } from "./model/quorum.ts";
import type {
  InterfaceRequest,
  NodeRequest,
  PhysicalStorageRequest,
  PoolRequest,
  PropertyChange,
} from "./model/requests.ts";
import { Code, type ReturnCode } from "./model/return-codes.ts";
import { type CallOptions, type LinstorClientOptions, type Request, Transport } from "./transport.ts";

export { LinstorError } from "./error.ts";
export type { CallOptions, LinstorClientOptions } from "./transport.ts";

export interface ViewOptions extends CallOptions {
  /** Only these nodes; an empty list asks for nothing. The views of pools and resources refuse an unknown name. */
  nodes?: readonly string[] | undefined;
}

/** `onRules` is given what has to be read anyway to know the volumes' quorum. */
export type RulesListener = {
  onRules?: ((rules: { resourceGroups: ResourceGroup[]; linstorProperties: Properties }) => void) | undefined;
};

export interface ResourceOptions extends ViewOptions, RulesListener {
  /** Only these volumes; an empty list asks for nothing, and an unknown name finds nothing. */
  resources?: readonly string[] | undefined;
  /** A reading that the caller makes at the same time. The quorum is taken from it, unless it lacks a volume. */
  definitions?: Promise<ResourceDefinition[]> | undefined;
}

export interface PoolOptions extends CallOptions {
  /** Take thin pools' figures from the controller's memory, which may be minutes old. For figures, see `measurePools`. */
  cached?: boolean | undefined;
}

/** What LINSTOR said about a write that succeeded, warnings included. */
export type Outcome = Promise<ReturnCode[]>;

type Target = Pick<Request, "route" | "path">;

/** LINSTOR takes 8 KiB for a request's line and headers together. */
const MAX_QUERY_LENGTH = 6_000;

/** Large, read again and again, and mostly unchanged. The same text gives the same objects, so treat them as read-only. */
const POLLED = new Set(["/v1/nodes", "/v1/view/storage-pools", "/v1/view/storage-pools?cached=true"]);

const nodesSchema = z.array(nodeSchema);
const poolsSchema = z.array(poolSchema);
// Compiled, since these answers grow with the volumes, and a drain waits while one is checked.
const resourcesSchema = z.compile(z.array(resourceSchema));
const definitionsSchema = z.compile(z.array(resourceDefinitionSchema));
const snapshotsSchema = z.array(snapshotSchema);
const groupsSchema = z.array(resourceGroupSchema);
const connectionsSchema = z.array(connectionSchema);

/**
 * LINSTOR's REST API. Calls fail with a `LinstorError`. A write that failed may still have taken effect, unless its
 * `failure` is `unsent`: read again before deciding what to do next.
 */
export class LinstorClient {
  readonly #transport: Transport;
  readonly #lastPolled = new Map<string, { text: string; data: unknown }>();

  /** Throws if a URL or the TLS settings cannot be used. Nothing is contacted until the first call. */
  constructor(options: LinstorClientOptions) {
    this.#transport = new Transport(options);
  }

  /** Fails the calls under way and closes every connection. */
  close(): void {
    this.#transport.close();
  }

  async version(options?: CallOptions): Promise<ControllerVersion> {
    return this.#read(at("/controller/version"), versionSchema, options);
  }

  /** These include passwords; see `isSecretKey`. */
  async controllerProperties(options?: CallOptions): Promise<Properties> {
    return this.#read(at("/controller/properties"), propertiesSchema, options);
  }

  async modifyControllerProperties(change: PropertyChange, options?: CallOptions): Outcome {
    return this.#write("POST", at("/controller/properties"), change, options);
  }

  async listNodes(options?: ViewOptions): Promise<LinstorNode[]> {
    return this.#view("/nodes", [], nodesSchema, options);
  }

  /** Undefined only if LINSTOR itself says that there is no such node. */
  async getNode(node: string, options?: CallOptions): Promise<LinstorNode | undefined> {
    try {
      return await this.#read(at("/nodes/{node}", node), nodeSchema, options);
    } catch (error) {
      if (error instanceof LinstorError && error.status === 404 && error.has(Code.nodeNotFound)) return undefined;
      throw error;
    }
  }

  /** Registers a satellite. Takes a second if nothing answers at its address, and then succeeds with a warning. */
  async createNode(node: NodeRequest, options?: CallOptions): Outcome {
    return this.#write("POST", at("/nodes"), { ...node, type: "Satellite" }, options);
  }

  async modifyNode(node: string, change: PropertyChange, options?: CallOptions): Outcome {
    return this.#write("PUT", at("/nodes/{node}", node), change, options);
  }

  /** Drops the node's connection and dials its present address, which a change of address alone does not do. */
  async reconnectNode(node: string, options?: CallOptions): Outcome {
    return this.#write("PUT", at("/nodes/{node}/reconnect", node), undefined, options);
  }

  /**
   * Flags the node `EVACUATE` and starts to move its replicas. One with nowhere to go is only a warning
   * (`Code.notEvacuating`) and waits for the next call, as does every move after a restart of the controller.
   * A call during a resync adds a surplus replica.
   */
  async evacuateNode(node: string, options?: CallOptions & { avoid?: string[] }): Outcome {
    const body = options?.avoid?.length ? { do_not_target: options.avoid } : {};
    return this.#write("PUT", at("/nodes/{node}/evacuate", node), body, options);
  }

  /** Clears `EVACUATE` or `EVICTED`, and is refused if the node has neither. A move under way still ends. */
  async restoreNode(node: string, options?: CallOptions): Outcome {
    return this.#write("PUT", at("/nodes/{node}/restore", node), {}, options);
  }

  /**
   * Erases the node's replicas, even a volume's only one, unless one is in use there. For an evicted node it only
   * warns (`Code.evicted`).
   */
  async deleteNode(node: string, options?: CallOptions): Outcome {
    return this.#write("DELETE", at("/nodes/{node}", node), undefined, options);
  }

  /** Forgets the node with its replicas and snapshots, for good. Refused while online (`Code.stillConnected`). */
  async loseNode(node: string, options?: CallOptions): Outcome {
    return this.#write("DELETE", at("/nodes/{node}/lost", node), undefined, options);
  }

  async createInterface(node: string, wanted: InterfaceRequest, options?: CallOptions): Outcome {
    return this.#write("POST", at("/nodes/{node}/net-interfaces", node), wanted, options);
  }

  async modifyInterface(node: string, wanted: InterfaceRequest, options?: CallOptions): Outcome {
    return this.#write("PUT", at("/nodes/{node}/net-interfaces/{name}", node, wanted.name), wanted, options);
  }

  async deleteInterface(node: string, name: string, options?: CallOptions): Outcome {
    return this.#write("DELETE", at("/nodes/{node}/net-interfaces/{name}", node, name), undefined, options);
  }

  async viewPools(options?: ViewOptions & PoolOptions): Promise<LinstorPool[]> {
    return this.#view("/view/storage-pools", poolQuery(options), poolsSchema, options);
  }

  async listPools(node: string, options?: PoolOptions): Promise<LinstorPool[]> {
    return this.#read(withQuery(at("/nodes/{node}/storage-pools", node), poolQuery(options)), poolsSchema, options);
  }

  /** If the backend is missing, this fails and the pool is registered all the same. */
  async createPool(node: string, pool: PoolRequest, options?: CallOptions): Outcome {
    return this.#write("POST", at("/nodes/{node}/storage-pools", node), pool, options);
  }

  async modifyPool(node: string, pool: string, change: PropertyChange, options?: CallOptions): Outcome {
    return this.#write("PUT", at("/nodes/{node}/storage-pools/{pool}", node, pool), change, options);
  }

  /** Forgets a pool and leaves its backend alone. Refused while it holds volumes. */
  async deletePool(node: string, pool: string, options?: CallOptions): Outcome {
    return this.#write("DELETE", at("/nodes/{node}/storage-pools/{pool}", node, pool), undefined, options);
  }

  /** Formats the devices. LINSTOR does not check that they are blank, and forces `zpool create`: the caller must. */
  async createPhysicalStorage(node: string, storage: PhysicalStorageRequest, options?: CallOptions): Outcome {
    return this.#write("POST", at("/physical-storage/{node}", node), storage, options);
  }

  /** Asks the satellites, so a silent one fails the call unless `nodes` leaves it out. */
  async viewResources(options?: ResourceOptions): Promise<LinstorResource[]> {
    const filters = filtersFor("resources", options?.resources, MAX_QUERY_LENGTH / 2);
    const parts = filters.map((filter) => this.#view("/view/resources", filter, resourcesSchema, options));
    return (await Promise.all(parts)).flat();
  }

  /** The replicas in these pools whose disk has failed. It asks no satellite, unless one of the pools is thin. */
  async viewSkippedDisks(pools: readonly string[], options?: CallOptions): Promise<LinstorResource[]> {
    const parts = filtersFor("storage_pools", pools, MAX_QUERY_LENGTH / 2).map((filter) =>
      this.#view("/view/resources", [`props=${encodeURIComponent(SKIP_DISK)}`, ...filter], resourcesSchema, options),
    );
    return (await Promise.all(parts)).flat();
  }

  /** `viewResources` with each volume's quorum setting, which that view lacks. */
  async viewReplicas(options: ResourceOptions = {}): Promise<ConfiguredResource[]> {
    return this.addQuorum(await this.viewResources(options), options);
  }

  /** One volume's replicas, without `volumes` and so without the state of their disks. It asks no satellite. */
  async listResources(name: string, options?: CallOptions): Promise<LinstorResource[]> {
    return this.#read(at("/resource-definitions/{resource}/resources", name), resourcesSchema, options);
  }

  /** Changes the given objects. */
  async addQuorum(resources: LinstorResource[], options: ResourceOptions = {}): Promise<ConfiguredResource[]> {
    if (!resources.some((one) => one.layer_object?.drbd)) return resources;
    const [definitions, groups, controller] = await Promise.all([
      this.#definitionsOf(resources, options),
      this.listResourceGroups(options),
      this.controllerProperties(options),
    ]);
    options.onRules?.({ resourceGroups: groups, linstorProperties: controller });
    const [settingsFor, share] = [settingsIndex(definitions, groups, controller), sharer()];
    let [name, settings]: [string?, Settings?] = [];
    for (const one of resources) {
      // LINSTOR lists a volume's replicas together.
      if (one.name !== name) [name, settings] = [one.name, share(settingsFor(one.name))];
      Object.assign(one, settings);
    }
    return resources;
  }

  async #definitionsOf(resources: LinstorResource[], options: ResourceOptions): Promise<ResourceDefinition[]> {
    const known = await options.definitions?.catch(() => undefined);
    const defined = new Set(known?.map(({ name }) => name));
    if (known && resources.every(({ name }) => defined.has(name))) return known;
    const names = options.resources && resources.map(({ name }) => name);
    const parts = filtersFor("resource_definitions", names, MAX_QUERY_LENGTH).map((filter) =>
      this.#list(withQuery(at("/resource-definitions"), filter), definitionsSchema, options),
    );
    return (await Promise.all(parts)).flat();
  }

  async viewSnapshots(options?: ViewOptions): Promise<LinstorSnapshot[]> {
    const snapshots = await this.#view("/view/snapshots", [], snapshotsSchema, options);
    // A snapshot on several nodes is in the answer to each request that names one of them.
    return [...new Map(snapshots.map((one) => [`${one.resource_name}/${one.name}`, one])).values()];
  }

  async listResourceDefinitions(
    options?: CallOptions & { names?: string[] | undefined },
  ): Promise<ResourceDefinition[]> {
    const parts = filtersFor("resource_definitions", options?.names, MAX_QUERY_LENGTH).map((filter) => {
      const target = withQuery(at("/resource-definitions"), ["with_volume_definitions=true", ...filter]);
      return this.#list(target, definitionsSchema, options);
    });
    return (await Promise.all(parts)).flat();
  }

  async createResourceDefinition(
    name: string,
    group: string,
    layers: readonly string[],
    props: Properties,
    peerSlots: number | undefined,
    options?: CallOptions,
  ): Outcome {
    const resource_definition = {
      name,
      resource_group_name: group,
      props,
      layer_data: layers.map((type) => ({ type })),
    };
    return this.#write(
      "POST",
      at("/resource-definitions"),
      { resource_definition, drbd_peer_slots: peerSlots },
      options,
    );
  }

  /** Volume 0. It gets a new `DrbdCurrentGi`, even if the request has one. */
  async createVolumeDefinition(name: string, sizeKib: number, options?: CallOptions): Outcome {
    const body = { volume_definition: { volume_number: 0, size_kib: sizeKib } };
    return this.#write("POST", at("/resource-definitions/{resource}/volume-definitions", name), body, options);
  }

  async modifyVolumeDefinition(name: string, volume: number, change: PropertyChange, options?: CallOptions): Outcome {
    const target = at("/resource-definitions/{resource}/volume-definitions/{volume_number}", name, `${volume}`);
    return this.#write("PUT", target, change, options);
  }

  /** An LV of the right name is taken as it is, with its DRBD metadata, unless it is too small. */
  async createReplicas(
    name: string,
    layers: readonly string[],
    replicas: readonly { node: string; pool: string; nodeId: number | undefined }[],
    options?: CallOptions,
  ): Outcome {
    const body = replicas.map(({ node, pool, nodeId }) => ({
      resource: { node_name: node, props: { StorPoolName: pool } },
      layer_list: layers,
      drbd_node_id: nodeId,
    }));
    return this.#write("POST", at("/resource-definitions/{resource}/resources", name), body, options);
  }

  async modifyResourceDefinition(name: string, change: PropertyChange, options?: CallOptions): Outcome {
    return this.#write("PUT", at("/resource-definitions/{resource}", name), change, options);
  }

  async modifyResource(name: string, node: string, change: PropertyChange, options?: CallOptions): Outcome {
    return this.#write("PUT", at("/resource-definitions/{resource}/resources/{node}", name, node), change, options);
  }

  /**
   * Adds a replica in this pool, or gives a disk to the diskless one on the node. LINSTOR checks every rule of the
   * resource group but those for zones, where it would count the replica that is being replaced.
   */
  async addDisk(name: string, node: string, pool: string, options?: CallOptions): Outcome {
    const zones = { replicas_on_same: [], replicas_on_different: [], x_replicas_on_different_map: {} };
    const place = { node_name_list: [node], storage_pool_list: [pool] };
    const select_filter = { place_count: 0, additional_place_count: 1, ...place, ...zones };
    return this.#write("POST", at("/resource-definitions/{resource}/autoplace", name), { select_filter }, options);
  }

  /** The replica has a vote. LINSTOR then deletes a tie-breaker of its own that it no longer needs. */
  async addDiskless(name: string, node: string, options?: CallOptions): Outcome {
    const body = [{ resource: { node_name: node, flags: ["DRBD_DISKLESS"] } }];
    return this.#write("POST", at("/resource-definitions/{resource}/resources", name), body, options);
  }

  /** Erases the replica's disk and leaves it diskless, even while it is in use. LINSTOR checks no other disk's state. */
  async removeDisk(name: string, node: string, options?: CallOptions): Outcome {
    const target = at("/resource-definitions/{resource}/resources/{node}/toggle-disk/diskless", name, node);
    return this.#write("PUT", target, undefined, options);
  }

  /** If the node is offline, its replica is only marked, but the peers forget it at once. */
  async deleteResource(name: string, node: string, options?: CallOptions): Outcome {
    return this.#write(
      "DELETE",
      at("/resource-definitions/{resource}/resources/{node}", name, node),
      undefined,
      options,
    );
  }

  /** Erases a volume with all its replicas. Refused while it is in use or has snapshots. */
  async deleteResourceDefinition(name: string, options?: CallOptions): Outcome {
    return this.#write("DELETE", at("/resource-definitions/{resource}", name), undefined, options);
  }

  async listResourceGroups(options?: CallOptions): Promise<ResourceGroup[]> {
    return this.#read(at("/resource-groups"), groupsSchema, options);
  }

  async createResourceGroup(name: string, filter: ResourceGroup["select_filter"], options?: CallOptions): Outcome {
    return this.#write("POST", at("/resource-groups"), { name, select_filter: filter }, options);
  }

  async modifyResourceGroup(name: string, change: PropertyChange, options?: CallOptions): Outcome {
    return this.#write("PUT", at("/resource-groups/{resource_group}", name), change, options);
  }

  /** What each report is about, as LINSTOR words it, without its text. Asks the satellites. */
  async listErrorReports(options?: CallOptions): Promise<unknown[]> {
    return this.#read(at("/error-reports"), z.array(z.unknown()), options);
  }

  /** Only pairs that have properties are listed. */
  async listNodeConnections(options?: CallOptions): Promise<NodeConnection[]> {
    return this.#read(at("/node-connections"), connectionsSchema, options);
  }

  async modifyNodeConnection(a: string, b: string, change: PropertyChange, options?: CallOptions): Outcome {
    return this.#write("PUT", at("/node-connections/{a}/{b}", a, b), change, options);
  }

  async #read<T>(target: Target, schema: z.ZodType<T>, options: CallOptions = {}): Promise<T> {
    const request: Request = { method: "GET", ...target };
    const answer = await this.#transport.send(request, options);
    if (!POLLED.has(target.path)) return readData(request, answer, schema);
    const last = this.#lastPolled.get(target.path);
    const data =
      answer.status === 200 && answer.text === last?.text ? (last.data as T) : readData(request, answer, schema);
    this.#lastPolled.set(target.path, { text: answer.text, data });
    return data;
  }

  /** For a list that may be long. Its items share what they have in common, so treat them as read-only. */
  async #list<T>(target: Target, schema: z.ZodType<T[]>, options: CallOptions = {}): Promise<T[]> {
    if (POLLED.has(target.path)) return this.#read(target, schema, options);
    let taken: T[] = [];
    const begin: Request["begin"] = () => {
      const share = sharer();
      taken = [];
      return listReader(/^\[/, (list) => {
        const { success, data = [] } = schema.safeParse(parseJson(list));
        for (const item of data) taken.push(share(item));
        return success;
      });
    };
    const request: Request = { method: "GET", ...target, begin };
    const answer = await this.#transport.send(request, options);
    return taken.concat(readData(request, answer, schema, taken.length));
  }

  async #write(method: Request["method"], target: Target, body: object | undefined, options: CallOptions = {}) {
    const request: Request = { method, ...target, body };
    return readOutcome(request, await this.#transport.send(request, options));
  }

  async #view<T>(route: string, query: string[], schema: z.ZodType<T[]>, options: ViewOptions = {}): Promise<T[]> {
    const filters = filtersFor("nodes", options.nodes, MAX_QUERY_LENGTH - query.join("&").length);
    const parts = filters.map((filter) => this.#list(withQuery(at(route), [...query, ...filter]), schema, options));
    return (await Promise.all(parts)).flat();
  }
}

function at(template: string, ...names: string[]): Target {
  const route = `/v1${template}`;
  const path = route.replace(/\{\w+\}/g, () => {
    const name = names.shift() ?? "";
    // A server resolves these: deleting the pool ".." would delete its node.
    if (/^\.{0,2}$|[/\\;]/.test(name))
      throw new LinstorError("unsent", `${JSON.stringify(name)} is not a LINSTOR name`);
    return encodeURIComponent(name);
  });
  return { route, path };
}

function withQuery({ route, path }: Target, query: string[]): Target {
  return { route, path: query.length > 0 ? `${path}?${query.join("&")}` : path };
}

function poolQuery(options: PoolOptions | undefined): string[] {
  return options?.cached ? ["cached=true"] : [];
}

/** Splits a filter over as many requests as it needs. */
function filtersFor(parameter: string, names: readonly string[] | undefined, room: number): string[][] {
  if (!names) return [[]];
  const filters: string[][] = [];
  let length = Number.POSITIVE_INFINITY;
  for (const name of new Set(names.map((one) => one.toLowerCase()))) {
    const term = `${parameter}=${encodeURIComponent(name)}`;
    if (length + term.length > room) {
      filters.push([]);
      length = 0;
    }
    filters.at(-1)?.push(term);
    length += term.length + 1;
  }
  return filters;
}
