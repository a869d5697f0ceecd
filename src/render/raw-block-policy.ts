/**
 * The admission policy that refuses raw block claims in thick LVM pools, which LINSTOR does not erase. It holds only the
 * pools' names. The API server reads the StorageClasses itself, so a new class or annotation counts without the operator.
 */
import { provisioner } from "../api/rules/storage-class.ts";
import type { KubeObject } from "../kube/model/object.ts";
import { policyWithBinding } from "./deletion-protection.ts";

export const RAW_BLOCK_POLICY = "zea-raw-block.piraeus.io";
export const ALLOW_UNERASED = "zea.piraeus.io/allow-unerased-block";
export const RAW_BLOCK_REMEDY =
  "Use volumeMode: Filesystem, or a class whose storagePool names only thin, ZFS or file pools, or one with luks in its layerList.";

export type RawBlockPolicy = KubeObject & { spec?: { variables?: { name: string; expression: string }[] } };

const annotation = (object: string, key: string): string => `${object}.metadata.?annotations[?'${key}']`;
const classOf = (claim: string): string =>
  `${annotation(claim, "volume.beta.kubernetes.io/storage-class")}.orValue(${claim}.spec.?storageClassName.orValue(''))`;
const provisionerOf = (claim: string): string =>
  `${annotation(claim, "volume.kubernetes.io/storage-provisioner")}.orValue('')`;
const request = (claim: string): string => `quantity(${claim}.spec.resources.requests.storage)`;

/** The words of each spelling of a parameter. Of several, the driver picks one at random. */
const spellings = (name: string): string =>
  `params.?parameters.orValue({}).map(key, key.lowerAscii() in ['${name}', '${provisioner}/${name}'], params.parameters[key].lowerAscii().split(' '))`;

/** `thickPools` are in lower case. The CEL is of no later dialect than that of Kubernetes 1.30. */
export function rawBlockPolicy(thickPools: string[]): KubeObject[] {
  const variables = {
    thickPools: JSON.stringify(thickPools),
    pools: spellings("storagepool"),
    layers: spellings("layerlist"),
    thick: `variables.thickPools.filter(pool, size(variables.pools) == 0 || variables.pools.exists(words, pool in words || words.all(word, word == '')))`,
    encrypted: "size(variables.layers) > 0 && variables.layers.all(words, 'luks' in words)",
    accepted: `${annotation("params", ALLOW_UNERASED)}.orValue('') == 'true'`,
    // A claim that is older than its class is caught when it is given the class, or is handed to the driver.
    isNew: `object.spec.?volumeName.orValue('') == '' && (oldObject == null || ${classOf("oldObject")} != params.metadata.name || ${provisionerOf("oldObject")} != ${provisionerOf("object")})`,
    // One that the driver already had is caught when it is bound to the volume made for it, which no pod has used.
    // Only such a volume is named after the claim's UID. Refusing the PersistentVolume instead would leak its space.
    isFirstBinding:
      "oldObject != null && oldObject.spec.?volumeName.orValue('') == '' && object.spec.?volumeName.orValue('').endsWith(dyn(object).metadata.uid)",
    grows: `oldObject != null && ${request("object")}.isGreaterThan(${request("oldObject")})`,
  };
  const spec = {
    // Only a failure of the API server to list the classes is ignored. It would refuse the claims of every driver.
    failurePolicy: "Ignore",
    paramKind: { apiVersion: "storage.k8s.io/v1", kind: "StorageClass" },
    matchConstraints: {
      resourceRules: [
        {
          apiGroups: [""],
          apiVersions: ["v1"],
          resources: ["persistentvolumeclaims"],
          operations: ["CREATE", "UPDATE"],
        },
      ],
    },
    matchConditions: [
      { name: "raw-block", expression: "object.spec.?volumeMode.orValue('') == 'Block'" },
      {
        name: "of-this-class",
        expression: `params.provisioner == '${provisioner}' && params.metadata.name == ${classOf("object")}`,
      },
    ],
    variables: Object.entries(variables).map(([name, expression]) => ({ name, expression })),
    validations: [
      {
        expression:
          "size(variables.thick) == 0 || variables.encrypted || variables.accepted || !(variables.isNew || variables.isFirstBinding || variables.grows)",
        reason: "Forbidden",
        messageExpression: `'StorageClass ' + params.metadata.name + ' can use the thick LVM pool ' + variables.thick[0] + ', where a new or growing raw block volume can read the data of deleted volumes. ${RAW_BLOCK_REMEDY} To accept the risk, an administrator can run: kubectl annotate storageclass ' + params.metadata.name + ' ${ALLOW_UNERASED}=true'`,
      },
    ],
  };
  return policyWithBinding(RAW_BLOCK_POLICY, spec, { paramRef: { selector: {}, parameterNotFoundAction: "Allow" } });
}

/** The pools that a stored policy was made for. */
export function thickPoolsIn(policy: RawBlockPolicy | undefined): string[] {
  const list = policy?.spec?.variables?.find(({ name }) => name === "thickPools")?.expression;
  return list?.match(/(?<=")[\w-]+(?=")/g) ?? [];
}
