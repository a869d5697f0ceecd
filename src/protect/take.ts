/** Makes VolumeSnapshots, unless a thin pool is nearly full. */
import { SNAPSHOT_CLASSES, SNAPSHOTS, type VolumeSnapshot } from "../cluster/kinds.ts";
import { readLinstor } from "../cluster/linstor/parts.ts";
import type { Unseen } from "../cluster/unseen.ts";
import { kindOf } from "../cluster/volumes.ts";
import { hasStatus } from "../kube/errors.ts";
import type { PersistentVolume } from "../kube/model/types.generated.ts";
import { diagnosis } from "../reasons/catalogue.ts";
import { messageOf } from "../runtime/errors.ts";
import type { Context } from "./context.ts";
import {
  localPoolObstacle,
  notSeen,
  type Obstacle,
  type Placements,
  placementsOf,
  replicatedPoolObstacle,
  type Way,
} from "./obstacles.ts";

/** All runs that begin within this time share one reading of LINSTOR. */
const FRESH_MS = 10_000;
const LINSTOR_TIMEOUT_MS = 30_000;

/** Gives why the snapshot was not made, or undefined. */
export type Take = (snapshot: VolumeSnapshot, way: Way) => Promise<Obstacle | undefined>;

/** Says if a thin pool under the volume is nearly full, or cannot be seen. */
export type PoolCheck = (pv: PersistentVolume) => Promise<Obstacle | undefined>;

export function poolChecker(context: Context): PoolCheck {
  const { clock, signal } = context;
  let reading: { result: Promise<Placements | Obstacle>; endedAt: number } | undefined;

  async function read(): Promise<Placements | Obstacle> {
    const unseen: Unseen[] = [];
    const call = { signal, timeoutMs: LINSTOR_TIMEOUT_MS };
    const { pools, resources } = await context.linstor((linstor) =>
      readLinstor(linstor, ["pools", "resources"], call, unseen),
    );
    return pools && resources
      ? placementsOf({ pools, resources })
      : notSeen(`LINSTOR gave no answer (${unseen[0]?.why})`);
  }

  function placements(): Promise<Placements | Obstacle> {
    if (reading && clock.now() - reading.endedAt < FRESH_MS) return reading.result;
    const begun = { result: read().catch((error: unknown) => notSeen(messageOf(error))), endedAt: Infinity };
    void begun.result.then(() => (begun.endedAt = clock.now()));
    reading = begun;
    return begun.result;
  }

  return async (pv) => {
    const kind = kindOf(pv.spec?.csi?.driver);
    if (kind !== "replicated") return kind && localPoolObstacle(context, pv);
    const found = await placements();
    return "poolsOf" in found ? replicatedPoolObstacle(found, pv) : found;
  };
}

export function snapshotTaker(context: Context): Take {
  const { client, signal, snapshots, snapshotClasses } = context;
  const checkPool = poolChecker(context);

  async function ensureClass({ snapshotClass }: Way): Promise<void> {
    const { name } = snapshotClass.metadata;
    if (snapshotClasses.get(name)) return;
    const made = await client.create(snapshotClass, { signal }).catch((error: unknown) => {
      if (hasStatus(error, 409)) return client.get(SNAPSHOT_CLASSES, { name }, { signal });
      throw error;
    });
    if (made) snapshotClasses.note(made);
  }

  return async (snapshot, way) => {
    const obstacle = await checkPool(way.pv);
    if (obstacle) return obstacle;
    try {
      await ensureClass(way);
      snapshots.note(await client.create(snapshot, { signal }));
      return undefined;
    } catch (error) {
      signal.throwIfAborted();
      // An earlier attempt may have made it. If it is somebody else's, the run fails once it has waited.
      const found = hasStatus(error, 409) && (await client.get(SNAPSHOTS, snapshot.metadata, { signal }));
      if (found) snapshots.note(found);
      return {
        ...diagnosis("SnapshotFailed", { detail: messageOf(error) }),
        mayPass: !hasStatus(error, 400, 403, 422),
      };
    }
  };
}
