import type { KubeClient, Scope } from "../../src/kube/client.ts";
import { Informer } from "../../src/kube/informer.ts";
import { createLogger } from "../../src/runtime/log.ts";

/** A cache that stays current for as long as the process lives, or until `signal` aborts. */
export async function follow(client: KubeClient, kind, scope: Scope = {}, signal = new AbortController().signal) {
  const informer = new Informer(client, kind, { ...scope, log: createLogger("error") });
  void informer.run(signal);
  await informer.synced;
  return informer;
}
