import { unmet } from "../../../decide/findings.ts";
import { KubeClient } from "../../../kube/client.ts";
import type { KubeObject } from "../../../kube/model/object.ts";
import { namespaced, type Stored } from "../../../kube/resources.ts";
import { FIELD_MANAGER } from "../../../render/names.ts";
import { messageOf } from "../../../runtime/errors.ts";
import type { Context } from "../../manager/context.ts";
import type { Records } from "./records.ts";

const HOOKS = {
  drain: "pre-drain.delete.hook.machine.cluster.x-k8s.io/linstor-prepare-for-drain",
  terminate: "pre-terminate.delete.hook.machine.cluster.x-k8s.io/linstor-wait-for-complete-evacuation",
};
const RELEASES = {
  drain: { reason: "SatelliteAllowedToBeDrained", message: "storage no longer holds back the drain of its node" },
  terminate: { reason: "SatelliteAllowedToBeRemoved", message: "storage no longer holds back its removal" },
};
const VERSIONS = ["v1beta1", "v1beta2"];

type Hook = keyof typeof HOOKS;
type CachedMachine = { address: string; atMs: number; machine?: Stored<KubeObject> | undefined; failure?: string };

/**
 * The nodes' Cluster API Machines. They are polled, not watched: a management cluster grants no more than `get` and
 * `update`, and the hooks hold a deleted Machine for as long as that takes.
 */
export class Machines {
  readonly #context: Context;
  readonly #records: Records;
  readonly #client: KubeClient;
  readonly #seen = new Map<string, CachedMachine>();

  constructor(context: Context, records: Records) {
    const { options, client, signal } = context;
    this.#context = context;
    this.#records = records;
    this.#client = options.clusterApi ? new KubeClient(options.clusterApi) : client;
    if (options.clusterApi) signal.addEventListener("abort", () => this.#client.close());
  }

  /** `NAMESPACE/NAME`. The status remembers it, so that the hooks can be taken off when the Node has gone. */
  addressOf(node: string): string | undefined {
    const annotations = this.#context.caches.nodes.get(node)?.metadata.annotations ?? {};
    const [namespace, name] = ["cluster-namespace", "machine"].map((key) => annotations[`cluster.x-k8s.io/${key}`]);
    return namespace && name ? `${namespace}/${name}` : this.#records.get(node).machine;
  }

  /** If the Machine cannot be read, the last answer stands. */
  async isDeleted(node: string): Promise<boolean> {
    const seen = await this.#read(node);
    if (seen?.failure) return this.#records.get(node).removal?.cause === "MachineDeleted";
    return seen?.machine?.metadata.deletionTimestamp !== undefined;
  }

  /** Leaves the Machine with just these hooks, but adds none once it is being deleted. False if that is not done. */
  async hold(node: string, wanted: Hook[]): Promise<boolean> {
    const seen = await this.#read(node);
    if (seen?.machine) {
      try {
        seen.machine = await this.#write(seen.machine, wanted);
      } catch (error) {
        this.#context.signal.throwIfAborted();
        this.#seen.delete(node);
        return this.#report(node, `Machine ${seen.address} cannot be updated: ${messageOf(error)}`);
      }
    }
    // Where no hook is wanted and none was set, a Machine out of reach harms nothing.
    if (seen?.failure && (wanted.length > 0 || this.#records.get(node).machine))
      return this.#report(node, `Machine ${seen.address} cannot be read: ${seen.failure}`);
    const hooked = Object.values(HOOKS).some((key) => seen?.machine?.metadata.annotations?.[key] !== undefined);
    this.#records.update(node, { machine: hooked ? seen?.address : undefined, findings: { MachineHooks: undefined } });
    return true;
  }

  forget(node: string): void {
    this.#seen.delete(node);
  }

  #report(node: string, problem: string): false {
    const message = `${problem}; the operator needs get and update on it, here or through --cluster-api-kubeconfig`;
    this.#records.update(node, { findings: { MachineHooks: unmet("MachineUnreachable", message) } });
    return false;
  }

  async #write(machine: Stored<KubeObject>, wanted: Hook[]): Promise<Stored<KubeObject>> {
    const { events, options, signal } = this.#context;
    const { annotations: present = {}, deletionTimestamp } = machine.metadata;
    const has = (hook: Hook): boolean => present[HOOKS[hook]] !== undefined;
    const added = deletionTimestamp ? [] : wanted.filter((hook) => !has(hook));
    const lifted = (["drain", "terminate"] as const).filter((hook) => has(hook) && !wanted.includes(hook));
    if (added.length + lifted.length === 0) return machine;

    const annotations = { ...present };
    for (const hook of added) annotations[HOOKS[hook]] = "";
    for (const hook of lifted) delete annotations[HOOKS[hook]];
    signal.throwIfAborted();
    const changed = { ...machine, metadata: { ...machine.metadata, annotations } };
    const stored = await this.#client.replace(changed, { manager: FIELD_MANAGER, signal });
    if (deletionTimestamp && !options.clusterApi)
      for (const hook of lifted) events.record(machine, { type: "Normal", ...RELEASES[hook] }, signal);
    return stored;
  }

  async #read(node: string): Promise<CachedMachine | undefined> {
    const { clock, options, signal } = this.#context;
    const address = this.addressOf(node);
    if (!address) return undefined;
    const known = this.#seen.get(node);
    if (known?.address === address && clock.now() - known.atMs < options.resyncMs / 2) return known;

    const seen: CachedMachine = { address, atMs: clock.now() };
    const [namespace, name = ""] = address.split("/");
    try {
      for (const version of VERSIONS) {
        const resource = namespaced(`cluster.x-k8s.io/${version}`, "Machine");
        seen.machine ??= await this.#client.get(resource, { name, namespace }, { signal });
      }
    } catch (error) {
      signal.throwIfAborted();
      seen.failure = messageOf(error);
    }
    this.#seen.set(node, seen);
    return seen;
  }
}
