import type { LinstorCluster } from "../api/cluster.ts";
import type { LinstorSatelliteConfiguration } from "../api/configuration.ts";
import { apiVersion, group } from "../api/fields.ts";
import type { ApiTLS } from "../api/tls.ts";
import { hasStatus } from "../kube/errors.ts";
import { isRecord, type KubeObject, type Named } from "../kube/model/object.ts";
import type { DaemonSet, Node } from "../kube/model/types.generated.ts";
import { COMPONENT } from "../render/names.ts";
import { clientSecretName } from "../render/tls.ts";
import type { NodeRequest } from "./nodes/nodes.ts";
import type { Sandbox } from "./sandbox.ts";
import { tlsSecret } from "./stand-ins/cert-manager.ts";
import { until } from "./until.ts";

/** A user's manifests, made fit for the sandbox. */
export type Scenario = {
  /** In the order to apply them. */
  objects: KubeObject[];
  nodes: NodeRequest[];
  imageConfigMap: string | undefined;
  /** Where the sandbox departs from the manifests. */
  notes: string[];
};

export type ScenarioInput = {
  /** Valid objects that concern Zea. Nodes among them are passed over. */
  objects: KubeObject[];
  /** What the operator would make of them. */
  rendered: KubeObject[];
  nodes: (Named & Node)[];
  namespace: string;
  /** Takes the place of any external controller. */
  linstorUrl: string;
};

// The cluster comes last, so that no satellite starts without its configurations.
const order = [
  "ConfigMap",
  "StorageClass",
  "LinstorSatelliteConfiguration",
  "LinstorNodeConnection",
  "LinstorSatellite",
  "LinstorCluster",
];

export function planScenario({ objects, rendered, nodes, namespace, linstorUrl }: ScenarioInput): Scenario {
  const notes: string[] = [];
  const planned = order
    .flatMap((wanted) => objects.filter(({ kind }) => kind === wanted))
    // A satellite that has an owner is the operator's own, from the output of `kubectl get`.
    .filter(({ kind, metadata }) => kind !== "LinstorSatellite" || !metadata.ownerReferences?.length)
    .map(({ status: _, metadata: { name, labels, annotations }, ...rest }) => {
      const metadata = { name, labels, annotations, ...(rest.kind === "ConfigMap" && { namespace }) };
      return structuredClone({ ...rest, metadata }) as KubeObject;
    });
  if (!planned.some(({ kind }) => kind === "LinstorCluster")) {
    planned.push({ apiVersion, kind: "LinstorCluster", metadata: { name: "linstorcluster" }, spec: {} });
    notes.push("The files hold no LinstorCluster, so one with an empty spec is added.");
  }

  for (const { kind, metadata, spec } of planned) {
    const holder = isRecord(spec) && kind === "LinstorSatellite" ? spec.clusterRef : spec;
    if (!isRecord(holder) || !isRecord(holder.externalController)) continue;
    holder.externalController.url = linstorUrl;
    notes.push(`${kind}/${metadata.name}: its external controller is not contacted; ${linstorUrl} takes its place.`);
  }

  // The API server refuses a pod whose PriorityClass does not exist.
  const priorities = (rendered as DaemonSet[]).flatMap(({ spec }) => spec?.template?.spec?.priorityClassName || []);
  for (const name of new Set(priorities.filter((each) => !each.startsWith("system-")))) {
    planned.unshift({ apiVersion: "scheduling.k8s.io/v1", kind: "PriorityClass", metadata: { name }, value: 1000 });
    notes.push(`The pods name the PriorityClass ${name}, so one is made up.`);
  }

  const dualStack = planned.some((object) =>
    (object as LinstorSatelliteConfiguration).spec?.ipFamilies?.includes("IPv6"),
  );
  return {
    objects: planned,
    // Their addresses and provider IDs are not copied.
    nodes: nodes.map(({ metadata: { name, labels, annotations }, spec, status }) => ({
      name,
      labels,
      annotations,
      spec: { taints: spec?.taints, unschedulable: spec?.unschedulable },
      nodeInfo: status?.nodeInfo,
      dualStack,
    })),
    imageConfigMap: planned.findLast(({ kind }) => kind === "ConfigMap")?.metadata.name,
    notes,
  };
}

/** Makes the Secrets and ConfigMaps for API TLS that neither the operator nor cert-manager would. */
export async function tlsObjects({ objects }: Scenario, { authority, namespace }: Sandbox): Promise<KubeObject[]> {
  const made = new Map<string, KubeObject>();
  const settings = (objects as LinstorCluster[]).flatMap(({ spec }): ApiTLS | [] => spec?.apiTLS ?? []);
  for (const tls of settings) {
    const { controller } = COMPONENT;
    const hosts = [controller, `${controller}.${namespace}`, `${controller}.${namespace}.svc`];
    for (const name of tls.certManager ? [] : [tls.apiSecretName || "linstor-api-tls", clientSecretName(tls)]) {
      const request = { commonName: controller, hosts, usages: ["server", "client"] as const };
      made.set(`Secret/${name}`, await tlsSecret(authority, { name, namespace }, request));
    }
    if (!tls.caReference) continue;
    const { name, kind = "Secret", key = "ca.crt" } = tls.caReference;
    const holder = made.get(`${kind}/${name}`) ?? { apiVersion: "v1", kind, metadata: { name, namespace } };
    const field = kind === "Secret" ? "stringData" : "data";
    const earlier = (holder as KubeObject)[field] as object | undefined;
    made.set(`${kind}/${name}`, { ...holder, [field]: { ...earlier, [key]: authority.cert } });
  }
  return [...made.values()];
}

/**
 * Has the API server refuse any external controller but `linstorUrl`. That also covers one that a patch slips into
 * a satellite, and whatever is applied later with kubectl.
 */
export async function refuseOtherControllers({ apply, client, signal }: Sandbox, linstorUrl: string): Promise<void> {
  const metadata = { name: "zea-sandbox-stays-local" };
  const admission = { apiVersion: "admissionregistration.k8s.io/v1", metadata };
  const allowed = JSON.stringify(linstorUrl);
  const rule = { apiGroups: [group], apiVersions: ["*"], operations: ["CREATE", "UPDATE"] };
  await apply(
    {
      ...admission,
      kind: "ValidatingAdmissionPolicy",
      spec: {
        matchConstraints: { resourceRules: [{ ...rule, resources: ["linstorclusters", "linstorsatellites"] }] },
        validations: ["?spec", "?spec.?clusterRef"].map((holder) => ({
          expression: `object.${holder}.?externalController.?url.orValue(${allowed}) == ${allowed}`,
          message: `the sandbox contacts no other LINSTOR controller; set externalController.url to ${linstorUrl}`,
          reason: "Forbidden",
        })),
      },
    },
    {
      ...admission,
      kind: "ValidatingAdmissionPolicyBinding",
      spec: { policyName: metadata.name, validationActions: ["Deny"] },
    },
  );

  const stray = { apiVersion, kind: "LinstorCluster", metadata, spec: { externalController: { url: "never-stored" } } };
  const isRefused = (): Promise<boolean> =>
    client.apply(stray, { manager: metadata.name, dryRun: true }).then(
      () => false,
      (error) => hasStatus(error, 403) || Promise.reject(error),
    );
  await until(isRefused, { what: "the sandbox's admission policy to take effect", signal });
}
