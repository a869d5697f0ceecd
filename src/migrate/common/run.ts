import { hasFinished } from "../../decide/pods.ts";
import type { KubeClient } from "../../kube/client.ts";
import type { Pod } from "../../kube/model/types.generated.ts";
import { kinds, type Stored } from "../../kube/resources.ts";
import type { LinstorClient } from "../../linstor/client.ts";
import { type Clock, sleep } from "../../runtime/clock.ts";
import { messageOf } from "../../runtime/errors.ts";

/** What a migration in several steps works with. */
export type Run = {
  client: KubeClient;
  clock: Clock;
  /** For each wait, and each program that is run. */
  timeoutMs: number;
  say(text: string): void;
  doing(text: string): void;
};

/** Finds the controller anew for each use. */
export type WithLinstor = <T>(use: (linstor: LinstorClient) => Promise<T>) => Promise<T>;

const POLL_MS = 250;

/** Waits until `obstacle` returns nothing. If it throws, as while a server restarts, it is called again. */
export async function waitUntilClear(run: Run, obstacle: () => Promise<string | undefined | false>): Promise<void> {
  const deadline = run.clock.now() + run.timeoutMs;
  for (let looks = 1; ; looks++) {
    const why = await obstacle().catch(messageOf);
    if (!why) return;
    if (run.clock.now() >= deadline) throw new Error(`gave up after ${run.timeoutMs / 1000} s: ${why}`);
    run.doing(`waiting: ${why}`);
    // Most waits are for an operator's next write, and the controller is stopped during all of them.
    await sleep(run.clock, Math.min((looks * POLL_MS) / 10, POLL_MS));
  }
}

export type PodGroup = { namespace: string; labelSelector: string };
type Workload = { metadata: { namespace?: string }; spec?: { selector?: { matchLabels?: Record<string, string> } } };

export function podGroupOf({ metadata, spec }: Workload): PodGroup {
  const labels = Object.entries(spec?.selector?.matchLabels ?? {});
  return { namespace: metadata.namespace ?? "", labelSelector: labels.map((pair) => pair.join("=")).join(",") };
}

/** Those that are stopping too, since they may still write. */
export async function livePods(client: KubeClient, group: PodGroup): Promise<Stored<Pod>[]> {
  const pods = await client.list(kinds.Pod, group);
  return pods.filter((pod) => !hasFinished(pod));
}

export async function stillRunning(client: KubeClient, group: PodGroup): Promise<string | undefined> {
  const [pod] = await livePods(client, group);
  return pod && `pod ${group.namespace}/${pod.metadata.name} still runs`;
}
