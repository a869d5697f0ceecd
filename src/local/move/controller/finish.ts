/** Ends a move, and removes the volume that the claim does not use. */
import type { Next } from "../../../kube/queue.ts";
import { kinds } from "../../../kube/resources.ts";
import { type Diagnosis, diagnosis } from "../../../reasons/catalogue.ts";
import { messageOf } from "../../../runtime/errors.ts";
import type { Context } from "../../controller/context.ts";
import { handleOf } from "../../controller/lookup.ts";
import { say } from "./claim.ts";
import { AT_ONCE, LATER, type Move, unlabel } from "./record.ts";

export async function removeSource(context: Context, move: Move, signal: AbortSignal): Promise<Next> {
  const { client, volumes } = context;
  const { copy, record, source } = move;
  const [{ from }, to] = [record, copy.spec.nodeName];
  if (!source) return endMove(context, move, diagnosis("Moved", { from, to }), signal);
  const user = await userOf(context, move, record.sourceId, signal);
  if (user) return keepBoth(context, move, user, signal);
  const isBeingCopied = volumes.objects
    .indexed(from)
    .some(({ spec, status }) => spec.source === source.metadata.name && !status?.volumeID && !status?.code);
  if (isBeingCopied) return LATER;
  try {
    await volumes.reclaim(source, { client, signal });
    return AT_ONCE;
  } catch (error) {
    const detail = `the old volume cannot be removed yet: ${messageOf(error)}`;
    // What failed may be the attempt's own time limit.
    await say(context, record.claim, diagnosis("MoveStalled", { from, to, detail }), undefined);
    return LATER;
  }
}

export async function discardCopy(context: Context, move: Move, signal: AbortSignal): Promise<Next> {
  const { client, volumes } = context;
  const { copy, record } = move;
  const user = await userOf(context, move, copy.metadata.uid, signal);
  if (user) return keepBoth(context, move, user, signal);
  await volumes.consentToRemoval(copy, { client, signal }, "ifUnchanged");
  await unlabel(context, move.source, signal);
  await say(context, record.claim, diagnosis("MoveCancelled", { from: record.from }), signal, "False");
  return AT_ONCE;
}

export function keepBoth(context: Context, move: Move, detail: string, signal: AbortSignal): Promise<Next> {
  const ending = diagnosis("BothVolumesKept", { from: move.record.from, to: move.copy.spec.nodeName, detail });
  return endMove(context, move, ending, signal);
}

/** The record goes last, so that a kill leaves nothing undone. */
async function endMove(context: Context, move: Move, ending: Diagnosis, signal: AbortSignal): Promise<Next> {
  const { copy, record, source } = move;
  await say(context, record.claim, ending, signal, "False");
  await unlabel(context, source, signal);
  await unlabel(context, copy, signal);
  context.log.info({ volume: copy.spec.name, reason: ending.reason }, ending.message);
  return AT_ONCE;
}

/** Why a volume of the move is still needed. It asks the API server too, since the cache may be behind. */
async function userOf(
  { client, pvs }: Context,
  { copy }: Move,
  id: string,
  signal: AbortSignal,
): Promise<string | undefined> {
  const live = await client.get(kinds.PersistentVolume, { name: copy.spec.name }, { signal });
  const user = live && handleOf(live) === id ? live : pvs.indexed(id).find((pv) => pv.metadata.name !== copy.spec.name);
  return user && `PersistentVolume ${user.metadata.name} uses the one that was to go`;
}
