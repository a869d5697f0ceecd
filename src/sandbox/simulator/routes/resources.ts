import * as z from "zod";
import { sameName } from "../../../linstor/model/address.ts";
import { Code } from "../../../linstor/model/return-codes.ts";
import { saysUpToDate } from "../drbd.ts";
import { applyChange, changeBody } from "../properties.ts";
import { noteOwnQuorum } from "../quorum.ts";
import {
  type DefinitionRecord,
  DISKLESS_POOL,
  type GroupRecord,
  isDiskful,
  listJson,
  type NodeRecord,
  propsJson,
} from "../records.ts";
import { replicaJson, volumesJson } from "../replica-views.ts";
import { addReplica, adjustTieBreaker, isReported, newDefinition, skipFirstSync } from "../replicas.ts";
import { Done, On, Op, Refusal } from "../report.ts";
import { type Call, filterOf, read, write } from "../router.ts";
import { thinPoolsOf } from "../space.ts";
import type { World } from "../world.ts";
import { isName } from "./interfaces.ts";
import { poolOf } from "./pools.ts";
import { deletionRefusal } from "./removal.ts";

const definitionBody = z.strictObject({
  resource_definition: z.strictObject({ name: z.string(), resource_group_name: z.string().optional() }),
});
const volumeBody = z.strictObject({ volume_definition: z.strictObject({ size_kib: z.int() }) });
const replicasBody = z.array(
  z.strictObject({
    resource: z.union([
      z.strictObject({ node_name: z.string(), props: z.strictObject({ StorPoolName: z.string() }) }),
      z.strictObject({ node_name: z.string(), flags: z.tuple([z.literal("DRBD_DISKLESS")]) }),
    ]),
    layer_list: z.array(z.string().toUpperCase()).default(["DRBD", "STORAGE"]),
  }),
);

const INVALID_NAME = 202;
const DEFINITION_NOT_FOUND = 301;
const GROUP_NOT_FOUND = 317;
export const DEFINITION_EXISTS = 501;
const REPLICA_EXISTS = 502;
const SNAPSHOT_EXISTS = 514;
const LAYER_UNSUPPORTED = 988;

export const resourceRoutes = [
  read("/resource-definitions", ({ world, query }) => {
    const named = filterOf(query, "resource_definitions");
    const definitions = world.definitions.all().filter(({ name }) => named(name));
    return definitions.map((one) => definitionJson(one, query.get("with_volume_definitions") === "true"));
  }),
  read("/resource-definitions/*", ({ world }, name) => definitionJson(definitionOf(world, name), false)),
  read("/resource-definitions/*/resources", ({ world }, name) => {
    const definition = definitionOf(world, name);
    return definition.replicas.map((replica) => replicaJson(world.drbd, definition, replica));
  }),
  read("/resource-definitions/*/sync-status", ({ world }, name) => ({
    // A replica on an offline node has no state, and so does not count.
    synced_on_all: definitionOf(world, name).replicas.every(
      (replica) => !isReported(replica) || !isDiskful(replica) || saysUpToDate(replica),
    ),
  })),
  read("/view/resources", viewResources),
  read("/view/snapshots", viewSnapshots),
  write("POST", "/resource-definitions", Op.create + On.definition, createDefinition),
  write("PUT", "/resource-definitions/*", Op.modify + On.definition, modifyDefinition),
  write("DELETE", "/resource-definitions/*", Op.delete + On.definition, deleteDefinition),
  write("POST", "/resource-definitions/*/volume-definitions", Op.create + On.volumeDefinition, createVolume, 200),
  write("POST", "/resource-definitions/*/resources", Op.create + On.resource, createReplicas),
  write("DELETE", "/resource-definitions/*/resources/*", Op.delete + On.resource, deleteReplica),
  write("POST", "/resource-definitions/*/snapshots", Op.create + On.snapshot, createSnapshot),
];

export function groupOf(world: World, name: string): GroupRecord {
  const group = world.groups.get(name);
  if (!group) throw new Refusal(GROUP_NOT_FOUND, `Resource group '${name}' not found.`);
  return group;
}

export function checkNewDefinition(world: World, name: string): void {
  if (!isName(name, 2, 48)) throw new Refusal(INVALID_NAME, `The specified resource name '${name}' is invalid.`);
  if (world.definitions.get(name))
    throw new Refusal(DEFINITION_EXISTS, `A resource definition '${name}' already exists`);
}

export function checkLayers(node: NodeRecord, layers: string[]): void {
  const missing = layers.filter((layer) => !node.machine?.layers.includes(layer));
  if (missing.length > 0) {
    throw new Refusal(
      LAYER_UNSUPPORTED,
      `Satellite '${node.name}' does not support the following layers: [${missing}]`,
    );
  }
}

export function definitionOf(world: World, name: string): DefinitionRecord {
  const definition = world.definitions.get(name);
  if (!definition) throw new Refusal(DEFINITION_NOT_FOUND, `Resource definition '${name}' not found.`);
  return definition;
}

function definitionJson({ name, group, props, sizesKib }: DefinitionRecord, withVolumes: boolean): object {
  const volumes = withVolumes ? sizesKib.map((size_kib, volume_number) => ({ volume_number, size_kib })) : [];
  return { name, resource_group_name: group.name, props: propsJson(props), volume_definitions: listJson(volumes) };
}

