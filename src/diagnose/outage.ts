/** What would happen if a node went down now, by the rules of the drain guard and of the fail-over agents. */
import { homeOf } from "../api/local-names.ts";
import { activeCluster } from "../cluster/active-cluster.ts";
import type { ClusterState } from "../cluster/state.ts";
import type { Unseen } from "../cluster/unseen.ts";
import { kindOf, volumeIndex } from "../cluster/volumes.ts";
import { outageBlockers } from "../decide/disruption/safety.ts";
import { exemptionOf, withoutQuorum } from "../decide/failover/exemptions.ts";
import { bindingOf, podFacts } from "../decide/failover/objects.ts";
import { claimsOf, hasFinished } from "../decide/pods.ts";
import { claimOf } from "../decide/volumes/local.ts";
import { isExclusive } from "../decide/volumes/quorum.ts";
import { compareText } from "../kube/model/object.ts";
import { groupBy } from "../runtime/model/group.ts";
import { counted } from "../runtime/model/words.ts";
import type { StateTone } from "./tones.ts";
import type { PersistentVolume, Pod } from "./why/facts.ts";

export const OUTAGE_PARTS = ["clusters", "nodes", "pvs", "pods", "resources"] as const;
type Observed = ClusterState<(typeof OUTAGE_PARTS)[number]>;

/** The worst first. A pod `stays` if its volumes work, but nothing moves it off the dead node. */
const EFFECTS = ["stops", "stays", "moves", "goes on"] as const;
type Effect = (typeof EFFECTS)[number];
const TONES: Record<Effect, StateTone> = { stops: "bad", stays: "bad", moves: "warn", "goes on": "good" };

/** A volume's `name` is its claim's, as `NAMESPACE/NAME`, or else its own. */
export type Consequence = { name: string; effect: Effect; tone: StateTone; why: string };

/** docs/reference/json.md describes it. */
export type Outage = {
  node: string;
  verdict: "safe" | "harm" | "unknown";
  summary: string;
  pods: Consequence[];
  volumes: Consequence[];
  unseen: Unseen[];
};

const consequence = (name: string, effect: Effect, why: string): Consequence => ({
  name,
  effect,
  tone: TONES[effect],
  why,
});

const worstFirst = (a: Consequence, b: Consequence): number =>
  EFFECTS.indexOf(a.effect) - EFFECTS.indexOf(b.effect) || compareText(a.name, b.name);

const claimsIn = (pod: Pod): string[] => claimsOf(pod).map((name) => `${pod.metadata.namespace}/${name}`);

export function outageOf(state: Observed, node: string): Outage {
  const backingOf = volumeIndex(state);
  const bound = (state.pvs ?? []).filter(({ status }) => status?.phase !== "Released");
  const byClaim = groupBy(bound, claimOf);

  function ofVolume(pv: PersistentVolume): Consequence[] {
    const name = (pv.status?.phase !== "Released" && claimOf(pv)) || pv.metadata.name;
    if (kindOf(pv.spec?.csi?.driver) === "local")
      return homeOf(pv) === node ? [consequence(name, "stops", `it is local, and ${node} holds its only copy`)] : [];
    const backing = backingOf(pv);
    const { volume } = backing;
    if (!volume?.replicas.some((one) => one.node === node)) return [];
    const [blocker] = outageBlockers(new Map([[node, [volume]]]), node, new Set());
    if (blocker) return [consequence(name, "stops", blocker.message.replace(volume.name, "it"))];
    const left = volume.replicas.filter((one) => one.diskful && one.healthy && one.node !== node);
    const where = left.map((one) => one.node).sort();
    return [consequence(name, "goes on", `it keeps ${counted(left.length, "good replica")}, on ${where.join(", ")}`)];
  }

  const volumes = (state.pvs ?? []).flatMap(ofVolume);
  const stopping = new Set(volumes.flatMap(({ name, effect }) => (effect === "stops" ? name : [])));

  function whyStaying(pod: Pod, pvs: PersistentVolume[]): string | undefined {
    if (activeCluster(state.clusters ?? [])?.spec?.highAvailabilityController?.enabled === false)
      return "spec.highAvailabilityController turns fail-over off";
    const facts = podFacts(pod, new Map(pvs.map((pv) => [pv.spec?.claimRef?.name ?? "", bindingOf(pv)])));
    const lost = facts.uses.map(({ volume }) => volume);
    const unguarded = pvs.flatMap((pv) => {
      const { volume } = backingOf(pv);
      return volume && !isExclusive(volume) ? (bindingOf(pv).volume ?? []) : [];
    });
    const exemption = exemptionOf(facts, lost, { unsafePods: false, podSelector: [] });
    return (exemption ?? (unguarded.length > 0 ? withoutQuorum(unguarded) : undefined))?.why;
  }

  function ofPod(pod: Pod): Consequence[] {
    const name = `${pod.metadata.namespace}/${pod.metadata.name}`;
    const claims = claimsIn(pod);
    const stopped = claims.find((claim) => stopping.has(claim));
    if (stopped) return [consequence(name, "stops", `its volume ${stopped} stops`)];
    const pvs = pod.spec?.nodeName === node ? claims.flatMap((claim) => byClaim.get(claim) ?? []) : [];
    if (!pvs.some(({ spec }) => kindOf(spec?.csi?.driver))) return [];
    const why = whyStaying(pod, pvs);
    return [
      why ? consequence(name, "stays", why) : consequence(name, "moves", "a fail-over starts it on another node"),
    ];
  }

  const pods = (state.pods ?? []).filter((pod) => !hasFinished(pod)).flatMap(ofPod);
  const unseen = state.unseen.filter(({ part }) => [...OUTAGE_PARTS, "diskStates"].includes(part));
  const harms = [...pods, ...volumes].some(({ tone }) => tone === "bad");
  const verdict = harms ? "harm" : unseen.length > 0 ? "unknown" : "safe";
  const summary = summaryOf(verdict, pods, volumes);
  return { node, verdict, summary, pods: pods.sort(worstFirst), volumes: volumes.sort(worstFirst), unseen };
}

function summaryOf(verdict: Outage["verdict"], pods: Consequence[], volumes: Consequence[]): string {
  if (verdict === "unknown") return "Cannot tell, since not all could be seen.";
  const told = (all: Consequence[], effect: Effect, noun: string, words: string): string[] => {
    const { length } = all.filter((one) => one.effect === effect);
    return length > 0 ? [`${counted(length, noun)} would ${words}.`] : [];
  };
  return [
    ...(verdict === "safe" ? ["No volume would stop."] : told(volumes, "stops", "volume", "stop")),
    ...told(pods, "stops", "pod", "be without storage"),
    ...told(pods, "stays", "pod", "not fail over"),
    ...told(pods, "moves", "pod", "fail over"),
  ].join(" ");
}
