import type { Named } from "../../kube/model/object.ts";
import { diagnosis } from "../../reasons/catalogue.ts";
import { certificatesIn, readValidity } from "../../runtime/pem.ts";
import { about, type CheckResult, type Reporter } from "./result.ts";

export type SecretOrConfigMap = Named & { data?: Record<string, string> | undefined };

const DAY_MS = 86_400_000;

/** Each `*.crt` of the given Secrets and ConfigMaps. */
export function* checkCertificates(holders: readonly SecretOrConfigMap[], now: Date): Iterable<CheckResult> {
  for (const { kind, metadata, data = {} } of holders) {
    // The cluster's own authority is in every namespace, and is not Zea's to renew.
    if (metadata.name === "kube-root-ca.crt") continue;
    for (const [key, value] of Object.entries(data).filter(([key, value]) => key.endsWith(".crt") && value)) {
      const text = kind === "Secret" ? Buffer.from(value, "base64").toString() : value;
      yield judge(about(kind, metadata.name), key, certificatesIn(text), +now);
    }
  }
}

function judge(say: Reporter, key: string, pems: string[], now: number): CheckResult {
  const spans = pems.flatMap(spanOf).sort((a, b) => a.to - b.to);
  // A chain expires with its earliest certificate. A CA bundle keeps old CAs, so it lasts as long as its newest.
  const span = key === "tls.crt" ? spans[0] : spans.at(-1);
  if (!span) return say("certificates", "error", diagnosis("CertificateUnreadable", { key }));
  const when = (time: number): string => `${new Date(time).toISOString().slice(0, 16).replace("T", " ")} UTC`;
  if (now >= span.to)
    return say("certificates", "error", diagnosis("CertificateExpired", { key, time: when(span.to) }));
  if (now < span.from) {
    return say("certificates", "warning", diagnosis("CertificateNotYetValid", { key, time: when(span.from) }));
  }
  // cert-manager renews with a third of the lifetime left, so a short-lived one is no cause for alarm until later.
  const soon = span.to - now < Math.min(30 * DAY_MS, (span.to - span.from) / 4);
  if (soon) return say("certificates", "warning", diagnosis("CertificateExpiring", { key, time: when(span.to) }));
  return say("certificates", "ok", "valid");
}

function spanOf(pem: string): { from: number; to: number }[] {
  try {
    const { notBefore, notAfter } = readValidity(pem);
    return [{ from: notBefore.getTime(), to: notAfter.getTime() }];
  } catch {
    return [];
  }
}
