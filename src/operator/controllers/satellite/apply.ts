import { allOf } from "../../../decide/findings.ts";
import type { Next } from "../../../kube/queue.ts";
import type { Context } from "../../manager/context.ts";
import { INCOMPATIBLE, writeObjects } from "../../manager/objects.ts";
import { satelliteStatus } from "../../manager/status.ts";
import { isLeaving } from "../removal/retain.ts";
import { HOST_NETWORK } from "./host-network.ts";
import { planSatellite } from "./plan.ts";
import { satelliteResults } from "./results.ts";

export async function reconcileSatellite(context: Context, name: string): Promise<Next> {
  const satellite = context.caches.satellites.get(name);
  const plan = satellite && !isLeaving(satellite) ? planSatellite(context, satellite) : undefined;
  if (!plan) {
    satelliteResults(context).delete(name);
    return "onChange";
  }
  const { result, unfit, hostNetwork } = plan;
  const failure = await writeObjects(context, { apply: plan.apply });
  const refusal = failure ?? (await writeObjects(context, { prune: plan.prune }));
  const problems = [refusal, unfit].filter((one) => one !== undefined);
  const applied = problems.length > 0 ? allOf([result.applied, ...problems], result.applied) : result.applied;
  satelliteResults(context).set(name, { ...result, applied, retired: failure ? undefined : result.retired });
  if (hostNetwork) satelliteStatus(context).set(name, HOST_NETWORK, hostNetwork);
  return applied.reason === "ApplyFailed" || applied.reason === INCOMPATIBLE ? "retry" : "onChange";
}
