import { kinds } from "../api/crds.ts";
import { group } from "../api/fields.ts";
import type { KubeObject } from "../kube/model/object.ts";
import { LABEL } from "../render/names.ts";
import { account, rule } from "../render/rbac.ts";

const NAME = "zea-apply-crds";

/** What `zea apply-crds` needs. The operator has none of this, so that it can never change a schema. */
export function applyCrdsAccount(namespace: string): KubeObject[] {
  const plurals = kinds.map(({ plural }) => plural);
  const names = plurals.map((plural) => `${plural}.${group}`);
  return account({
    name: NAME,
    namespace,
    labels: { [LABEL.name]: "zea", [LABEL.component]: NAME },
    clusterRules: [
      rule("apiextensions.k8s.io", "customresourcedefinitions", ["create", "patch"], names),
      rule(group, plurals, ["list"]),
    ],
  });
}
