/** What the long-running programs share: finding the API server, and stopping on a signal. */

import { setMaxListeners } from "node:events";
import type { KubeAccess } from "../kube/access.ts";
import { messageOf } from "../runtime/errors.ts";
import type { Logger } from "../runtime/log.ts";
import { accessOf } from "./connection-flags.ts";

/** Less than the 10 s that Piraeus's manifests give a pod to stop. */
const STOP_TIMEOUT_MS = 8_000;

/** As the commands in a terminal do, with the two flags that these programs have. */
export function findCluster(kubeconfig = "", context = ""): Promise<{ access: KubeAccess; inCluster: boolean }> {
  return accessOf({ kubeconfig, context }, process.env);
}

/** Runs `work` until SIGTERM or SIGINT, and ends the process: with 0 if it stopped cleanly. */
export async function runService(
  log: Logger,
  work: (signal: AbortSignal) => Promise<void>,
  stopTimeoutMs = STOP_TIMEOUT_MS,
): Promise<never> {
  const stop = new AbortController();
  setMaxListeners(0, stop.signal);
  for (const name of ["SIGTERM", "SIGINT"] as const) {
    process.once(name, () => {
      log.info({ signal: name }, "stopping");
      stop.abort(new Error("the process is stopping"));
      setTimeout(() => {
        log.error("did not stop in time");
        process.exit(1);
      }, stopTimeoutMs);
    });
  }
  try {
    await work(stop.signal);
    process.exit(0);
  } catch (error) {
    log.error(messageOf(error));
    process.exit(1);
  }
}
