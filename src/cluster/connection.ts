/** How a command reaches the cluster, and LINSTOR within it. */

import type { LinstorCluster } from "../api/cluster.ts";
import { type KubeClient, unlessAbsent } from "../kube/client.ts";
import { hasStatus } from "../kube/errors.ts";
import type { Named } from "../kube/model/object.ts";
import { kinds, type Stored } from "../kube/resources.ts";
import { LinstorClient, type LinstorClientOptions } from "../linstor/client.ts";
import { connectToLinstor } from "../linstor/identity.ts";
import {
  APP_NAME,
  DEFAULT_NAMESPACE,
  LABEL,
  LOCAL_CONTROLLER_ACCOUNT,
  MANAGED_BY,
  OPERATOR_LEASE,
} from "../render/names.ts";
import { activeCluster } from "./active-cluster.ts";
import { CLUSTERS } from "./kinds.ts";
import { Locator, lookupIn, NO_CONTROLLER, readController } from "./linstor/locator.ts";

type Place = { namespace: string; inCluster: boolean; linstorUrl?: string | undefined };

const NO_ID = "no LinstorCluster has status.linstorID, so this LINSTOR cannot be told from another cluster's";

/** What the readers need of a `Connection`. */
export type Source = {
  client: KubeClient;
  namespace: string;
  cluster(): Promise<object | undefined>;
  linstor<T>(use: (client: LinstorClient) => Promise<T>, signal?: AbortSignal): Promise<T>;
};

/** Zea's Deployments, as far as they may be seen. */
function ownDeployments(client: KubeClient, namespace?: string): Promise<Named[]> {
  const labelSelector = `${LABEL.name} in (${APP_NAME},${MANAGED_BY},zea)`;
  return client.list(kinds.Deployment, { namespace, labelSelector }).catch((error: unknown) => {
    if (hasStatus(error, 403)) return [];
    throw error;
  });
}

/** Whether this is Zea's namespace. One that a Deployment does not give away may still be the usual one, or have its Lease. */
export async function runsIn(client: KubeClient, namespace: string): Promise<boolean> {
  if (namespace === DEFAULT_NAMESPACE || (await ownDeployments(client, namespace)).length > 0) return true;
  const leases = [OPERATOR_LEASE, LOCAL_CONTROLLER_ACCOUNT].map((name) =>
    client.get(kinds.Lease, { name, namespace }).catch(() => undefined),
  );
  return (await Promise.all(leases)).some(Boolean);
}

/** Where the operator's workloads are, or failing that the operator itself, or failing that the usual place. */
export async function findNamespace(client: KubeClient): Promise<string> {
  const all = await ownDeployments(client);
  const managed = all.filter(({ metadata }) => metadata.labels?.[LABEL.managedBy] === MANAGED_BY);
  const found = [...new Set((managed.length > 0 ? managed : all).map(({ metadata }) => metadata.namespace))];
  if (found.includes(DEFAULT_NAMESPACE)) return DEFAULT_NAMESPACE;
  if (found.length > 1) throw new Error(`found installations in namespaces ${found.join(" and ")}; choose with -n`);
  return found[0] ?? DEFAULT_NAMESPACE;
}

export class Connection {
  readonly client: KubeClient;
  /** Where Zea or Piraeus runs. */
  readonly namespace: string;
  readonly #place: Place;
  #requiresIdentity = false;

  constructor(client: KubeClient, place: Place) {
    this.client = client;
    this.namespace = place.namespace;
    this.#place = place;
  }

  /** The LinstorCluster that the operator runs. Undefined also if its CRD is not installed. */
  async cluster(): Promise<Stored<LinstorCluster> | undefined> {
    return activeCluster((await unlessAbsent(this.client.list(CLUSTERS))) ?? []);
  }

  /** For a command that destroys data: from now on LINSTOR is used only if it is known to be this cluster's. */
  requireIdentity(): this {
    this.#requiresIdentity = true;
    return this;
  }

  /** Finds the controller as the operator does, anew for each use, since it may move while a command waits. */
  async linstor<T>(
    use: (client: LinstorClient) => Promise<T>,
    signal: AbortSignal = new AbortController().signal,
  ): Promise<T> {
    const client = await this.#linstorClient(signal);
    try {
      return await use(client);
    } finally {
      client.close();
    }
  }

  close(): void {
    this.client.close();
  }

  async #linstorClient(signal: AbortSignal): Promise<LinstorClient> {
    const { namespace, inCluster, linstorUrl: url } = this.#place;
    const cluster = await this.cluster();
    const id = cluster?.status?.linstorID;
    if (url && !id && this.#requiresIdentity) throw new Error(`${NO_ID}; leave out --linstor-url`);
    if (url && !cluster) return new LinstorClient({ urls: url });
    const controller = url ? NO_CONTROLLER : await readController(this.client, namespace);
    const locator = new Locator(this.client, lookupIn(cluster, controller), { namespace, inCluster, linstor: { url } });
    const target = locator.target();
    if (typeof target === "string") throw new Error(`cannot find LINSTOR in namespace ${namespace}: ${target}`);
    const options: LinstorClientOptions = {
      urls: target.urls,
      tls: target.apiTLS && (await locator.credentials(target.apiTLS, signal)),
      connect: target.tunnel ? (port) => locator.tunnel(port) : undefined,
    };
    // Only a port-forward is sure to reach this cluster's LINSTOR. Inside a pod, the Service's name resolves in the
    // pod's own cluster, which may be another.
    if (target.tunnel) return new LinstorClient(options);
    if (id) return connectToLinstor(id, options, signal);
    if (this.#requiresIdentity && !cluster?.spec?.externalController)
      throw new Error(`${NO_ID}; see whether the operator runs and is up to date`);
    return new LinstorClient(options);
  }
}
