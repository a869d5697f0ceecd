/**
 * The operator's dry run. The controllers run on a copy of the cluster until they write nothing more: first as it is,
 * and then with the change. Work that was due anyway is therefore not shown as an effect of the change.
 */

import { isError } from "../../api/problem.ts";
import { drainedNodesOf, withMoves } from "../../decide/disruption/claims.ts";
import {
  type Edit,
  type Forecast,
  type ForecastProblem,
  type SatelliteChange,
  volumeEffects,
} from "../../decide/forecast.ts";
import { isOnline } from "../../decide/nodes/availability.ts";
import { isReady } from "../../decide/pods.ts";
import { layoutOf } from "../../decide/volumes/replicas.ts";
import { compareText, type KubeObject } from "../../kube/model/object.ts";
import { imageRelease } from "../../kube/model/release.ts";
import type { ConfigMap } from "../../kube/model/types.generated.ts";
import type { HeldImages } from "../../render/held-images.ts";
import { COMPONENT } from "../../render/names.ts";
import type { RenderProblem } from "../../render/rendered.ts";
import { unmatchedConfigurationPatches } from "../../render/unmatched.ts";
import { reconcileCluster } from "../controllers/cluster/apply.ts";
import { clusterResult } from "../controllers/cluster/results.ts";
import { drainResult } from "../controllers/drain/results.ts";
import { reconcilePlacement } from "../controllers/placement/apply.ts";
import { placementResults } from "../controllers/placement/results.ts";
import { connectedPods } from "../controllers/registration/results.ts";
import { registeredNodes } from "../controllers/removal/results.ts";
import { controllerImage } from "../controllers/rollout/upgrade.ts";
import { reconcileSatellite } from "../controllers/satellite/apply.ts";
import { HOST_NETWORK } from "../controllers/satellite/host-network.ts";
import { satelliteResults } from "../controllers/satellite/results.ts";
import { planImages, whyImagesAreHeld } from "../controllers/takeover/plan.ts";
import { describeProblems, INCOMPATIBLE, isInvalid } from "../manager/objects.ts";
import { satelliteStatus } from "../manager/status.ts";
import { namesIn } from "../manager/watch.ts";
import { describeLinstor, type LinstorChanges, type Probing } from "./linstor.ts";
import { isSameEdit, type MemoryCluster } from "./memory-cluster.ts";
import { dataAtStake, describeRemovals, type SatelliteRemoval, type VolumeObjects, whyPlaced } from "./removals.ts";
import { otherRestarts, wavesOf, withNewTemplate, workloadsOf } from "./restarts.ts";
import type { StaticView } from "./static-view.ts";

/** A change travels from the cluster to the satellites to their DaemonSets, so a few passes are enough. */
const MAX_PASSES = 10;

type Outcome = LinstorChanges & { edits: Map<string, Edit>; removals: SatelliteRemoval[] };

/** The entries of `after` that are not in `before`. */
function addedIn<T>(before: T[], after: T[]): T[] {
  const known = new Set(before.map((one) => JSON.stringify(one)));
  return [...new Map(after.map((one) => [JSON.stringify(one), one]))].flatMap(([key, one]) =>
    known.has(key) ? [] : [one],
  );
}

export class DryRun {
  readonly #copy: MemoryCluster;
  readonly #view: StaticView;
  readonly #probing: Probing;
  #held: HeldImages | undefined;
  #imageConfig: Record<string, string> | undefined;

  /** `held` are the images that a take-over from Piraeus still keeps. */
  constructor(copy: MemoryCluster, view: StaticView, probing: Probing, held: HeldImages | undefined | "no take-over") {
    const { context } = copy;
    const { caches, settings } = context;
    this.#copy = copy;
    this.#view = view;
    this.#probing = probing;
    this.#held = held === "no take-over" ? undefined : held;
    this.#imageConfig = caches.imageConfig.list()[0]?.data;
    if (held !== "no take-over") settings.setInheritance({ held, upgrade: !held });
    for (const { name } of view.state.linstorNodes ?? []) registeredNodes(context).add(name.toLowerCase());
    for (const satellite of caches.satellites.list()) {
      const { name } = satellite.metadata;
      const pod = caches.satellitePods(satellite).find(isReady);
      if (pod && view.reach.is === "up" && isOnline(view.node(name)?.node))
        connectedPods(context).set(name, pod.metadata.uid);
    }
  }

