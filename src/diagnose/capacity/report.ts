/** Who uses the space, and when it runs out. */
import { localStores } from "../../cluster/capacity/local-stores.ts";
import { largestNodeLoss, nodeLosses } from "../../cluster/capacity/node-loss.ts";
import { replicatedStores } from "../../cluster/capacity/replicated-stores.ts";
import type { Store } from "../../cluster/capacity/stores.ts";
import {
  largestFirst,
  type NamespaceUsage,
  namespaceUsages,
  type PoolCapacity,
  poolCapacities,
  type VolumeUsage,
  volumeUsages,
} from "../../cluster/capacity/usage.ts";
import type { Source } from "../../cluster/connection.ts";
import { type ClusterState, type ReadOptions, readClusterState } from "../../cluster/state.ts";
import { type Unseen, unseenOf } from "../../cluster/unseen.ts";
import type { NodeLoss } from "../../decide/repair/node-loss.ts";
import { brief } from "../../reasons/catalogue.ts";
import { counted, some } from "../../runtime/model/words.ts";
import type { Problem } from "../status/problem.ts";
import { poolProblems } from "../status/report.ts";
import { listNodes } from "../status/storage.ts";
import type { TeamView } from "../team/view.ts";
import { sizeText } from "../words.ts";
import { forecastProblem, historyOf } from "./forecast.ts";

export const CAPACITY_PARTS = [
  ...(["clusters", "satellites", "nodes", "pvs", "claims", "storageClasses", "logicalVolumes"] as const),
  ...(["poolHistory", "classHistory", "linstorNodes", "pools", "resources", "definitions"] as const),
  ...(["resourceGroups", "linstorProperties", "linstorSnapshots"] as const),
];

export type CapacityReport = {
  at: string;
  pools: PoolCapacity[];
  namespaces: NamespaceUsage[];
  volumes: VolumeUsage[];
  /** Of the largest node. Absent if it cannot be judged. */
  nodeLoss?: NodeLoss | undefined;
  problems: Problem[];
  unseen: Unseen[];
};

export async function readCapacity(source: Source, options?: ReadOptions): Promise<CapacityReport> {
  return capacityReport(await readClusterState(source, CAPACITY_PARTS, options));
}

const storesOf = (state: ClusterState): Store[] => [...replicatedStores(state), ...localStores(state)];

/** A part of the report, which costs much less than the whole. */
export const usagesIn = (state: ClusterState): VolumeUsage[] => volumeUsages(state, storesOf(state));

export function capacityReport(state: ClusterState): CapacityReport {
  const { at } = state;
  const stores = storesOf(state);
  const pools = poolCapacities(stores, historyOf(state), at);
  const nodeLoss = largestNodeLoss(state, stores);
  const problems = [
    ...listNodes(state, []).flatMap(poolProblems),
    ...pools.flatMap((pool) => forecastProblem(pool, at)),
    ...lossProblem(nodeLoss),
  ];
  const unseen = [...state.unseen, ...unmeasured(pools)];
  return { ...usageReport(volumeUsages(state, stores), at, unseen), pools, nodeLoss, problems };
}

/** LINSTOR goes on listing the pools of a node that is down. They must not pass for having room. */
function unmeasured(pools: PoolCapacity[]): Unseen[] {
  const names = pools.flatMap(({ kind, node, name, percent }) =>
    kind === "replicated" && percent === undefined ? `${node}/${name}` : [],
  );
  if (names.length === 0) return [];
  return [unseenOf("poolUse", `the use of ${some(names)}`, "LINSTOR has no figures; `zea status` says why")];
}

/** For some volumes alone, such as those of one namespace. */
export function usageReport(volumes: VolumeUsage[], at: Date, unseen: Unseen[]): CapacityReport {
  const namespaces = namespaceUsages(volumes);
  return { at: at.toISOString(), pools: [], namespaces, volumes: largestFirst(volumes), problems: [], unseen };
}

export function teamCapacity({ volumes, at, unseen }: TeamView): CapacityReport {
  return usageReport(
    volumes.map(({ usage }) => usage),
    new Date(at),
    unseen,
  );
}

export function nodeLossIn(state: ClusterState, node: string): NodeLoss | undefined {
  return nodeLosses(state, storesOf(state), [node.toLowerCase()])[0];
}

function lossProblem(loss: NodeLoss | undefined): Problem[] {
  if (loss?.verdict !== "NoRoom") return [];
  const values = { replicas: counted(loss.noRoom, "replica"), size: sizeText(loss.noRoomBytes) };
  return [{ severity: "warning", kind: "node", name: loss.node, ...brief("NoRoomForNodeLoss", values) }];
}
