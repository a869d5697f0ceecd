/** Judges the replicas of one volume: whether LINSTOR can safely be given them, and which. */
import type { Layout, VolumeRecord } from "../../api/volume-record.ts";
import { generationOf, type Superblock } from "../../drbd/model/superblock.ts";
import { compareText } from "../../kube/model/object.ts";
import type { NodeSelectorTerm } from "../../kube/model/types.generated.ts";
import { resourceOfHandle } from "../../linstor/model/handle.ts";
import type { LinstorResource, ResourceDefinition, ResourceGroup } from "../../linstor/model/objects.ts";
import { CSI_DRIVER } from "../../render/names.ts";
import { type Copy, type Found, type Refusal, withoutRecord } from "./found.ts";
import { newestOf } from "./freshness.ts";
import { FIRST_GENERATION, hasDisk, lvNameOf, RECOVERING, type Store } from "./layout.ts";
import { diskBytesFor } from "./sizes.ts";

/** One LV, zvol or image file. A `record` or `superblock` that is text says why there is none. */
export type Disk = {
  node: string;
  store: Store;
  group: string;
  name: string;
  sizeBytes: number;
  /** Undefined if no storage pool of its node covers it. */
  pool: string | undefined;
  /** Its pool's unit of allocation. */
  unitKib?: number | undefined;
  /** LINSTOR cuts a sparse file that it finds too large. It leaves any other disk so. */
  isSparseFile?: boolean | undefined;
  isOpen: boolean;
  record: VolumeRecord | string;
  /** Read only if LINSTOR has no replica of the volume. */
  superblock?: Superblock | string | undefined;
};

export type Case = {
  resource: string;
  disks: Disk[];
  withoutNodes: readonly string[];
  /** What LINSTOR has of it. */
  definition: ResourceDefinition | undefined;
  resources: readonly LinstorResource[];
  groups: readonly ResourceGroup[];
  /** A PersistentVolume of it has a VolumeAttachment. */
  isAttached: boolean;
};

export type Adoption = {
  /** The newest first, as LINSTOR takes the first for the one with the data. */
  replicas: { node: string; pool: string; nodeId: number | undefined }[];
  peerSlots: number | undefined;
  /** They are renamed. Otherwise LINSTOR would take one over when it next puts a replica on its node. */
  leftOut: Pick<Disk, "node" | "store" | "group" | "name">[];
};

/** Without `adoption`, LINSTOR has the replicas already. */
export type FoundReplicated = Found & { adoption?: Adoption | undefined };

type Recorded = Disk & { record: VolumeRecord & { layout: Layout } };
type Readable = Disk & { superblock: Superblock };
type Choice = { taken: Disk[]; newest: Disk[]; missing: string[] };

const refusal = (reason: string, message: string): Refusal => ({ reason, message });
const nodesOf = (disks: readonly { node: string }[]): string => disks.map(({ node }) => node).join(" and ");
const isReadable = (disk: Disk): disk is Readable => typeof disk.superblock === "object";
const nodeIdOf = (disk: Disk): number | undefined => (isReadable(disk) ? disk.superblock.nodeId : undefined);
const without = (node: string): string => `add --without-node ${node}`;