  /** `changes` are the user's, as the API server would store them. Call it once. `read` is called only if a node leaves. */
  async run(changes: Edit[], read: () => Promise<VolumeObjects>): Promise<Forecast> {
    let reading: Promise<VolumeObjects> | undefined;
    const volumeObjects = (): Promise<VolumeObjects> => {
      reading ??= read();
      return reading;
    };
    const { context } = this.#copy;
    const { caches } = context;
    const before = await this.#simulate(new Set(), volumeObjects);
    const existing = new Map(caches.satellites.list().map(({ metadata }) => [metadata.name, metadata.uid]));
    const deleted = new Set<string>();
    for (const change of changes) this.#make(change, deleted);
    const after =
      changes.length > 0 ? await this.#simulate(deleted, volumeObjects) : { ...before, edits: new Map<string, Edit>() };

    const objects = [...after.edits.values()].filter((edit) => !isSameEdit(edit));
    const removals = addedIn(before.removals, after.removals);
    const satellites = this.#satellites(existing, removals);
    const dropped = removals.filter(({ leavesLinstor }) => leavesLinstor);
    const linstor = [
      ...addedIn(before.linstor, after.linstor),
      ...dropped.map(({ node }) => ({ action: "delete", kind: "node", node }) as const),
    ];
    const { resources } = this.#view.state;
    const layout =
      resources && this.#view.reach.is === "up" ? withMoves(layoutOf(resources), caches.satellites.list()) : undefined;
    const cluster = caches.cluster();
    const rollout =
      cluster && changes.length > 0
        ? wavesOf(context, cluster, withNewTemplate(objects), layout)
        : { swapped: [], repaired: [], waves: [] };
    const nodesTo = (action: string): string[] =>
      satellites.flatMap((one) => (one.action === action ? [one.node] : []));
    const leaves = (node: string): boolean => dropped.some((one) => one.node === node && one.action === "remove");
    const gone = new Set([...nodesTo("remove"), ...nodesTo("replace").filter(leaves)]);
    const restarting = new Set([...rollout.waves.flat(), ...nodesTo("replace")]);

    const deletedNodes = changes.flatMap(({ before, after }) =>
      !after && before?.kind === "Node" ? [before.metadata.name] : [],
    );
    const leaving = [...new Set([...deletedNodes, ...removals.flatMap(({ node, removal }) => (removal ? node : []))])];
    const evacuated = removals.flatMap(({ node, removal }) => (removal === "Evacuate" ? [node] : []));
    const volumes = [
      ...(leaving.length > 0 ? dataAtStake(await volumeObjects(), layout ?? new Map(), leaving, evacuated) : []),
      ...volumeEffects(layout ?? new Map(), gone, restarting),
    ];

    const fresh = new Set(addedIn(before.formats, after.formats).map((one) => JSON.stringify(one)));
    // A change may unblock a format that was already due. Without LINSTOR, every listed device seems due.
    const showsDue = changes.length > 0 && this.#view.reach.is === "up";
    const formats = after.formats.flatMap((one) => {
      if (fresh.has(JSON.stringify(one))) return [one];
      return showsDue ? [{ ...one, already: true }] : [];
    });
    return {
      objects,
      restarts: otherRestarts(context, objects, linstor),
      satellites,
      rollout,
      linstor,
      formats,
      volumes: volumes.sort((a, b) => compareText(a.volume, b.volume)),
      workloads: workloadsOf(context, layout ?? new Map(), rollout, nodesTo("replace")),
      problems: addedIn(before.problems, after.problems),
      backlog: [...before.edits.keys()].sort(),
    };
  }

