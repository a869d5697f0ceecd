import { readFile } from "node:fs/promises";
import tls from "node:tls";
import type { Environment } from "./proxy.ts";

/** Of Debian, Red Hat, SUSE, and Alpine or the BSDs. */
const BUNDLES = [
  "/etc/ssl/certs/ca-certificates.crt",
  "/etc/pki/tls/certs/ca-bundle.crt",
  "/etc/ssl/ca-bundle.pem",
  "/etc/ssl/cert.pem",
];

/** What this machine trusts, a company's own CA included. By itself, Node.js goes only by a list that is built in. */
export async function systemRoots(env: Environment): Promise<string[]> {
  const files = [...(env.SSL_CERT_FILE ? [env.SSL_CERT_FILE] : BUNDLES), env.NODE_EXTRA_CA_CERTS ?? ""];
  const bundles = await Promise.all(files.map((file) => readFile(file, "utf8").catch(() => [])));
  // From Node.js 22.15. It also reads the stores of macOS and Windows.
  const { getCACertificates } = tls as { getCACertificates?: (store: string) => string[] };
  return [...tls.rootCertificates, ...(getCACertificates?.("system") ?? []), ...bundles.flat()];
}
