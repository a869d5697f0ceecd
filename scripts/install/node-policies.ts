/**
 * The admission policy for the local driver's account, whose token lies on every storage node. A role can only grant all
 * Nodes and all their fields. It runs inside the API server, and judges no other account's requests.
 */
import { MOVE_RECORD } from "../../src/api/local-move.ts";
import { type LocalDriver, localNames } from "../../src/api/local-names.ts";
import type { KubeObject } from "../../src/kube/model/object.ts";
import { both, changesOnly, metadataOnly, USER } from "../../src/operator/admission/cel.ts";
import { LABEL, LOCAL_NODE_ACCOUNT } from "../../src/render/names.ts";

const apiVersion = "admissionregistration.k8s.io/v1";
const labels = { [LABEL.name]: "zea", [LABEL.component]: LOCAL_NODE_ACCOUNT };
/** In any namespace, since a kustomize overlay moves the account but cannot rewrite this. */
const IS_ACCOUNT = `${USER}.matches('^system:serviceaccount:[^:]+:${LOCAL_NODE_ACCOUNT}$')`;
/** The node of the pod that the token was issued to. Empty for any other kind of token. */
const TOKEN_NODES = "request.userInfo.?extra[?'authentication.kubernetes.io/node-name'].orValue([])";

const unchanged = (path: string): string => both(path, "{}").join(" == ");
const onOwnNode = (name: string): string => `${TOKEN_NODES}.all(node, node == ${name})`;
const rule = (group: string, resources: string[], ...operations: string[]) => ({
  apiGroups: [group],
  apiVersions: ["*"],
  resources,
  operations,
});

/** Which objects the account may write. That goes by the stored object, which no mutating webhook can change. */
function ownObjects(driver: LocalDriver): KubeObject[] {
  const metadata = { name: LOCAL_NODE_ACCOUNT, labels };
  const only = (kind: string, resource: string, node: string) => ({
    expression: `request.resource.resource != '${resource}' || ${onOwnNode(node)}`,
    reason: "Forbidden",
    message: `a node may write only its own ${kind}`,
  });
  const spec = {
    failurePolicy: "Fail",
    matchConstraints: {
      resourceRules: [
        rule("", ["nodes"], "UPDATE"),
        rule(driver, ["logicalvolumes", "logicalvolumes/status"], "UPDATE", "DELETE"),
      ],
    },
    matchConditions: [{ name: "account", expression: IS_ACCOUNT }],
    validations: [
      only("Node", "nodes", "request.name"),
      only("LogicalVolumes", "logicalvolumes", "dyn(oldObject).spec.nodeName"),
    ],
  };
  const binding = { policyName: metadata.name, validationActions: ["Deny"] };
  return [
    { apiVersion, kind: "ValidatingAdmissionPolicy", metadata, spec },
    { apiVersion, kind: "ValidatingAdmissionPolicyBinding", metadata, spec: binding },
  ];
}

/**
 * Which fields it may change. As for the fail-over agent, these are match conditions of mutating webhooks whose name puts
 * them before all others, so the account is not blamed for what those change.
 *
 * Only a request that breaks a rule is sent on, to a Service that does not exist, and so it is refused without an operator.
 * The API server's error has the webhook's name, which therefore states the rule.
 */
function ownFields(driver: LocalDriver): KubeObject {
  const { capacityPrefix, report } = localNames(driver);
  const reports = changesOnly("metadata.annotations", `k == '${report}' || k.startsWith('${capacityPrefix}')`);
  const webhook = (group: string, resource: string, holds: string[], name: string) => ({
    name: `${name}.local-node-policy.zea.piraeus.io`,
    rules: [rule(group, [resource], "UPDATE")],
    matchConditions: [{ name: "node-exceeds-its-rights", expression: `${IS_ACCOUNT} && !(${holds.join(" && ")})` }],
    failurePolicy: "Fail",
    // A second round would see what other webhooks have changed.
    reinvocationPolicy: "Never",
    clientConfig: { service: { namespace: "kube-system", name: "refused-by-zea" } },
    sideEffects: "None",
    admissionReviewVersions: ["v1"],
  });
  const webhooks = [
    webhook(
      "",
      "nodes",
      [unchanged("spec"), metadataOnly("annotations"), reports],
      "a-node-may-change-only-its-storage-annotations",
    ),
    webhook(driver, "logicalvolumes", [unchanged("spec")], "a-node-may-not-change-the-spec"),
    // The controller writes PersistentVolumes and evicts pods by this record.
    webhook(
      driver,
      "logicalvolumes",
      [changesOnly("metadata.annotations", `k != '${MOVE_RECORD}'`)],
      "a-node-may-not-change-a-move",
    ),
  ];
  const metadata = { name: `0--${LOCAL_NODE_ACCOUNT}`, labels };
  return { apiVersion, kind: "MutatingWebhookConfiguration", metadata, webhooks } as KubeObject;
}

/** The CEL is of no later dialect than that of Kubernetes 1.30. */
export function localNodePolicy(driver: LocalDriver): KubeObject[] {
  return [...ownObjects(driver), ownFields(driver)];
}
