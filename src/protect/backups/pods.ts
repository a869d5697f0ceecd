/** Reads how a mover is doing, from its pod. */
import type { Named } from "../../kube/model/object.ts";
import type { Pod } from "../../kube/model/types.generated.ts";
import { kinds, namespaced, pathOf, type Stored } from "../../kube/resources.ts";
import { readJson } from "../../runtime/model/json.ts";
import type { Context } from "../context.ts";
import { shortened } from "../mover/errors.ts";
import { type Progress, progressSchema, type Verdict, verdictSchema } from "../mover/job.ts";

type Event = Named & { involvedObject: { uid?: string }; message?: string; lastTimestamp?: string; eventTime?: string };
const EVENTS = namespaced<Event>("v1", "Event");
const LOG_TIMEOUT_MS = 10_000;

const stateOf = ({ status }: Pod) => status?.containerStatuses?.[0]?.state;

export const hasEnded = ({ status }: Pod): boolean => ["Succeeded", "Failed"].includes(status?.phase ?? "");

export function verdictOf(pod: Pod): Verdict | undefined {
  return readJson(verdictSchema, stateOf(pod)?.terminated?.message);
}

export function whyKilled(pod: Pod): string {
  const { reason, message, exitCode } = stateOf(pod)?.terminated ?? {};
  const lastLine = message?.trim().split("\n").at(-1);
  return shortened(pod.status?.message ?? [reason, `exit code ${exitCode}`, lastLine].filter(Boolean).join(", "));
}

export async function logOf(
  { client, namespace, signal }: Context,
  name: string,
  tailLines?: number,
): Promise<string[]> {
  const path = pathOf(kinds.Pod, { name, namespace, subresource: "log" });
  const limits = tailLines ? { timeoutMs: LOG_TIMEOUT_MS, noRetry: true } : {};
  return (await client.send({ method: "GET", path, query: { tailLines }, signal, ...limits })).text.trim().split("\n");
}

/** Nothing depends on it, so a kubelet that serves no logs does no harm. */
export async function progressOf(context: Context, pod: Named): Promise<Progress | undefined> {
  const lines = await logOf(context, pod.metadata.name, 1).catch(() => []);
  return readJson(progressSchema, lines.at(-1));
}

/** A team cannot look into Zea's namespace, so the cause is fetched for it. `claims` are those that have no volume yet. */
export async function whyPending(context: Context, pod: Stored<Pod> | undefined, claims: Named[]): Promise<string> {
  const { client, namespace, signal } = context;
  const waiting = pod && stateOf(pod)?.waiting?.message;
  const unscheduled = pod?.status?.conditions?.find(
    ({ type, status }) => type === "PodScheduled" && status === "False",
  );
  const timeOf = ({ lastTimestamp, eventTime }: Event): number => Date.parse(lastTimestamp ?? eventTime ?? "");
  for (const { metadata } of [...claims, ...(pod && !waiting && !unscheduled ? [pod] : [])]) {
    const fieldSelector = `type=Warning,involvedObject.uid=${metadata.uid}`;
    const events = await client.list(EVENTS, { namespace, fieldSelector }, { signal });
    const [latest] = events.sort((a, b) => timeOf(b) - timeOf(a));
    if (latest?.message) return shortened(latest.message);
  }
  return shortened(
    waiting ?? unscheduled?.message ?? (claims.length > 0 ? "its volume is being made." : "its pod is starting."),
  );
}
