/** Data that no claim uses, and whether it may be destroyed. */

import { copyNameFor, MOVED_TO, moveRecordOf } from "../../api/local-move.ts";
import type { LocalDriver } from "../../api/local-names.ts";
import {
  currentBytesOf,
  isReclaimed,
  type LogicalVolume,
  VOLUME_ANNOTATION,
  volumeIdOf,
} from "../../api/logical-volume.ts";
import type { Orphan } from "../../api/storage-report.ts";
import type { Source } from "../../cluster/connection.ts";
import { localReports, nodeIndex } from "../../cluster/nodes.ts";
import { type ClusterState, type Part, type ReadOptions, readClusterState } from "../../cluster/state.ts";
import { idOf, type Kind, kindOf, listVolumes } from "../../cluster/volumes.ts";
import { isNodeReady } from "../../decide/nodes/availability.ts";
import { claimOf } from "../../decide/volumes/local.ts";
import { compareText } from "../../kube/model/object.ts";
import type { Node } from "../../kube/model/types.generated.ts";
import type { Stored } from "../../kube/resources.ts";
import type { ResourceDefinition } from "../../linstor/model/objects.ts";
import { LABEL } from "../../render/names.ts";
import { groupBy } from "../../runtime/model/group.ts";
import { shellWord, some } from "../../runtime/model/words.ts";
import { type Lookup, referencesIn } from "./references.ts";

const REFERENCES = ["pvs", "claims", "attachments", "nodes", "snapshotContents"] as const;
const NEEDED = {
  local: [...REFERENCES, "logicalVolumes"],
  replicated: [...REFERENCES, "clusters", "definitions", "resources", "linstorSnapshots"],
} as const satisfies Record<Kind, Part[]>;

export const ORPHAN_PARTS = [...NEEDED.replicated, "logicalVolumes"] as const;
export type Observed = ClusterState<(typeof ORPHAN_PARTS)[number]>;

export type OrphanEntry = {
  name: string;
  kind: Kind;
  id: string;
  /** What is left of it: a released PersistentVolume, a LogicalVolume or LINSTOR resource, or only the data. */
  remains: "PersistentVolume" | "LogicalVolume" | "Resource" | "Data";
  nodes: string[];
  sizeBytes: number;
  createdAt?: string | undefined;
  formerClaim?: string | undefined;
  /** Why it may not be reclaimed. */
  refusal?: string | undefined;
};

export type Handle =
  | { is: "resource" }
  | { is: "object"; object: Stored<LogicalVolume> }
  | { is: "data"; driver: LocalDriver; node: string; orphan: Orphan };

/** An `owned` candidate is no orphan. It is listed so that a request to reclaim it is refused with the reason. */
export type Candidate = { entry: OrphanEntry; owned: boolean; handle?: Handle };

type Found = { entry: OrphanEntry; handle: Handle; owner?: string | undefined };

/** For `findOrphans`, with `more` parts. Claims and attachments are read only if some volume has no other owner. */
export async function readForOrphans(source: Source, more: Part[], options: ReadOptions): Promise<ClusterState> {
  const later: Part[] = ["claims", "attachments"];
  const first = await readClusterState(
    source,
    [...ORPHAN_PARTS.filter((part) => !later.includes(part)), ...more],
    options,
  );
  if (findOrphans(first).orphans.length === 0) return first;
  const { claims, attachments, unseen } = await readClusterState(source, later, options);
  return { ...first, claims, attachments, unseen: [...first.unseen, ...unseen] };
}

/** The largest first. `unlisted` counts those beyond what their nodes' reports hold. */
export function findOrphans(observed: Observed): { orphans: OrphanEntry[]; unlisted: number } {
  // Nearly all of LINSTOR's volumes have a PersistentVolume, which settles the matter.
  const standing = new Set(observed.pvs?.map(({ spec }) => idOf(spec?.csi?.volumeHandle)));
  const orphans = candidatesIn(observed, (id) => !standing.has(id))
    .flatMap(({ entry, owned }) => (owned ? [] : entry))
    .sort((a, b) => b.sizeBytes - a.sizeBytes || compareText(a.name, b.name));
  const beyond = reportsIn(observed).map(({ report }) => (report.orphanCount ?? 0) - (report.orphans?.length ?? 0));
  return { orphans, unlisted: beyond.reduce((sum, count) => sum + count, 0) };
}

/** `isOfInterest` chooses among LINSTOR's resources. */
export function candidatesIn(observed: Observed, isOfInterest = (_id: string) => true): Candidate[] {
  // Without the PersistentVolumes, every volume would pass for an orphan.
  if (!observed.pvs) return [];
  const found = [...resourcesIn(observed, isOfInterest), ...objectsIn(observed), ...dataIn(observed)];
  if (found.length === 0) return releasedIn(observed);
  const { owner, holder } = referencesIn(observed);
  return [...releasedIn(observed), ...found.map((one) => judge(one, observed, owner, holder))];
}

