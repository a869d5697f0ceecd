import { unmet } from "../../../../decide/findings.ts";
import { reroutes } from "../../../../decide/nodes/networks.ts";
import { judgeConnection } from "../../../../decide/nodes/registration.ts";
import { podAddresses } from "../../../../decide/pods.ts";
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
import type { Pod } from "../../../../kube/model/types.generated.ts";
import type { Stored } from "../../../../kube/resources.ts";
import { exec } from "../../../../kube/streams.ts";
import { sameAddress, sameName } from "../../../../linstor/model/address.ts";
import { isThin, type LinstorPool } from "../../../../linstor/model/objects.ts";
import type { PropertyChange } from "../../../../linstor/model/requests.ts";
import { describeReturnCodes } from "../../../../linstor/model/return-codes.ts";
import { COMPONENT } from "../../../../render/names.ts";
import { messageOf } from "../../../../runtime/errors.ts";
import type { Context, Satellite } from "../../../manager/context.ts";
import { writeProperties } from "../../../manager/linstor/properties.ts";
import { restartLeases } from "../../restart-leases/leases.ts";
import { backendExists, type Run } from "./devices.ts";
import { growPool, scanOf } from "./growth.ts";
import { planNewPool, planPoolProperties } from "./plan.ts";

/** A connected satellite. `podIsCurrent` is false while its pod waits to be replaced. */
export type ConnectedSatellite = { satellite: Satellite; pod: Stored<Pod>; podIsCurrent: boolean };

/** `wrote` is also true after a write that failed, since that may have taken effect. A `problem` with status True is only a note. */
export type PoolResult = { wrote: boolean; problem?: ConditionResult | undefined };

// `pvcreate` and `lvcreate` on large disks take their time.
const FORMAT_TIMEOUT_MS = 5 * 60_000;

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
  readonly #exec: Run;
  readonly #scan: string;

  constructor(context: Context, target: ConnectedSatellite) {
    const { client, options, signal } = context;
    const container = { name: target.pod.metadata.name, namespace: options.namespace, container: COMPONENT.satellite };
    this.#context = context;
    this.#target = target;
    this.#node = target.satellite.metadata.name;
    this.#exec = (command) => {
      const slow = ["pvcreate", "vgextend", "lvextend"].includes(command[0] ?? "") || command[1] === "add";
      return exec(client, container, command, { signal, ...(slow && { timeoutMs: FORMAT_TIMEOUT_MS }) });
    };
    this.#scan = scanOf(context.caches.nodes.get(this.#node), target.pod);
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
    const action = await planNewPool(this.#exec, wanted);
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
    const { name, provider, backend, createArguments } = wanted;
    if (!(await this.#stillHolds(name)))
      return unmet("Waiting", "the satellite changed while its devices were checked");

    const message = `formatting ${devices.join(", ")} as ${describeBackend(wanted)} for pool ${name}`;
    log.info({ node: this.#node, pool: name, devices }, "formatting blank devices");
    events.record(this.#target.satellite, { type: "Normal", reason: "FormattingDevices", message }, signal);
    const unlessEmpty = (list: string[]): string[] | undefined => (list.length > 0 ? list : undefined);
    const request = {
      provider_kind: provider,
      pool_name: backend,
      device_paths: devices,
      pv_create_arguments: unlessEmpty(createArguments.pv),
      vg_create_arguments: unlessEmpty(createArguments.vg),
      lv_create_arguments: unlessEmpty(createArguments.lv),
      zpool_create_arguments: unlessEmpty(createArguments.zpool),
      with_storage_pool: {
        name,
        props: {
          ...recorded(identityProperties(wanted)),
          ...writeRecords(recordsOfNewPool(probed, this.#scan)),
        },
      },
    };
    await this.#writer().createPhysicalStorage(this.#node, request, { signal, timeoutMs: FORMAT_TIMEOUT_MS });
    return undefined;
  }

  /** The probes ran in one pod, and LINSTOR will format on whichever machine it is connected to: they must be one. */
  async #stillHolds(pool: string): Promise<boolean> {
    const { pod } = this.#target;
    const state = await this.#context.linstor.reread(this.#node);
    const addresses = podAddresses(pod);
    return (
      state !== undefined &&
      judgeConnection(state.node, [this.#node, pod.metadata.name]).status === "True" &&
      state.node.net_interfaces.some(({ address }) => addresses.some((own) => sameAddress(own, address))) &&
      !state.pools.some(({ storage_pool_name }) => sameName(storage_pool_name, pool)) &&
      this.#unchanged()
    );
  }

  #unchanged(): boolean {
    const { caches } = this.#context;
    const { satellite, pod } = this.#target;
    const now = caches.satellites.get(this.#node)?.metadata;
    return (
      caches.pods.get(pod.metadata.name)?.metadata.uid === pod.metadata.uid &&
      now?.uid === satellite.metadata.uid &&
      now.generation === satellite.metadata.generation
    );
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
    if (await backendExists(this.#exec, wanted)) return undefined;
    const remedy = `restore it, or run \`linstor storage-pool delete ${this.#node} ${name}\` to have it made anew`;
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

  #grow(wanted: WantedPool, pool: LinstorPool): Promise<ConditionResult | undefined> {
    const { log, events, signal } = this.#context;
    const announce = (devices: string[]): void => {
      const message = `adding ${devices.join(", ")} to ${describeBackend(wanted)} of pool ${wanted.name}`;
      log.info({ node: this.#node, pool: wanted.name, devices }, "adding blank devices to a pool");
      events.record(this.#target.satellite, { type: "Normal", reason: "AddingDevices", message }, signal);
    };
    const modify = (change: PropertyChange): Promise<unknown> => this.#modify(pool.storage_pool_name, change);
    const target = { run: this.#exec, scan: this.#scan, modify, unchanged: () => this.#unchanged(), announce };
    return growPool(target, wanted, pool.props);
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
