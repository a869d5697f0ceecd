/** Makes the claims of a restore, with the user's own rights, and says how far each is. */
import type { KubeClient } from "../../kube/client.ts";
import { hasStatus } from "../../kube/errors.ts";
import { compareText } from "../../kube/model/object.ts";
import type { Event } from "../../kube/model/types.generated.ts";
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

/** Throws if a claim would be refused, or could never be filled. It changes nothing. */
export async function checkRestores(client: KubeClient, restores: readonly Restore[]): Promise<void> {
  const classOf = (name = "") => (name ? unlessForbidden(client.get(kinds.StorageClass, { name })) : undefined);
  await eachAtOnce(
    restores.filter(({ exists }) => !exists),
    { width: 8, afterFailure: "stop" },
    async ({ claim, candidate }) => {
      const name = claim.spec?.storageClassName;
      const [wanted, original] = await Promise.all([classOf(name), classOf(candidate.record?.spec.storageClassName)]);
      if (!wanted) throw new Error(`there is no StorageClass ${name}; give another with --class`);
      if (typeof wanted === "object" && typeof original === "object" && wanted.provisioner !== original.provisioner)
        throw new Error(
          `StorageClass ${name} is for ${wanted.provisioner}; a snapshot needs a class of ${original.provisioner}`,
        );
      await client.create(claim, { dryRun: true });
    },
  );
}

/** It only ever creates, so a claim that has appeared since the plan makes it fail. */
export async function createClaims(
  client: KubeClient,
  restores: readonly Restore[],
  onMade: (one: Restore) => void,
): Promise<void> {
  for (const restore of restores.filter(({ exists }) => !exists)) {
    await client.create(restore.claim, { manager: "zea" }).catch((error: unknown) => {
      throw new Error(`claim ${restore.claim.metadata.name} was not made: ${messageOf(error)}`, { cause: error });
    });
    onMade(restore);
  }
}

export type Outcome = { state: "Bound" | "WaitingForPod" | "Deleted" | "Pending"; message?: string | undefined };

export async function outcomeOf(client: KubeClient, { claim: { metadata } }: Restore): Promise<Outcome> {
  const { name, namespace } = metadata;
  const claim = await client.get(kinds.PersistentVolumeClaim, { name, namespace });
  if (!claim || claim.metadata.deletionTimestamp) return { state: "Deleted" };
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
