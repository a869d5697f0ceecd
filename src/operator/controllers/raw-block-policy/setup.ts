import { thickPools } from "../../../decide/pools/raw-block.ts";
import { applyPolicies } from "../../../kube/policies.ts";
import type { Next } from "../../../kube/queue.ts";
import { clusterScoped } from "../../../kube/resources.ts";
import {
  RAW_BLOCK_POLICY,
  type RawBlockPolicy,
  rawBlockPolicy,
  thickPoolsIn,
} from "../../../render/raw-block-policy.ts";
import { ALL, type Manager } from "../../manager/manager.ts";

const POLICIES = clusterScoped<RawBlockPolicy>("admissionregistration.k8s.io/v1", "ValidatingAdmissionPolicy");

/** Keeps the names of the thick pools in the raw block policy. A cluster that never had such a pool gets no policy. */
export function setup(manager: Manager): void {
  const { caches, client, clock, linstor, options, signal } = manager.context;
  const sources = [caches.configurations, caches.satellites];
  let done = { input: "", until: 0 };
  const reconcile = async (): Promise<Next> => {
    const wanted = sources.flatMap((cache) => cache.list().flatMap(({ spec }) => spec?.storagePools ?? []));
    const [registered, isUp] = [linstor.pools(), linstor.reach.is === "up"];
    const input = JSON.stringify([thickPools(wanted, registered), isUp]);
    if (input === done.input && clock.now() < done.until) return { afterMs: done.until - clock.now() };

    const stored = await client.get(POLICIES, { name: RAW_BLOCK_POLICY }, { signal });
    // Only LINSTOR can say that a pool is gone.
    const pools = thickPools(wanted, registered, isUp ? [] : thickPoolsIn(stored));
    if (stored || pools.length > 0) await applyPolicies(client, rawBlockPolicy(pools), signal);
    done = { input, until: clock.now() + options.resyncMs };
    return pools.length > 0 ? { afterMs: options.resyncMs } : "onChange";
  };
  const queue = manager.addController({ name: "raw-block-policy", reconcile });

  const enqueue = (): void => manager.soon(queue);
  for (const cache of sources) cache.onChange(enqueue);
  linstor.onNode(enqueue);
  linstor.onReach(enqueue);
  queue.add(ALL);
}
