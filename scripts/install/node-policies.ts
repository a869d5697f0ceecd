/**
 * The admission policy for the local driver's account, whose token lies on every storage node. A role can only grant all
 * Nodes and all their fields. It runs inside the API server, and judges no other account's requests.
 */
import { type LocalDriver, localNames } from "../../src/api/local-names.ts";
import type { KubeObject } from "../../src/kube/model/object.ts";
import { both, changesOnly, listOf, metadataOnly, USER } from "../../src/operator/admission/cel.ts";
import { LABEL, LOCAL_NODE_ACCOUNT } from "../../src/render/names.ts";

type Policy = {
  name: string;
  /** The chart's value that switches it. */
  value: string;
  /** This and each `holds` are CEL, of no later dialect than that of Kubernetes 1.30. */
  account: string;
  guarded: { group: string; resources: string[]; operations: string[] }[];
  checks: { on: string[]; holds: string; otherwise: string }[];
};

/** The node of the pod that the token was issued to. Empty for any other kind of token. */
const TOKEN_NODES = "request.userInfo.?extra[?'authentication.kubernetes.io/node-name'].orValue([])";

const unchanged = (path: string): string => both(path, "{}").join(" == ");
const onOwnNode = (name: string): string => `${TOKEN_NODES}.all(node, node == ${name})`;

function policy({ name, value, account, guarded, checks }: Policy): KubeObject[] {
  const apiVersion = "admissionregistration.k8s.io/v1";
  const metadata = { name, labels: { [LABEL.name]: "zea", [LABEL.component]: name } };
  const resourceRules = guarded.map(({ group, ...rest }) => ({ apiGroups: [group], apiVersions: ["*"], ...rest }));
  const target =
    "request.resource.resource + (request.?subResource.orValue('') == '' ? '' : '/' + request.subResource)";
  const spec = {
    failurePolicy: "Fail",
    matchConstraints: { resourceRules },
    matchConditions: [{ name: "account", expression: account }],
    variables: [{ name: "target", expression: target }],
    validations: checks.map(({ on, holds, otherwise }) => ({
      expression: `!(variables.target in ${listOf(on)}) || (${holds})`,
      reason: "Forbidden",
      message: `${otherwise}. If a mutating webhook is the cause, set the chart's admissionPolicies.${value} to false`,
    })),
  };
  const binding = { policyName: name, validationActions: ["Deny"] };
  return [
    { apiVersion, kind: "ValidatingAdmissionPolicy", metadata, spec },
    { apiVersion, kind: "ValidatingAdmissionPolicyBinding", metadata, spec: binding },
  ];
}

export function localNodePolicy(driver: LocalDriver): KubeObject[] {
  const { capacityPrefix, report } = localNames(driver);
  const volumes = ["logicalvolumes", "logicalvolumes/status"];
  const reports = changesOnly("metadata.annotations", `k == '${report}' || k.startsWith('${capacityPrefix}')`);
  return policy({
    name: LOCAL_NODE_ACCOUNT,
    value: "localNode",
    // In any namespace, since a kustomize overlay moves the account but cannot rewrite this.
    account: `${USER}.matches('^system:serviceaccount:[^:]+:${LOCAL_NODE_ACCOUNT}$')`,
    guarded: [
      { group: "", resources: ["nodes"], operations: ["UPDATE"] },
      { group: driver, resources: volumes, operations: ["UPDATE", "DELETE"] },
    ],
    checks: [
      { on: ["nodes"], holds: onOwnNode("request.name"), otherwise: "a node may write only its own Node" },
      {
        on: ["nodes"],
        holds: [unchanged("spec"), metadataOnly("annotations"), reports].join(" && "),
        otherwise: "a node may change only the annotations that report its storage",
      },
      {
        on: volumes,
        holds: onOwnNode("dyn(oldObject).spec.nodeName"),
        otherwise: "a node may write only its own LogicalVolumes",
      },
      {
        on: volumes,
        holds: `request.operation == 'DELETE' || ${unchanged("spec")}`,
        otherwise: "a node may not change the spec of a LogicalVolume",
      },
    ],
  });
}
