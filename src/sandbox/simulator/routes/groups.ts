/** Resource groups, and spawning from them. */
import * as z from "zod";
import { applyChange, changeBody, propsBody } from "../properties.ts";
import { type GroupRecord, propsJson } from "../records.ts";
import { addReplica, adjustTieBreaker, newDefinition, placesFor, skipFirstSync } from "../replicas.ts";
import { Done, On, Op, Refusal } from "../report.ts";
import { type Call, read, write } from "../router.ts";
import { checkLayers, checkNewDefinition, DEFINITION_EXISTS, groupOf } from "./resources.ts";

const createBody = z.strictObject({
  name: z.string(),
  // Accepted and ignored, as by the real controller.
  props: propsBody.optional(),
  select_filter: z
    .strictObject({
      place_count: z.int().optional(),
      storage_pool: z.string().optional(),
      layer_stack: z.array(z.string().toUpperCase()).optional(),
    })
    .default({}),
});
const spawnBody = z.strictObject({ resource_definition_name: z.string(), volume_sizes: z.array(z.int()) });

const GROUP_EXISTS = 522;
export const NOT_ENOUGH_NODES = 996;
const CREATE = Op.create + On.group;

export const groupRoutes = [
  read("/resource-groups", ({ world }) => world.groups.all().map(groupJson)),
  read("/resource-groups/*", ({ world }, name) => groupJson(groupOf(world, name))),
  write("POST", "/resource-groups", CREATE, ({ world, report, body }) => {
    const { name, select_filter: filter } = body(createBody);
    if (world.groups.get(name)) throw new Refusal(GROUP_EXISTS, `A Resource group: ${name} already exists.`);
    world.groups.add({
      name,
      placeCount: filter.place_count ?? 2,
      pool: filter.storage_pool,
      layers: filter.layer_stack,
      props: new Map(),
    });
    report.success(Done.created, `New resource group '${name}' created.`);
  }),
  write("PUT", "/resource-groups/*", Op.modify + On.group, ({ world, report, body }, name) => {
    // A group takes nearly the keys that the controller does.
    applyChange(report, "controller", groupOf(world, name).props, body(changeBody));
  }),
  write("DELETE", "/resource-groups/*", CREATE, ({ world, report }, name) => {
    const group = groupOf(world, name);
    if (world.definitions.all().some((definition) => definition.group === group)) {
      throw new Refusal(DEFINITION_EXISTS, `Cannot delete resource group '${name}': it has resource definitions.`);
    }
    world.groups.delete(name);
    report.success(Done.deleted, `Resource group '${name}' deleted.`);
  }),
  write("POST", "/resource-groups/*/spawn", CREATE, spawn),
];

function groupJson({ name, placeCount, pool, layers, props, apart }: GroupRecord): object {
  const filter = {
    place_count: placeCount,
    storage_pool: pool,
    storage_pool_list: pool && [pool],
    layer_stack: layers,
    replicas_on_different: apart,
  };
  return { name, props: propsJson(props), select_filter: filter };
}

function spawn({ world, report, body }: Call, groupName: string): void {
  const { resource_definition_name: name, volume_sizes: sizesKib } = body(spawnBody);
  const group = groupOf(world, groupName);
  checkNewDefinition(world, name);
  const places = placesFor(world, group, sizesKib).slice(0, group.placeCount);
  if (places.length < group.placeCount) throw new Refusal(NOT_ENOUGH_NODES, "Not enough available nodes");
  const layers = group.layers ?? ["DRBD", "STORAGE"];
  for (const { node } of places) checkLayers(node, layers);

  const definition = world.definitions.add(newDefinition(name, group, sizesKib));
  for (const number of sizesKib.keys()) {
    report.success(Done.created, `Volume definition ${number} of '${name}' created.`, Op.create + On.volumeDefinition);
  }
  report.success(Done.created, `New resource definition '${name}' created.`, Op.create + On.definition);
  for (const place of places) {
    skipFirstSync(addReplica(definition, place, layers.includes("DRBD")));
    report.success(Done.created, "Successfully set property key(s): StorPoolName", Op.create + On.resource);
  }
  adjustTieBreaker(world, definition);
  report.success(Done.created, `Resource '${name}' successfully autoplaced on ${places.length} nodes`);
  for (const { node } of places) report.success(Done.modified, `Created resource '${name}' on '${node.name}'`);
}
