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

/** What the reconcilers share while this replica is the leader. */
export type Context = {
  /** Refuses writes once this replica has lost the Lease. */
  client: KubeClient;
  names: LocalNames;
  volumes: Volumes;
  /** Claims that need a volume are indexed by the name that their PersistentVolume would get. */
  claims: Informer<PersistentVolumeClaim>;
  /** This driver's PersistentVolumes are indexed by volume handle. */
  pvs: Informer<PersistentVolume>;
  storageClasses: Informer<StorageClass>;
  minimums: Minimums;
  events: EventRecorder;
  metrics: Metrics;
  log: Logger;
  clock: Clock;
};
