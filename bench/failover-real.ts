import { setTimeout as pause } from "node:timers/promises";
import { kinds } from "../src/kube/resources.ts";
import { patchCluster, quietNode } from "../test/real/actions.ts";
import { type Bed, NAMESPACE } from "../test/real/attach.ts";
import { follow } from "../test/real/follow.ts";
import { recover, untilCalm } from "../test/real/health.ts";
import { whyNoBed } from "../test/real/settings.ts";
import { findBed } from "../test/real/start.ts";
import { removeWriters, startWriter, type Writer } from "../test/real/writer.ts";
import { beside, median, type Suite, worst } from "./suite.ts";

/** Both the kubelet's Lease and DRBD's ping come this often, so the moment of the cut within it matters. */
const INTERVAL_MS = 10_000;

/** The peer's trials, for a run without it. */
const RECORDED = [55.5, 63.7, 174];

/** Fills in, as they happen, the times of the steps between a power cut and the first write. */
async function watchSteps(bed: Bed, { node, volume }: Writer, signal: AbortSignal) {
  const steps = new Map<string, number>();
  const reach = (step: string) => steps.has(step) || steps.set(step, Date.now());
  (await follow(bed.client, kinds.Node, {}, signal)).onChange((current) => {
    if (current?.metadata.name === node && current.spec.taints?.some(({ key }) => key.startsWith("drbd.")))
      reach("tainted");
  });
  (await follow(bed.client, kinds.VolumeAttachment, {}, signal)).onChange((current, previous) => {
    const { spec } = current ?? previous;
    if (spec.source.persistentVolumeName !== volume) return;
    if (!current) reach("detached");
    else if (spec.nodeName !== node) reach(current.status?.attached ? "attached" : "attachment asked for");
  });
  return steps;
}

export const realFailoverSuite: Suite = {
  name: "failover-real",
  peer: "piraeus-ha-controller",
  method:
    "real DRBD, LINSTOR, linstor-csi and attacher on three emulated nodes, with stand-in kubelets. Times count from the power cut of a node without the controllers, to the first acknowledged write on a survivor. The peer runs first, on the same bed.",
  async *run({ small, progress }) {
    const reason = whyNoBed();
    if (reason) return progress(`skipped: the bed ${reason}`);
    const bed = await findBed();

    /** Any tag for the agent's image chooses Piraeus's. */
    async function useAgent(tag: string | null) {
      await patchCluster(bed, { imageSource: { tags: { "ha-controller": tag } } });
      await untilCalm(bed);
      await bed.kubectl("rollout", "status", "daemonset/ha-controller", `--namespace=${NAMESPACE}`, "--timeout=10m");
      const images = (await bed.podsOf("ha-controller")).map(({ spec }) => spec.containers[0].image);
      if (images.some((image) => image.includes("piraeus-ha-controller") !== Boolean(tag))) {
        throw new Error(`the wrong agent runs: ${images}`);
      }
    }

    async function trials(tag: string | null, count: number): Promise<number[]> {
      await recover(bed);
      await useAgent(tag);
      const seconds: number[] = [];
      for (let trial = 0; trial < count; trial++) {
        const db = await startWriter(bed, { on: await quietNode(bed) });
        await db.writes();
        const watching = new AbortController();
        const steps = await watchSteps(bed, db, watching.signal);
        const { spec } = await bed.get("lease", db.node, "--namespace=kube-node-lease");
        await pause((Date.parse(spec.renewTime) + INTERVAL_MS * (1 + trial / count) - Date.now()) % INTERVAL_MS);
        const cutAt = await bed.powerOff(db.node);
        steps.set("written", await db.moves().finally(() => watching.abort()));
        seconds.push((steps.get("written") - cutAt) / 1000);
        const { checked, lost } = await bed.audit(db.name);
        if (lost > 0) throw new Error(`${lost} of ${checked} acknowledged writes were lost`);
        const profile = [...steps].map(([step, at]) => `${step} at ${((at - cutAt) / 1000).toFixed(1)} s`);
        progress(`${tag ? "Piraeus" : "Zea"}: ${profile.join(", ")}`);
        await recover(bed);
        await removeWriters(bed);
      }
      return seconds;
    }

    try {
      const count = small ? 1 : 3;
      const peers = bed.parts.haController ? await trials("peer", count) : undefined;
      const own = await trials(null, count);
      const figures = { "From a power cut to the first write on a survivor, median": median, "... worst": worst };
      for (const [name, figure] of Object.entries(figures)) {
        yield { name, unit: "s", ...beside([own, peers], figure, figure(RECORDED)), target: { ratio: 0.2 } };
      }
    } finally {
      await bed.stop();
    }
  },
};
