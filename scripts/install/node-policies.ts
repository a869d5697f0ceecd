/**
 * Admission policies for the accounts whose tokens lie on every storage node. A role can only grant all Nodes and all
 * their fields. These run inside the API server, and judge no other account's requests.
 */
import { type LocalDriver, localNames } from "../../src/api/local-names.ts";
import { FORCE_IO_ERROR, LOST_QUORUM, RECORD_ANNOTATION } from "../../src/decide/failover/marks.ts";
import type { KubeObject } from "../../src/kube/model/object.ts";
import { LOCAL_NODE_ACCOUNT } from "../../src/render/local-accounts.ts";
import { COMPONENT, CSI_DRIVER, LABEL } from "../../src/render/names.ts";

type Policy = {
  name: string;
  /** The chart's value that switches it. */
  value: string;
  /** This and each `holds` are CEL, of no later dialect than that of Kubernetes 1.30. */
  account: string;
  guarded: { group: string; resources: string[]; operations: string[] }[];
  checks: { on: string[]; holds: string; otherwise: string }[];
};

const USER = "request.userInfo.?username.orValue('')";
/** The node of the pod that the token was issued to. Empty for any other kind of token. */
const TOKEN_NODES = "request.userInfo.?extra[?'authentication.kubernetes.io/node-name'].orValue([])";

/** A field after and before the change. Without `dyn`, the server warns of each use of a typed object as a map. */
const both = (path: string, absent: string): [string, string] => [
  `dyn(object).?${path}.orValue(${absent})`,
  `dyn(oldObject).?${path}.orValue(${absent})`,
];

/** Whether the map at `path` differs only in keys `k` for which `mayChange` holds. */
function changesOnly(path: string, mayChange: string): string {
  const [now, before] = both(path, "{}");
  const kept = (one: string, other: string): string =>
    `${one}.all(k, ${mayChange} || ${other}[?k] == optional.of(${one}[k]))`;
  return `${kept(now, before)} && ${kept(before, now)}`;
}

const listOf = (texts: string[]): string => `[${texts.map((text) => `'${text}'`).join(", ")}]`;
const among = (...keys: string[]): string => `k in ${listOf(keys)}`;
const metadataOnly = (...keys: string[]): string => changesOnly("metadata", among("managedFields", ...keys));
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

/** An agent acts on other nodes than its own, so this limits the fields alone. */
export function failoverPolicy(namespace: string): KubeObject[] {
  const othersTaints = both("spec.taints", "[]").map(
    (taints) => `${taints}.filter(t, !(t.key in ['${LOST_QUORUM}', '${FORCE_IO_ERROR}']) || t.effect == 'NoExecute')`,
  );
  const [inUse, wasInUse] = both("status.volumesInUse", "[]");
  const released = `${wasInUse}.all(v, v in ${inUse} || v.startsWith('kubernetes.io/csi/${CSI_DRIVER}^'))`;
  return policy({
    name: "zea-failover",
    value: "failover",
    account: `${USER} == 'system:serviceaccount:${namespace}:${COMPONENT.haController}'`,
    guarded: [{ group: "", resources: ["nodes", "nodes/status", "pods/status"], operations: ["UPDATE"] }],
    checks: [
      {
        on: ["nodes"],
        holds: [
          metadataOnly("annotations"),
          changesOnly("metadata.annotations", among(RECORD_ANNOTATION)),
          changesOnly("spec", among("taints")),
          othersTaints.join(" == "),
        ].join(" && "),
        otherwise: `the fail-over agent may change only its own taints and the annotation ${RECORD_ANNOTATION}`,
      },
      {
        on: ["nodes/status"],
        holds: [metadataOnly(), changesOnly("status", among("volumesInUse")), released].join(" && "),
        otherwise: "the fail-over agent may change only LINSTOR's entries in volumesInUse",
      },
      {
        on: ["pods/status"],
        holds: [
          metadataOnly(),
          changesOnly("status", among("phase", "conditions")),
          "dyn(object).status.phase == 'Failed'",
        ].join(" && "),
        otherwise: "the fail-over agent may only report a pod as failed",
      },
    ],
  });
}
