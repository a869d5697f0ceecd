import { expect } from "vitest";
import { randomFrom } from "../../soak/random.ts";
import { patchCluster } from "../actions.ts";
import { nodesOf, recover } from "../health.ts";
import { expectNoLoss, scenario } from "../scenario.ts";
import { disturbances, outages } from "../soak.ts";

const seconds = Number(process.env.ZEA_TEST_SOAK_SECONDS ?? 0);
const seed = process.env.ZEA_TEST_SOAK_SEED ?? "1";
const faults = { ...outages, ...disturbances };

scenario(
  `a soak with seed ${seed}`,
  async ({ bed, writer, note, skip }) => {
    if (!(seconds > 0)) skip("needs ZEA_TEST_SOAK_SECONDS");
    const random = randomFrom(seed);
    const nodes = await nodesOf(bed);
    const writers = await Promise.all(
      nodes.map((on, index) => writer({ on, storageClass: index ? "failover" : "plain" })),
    );
    // Sooner than the longer outages end.
    await patchCluster(bed, { repair: { after: "20s" } });
    await bed.apply({
      ...{ apiVersion: "zea.piraeus.io/v1", kind: "VolumeSchedule", metadata: { name: "soak", namespace: "default" } },
      spec: { schedule: "*/5 * * * *", keep: { last: 2 } },
    });
    // Every kind comes up before any comes again, and an outage twice as often.
    const nextFault = random.deck([...Object.keys(faults), ...Object.keys(outages)]);
    const start = Date.now();
    while (Date.now() - start < seconds * 1000) {
      const name = nextFault();
      const [node, peer] = random.shuffled(nodes);
      const round = { bed, node, peer, db: random.pick(writers), ms: random.pick([3, 12, 25, 45]) * 1000 };
      note(`at ${Math.round((Date.now() - start) / 1000)} s: ${name} (${node}, ${peer}, ${round.ms / 1000} s)`);
      await faults[name](round);
      await recover(bed);
      for (const db of writers) {
        await expectNoLoss(bed, db);
        if (name in outages && db.node === node) await db.excuseMoves();
        expect(await db.strayPods(), `pods of ${db.name}, which was on ${db.node}`).toEqual([]);
      }
    }
    await bed.kubectl("delete", "volumeschedule", "soak");
    const { items } = await bed.get("volumesnapshots", "--selector=zea.piraeus.io/schedule=soak");
    const good = items
      .filter(({ status }) => status?.readyToUse)
      .map(({ spec }) => spec.source.persistentVolumeClaimName);
    if (seconds >= 900) expect(new Set(good)).toEqual(new Set(writers.map(({ name }) => name)));
    note(`the schedule has ${good.length} good snapshots of ${items.length}`);
  },
  (seconds + 1800) * 1000,
);
