/** What is asked of a driver. Nothing here knows which one it is. */
import { setTimeout as sleep } from "node:timers/promises";
import { type LocalBed, numbered } from "./local-bed.ts";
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

export async function atOnce(bed: LocalBed, count: number): Promise<Deletion & { made: number }> {
  const names = numbered("burst-", count);
  const made = await secondsFor(async () => {
    await Promise.all(names.map(bed.createClaim));
    await bed.until(() => bed.volumes.list().length === count);
  });
  await bed.until(() => names.every((name) => isBound(bed, name)));
  await bed.expectOnDisk(count);
  await sleep(restMs);
  return { made, ...(await free(bed, names)) };
}

type Deletion = {
  /** Seconds until the last LogicalVolume is gone, which in both drivers follows its `lvremove`. */
  freed: number;
  /** Seconds until the controller manager has released the last volume, before which no driver may act. */
  released: number;
  /** The requests that it made for that. */
  binderRequests: number;
};

/** Returns once every object is gone. */
async function free(bed: LocalBed, names: string[]): Promise<Deletion> {
  const before = await bed.binderRequests();
  const [freed, released] = await Promise.all([
    secondsFor(() => bed.until(() => bed.objects.list().length === 0)),
    secondsFor(() => bed.until(() => bed.volumes.list().every(({ status }) => status?.phase !== "Bound"))),
    ...names.map(bed.deleteClaim),
  ]);
  await bed.expectOnDisk(0);
  const binderRequests = (await bed.binderRequests()) - before;
  await bed.until(() => bed.volumes.list().length === 0);
  return { freed, released, binderRequests };
}
