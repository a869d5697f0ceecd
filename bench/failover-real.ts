import { setTimeout as pause } from "node:timers/promises";
import { kinds } from "../src/kube/resources.ts";
import { gatherControllers, patchCluster, quietNode } from "../test/real/actions.ts";
import { type Bed, NAMESPACE } from "../test/real/attach.ts";
import { follow } from "../test/real/follow.ts";
import { recover, untilCalm } from "../test/real/health.ts";
import { until } from "../test/real/patience.ts";
import { removeWriters, startWriter, type Writer } from "../test/real/writer.ts";
import { onBed } from "./real-bed.ts";
import { type Bench, beside, median, type Suite, worst } from "./suite.ts";

/** The kubelet renews its Lease this often, so the moment of the cut within it can matter. */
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

/** Any tag for the agent's image chooses Piraeus's. */
async function useAgent(bed: Bed, tag: string | null) {
  await recover(bed);
  await patchCluster(bed, { imageSource: { tags: { "ha-controller": tag } } });
  await untilCalm(bed);
  await bed.kubectl("rollout", "status", "daemonset/ha-controller", `--namespace=${NAMESPACE}`, "--timeout=10m");
  const images = (await bed.podsOf("ha-controller")).map(({ spec }) => spec.containers[0].image);
  if (images.some((image) => image.includes("piraeus-ha-controller") !== Boolean(tag))) {
    throw new Error(`the wrong agent runs: ${images}`);
  }
}

/** Resolves when LINSTOR's controller has left `node`, with when its successor got the Lease and when it answered. */
async function watchLinstor(bed: Bed, node: string): Promise<[string, number][]> {
  const old = (await bed.podsOf("linstor-controller")).filter(({ spec }) => spec.nodeName === node);
  const target = { name: "linstor-controller", namespace: NAMESPACE };
  await until(
    async () => {
      const holder = (await bed.client.get(kinds.Lease, target)).spec.holderIdentity;
      return holder && old.every(({ metadata }) => metadata.name !== holder);
    },
    { intervalMs: 250 },
  );
  const ledAt = Date.now();
  await until(() => bed.linstorGet("/v1/controller/version"), { intervalMs: 250 });
  return [
    ["LINSTOR starts", ledAt],
    ["LINSTOR answers", Date.now()],
  ];
}

type Trial = { on: string; cut: string; withLinstor?: boolean; phase: number };

/** Cuts a node's power at this `phase` of its Lease, while a pod writes `on` a node. Gives the seconds to each step. */
async function trial(bed: Bed, { on, cut, withLinstor, phase }: Trial, progress: Bench["progress"]) {
  const db = await startWriter(bed, { on });
  await db.writes();
  const watching = new AbortController();
  const steps = await watchSteps(bed, db, watching.signal);
  const { spec } = await bed.get("lease", cut, "--namespace=kube-node-lease");
  await pause(Math.max((Date.parse(spec.renewTime) + INTERVAL_MS * (1 + phase) - Date.now()) % INTERVAL_MS, 0));
  const linstor = withLinstor ? watchLinstor(bed, cut) : [];
  const cutAt = await bed.powerOff(cut);
  const [written, ofLinstor] = await Promise.all([on === cut && db.moves(), linstor]).finally(() => watching.abort());
  if (written) steps.set("written", written);
  const { checked, lost } = await bed.audit(db.name);
  if (lost > 0) throw new Error(`${lost} of ${checked} acknowledged writes were lost`);
  const seconds = [...steps, ...ofLinstor].map(([step, at]) => [step, (at - cutAt) / 1000] as const);
  seconds.sort(([, a], [, b]) => a - b);
  progress(seconds.map(([step, after]) => `${step} at ${after.toFixed(1)} s`).join(", "));
  await recover(bed);
  await removeWriters(bed);
  return Object.fromEntries(seconds);
}

export const realFailoverSuite: Suite = {
  name: "failover-real",
  peer: "piraeus-ha-controller",
  method:
    "real DRBD, LINSTOR, linstor-csi and attacher on three emulated nodes, with stand-in kubelets. Times count from a power cut, of a node without the controllers unless stated. The peer runs first, on the same bed.",
  run: onBed(async function* (bed, { small, progress }) {
    const count = small ? 1 : 3;

    async function trials(tag: string | null) {
      await useAgent(bed, tag);
      await removeWriters(bed);
      progress(tag ? "Piraeus" : "Zea");
      const all = [];
      for (let index = 0; index < count; index++) {
        const on = await quietNode(bed);
        all.push(await trial(bed, { on, cut: on, phase: index / count }, progress));
      }
      return { attached: all.map(({ attached }) => attached), written: all.map(({ written }) => written) };
    }

    const peers = bed.parts.haController ? await trials("peer") : undefined;
    const { attached, written } = await trials(null);
    yield { name: "Attached on a survivor, median", unit: "s", value: median(attached), target: { atMost: 4 } };
    yield { name: "... worst", unit: "s", value: worst(attached), target: { atMost: 6 } };
    for (const [name, figure] of Object.entries({ "The first write there, median": median, "... worst": worst })) {
      const figures = beside([written, peers?.written], figure, figure(RECORDED));
      yield { name, unit: "s", ...figures, target: { ratio: 0.2 } };
    }
    if (small) return;

    for (const hasPrimary of [true, false]) {
      const cut = await gatherControllers(bed);
      const on = hasPrimary ? cut : await quietNode(bed);
      const steps = await trial(bed, { on, cut, withLinstor: true, phase: 0.5 }, progress);
      const start = steps["LINSTOR answers"] - steps["LINSTOR starts"];
      const [name, value, allowed] = hasPrimary
        ? ["Attached, with both controllers on the dead node", steps.attached, median(attached) + 10]
        : ["LINSTOR answers again, with no Primary on its node", steps["LINSTOR answers"], 15];
      const why = `with LINSTOR's start of ${start.toFixed(1)} s`;
      yield { name, unit: "s", value, target: { atMost: allowed + start, why } };
    }
  }),
};
