import { expect, inject, test } from "vitest";
import { patchCluster } from "./actions.ts";
import { attach, type Bed } from "./attach.ts";
import { clusterOf, recover } from "./health.ts";
import { whyNoBed } from "./settings.ts";
import { removeWriters, startWriter, type Writer, type WriterOptions } from "./writer.ts";

type Scene = {
  bed: Bed;
  writer(options?: WriterOptions): Promise<Writer>;
  /** Prints a figure. */
  note(text: string): void;
  /** Undoes a change to the cluster, once the writers are checked and gone. */
  afterwards(undo: () => Promise<unknown>): void;
  skip(reason: string): never;
};

/**
 * Starts from a calm cluster without volumes. Afterwards every fault is ended, and of each writer it is checked that it
 * writes again, that its volume has every acknowledged write, that no pod was replaced unless the scenario waited for
 * that, and that all its replicas are equal. After a failure, the bed is left as it is until the next scenario.
 */
export function scenario(title: string, play: (scene: Scene) => Promise<void>, timeoutMs?: number) {
  test.skipIf(whyNoBed())(
    title,
    async ({ skip }) => {
      const bed = await attach(inject("bed"));
      const writers: Writer[] = [];
      const undos: (() => Promise<unknown>)[] = [];
      const note = (text: string) => process.stderr.write(`   ${title}: ${text}\n`);
      async function writer(options?: WriterOptions) {
        const started = await startWriter(bed, options);
        writers.push(started);
        return started;
      }
      try {
        if ((await clusterOf(bed)).spec.repair) await patchCluster(bed, { repair: null });
        await recover(bed);
        await removeWriters(bed);
        await play({ bed, writer, note, skip, afterwards: (undo) => void undos.push(undo) });
        await recover(bed);
        const counts = await Promise.all(writers.map((one) => audit(bed, one)));
        if (counts.length > 0) note(`${counts.reduce((a, b) => a + b)} acknowledged writes, none lost`);
        await removeWriters(bed);
        for (const undo of undos) await undo();
      } finally {
        await bed.stop();
      }
    },
    timeoutMs,
  );
}

/** Gives the number of writes that it checked. */
export async function expectNoLoss(bed: Bed, writer: Writer): Promise<number> {
  await writer.writes();
  const { checked, lost } = await bed.audit(writer.name);
  expect(lost, `acknowledged writes that ${writer.name} has lost, of ${checked}`).toBe(0);
  const stints = (await bed.journal(writer.name)).stints.filter(({ writes }) => writes > 0);
  expect(stints.at(-1).errors, `writes that failed in the present pod of ${writer.name}`).toBe(0);
  const overlaps = stints.slice(1).filter(({ first }, index) => first < stints[index].last);
  expect(overlaps, `pods of ${writer.name} that wrote while their predecessor still did`).toEqual([]);
  return checked;
}

async function audit(bed: Bed, writer: Writer): Promise<number> {
  const checked = await expectNoLoss(bed, writer);
  expect(await writer.strayPods(), `pods of ${writer.name} that were evicted or replaced`).toEqual([]);
  await writer.undeploy();
  await bed.closeJournal(writer.name);
  const sums = await writer.checksums();
  expect(Object.keys(sums), `up-to-date replicas of ${writer.name}`).toEqual((await writer.replicas()).disks);
  expect(new Set(Object.values(sums)).size, `contents of ${writer.name}: ${JSON.stringify(sums)}`).toBe(1);
  return checked;
}
