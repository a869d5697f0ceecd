/**
 * Keeps a saved PersistentVolume from being taken for a released one. Kubernetes releases any volume whose
 * `claimRef.uid` names no claim, and external-provisioner then has it destroyed; neither asks how the object came to be.
 * This runs inside the API server, so it holds while Zea is down.
 */
import type { KubeObject } from "../../src/kube/model/object.ts";
import { COMPONENT, CSI_DRIVER, LABEL } from "../../src/render/names.ts";

const LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration";
/** These make PersistentVolumes for claims that exist. Either sign will do, so that no setup loses its provisioning. */
const MAKERS = {
  accounts: `^system:serviceaccount:[^:]+:(${COMPONENT.csiController}|${COMPONENT.affinityController})$`,
  managers: "^(csi-provisioner|linstor-affinity-controller)",
};

/** CEL, of no later dialect than that of Kubernetes 1.30. */
const field = (object: string, path: string): string => `dyn(${object}).?${path}.orValue('')`;
const changed = (path: string): string => `${field("object", path)} != ${field("oldObject", path)}`;
const [CLAIM_UID, POLICY] = ["spec.?claimRef.?uid", "spec.?persistentVolumeReclaimPolicy"];
const MANAGERS = "dyn(object).metadata.?managedFields.orValue([])";
const REQUESTER = field("request", "options.?fieldManager");

const IS_FROM_MAKER = [
  `${field("request", "userInfo.?username")}.matches('${MAKERS.accounts}')`,
  `${MANAGERS}.size() > 0 && ${MANAGERS}.all(m, m.?manager.orValue('').matches('${MAKERS.managers}'))`,
].join(" || ");
/** Binders and populators update or patch, and so does an administrator who means one field. */
const IS_FROM_MANIFEST = [
  `${REQUESTER} in ['kubectl-client-side-apply', 'kubectl-replace']`,
  changed(`metadata.?annotations[?'${LAST_APPLIED}']`),
  `${MANAGERS}.exists(m, m.?operation.orValue('') == 'Apply' && m.?manager.orValue('') == ${REQUESTER})`,
].join(" || ");
const WOULD_RELEASE = `${changed(CLAIM_UID)} || ${changed(POLICY)} && ${field("oldObject", "status.?phase")} != 'Bound'`;

export function restorePolicy(driver: string): KubeObject[] {
  const isReplicated = driver === CSI_DRIVER;
  const name = isReplicated ? "zea-restored-volumes" : "zea-restored-local-volumes";
  const apiVersion = "admissionregistration.k8s.io/v1";
  const metadata = { name, labels: { [LABEL.name]: "zea", [LABEL.component]: name } };
  // The local controller can tell a new object from the one that it knew, so those need not be refused.
  const operations = isReplicated ? ["CREATE", "UPDATE"] : ["UPDATE"];
  const concerned = [
    `${field("object", "spec.?csi.?driver")} == '${driver}'`,
    `${field("object", POLICY)} == 'Delete'`,
    `${field("object", CLAIM_UID)} != ''`,
  ];
  const spec = {
    failurePolicy: "Fail",
    matchConstraints: {
      resourceRules: [{ apiGroups: [""], apiVersions: ["v1"], resources: ["persistentvolumes"], operations }],
    },
    matchConditions: [{ name: "deleted-with-its-claim", expression: concerned.join(" && ") }],
    validations: [
      {
        expression: `${IS_FROM_MAKER} || request.operation == 'UPDATE' && !((${WOULD_RELEASE}) && (${IS_FROM_MANIFEST}))`,
        reason: "Forbidden",
        message:
          "this looks like a saved PersistentVolume, and its data would be destroyed if the claim in spec.claimRef.uid is gone. " +
          "Set spec.persistentVolumeReclaimPolicy to Retain, and back to Delete once the volume is Bound",
      },
    ],
  };
  const binding = { policyName: name, validationActions: ["Deny"] };
  return [
    { apiVersion, kind: "ValidatingAdmissionPolicy", metadata, spec },
    { apiVersion, kind: "ValidatingAdmissionPolicyBinding", metadata, spec: binding },
  ];
}
