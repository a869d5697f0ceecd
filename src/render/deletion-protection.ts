/**
 * Admission policies that refuse the deletion of what volumes depend on. The programs write them, and no installer
 * does: a policy cannot protect itself, so `kubectl delete -k` would take it along, and a second run everything else.
 */
import type { KubeObject } from "../kube/model/object.ts";
import type { PolicyRule } from "../kube/model/types.generated.ts";
import { KEPT } from "./kept.ts";
import { AUTO_TLS, COMPONENT, DATABASE_GROUP, LABEL, NFS_REACTOR_CONFIG, NFS_SERVICE } from "./names.ts";
import { rule } from "./rbac.ts";

export const ALLOW_DELETION = "zea.piraeus.io/allow-deletion";
const PROTECTION = "zea-deletion-protection";
const GROUP = "admissionregistration.k8s.io";
const CRDS = { group: "apiextensions.k8s.io", resources: ["customresourcedefinitions"] };

/** `when` is CEL, of no later dialect than that of Kubernetes 1.30. With `instead`, no annotation lifts the refusal. */
type Protected = { group: string; resources: string[]; when: string; because: string; instead?: string };

// Rules read the name from the stored object, since a request that deletes a collection has none.
const OLD = "dyn(oldObject)";
const NAME = `${OLD}.metadata.name`;

export const REPLICATED_PROTECTION = `${PROTECTION}.piraeus.io`;
export const localProtectionName = (driver: string): string => `${PROTECTION}.${driver}`;

export function protectionRights(...names: string[]): PolicyRule {
  const resources = ["validatingadmissionpolicies", "validatingadmissionpolicybindings"];
  return rule(GROUP, resources, ["get", "create", "patch"], names);
}

/** All have the same labels, by which the last step of an uninstall finds them. */
export function policyWithBinding(name: string, spec: object, bindingSpec: object = {}): KubeObject[] {
  const apiVersion = `${GROUP}/v1`;
  const metadata = { name, labels: { [LABEL.name]: "zea", [LABEL.component]: PROTECTION } };
  const binding = { policyName: name, validationActions: ["Deny"], ...bindingSpec };
  return [
    { apiVersion, kind: "ValidatingAdmissionPolicy", metadata, spec },
    { apiVersion, kind: "ValidatingAdmissionPolicyBinding", metadata, spec: binding },
  ];
}

function policy(name: string, objects: Protected[], namespace?: string): KubeObject[] {
  const allowed = `${OLD}.metadata.?annotations[?'${ALLOW_DELETION}'].orValue('') == 'true'`;
  // Allow it once the namespace is being deleted. That deletion was checked already, and must not hang.
  const namespaceIsGoing = "namespaceObject != null && has(namespaceObject.metadata.deletionTimestamp)";
  const remedy = `'If that is meant, first run: kubectl annotate ' + request.resource.resource + ' ' + ${NAME} + (namespaceObject == null ? '' : ' -n ' + request.namespace) + ' ${ALLOW_DELETION}=true'`;
  const spec = {
    failurePolicy: "Fail",
    matchConstraints: {
      ...(namespace && { namespaceSelector: { matchLabels: { "kubernetes.io/metadata.name": namespace } } }),
      resourceRules: objects.map(({ group, resources }) => ({
        apiGroups: [group],
        apiVersions: ["*"],
        resources,
        operations: ["DELETE"],
      })),
    },
    variables: [{ name: "allowed", expression: `${allowed} || (${namespaceIsGoing})` }],
    validations: objects.map(({ resources, when, because, instead }) => ({
      expression: `!(request.resource.resource in ${JSON.stringify(resources)} && ${when})${instead ? "" : " || variables.allowed"}`,
      reason: "Forbidden",
      messageExpression: `${JSON.stringify(`Zea keeps this, because ${because}. `)} + ${instead ? JSON.stringify(instead) : remedy}`,
    })),
  };
  return policyWithBinding(name, spec);
}

export function replicatedProtection(namespace: string): KubeObject[] {
  const core = (resource: string) => ({ group: "", resources: [resource] });
  const exported = "deleting it cuts off every ReadWriteMany volume for good";
  // In any namespace, since the controller may be an external one, or that of Operator v1.
  const byLinstor = `request.userInfo.?username.orValue('').matches('^system:serviceaccount:[^:]+:${COMPONENT.controller}$')`;
  const objects: Protected[] = [
    {
      ...CRDS,
      // A migration deletes the tables that LINSTOR has retired.
      when: `${NAME}.endsWith('.${DATABASE_GROUP}') && !${byLinstor}`,
      because: "it is a table of LINSTOR's database, without which no replicated volume is found again",
    },
    {
      group: "piraeus.io",
      resources: ["linstorclusters"],
      // Kubernetes then deletes what the cluster owns at once, whatever finalizers it has.
      when: `dyn(request.options).?propagationPolicy.orValue('') == 'Foreground' && ${OLD}.?status.?numberOfVolumes.orValue(1) != 0`,
      because: "a deletion in the foreground stops all satellites at once, even under attached volumes",
      instead:
        "Delete it in the background, which waits for those volumes. That is the default of kubectl, but not of Argo CD.",
    },
    {
      ...CRDS,
      when: `${NAME}.matches('^linstor[a-z]+[.]piraeus[.]io$')`,
      because: "deleting it deletes every object of its kind, which stops LINSTOR",
    },
    {
      group: "piraeus.io",
      resources: ["linstorclusters", "linstorsatelliteconfigurations", "linstornodeconnections"],
      when: Object.keys(KEPT.labels)
        .map((label) => `${OLD}.metadata.?labels[?'${label}'].hasValue()`)
        .join(" && "),
      because: "replicated volumes run on what it describes",
    },
    {
      ...core("namespaces"),
      when: `${NAME} == ${JSON.stringify(namespace)}`,
      because: "deleting it stops LINSTOR and destroys its passphrase",
    },
    {
      ...core("secrets"),
      when: `${OLD}.?data[?'MASTER_PASSPHRASE'].hasValue()`,
      because: "no encrypted volume opens without this passphrase",
    },
    {
      ...core("secrets"),
      when: `${NAME} in ${JSON.stringify(Object.values(AUTO_TLS).map(({ authority }) => authority))}`,
      because: "without this CA, a renewal pauses every volume; to replace it, set spec.autoTLS.renewal",
    },
    {
      ...core("configmaps"),
      when: `${NAME} == '${NFS_REACTOR_CONFIG}' && size(${OLD}.?data.orValue({})) > 0`,
      because: exported,
    },
    { ...core("services"), when: `${NAME} == '${NFS_SERVICE}' && size(${OLD}.spec.ports) > 1`, because: exported },
  ];
  return policy(REPLICATED_PROTECTION, objects, namespace);
}

export function localProtection(driver: string): KubeObject[] {
  const because = "deleting it deletes the record of every local volume and snapshot";
  return policy(localProtectionName(driver), [{ ...CRDS, when: `${NAME} == 'logicalvolumes.${driver}'`, because }]);
}
