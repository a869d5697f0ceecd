import { unknown, unmet } from "../../../decide/findings.ts";
import type { Next } from "../../../kube/queue.ts";
import { LOCAL_ID } from "../../../linstor/model/properties.ts";
import { messageOf } from "../../../runtime/errors.ts";
import type { Context } from "../../manager/context.ts";
import { writeProperties } from "../../manager/linstor/properties.ts";
import { ALL, type Manager } from "../../manager/manager.ts";
import { isInvalid } from "../../manager/objects.ts";
import { onSpecChange, versionOf } from "../../manager/watch.ts";
import { planProperties } from "./plan.ts";
import { propertiesResult } from "./results.ts";

/** Sets the LINSTOR controller's properties. */
export function setup(manager: Manager): void {
  const { context } = manager;
  const queue = manager.addController({ name: "controller", reconcile: () => reconcile(context) });
  onSpecChange(context.caches.clusters, () => queue.add(ALL));
  context.linstor.onReach(() => queue.add(ALL));
}

async function reconcile(context: Context): Promise<Next> {
  const { caches, linstor, options, signal } = context;
  const [cluster, { reach }, result] = [caches.cluster(), linstor, propertiesResult(context)];
  if (!cluster || reach.is !== "up") {
    result.current = undefined;
    return "onChange";
  }
  const version = versionOf(cluster);
  if (isInvalid(cluster)) {
    result.current = { version, configured: unknown("Invalid", "nothing is changed while the spec is invalid") };
    return "onChange";
  }
  let linstorID: string | undefined;
  try {
    const present = await linstor.client.controllerProperties({ signal });
    linstorID = present[LOCAL_ID];
    const { difference, configured } = planProperties(cluster, reach.version, present);
    if (difference)
      await writeProperties(difference, (change) => linstor.client.modifyControllerProperties(change, { signal }));
    result.current = { version, linstorID, configured };
    return { afterMs: options.resyncMs };
  } catch (error) {
    result.current = { version, linstorID, configured: unmet("Error", `controller properties: ${messageOf(error)}`) };
    return "retry";
  }
}
