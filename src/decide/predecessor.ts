/** Recognises what Piraeus Operator v2 runs, whichever way it was installed. */
import type { Container, Pod, PodSpec } from "../kube/model/types.generated.ts";
import { APP_NAME, COMPONENT, LABEL } from "../render/names.ts";
import { hasFinished } from "./pods.ts";

/** The second is LINBIT's build of the same operator. */
export const OPERATOR_COMPONENTS = ["piraeus-operator", "linstor-operator"];
/** Every installation has one of these pods, and none has one for each node. */
const CENTRAL_COMPONENTS: string[] = [COMPONENT.controller, COMPONENT.csiController];

/** Selects every pod that `obstaclesAmong` looks for. */
export const PREDECESSOR_PODS = `${LABEL.component} in (${[...OPERATOR_COMPONENTS, ...CENTRAL_COMPONENTS].join()})`;

/** The label alone does not tell, since Zea can be run from Piraeus's own Deployment. */
export function managerOf(spec: PodSpec | undefined): Container | undefined {
  return spec?.containers.find(({ command, image = "" }) =>
    command ? command[0] === "/manager" : /(^|\/)(piraeus|linstor)-operator([:@]|$)/.test(image),
  );
}

/** The Deployment that a pod comes from, going by the way that Kubernetes names a ReplicaSet. */
function deploymentOf({ metadata }: Pod): string | undefined {
  const owner = metadata?.ownerReferences?.find(({ kind }) => kind === "ReplicaSet");
  return owner?.name.replace(/-[^-]+$/, "");
}

/** Why an operator in `namespace` may not work yet, each with its remedy. */
export function obstaclesAmong(pods: readonly Pod[], namespace: string): string[] {
  const obstacles = pods
    .filter((pod) => !hasFinished(pod))
    .flatMap((pod) => {
      const { name, namespace: home, labels = {} } = pod.metadata ?? {};
      const component = labels[LABEL.component] ?? "";
      if (OPERATOR_COMPONENTS.includes(component) && managerOf(pod.spec)) {
        if (pod.metadata?.deletionTimestamp)
          return `Piraeus Operator's pod ${home}/${name} has not ended yet; if its node is dead, run \`kubectl -n ${home} delete pod ${name} --force\``;
        const deployment = deploymentOf(pod);
        const stop = deployment ? `scale deployment ${deployment} --replicas=0` : `delete pod ${name}`;
        return `Piraeus Operator still runs, in pod ${home}/${name}; stop it with \`kubectl -n ${home} ${stop}\``;
      }
      if (!CENTRAL_COMPONENTS.includes(component) || labels[LABEL.name] !== APP_NAME || home === namespace) return [];
      return `LINSTOR's components run in namespace ${home}, and this operator would start a second set on the same database in ${namespace}; install Zea in ${home}`;
    });
  return [...new Set(obstacles)].sort();
}
