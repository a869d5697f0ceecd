/** Taking nodes out of service, with as little care for the data as the real controller has. */
import { Code } from "../../../linstor/model/return-codes.ts";
import { isDrbd, recount, saysUpToDate } from "../drbd.ts";
import { type DefinitionRecord, isDiskful, type NodeRecord, type ReplicaRecord } from "../records.ts";
import { addDisk, isReported, placeForReplacement, placesFor, removeReplica, stayingDisks } from "../replicas.ts";
import { Done, On, Op, Refusal } from "../report.ts";
import { type Call, write } from "../router.ts";

const HOLDS_RESOURCES = 233;

export const removalRoutes = [
  write("DELETE", "/nodes/*", Op.delete + On.node, (call, name) => remove(call, name, false)),
  write("DELETE", "/nodes/*/lost", Op.delete + On.node, (call, name) => remove(call, name, true)),
  write("PUT", "/nodes/*/evacuate", 0, evacuate),
  write("PUT", "/nodes/*/evict", 0, evict),
  write("PUT", "/nodes/*/restore", 0, restore),
];

function inUse({ name }: DefinitionRecord, replica: ReplicaRecord, mask: number): Refusal | undefined {
  const used = isReported(replica) && replica.drbd?.inUse;
  return used ? new Refusal(Code.inUse, `Resource '${name}' is still in use.`, { mask }) : undefined;
}

/** Being a volume's last disk protects a replica only while a diskless one is attached to it. */
export function deletionRefusal(
  definition: DefinitionRecord,
  replica: ReplicaRecord,
  mask: number,
): Refusal | undefined {
  const others = definition.replicas.filter((one) => one !== replica);
  const needed = isDiskful(replica) && others.length > 0 && !others.some(isDiskful);
  const message = `The last disk of '${definition.name}' still has diskless resources attached.`;
  return inUse(definition, replica, mask) ?? (needed ? new Refusal(Code.inUse, message, { mask }) : undefined);
}

function remove({ world, report }: Call, name: string, lost: boolean): void {
  const node = world.nodes.get(name);
  if (!node || (!lost && node.flags.has("EVICTED"))) {
    report.warn(node ? Code.evicted : Code.nothingToDelete, `Deletion of node '${name}' had no effect.`);
    return;
  }
  if (lost && node.status === "ONLINE") throw new Refusal(Code.stillConnected, `Node '${name}' is still connected.`);
  const held = world.replicasOn(node);
  const refusals = held.flatMap(({ definition, replica }) => deletionRefusal(definition, replica, report.mask) ?? []);
  if (!lost && refusals.length > 0) {
    for (const refusal of refusals) report.fail(refusal);
    throw new Refusal(HOLDS_RESOURCES, `Node '${name}' has resources that are in use, or are the last with a disk.`);
  }

  if (!lost && held.length > 0 && node.status !== "ONLINE") {
    report.warn(Code.notConnected, `No active connection to satellite '${node.name}'`);
  }
  for (const { definition, replica } of held) {
    world.drbd.erase(definition, replica);
    if (lost) keepCountingVote(definition, replica);
  }
  for (const definition of world.definitions.values()) {
    for (const snapshot of definition.snapshots) snapshot.copies = snapshot.copies.filter((copy) => copy.node !== node);
    definition.snapshots = definition.snapshots.filter((snapshot) => snapshot.copies.length > 0);
  }
  for (const [key, { a, b }] of world.connections) if (a === node || b === node) world.connections.delete(key);
  world.nodes.delete(name);
  world.links.forget(node);
  report.success(Done.deleted, `Node '${name}' deleted.`);
}

/** `node lost` tells the peers nothing, so they go on counting a disk unless its deletion reached them first. */
function keepCountingVote({ replicas }: DefinitionRecord, gone: ReplicaRecord): void {
  if (!isDrbd(gone) || !isDiskful(gone)) return;
  for (const one of replicas.filter(isDrbd).filter((peer) => isDiskful(peer) && !gone.forgottenBy?.includes(peer))) {
    one.drbd.lostVoters = [...(one.drbd.lostVoters ?? []), gone.drbd.nodeId];
    recount(one);
  }
}

