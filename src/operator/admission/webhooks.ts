import type { ValidatingWebhook } from "../../kube/model/types.generated.ts";
import { DRAIN_GUARD } from "../../render/drain-guard.ts";
import { CSI_DRIVER } from "../../render/names.ts";
import { breaches, FAILOVER_HOOKS } from "./failover-policy.ts";

/** Where the API server finds the webhook. Without `url`, port 443 of the Service is used. */
export type Endpoint = { url?: string | undefined; serviceName: string; namespace: string };

const PIRAEUS_KINDS = ["LinstorCluster", "LinstorSatellite", "LinstorSatelliteConfiguration", "LinstorNodeConnection"];

/** Names and paths are those of Piraeus Operator. The token follows the path. */
export const HOOKS = [
  ...PIRAEUS_KINDS.map((kind) => ({ kind, group: "piraeus.io", plural: `${kind.toLowerCase()}s` })),
  { kind: "StorageClass", group: "storage.k8s.io", plural: "storageclasses" },
].map((hook) => ({
  ...hook,
  name: `v${hook.kind.toLowerCase()}.kb.io`,
  path: `/validate-${hook.group.replaceAll(".", "-")}-v1-${hook.kind.toLowerCase()}`,
}));

/**
 * A guard pod's eviction meets two webhooks. This mutating one judges it, and annotates it with `REVIEWED` if it may go
 * ahead. Its failures are ignored, because the API server would show the URL, and so the token, to whoever drains.
 */
export const EVICTION_HOOK = { kind: "Eviction", name: "drain-guard.zea.piraeus.io", path: "/review-v1-pod-eviction" };
export const EVICTION_TIMEOUT_SECONDS = 15;
export const REVIEWED = "zea.piraeus.io/reviewed";
/**
 * This validating one gets the evictions that lack the annotation, and fails closed. It knows nothing, and needs no token.
 * While no operator answers, its name is all that Zea can put into the error of `kubectl drain`.
 */
export const UNREVIEWED_HOOK = {
  kind: "UnreviewedEviction",
  name: `to-drain-regardless-delete-this-pod.${EVICTION_HOOK.name}`,
  path: "/validate-v1-pod-eviction",
};

/** The name that the API server expects in the certificate. Throws for a `url` that it would not accept. */
export function hostOf({ url, serviceName, namespace }: Endpoint): string {
  if (url === undefined) return `${serviceName}.${namespace}.svc`;
  const parsed = URL.canParse(url) ? new URL(url) : undefined;
  if (parsed?.protocol !== "https:" || parsed.href !== `${parsed.origin}/`) {
    throw new Error("the webhook's URL must have the form https://HOST:PORT, with no user, path or query");
  }
  return parsed.hostname.replace(/^\[|\]$/g, "");
}

export type WebhookSettings = Endpoint & { caBundle: string; token: string; failoverPolicy: boolean };

type Hook = { name: string; path: string };
type Rules = ValidatingWebhook["rules"];

/** Every default is spelt out, so that the result equals what the server stores. */
function webhook({ url, serviceName, namespace, caBundle }: WebhookSettings, { name, path }: Hook): ValidatingWebhook {
  const address = url
    ? { url: new URL(path, url).href }
    : { service: { namespace, name: serviceName, path, port: 443 } };
  return {
    name,
    clientConfig: { ...address, caBundle },
    failurePolicy: "Fail",
    timeoutSeconds: 5,
    matchPolicy: "Equivalent",
    sideEffects: "None",
    admissionReviewVersions: ["v1"],
    namespaceSelector: {},
    objectSelector: {},
  };
}

/** One that only the API server can call. It has to fail open, or an error would show the token. */
function privateWebhook(settings: WebhookSettings, { name, path }: Hook): ValidatingWebhook {
  return { ...webhook(settings, { name, path: `${path}/${settings.token}` }), failurePolicy: "Ignore" };
}

function rulesFor(operations: string[], group: string, resource: string, scope: string): Rules {
  return [{ operations, apiGroups: [group], apiVersions: ["v1"], resources: [resource], scope }];
}

const EVICTIONS = rulesFor(["CREATE"], "", "pods/eviction", "Namespaced");

/** An object selector would see the Eviction, which has none of its pod's labels. */
const guardsOnly = (namespace: string) => ({
  name: "guards-only",
  expression: `request.namespace == '${namespace}' && request.name.startsWith('${DRAIN_GUARD}-')`,
});

export function validatingWebhooks(settings: WebhookSettings): ValidatingWebhook[] {
  // A stopped Zea must block no StorageClass and no first install. The reconcilers validate again.
  const ofObjects = HOOKS.map(({ kind, group, plural, ...hook }) => ({
    ...privateWebhook(settings, hook),
    rules: rulesFor(["CREATE", "UPDATE"], group, plural, "Cluster"),
    ...(kind === "StorageClass" && {
      matchConditions: [{ name: "linstor-only", expression: `object.provisioner == '${CSI_DRIVER}'` }],
    }),
  }));
  const unreviewed = { name: "unreviewed", expression: `!object.?metadata.?annotations[?'${REVIEWED}'].hasValue()` };
  const matchConditions = [guardsOnly(settings.namespace), unreviewed];
  return [...ofObjects, { ...webhook(settings, UNREVIEWED_HOOK), rules: EVICTIONS, matchConditions }];
}

export function mutatingWebhooks(settings: WebhookSettings): ValidatingWebhook[] {
  const { namespace, failoverPolicy } = settings;
  const eviction = {
    ...privateWebhook(settings, EVICTION_HOOK),
    rules: EVICTIONS,
    matchConditions: [guardsOnly(namespace)],
    timeoutSeconds: EVICTION_TIMEOUT_SECONDS,
    sideEffects: "NoneOnDryRun",
  };
  const ofAgent = (failoverPolicy ? FAILOVER_HOOKS : []).map((hook) => ({
    ...webhook(settings, hook),
    rules: rulesFor(["UPDATE"], "", hook.resource, "*"),
    matchConditions: [{ name: "agent-exceeds-its-rights", expression: breaches(hook.conditions, namespace) }],
  }));
  // A second round would see what other webhooks have changed.
  return [eviction, ...ofAgent].map((one) => ({ ...one, reinvocationPolicy: "Never" }));
}

/** A chart, an administrator or a managed cluster may narrow the webhooks by their selectors. */
export function keepSelectors(wanted: ValidatingWebhook[], live: ValidatingWebhook[] = []): ValidatingWebhook[] {
  const named = (name: string): ValidatingWebhook | undefined => live.find((one) => one.name === name);
  return wanted.map((one) => {
    // Earlier releases stored the validating guard under the mutating one's name.
    const earlier = one.name === UNREVIEWED_HOOK.name ? named(EVICTION_HOOK.name) : undefined;
    const { namespaceSelector, objectSelector } = named(one.name) ?? earlier ?? one;
    return { ...one, namespaceSelector, objectSelector };
  });
}
