/** Looks after the pools of one node when a disk fails, is replaced, or comes back blank from a reinstallation. */
import { isDeepStrictEqual } from "node:util";
import type { PoolDisk, Refill } from "../../../../api/disks.ts";
import { listDisks } from "../../../../cluster/disks/inventory.ts";
import { inspectBackend } from "../../../../cluster/disks/replace.ts";
import { describeFailure, identify, missingFrom } from "../../../../decide/disks/failures.ts";
import {
  digestOfRequest,
  type PoolRecord,
  REPLACE_PREFIX,
  type ReplaceRequest,
  readPoolRecord,
  replaceRequestFor,
  writePoolRecord,
} from "../../../../decide/disks/records.ts";
import {
  type Backend,
  hasSource,
  isIntact,
  isRefilling,
  lostIn,
  mayBeServing,
  type PoolReplica,
  resourceOf,
} from "../../../../decide/disks/refill.ts";
import { unmet } from "../../../../decide/findings.ts";
import { isOnline } from "../../../../decide/nodes/availability.ts";
import { isReady } from "../../../../decide/pods.ts";
import { reportedCapacity } from "../../../../decide/pools/capacity.ts";
import { readRecords } from "../../../../decide/pools/growth.ts";
import { poolSteps, type WantedPool } from "../../../../decide/pools/pools.ts";
import type { ConditionResult } from "../../../../kube/model/conditions.ts";
import { LinstorError } from "../../../../linstor/error.ts";
import { sameName } from "../../../../linstor/model/address.ts";
import { isThin, type LinstorPool } from "../../../../linstor/model/objects.ts";
import { SET_ASIDE } from "../../../../linstor/model/replica-record.ts";
import type { PropertyChange } from "../../../../linstor/model/requests.ts";
import type { ReasonCode } from "../../../../reasons/catalogue.ts";
import { messageOf } from "../../../../runtime/errors.ts";
import { counted, some } from "../../../../runtime/model/words.ts";
import type { Context } from "../../../manager/context.ts";
import { usageResult } from "../../usage/results.ts";
import { type Subject, wantedNode } from "../plan.ts";
import { type ConnectedSatellite, hasAddressOf, siteOf } from "../pools/site.ts";
import { applyReplacement } from "./apply.ts";
import { planReplacement, readReplicas } from "./plan.ts";

const BUSY_MS = 500;
const WAITING_MS = 10_000;
/** The satellite files an error report for each look at a failed pool. */
const BROKEN_MS = 60_000;

/** `afterMs` is set while something is under way that no event will report. */
export type DiskReport = {
  fields: { disks: PoolDisk[] | undefined; refills: Refill[] | undefined };
  problems: ConditionResult[];
  afterMs: number | undefined;
};

function poolsOf(context: Context, subject: Subject): PoolCare[] {
  const state = context.linstor.node(subject.satellite.metadata.name);
  const steps = state ? poolSteps(wantedNode(context, subject).pools ?? [], state.pools) : [];
  return steps.flatMap((step) => {
    const record = step.act === "maintain" && !step.wanted.sharedSpace && readPoolRecord(step.pool.props);
    return record ? [new PoolCare(context, subject, step.wanted, step.pool, record)] : [];
  });
}

/** Has to come before the satellite is connected, which would at once make empty volumes in an empty pool. */
export async function setAsideBeforeConnecting(context: Context, subject: Subject): Promise<void> {
  for (const pool of poolsOf(context, subject)) await pool.setAsideBeforeConnecting(subject);
}

