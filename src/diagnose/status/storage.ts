/** The storage nodes, and their pools and device classes. */

import type { LogicalVolume } from "../../api/logical-volume.ts";
import { claimedBytesOf, classIn, deviceClassOf, type StorageReport } from "../../api/storage-report.ts";
import { joinNodes, localReports } from "../../cluster/nodes.ts";
import type { ClusterState } from "../../cluster/state.ts";
import type { Kind, VolumeEntry } from "../../cluster/volumes.ts";
import { diskFailureOf } from "../../decide/disks/failures.ts";
import { type NodeStatus, nodeStatusOf } from "../../decide/nodes/availability.ts";
import { FULL_PERCENT } from "../../decide/pools/capacity.ts";
import { compareText } from "../../kube/model/object.ts";
import { type LinstorPool, sharedSpaceOf, typeOf } from "../../linstor/model/objects.ts";
import { groupBy } from "../../runtime/model/group.ts";
import type { StateTone } from "../tones.ts";

export type PoolEntry = {
  name: string;
  kind: Kind;
  type: string;
  usedBytes?: number;
  totalBytes?: number;
  /** For a local thin pool: the higher of its data use and metadata use. Its byte counts are of provisioned space. */
  thinPercent?: number;
  /** Pools on different nodes with the same value share one backing store. */
  sharedSpace?: string;
  problem?: string;
};

export type NodeEntry = {
  name: string;
  state: NodeStatus;
  /** Why it cannot manage local volumes. */
  problem?: string | undefined;
  /** The volumes that have data on this node. */
  volumes: number;
  pools: PoolEntry[];
};

type Observed = ClusterState<"clusters" | "nodes" | "satellites" | "linstorNodes" | "pools" | "logicalVolumes">;

export function percentOf({ usedBytes, totalBytes, thinPercent }: PoolEntry): number | undefined {
  if (usedBytes === undefined || !totalBytes) return thinPercent;
  return Math.max(Math.min(Math.floor((100 * usedBytes) / totalBytes), 100), thinPercent ?? 0);
}

export function fullnessTone(percent: number): StateTone {
  return percent >= FULL_PERCENT.error ? "bad" : percent >= FULL_PERCENT.warning ? "warn" : "good";
}

export const isUp = ({ state }: NodeEntry): boolean => ["Ready", "Cordoned", "Evacuating"].includes(state);

export function listNodes(observed: Observed, volumes: VolumeEntry[]): NodeEntry[] {
  const objects = groupBy(observed.logicalVolumes, ({ apiVersion, spec }) => `${apiVersion}/${spec.nodeName}`);
  const disks = groupBy(
    volumes.flatMap(({ replicas }) => replicas.filter(({ diskful }) => diskful)),
    ({ node }) => node,
  );
  const nodes = [...joinNodes(observed, disks.keys())].sort(([a], [b]) => compareText(a, b));
  return nodes.flatMap(([name, joined]): NodeEntry[] => {
    const { node, satellite, linstorNode, pools } = joined;
    const reports = localReports(node);
    const objectsOf = (driver: string) => observed.logicalVolumes && (objects.get(`${driver}/v1/${name}`) ?? []);
    if (!satellite && !linstorNode && reports.length === 0 && !disks.has(name)) return [];
    return [
      {
        name,
        state: nodeStatusOf(joined),
        problem: reports.map(({ report }) => report.problem).find(Boolean),
        volumes: disks.get(name)?.length ?? 0,
        pools: [
          ...pools.map((pool) => poolOf(pool, diskFailureOf(satellite, pool.storage_pool_name))),
          ...reports.flatMap(({ driver, report }) => classesOf(report, objectsOf(driver))),
        ],
      },
    ];
  });
}

function poolOf(pool: LinstorPool, diskFailure: string | undefined): PoolEntry {
  const { total_capacity: total, free_capacity: free } = pool;
  const sharedSpace = sharedSpaceOf(pool);
  const error = pool.reports.find(({ severity }) => severity === "error");
  const problem = diskFailure ?? error?.message ?? (total === 0 ? "it reports no capacity" : undefined);
  return {
    name: pool.storage_pool_name,
    kind: "replicated",
    type: typeOf(pool),
    ...(total !== undefined && free !== undefined && { usedBytes: (total - free) * 1024, totalBytes: total * 1024 }),
    ...(sharedSpace && { sharedSpace }),
    ...(problem && { problem }),
  };
}

function classesOf(report: StorageReport, objects: LogicalVolume[] | undefined): PoolEntry[] {
  return report.classes.map((entry) => {
    const { name, type, allocatableBytes, dataPercent, metadataPercent = 0, problem } = entry;
    const usedBytes = objects
      ?.filter((object) => classIn(report, deviceClassOf(object)) === entry)
      .reduce((sum, object) => sum + claimedBytesOf(object), 0);
    return {
      name,
      kind: "local",
      type,
      ...(usedBytes !== undefined && { usedBytes }),
      totalBytes: allocatableBytes,
      ...(dataPercent !== undefined && { thinPercent: Math.max(dataPercent, metadataPercent) }),
      ...(problem && { problem }),
    };
  });
}
