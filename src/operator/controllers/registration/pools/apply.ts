import { backendExists } from "../../../../cluster/disks/devices.ts";
import { unmet } from "../../../../decide/findings.ts";
import { reroutes } from "../../../../decide/nodes/networks.ts";
import { recordsOfNewPool, writeRecords } from "../../../../decide/pools/growth.ts";
import {
  type Device,
  describeBackend,
  hasCapacity,
  identityProperties,
  type PoolStep,
  type WantedPool,
} from "../../../../decide/pools/pools.ts";
import { recorded } from "../../../../decide/properties.ts";
import type { ConditionResult } from "../../../../kube/model/conditions.ts";
import { isThin, type LinstorPool } from "../../../../linstor/model/objects.ts";
import type { PropertyChange } from "../../../../linstor/model/requests.ts";
import { describeReturnCodes } from "../../../../linstor/model/return-codes.ts";
import { messageOf } from "../../../../runtime/errors.ts";
import type { Context } from "../../../manager/context.ts";
import { writeProperties } from "../../../manager/linstor/properties.ts";
import { restartLeases } from "../../restart-leases/leases.ts";
import { growPool } from "./growth.ts";
import { planNewPool, planPoolProperties } from "./plan.ts";
import { type Choice, chooseForGrowth, type Site } from "./selector.ts";
import { type ConnectedSatellite, FORMAT_TIMEOUT_MS, formatRequest, isUnchanged, siteOf, stillHolds } from "./site.ts";

/** `wrote` is also true after a write that failed, since that may have taken effect. A `problem` with status True is only a note. */
export type PoolResult = { wrote: boolean; problem?: ConditionResult | undefined };

/** Carries out one step. It never throws, so that one pool does not hold up the others. */
export async function runPoolStep(context: Context, target: ConnectedSatellite, step: PoolStep): Promise<PoolResult> {
  const work = new PoolWork(context, target);
  const name = step.act === "unregister" ? step.pool.storage_pool_name : step.wanted.name;
  let problem: ConditionResult | undefined;
  try {
    problem = await work.run(step);
  } catch (error) {
    problem = unmet("Error", messageOf(error));
  }
  return { wrote: work.wrote, problem: problem && { ...problem, message: `pool ${name}: ${problem.message}` } };
}

class PoolWork {
  wrote = false;
  readonly #context: Context;
  readonly #target: ConnectedSatellite;
  readonly #node: string;
  readonly #site: Site;

  constructor(context: Context, target: ConnectedSatellite) {
    this.#context = context;
    this.#target = target;
    this.#node = target.satellite.metadata.name;
    this.#site = siteOf(context, target);
  }

  async run(step: PoolStep): Promise<ConditionResult | undefined> {
    switch (step.act) {
      case "refuse":
        return unmet("PoolConflict", step.why);
      case "register":
        return this.#register(step.wanted);
      case "maintain":
        return this.#maintain(step.wanted, step.pool);
      case "unregister":
        return this.#unregister(step.pool.storage_pool_name);
    }
  }

