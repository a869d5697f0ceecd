import { compareText } from "../../kube/model/object.ts";
import { counted, some } from "../../runtime/model/words.ts";
import type { Layout, Volume } from "../volumes/replicas.ts";
import { interruptionsBy } from "./interruptions.ts";
import { isCutOff, openVolume, outageBlockers } from "./safety.ts";

export type RolloutNode = {
  name: string;
  /** Its pod does not run the wanted template, or its DRBD module is to be reloaded. */
  outdated: boolean;
  /** Kubernetes has not said yet whether it does. */
  undecided?: boolean | undefined;
  /** Its pod is on the host's network, where DRBD's connections outlast it. */
  hostNetwork?: boolean | undefined;
  /** Its DRBD module is to be reloaded, which takes its replicas down on any network. */
  reloads?: boolean | undefined;
  /** The module is the only reason, so a restart with a volume open would gain nothing. */
  onlyReload?: boolean | undefined;
  /**
   * Set if it runs the wrong LINSTOR image.
   * - `swap`: the controller has the new version, so the image is changed in the running pod
   * - `early`: a new pod could not connect either, for example because the controller is still on the old version
   */
  image?: "swap" | "early" | undefined;
  /**
   * - `serving`: its pod runs, and LINSTOR is connected to it
   * - `starting`: not yet or not at present, as after a restart of its pod, its container or the controller
   * - `broken`: not for some time, or it keeps crashing
   * - `unstarted`: its pod has never run the satellite, or has had its replicas taken down
   * - `absent`: it has no pod, or one that is stopping
   * - `away`: no restart could bring it back, since its machine is down or LINSTOR has evicted it
   */
  state: "serving" | "starting" | "broken" | "unstarted" | "absent" | "away";
  /** Whether its failure stops the rollout. A satellite that never registered says nothing about the new template. */
  counts: boolean;
  /** Its pod keeps failing, or has had the time that a wave is given. */
  overdue: boolean;
};

export type RolloutFacts = {
  nodes: RolloutNode[];
  /** Undefined while LINSTOR does not answer; it could then not be told a new pod's address either. */
  layout: Layout | undefined;
  lastWave: readonly string[];
  draining: ReadonlySet<string>;
  paused: boolean;
  /** Other work in progress. No wave begins while this is set. */
  waitFor?: string | undefined;
  maxWaveSize: number;
};

export type Phase = "Complete" | "Rolling" | "Upgrading" | "Waiting" | "Paused" | "Failed";

/** `swap` gets a new image in its running pod. `repair` and `wave` get new pods; only `wave` interrupts anything. */
export type RolloutStep = { phase: Phase; message: string; swap: string[]; repair: string[]; wave: string[] };

const names = (nodes: RolloutNode[]): string[] => nodes.map(({ name }) => name);

/** The only place that decides when a satellite is restarted. */
export function nextStep(facts: RolloutFacts): RolloutStep {
  const nodes = facts.nodes.toSorted((a, b) => compareText(a.name, b.name));
  const { layout, lastWave } = facts;
  // Controller and satellites must match exactly, so these are cut off until they follow: no pause and no wave applies.
  const swap = names(
    nodes.filter(({ image, state }) => image === "swap" && ["serving", "starting", "broken"].includes(state)),
  );
  const outdated = nodes.filter(({ name, outdated }) => outdated && !swap.includes(name));
  const repair = repairs(nodes, outdated, layout);
  const step = (phase: Phase, message: string, wave: string[] = []): RolloutStep => ({
    phase,
    message,
    swap,
    repair,
    wave,
  });

  if (swap.length > 0) return step("Upgrading", `changing the LINSTOR image in ${counted(swap.length, "running pod")}`);
  // Once nothing is left to restart, only the last wave is the rollout's concern.
  const concerned = nodes.filter(({ name, counts }) => counts && (outdated.length > 0 || lastWave.includes(name)));
  const down = concerned.filter(({ state }) => state !== "serving" && state !== "away");
  const failed = down.filter(({ outdated, overdue }) => !outdated && overdue);
  if (failed.length > 0) {
    const remedy = "see its status; the rollout goes on when it works, and a corrected template reaches it first";
    return step("Failed", `the satellite on ${some(names(failed))} does not work with the present template; ${remedy}`);
  }
  if (down.length > 0)
    return step("Rolling", `waiting for the satellite on ${some(names(down))} to be ready and connected`);
  if (outdated.length === 0) return step("Complete", "every satellite runs the present template");
  if (facts.paused) return step("Paused", "spec.rollout.paused is set");
  // A wave chosen from only some of the nodes would be smaller than it can be.
  if (nodes.some(({ undecided }) => undecided))
    return step("Rolling", "waiting for Kubernetes to see the new templates");
  if (!layout) return step("Waiting", "waiting for LINSTOR to say where the replicas are");

  for (const node of lastWave) {
    for (const { name, replicas } of layout.get(node) ?? []) {
      const own = replicas.find((one) => one.node === node);
      if (own?.syncing) return step("Rolling", `waiting for the resync of ${name} on ${node}: ${own.state}`);
    }
  }

  if (facts.waitFor) return step("Waiting", facts.waitFor);

  const out = new Set([...facts.draining, ...names(nodes.filter(({ state }) => state !== "serving"))]);
  const obstacles = new Map<RolloutNode, string | undefined>();
  const isFree = (node: RolloutNode): boolean =>
    obstacles.set(node, obstacle(node, layout, out)).get(node) === undefined;
  const wave = withoutSharedVolumes(outdated, [], layout, isFree).slice(0, facts.maxWaveSize).sort();
  if (wave.length > 0) return step("Rolling", `restarting ${some(wave)}`, wave);
  return step(
    "Waiting",
    some(
      outdated.map((node) => `${node.name}: ${obstacles.get(node)}`),
      "; ",
      3,
    ),
  );
}

