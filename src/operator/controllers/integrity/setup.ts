import { openRequestOf, parseRequest, recordOf, verifySettings } from "../../../api/integrity.ts";
import type { ReadVolumes } from "../../../cluster/linstor/placed-volumes.ts";
import { inSatellites } from "../../../cluster/satellites.ts";
import { unmet } from "../../../decide/findings.ts";
import { canSplit, isDemotionOff, switchDemotion } from "../../../decide/integrity/demotion.ts";
import { chooseTurns, dueAt, faultOf, isInWindow, planPass } from "../../../decide/integrity/jobs.ts";
import { SLOW_POLL_MS } from "../../../decide/integrity/view.ts";
import { resourceBehind } from "../../../decide/removal/workloads.ts";
import type { PlacedVolume } from "../../../decide/repair/volumes.ts";
import { claimOf } from "../../../decide/volumes/local.ts";
import { layoutOf, type Volume } from "../../../decide/volumes/replicas.ts";
import type { Informer } from "../../../kube/informer.ts";
import { compareText } from "../../../kube/model/object.ts";
import type { PersistentVolume } from "../../../kube/model/types.generated.ts";
import type { Next, WorkQueue } from "../../../kube/queue.ts";
import type { Stored } from "../../../kube/resources.ts";
import { messageOf } from "../../../runtime/errors.ts";
import { some } from "../../../runtime/model/words.ts";
import type { Context } from "../../manager/context.ts";
import { ALL, type Manager } from "../../manager/manager.ts";
import { clusterStatus } from "../../manager/status.ts";
import { persistentVolumes } from "../../manager/volumes.ts";
import { differs, onChange } from "../../manager/watch.ts";
import { repairResult } from "../repair/results.ts";
import { isStandAlone } from "../usage/plan.ts";
import { usageResult } from "../usage/results.ts";
import { carryOut, setDemotion, writeRecord } from "./apply.ts";
import { observe } from "./observe.ts";

/**
 * Finds split brains, and carries out resolutions, verifications and repairs. The key is a PersistentVolume. DRBD is
 * asked only about a volume that has a job or a StandAlone connection.
 */
export function setup(manager: Manager): void {
  const { metrics, signal } = manager.context;
  const volumes = persistentVolumes(manager.context);
  const controller = new IntegrityController(manager, volumes);
  const report = manager.addController({
    name: "integrity-report",
    reconcile: async () => {
      await volumes.synced;
      publish(manager.context, volumes.list());
      return "onChange";
    },
  });
  onChange(volumes, (name, current, previous) => {
    if (differs(current, previous, openRequestOf)) controller.queue.add(name);
    if (differs(current, previous, (one) => faultOf(recordOf(one)))) report.add(ALL);
  });
  usageResult(manager.context).read.add((read) => controller.survey(read));
  repairResult(manager.context).placed.add((placed) => controller.checkDemotion(placed));
  signal.addEventListener("abort", () => metrics.volumeFault.reset());
  report.add(ALL);
}

const idOf = (volume: PersistentVolume): string | undefined => resourceBehind(volume)?.toLowerCase();

function publish(context: Context, volumes: Stored<PersistentVolume>[]): void {
  const faults = volumes
    .flatMap((volume) => {
      const fault = idOf(volume) && faultOf(recordOf(volume));
      return fault ? [{ ...fault, name: volume.metadata.name, claim: claimOf(volume) ?? "" }] : [];
    })
    .sort((a, b) => compareText(b.reason, a.reason) || compareText(a.name, b.name));
  context.metrics.volumeFault.reset();
  for (const { name, claim, reason } of faults) context.metrics.volumeFault.set({ name, claim, reason }, 1);
  const lines = faults.map(({ name, claim, detail }) => `${claim || name}: ${detail}`);
  const ReplicasConsistent = faults[0] && unmet(faults[0].reason, some(lines, "\n", 10));
  clusterStatus(context).set(ALL, "integrity", { findings: { ReplicasConsistent } });
}

class IntegrityController {
  readonly queue: WorkQueue;
  readonly #context: Context;
  readonly #volumes: Informer<PersistentVolume>;
  /** By PersistentVolume, the replicas of those that wait for a verification or are in one. */
  readonly #waiting = new Map<string, Volume | undefined>();
  #resyncing: string[] = [];
  #turns = new Set<string>();
  /** Those whose last command failed. They go last, so that they hold up no other. */
  readonly #failing = new Set<string>();
  /** By LINSTOR resource, whether it `canSplit`. Only of those that can, or whose demotion is off. */
  #splittable = new Map<string, boolean>();

