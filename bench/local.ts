import { setTimeout as sleep } from "node:timers/promises";
import { GROUP_GIB, type LocalBed, startLocalBed } from "./local-bed.ts";
import { median, type Row, type Suite, secondsFor } from "./suite.ts";
import { residentMiB } from "./usage.ts";

/** Lets the controller manager's request budget fill again, as it is between claims that come one by one. */
const pauseMs = 500;
/** Long enough for the collector to give back what a start or a burst took. */
const settleMs = 20_000;

const numbered = (prefix: string, count: number): string[] => Array.from({ length: count }, (_, n) => `${prefix}${n}`);
const row = (name: string, unit: Row["unit"], value: number, peer: number, ratio: number, floor?: number): Row => ({
  name,
  unit,
  value,
  peer,
  floor,
  target: { ratio },
});

export const localSuite: Suite = {
  name: "local",
  peer: "TopoLVM v0.41",
  method: "thick volumes of 1 GiB on the selected node; real lvm2 on a loop device, without activation; needs root",
  async *run(bench) {
    const bed = await startLocalBed(bench);
    try {
      await bed.until(() => bed.freeGiB() === GROUP_GIB);
      const idle = await memoryOf(bed);
      const before = await bed.requests();
      bench.progress("20 claims, one by one");
      const single = await oneByOne(bed);
      bench.progress("100 claims at once");
      const burst = await atOnce(bed);
      const used = await memoryOf(bed);
      const after = await bed.requests();
      bench.progress("a quiet minute");
      await sleep(60_000);
      const quiet = (await bed.requests()).writes - after.writes;
      const floor = await lvmAlone(bed);
      bench.progress(
        `deleting: LVM alone ${floor.remove.toFixed(1)} s, the last release ${burst.released.toFixed(1)} s`,
      );

      yield* [
        row("Claim created -> Bound, median of 20", "s", median(single.bound), 1.1, 0.2, floor.create / 100),
        row("... worst", "s", Math.max(...single.bound), 1.15, 0.5),
        row("Claim created -> CSIStorageCapacity is right", "s", median(single.capacity), 1.08, 0.2),
        row("100 claims at once -> 100 PVs", "s", burst.made, 32, 0.33, floor.create),
        row("100 claims deleted -> space is free", "s", burst.freed, 42, 0.25, Math.max(floor.remove, burst.released)),
        row("Node process memory, idle", "MiB", idle.node, 46, 1.35),
        row("... after the 100", "MiB", used.node, 53, 1.5),
        row("Controller memory, idle", "MiB", idle.controller, 100, 0.8),
        row("... after the 100", "MiB", used.controller, 121, 0.85),
        row("API requests for a volume's life, mean of 120", "", (after.all - before.all) / 120, 17.6, 0.85),
        row("... writes", "", (after.writes - before.writes) / 120, 14.8, 0.95),
        { name: "A quiet minute: writes, leases aside", unit: "", value: quiet, peer: 0, target: { atMost: 0 } },
      ];
    } finally {
      await bed.stop();
    }
  },
};

async function memoryOf({ node, controller }: LocalBed): Promise<{ node: number; controller: number }> {
  await sleep(settleMs);
  return { node: residentMiB(node.pid), controller: residentMiB(controller.pid) };
}

const isBound = (bed: LocalBed, name: string): boolean => bed.claims.get(name)?.status?.phase === "Bound";

async function oneByOne(bed: LocalBed): Promise<{ bound: number[]; capacity: number[] }> {
  const times = { bound: [] as number[], capacity: [] as number[] };
  const names = numbered("single-", 20);
  for (const [index, name] of names.entries()) {
    const [bound, capacity] = await Promise.all([
      secondsFor(() => bed.until(() => isBound(bed, name))),
      secondsFor(() => bed.until(() => bed.freeGiB() === GROUP_GIB - index - 1)),
      bed.createClaim(name),
    ]);
    times.bound.push(bound);
    times.capacity.push(capacity);
    await sleep(pauseMs);
  }
  await free(bed, names);
  return times;
}

async function atOnce(bed: LocalBed): Promise<Deletion & { made: number }> {
  const names = numbered("burst-", 100);
  const made = await secondsFor(async () => {
    await Promise.all(names.map(bed.createClaim));
    await bed.until(() => bed.volumes.list().length === names.length);
  });
  await bed.until(() => names.every((name) => isBound(bed, name)));
  if (Object.keys(await bed.group.volumes()).length !== names.length) throw new Error("LVM does not hold 100 volumes");
  return { made, ...(await free(bed, names)) };
}

/** The seconds until the space is free, and until the controller manager had released the last volume to the driver. */
type Deletion = { freed: number; released: number };

/** Returns once every object is gone. */
async function free(bed: LocalBed, names: string[]): Promise<Deletion> {
  await sleep(5_000);
  const [freed, released] = await Promise.all([
    secondsFor(() => bed.until(() => bed.freeGiB() === GROUP_GIB)),
    secondsFor(() => bed.until(() => bed.volumes.list().every(({ status }) => status?.phase !== "Bound"))),
    ...names.map(bed.deleteClaim),
  ]);
  if (Object.keys(await bed.group.volumes()).length > 0) throw new Error("LVM still holds volumes");
  await bed.until(() => bed.volumes.list().length + bed.objects.list().length === 0);
  await sleep(5_000);
  return { freed, released };
}

/** The floor: nothing but 100 plain commands in a row. */
async function lvmAlone({ group }: LocalBed): Promise<{ create: number; remove: number }> {
  const each = (args: (name: string) => string[]): Promise<number> =>
    secondsFor(async () => {
      for (const name of numbered("floor", 100)) await group.lvm(...args(name));
    });
  return {
    create: await each((name) => ["lvcreate", "-n", name, "-L", "1g", "-y", group.name]),
    remove: await each((name) => ["lvremove", "-f", `${group.name}/${name}`]),
  };
}
