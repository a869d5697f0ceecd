/** What is asked of a driver. Nothing here knows which one it is. */
import { setTimeout as sleep } from "node:timers/promises";
import { GROUP_GIB, type LocalBed, numbered } from "./local-bed.ts";
import { secondsFor } from "./suite.ts";

/** Lets the controller manager's request budget fill again, as it is between claims that come one by one. */
const pauseMs = 500;
/** Lets every program's request budget fill between two jobs. */
const restMs = 5_000;

const isBound = (bed: LocalBed, name: string): boolean => bed.claims.get(name)?.status?.phase === "Bound";

export async function oneByOne(bed: LocalBed, count: number): Promise<{ bound: number[]; capacity: number[] }> {
  const times = { bound: [] as number[], capacity: [] as number[] };
  const names = numbered("single-", count);
  const emptyGiB = bed.freeGiB();
  for (const [index, name] of names.entries()) {
    const [bound, capacity] = await Promise.all([
      secondsFor(() => bed.until(() => isBound(bed, name))),
      secondsFor(() => bed.until(() => bed.freeGiB() === emptyGiB - index - 1)),
      bed.createClaim(name, index),
    ]);
    times.bound.push(bound);
    times.capacity.push(capacity);
    await sleep(pauseMs);
  }
  await free(bed, names);
  await sleep(restMs);
  return times;
}

export async function atOnce(bed: LocalBed, count: number): Promise<{ made: number; deletion: Deletion }> {
  const names = numbered("burst-", count);
  const made = await secondsFor(async () => {
    await Promise.all(names.map(bed.createClaim));
    await bed.until(() => bed.volumes.list().length === count);
  });
  await bed.until(() => names.every((name) => isBound(bed, name)));
  await bed.expectOnDisk(count);
  await sleep(restMs);
  return { made, deletion: await free(bed, names) };
}

/** The seconds until each stage of a deletion. */
type Deletion = {
  /** The controller manager has released the last volume, before which no driver may act. */
  released: number;
  /** The last LogicalVolume is gone, which in both drivers follows its `lvremove`. */
  removed: number;
  /** CSIStorageCapacity offers all the space again. */
  offered: number;
  /** The last PersistentVolume is gone. */
  gone: number;
};

export function stagesOf({ released, removed, offered, gone }: Deletion): string {
  const stages = { "PVs released": released, "LVs removed": removed, "space offered": offered, "PVs gone": gone };
  return Object.entries(stages)
    .map(([stage, seconds]) => `${stage} ${seconds.toFixed(1)} s`)
    .join(", ");
}

async function free(bed: LocalBed, names: string[]): Promise<Deletion> {
  const timeTo = (condition: () => boolean): Promise<number> => secondsFor(() => bed.until(condition));
  const [released, removed, offered, gone] = await Promise.all([
    timeTo(() => bed.volumes.list().every(({ status }) => status?.phase !== "Bound")),
    timeTo(() => bed.objects.list().length === 0),
    timeTo(() => bed.freeGiB() === GROUP_GIB * bed.nodes.length),
    timeTo(() => bed.volumes.list().length === 0),
    ...names.map(bed.deleteClaim),
  ]);
  await bed.expectOnDisk(0);
  return { released, removed, offered, gone };
}