  constructor(manager: Manager, volumes: Informer<PersistentVolume>) {
    this.#context = manager.context;
    this.#volumes = volumes;
    this.queue = manager.addController({ name: "integrity", concurrency: 8, reconcile: (name) => this.#pass(name) });
  }

  /** Gets every replica in LINSTOR, about once a minute. */
  survey({ resources }: ReadVolumes): void {
    const apart = new Set(resources.filter(isStandAlone).map(({ name }) => name.toLowerCase()));
    const [all, now] = [this.#volumes.list().filter(idOf), this.#context.clock.date().getTime()];
    for (const volume of all) {
      const { split, job } = recordOf(volume);
      const isLeftOver = job && (job.request ? !openRequestOf(volume) : dueAt(volume, this.#settings()) > now);
      if (split || isLeftOver || apart.has(idOf(volume) ?? "")) this.queue.add(volume.metadata.name, "routine");
    }
    const wanting = all.filter((volume) => this.#candidate(volume));
    const layouts = wanting.length > 0 ? [...layoutOf(resources).values()].flat() : [];
    const byId = new Map(layouts.map((one) => [one.name.toLowerCase(), one]));
    this.#resyncing = [...byId.values()]
      .filter(({ replicas }) => replicas.some(({ syncing }) => syncing))
      .flatMap(({ replicas }) => replicas.flatMap(({ node, diskful }) => (diskful ? node : [])));
    this.#waiting.clear();
    for (const volume of wanting) this.#waiting.set(volume.metadata.name, byId.get(idOf(volume) ?? ""));
    this.#takeTurns();
  }

  checkDemotion(placed: ReadonlyMap<string, PlacedVolume>): void {
    this.#splittable = new Map();
    for (const pv of this.#volumes.list()) {
      const id = idOf(pv) ?? "";
      const volume = placed.get(id);
      const isOff = volume !== undefined && canSplit(volume);
      if (!volume || !(isOff || isDemotionOff(volume.props))) continue;
      this.#splittable.set(id, isOff);
      if (switchDemotion(volume.props, isOff)) this.queue.add(pv.metadata.name, "routine");
    }
  }

  #settings() {
    return verifySettings(this.#context.caches.cluster()?.spec?.verify);
  }

  /** Undefined unless it wants to be verified now. */
  #candidate(volume: Stored<PersistentVolume>): { requested: boolean; dueAt: number } | undefined {
    const [settings, now] = [this.#settings(), this.#context.clock.date().getTime()];
    const [requested, due] = [openRequestOf(volume) !== undefined, dueAt(volume, settings)];
    return requested || (due <= now && isInWindow(settings, now)) ? { requested, dueAt: due } : undefined;
  }

  #takeTurns(): void {
    const candidates = [...this.#waiting].flatMap(([name, volume]) => {
      const pv = this.#volumes.get(name);
      const candidate = pv && this.#candidate(pv);
      const last = this.#failing.has(name) && { requested: false, dueAt: Infinity };
      return candidate ? [{ ...candidate, ...last, name, volume }] : [];
    });
    const before = this.#turns;
    this.#turns = chooseTurns(candidates, this.#resyncing);
    for (const name of this.#turns) if (!before.has(name)) this.queue.add(name, "routine");
  }

  async #pass(name: string): Promise<Next> {
    const { caches, client, clock, linstor, signal } = this.#context;
    const volume = this.#volumes.get(name);
    const id = volume && idOf(volume);
    if (!volume || !id) return "onChange";
    if (linstor.reach.is !== "up") return { afterMs: SLOW_POLL_MS };
    const [before, request] = [recordOf(volume), openRequestOf(volume)];
    const replicas = await linstor.client.viewResources({ resources: [id], signal });
    if (request && !this.#turns.has(name)) {
      this.#waiting.set(name, [...layoutOf(replicas).values()][0]?.[0]);
      this.#takeTurns();
    }

    const runOn = inSatellites(client, caches.pods.list(), signal);
    const wanted = parseRequest(request ?? "");
    const resolves = typeof wanted !== "string" && wanted.action === "resolve";
    const view = await observe(runOn, id, replicas, resolves || Boolean(before.split) || replicas.some(isStandAlone));
    // Asking took time, in which the request may have been withdrawn.
    if (this.#volumes.get(name)?.metadata.resourceVersion !== volume.metadata.resourceVersion) return { afterMs: 0 };

    const turn = { now: clock.date().getTime(), hasTurn: this.#turns.has(name) };
    let pass = planPass(volume, view, this.#settings(), turn);
    try {
      await carryOut(this.#context, runOn, view, pass);
      this.#failing.delete(name);
    } catch (error) {
      signal.throwIfAborted();
      this.#failing.add(name);
      const job = { ...(before.job?.request === request && before.job), request };
      pass = {
        record: { ...before, job: { ...job, message: `trying again: ${messageOf(error)}` } },
        againMs: SLOW_POLL_MS,
      };
    }
    const stored = await writeRecord(this.#context, volume, pass.record);
    if (stored && stored !== volume) this.#volumes.note(stored);
    if (this.#turns.has(name) && (!pass.record.job || this.#failing.has(name))) this.#takeTurns();
    // The change has LINSTOR connect all replicas, which must not happen in the middle of a resolution.
    const { split, job } = pass.record;
    const isOff = split ? true : this.#splittable.get(id);
    if (!job?.accepted && isOff !== undefined) await setDemotion(this.#context, id, isOff);
    return pass.againMs === undefined ? "onChange" : { afterMs: pass.againMs };
  }
}
