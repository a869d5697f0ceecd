import type { KubeObject } from "../kube/model/object.ts";
import type { PolicyRule } from "../kube/model/types.generated.ts";

export const RBAC_GROUP = "rbac.authorization.k8s.io";
export const READ = ["get", "list", "watch"];
export const ALL = [...READ, "create", "patch", "update", "delete"];

export function rule(group: string, resources: string | string[], verbs: string[], names?: string[]): PolicyRule {
  return { apiGroups: [group], resources: [resources].flat(), verbs, ...(names && { resourceNames: names }) };
}

/** Lets a pod run privileged on OpenShift, and means nothing elsewhere. */
export const USE_PRIVILEGED = rule("security.openshift.io", "securitycontextconstraints", ["use"], ["privileged"]);

type Account = {
  name: string;
  labels: Record<string, string>;
  /** Left out for a component: patches see its objects before they have a namespace. */
  namespace?: string;
  clusterRules?: PolicyRule[] | undefined;
  rules?: PolicyRule[];
};

/** A ServiceAccount with roles and bindings of the same name. */
export function account({ name, labels, namespace, clusterRules, rules }: Account): KubeObject[] {
  const apiVersion = `${RBAC_GROUP}/v1`;
  const local = { name, ...(namespace && { namespace }) };
  const grant = (kind: string, place: typeof local, granted: PolicyRule[]): KubeObject[] => [
    { apiVersion, kind, metadata: { ...place, labels }, rules: granted },
    {
      apiVersion,
      kind: `${kind}Binding`,
      metadata: { ...place, labels },
      roleRef: { apiGroup: RBAC_GROUP, kind, name },
      subjects: [{ kind: "ServiceAccount", ...local }],
    },
  ];
  return [
    { apiVersion: "v1", kind: "ServiceAccount", metadata: { ...local, labels } },
    ...(clusterRules ? grant("ClusterRole", { name }, clusterRules) : []),
    ...(rules ? grant("Role", local, rules) : []),
  ];
}