async function viewResources({ world, query }: Call): Promise<object[]> {
  const nodes = new Set(world.filteredNodes(query));
  const named = filterOf(query, "resources");
  const inPool = filterOf(query, "storage_pools");
  const asked = (node: NodeRecord): boolean =>
    !query.has("storage_pools") || thinPoolsOf(node).some(({ name }) => inPool(name));
  await world.links.askAll([...nodes].filter(asked));
  // The size of a thin volume comes from `lvs`.
  const waiting = world.definitions
    .all()
    .flatMap(({ name, replicas }) => (named(name) ? replicas : []))
    .filter(
      ({ node, pool }) =>
        node.machine?.storageHangs && nodes.has(node) && inPool(pool.name) && thinPoolsOf(node).includes(pool),
    );
  await Promise.all(waiting.map(({ node }) => world.links.ask(node, "", true)));
  return world.definitions.all().flatMap((definition) =>
    definition.replicas
      .filter(({ node }) => nodes.has(node) && named(definition.name))
      .filter(({ pool, props }) => inPool(pool.name) && query.getAll("props").every((key) => props.has(key)))
      .map((replica) => ({
        ...replicaJson(world.drbd, definition, replica),
        volumes: volumesJson(world.drbd, definition, replica),
      })),
  );
}

function viewSnapshots({ world, query }: Call): object[] {
  const named = filterOf(query, "nodes");
  return world.definitions.all().flatMap((definition) =>
    definition.snapshots.flatMap(({ name, copies }) => {
      const nodes = copies.map(({ node }) => node.name);
      return nodes.some(named) ? [{ name, resource_name: definition.name, nodes, flags: ["SUCCESSFUL"] }] : [];
    }),
  );
}

function createDefinition({ world, report, body }: Call): void {
  const { name, resource_group_name: groupName = world.defaultGroup.name } = body(definitionBody).resource_definition;
  checkNewDefinition(world, name);
  world.definitions.add(newDefinition(name, groupOf(world, groupName), []));
  report.success(Done.created, `New resource definition '${name}' created.`);
}

function modifyDefinition({ world, report, body }: Call, name: string): void {
  const [definition, change] = [definitionOf(world, name), body(changeBody)];
  applyChange(report, "controller", definition.props, change);
  noteOwnQuorum(definition, change.override_props ?? {}, change.delete_props);
  adjustTieBreaker(world, definition);
}

function deleteDefinition({ world, report }: Call, name: string): void {
  const definition = world.definitions.get(name);
  if (definition?.snapshots.length) throw new Refusal(SNAPSHOT_EXISTS, `Resource definition '${name}' has snapshots.`);
  if (definition?.replicas.some(({ drbd }) => drbd?.inUse)) throw new Refusal(Code.inUse, `'${name}' is still in use.`);
  if (world.definitions.delete(name)) report.success(Done.deleted, `Resource definition '${name}' deleted.`);
  else report.warn(Code.nothingToDelete, `Resource definition: ${name} not found.`);
}

function createVolume({ world, report, body }: Call, name: string): void {
  const number = definitionOf(world, name).sizesKib.push(body(volumeBody).volume_definition.size_kib) - 1;
  report.success(Done.created, `New volume definition with number '${number}' of '${name}' created.`);
}

function createReplicas({ world, report, body }: Call, name: string): void {
  const definition = definitionOf(world, name);
  const first = definition.replicas.length === 0;
  for (const { resource, layer_list: layers } of body(replicasBody)) {
    const node = world.node(resource.node_name);
    const what = `resource '${name}' on node '${node.name}'`;
    if (definition.replicas.some((one) => one.node === node)) throw new Refusal(REPLICA_EXISTS, `The ${what} exists.`);
    if (node.flags.has("EVACUATE")) throw new Refusal(Code.nodeEvacuating, `Node '${node.name}' is being evacuated.`);
    checkLayers(node, layers);
    const pool = poolOf(node, "props" in resource ? resource.props.StorPoolName : DISKLESS_POOL);
    const replica = addReplica(definition, { node, pool }, layers.includes("DRBD"));
    if (first) skipFirstSync(replica);
    report.success(Done.created, "Successfully set property key(s): StorPoolName");
    report.success(Done.created, `New ${what} registered.`);
    report.success(Done.modified, `Created ${what}`);
  }
  adjustTieBreaker(world, definition);
}

function deleteReplica({ world, report }: Call, name: string, nodeName: string): void {
  const definition = world.definitions.get(name);
  const replica = definition?.replicas.find(({ node }) => sameName(node.name, nodeName));
  if (!definition || !replica) {
    report.warn(Code.nothingToDelete, `Resource '${name}' on node '${nodeName}' not found.`);
    return;
  }
  const refusal = deletionRefusal(definition, replica, report.mask);
  if (refusal) throw refusal;
  replica.flags.add("DELETE");
  if (replica.drbd) replica.flags.add("DRBD_DELETE");
  replica.forgottenBy = definition.replicas.filter(isReported);
  if (replica.node.status !== "ONLINE") adjustTieBreaker(world, definition);
  report.success(Done.deleted, `Resource '${name}' on node '${nodeName}' is marked for deletion.`);
}

function createSnapshot({ world, report, body }: Call, resource: string): void {
  const { name } = body(z.strictObject({ name: z.string() }));
  const { replicas, snapshots } = definitionOf(world, resource);
  if (snapshots.some((one) => sameName(one.name, name)))
    throw new Refusal(SNAPSHOT_EXISTS, `'${name}' already exists.`);
  const copies = replicas.filter(isDiskful).map(({ node, pool }) => ({ node, pool }));
  snapshots.push({ name, copies });
  report.success(Done.created, `New snapshot '${name}' of resource '${resource}' registered.`);
  for (const step of ["Suspended IO", "Took snapshot", "Resumed IO"]) {
    for (const { node } of copies) report.success(Done.modified, `${step} of '${resource}' on '${node.name}'`);
  }
}
