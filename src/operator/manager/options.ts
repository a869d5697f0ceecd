import type { KubeAccess } from "../../kube/access.ts";
import type { KubeClient } from "../../kube/client.ts";
import type { LeaseTiming } from "../../kube/leader.ts";
import type { Clock } from "../../runtime/clock.ts";
import type { BindAddress } from "../../runtime/endpoints.ts";
import type { Logger } from "../../runtime/log.ts";
import type { Metrics } from "./metrics.ts";

export type OperatorOptions = {
  access: KubeAccess;
  /** Outside a cluster no Service name resolves, so LINSTOR is reached through a port-forward. */
  inCluster: boolean;
  namespace: string;
  /** Names this process in the Lease and in events. */
  identity: string;
  /** Undefined when there is no election. */
  lease: LeaseTiming | undefined;
  pullSecret: string | undefined;
  /** Zea's own, for the components that run from it. */
  image: string | undefined;
  imageConfigMap: string;
  /** Holds the `RELATED_IMAGE_*` variables. */
  relatedImages: Record<string, string | undefined>;
  /** How often all of LINSTOR is read again. */
  resyncMs: number;
  linstor: { url: string | undefined; qps: number; timeoutMs: number; nodePollMs: number };
  /** Where Cluster API's Machines are, if not in this cluster. */
  clusterApi?: KubeAccess | undefined;
  health: BindAddress | undefined;
  metrics: BindAddress | undefined;
  webhook:
    | { bindAddress: BindAddress; url: string | undefined; serviceName: string; failoverPolicy: boolean }
    | undefined;
};

/** What the process has before it becomes the leader. */
export type Dependencies = {
  options: OperatorOptions;
  client: KubeClient;
  metrics: Metrics;
  log: Logger;
  clock: Clock;
};