function obstacle(
  { name, state, image, onlyReload, hostNetwork, reloads }: RolloutNode,
  layout: Layout,
  out: Set<string>,
): string | undefined {
  if (state !== "serving") return "its node or its satellite is not up";
  if (image === "early") return "the controller does not run the LINSTOR version of its new image yet";
  const open = onlyReload && openVolume(layout, name);
  if (open) return `its DRBD module cannot be reloaded while ${open} is in use`;
  const failing = hostNetwork ? undefined : interruptionsBy(layout, name).find(({ failsBy }) => failsBy);
  if (failing) {
    const { volume, user, failsBy } = failing;
    return `${volume} is in use on ${user} and would get I/O errors; set its DrbdOptions/Resource/${failsBy} to suspend-io, stop or move its pod, or accept that by listing it in spec.rollout.ignoreVolumes`;
  }
  // A volume with one replica is interrupted by its restart whenever that comes.
  const unavoidable = ["OnlyCopy"];
  // Waiting adds no voters, and a restart on the host network costs none.
  const unharmed = hostNetwork && !reloads ? ["TooFewVoters"] : [];
  const blocker = outageBlockers(layout, name, out).find(
    ({ reason }) => ![...unavoidable, ...unharmed].includes(reason),
  );
  if (blocker?.reason !== "TooFewVoters") return blocker?.message;
  return `${blocker.message}, or accept a pause of its I/O by listing it in spec.rollout.ignoreVolumes`;
}

/**
 * A broken satellite gets the new template at once, even during a pause, since that may be its fix. But DRBD can still
 * be running in its pod. So broken satellites that share a volume restart one at a time, and the rest wait if one still
 * fails with the new template.
 */
function repairs(nodes: RolloutNode[], outdated: RolloutNode[], layout: Layout | undefined): string[] {
  const broken = outdated.filter(({ state, image }) => state === "broken" && image !== "early");
  const stopped = names(
    nodes.filter(({ state, outdated }) =>
      state === "broken" ? !outdated : state !== "serving" && state !== "starting",
    ),
  );
  const dead = broken.filter(({ name }) => layout && isCutOff(layout, name, stopped));
  const live = broken.filter((node) => !dead.includes(node));
  const harmless = names([...outdated.filter(({ state }) => state === "unstarted"), ...dead]);
  const underWay = names(
    nodes.filter(({ state, outdated, counts }) => counts && !outdated && state !== "serving" && state !== "away"),
  );
  if (layout) return [...harmless, ...withoutSharedVolumes(live, underWay, layout)];
  return [...harmless, ...(underWay.length === 0 ? names(live).slice(0, 1) : [])];
}

/**
 * As many of `candidates` as share no volume with each other or with `busy`. The fullest go first, to save waves.
 * `isFree` is costly, and is asked only about a node that would be taken otherwise.
 */
function withoutSharedVolumes(
  candidates: RolloutNode[],
  busy: string[],
  layout: Layout,
  isFree: (node: RolloutNode) => boolean = () => true,
): string[] {
  const held = (node: string): Volume[] => layout.get(node) ?? [];
  const taken = new Set(busy.flatMap(held).map(({ name }) => name));
  const fullestFirst = candidates.toSorted((a, b) => held(b.name).length - held(a.name).length);
  return names(
    fullestFirst.filter((node) => {
      const volumes = held(node.name);
      if (volumes.some(({ name }) => taken.has(name)) || !isFree(node)) return false;
      for (const { name } of volumes) taken.add(name);
      return true;
    }),
  );
}