/** The first refusal ends the call, and leaves the later volumes flagged but where they are. */
async function evacuate(call: Call, name: string): Promise<void> {
  const { world, report } = call;
  const node = world.node(name);
  await world.links.askAll(world.nodes.all());
  node.flags.add("EVACUATE");
  const held = world.replicasOn(node);
  for (const { replica } of held) {
    replica.flags.add("EVACUATE");
    replica.props.set("MigrateFrom", node.name.toUpperCase());
  }
  for (const { definition, replica } of held) {
    if (isDrbd(replica)) moveAway(call, definition, replica);
    else report.warn(Code.notEvacuating, `Resource '${definition.name}' cannot be evacuated: it has no DRBD layer`);
  }
  for (const definition of world.definitions.values()) moveSnapshots(call, definition, node);
}

function moveAway({ world, report }: Call, definition: DefinitionRecord, replica: ReplicaRecord): void {
  const { name, group } = definition;
  const copies = stayingDisks(definition).filter((one) => isReported(one) && saysUpToDate(one));
  const worthless = !isDiskful(replica) || (isReported(replica) && !saysUpToDate(replica));
  const offline = replica.node.status !== "ONLINE";
  if (worthless || copies.length >= group.placeCount) {
    const refusal = deletionRefusal(definition, replica, Op.delete + On.resource);
    if (refusal) throw refusal;
    if (offline) replica.flags.add("DELETE");
    else removeReplica(world, definition, replica);
    report.success(Done.deleted, `Resource '${name}' on '${replica.node.name}' is marked for deletion.`);
  } else {
    const place = placeForReplacement(world, definition);
    if (!place) {
      report.warn(Code.notEvacuating, `Resource '${name}' cannot be evacuated as no available storage pool was found`);
      return;
    }
    const converts = definition.replicas.some(({ node }) => node === place.node);
    const refusal = converts && inUse(definition, replica, Op.modify + On.resource);
    if (refusal) throw refusal;
    const target = addDisk(world, definition, place);
    if (converts) target.props.set("MigrateFrom", replica.node.name.toUpperCase());
    definition.moves.push({ from: replica, to: target });
    report.success(Done.created, `Resource '${name}' has a new disk on '${place.node.name}'.`);
  }
  if (offline) report.warn(Code.notConnected, `No active connection to satellite '${replica.node.name}'`);
}

/** A snapshot is shipped at once, to a node that has a disk of its volume if there is one. */
function moveSnapshots({ world, report }: Call, definition: DefinitionRecord, from: NodeRecord): void {
  if (from.status !== "ONLINE" || !definition.replicas.some(isDrbd)) return;
  for (const { name, copies } of definition.snapshots) {
    const copy = copies.find(({ node }) => node === from);
    if (!copy) continue;
    const places = [...stayingDisks(definition), ...placesFor(world, definition.group, definition.sizesKib)];
    const place = places.find(({ node }) => node.status === "ONLINE" && !copies.some((one) => one.node === node));
    if (place) Object.assign(copy, { node: place.node, pool: place.pool });
    else report.warn(Code.notEvacuating, `Snapshot '${name}' of '${definition.name}' has nowhere to go`);
  }
}

function evict({ world, report }: Call, name: string): void {
  const node = world.node(name);
  if (node.status === "ONLINE") {
    throw new Refusal(Code.inUse, "Eviction of an online node is not possible.", { mask: On.node });
  }
  node.flags.add("DELETE").add("EVICTED");
  for (const { definition, replica } of world.replicasOn(node)) {
    replica.flags.add("INACTIVE").add("EVICTED");
    const kept = stayingDisks(definition).length;
    const place = kept > 0 && kept < definition.group.placeCount && placeForReplacement(world, definition);
    if (!place) continue;
    addDisk(world, definition, place);
    report.success(Done.created, `Resource '${definition.name}' has a new disk on '${place.node.name}'.`);
  }
}

/** Moves under way are left to run. */
function restore({ world, report }: Call, name: string): void {
  const node = world.node(name);
  if (node.flags.size === 0) throw new Refusal(0, `Node '${name}' is neither evicted nor evacuated.`);
  node.flags.clear();
  for (const { definition, replica } of world.replicasOn(node)) {
    for (const flag of ["EVACUATE", "INACTIVE", "EVICTED"]) replica.flags.delete(flag);
    for (const one of definition.replicas) report.success(Done.modified, `Resource restored on '${one.node.name}'`);
  }
  report.success(Done.plain, `Successfully restored node ${name}`, On.node);
  world.links.retryLater();
}
