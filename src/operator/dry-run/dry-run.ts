/**
 * The operator's dry run. Its reconcilers first come to rest on a copy of the cluster as it is, and then again after the
 * change, so that what is due anyway is not put down to the change.
 */

import { isError } from "../../api/problem.ts";
import { withMoves } from "../../decide/disruption/claims.ts";
import { type Edit, type Forecast, type SatelliteChange, type Snag, volumeEffects } from "../../decide/forecast.ts";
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
import { ledgerOf } from "../controllers/drain/ledger.ts";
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
import { describeProblems, INCOMPATIBLE, problemsOf } from "../manager/objects.ts";
import { satelliteStatus } from "../manager/status.ts";
import { type Probing, type Work, workInLinstor } from "./linstor.ts";
import type { StillView } from "./linstor-snapshot.ts";
import { isSameEdit, type Stage } from "./memory-cluster.ts";
import { type Departure, dataAtStake, type Holdings, judgeDepartures, whyPlaced } from "./removals.ts";
import { otherRestarts, retemplated, wavesOf, workloadsOf } from "./restarts.ts";

/** A pass passes a change on from cluster to satellite to DaemonSet, so a few are enough. */
const MAX_PASSES = 10;

type Act = Work & { edits: Map<string, Edit>; departures: Departure[] };

/** The entries of `after` that are not in `before`. */
function news<T>(before: T[], after: T[]): T[] {
  const known = new Set(before.map((one) => JSON.stringify(one)));
  return [...new Map(after.map((one) => [JSON.stringify(one), one]))].flatMap(([key, one]) =>
    known.has(key) ? [] : [one],
  );
}

export class Rehearsal {
  readonly #stage: Stage;
  readonly #view: StillView;
  readonly #probing: Probing;
  #held: HeldImages | undefined;
  #imageConfig: Record<string, string> | undefined;

  /** `held` is what a take-over holds. */
  constructor(stage: Stage, view: StillView, probing: Probing, held: HeldImages | undefined | "no take-over") {
    const { context } = stage;
    const { caches, settings } = context;
    this.#stage = stage;
    this.#view = view;
    this.#probing = probing;
    this.#held = held === "no take-over" ? undefined : held;
    this.#imageConfig = caches.imageConfig.list()[0]?.data;
    if (held !== "no take-over") settings.setInheritance({ held, upgrade: !held });
    for (const { name } of view.state.nodes ?? []) registeredNodes(context).add(name.toLowerCase());
    for (const satellite of caches.satellites.list()) {
      const { name } = satellite.metadata;
      const pod = caches.satellitePods(satellite).find(isReady);
      if (pod && view.reach.is === "up" && view.node(name)?.node.connection_status === "ONLINE")
        connectedPods(context).set(name, pod.metadata.uid);
    }
  }