  #make({ before, after }: Edit, deleted: Set<string>): void {
    const { kind, metadata } = (after ?? before) as KubeObject;
    if (kind === "ConfigMap") this.#imageConfig = (after as ConfigMap | undefined)?.data;
    else if (after) this.#copy.put(after);
    else if (kind === "LinstorSatellite") deleted.add(metadata.name);
    else this.#copy.remove(kind, metadata.name);
  }

  async #simulate(deleted: Set<string>, volumeObjects: () => Promise<VolumeObjects>): Promise<Outcome> {
    const [copy, view] = [this.#copy, this.#view];
    const { caches, settings } = copy.context;
    settings.setImageConfig(this.#imageConfig);
    // A drained node that is uncordoned is taken to have recovered.
    const drained = [...drainedNodesOf(caches.cluster()).keys()];
    drainResult(copy.context).draining = new Set(drained.filter((name) => caches.nodes.get(name)?.spec?.unschedulable));
    await this.#settle();
    let removals = describeRemovals(copy.context, view, deleted);
    if (removals.some(({ removal }) => removal === "Evacuate"))
      removals = describeRemovals(copy.context, view, deleted, await volumeObjects());
    for (const { node, action, leavesLinstor } of removals) {
      if (action !== "keep") copy.remove("LinstorSatellite", node);
      if (leavesLinstor) view.dropNode(node);
    }
    if (removals.some(({ action }) => action !== "keep")) await this.#settle();
    const work = await describeLinstor(copy.context, view, this.#probing, withNewTemplate(copy.edits.values()));
    // A directory is unmounted once its pool has left LINSTOR.
    if (work.linstor.some(({ action, kind }) => action === "delete" && kind === "pool")) await this.#settle();
    return { ...work, problems: [...this.#problems(), ...work.problems], removals, edits: copy.takeEdits() };
  }

  async #settle(): Promise<void> {
    const { context } = this.#copy;
    const { caches, settings } = context;
    const view = this.#view;
    for (let pass = 0; pass < MAX_PASSES; pass++) {
      const [writes, held] = [this.#copy.writes, this.#held];
      const cluster = caches.cluster();
      const { upgrade } = planImages(context, held);
      if (settings.current.images.inheritance) settings.setInheritance({ held, upgrade });
      // An external controller that does not answer is assumed to have the version that it last had.
      const version = view.reach.is === "up" ? view.reach.version : cluster?.status?.version;
      settings.setExternalVersion(cluster?.spec?.externalController ? version : undefined);

      const release = (): string | undefined =>
        imageRelease(controllerImage(caches.deployments.get(COMPONENT.controller)));
      const running = release();
      await reconcileCluster(context);
      const next = release();
      if (view.reach.is === "up" && running && next && next !== running) view.reach = { is: "up", version: next };

      for (const name of new Set([...namesIn(caches.nodes), ...namesIn(caches.satellites)]))
        await reconcilePlacement(context, name);
      for (const name of namesIn(caches.satellites)) await reconcileSatellite(context, name);
      if (held && upgrade && cluster && !whyImagesAreHeld(context, cluster)) this.#held = undefined;
      if (writes === this.#copy.writes && held === this.#held) return;
    }
    throw new Error("the operator would not come to rest with these settings; please report this");
  }

  #satellites(existing: Map<string, string>, removals: SatelliteRemoval[]): SatelliteChange[] {
    const { caches } = this.#copy.context;
    const judged = new Map(removals.map(({ node, action, why }) => [node, { node, action, why }]));
    const names = new Set([...existing.keys(), ...namesIn(caches.satellites)]);
    return [...names].sort().flatMap((node): SatelliteChange[] => {
      const [was, is] = [existing.get(node), caches.satellites.get(node)?.metadata.uid];
      const removal = judged.get(node);
      const why = caches.cluster() ? whyPlaced(this.#copy.context, node) : "It goes with the LinstorCluster.";
      if (was && is && was !== is && removal?.action !== "evacuate")
        return [
          { node, action: "replace", why: "It stops outside any wave, and is made again since its node qualifies." },
        ];
      if (removal) return [removal];
      return was === is ? [] : [{ node, action: is ? "add" : "remove", why }];
    });
  }

  #problems(): ForecastProblem[] {
    const { context } = this.#copy;
    const { caches, settings } = context;
    const written = clusterResult(context).current;
    const names = namesIn(caches.satellites);
    const valid = caches.configurations.list().filter((one) => !isInvalid(one));
    const found: RenderProblem[] = [
      ...(written?.problems ?? []),
      ...[...placementResults(context).values()].flatMap(({ problems }) => problems),
      ...names.flatMap((name) => satelliteResults(context).get(name)?.problems ?? []),
      ...valid.flatMap((one) => unmatchedConfigurationPatches(one, settings.current)),
    ];
    const textOf = (one: RenderProblem): string => describeProblems([one]).replace(/^warning: /, "");
    const problems: ForecastProblem[] = found.map((one) => ({ severity: one.severity, message: textOf(one) }));
    const applied = caches.cluster() && written?.applied;
    const unlisted = applied?.reason === INCOMPATIBLE && !written?.problems.some(isError);
    if (unlisted || applied?.reason === "UpgradeWaiting" || applied?.reason === "ApplyFailed")
      problems.push({ severity: "error", message: applied.message });
    for (const node of names) {
      const held = satelliteStatus(context).get(node, HOST_NETWORK)?.unready;
      if (held) problems.push({ severity: "error", node, message: held.message });
      const own = satelliteResults(context).get(node)?.applied;
      if (own?.reason === INCOMPATIBLE) problems.push({ severity: "error", node, message: own.message });
    }
    return problems;
  }
}
