import { unmetBecause } from "../../../decide/findings.ts";
import type { Next } from "../../../kube/queue.ts";
import type { Context } from "../../manager/context.ts";
import { writeObjects } from "../../manager/objects.ts";
import { deleteIfEmpty, isRetained } from "../removal/retain.ts";
import { planPlacement } from "./plan.ts";
import { placementResults } from "./results.ts";

export async function reconcilePlacement(context: Context, name: string): Promise<Next> {
  const results = placementResults(context);
  const cluster = context.caches.cluster();
  const before = context.caches.satellites.get(name);
  const plan = planPlacement(context, name);
  if (!plan.result) {
    results.delete(name);
    return "onChange";
  }
  const result = plan.apply
    ? { ...plan.result, held: await writeObjects(context, { apply: [plan.apply] }) }
    : plan.result;
  // Read after the write, which may have changed its `deletionPolicy`.
  const satellite = context.caches.satellites.get(name) ?? before;
  if (cluster && satellite && result.unwanted && !result.held && isRetained(cluster, satellite)) {
    const { kept, next } = await deleteIfEmpty(context, satellite);
    const selected = kept ? unmetBecause(kept, `${result.selected.message}\n${kept.message}`) : result.selected;
    results.set(name, { ...result, selected });
    return next;
  }
  results.set(name, result);
  if (plan.delete) await context.applier.delete(plan.delete);
  return result.held?.reason === "ApplyFailed" ? "retry" : "onChange";
}