/** For a connected satellite. A healthy pool whose disks are known costs no request. */
export async function reconcileDisks(context: Context, target: ConnectedSatellite & Subject): Promise<DiskReport> {
  const { name } = target.satellite.metadata;
  const pools = poolsOf(context, target);
  for (const pool of pools) await pool.reconcile(target);

  const refills = pools.flatMap(({ refill }) => refill ?? []);
  const request = replaceRequestFor(context.caches.cluster(), name);
  if (request === "invalid") {
    const message = `the LinstorCluster's annotation ${REPLACE_PREFIX}/${name} cannot be read; \`zea node replace-disk\` writes it`;
    refills.push({ pool: "", reason: "ReplacementBlocked", message });
  }
  const problems = pools.flatMap(({ wanted, disks }) => {
    const failure = describeFailure(disks);
    const remedy = `replace it, and run \`zea node replace-disk ${name} --pool ${wanted.name}\``;
    return failure ? [unmet("DiskFailed", `pool ${wanted.name}: ${failure}; ${remedy}`)] : [];
  });
  for (const { pool, reason, message } of refills.filter(({ reason }) => reason !== "Refilling"))
    problems.push({ status: "False", reason, message: pool ? `pool ${pool}: ${message}` : message });
  // No fault, since the request may have outlasted its pool.
  if (typeof request === "object" && !pools.some(({ wanted }) => sameName(wanted.name, request.pool)))
    refills.push({ pool: request.pool, reason: "ReplacementBlocked", message: "the node has no such pool" });
  const disks = pools.flatMap((pool) => pool.disks);
  const delays = pools.flatMap(({ afterMs }) => afterMs ?? []);
  return {
    fields: { disks: disks.length > 0 ? disks : undefined, refills: refills.length > 0 ? refills : undefined },
    problems,
    afterMs: delays.length > 0 ? Math.min(...delays, context.options.resyncMs) : undefined,
  };
}

class PoolCare {
  readonly wanted: WantedPool;
  disks: PoolDisk[];
  refill: Refill | undefined;
  afterMs: number | undefined;
  readonly #context: Context;
  readonly #node: string;
  readonly #pool: LinstorPool;
  readonly #machine: string | undefined;
  readonly #isReinstalled: boolean;
  #record: PoolRecord;

  constructor(context: Context, { satellite }: Subject, wanted: WantedPool, pool: LinstorPool, record: PoolRecord) {
    this.wanted = wanted;
    this.disks = satellite.status?.disks?.filter((one) => one.pool === wanted.name) ?? [];
    this.#context = context;
    this.#node = satellite.metadata.name;
    this.#pool = pool;
    this.#record = record;
    this.#machine = context.caches.nodes.get(this.#node)?.status?.nodeInfo?.machineID || record.machine;
    this.#isReinstalled = record.machine !== undefined && record.machine !== this.#machine;
  }

