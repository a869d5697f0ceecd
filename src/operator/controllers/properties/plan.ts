import type { LinstorCluster } from "../../../api/cluster.ts";
import { met } from "../../../decide/findings.ts";
import { controllerProperties, type PropertyDifference, propertyDifference } from "../../../decide/properties.ts";
import type { ConditionResult } from "../../../kube/model/conditions.ts";
import type { Properties } from "../../../linstor/model/objects.ts";
import { discardedByController } from "../../../linstor/model/properties.ts";

export type PropertiesPlan = { difference?: PropertyDifference | undefined; configured: ConditionResult };

/** `present` are the properties that the LINSTOR controller has now. */
export function planProperties(cluster: LinstorCluster, linstorVersion: string, present: Properties): PropertiesPlan {
  const listed = cluster.spec?.properties ?? [];
  const kept = listed.filter(({ name }) => !discardedByController(name));
  const notes = listed.flatMap(({ name }) => {
    const successor = discardedByController(name)?.useInstead;
    return successor ? [`warning: LINSTOR ignores property ${name}; use ${successor}`] : [];
  });
  return {
    difference: propertyDifference(controllerProperties(kept, linstorVersion), present),
    configured: met(["the controller's properties are set", ...notes].join("\n")),
  };
}
