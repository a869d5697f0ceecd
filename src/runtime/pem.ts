// Reading certificates. Issuing them is in x509.ts, whose library most programs need not load.
import { X509Certificate } from "node:crypto";

export type Validity = { notBefore: Date; notAfter: Date };

/** Each certificate in `text`, as PEM. Keys and whatever else stands between them are passed over. */
export function certificatesIn(text: string): string[] {
  return text.match(/-----BEGIN CERTIFICATE-----[^-]+-----END CERTIFICATE-----/g) ?? [];
}

/** Of the first certificate in `pem`. Throws if there is none. */
export function readValidity(pem: string): Validity {
  const { validFrom, validTo } = new X509Certificate(pem);
  return { notBefore: new Date(validFrom), notAfter: new Date(validTo) };
}