  /** `changes` are the user's, as the API server would store them. Call it once. `read` is called only if a node leaves. */
  async run(
    changes: Edit[],
    read = async (): Promise<Holdings> => ({ persistents: [], logicals: [] }),
  ): Promise<Forecast> {
    let reading: Promise<Holdings> | undefined;
    const holdings = (): Promise<Holdings> => {
      reading ??= read();
      return reading;
    };
    const { context } = this.#stage;
    const { caches } = context;
    const before = await this.#act(new Set(), holdings);
    const existing = new Map(caches.satellites.list().map(({ metadata }) => [metadata.name, metadata.uid]));
    const deleted = new Set<string>();
    for (const change of changes) this.#make(change, deleted);
    const after =
      changes.length > 0 ? await this.#act(deleted, holdings) : { ...before, edits: new Map<string, Edit>() };

    const objects = [...after.edits.values()].filter((edit) => !isSameEdit(edit));
    const departures = news(before.departures, after.departures);
    const satellites = this.#satellites(existing, departures);
    const dropped = departures.filter(({ leavesLinstor }) => leavesLinstor);
    const linstor = [
      ...news(before.linstor, after.linstor),
      ...dropped.map(({ node }) => ({ action: "delete", kind: "node", node }) as const),
    ];
    const { resources } = this.#view.state;
    const layout =
      resources && this.#view.reach.is === "up" ? withMoves(layoutOf(resources), caches.satellites.list()) : undefined;
    const cluster = caches.cluster();
    const rollout =
      cluster && changes.length > 0
        ? wavesOf(context, cluster, retemplated(objects), layout)
        : { swapped: [], repaired: [], waves: [] };
    const nodesTo = (action: string): string[] =>
      satellites.flatMap((one) => (one.action === action ? [one.node] : []));
    const stays = (node: string): boolean => !dropped.some((one) => one.node === node && one.action === "remove");
    const gone = new Set([...nodesTo("remove"), ...nodesTo("replace").filter((node) => !stays(node))]);
    const restarting = new Set([...rollout.waves.flat(), ...nodesTo("replace")]);

    const deletedNodes = changes.flatMap(({ before, after }) =>
      !after && before?.kind === "Node" ? [before.metadata.name] : [],
    );
    const leaving = [
      ...new Set([...deletedNodes, ...departures.flatMap(({ node, removal }) => (removal ? [node] : []))]),
    ];
    const evacuated = departures.flatMap(({ node, removal }) => (removal === "Evacuate" ? [node] : []));
    const volumes = [
      ...(leaving.length > 0 ? dataAtStake(await holdings(), layout ?? new Map(), leaving, evacuated) : []),
      ...volumeEffects(layout ?? new Map(), gone, restarting),
    ];

    const fresh = new Set(news(before.formats, after.formats).map((one) => JSON.stringify(one)));
    // A change may be just what lets a format go ahead that was due. Without LINSTOR, every listed device seems due.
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
      problems: news(before.problems, after.problems),
      backlog: [...before.edits.keys()].sort(),
    };
  }

  #make({ before, after }: Edit, deleted: Set<string>): void {
    const { kind, metadata } = (after ?? before) as KubeObject;
    if (kind === "ConfigMap") this.#imageConfig = (after as ConfigMap | undefined)?.data;
    else if (after) this.#stage.put(after);
    else if (kind === "LinstorSatellite") deleted.add(metadata.name);
    else this.#stage.remove(kind, metadata.name);
  }

  async #act(deleted: ReadonlySet<string>, holdings: () => Promise<Holdings>): Promise<Act> {
    const [stage, view] = [this.#stage, this.#view];
    const { caches, settings } = stage.context;
    settings.setImageConfig(this.#imageConfig);
    // A drained node that is uncordoned is taken to have recovered.
    const drained = [...ledgerOf(caches.cluster()).keys()].filter(
      (name) => caches.nodes.get(name)?.spec?.unschedulable,
    );
    drainResult(stage.context).draining = new Set(drained);
    await this.#settle();
    let departures = judgeDepartures(stage, view, deleted);
    if (departures.some(({ removal }) => removal === "Evacuate"))
      departures = judgeDepartures(stage, view, deleted, await holdings());
    for (const { node, action, leavesLinstor } of departures) {
      if (action !== "keep") stage.remove("LinstorSatellite", node);
      if (leavesLinstor) view.dropNode(node);
    }
    if (departures.some(({ action }) => action !== "keep")) await this.#settle();
    const work = await workInLinstor(stage.context, view, this.#probing, retemplated(stage.edits.values()));
    // A directory is unmounted once its pool has left LINSTOR.
    if (work.linstor.some(({ action, kind }) => action === "delete" && kind === "pool")) await this.#settle();
    return { ...work, problems: [...this.#problems(), ...work.problems], departures, edits: stage.takeEdits() };
  }

  async #settle(): Promise<void> {
    const { context } = this.#stage;
    const { caches, settings } = context;
    const view = this.#view;
    for (let pass = 0; pass < MAX_PASSES; pass++) {
      const [writes, held] = [this.#stage.writes, this.#held];
      const cluster = caches.cluster();
      const { upgrade } = planImages(context, held);
      if (settings.current.images.inheritance) settings.setInheritance({ held, upgrade });
      // Without its word, an external controller is taken to be of the version that it last had.
      const version = view.reach.is === "up" ? view.reach.version : cluster?.status?.version;
      settings.setExternalVersion(cluster?.spec?.externalController ? version : undefined);

      const release = (): string | undefined =>
        imageRelease(controllerImage(caches.deployments.get(COMPONENT.controller)));
      const running = release();
      await reconcileCluster(context);
      const next = release();
      if (view.reach.is === "up" && running && next && next !== running) view.reach = { is: "up", version: next };

      const names = (): string[] => caches.satellites.list().map(({ metadata }) => metadata.name);
      for (const name of new Set([...caches.nodes.list().map(({ metadata }) => metadata.name), ...names()]))
        await reconcilePlacement(context, name);
      for (const name of names()) await reconcileSatellite(context, name);
      if (held && upgrade && cluster && !whyImagesAreHeld(context, cluster)) this.#held = undefined;
      if (writes === this.#stage.writes && held === this.#held) return;
    }
    throw new Error("the operator would not come to rest with these settings; please report this");
  }

  #satellites(existing: Map<string, string>, departures: Departure[]): SatelliteChange[] {
    const { caches } = this.#stage.context;
    const judged = new Map(departures.map(({ node, action, why }) => [node, { node, action, why }]));
    const names = new Set([...existing.keys(), ...caches.satellites.list().map(({ metadata }) => metadata.name)]);
    return [...names].sort().flatMap((node): SatelliteChange[] => {
      const [was, is] = [existing.get(node), caches.satellites.get(node)?.metadata.uid];
      const departure = judged.get(node);
      const why = caches.cluster() ? whyPlaced(this.#stage, node) : "It goes with the LinstorCluster.";
      if (was && is && was !== is && departure?.action !== "evacuate")
        return [
          { node, action: "replace", why: "It stops outside any wave, and is made again since its node qualifies." },
        ];
      if (departure) return [departure];
      return was === is ? [] : [{ node, action: is ? "add" : "remove", why }];
    });
  }

  #problems(): Snag[] {
    const { context } = this.#stage;
    const { caches, settings } = context;
    const written = clusterResult(context).current;
    const names = caches.satellites.list().map(({ metadata }) => metadata.name);
    const valid = caches.configurations.list().filter((one) => !problemsOf(one).some(isError));
    const found: RenderProblem[] = [
      ...(written?.problems ?? []),
      ...[...placementResults(context).values()].flatMap(({ problems }) => problems),
      ...names.flatMap((name) => satelliteResults(context).get(name)?.problems ?? []),
      ...valid.flatMap((one) => unmatchedConfigurationPatches(one, settings.current)),
    ];
    const snags = found.map(
      (one): Snag => ({ severity: one.severity, message: describeProblems([one]).replace(/^warning: /, "") }),
    );
    const applied = caches.cluster() && written?.applied;
    const unlisted = applied?.reason === INCOMPATIBLE && !written?.problems.some(isError);
    if (unlisted || applied?.reason === "UpgradeWaiting" || applied?.reason === "ApplyFailed")
      snags.push({ severity: "error", message: applied.message });
    for (const node of names) {
      const held = satelliteStatus(context).get(node, HOST_NETWORK)?.unready;
      if (held) snags.push({ severity: "error", node, message: held.message });
      const own = satelliteResults(context).get(node)?.applied;
      if (own?.reason === INCOMPATIBLE) snags.push({ severity: "error", node, message: own.message });
    }
    return snags;
  }
}
