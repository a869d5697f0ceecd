import { mutatingWebhooks } from "../../src/operator/admission/webhooks.ts";
import { MUTATING_CONFIGURATION } from "../../src/render/names.ts";
import { freePort } from "../../src/sandbox/loopback.ts";

/** The configuration that holds the agent's policy, as an operator that has since stopped would leave it. */
export async function failoverPolicy(namespace: string) {
  const url = `https://127.0.0.1:${await freePort()}`;
  return {
    apiVersion: "admissionregistration.k8s.io/v1",
    kind: "MutatingWebhookConfiguration",
    metadata: { name: MUTATING_CONFIGURATION },
    webhooks: mutatingWebhooks({ url, namespace, token: "unused", failoverPolicy: true }),
  };
}
