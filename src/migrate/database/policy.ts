/**
 * An admission policy that keeps a controller on the database that it was moved to. Helm or GitOps files from before the
 * move would point it at the old one, which lacks every later volume. The API server refuses that under any operator.
 */
import type { KubeClient } from "../../kube/client.ts";
import type { KubeObject } from "../../kube/model/object.ts";
import { kinds, resourceOf } from "../../kube/resources.ts";
import { fitName, LABEL } from "../../render/names.ts";
import { sleep, systemClock } from "../../runtime/clock.ts";
import { messageOf } from "../../runtime/errors.ts";
import { CONFIG_FILE, type Installation, isV1 } from "./installation.ts";

const COMPONENT = "zea-moved-database";
const ENFORCED_WITHIN_MS = 30_000;
/** A line of TOML that is no comment. A file without one means H2. */
const ON_K8S = String.raw`(?im)^[^#\n]*connection_url["']?\s*=\s*["']k8s["']`;

function policyFor(installation: Installation): KubeObject[] {
  const { owner, namespace, deployment } = installation;
  const name = fitName(`${COMPONENT}-v1.${namespace}.${deployment}`);
  const wayOut = `To leave it on purpose, first run: kubectl delete validatingadmissionpolicy,validatingadmissionpolicybinding ${name}`;
  const check = (kind: string, expression: string, remedy: string) => ({
    expression: `request.kind.kind != '${kind}' || ${expression}`,
    reason: "Forbidden",
    message: `LINSTOR's database has moved into Kubernetes, and any other is out of date. ${remedy}. ${wayOut}`,
  });
  const rule = (group: string, resource: string, object: string) => ({
    apiGroups: [group],
    apiVersions: ["*"],
    resources: [resource],
    resourceNames: [object],
    operations: ["CREATE", "UPDATE"],
  });
  const remedy = isV1(installation)
    ? "Set operator.controller.dbConnectionURL=k8s in your Helm values"
    : `Remove the old database from your patch of ${CONFIG_FILE}`;
  const spec = {
    failurePolicy: "Fail",
    matchConstraints: {
      namespaceSelector: { matchLabels: { "kubernetes.io/metadata.name": namespace } },
      resourceRules: [
        rule("", "configmaps", `${deployment}-config`),
        ...(isV1(installation) ? [rule("piraeus.linbit.com", "linstorcontrollers", owner.name)] : []),
      ],
    },
    validations: [
      check("ConfigMap", `dyn(object).?data[?'${CONFIG_FILE}'].orValue('').matches(${JSON.stringify(ON_K8S)})`, remedy),
      check("LinstorController", "dyn(object).?spec.?dbConnectionURL.orValue('').lowerAscii() == 'k8s'", remedy),
    ],
  };
  const apiVersion = "admissionregistration.k8s.io/v1";
  const metadata = { name, labels: { [LABEL.name]: "zea", [LABEL.component]: COMPONENT } };
  const binding = { policyName: name, validationActions: ["Deny"] };
  return [
    { apiVersion, kind: "ValidatingAdmissionPolicy", metadata, spec },
    { apiVersion, kind: "ValidatingAdmissionPolicyBinding", metadata, spec: binding },
  ];
}

export async function installPolicy(client: KubeClient, installation: Installation, dryRun = false): Promise<void> {
  for (const object of policyFor(installation)) await client.apply(object, { manager: "zea", dryRun });
  if (!dryRun) await untilEnforced(client, installation);
}

/** The API server takes a new policy up within a second or so. One that has policies turned off never does. */
async function untilEnforced(client: KubeClient, { namespace, deployment }: Installation): Promise<void> {
  const target = { name: `${deployment}-config`, namespace };
  const isAllowed = (): Promise<boolean> =>
    client.patch(kinds.ConfigMap, target, "merge", { data: { [CONFIG_FILE]: "" } }, { dryRun: true }).then(
      () => true,
      () => false,
    );
  const deadline = systemClock.now() + ENFORCED_WITHIN_MS;
  while (systemClock.now() < deadline && (await isAllowed())) await sleep(systemClock, 100);
}

export async function hasPolicy(client: KubeClient, installation: Installation): Promise<boolean> {
  const stored = policyFor(installation).map((one) => client.get(resourceOf(one), { name: one.metadata.name }));
  return (await Promise.all(stored)).every(Boolean);
}

export function policyObstacle(client: KubeClient, installation: Installation): Promise<string | undefined> {
  return installPolicy(client, installation, true).then(
    () => undefined,
    (error: unknown) =>
      `the admission policy that keeps the old database out needs Kubernetes 1.30, and the right to write it: ${messageOf(error)}`,
  );
}
