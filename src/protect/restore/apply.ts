/** Makes the claims of a restore, with the user's own rights, and says how far each is. */
import { isDeepStrictEqual } from "node:util";
import { isFinished, type VolumeRestore } from "../../api/volume-backups.ts";
import { RESTORES } from "../../cluster/kinds.ts";
import type { KubeClient } from "../../kube/client.ts";
import { hasStatus } from "../../kube/errors.ts";
import { conditionOf } from "../../kube/model/conditions.ts";
import { compareText } from "../../kube/model/object.ts";
import type { Event, StorageClass } from "../../kube/model/types.generated.ts";
import { kinds, namespaced } from "../../kube/resources.ts";
import { eachAtOnce } from "../../runtime/at-once.ts";
import { messageOf } from "../../runtime/errors.ts";
import type { Restore } from "./plan.ts";

const EVENTS = namespaced<Event>("v1", "Event");

/** A team's role need not cover what is read only to give a better message. */
const unlessForbidden = <T>(call: Promise<T>): Promise<T | "forbidden"> =>
  call.catch((error: unknown) => {
    if (hasStatus(error, 403)) return "forbidden";
    throw error;
  });

/** Undefined if the user may not list them. */
export async function readClasses(client: KubeClient): Promise<Map<string, StorageClass> | undefined> {
  const listed = await unlessForbidden(client.list(kinds.StorageClass));
  return listed === "forbidden" ? undefined : new Map(listed.map((one) => [one.metadata.name, one]));
}

/** Whether two classes make the same volumes. The old one may be gone, and then only a clone can work. */
export function isAlike(classes: Map<string, StorageClass> | undefined, original: string, wanted: string): boolean {
  const [a, b] = [classes?.get(original), classes?.get(wanted)];
  return Boolean(
    b && (!a || (a.provisioner === b.provisioner && isDeepStrictEqual(a.parameters ?? {}, b.parameters ?? {}))),
  );
}

/** Throws if a claim would be refused, or could never be filled. It changes nothing. */
export async function checkRestores(
  client: KubeClient,
  restores: readonly Restore[],
  classes: Map<string, StorageClass> | undefined,
): Promise<void> {
  await eachAtOnce(
    restores.filter(({ exists }) => !exists),
    { width: 8, afterFailure: "stop" },
    async ({ claim, order }) => {
      const name = claim.spec?.storageClassName ?? "";
      if (classes && !classes.has(name)) throw new Error(`there is no StorageClass ${name}; give another with --class`);
      const node = order?.spec.into?.nodeName;
      if (node && !(await unlessForbidden(client.get(kinds.Node, { name: node }))))
        throw new Error(`there is no node ${node}; \`kubectl get nodes\` lists them`);
      await client.create(claim, { dryRun: true });
      if (!order) return;
      await client.create(order, { dryRun: true }).catch((error: unknown) => {
        if (!hasStatus(error, 409)) throw error;
      });
    },
  );
}

/** One that has ended gives way, so that running the command again tries again. */
async function placeOrder(client: KubeClient, order: VolumeRestore, claimExists: boolean): Promise<void> {
  const { name, namespace } = order.metadata;
  const earlier = await client.get(RESTORES, { name, namespace });
  if (earlier && claimExists && !isFinished(earlier) && earlier.spec.into?.nodeName === order.spec.into?.nodeName)
    return;
  if (earlier) await client.delete(RESTORES, { name, namespace }, { uid: earlier.metadata.uid });
  await client.create(order, { manager: "zea" });
}

/** It only ever creates, so a claim that has appeared since the plan makes it fail. */
export async function createClaims(
  client: KubeClient,
  restores: readonly Restore[],
  onMade: (one: Restore) => void,
): Promise<void> {
  for (const restore of restores) {
    if (restore.order) await placeOrder(client, restore.order, restore.exists);
    if (restore.exists) continue;
    await client.create(restore.claim, { manager: "zea" }).catch((error: unknown) => {
      throw new Error(`claim ${restore.claim.metadata.name} was not made: ${messageOf(error)}`, { cause: error });
    });
    onMade(restore);
  }
}

export type Outcome = {
  state: "Bound" | "WaitingForPod" | "Deleted" | "Failed" | "Pending";
  message?: string | undefined;
  doneBytes?: number | undefined;
  totalBytes?: number | undefined;
};

export async function outcomeOf(client: KubeClient, { claim: { metadata }, order }: Restore): Promise<Outcome> {
  const { name, namespace } = metadata;
  const claim = await client.get(kinds.PersistentVolumeClaim, { name, namespace });
  if (!claim || claim.metadata.deletionTimestamp) return { state: "Deleted" };
  if (order) {
    const stored = await client.get(RESTORES, { name: order.metadata.name, namespace: order.metadata.namespace });
    if (!stored) return { state: "Failed", message: "its VolumeRestore was deleted." };
    const { phase, doneBytes, totalBytes } = stored.status ?? {};
    const { reason, message } = conditionOf(stored, "Ready", "False") ?? {};
    if (reason === "RestoreAwaitsPod") return { state: "WaitingForPod" };
    const state = phase === "Complete" ? "Bound" : phase === "Failed" ? phase : "Pending";
    return { state, message: reason === "MoverRunning" ? undefined : message, doneBytes, totalBytes };
  }
  if (claim.status?.phase === "Bound") return { state: "Bound" };
  const listed = await unlessForbidden(
    client.list(EVENTS, { namespace, fieldSelector: `involvedObject.uid=${claim.metadata.uid}` }),
  );
  const events = listed === "forbidden" ? [] : listed;
  const timeOf = (one: Event): string => one.lastTimestamp ?? one.eventTime ?? "";
  const warning = events.filter(({ type }) => type === "Warning").sort((a, b) => compareText(timeOf(b), timeOf(a)))[0];
  if (warning || claim.metadata.annotations?.["volume.kubernetes.io/selected-node"])
    return { state: "Pending", message: warning?.message };
  if (events.some(({ reason }) => reason === "WaitForFirstConsumer")) return { state: "WaitingForPod" };
  return { state: "Pending" };
}
