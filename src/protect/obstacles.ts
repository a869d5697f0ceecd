/** Whether a claim can be snapshotted, and with which class. */
import { recordOf } from "../api/integrity.ts";
import { homeOf, isLocalDriver, localNames } from "../api/local-names.ts";
import { type ClassReport, classIn, deviceClassOf, reportOf } from "../api/storage-report.ts";
import { SNAPSHOT_CLASSES, type SnapshotClass } from "../cluster/kinds.ts";
import type { LinstorParts } from "../cluster/linstor/parts.ts";
import { fittingClass } from "../cluster/snapshots.ts";
import { idOf, kindOf } from "../cluster/volumes.ts";
import { faultOf } from "../decide/integrity/jobs.ts";
import { FULL_PERCENT, percentUsed } from "../decide/pools/capacity.ts";
import type { PersistentVolume, PersistentVolumeClaim } from "../kube/model/types.generated.ts";
import type { Stored } from "../kube/resources.ts";
import { poolKey } from "../linstor/measure.ts";
import { isThin, type LinstorPool } from "../linstor/model/objects.ts";
import { type Diagnosis, diagnosis } from "../reasons/catalogue.ts";
import type { Context } from "./context.ts";

/** One that `mayPass` is worth waiting for. */
export type Obstacle = Diagnosis & { mayPass?: boolean };
/** `snapshotClass` may have yet to be created. */
export type Way = { pv: Stored<PersistentVolume>; snapshotClass: SnapshotClass };
/** `poolsOf` has, by a volume's id, the pools of its replicas. */
export type Placements = { poolsOf: Map<string, LinstorPool[]> };

export function placementsOf({ pools, resources }: Pick<LinstorParts, "pools" | "resources">): Placements {
  const byKey = new Map(pools.map((pool) => [poolKey(pool), pool]));
  const poolsOf = new Map<string, LinstorPool[]>();
  for (const { name, node_name, volumes } of resources) {
    const own = volumes.flatMap(
      ({ storage_pool_name = "" }) => byKey.get(poolKey({ node_name, storage_pool_name })) ?? [],
    );
    if (volumes.length > 0) poolsOf.set(idOf(name), (poolsOf.get(idOf(name)) ?? []).concat(own));
  }
  return { poolsOf };
}

type View = Pick<
  Context,
  "snapshots" | "snapshotClasses" | "pvs" | "nodes" | "logicalVolumes" | "createSnapshotClasses"
>;

export const notSeen = (detail: string): Obstacle => ({ ...diagnosis("PoolNotSeen", { detail }), mayPass: true });
const unable = (detail: string): Obstacle => diagnosis("CannotSnapshot", { detail });
const tooFull = (pool: string, node: string): Obstacle =>
  diagnosis("PoolTooFullForSnapshot", { pool, node, percent: FULL_PERCENT.warning });

/** Goes by what lasts. How full the pool is at the moment is for `localPoolObstacle` and `replicatedPoolObstacle`. */
export function wayToSnapshot(view: View, claim: Stored<PersistentVolumeClaim>, className?: string): Way | Obstacle {
  if (view.snapshots.absent) return diagnosis("SnapshotsNotInstalled", {});
  if (claim.status?.phase === "Lost") return unable("is lost");
  const pv = view.pvs.get(claim.spec?.volumeName ?? "");
  if (!pv) return notSeen("its PersistentVolume was not found");
  const driver = pv.spec?.csi?.driver;
  if (!driver) return unable("has no CSI driver");
  if (deviceClassBehind(view, pv)?.type === "thick") return unable(`is on thick LVM on ${homeOf(pv)}`);
  // For a snapshot LINSTOR makes the replicas dial each other, and DRBD then demotes the Primary of a split brain.
  const fault = faultOf(recordOf(pv));
  if (fault?.reason === "SplitBrain") return diagnosis("SplitBrain", fault);
  const snapshotClass = className ? view.snapshotClasses.get(className) : classFor(view, driver);
  if (snapshotClass?.driver === driver) return { pv, snapshotClass };
  return className
    ? diagnosis("NoSnapshotClass.named", { name: className, driver })
    : diagnosis("NoSnapshotClass", { driver });
}

/** With a class that retains, deleting a snapshot would free no space. So that is the last choice. */
function classFor({ snapshotClasses, createSnapshotClasses }: View, driver: string): SnapshotClass | undefined {
  const classes = snapshotClasses.list();
  const deleting = fittingClass(
    driver,
    classes.filter(({ deletionPolicy }) => deletionPolicy === "Delete"),
  );
  if (deleting) return deleting;
  const name = `zea-${driver}`;
  if (!createSnapshotClasses || !kindOf(driver) || snapshotClasses.get(name)) return fittingClass(driver, classes);
  const { apiVersion, kind } = SNAPSHOT_CLASSES;
  return { apiVersion, kind, metadata: { name }, driver, deletionPolicy: "Delete" };
}

function deviceClassBehind({ nodes, logicalVolumes }: View, pv: PersistentVolume): ClassReport | undefined {
  const { driver, volumeHandle = "" } = pv.spec?.csi ?? {};
  if (!isLocalDriver(driver)) return undefined;
  const [volume] = logicalVolumes.flatMap((cache) => cache.indexed(volumeHandle));
  const node = volume && nodes.get(volume.spec.nodeName);
  return node && classIn(reportOf(node, localNames(driver)), deviceClassOf(volume));
}

export function localPoolObstacle(view: View, pv: PersistentVolume): Obstacle | undefined {
  const [found, node = "its node"] = [deviceClassBehind(view, pv), homeOf(pv)];
  if (!found) return notSeen(`${node} does not report the volume's device class`);
  if (found.type !== "thin") return undefined;
  const { name, dataPercent, metadataPercent = 0 } = found;
  if (dataPercent === undefined) return notSeen(`${node} gives no figure for ${name}`);
  return Math.max(dataPercent, metadataPercent) >= FULL_PERCENT.warning ? tooFull(name, node) : undefined;
}

/** LINSTOR snapshots every replica, so each one's pool counts. An offline node has no figures, and is left to LINSTOR. */
export function replicatedPoolObstacle({ poolsOf }: Placements, pv: PersistentVolume): Obstacle | undefined {
  const used = poolsOf.get(idOf(pv.spec?.csi?.volumeHandle));
  if (!used) return notSeen("LINSTOR lists no replica of it");
  const full = used.find((pool) => isThin(pool) && percentUsed(pool) >= FULL_PERCENT.warning);
  return full && tooFull(full.storage_pool_name, full.node_name);
}