function judge({ entry, handle, owner: own }: Found, observed: Observed, owner: Lookup, holder: Lookup): Candidate {
  const { id, kind } = entry;
  // The old volume of a move keeps the name of the PersistentVolume, which now stands for the new one.
  const isMovedAway = (object: LogicalVolume): boolean => object.metadata.annotations?.[MOVED_TO] !== undefined;
  const name = handle.is === "object" && isMovedAway(handle.object) ? id : entry.name;
  const ownedBy = owner(name, id) ?? own;
  const needed: readonly string[] = NEEDED[kind];
  const blind = observed.unseen.filter(({ part }) => needed.includes(part)).map(({ what }) => what);
  const unchecked = blind.length > 0 ? `it cannot be checked without ${blind.join(", ")}` : undefined;
  const refusal = ownedBy ?? holder(name, id) ?? unchecked ?? entry.refusal;
  return { entry: { ...entry, refusal }, owned: ownedBy !== undefined, handle };
}

function releasedIn(observed: Observed): Candidate[] {
  const pvs = (observed.pvs ?? []).filter(
    ({ spec, status }) => kindOf(spec?.csi?.driver) && status?.phase === "Released",
  );
  if (pvs.length === 0) return [];
  const byName = groupBy(pvs, ({ metadata }) => metadata.name);
  return listVolumes({ ...observed, pvs }).flatMap(({ name, kind, id, sizeBytes, replicas }) =>
    (byName.get(name) ?? []).map((pv): Candidate => {
      const refusal =
        pv.spec?.persistentVolumeReclaimPolicy === "Delete"
          ? `its driver is to remove it; if it stays, see \`kubectl describe pv ${shellWord(name)}\``
          : `its PersistentVolume keeps it; first run \`kubectl delete pv ${shellWord(name)}\``;
      const nodes = replicas.flatMap(({ node, diskful }) => (diskful ? node : []));
      const history = { createdAt: pv.metadata.creationTimestamp, formerClaim: claimOf(pv) };
      return {
        entry: { name, kind, id, remains: "PersistentVolume", nodes, sizeBytes, ...history, refusal },
        owned: false,
      };
    }),
  );
}

function isFromKubernetes({ name, props }: ResourceDefinition): boolean {
  const marked = props["Aux/csi-provisioning-completed-by"] ?? props["Aux/csi-volume-annotations"];
  return marked !== undefined || /^pvc-[0-9a-f-]{36}$/.test(name);
}

function resourcesIn(observed: Observed, isOfInterest: (id: string) => boolean): Found[] {
  const definitions = observed.definitions?.filter(({ name }) => isOfInterest(idOf(name))) ?? [];
  if (definitions.length === 0) return [];
  const replicas = groupBy(observed.resources, ({ name }) => idOf(name));
  const snapshots = groupBy(observed.linstorSnapshots, ({ resource_name }) => idOf(resource_name));
  const mayBeShared = !observed.clusters?.length || observed.clusters.some(({ spec }) => spec?.externalController);
  // A copy of the database has the same ID, and a control plane that was rebuilt may lack its PersistentVolumes.
  const defined = new Set(observed.definitions?.map(({ name }) => idOf(name)));
  const ours = (observed.pvs ?? []).filter(({ spec }) => kindOf(spec?.csi?.driver) === "replicated");
  const knowsOurs = ours.length === 0 || ours.some(({ spec }) => defined.has(idOf(spec?.csi?.volumeHandle)));
  const hosts = new Set(observed.nodes?.map(({ metadata }) => metadata.name));
  return definitions.map((definition): Found => {
    const { name, props, flags, volume_definitions: volumes } = definition;
    const all = replicas.get(idOf(name)) ?? [];
    const kept = snapshots.get(idOf(name))?.map((snapshot) => snapshot.name) ?? [];
    const foreign = isFromKubernetes(definition) ? undefined : "Kubernetes did not make it";
    const user = all.find(({ state }) => state?.in_use);
    const silent = all.find(({ state }) => !state);
    const hung = all.find(({ late }) => late);
    const isHere = all.length === 0 || all.some(({ node_name }) => hosts.has(node_name.toLowerCase()));
    const refusal = [
      user && `it is in use on ${user.node_name}`,
      kept.length > 0 && `it has snapshots: ${some(kept)}`,
      foreign && `${foreign}; if it is unwanted, delete it with LINSTOR's own client`,
      mayBeShared && "another cluster may use this LINSTOR too; if none does, delete it with LINSTOR's own client",
      hung && `${hung.node_name} does not answer about its volumes`,
      silent && `${silent.node_name} is offline, so it may be in use there`,
      !knowsOurs && "this LINSTOR has none of this cluster's volumes, so it may be another cluster's",
      !isHere && "none of its nodes is in this cluster, so this LINSTOR may be another cluster's",
      flags.some((flag) => flag !== "FAILED") && `LINSTOR is busy with it (${flags.join(", ")})`,
    ].find((reason) => typeof reason === "string");
    const times = all.flatMap(({ create_timestamp: time }) => time ?? []);
    const [namespace, claim] = ["namespace", "name"].map((key) => props[`Aux/csi.storage.k8s.io/pvc/${key}`]);
    const entry: OrphanEntry = {
      name,
      kind: "replicated",
      id: idOf(name),
      remains: "Resource",
      nodes: all.flatMap(({ node_name, flags }) => (flags.includes("DISKLESS") ? [] : node_name.toLowerCase())).sort(),
      sizeBytes: volumes.reduce((sum, { size_kib }) => sum + size_kib * 1024, 0),
      createdAt: times.length > 0 ? new Date(Math.min(...times)).toISOString() : undefined,
      formerClaim: claim && `${namespace}/${claim}`,
      refusal,
    };
    // LINSTOR keeps a deleted volume's name for as long as it has snapshots.
    const onlySnapshots = observed.resources && all.length === 0 && kept.length > 0;
    return {
      entry,
      handle: { is: "resource" },
      owner: onlySnapshots || (mayBeShared && foreign) ? refusal : undefined,
    };
  });
}

