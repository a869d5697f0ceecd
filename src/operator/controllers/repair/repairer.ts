import { REBALANCE } from "../../../api/repair.ts";
import { type ReadVolumes, readPlacedVolumes, withRules } from "../../../cluster/linstor/placed-volumes.ts";
import { inSatellites } from "../../../cluster/satellites.ts";
import { attachmentsOf } from "../../../decide/removal/workloads.ts";
import { type Host, hostsOf, type Owner, policyOf } from "../../../decide/repair/facts.ts";
import { sizeIn, usedKibOf } from "../../../decide/repair/places.ts";
import { describeStep, planRepairs, type VolumePlan } from "../../../decide/repair/plan.ts";
import { type Facts, hasFailed, replicaKey, surveysOf } from "../../../decide/repair/survey.ts";
import { type PlacedVolume, seemsStuck } from "../../../decide/repair/volumes.ts";
import type { VolumeAttachment } from "../../../kube/model/types.generated.ts";
import type { Next } from "../../../kube/queue.ts";
import { kinds } from "../../../kube/resources.ts";
import { LinstorError } from "../../../linstor/client.ts";
import { poolKey } from "../../../linstor/measure.ts";
import { type Diagnosis, diagnosis } from "../../../reasons/catalogue.ts";
import { mapAtOnce } from "../../../runtime/at-once.ts";
import { messageOf } from "../../../runtime/errors.ts";
import { inSlices, pause } from "../../../runtime/slices.ts";
import { currentState } from "../../cluster-state.ts";
import type { Context } from "../../manager/context.ts";
import { claim, release } from "../rollout/claims.ts";
import { applyPlan, markFormerDisk } from "./apply.ts";
import { followOwners } from "./owners.ts";
import { report, tell } from "./report.ts";
import { repairResult } from "./results.ts";

const CLAIM = "a change of replicas";
/** LINSTOR answers once the new replica has connected. */
const CALL_TIMEOUT_MS = 120_000;
/** In one pass. They run side by side, so that all end within the claim. */
const MAX_STEPS = 8;
/** How often a volume is read while it is being copied. */
const POLL_MS = 2_000;
/** For more volumes than this, one request for all is cheaper. */
const MAX_NAMED = 1_000;

const nameOf = ({ survey }: VolumePlan): string => survey.volume.name.toLowerCase();

/** Whether it waits for something that only a new reading of the volume will show. */
function endsSoon({ wait, work, survey }: VolumePlan, hosts: Facts["hosts"]): boolean {
  const isConnecting = work && ["ReplicasDisconnected", "WaitingForNode"].includes(wait?.reason ?? "");
  return (
    wait?.reason === "Copying" || Boolean(isConnecting && survey.living.every(({ node }) => hosts.get(node)?.open))
  );
}

/**
 * Plans from the last reading of all volumes, which the `usage` controller makes anyway. Only those are read again that
 * are being worked on, or whose node or claim has changed. A step is never taken on an old reading.
 */
export class Repairer {
  readonly #context: Context;
  readonly #owners: () => Map<string, Owner> | undefined;
  #read: ReadVolumes | undefined;
  #readAt = -Infinity;
  #volumes: Map<string, PlacedVolume> | undefined;
  readonly #stale = new Set<string>();
  /** By node, what was last seen of it. */
  #nodeStates = new Map<string, string>();
  /** Since when nodes are down, and replicas seem stuck. Losing these in a restart only makes a repair later. */
  #since = new Map<string, number>();
  readonly #refused = new Map<string, Diagnosis & { until: number }>();
  readonly #freeingUntil = new Map<string, number>();
  /** By `poolKey`, for `Facts.filled`. */
  readonly #filled = new Map<string, { kib: number; until: number }>();
  /** The volumes whose record this pass has written. */
  readonly #recorded = new Set<PlacedVolume>();
  #rebalanced: string | undefined;

