/** Who uses the space: by pool, by volume and by namespace. A figure that is absent is not known. */

import type { Kind } from "../../api/claim-summary.ts";
import { bytesOf } from "../../api/logical-volume.ts";
import { forecastPool, type PoolForecast, type Sample } from "../../decide/pools/trend.ts";
import { compareText } from "../../kube/model/object.ts";
import { groupBy } from "../../runtime/model/group.ts";
import type { ClusterState } from "../state.ts";
import { idOf, kindOf } from "../volume-ids.ts";
import { type History, historyKey } from "./history.ts";
import { type Copy, type Store, total } from "./stores.ts";

export type PoolCapacity = Omit<Store, "copies" | "snapshots" | "reservedBytes"> & {
  /** The sizes of its replicas or volumes, without snapshots. */
  promisedBytes?: number | undefined;
  /** `promisedBytes` over `sizeBytes`. */
  overcommitment?: number | undefined;
  /** How full it is, rounded down. This, the forecast and the history count all that a file class has set aside. */
  percent?: number | undefined;
  forecast: PoolForecast;
  /** The oldest first. It ends with the present, if that is known. */
  history: { at: string; usedBytes: number }[];
};

type Figures = {
  requestedBytes: number;
  /** What one copy takes in its pool. */
  usedBytes?: number | undefined;
  /** What all copies take, without snapshots. */
  footprintBytes?: number | undefined;
  /** Of all copies. */
  snapshotBytes?: number | undefined;
  /** Only a pool's total is measured. Its volumes share that by their use and their number of snapshots. */
  snapshotBytesEstimated?: boolean | undefined;
};

export type VolumeUsage = Figures & {
  /** The PersistentVolume. */
  name: string;
  kind: Kind;
  namespace?: string | undefined;
  claim?: string | undefined;
  storageClass?: string | undefined;
  fileSystemBytes?: number | undefined;
  copies?: number | undefined;
  snapshots?: number | undefined;
};

/** The empty name stands for volumes without a claim. `unmeasured` volumes are missing from the sums. */
export type NamespaceUsage = Figures & { namespace: string; volumes: number; unmeasured: number };

/** What counts towards being full. */
export const takenBytesOf = (store: Store): number | undefined =>
  store.type === "file" && store.kind === "local" ? store.reservedBytes : store.usedBytes;

/** The fullest first. `history` is a text if it could not be read, and says why. */
export function poolCapacities(stores: Store[], history: History | string, now: Date): PoolCapacity[] {
  const spaces = groupBy(stores, (store) => store.sharedSpace ?? store);
  const pools = stores.map((store): PoolCapacity => {
    const { copies, snapshots: _, reservedBytes: __, ...pool } = store;
    const { sizeBytes } = store;
    // Each node that has a replica in a shared space lists the same data.
    const all = spaces.get(store.sharedSpace ?? store)?.flatMap((one) => one.copies ?? []) ?? [];
    const sizes = new Map(all.map(({ id, number, sizeBytes }) => [`${id}/${number}`, sizeBytes]));
    const promisedBytes = copies && total([...sizes.values()]);
    const samples = typeof history === "string" ? [] : (history.get(historyKey(store)) ?? []);
    const points = (list: Sample[]): PoolCapacity["history"] =>
      list.map(([at, usedBytes]) => ({ at: new Date(at).toISOString(), usedBytes }));
    const taken = takenBytesOf(store);
    if (!sizeBytes || taken === undefined) {
      const forecast = { state: "Unknown", why: "it reports no figures" } as const;
      return { ...pool, promisedBytes, forecast, history: points(samples) };
    }
    const present: Sample = [now.getTime(), taken];
    const forecast = forecastPool(samples, present, sizeBytes);
    return {
      ...pool,
      promisedBytes,
      overcommitment: promisedBytes && Number((promisedBytes / sizeBytes).toFixed(3)),
      percent: Math.min(Math.floor((100 * taken) / sizeBytes), 100),
      forecast: typeof history === "string" && forecast.state === "Unknown" ? { ...forecast, why: history } : forecast,
      history: points([...samples.filter(([at]) => at < present[0]), present]),
    };
  });
  return pools.sort((a, b) => (b.percent ?? -1) - (a.percent ?? -1) || compareText(historyKey(a), historyKey(b)));
}

type Share = Copy & { space: Store | string; snapshots: number | undefined; snapshotBytes: number | undefined };

