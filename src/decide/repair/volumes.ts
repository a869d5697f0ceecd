/** A volume as the planner sees it: its replicas, and the rules that LINSTOR has for placing them. */
import type { LinstorResource, Properties, ResourceDefinition, ResourceGroup } from "../../linstor/model/objects.ts";
import { SKIP_DISK } from "../../linstor/model/properties.ts";
import { countOf, QUORUM, settingsOf } from "../../linstor/model/quorum.ts";
import {
  AWAITS_POOL,
  awaitsReconnect,
  HAD_DISK,
  RECONNECTED,
  type ReplicaRecord,
  recordIn,
} from "../../linstor/model/replica-record.ts";
import { groupBy } from "../../runtime/model/group.ts";
import { lateNodesOf } from "../volumes/observed.ts";
import { hasFailedDisk, type Replica, syncPercentOf, type Volume, volumeOf } from "../volumes/replicas.ts";

export type Member = Replica & {
  pool: string;
  /** What it takes up in a thin pool. */
  usedKib: number | undefined;
  /** LINSTOR leaves its disk alone. If it `awaitsPool`, that is because the whole pool has failed. */
  skipped: boolean;
  awaitsPool: boolean;
  /** See `HAD_DISK`. */
  hadDisk: boolean;
  wasReconnected: boolean;
  drbdId: number | undefined;
  /** LINSTOR is giving it a disk, or taking that away. */
  changing: boolean;
  /** How far it is, while it is being filled. */
  percent: number | undefined;
};

export type PlacedVolume = Omit<Volume, "replicas"> & {
  replicas: Member[];
  /** The nodes of replicas that are deleted but still on record, as they are until a dead node returns. */
  deleted: string[];
  /** The nodes whose satellite hangs, and so has said nothing of its disk. */
  late: string[];
  sizeKib: number;
  /** Of its definition. */
  props: Properties;
  record: ReplicaRecord;
  filter: NonNullable<ResourceGroup["select_filter"]>;
  /** Its resource group's count. */
  groupCount: number | undefined;
  /** Whether an even number of disks should have a tie-breaker. */
  breaksTies: boolean;
};

export type LinstorReading = {
  resources: LinstorResource[];
  /** With their volume definitions. */
  definitions: ResourceDefinition[];
  resourceGroups: ResourceGroup[];
  linstorProperties: Properties;
};

const GONE = ["DELETE", "DRBD_DELETE", "EVICTED"];
const BUSY_DEFINITION = ["DELETE", "CLONING", "RESTORE_TARGET", "FAILED"];

/** By name in lower case. It leaves out volumes without DRBD, and those that are being made or deleted. */
export function placedVolumes(reading: LinstorReading): Map<string, PlacedVolume> {
  const { resources, definitions, resourceGroups, linstorProperties: controller } = reading;
  const byName = groupBy(resources, ({ name }) => name);
  const groups = new Map(resourceGroups.map((group) => [group.name.toLowerCase(), group]));
  const volumes = new Map<string, PlacedVolume>();
  for (const { name, flags, props, resource_group_name = "", volume_definitions } of definitions) {
    const all = byName.get(name) ?? [];
    const group = groups.get(resource_group_name.toLowerCase());
    const settings = settingsOf(props, group, controller);
    const { replicated, quorum, ioErrors, replicas } = volumeOf(name, all, settings);
    if (!replicated || !group || flags.some((flag) => BUSY_DEFINITION.includes(flag))) continue;
    const isChosen = QUORUM in group.props || QUORUM in controller || props["Internal/Drbd/QuorumSetBy"] === "user";
    const isGone = (one: LinstorResource): boolean => one.flags.some((flag) => GONE.includes(flag));
    volumes.set(name.toLowerCase(), {
      name,
      replicated,
      quorum,
      ioErrors,
      replicas: replicas.flatMap((one, index) => {
        const resource = all[index];
        return !resource || isGone(resource) ? [] : memberOf(one, resource);
      }),
      deleted: all.filter(isGone).map(({ node_name }) => node_name.toLowerCase()),
      late: lateNodesOf(all),
      sizeKib: volume_definitions.reduce((sum, { size_kib }) => sum + size_kib, 0),
      props,
      record: recordIn(props),
      filter: group.select_filter ?? {},
      groupCount: countOf(group),
      breaksTies: settings.tieBreakerRules !== undefined && (!isChosen || quorum?.votes === "majority"),
    });
  }
  return volumes;
}

function memberOf(replica: Replica, resource: LinstorResource): Member {
  const { flags, props, volumes } = resource;
  // Not a copy, which at 30,000 replicas is slow.
  return Object.assign(replica, {
    pool: volumes[0]?.storage_pool_name ?? "",
    usedKib: volumes.reduce((sum, one) => sum + Math.max(one.allocated_size_kib ?? 0, 0), 0) || undefined,
    skipped: SKIP_DISK in props,
    awaitsPool: AWAITS_POOL in props,
    hadDisk: awaitsReconnect(resource),
    wasReconnected: props[HAD_DISK] === RECONNECTED,
    drbdId: resource.layer_object?.drbd?.node_id,
    changing: flags.some((flag) => flag.startsWith("DISK_")),
    percent: replica.syncing ? syncPercentOf(resource) : undefined,
  });
}

/** States that are normal for seconds. A replica that stays in one for as long as a node may be down counts as lost. */
export function seemsStuck(one: Member): boolean {
  return one.changing || hasFailedDisk(one) || (!one.diskful && !one.inUse && one.peers.size === 0);
}

/** How much a full copy holds: what its replicas take up in their pools, if that is known. */
export function dataKibOf({ replicas, sizeKib }: PlacedVolume): number {
  return (
    Math.max(0, ...replicas.map(({ diskful, healthy, usedKib = 0 }) => (diskful && healthy ? usedKib : 0))) || sizeKib
  );
}

export const nodesOf = (members: readonly Member[]): string[] => members.map(({ node }) => node);
