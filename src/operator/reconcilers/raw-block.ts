import { thickPools } from "../../decide/raw-block.ts";
import { applyPolicies } from "../../kube/policies.ts";
import { clusterScoped } from "../../kube/resources.ts";
import { RAW_BLOCK_POLICY, type RawBlockPolicy, rawBlockPolicy, thickPoolsIn } from "../../render/raw-block-policy.ts";
import type { Context } from "../context.ts";
import { ALL, type Queues } from "../queues.ts";

const POLICIES = clusterScoped<RawBlockPolicy>("admissionregistration.k8s.io/v1", "ValidatingAdmissionPolicy");

/** Keeps the names of the thick pools in the raw block policy. A cluster that never had such a pool gets no policy. */
export function connectRawBlockPolicy(
  { caches, client, clock, linstor, options, signal }: Context,
  queues: Queues,
): void {
  const sources = [caches.configurations, caches.satellites];
  let done = { input: "", until: 0 };
  const queue = queues.create("raw-block-policy", 1, async () => {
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
  });

  const look = (): void => queues.soon(queue);
  for (const cache of sources) cache.onChange(look);
  const { onNode, onReach } = linstor;
  linstor.onNode = (name, asked) => {
    onNode(name, asked);
    look();
  };
  linstor.onReach = () => {
    onReach();
    look();
  };
  queue.add(ALL);
}
