import { isError } from "../../../api/problem.ts";
import { met, unknown, unmet } from "../../../decide/findings.ts";
import { controllerProperties, propertyDifference } from "../../../decide/properties.ts";
import type { Next } from "../../../kube/queue.ts";
import { discardedByController, LOCAL_ID } from "../../../linstor/model/properties.ts";
import { messageOf } from "../../../runtime/errors.ts";
import type { Context } from "../../manager/context.ts";
import { writeProperties } from "../../manager/linstor/properties.ts";
import { problemsOf } from "../../manager/objects.ts";
import { versionOf } from "../../reports.ts";

/** Sets the LINSTOR controller's properties. */
export async function reconcileController({ caches, linstor, reports, options, signal }: Context): Promise<Next> {
  const cluster = caches.cluster();
  if (!cluster || linstor.reach.is !== "up") {
    reports.controller = undefined;
    return "onChange";
  }
  const linstorVersion = linstor.reach.version;
  const version = versionOf(cluster);
  if (problemsOf(cluster).some(isError)) {
    reports.controller = { version, configured: unknown("Invalid", "nothing is changed while the spec is invalid") };
    return "onChange";
  }

  const listed = cluster.spec?.properties ?? [];
  const kept = listed.filter(({ name }) => !discardedByController(name));
  const notes = listed.flatMap(({ name }) => {
    const successor = discardedByController(name)?.useInstead;
    return successor ? [`warning: LINSTOR ignores property ${name}; use ${successor}`] : [];
  });
  let linstorID: string | undefined;
  try {
    const present = await linstor.client.controllerProperties({ signal });
    linstorID = present[LOCAL_ID];
    const difference = propertyDifference(controllerProperties(kept, linstorVersion), present);
    if (difference)
      await writeProperties(difference, (change) => linstor.client.modifyControllerProperties(change, { signal }));
  } catch (error) {
    reports.controller = {
      version,
      linstorID,
      configured: unmet("Error", `controller properties: ${messageOf(error)}`),
    };
    return "retry";
  }
  reports.controller = {
    version,
    linstorID,
    configured: met(["the controller's properties are set", ...notes].join("\n")),
  };
  return { afterMs: options.resyncMs };
}
