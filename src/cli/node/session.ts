import type { LinstorCluster } from "../../api/cluster.ts";
import type { LinstorSatellite } from "../../api/satellite.ts";
import type { Connection } from "../../cluster/connection.ts";
import { CLUSTERS, SATELLITES } from "../../cluster/kinds.ts";
import { CONFIRMATION_PREFIX, keyFor, REQUEST_PREFIX, type Request } from "../../decide/removal/intent.ts";
import type { KubeClient } from "../../kube/client.ts";
import type { Stored } from "../../kube/resources.ts";
import type { LinstorClient } from "../../linstor/client.ts";

export type Objects = { cluster: Stored<LinstorCluster>; satellite: Stored<LinstorSatellite> | undefined };

/** One command's access to one node. It only reads LINSTOR. The operator makes every change there. */
export class Session {
  readonly name: string;
  readonly client: KubeClient;
  readonly signal = new AbortController().signal;
  readonly #connection: Connection;

  constructor(name: string, connection: Connection) {
    this.name = name;
    this.client = connection.client;
    this.#connection = connection.requireIdentity();
  }

  async objects(): Promise<Objects> {
    const cluster = await this.#connection.cluster();
    if (!cluster) throw new Error("there is no LinstorCluster; check the kubeconfig and its context");
    return { cluster, satellite: await this.client.get(SATELLITES, { name: this.name }) };
  }

  linstor<T>(use: (client: LinstorClient) => Promise<T>): Promise<T> {
    return this.#connection.linstor(use, this.signal);
  }

  /** In one write, so that no earlier confirmation can meet a new request. */
  async ask({ metadata: { name, uid } }: Objects["cluster"], request: Request, confirmation?: string): Promise<void> {
    const annotations = {
      [keyFor(REQUEST_PREFIX, this.name)]: request,
      [keyFor(CONFIRMATION_PREFIX, this.name)]: confirmation ?? null,
    };
    await this.client.patch(CLUSTERS, { name }, "merge", { metadata: { uid, annotations } }, { manager: "zea" });
  }
}
