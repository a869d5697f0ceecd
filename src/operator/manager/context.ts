import type { Applier } from "../../kube/applier.ts";
import type { KubeClient } from "../../kube/client.ts";
import type { EventRecorder } from "../../kube/events.ts";
import type { Clock } from "../../runtime/clock.ts";
import type { Logger } from "../../runtime/log.ts";
import type { Reports } from "../reports.ts";
import type { Caches } from "./caches.ts";
import type { LinstorView } from "./linstor/view.ts";
import type { Metrics } from "./metrics.ts";
import type { OperatorOptions } from "./options.ts";
import type { Settings } from "./settings.ts";

/** What the reconcilers share for one term of leadership. Nothing in it outlives the term or needs to. */
export type Context = {
  options: OperatorOptions;
  /** Refuses to write once the term is over. */
  client: KubeClient;
  caches: Caches;
  applier: Applier;
  events: EventRecorder;
  linstor: LinstorView;
  settings: Settings;
  reports: Reports;
  metrics: Metrics;
  log: Logger;
  clock: Clock;
  signal: AbortSignal;
};
