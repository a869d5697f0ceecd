/** What the long-running programs share: finding the API server, and stopping on a signal. */

import { setMaxListeners } from "node:events";
import { existsSync } from "node:fs";
import { homedir } from "node:os";
import { delimiter, join } from "node:path";
import { inClusterAccess, type KubeAccess } from "../kube/access.ts";
import { kubeconfigAccess } from "../kube/kubeconfig.ts";
import { messageOf } from "../runtime/errors.ts";
import type { Logger } from "../runtime/log.ts";

/** Less than the 10 s that Piraeus's manifests give a pod to stop. */
const STOP_TIMEOUT_MS = 8_000;

/** In the order that Kubernetes controllers use: the flag, KUBECONFIG, the pod's account, the home directory. */
export async function findCluster(
  kubeconfig: string | undefined,
  context?: string,
): Promise<{ access: KubeAccess; inCluster: boolean }> {
  const { KUBECONFIG, KUBERNETES_SERVICE_HOST: host, KUBERNETES_SERVICE_PORT: port } = process.env;
  const listed = KUBECONFIG?.split(delimiter).filter(Boolean) ?? [];
  const named = kubeconfig ?? listed.find((file) => existsSync(file)) ?? listed[0];
  if (!named && host && port) return { access: await inClusterAccess(host, port), inCluster: true };
  const file = named ?? join(homedir(), ".kube", "config");
  if (!named && !existsSync(file)) throw new Error("found no cluster; run in a pod, or give --kubeconfig FILE");
  return { access: await kubeconfigAccess(file, context), inCluster: Boolean(host) };
}

/** Runs `work` until SIGTERM or SIGINT, and ends the process: with 0 if it stopped cleanly. */
export async function runService(log: Logger, work: (signal: AbortSignal) => Promise<void>): Promise<never> {
  const stop = new AbortController();
  setMaxListeners(0, stop.signal);
  for (const name of ["SIGTERM", "SIGINT"] as const) {
    process.once(name, () => {
      log.info({ signal: name }, "stopping");
      stop.abort(new Error("the process is stopping"));
      setTimeout(() => {
        log.error("did not stop in time");
        process.exit(1);
      }, STOP_TIMEOUT_MS);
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