/** Undefined if all its disks are on nodes that are left out. */
export function judgeReplicated(now: Case): FoundReplicated | undefined {
  const { resource, definition, resources } = now;
  const all = now.disks.toSorted((a, b) => compareText(a.node, b.node));
  const disks = all.filter(({ node }) => !now.withoutNodes.includes(node));
  const [first] = disks;
  if (!first) return undefined;
  // A restored snapshot or a copied LV may carry the record of its source.
  const isOwn = (disk: Disk): disk is Recorded =>
    typeof disk.record !== "string" &&
    disk.record.layout?.resource === resource &&
    resourceOfHandle(disk.record.handle).toLowerCase() === resource.toLowerCase();
  const [latest] = disks
    .filter(isOwn)
    .sort((a, b) => compareText(b.record.written?.at ?? "", a.record.written?.at ?? ""));
  const copyOf = ({ node, pool, group }: Disk, state?: string): Copy => ({ node, pool: pool ?? group, state });
  const found: FoundReplicated = {
    kind: "replicated",
    driver: CSI_DRIVER,
    id: resource,
    sizeBytes: (latest?.record ?? first).sizeBytes,
    copies: disks.map((disk) => copyOf(disk)),
    record: latest?.record,
    isUnknown: !definition || RECOVERING in definition.props,
  };
  const refuse = (why: Refusal): FoundReplicated => ({ ...found, refusal: why });
  if (!latest)
    return refuse(withoutRecord(typeof first.record === "string" ? first.record : "its record is another's"));

  const { record } = latest;
  const known = resources.filter(hasDisk);
  const obstacle = obstacleTo(now, record.layout, known.length > 0, found.isUnknown);
  if (obstacle) return refuse(obstacle);
  if (known.length > 0) {
    const places = known.map((one) => ({ node: one.node_name.toLowerCase(), nodeId: one.layer_object?.drbd?.node_id }));
    return { ...found, nodeAffinity: affinityOf(record, places) };
  }

  const unusable = all.flatMap((disk) => whyUnusable(disk, disks.includes(disk)) ?? [])[0];
  const choice = unusable ?? (record.layout.layers.includes("DRBD") ? choose(disks, latest, now) : onlyOne(disks));
  if ("reason" in choice) return refuse(choice);
  const { taken, newest, missing } = choice;
  const slots = taken.filter(isReadable).map(({ superblock }) => superblock.peerSlots);
  // With more slots than a disk has, LINSTOR would find it too small.
  const peerSlots = slots.length > 0 ? Math.min(...slots) : undefined;
  const misfit = whyMisfit(taken, latest, peerSlots);
  if (misfit) return refuse(misfit);
  const replicas = taken.map((disk) => ({ node: disk.node, pool: disk.pool ?? "", nodeId: nodeIdOf(disk) }));
  const stateOf = (disk: Disk): string =>
    newest.includes(disk) ? "Newest" : taken.includes(disk) ? "Stale" : "LeftOut";
  return {
    ...found,
    copies: [
      ...all.map((disk) => copyOf(disk, stateOf(disk))),
      ...missing.flatMap((node) =>
        all.some((disk) => disk.node === node) ? [] : { node, pool: "", state: "Missing" },
      ),
    ],
    nodeAffinity: affinityOf(record, replicas),
    adoption: {
      replicas,
      peerSlots,
      leftOut: all
        .filter((disk) => !taken.includes(disk))
        .map(({ node, store, group, name }) => ({ node, store, group, name })),
    },
  };
}

function obstacleTo(now: Case, layout: Layout, hasReplicas: boolean, isUnknown: boolean): Refusal | undefined {
  const { definition, groups, isAttached, disks, resource } = now;
  if (layout.volumes > 1 || disks.some(({ name }) => name !== lvNameOf(resource)))
    return refusal("Unsupported", "it is shared by NFS, or is one of a group; restore a backup, or copy its data off");
  if (!isUnknown) {
    if (hasReplicas && !definition?.flags.includes("DELETE")) return undefined;
    return refusal(
      "NameTaken",
      "LINSTOR has deleted a volume of this name, so this is left over; remove it from its pool",
    );
  }
  if (layout.layers.includes("LUKS")) {
    const needs = "restore a backup of the control state that has that database, with the master passphrase";
    return refusal(
      "Encrypted",
      `its key was only in LINSTOR's database, and a passphrase alone opens nothing; ${needs}`,
    );
  }
  if (!["DRBD,STORAGE", "STORAGE"].includes(layout.layers.join()))
    return refusal("Unsupported", `it has the layers ${layout.layers.join(", ")}; restore a backup`);
  if (isAttached)
    return refusal("InUse", "a pod waits for it, and could be given a stale replica; stop that pod for now");
  const group = groups.find(({ name }) => name.toLowerCase() === layout.group.name.toLowerCase());
  const harmful = ["FileSystem/Type", "StorPoolNameDrbdMeta"].find((key) => group?.props[key] !== undefined);
  if (!harmful || hasReplicas) return undefined;
  const message = `resource group ${group?.name} sets ${harmful}, so LINSTOR could take it for blank; unset that for now`;
  return refusal("Unsupported", message);
}

function whyUnusable({ node, group, pool, isOpen }: Disk, isIncluded: boolean): Refusal | undefined {
  if (isOpen) return refusal("InUse", `${node} has it open, perhaps still for the old cluster; reboot that node`);
  if (pool !== undefined || !isIncluded) return undefined;
  return refusal("NoPool", `no storage pool of ${node} covers its disk in ${group}; configure that pool as it was`);
}

function onlyOne(disks: Disk[]): Choice | Refusal {
  if (disks.length === 1) return { taken: disks, newest: disks, missing: [] };
  return refusal(
    "Ambiguous",
    `${nodesOf(disks)} each have it, without DRBD; leave out all but one with --without-node`,
  );
}