/** The store's copies, each with its part of what the snapshots hold. */
function sharesOf(store: Store): Share[] {
  const { copies = [], snapshots, snapshotBytes, sharedSpace } = store;
  const counts = groupBy(snapshots, (id) => id);
  const countOf = (id: string): number => counts.get(id)?.length ?? 0;
  const weightOf = ({ id, usedBytes, sizeBytes }: Copy): number => countOf(id) * (usedBytes || sizeBytes || 1);
  const present = new Set(copies.map(({ id }) => id));
  // The snapshots of a volume that is gone hold their part too. Each counts as one of an average volume.
  const average = (total(copies.map(({ usedBytes = 0 }) => usedBytes)) ?? 0) / (copies.length || 1);
  const weights =
    (total(copies.map(weightOf)) ?? 0) + average * (snapshots?.filter((id) => !present.has(id)).length ?? 0);
  return copies.map((copy) => {
    const count = snapshots && countOf(copy.id);
    const part = count === 0 ? 0 : snapshotBytes && count && Math.round((snapshotBytes * weightOf(copy)) / weights);
    return Object.assign({ space: sharedSpace ?? store, snapshots: count, snapshotBytes: part }, copy);
  });
}

const largest = (figures: (number | undefined)[]): number | undefined =>
  figures.reduce((most, one) => (one === undefined ? most : Math.max(most ?? 0, one)), undefined);

const bySize = (a: Figures, b: Figures): number =>
  (b.footprintBytes ?? 0) + (b.snapshotBytes ?? 0) - (a.footprintBytes ?? 0) - (a.snapshotBytes ?? 0) ||
  b.requestedBytes - a.requestedBytes;

export const largestFirst = (volumes: VolumeUsage[]): VolumeUsage[] =>
  volumes.sort((a, b) => bySize(a, b) || compareText(a.name, b.name));

/** One entry for each PersistentVolume of Zea's drivers. */
export function volumeUsages({ pvs = [] }: ClusterState<"pvs">, stores: Store[]): VolumeUsage[] {
  const shares = groupBy(stores.flatMap(sharesOf), ({ id, number }) => `${id}/${number}`);
  return pvs.flatMap(({ metadata: { name }, spec = {}, status }): VolumeUsage[] => {
    const kind = kindOf(spec.csi?.driver);
    if (!kind) return [];
    const handle = spec.csi?.volumeHandle ?? "";
    const claim = status?.phase === "Released" ? undefined : spec.claimRef;
    const volume: VolumeUsage = {
      name,
      kind,
      namespace: claim?.namespace,
      claim: claim?.name,
      storageClass: spec.storageClassName,
      requestedBytes: bytesOf(spec.capacity?.storage),
    };
    const found = shares.get(`${idOf(handle)}/${Number(handle.split("/")[1] ?? 0)}`);
    if (!found) return [volume];
    const copies = [...new Map(found.map((one) => [one.space, one])).values()];
    const snapshots = largest(copies.map((one) => one.snapshots));
    const snapshotBytes = total(copies.map((one) => one.snapshotBytes));
    volume.usedBytes = largest(copies.map((one) => one.usedBytes));
    volume.fileSystemBytes = found[0].fileSystemBytes;
    volume.copies = copies.length;
    volume.footprintBytes = total(copies.map((one) => one.usedBytes));
    volume.snapshots = snapshots;
    volume.snapshotBytes = snapshotBytes;
    volume.snapshotBytesEstimated = snapshots && snapshotBytes !== undefined ? true : undefined;
    return [volume];
  });
}

/** The largest first. */
export function namespaceUsages(all: readonly VolumeUsage[]): NamespaceUsage[] {
  const namespaces = [...groupBy(all, ({ namespace = "" }) => namespace)].map(([namespace, volumes]) => {
    const known = (field: "requestedBytes" | "usedBytes" | "footprintBytes"): number | undefined => {
      const figures = volumes.flatMap((one) => one[field] ?? []);
      return figures.length > 0 ? total(figures) : undefined;
    };
    const measured = volumes.filter(({ footprintBytes }) => footprintBytes !== undefined);
    return {
      namespace,
      volumes: volumes.length,
      requestedBytes: known("requestedBytes") ?? 0,
      usedBytes: known("usedBytes"),
      footprintBytes: known("footprintBytes"),
      snapshotBytes: measured.length > 0 ? total(measured.map((one) => one.snapshotBytes)) : undefined,
      snapshotBytesEstimated: volumes.some((one) => one.snapshotBytesEstimated) || undefined,
      unmeasured: volumes.length - measured.length,
    };
  });
  return namespaces.sort((a, b) => bySize(a, b) || compareText(a.namespace, b.namespace));
}
