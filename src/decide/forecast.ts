/** What the operator would do about a change. `zea plan -o json` prints these, so their fields stay. */

import { compareText, type KubeObject } from "../kube/model/object.ts";
import { interruptionsBy } from "./disruption/interruptions.ts";
import { nextStep, type RolloutFacts } from "./disruption/rollout.ts";
import { redundancyOf } from "./volumes/redundancy.ts";
import type { Layout } from "./volumes/replicas.ts";

/** A creation has no `before`, and a deletion no `after`. */
export type Edit = { before?: KubeObject | undefined; after?: KubeObject | undefined };

export type SatelliteChange = {
  node: string;
  action: "add" | "remove" | "replace" | "evacuate" | "keep";
  why: string;
};

export type PropertyEdit = { key: string; before?: string | undefined; after?: string | undefined };

export type LinstorChange = {
  action: "create" | "update" | "delete";
  kind: "controller" | "node" | "pool" | "interface" | "connection";
  node?: string;
  /** Of the pool or the interface, or the other node of a connection. */
  name?: string;
  /** Such as `thin pool vg/thin`, or an address. */
  detail?: string;
  properties?: PropertyEdit[];
};

export type Format = {
  node: string;
  device: string;
  pool: string;
  /** `pool` is a device class. */
  local?: boolean;
  /** False if the device could not be looked at. It is then formatted only if the operator finds it blank. */
  probed: boolean;
  /** It is due even without the change. */
  already?: boolean;
};

export type Waves = {
  /** Nodes whose running pod gets a new LINSTOR image, with no restart of the pod. */
  swapped: string[];
  /** Satellites that do not work now, and take the change at once. */
  repaired: string[];
  waves: string[][];
  /** Those that no wave would take as things are. */
  blocked?: { nodes: string[]; why: string };
};

export type VolumeEffect = {
  volume: string;
  /**
   * - `interrupted`: for as long as the satellite restarts
   * - `deleted`: with its claim, by an evacuation
   * - `stranded`: a local volume or snapshot, which stays on a node that leaves
   */
  effect: "reduced" | "unavailable" | "interrupted" | "deleted" | "stranded";
  /** As `namespace/name`, for the last two. */
  claim?: string | undefined;
  nodes: string[];
  copies: number;
  copiesLeft: number;
};

export type WorkloadEffect = {
  volume: string;
  /** Where it is in use. */
  node: string;
  /** As `namespace/name`. The rehearsal leaves this empty, since the operator does not follow them. */
  pods: string[];
  /** The nodes whose restart it notices. */
  satellites: string[];
  /** `evicted`: it pauses, and Piraeus's agent takes that for a failure. */
  effect: "paused" | "errors" | "evicted";
};

/** Something that is asked for and would not be done, or would be done with a warning. */
export type ForecastProblem = { severity: "error" | "warning"; node?: string; message: string };

export type Forecast = {
  objects: Edit[];
  /** Workloads other than satellites whose pods Kubernetes or the operator replaces. */
  restarts: { kind: string; name: string; nodes: string[] }[];
  satellites: SatelliteChange[];
  rollout: Waves;
  linstor: LinstorChange[];
  formats: Format[];
  volumes: VolumeEffect[];
  workloads: WorkloadEffect[];
  problems: ForecastProblem[];
  /** As `Kind/name`, what the operator has yet to write or delete even without the change. */
  backlog: string[];
};

/** Runs `nextStep` to the end, assuming that every restart works. `swapSuffices` says that no wave need follow one. */
export function forecastWaves(facts: RolloutFacts, swapSuffices: (node: string) => boolean): Waves {
  const result: Waves = { swapped: [], repaired: [], waves: [] };
  let { nodes } = facts;
  for (;;) {
    // A resync or a wave that is under way ends by itself, and so has no say in what comes after it.
    const { swap, repair, wave, message } = nextStep({ ...facts, nodes, lastWave: [] });
    const restarted = new Set([...repair, ...wave]);
    if (swap.length + restarted.size === 0) {
      const left = nodes.flatMap(({ name, outdated }) => (outdated ? [name] : [])).sort();
      return left.length > 0 ? { ...result, blocked: { nodes: left, why: message } } : result;
    }
    result.swapped.push(...swap);
    result.repaired.push(...repair);
    if (wave.length > 0) result.waves.push(wave);
    nodes = nodes.map((node) => {
      if (restarted.has(node.name))
        return { ...node, outdated: false, image: undefined, state: "serving", overdue: false };
      if (!swap.includes(node.name)) return node;
      return { ...node, image: undefined, state: "serving", outdated: node.outdated && !swapSuffices(node.name) };
    });
  }
}

/** The volumes that lose a copy with the satellites on `gone`, or have their only one on a node that restarts. */
export function volumeEffects(layout: Layout, gone: Set<string>, restarting: Set<string>): VolumeEffect[] {
  const touched = new Set([...gone, ...restarting].flatMap((node) => layout.get(node) ?? []));
  return [...touched].flatMap((one): VolumeEffect[] => {
    const { name: volume, replicas } = one;
    const disks = replicas.filter(({ diskful }) => diskful);
    const nodes = disks.map(({ node }) => node).sort();
    const copies = redundancyOf(one).upToDate;
    const lost = nodes.filter((node) => gone.has(node));
    if (lost.length > 0) {
      const copiesLeft = disks.filter(({ node, healthy }) => healthy && !gone.has(node)).length;
      return [{ volume, effect: copiesLeft > 0 ? "reduced" : "unavailable", nodes: lost, copies, copiesLeft }];
    }
    const interrupted = nodes.length === 1 && nodes.some((node) => restarting.has(node));
    return interrupted ? [{ volume, effect: "interrupted", nodes, copies, copiesLeft: copies }] : [];
  });
}

/** What the users of volumes notice of the satellites that restart on the pod network, now or once nothing is in the way. */
export function workloadEffects(
  layout: Layout,
  { restarting, waiting }: { restarting: string[]; waiting: string[] },
  agentEvicts: boolean,
): WorkloadEffect[] {
  const effects = new Map<string, WorkloadEffect>();
  for (const satellite of [...new Set([...restarting, ...waiting])].sort()) {
    for (const { volume, user, failsBy, looksLost } of interruptionsBy(layout, satellite)) {
      // Such a satellite waits for as long as that would happen.
      if (failsBy && !restarting.includes(satellite)) continue;
      const effect = failsBy ? "errors" : looksLost && agentEvicts ? "evicted" : "paused";
      const key = `${volume} ${user} ${effect}`;
      const satellites = [...(effects.get(key)?.satellites ?? []), satellite];
      effects.set(key, { volume, node: user, pods: [], satellites, effect });
    }
  }
  return [...effects].sort(([a], [b]) => compareText(a, b)).map(([, effect]) => effect);
}