  /** A machine ID can also be changed on a running node, whose replicas have to go on serving. */
  async setAsideBeforeConnecting(subject: Subject): Promise<void> {
    if (!this.#isReinstalled && !(await this.#mayBeRemade(subject))) return;
    await this.#setAside((await this.#replicas()).filter((one) => !mayBeServing(one)));
  }

  /** Whether somebody may have made the pool anew while its node was away. Only here would an empty replica be UpToDate. */
  async #mayBeRemade(subject: Subject): Promise<boolean> {
    const { linstor, log, signal } = this.#context;
    const known = linstor.node(this.#node)?.node;
    if (!/^(LVM_THIN|ZFS)/.test(this.wanted.provider) || !known) return false;
    if (this.#record.stage === "broken" && !isOnline(known)) return true;
    // LINSTOR cannot reach the satellite before it is told the pod's new address.
    const { pod } = subject;
    const usage = usageResult(this.#context).current;
    if (!pod || !isReady(pod) || hasAddressOf(known, pod) || (usage && !usage.nodes.has(this.#node))) return false;
    try {
      const { state, volumes } = await inspectBackend(siteOf(this.#context, { ...subject, pod }).run, this.wanted);
      return state === "whole" && !volumes.some(({ name }) => resourceOf(name));
    } catch (error) {
      signal.throwIfAborted();
      log.warn({ node: this.#node, pool: this.wanted.name, error: messageOf(error) }, "cannot look into a pool");
      return false;
    }
  }

  async reconcile(target: ConnectedSatellite): Promise<void> {
    const { linstor, caches, log, signal } = this.#context;
    const { name, provider } = this.wanted;
    const asked = replaceRequestFor(caches.cluster(), this.#node);
    const isNew = typeof asked === "object" && !this.#record.done?.includes(digestOfRequest(asked));
    const request = isNew && sameName(asked.pool, name) ? asked : undefined;
    const { total_capacity: total } = this.#pool;
    const isSuspect =
      total === 0 ||
      (!isThin(this.#pool) && (total === undefined || linstor.gauge.failedDisks.has(this.#node))) ||
      usageResult(this.#context).current?.nodes.get(this.#node)?.failedPools.includes(name.toLowerCase()) ||
      this.disks.some(({ state }) => state);
    const isTroubled = request || isSuspect || this.#isReinstalled || this.#record.stage;
    const { availableCapacityBytes: bytes } = reportedCapacity(linstor.node(this.#node)?.pools ?? [], undefined);
    const isUnknown = this.disks.length === 0 || bytes !== target.satellite.status?.availableCapacityBytes;
    try {
      if (isTroubled || (isUnknown && !provider.startsWith("FILE"))) {
        const backend = await inspectBackend(siteOf(this.#context, target).run, this.wanted);
        const replicas = isTroubled ? await this.#replicas() : [];
        await this.#nameDisks(target, backend, replicas);
        if (isTroubled) return await this.#mend(target, backend, replicas, request);
      }
      await this.#store({ machine: this.#machine });
    } catch (error) {
      signal.throwIfAborted();
      log.debug({ node: this.#node, pool: name, error: messageOf(error) }, "cannot look after a pool's disks");
      if (request || this.#isReinstalled) this.#say("ReplacementBlocked", messageOf(error));
      else if (isTroubled) this.afterMs = BROKEN_MS;
    }
  }

  async #nameDisks(target: ConnectedSatellite, { state, members }: Backend, replicas: PoolReplica[]): Promise<void> {
    const now = identify(members, members.length > 0 ? await listDisks(siteOf(this.#context, target).run) : []);
    const isFailing = state === "whole" && replicas.some(({ skipped, aside }) => skipped && !aside);
    const missing = state === "whole" ? [] : missingFrom(now, this.disks);
    this.disks = [
      ...now.map((disk): PoolDisk => ({ pool: this.wanted.name, ...disk, ...(isFailing && { state: "IOErrors" }) })),
      ...missing.map((disk): PoolDisk => ({ ...disk, state: "Missing" })),
    ];
  }

  async #mend(
    target: ConnectedSatellite,
    backend: Backend,
    before: PoolReplica[],
    request?: ReplaceRequest,
  ): Promise<void> {
    let replicas = before;
    if (backend.state !== "whole" && this.#record.stage !== "broken") {
      // On record first, so that two nodes whose pools fail together do not each take the other for a source.
      await this.#store({ stage: "broken" });
      replicas = await this.#replicas();
    }
    if (await this.#setAside(lostIn(backend, replicas, request?.acceptLoss))) replicas = await this.#replicas();
    if (backend.state !== "whole") return this.#replace(target, backend, replicas, request);
    if (request || this.#isReinstalled || this.#record.stage === "broken")
      return this.#reopen(backend, replicas, request);

    const open = replicas.filter(isRefilling);
    const waiting = open.flatMap((one) => (hasSource(one) ? [] : [one.volume.name]));
    if (open.length === 0) await this.#store({ stage: undefined });
    else if (!this.#record.stage) return;
    else if (waiting.length < open.length)
      this.#say("Refilling", `${counted(open.length, "replica")} to refill`, open.length);
    else {
      const why = `no replica of ${some(waiting)} is known to have the data`;
      this.#say("RefillWaiting", `${why}, so the one here stays empty and unused`, open.length);
    }
  }

  /** The pool is whole again. A replica that still has its data needs no source, and may be the only one. */
  async #reopen(backend: Backend, replicas: PoolReplica[], request?: ReplaceRequest): Promise<void> {
    const { linstor, signal } = this.#context;
    this.#say("Refilling", "it is whole again");
    this.afterMs = BUSY_MS;
    const isKept = (one: PoolReplica): boolean => (one.aside || (one.skipped && !!request)) && isIntact(backend, one);
    await this.#change(replicas.filter(isKept), { delete_props: Object.keys(SET_ASIDE) });
    // A satellite brings up no replica while one of its pools is missing, and does not try again by itself.
    if (this.#record.stage === "broken") await linstor.client.reconnectNode(this.#node, { signal });
    const done = request ? [digestOfRequest(request), ...(this.#record.done ?? []).slice(0, 9)] : this.#record.done;
    await this.#store({ machine: this.#machine, stage: "refilling", survivors: undefined, done });
  }

  /** Unasked, only a reinstalled node's pool is made anew, and only where a new node's would be. */
  async #replace(
    target: ConnectedSatellite,
    backend: Backend,
    replicas: PoolReplica[],
    request?: ReplaceRequest,
  ): Promise<void> {
    const { wanted } = this;
    this.afterMs = BROKEN_MS;
    const canMake = wanted.selector || wanted.devices.length > 0;
    if (!request && !(this.#isReinstalled && backend.state === "gone" && canMake)) return;
    const former = request
      ? undefined
      : [...readRecords(this.#pool.props).keys(), ...this.disks.map(({ name }) => name)];
    const wish = { devices: request?.devices, survivors: this.#record.survivors, former };
    const [site, found] = [siteOf(this.#context, target), { backend, replicas }];
    const plan = await planReplacement(site, this.#context.linstor.client, wanted, found, wish);
    if (typeof plan === "string") return this.#say("ReplacementBlocked", plan);
    const unaccepted = plan.atStake.filter((name) => !request?.acceptLoss?.includes(name));
    if (unaccepted.length > 0) {
      const remedy = `bring one back, or give them up with \`zea node replace-disk ${this.#node} --pool ${wanted.name}\``;
      return this.#say("ReplacementBlocked", `no good copy of ${some(unaccepted)} is known elsewhere; ${remedy}`);
    }
    if (plan.method === "recreate") await this.#store({ survivors: plan.keep.map(({ name }) => name) });
    await applyReplacement(this.#context, target, wanted, found, plan);
    this.#say("Refilling", "its new disks are formatted");
    this.afterMs = BUSY_MS;
  }

  #say(reason: ReasonCode, message: string, remaining?: number): void {
    this.refill = { pool: this.wanted.name, reason, message, remaining };
    this.afterMs = WAITING_MS;
  }

  #replicas(): Promise<PoolReplica[]> {
    const { linstor, signal } = this.#context;
    return readReplicas(linstor.client, this.#node, this.wanted.name, { signal });
  }

  /** Says whether there was any that was not aside yet. */
  async #setAside(replicas: PoolReplica[]): Promise<boolean> {
    const open = replicas.filter(({ volume, aside }) => volume.replicated && !aside);
    if (open.length > 0) await this.#store({ stage: "broken" });
    await this.#change(open, { override_props: SET_ASIDE });
    return open.length > 0;
  }

  /** LINSTOR stores a change and then reports any satellite's trouble with it. The next look shows what has held. */
  async #change(replicas: PoolReplica[], change: PropertyChange): Promise<void> {
    const { linstor, log, signal } = this.#context;
    for (const { name } of replicas.map(({ volume }) => volume)) {
      const outcome = await linstor.client
        .modifyResource(name, this.#node, change, { signal })
        .catch((error: unknown) => {
          if (error instanceof LinstorError && error.failure === "refused") return error.message;
          throw error;
        });
      const warning = typeof outcome === "string" ? outcome : undefined;
      log.info({ node: this.#node, volume: name, change, warning }, "changed a replica of a failed pool");
    }
  }

  async #store(change: Partial<PoolRecord>): Promise<void> {
    const { linstor, signal } = this.#context;
    const record = { ...this.#record, ...change };
    const override_props = writePoolRecord(record);
    if (isDeepStrictEqual(override_props, writePoolRecord(this.#record))) return;
    // For a pool without its backend, LINSTOR stores the change and answers with an error.
    const failure = await linstor.client
      .modifyPool(this.#node, this.wanted.name, { override_props }, { signal })
      .catch(messageOf);
    const now = (await linstor.reread(this.#node))?.pools.find((one) =>
      sameName(one.storage_pool_name, this.wanted.name),
    );
    if (!Object.entries(override_props).every(([key, value]) => now?.props[key] === value))
      throw new Error(typeof failure === "string" ? failure : "LINSTOR does not show the pool as it was written");
    this.#record = record;
  }
}