  #writer(): Context["linstor"]["client"] {
    this.wrote = true;
    return this.#context.linstor.client;
  }

  async #register(wanted: WantedPool): Promise<ConditionResult | undefined> {
    const { signal, log } = this.#context;
    const { name, provider, backend, sharedSpace, externalLocking } = wanted;
    const mounted = this.#target.pod.spec?.containers[0]?.volumeMounts?.some(({ mountPath }) => mountPath === backend);
    if (provider.startsWith("FILE") && !mounted && !this.#target.podIsCurrent) {
      return unmet("RestartPending", `waiting for the satellite to restart with ${backend} mounted`);
    }
    const action = await planNewPool(this.#site, wanted);
    if (action.act === "refuse") await this.#mark(action.mark);
    if (action.act === "refuse") return unmet(action.reason, action.why);
    if (action.act === "format") return this.#format(wanted, action.devices, action.probed);

    const request = {
      storage_pool_name: name,
      provider_kind: provider,
      props: recorded(identityProperties(wanted)),
      free_space_mgr_name: sharedSpace,
      external_locking: externalLocking,
    };
    await this.#writer().createPool(this.#node, request, { signal });
    log.info({ node: this.#node, pool: name, provider, backend }, "registered a pool");
    return undefined;
  }

  async #format(wanted: WantedPool, devices: string[], probed: Device[]): Promise<ConditionResult | undefined> {
    const { signal, log, events } = this.#context;
    const { name } = wanted;
    if (!(await stillHolds(this.#context, this.#target, name)))
      return unmet("Waiting", "the satellite changed while its devices were checked");

    const message = `formatting ${devices.join(", ")} as ${describeBackend(wanted)} for pool ${name}`;
    log.info({ node: this.#node, pool: name, devices }, "formatting blank devices");
    events.record(this.#target.satellite, { type: "Normal", reason: "FormattingDevices", message }, signal);
    const request = {
      ...formatRequest(wanted, devices),
      with_storage_pool: {
        name,
        props: {
          ...recorded(identityProperties(wanted)),
          ...writeRecords(recordsOfNewPool(probed, this.#site.scan)),
        },
      },
    };
    await this.#writer().createPhysicalStorage(this.#node, request, { signal, timeoutMs: FORMAT_TIMEOUT_MS });
    return undefined;
  }

  async #maintain(wanted: WantedPool, known: LinstorPool): Promise<ConditionResult | undefined> {
    const { linstor } = this.#context;
    const name = known.storage_pool_name;
    const measure = async (): Promise<LinstorPool> =>
      (await linstor.measure(this.#node)).find(({ storage_pool_name }) => storage_pool_name === name) ?? known;
    // A thin pool has no figures until somebody asks, and 0 if it has failed. A thick one keeps its last figures.
    const isNew = isThin(known) && known.total_capacity === undefined;
    let pool = isNew ? await measure() : known;
    const failed = !hasCapacity(pool) || (!isThin(pool) && linstor.gauge.failedDisks.has(this.#node));
    const missing = failed && (await this.#missingBackend(wanted, name));
    if (missing) return missing;
    // Only now: measuring a pool that is gone takes seconds, in which LINSTOR lists no replicas.
    if (failed && isThin(pool) && !isNew) pool = await measure();
    if (hasCapacity(pool)) {
      const waiting = await this.#setProperties(wanted, pool);
      const growth = await this.#grow(wanted, pool);
      return growth?.status === "False" ? growth : (waiting ?? growth);
    }
    if (!isThin(pool) || pool.total_capacity === undefined) await this.#rescan(name);
    const report = pool.reports.length > 0 ? `: ${describeReturnCodes(pool.reports)}` : "";
    return unmet("NoCapacity", `LINSTOR reports no capacity for its ${describeBackend(wanted)}${report}`);
  }

  /** A backend that is gone may have held replicas, so an empty one is never made in its place. */
  async #missingBackend(wanted: WantedPool, name: string): Promise<ConditionResult | undefined> {
    if (await backendExists(this.#site.run, wanted)) return undefined;
    const remedy = `restore it, or put in a blank disk and run \`zea node replace-disk ${this.#node} --pool ${name}\``;
    return unmet("BackendMissing", `it is registered, but its ${describeBackend(wanted)} is gone; ${remedy}`);
  }

  #modify(name: string, change: PropertyChange): Promise<unknown> {
    return this.#writer().modifyPool(this.#node, name, change, { signal: this.#context.signal });
  }

  async #setProperties(wanted: WantedPool, pool: LinstorPool): Promise<ConditionResult | undefined> {
    const interfaces = this.#context.linstor.node(this.#node)?.node.net_interfaces ?? [];
    const { difference, problem } = planPoolProperties(this.#target.satellite, wanted, pool, interfaces);
    if (reroutes(difference)) await restartLeases(this.#context).announceRerouting([this.#node]);
    if (difference) await writeProperties(difference, (change) => this.#modify(pool.storage_pool_name, change));
    return problem;
  }

  async #grow(wanted: WantedPool, pool: LinstorPool): Promise<ConditionResult | undefined> {
    const { log, events, signal } = this.#context;
    const announce = (devices: string[]): void => {
      const message = `adding ${devices.join(", ")} to ${describeBackend(wanted)} of pool ${wanted.name}`;
      log.info({ node: this.#node, pool: wanted.name, devices }, "adding blank devices to a pool");
      events.record(this.#target.satellite, { type: "Normal", reason: "AddingDevices", message }, signal);
    };
    const modify = (change: PropertyChange): Promise<unknown> => this.#modify(pool.storage_pool_name, change);
    const target = { ...this.#site, modify, unchanged: () => isUnchanged(this.#context, this.#target), announce };
    const { devices, refusal, mark } = await chooseForGrowth(this.#site, wanted, pool.props);
    const result = await growPool(target, { ...wanted, devices }, pool.props);
    if (result?.status !== "False") await this.#mark(mark);
    return refusal ? unmet("DeviceUnchecked", refusal) : result;
  }

  async #mark(override_props: Choice["mark"]): Promise<void> {
    if (override_props)
      await this.#writer().modifyNode(this.#node, { override_props }, { signal: this.#context.signal });
  }

  /** A satellite looks at a thick backend, or a thin one that it has not taken up, only when a property changes. */
  async #rescan(name: string): Promise<void> {
    const override_props = { "Aux/piraeus.io/rescanned-at": this.#context.clock.date().toISOString() };
    await this.#modify(name, { override_props });
  }

  async #unregister(name: string): Promise<ConditionResult | undefined> {
    const { signal, log } = this.#context;
    try {
      await this.#writer().deletePool(this.#node, name, { signal });
    } catch (error) {
      const remedy = "move or delete its volumes, or configure it again";
      return unmet("PoolInUse", `it is no longer configured, but cannot be removed (${messageOf(error)}); ${remedy}`);
    }
    log.info({ node: this.#node, pool: name }, "unregistered a pool; its backend stays");
    return undefined;
  }
}
