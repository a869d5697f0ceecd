/**
 * A drain evicts all pods at once, so the LINSTOR controller may be gone before the guard's eviction is judged, and may
 * have nowhere else to run. Its node is therefore judged as soon as it is cordoned, and a good result is left on its
 * guard pod for a short while.
 */

import * as z from "zod";
import { withMoves } from "../../../decide/disruption/claims.ts";
import { judgeDrain } from "../../../decide/disruption/drain.ts";
import { downNodes } from "../../../decide/nodes/availability.ts";
import { type Target, unlessAbsent } from "../../../kube/client.ts";
import type { Named } from "../../../kube/model/object.ts";
import { kinds } from "../../../kube/resources.ts";
import { guardName } from "../../../render/drain-guard.ts";
import { readJson } from "../../../runtime/model/json.ts";
import { currentState } from "../../cluster-state.ts";
import type { Context } from "../../manager/context.ts";
import { type Caller, patchMetadata } from "../../manager/requests.ts";
import { layoutAround } from "./volumes.ts";

const CLEARANCE = "zea.piraeus.io/cleared-to-drain";
const VALID_MS = 30_000;

/** `out` are the nodes that were assumed to be down. */
const clearance = z.object({ at: z.iso.datetime(), out: z.array(z.string()) });

export function isCleared(guard: Named, out: ReadonlySet<string>, now: Date): boolean {
  const found = readJson(clearance, guard.metadata.annotations?.[CLEARANCE]);
  if (!found || Math.abs(now.getTime() - Date.parse(found.at)) > VALID_MS) return false;
  return [...out].every((node) => found.out.includes(node));
}

export async function withdrawClearance(caller: Caller, guard: Named): Promise<void> {
  if (guard.metadata.annotations?.[CLEARANCE]) await annotate(caller, guard.metadata, null);
}

export async function judgeAhead(context: Context, node: string): Promise<void> {
  const { caches, clock, linstor, options, signal } = context;
  const cluster = caches.cluster();
  if (!cluster || linstor.reach.is !== "up") return;
  const at = clock.date().toISOString();
  const out = downNodes("drain", currentState(context));
  const layout = withMoves(await layoutAround(linstor.client, node, { signal }), caches.satellites.list());
  const { waits } = judgeDrain(layout, node, out, cluster.spec?.drainGuard);
  const text = waits.length === 0 ? JSON.stringify({ at, out: [...out] }) : null;
  await annotate(context, { name: guardName(node), namespace: options.namespace }, text);
}

async function annotate(caller: Caller, guard: Target, text: string | null): Promise<void> {
  await unlessAbsent(patchMetadata(caller, kinds.Pod, guard, { annotations: { [CLEARANCE]: text } }));
}
