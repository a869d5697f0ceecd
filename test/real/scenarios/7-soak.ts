import { expect } from "vitest";
import { randomFrom } from "../../soak/random.ts";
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
  },
  (seconds + 1800) * 1000,
);
