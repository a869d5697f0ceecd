import type { KubeClient } from "../../kube/client.ts";
import type { Named } from "../../kube/model/object.ts";
import type { ContainerStateTerminated, Pod } from "../../kube/model/types.generated.ts";
import { kinds, pathOf } from "../../kube/resources.ts";
import { APP_NAME, LABEL, MANAGED_BY } from "../../render/names.ts";
import { eachAtOnce } from "../../runtime/at-once.ts";
import { Failure } from "./trial/wait.ts";

const AT_ONCE = 8;
const CANNOT_START = /ImagePullBackOff|ErrImageNeverPull|InvalidImageName|CreateContainer|RunContainerError/;

/** The namespace may be shared with others. */
export function isOurs({ metadata }: Named): boolean {
  return [APP_NAME, MANAGED_BY, "zea"].includes(metadata.labels?.[LABEL.name] ?? "");
}

/** Works on a few at a time. Even if one fails, it returns only once those begun have ended, with their clean-up. */
export function fewAtOnce<T>(items: readonly T[], work: (item: T) => Promise<void>): Promise<void> {
  return eachAtOnce(items, { width: AT_ONCE, afterFailure: "stop" }, work);
}

/** How a pod's only container has ended. Undefined until then. Throws, with `prefix` in front, if it will never run. */
export function endOf({ status }: Pod, prefix = ""): ContainerStateTerminated | undefined {
  const { waiting, terminated } = status?.containerStatuses?.[0]?.state ?? {};
  if (terminated?.reason === "StartError") throw new Failure(prefix + terminated.message);
  if (terminated) return terminated;
  if (status?.phase === "Failed") throw new Failure(prefix + (status.message ?? "the pod failed"));
  if (CANNOT_START.test(waiting?.reason ?? "")) throw new Failure(`${prefix}${waiting?.reason}: ${waiting?.message}`);
  return undefined;
}

export async function readLog(
  client: KubeClient,
  { metadata: { name, namespace } }: Named,
  query: Record<string, string | number | boolean>,
  signal: AbortSignal,
): Promise<string> {
  const path = pathOf(kinds.Pod, { name, namespace, subresource: "log" });
  return (await client.send({ method: "GET", path, query, signal, noRetry: true, timeoutMs: 15_000 })).text;
}
