import { apiVersion } from "../api/fields.ts";
import { currentCondition } from "../kube/model/conditions.ts";
import { byName } from "../kube/model/object.ts";
import type { Condition } from "../kube/model/types.generated.ts";
import { clusterScoped } from "../kube/resources.ts";
import { type Context, follow } from "./context.ts";

type WithConditions = { status?: { conditions?: Condition[] } };

export type Readiness = {
  /** One line for each cluster or connection that is not done. Empty when all are. */
  awaited(): string[];
  /** Every condition of theirs and of the satellites that is not True. */
  details(): string[];
};

export async function followReadiness(context: Context): Promise<Readiness> {
  const all = (kind: string) => follow(context, clusterScoped<WithConditions>(apiVersion, kind));
  const clusters = await all("LinstorCluster");
  const connections = await all("LinstorNodeConnection");
  const satellites = await all("LinstorSatellite");
  const goals = [
    { informer: clusters, type: "Ready" },
    { informer: connections, type: "Configured" },
  ];
  const silence = "the operator has not reported yet";

  return {
    awaited: () =>
      goals.flatMap(({ informer, type }) =>
        informer.list().flatMap((object) => {
          const condition = currentCondition(object, type);
          if (condition?.status === "True") return [];
          return `${object.kind}/${object.metadata.name}: ${condition?.message.split("\n")[0] ?? silence}`;
        }),
      ),
    details: () =>
      [clusters, satellites, connections]
        .flatMap((informer) => informer.list().sort(byName))
        .flatMap(({ kind, metadata: { name }, status }) => {
          const unmet = status?.conditions?.filter((condition) => condition.status !== "True");
          if (!unmet) return `${kind}/${name}: ${silence}`;
          return unmet.map(({ type, status, message }) => `${kind}/${name}: ${type}=${status}: ${message}`);
        }),
  };
}
