/** Giving a volume another disk, and taking one away. */
import * as z from "zod";
import { sameName } from "../../../linstor/model/address.ts";
import { SKIP_DISK } from "../../../linstor/model/properties.ts";
import { Code } from "../../../linstor/model/return-codes.ts";
import { changeBody, store } from "../properties.ts";
import { DISKLESS_POOL, isDiskful, type ReplicaRecord } from "../records.ts";
import { addDisk, adjustTieBreaker, placesFor } from "../replicas.ts";
import { Done, On, Op, Refusal } from "../report.ts";
import { type Call, write } from "../router.ts";
import { occupy } from "../space.ts";
import { NOT_ENOUGH_NODES } from "./groups.ts";
import { poolOf } from "./pools.ts";
import { definitionOf } from "./resources.ts";

const none = z.array(z.string()).max(0);
/** Only the form with one more replica in a named pool, and no rule for zones. */
const autoplaceBody = z.strictObject({
  select_filter: z.strictObject({
    place_count: z.literal(0),
    additional_place_count: z.literal(1),
    node_name_list: z.array(z.string()),
    storage_pool_list: z.tuple([z.string()]),
    replicas_on_same: none,
    replicas_on_different: none,
    x_replicas_on_different_map: z.strictObject({}),
  }),
});

const REPLICA_NOT_FOUND = 302;
const TOO_FEW_REPLICAS = 991;
const MODIFY = Op.modify + On.resource;

export const placementRoutes = [
  write("POST", "/resource-definitions/*/autoplace", Op.create + On.resource, autoplace),
  write("PUT", "/resource-definitions/*/resources/*", MODIFY, modifyReplica),
  write("PUT", "/resource-definitions/*/resources/*/toggle-disk/diskless", MODIFY, removeDisk),
];

function replicaOf({ world }: Call, name: string, nodeName: string): ReplicaRecord {
  const replica = definitionOf(world, name).replicas.find(({ node }) => sameName(node.name, nodeName));
  if (!replica) throw new Refusal(REPLICA_NOT_FOUND, `Resource '${name}' on node '${nodeName}' not found.`);
  return replica;
}

function autoplace({ world, report, body }: Call, name: string): void {
  const definition = definitionOf(world, name);
  const { node_name_list, storage_pool_list } = body(autoplaceBody).select_filter;
  const place = placesFor(world, { ...definition.group, pool: storage_pool_list[0] }, definition.sizesKib).find(
    ({ node }) =>
      node_name_list.some((one) => sameName(one, node.name)) &&
      node.props.get("AutoplaceTarget") !== "false" &&
      !definition.replicas.some((one) => one.node === node && (isDiskful(one) || one.flags.has("DELETE"))),
  );
  if (!place) throw new Refusal(NOT_ENOUGH_NODES, "Not enough available nodes");
  addDisk(world, definition, place);
  report.success(Done.created, `Resource '${name}' successfully autoplaced on 1 nodes`);
}

/** Without `SkipDisk`, the satellite attaches the disk again, and makes it anew if it is gone. */
function modifyReplica(call: Call, name: string, node: string): void {
  const { props, drbd } = replicaOf(call, name, node);
  const { override_props = {}, delete_props = [] } = call.body(changeBody);
  const set = Object.entries(override_props).map(([key, value]) => [key, value ?? ""] as const);
  const unknown = [...Object.keys(override_props), ...delete_props].find(
    (key) => key !== SKIP_DISK && !key.startsWith("Aux/"),
  );
  if (unknown) throw new Refusal(Code.invalidProperty, `The key '${unknown}' is not whitelisted.`);
  store(props, set, delete_props);
  if (drbd && drbd.disk !== "Diskless" && delete_props.includes(SKIP_DISK))
    Object.assign(drbd, { pinned: undefined, disk: "Inconsistent" });
  call.report.success(Done.modified, `Resource '${name}' on node '${node}' modified.`);
}

function removeDisk(call: Call, name: string, nodeName: string): void {
  const { world, report } = call;
  const [definition, replica] = [definitionOf(world, name), replicaOf(call, name, nodeName)];
  if (definition.replicas.filter((one) => isDiskful(one) && one.node.status === "ONLINE").length <= 1)
    throw new Refusal(TOO_FEW_REPLICAS, "Cannot remove the disk from the only online resource with a disk");
  world.drbd.noteLoss(definition, replica);
  occupy(definition, replica, -1);
  replica.pool = poolOf(replica.node, DISKLESS_POOL);
  replica.props.set("StorPoolName", DISKLESS_POOL).delete("DiskfulBy");
  replica.flags.add("DISKLESS").add("DRBD_DISKLESS");
  Object.assign(replica.drbd ?? {}, { disk: "Diskless", pinned: undefined, converted: false, toggled: true });
  adjustTieBreaker(world, definition);
  report.success(Done.modified, `Removal of disk from resource '${name}' on node '${nodeName}' registered`);
}
