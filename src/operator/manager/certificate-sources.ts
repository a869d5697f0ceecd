import type { Stored } from "../../kube/resources.ts";
import { digestOf } from "../../render/names.ts";
import { certificatesIn, readValidity } from "../../runtime/pem.ts";

/** What is kept of a Secret or ConfigMap: no key and no other value. `digest` is absent if it holds no certificate. */
export type CertificateSource = {
  digest?: string | undefined;
  expires?: Date | undefined;
  data?: Record<string, string>;
};

export function keepCertificates(source: Stored<CertificateSource>): Stored<CertificateSource> {
  const { apiVersion, kind, metadata, data = {} } = source;
  const { name, namespace, uid, resourceVersion } = metadata;
  const found = (key: string): string[] =>
    certificatesIn(kind === "Secret" ? Buffer.from(data[key] ?? "", "base64").toString() : (data[key] ?? ""));
  // Only the certificates count, so writing the same ones again, with other line ends or labels, restarts nothing.
  const all = Object.keys(data).sort().flatMap(found).join("").replace(/\s/g, "");
  const [own] = found("tls.crt");
  return {
    apiVersion,
    kind,
    metadata: { name, namespace, uid, resourceVersion },
    digest: all ? digestOf(all) : undefined,
    expires: own ? expiryOf(own) : undefined,
  };
}

function expiryOf(pem: string): Date | undefined {
  try {
    return readValidity(pem).notAfter;
  } catch {
    return undefined;
  }
}