/** Why the node cannot be trusted to know that a local volume is unused. */
function nodeDoubt(node: Node | null | undefined, name: string, driver: string): string | undefined {
  if (!node) return `Node ${name} does not exist`;
  if (!isNodeReady(node)) return `${name} is not ready, so it may be in use there`;
  const report = localReports(node).find((one) => one.driver === driver)?.report;
  return report ? report.problem : `${name} does not report its storage`;
}

function objectsIn(observed: Observed): Found[] {
  const copies = groupBy(observed.logicalVolumes, ({ spec }) => spec.source ?? "");
  const nodes = nodeIndex(observed);
  const moves = new Set(observed.logicalVolumes?.flatMap((one) => (moveRecordOf(one) ? one.metadata.name : [])));
  return (observed.logicalVolumes ?? []).map((object): Found => {
    const { name, uid, annotations, creationTimestamp: createdAt, deletionTimestamp } = object.metadata;
    const { nodeName, accessType } = object.spec;
    const dependant = copies.get(name)?.find((copy) => copy.spec.accessType === "ro" || !volumeIdOf(copy));
    const refusal = [
      isReclaimed(object) && (object.status?.message ?? `${nodeName} has been told to remove it already`),
      deletionTimestamp && "its LogicalVolume is being deleted; try again once that is gone",
      dependant && `LogicalVolume ${dependant.metadata.name} is a snapshot or an unfinished copy of it`,
      nodeDoubt(nodes.get(nodeName).node, nodeName, object.apiVersion.replace(/\/.*/, "")),
    ].find((reason) => typeof reason === "string");
    const owner = [
      (!volumeIdOf(object) || annotations?.[VOLUME_ANNOTATION.provisionalFor]) && "it is still being made",
      (moves.has(name) || moves.has(copyNameFor(volumeIdOf(object) ?? ""))) && "it is being moved",
      accessType === "ro" && !observed.snapshotContents && "it is a snapshot, and VolumeSnapshotContents were not seen",
    ].find((reason) => typeof reason === "string");
    const facts = { id: volumeIdOf(object) ?? uid, nodes: [nodeName], sizeBytes: currentBytesOf(object), createdAt };
    const entry: OrphanEntry = { name, kind: "local", remains: "LogicalVolume", ...facts, refusal };
    return { entry, handle: { is: "object", object }, owner };
  });
}

function reportsIn({ nodes = [] }: Observed) {
  return nodes.flatMap((node) => localReports(node).map((one) => ({ node: node.metadata.name, ...one })));
}

function dataIn(observed: Observed): Found[] {
  const objects = observed.logicalVolumes ?? [];
  // A report lags behind, and knows only the objects of its own driver name.
  const taken = new Set(objects.map((object) => volumeIdOf(object) ?? object.metadata.uid));
  const unplaced = objects.filter((one) => !volumeIdOf(one) && one.metadata.labels?.[LABEL.managedBy] !== "zea");
  const nodes = nodeIndex(observed);
  const listed = new Set<string>();
  return reportsIn(observed).flatMap(({ node, driver, report }) => {
    const restored = unplaced.find(({ spec }) => spec.nodeName === node)?.metadata.name;
    const refusal = restored
      ? `it may hold the data of LogicalVolume ${restored}`
      : nodeDoubt(nodes.get(node).node, node, driver);
    return (report.orphans ?? []).flatMap((orphan): Found[] => {
      const { id, sizeBytes, createdAt } = orphan;
      if (taken.has(id) || listed.has(`${node}/${id}`)) return [];
      listed.add(`${node}/${id}`);
      const facts = { id, nodes: [node], sizeBytes, createdAt, refusal };
      const entry: OrphanEntry = { name: id, kind: "local", remains: "Data", ...facts };
      return [{ entry, handle: { is: "data", driver, node, orphan } }];
    });
  });
}
