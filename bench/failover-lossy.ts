import { setTimeout as pause } from "node:timers/promises";
import { startRollout, taintsDuring } from "../test/real/actions.ts";
import { nodesOf, recover } from "../test/real/health.ts";
import { removeWriters, startWriter } from "../test/real/writer.ts";
import { randomFrom } from "../test/soak/random.ts";
import { onBed } from "./real-bed.ts";
import type { Suite } from "./suite.ts";

const STALLS_MS = [1_000, 1_500, 2_000, 2_500, 3_000];
const BETWEEN_MS = [4_000, 8_000, 12_000, 16_000];

export const lossySuite: Suite = {
  name: "failover-lossy",
  peer: "piraeus-ha-controller",
  method:
    "the real bed, with a writer on each node. For an hour 1% of all packets are dropped, and about every 12 s one node loses all packets, or all of DRBD's, for 1 to 3 s. Then every satellite is restarted.",
  run: onBed(async function* (bed, { small, progress }) {
    await recover(bed);
    await removeWriters(bed);
    const [nodes, random] = [await nodesOf(bed), randomFrom("lossy")];
    const writers = await Promise.all(nodes.map((on) => startWriter(bed, { on, storageClass: "plain" })));
    const evicted = async () => (await Promise.all(writers.map((db) => db.strayPods()))).flat().length;
    const lostConnections = async () => {
      const logs = await Promise.all(nodes.map((node) => bed.onNode(node, "dmesg", "--read-clear")));
      return logs.join().split("conn( Connected ->").length - 1;
    };

    await recover(bed);
    await lostConnections();
    await bed.losePackets(1);
    const stalls: number[] = [];
    let lost = 0;
    const taints = await taintsDuring(bed, async () => {
      for (const end = Date.now() + (small ? 3 : 60) * 60_000; Date.now() < end; ) {
        const cut = { node: random.pick(nodes), only: random.pick(["drbd", undefined]) };
        stalls.push(await bed.stall(cut, random.pick(STALLS_MS)));
        await pause(random.pick(BETWEEN_MS));
        if (stalls.length % 10 > 0) continue;
        lost += await lostConnections();
        const figures = `${lost} connection ends lost, ${await evicted()} pods evicted`;
        progress(`${stalls.length} stalls of up to ${Math.max(...stalls)} ms, ${figures}`);
      }
      await recover(bed);
    });
    const inLoss = await evicted();
    yield { name: `Healthy pods evicted in ${stalls.length} stalls`, unit: "", value: inLoss, target: { atMost: 0 } };
    yield { name: "Nodes tainted meanwhile", unit: "", value: taints.length, target: { atMost: 0 } };

    for (const db of writers) await db.excuseMoves();
    await startRollout(bed);
    await recover(bed);
    yield { name: "Healthy pods evicted in a rollout", unit: "", value: await evicted(), target: { atMost: 0 } };
    const audits = await Promise.all(writers.map((db) => bed.audit(db.name)));
    const sum = (field: string): number => audits.reduce((total, audit) => total + audit[field], 0);
    yield { name: `Writes lost, of ${sum("checked")}`, unit: "", value: sum("lost"), target: { atMost: 0 } };
    await removeWriters(bed);
  }),
};
