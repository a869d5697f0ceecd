import type { LocalNames } from "../../api/local-names.ts";
import type { KubeClient } from "../../kube/client.ts";
import type { EventRecorder } from "../../kube/events.ts";
import type { Informer } from "../../kube/informer.ts";
import type { PersistentVolume, PersistentVolumeClaim, StorageClass } from "../../kube/model/types.generated.ts";
import type { Clock } from "../../runtime/clock.ts";
import type { Logger } from "../../runtime/log.ts";
import type { Metrics } from "./metrics.ts";
import type { Minimums } from "./sizing.ts";
import type { Volumes } from "./volumes.ts";

/** What the reconcilers of one term share. */
export type Context = {
  /** Guarded by the lease. */
  client: KubeClient;
  names: LocalNames;
  volumes: Volumes;
  /** Those that want a volume are indexed by the name that it would get. */
  claims: Informer<PersistentVolumeClaim>;
  /** This driver's are indexed by handle. */
  pvs: Informer<PersistentVolume>;
  storageClasses: Informer<StorageClass>;
  minimums: Minimums;
  events: EventRecorder;
  metrics: Metrics;
  log: Logger;
  clock: Clock;
};
