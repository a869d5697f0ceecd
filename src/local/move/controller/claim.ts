/** A move's claim: what it asks for, and its condition `Moving`. */
import { MOVE_FROM, MOVE_TO, MOVING } from "../../../api/local-move.ts";
import { unlessAbsent } from "../../../kube/client.ts";
import { conditionOf } from "../../../kube/model/conditions.ts";
import { kinds } from "../../../kube/resources.ts";
import type { Diagnosis } from "../../../reasons/catalogue.ts";
import { MOVE_TROUBLES } from "../../../reasons/moves.ts";
import type { Context } from "../../controller/context.ts";
import { type Claim, isDeleting } from "../../controller/objects.ts";

type ClaimRef = { name?: string; namespace?: string; uid?: string };

export function claimOf({ claims }: Context, { name = "", namespace, uid }: ClaimRef = {}): Claim | undefined {
  const claim = claims.get(name, namespace);
  return claim?.metadata.uid === uid ? claim : undefined;
}

/** A claim that is being deleted asks for nothing. */
export function wishOf(claim: Claim | undefined): { from?: string | undefined; to?: string | undefined } {
  if (!claim || isDeleting(claim)) return {};
  const node = (key: string): string | undefined =>
    claim.metadata.annotations?.[key]?.trim().toLowerCase() || undefined;
  return { from: node(MOVE_FROM), to: node(MOVE_TO) };
}

/** Sets the claim's condition. The status `False` says that the move has ended. */
export async function say(
  context: Context,
  ref: ClaimRef,
  why: Diagnosis,
  signal: AbortSignal | undefined,
  status: "True" | "False" = "True",
): Promise<void> {
  const { client, claims, events, clock } = context;
  const claim = claimOf(context, ref);
  const { reason } = why;
  const isTrouble = MOVE_TROUBLES.includes(reason);
  const message = isTrouble || reason === "OtherVolumeStays" ? `${why.message} ${why.remedy}` : why.message;
  const before = conditionOf(claim, MOVING);
  if (!claim || (before?.reason === reason && before.message === message && before.status === status)) return;
  const lastTransitionTime = before?.status === status ? before.lastTransitionTime : clock.date().toISOString();
  const { name, namespace, uid } = claim.metadata;
  const patch = {
    metadata: { uid },
    status: { conditions: [{ type: MOVING, status, reason, message, lastTransitionTime }] },
  };
  const target = { name, namespace, subresource: "status" };
  const now = await unlessAbsent(client.patch(kinds.PersistentVolumeClaim, target, "strategic", patch, { signal }));
  if (now) claims.note(now);
  events.record(claim, { type: isTrouble ? "Warning" : "Normal", reason, message });
}
