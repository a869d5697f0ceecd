/** Binds a move's claim to the copy, or to the old volume again. */
import { deviceClassOf } from "../../../api/storage-report.ts";
import { hasStatus } from "../../../kube/errors.ts";
import type { Next } from "../../../kube/queue.ts";
import { kinds } from "../../../kube/resources.ts";
import { diagnosis } from "../../../reasons/catalogue.ts";
import { messageOf } from "../../../runtime/errors.ts";
import type { Context } from "../../controller/context.ts";
import { ANNOTATION } from "../../controller/keys.ts";
import { say } from "./claim.ts";
import { keepBoth } from "./finish.ts";
import { type Move, updateRecord } from "./record.ts";
import { placeOf, replacePersistentVolume } from "./switch.ts";

/** The watches of claims and PersistentVolumes usually come sooner. */
const SOON: Next = { afterMs: 200 };

/** The step of the phases `Switching` and `Returning`. */
export async function rebind(context: Context, move: Move, signal: AbortSignal): Promise<Next> {
  const { copy, record, source } = move;
  const { from, sourceId, sourceClass, saved, round } = record;
  const { name, nodeName: to } = copy.spec;
  const isReturn = record.phase === "Returning";
  const old = { node: from, handle: sourceId, deviceClass: source ? deviceClassOf(source) : sourceClass };
  const [leaves, place] = isReturn ? [copy.metadata.uid, old] : [sourceId, placeOf(copy)];

  const switched = await replacePersistentVolume(context, { name, leaves, place, saved }, signal).catch(
    async (error: unknown) => {
      const detail = `its PersistentVolume cannot be replaced: ${messageOf(error)}`;
      if (!hasStatus(error, 409))
        await say(context, record.claim, diagnosis("MoveStalled", { from, to, detail }), undefined);
      throw error;
    },
  );
  if (switched.is === "unsaved") return updateRecord(context, move, { saved: switched.saved }, signal);
  if (switched.is === "foreign")
    return keepBoth(context, move, "its PersistentVolume was deleted or replaced during the switch", signal);
  await say(context, record.claim, diagnosis("SwitchingVolume", { to: place.node }), signal);
  if (switched.pv.status?.phase === "Pending" || !(await isBoundOn(context, move, place.node, signal))) return SOON;
  const next = isReturn
    ? ({ phase: "Copying", round: round + 1 } as const)
    : ({ phase: record.awaitsPods ? "Scheduling" : "Proving" } as const);
  return updateRecord(context, move, { ...next, saved: undefined }, signal);
}

/** A claim that is gone is not waited for. */
async function isBoundOn({ client, claims }: Context, move: Move, node: string, signal: AbortSignal): Promise<boolean> {
  const { namespace, name, uid } = move.record.claim;
  const claim = await client.get(kinds.PersistentVolumeClaim, { namespace, name }, { signal });
  if (claim?.metadata.uid !== uid) return true;
  // The write also makes Kubernetes look at a lost claim now, and not at its next round.
  const metadata = { uid, annotations: { [ANNOTATION.selectedNode]: node } };
  if (claim.metadata.annotations?.[ANNOTATION.selectedNode] !== node)
    claims.note(
      await client.patch(kinds.PersistentVolumeClaim, { namespace, name }, "merge", { metadata }, { signal }),
    );
  return claim.status?.phase === "Bound";
}