function choose(all: Disk[], { record: { layout } }: Recorded, { withoutNodes }: Case): Choice | Refusal {
  const blind = all.find((disk) => !isReadable(disk));
  if (blind)
    return refusal(
      "Unreadable",
      `on ${blind.node}, ${blind.superblock}; to do without that disk, ${without(blind.node)}`,
    );
  const disks = all.filter(isReadable).filter(({ superblock }) => superblock.nodeId >= 0);

  // Nodes may have new names, so the ID counts. A replica that was removed long ago may have had the same.
  const stands = (disk: Readable, { node, nodeId }: Layout["replicas"][number]): boolean => {
    const own = typeof disk.record === "string" ? undefined : disk.record.layout?.replicas;
    return disk.superblock.nodeId === nodeId && (own?.find((one) => one.nodeId === nodeId)?.node ?? node) === node;
  };
  const missing = layout.replicas.filter((one) => !disks.some((disk) => stands(disk, one))).map(({ node }) => node);
  const awaited = missing.find((node) => !withoutNodes.includes(node));
  if (awaited) {
    const remedy = `bring that node back or, to give up what only it has, ${without(awaited)}`;
    return refusal(
      "ReplicaMissing",
      `the replica that was on ${awaited} is not found, and may be the newest; ${remedy}`,
    );
  }

  const latest = newestOf(disks);
  if (disks.length > 0 && latest.length === 0) {
    const remedy = "name this volume, and leave out the side that you do not want with --without-node";
    return refusal("SplitBrain", `none of ${nodesOf(disks)} has all the writes of the others; ${remedy}`);
  }
  const inState = (state: string): Readable[] =>
    latest.filter(({ superblock }) => superblock.current && superblock.state === state);
  const first = layout.volumeProperties[FIRST_GENERATION] ?? "";
  const blank = /^[\da-f]{16}$/i.test(first) ? generationOf(BigInt(`0x${first}`)) : undefined;
  // With every replica there, DRBD finds out for itself that an outdated one is the best. A thin replica that has not
  // yet met the others calls itself up to date.
  const newest =
    missing.length > 0
      ? inState("UpToDate").filter(({ superblock }) => superblock.current !== blank)
      : [...inState("UpToDate"), ...inState("Outdated")];
  if (newest.length === 0)
    return refusal("NoCurrentReplica", "no disk that was found is known to be complete and current; find the others");

  const stale = disks.filter((disk) => !newest.includes(disk) && layout.replicas.some((one) => stands(disk, one)));
  const taken = [...newest, ...stale];
  const twins = taken.filter((disk) =>
    taken.some((other) => other !== disk && (other.node === disk.node || nodeIdOf(other) === nodeIdOf(disk))),
  );
  if (twins.length === 0) return { taken, newest, missing };
  return refusal("Ambiguous", `the disks on ${nodesOf(twins)} are copies of one replica; leave out or remove one`);
}

/**
 * LINSTOR extends a disk that it finds too small. DRBD's metadata is then no longer at its end, and is made anew. A
 * sparse file that is too large would lose that metadata, and the end of its data.
 */
function whyMisfit(disks: Disk[], latest: Recorded, peerSlots: number | undefined): Refusal | undefined {
  const { layout, written } = latest.record;
  if (written?.deviceBytes !== latest.sizeBytes) {
    const message = `its disk on ${latest.node} was resized after its record was written; copy its data off`;
    return refusal("WrongSize", message);
  }
  const units = disks.map(({ unitKib = 1 }) => unitKib);
  const wantedBytes = diskBytesFor(layout.sizeKib, peerSlots, units);
  for (const disk of disks) {
    const { metadataBytes = 0, hasUsualActivityLog = true } = isReadable(disk) ? disk.superblock : {};
    if (!hasUsualActivityLog)
      return refusal("Unsupported", "it has an activity log of its own size; copy its data off");
    if (disk.sizeBytes - metadataBytes < layout.sizeKib * 1024)
      return refusal(
        "WrongSize",
        `its disk on ${disk.node} is too small; to do without that one, ${without(disk.node)}`,
      );
    // Without DRBD, there is nothing at the end that growing would move.
    const isGrown = disk.sizeBytes < wantedBytes && peerSlots !== undefined;
    if (isGrown || (disk.isSparseFile && disk.sizeBytes > wantedBytes)) {
      const change = `LINSTOR would resize its disk on ${disk.node} from ${disk.sizeBytes} to ${wantedBytes} bytes`;
      return refusal("WrongSize", `${change}, which damages it; copy its data off`);
    }
  }
  return undefined;
}

/** The recorded affinity, with the names that its replicas' nodes have now. */
function affinityOf(
  { nodeAffinity, layout }: Recorded["record"],
  now: Layout["replicas"],
): NodeSelectorTerm[] | undefined {
  const nameNow = (name: string): string => {
    const before = layout.replicas.find(({ node }) => node === name);
    return (before && now.find(({ nodeId }) => nodeId === before.nodeId)?.node) ?? name;
  };
  return nodeAffinity?.map((term) => ({
    ...term,
    matchExpressions: term.matchExpressions?.map((one) =>
      one.key.endsWith("/hostname") ? { ...one, values: one.values?.map(nameNow) } : one,
    ),
  }));
}