  constructor(context: Context, enqueue: () => void) {
    this.#context = context;
    this.#owners = followOwners(context, (resource) => {
      if (resource) this.#stale.add(resource);
      enqueue();
    });
  }

  take(read: ReadVolumes): void {
    this.#read = read;
  }

  async reconcile(): Promise<Next> {
    const { caches, linstor, clock, options, signal } = this.#context;
    const [cluster, owners, read] = [caches.cluster(), this.#owners(), this.#read];
    if (!cluster || cluster.metadata.deletionTimestamp || !owners || linstor.reach.is !== "up") return "onChange";
    this.#read = undefined;
    if (read) this.#takeAll(owners.size > 0 ? await withRules(linstor.client, read, { signal }) : new Map());
    // A satellite that hangs fails the `usage` controller's reading.
    const isHung = owners.size > 0 && linstor.gauge.silent.size > 0;
    const readsAll = !read && isHung && clock.now() - this.#readAt >= options.resyncMs;
    if (readsAll) this.#takeAll(await readPlacedVolumes(linstor.client, undefined, { signal }));
    if (read || readsAll) this.#readAt = clock.now();
    if (read) await pause();
    let facts = this.#facts();
    if (!facts) return "onChange";
    this.#noteNodes(facts);
    if (read) await this.#markAgain(facts);
    if (this.#stale.size > 0) facts = (await this.#reread([...this.#stale])) ?? facts;

    let plans = planRepairs(facts, await inSlices(surveysOf(facts)));
    const request = cluster.metadata.annotations?.[REBALANCE];
    const hasWork = plans.some(({ step, record }) => step || record);
    this.#recorded.clear();
    if (hasWork) plans = await this.#work(plans);
    // Once their moves are on record, no more are planned: the pools' figures lag behind those that have begun.
    const isUnrecorded = ({ work, survey }: VolumePlan): boolean =>
      work?.why === "Rebalance" && survey.volume.record.work?.why !== "Rebalance" && !this.#recorded.has(survey.volume);
    this.#rebalanced ??= cluster.status?.repair?.rebalanced;
    if (!plans.some((plan) => isUnrecorded(plan) || plan.wait?.reason === "TooManyNodesDown"))
      this.#rebalanced = request;
    report(this.#context, plans, owners.size, this.#rebalanced);

    const { hosts } = facts;
    for (const plan of plans.filter((one) => endsSoon(one, hosts))) this.#stale.add(nameOf(plan));
    const now = clock.date().getTime();
    const deadlines = [...facts.hosts.values()].flatMap(({ lostAt = 0 }) => (lostAt > facts.now ? lostAt - now : []));
    const poll = hasWork || this.#stale.size > 0 ? [Math.min(POLL_MS, options.resyncMs)] : [];
    const afterMs = Math.min(...deadlines, ...poll, isHung ? options.resyncMs : Infinity);
    return Number.isFinite(afterMs) ? { afterMs: Math.max(afterMs, 0) } : "onChange";
  }

  #takeAll(volumes: Map<string, PlacedVolume>): void {
    this.#volumes = volumes;
    repairResult(this.#context).placed.notify(volumes);
  }

  /** A replica that has connected anew and then got a disk again has to do so once more when that disk goes. */
  async #markAgain({ volumes, owners }: Facts): Promise<void> {
    const { linstor, log, signal } = this.#context;
    for (const [name, { replicas }] of volumes) {
      for (const { node, diskful, wasReconnected } of replicas) {
        if (!diskful || !wasReconnected || !owners.has(name)) continue;
        await markFormerDisk(linstor.client, name, node, { signal }).catch((error: unknown) => {
          signal.throwIfAborted();
          log.warn({ volume: name, node, error: messageOf(error) }, "cannot mark a replica that has a disk again");
        });
      }
    }
  }

  #facts(): Facts | undefined {
    const { linstor, clock } = this.#context;
    const [state, owners, volumes, now] = [
      currentState(this.#context),
      this.#owners(),
      this.#volumes,
      clock.date().getTime(),
    ];
    const { cluster } = state;
    if (!cluster || !state.linstorNodes || !owners || !volumes) return undefined;
    const before = this.#since;
    this.#since = new Map();
    const since = (key: string): number => this.#since.set(key, before.get(key) ?? now).get(key) ?? now;
    const hosts = hostsOf({ ...state, cluster, pools: linstor.pools(), hung: linstor.gauge.silent }, since);
    const policy = policyOf(cluster, this.#rebalanced);
    const suspects = [...volumes.values()].flatMap(({ name, replicas }) =>
      replicas
        .filter((one) => seemsStuck(one) && hosts.get(one.node)?.online)
        .map(({ node }) => replicaKey(name, node)),
    );
    const stuck = new Set(suspects.filter((key) => now - since(key) >= Math.max(policy.afterMs, CALL_TIMEOUT_MS)));
    for (const [key, { until }] of this.#refused) if (until <= now) this.#refused.delete(key);
    const freeing = new Set([...this.#freeingUntil].flatMap(([node, until]) => (until > now ? node : [])));
    for (const [key, { until }] of this.#filled) if (until <= now) this.#filled.delete(key);
    const filled = new Map(linstor.pools().map((pool) => [pool, this.#filled.get(poolKey(pool))?.kib ?? 0]));
    return { now, policy, hosts, volumes, owners, stuck, refused: this.#refused, freeing, filled };
  }

  /** Has the volumes of a node read again when it goes, returns, passes its deadline or loses a disk. */
  #noteNodes({ hosts, volumes, owners, now }: Facts): void {
    const { failedDisks } = this.#context.linstor.gauge;
    const stateOf = ({ name, online, lostAt = Infinity, pools }: Host): string =>
      [online, lostAt <= now, failedDisks.has(name), pools.filter(hasFailed).length].join();
    const [before, states] = [this.#nodeStates, new Map([...hosts].map(([name, host]) => [name, stateOf(host)]))];
    this.#nodeStates = states;
    const changed = new Set([...before.keys()].filter((node) => before.get(node) !== states.get(node)));
    for (const [name, { replicas }] of changed.size > 0 ? volumes : [])
      if (owners.has(name) && replicas.some(({ node }) => changed.has(node))) this.#stale.add(name);
  }

  async #reread(names: string[]): Promise<Facts | undefined> {
    const { linstor, signal } = this.#context;
    const fresh = await readPlacedVolumes(linstor.client, names.length > MAX_NAMED ? undefined : names, { signal });
    for (const name of names) {
      const volume = fresh.get(name);
      if (volume) this.#volumes?.set(name, volume);
      else this.#volumes?.delete(name);
      this.#stale.delete(name);
    }
    return this.#facts();
  }

  /** Takes the first steps of `plans`, and gives the plans as they were judged last. */
  async #work(plans: VolumePlan[]): Promise<VolumePlan[]> {
    const context = this.#context;
    const stepping = plans
      .filter(({ step }) => step)
      .slice(0, MAX_STEPS)
      .map(nameOf);
    const names = new Set([...stepping, ...plans.filter(({ record }) => record).map(nameOf)]);
    // Drains that were allowed before the claim show only after it, so the steps are judged again then.
    const obstacle = stepping.length > 0 ? await claim(context, CLAIM, 2 * CALL_TIMEOUT_MS) : undefined;
    try {
      const facts = await this.#reread([...names]);
      const held = obstacle && diagnosis("WaitingForTurn.rollout", { detail: obstacle });
      const fresh = (facts ? planRepairs(facts) : []).map(({ step, ...plan }): VolumePlan => {
        if (!step || held) return step && held ? { ...plan, wait: held } : plan;
        return stepping.includes(nameOf(plan)) ? { ...plan, step } : { ...plan, wait: diagnosis("WaitingForTurn", {}) };
      });
      const due = fresh.filter((plan) => names.has(nameOf(plan)) && (plan.step || plan.record));
      let attachments: Promise<VolumeAttachment[]> | undefined;
      const list = (): Promise<VolumeAttachment[]> => (attachments ??= context.client.listLong(kinds.VolumeAttachment));
      await mapAtOnce(
        due.toSorted((a, b) => Number(!a.step) - Number(!b.step)),
        MAX_STEPS,
        (plan) => this.#apply(plan, list),
      );
      return facts ? fresh : plans;
    } finally {
      await release(context, CLAIM);
    }
  }

  async #apply(plan: VolumePlan, attachments: () => Promise<VolumeAttachment[]>): Promise<void> {
    const { client, caches, linstor, clock, options, log, signal } = this.#context;
    const { step, work, wait, survey } = plan;
    const { volume, owner } = survey;
    const isAttached = async (node: string): Promise<boolean> =>
      attachmentsOf(owner.pv, await attachments()).some(({ spec }) => spec.nodeName === node);
    const runOn = inSatellites(client, caches.pods.list(), signal);
    const later = (resyncs: number): number => clock.date().getTime() + resyncs * options.resyncMs;
    this.#stale.add(nameOf(plan));
    // Before the call, since a fresh figure would have the new replica in it already.
    const pool = linstor
      .pools()
      .find((one) => step?.act === "addDisk" && poolKey(one) === `${step.node}/${step.pool}`.toLowerCase());
    try {
      await applyPlan(linstor.client, plan, { isAttached, runOn }, { signal, timeoutMs: CALL_TIMEOUT_MS });
      this.#recorded.add(volume);
    } catch (error) {
      signal.throwIfAborted();
      log.warn({ volume: volume.name, ...step, error: messageOf(error) }, "cannot change a volume's replicas");
      if (!step) return;
      const refusal = diagnosis("ReplicaChangeRefused", { step: describeStep(step), detail: messageOf(error) });
      const until = later(error instanceof LinstorError && error.failure === "refused" ? 5 : 0.25);
      return void this.#refused.set(replicaKey(volume.name, step.node), { ...refusal, until });
    }
    if (pool) {
      const kib = Math.max(this.#filled.get(poolKey(pool))?.kib ?? 0, usedKibOf(pool)) + sizeIn(pool, volume);
      this.#filled.set(poolKey(pool), { kib, until: later(1) });
    }
    if (step) {
      log.info({ volume: volume.name, ...step, why: work?.why }, "changing a volume's replicas");
      tell(this.#context, owner, {
        type: "Normal",
        reason: "ChangingReplicas",
        message: `${work?.why}: ${describeStep(step)}`,
      });
      if (step.act.startsWith("remove")) this.#freeingUntil.set(step.node, later(1));
    } else if (volume.record.work && !work && !wait) {
      const message = `${volume.record.work.why} is over. The replicas are on ${survey.disks.map(({ node }) => node).join(", ")}.`;
      tell(this.#context, owner, { type: "Normal", reason: "ReplicasChanged", message });
    }
  }
}
