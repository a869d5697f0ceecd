import type { Registry } from "prom-client";
import type { KubeClient } from "../../kube/client.ts";
import type { Clock } from "../../runtime/clock.ts";
import type { BindAddress } from "../../runtime/endpoints.ts";
import type { Logger } from "../../runtime/log.ts";
import type { EvictionJudge } from "./review.ts";
import type { Endpoint } from "./webhooks.ts";

export type AdmissionOptions = Endpoint & {
  /** Not one that is guarded by leadership: every replica writes. */
  client: KubeClient;
  bindAddress: BindAddress;
  failoverPolicy: boolean;
  judgeEviction: EvictionJudge;
  /** Called once `signal` has aborted. The webhook is served until it resolves. */
  beforeClosing?: () => Promise<void>;
  log: Logger;
  registry: Registry;
  clock: Clock;
  signal: AbortSignal;
};
