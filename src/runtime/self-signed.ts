// The build makes this a file of its own, so that a program which never needs a certificate loads no library for one.
import { issueAuthority, issueCertificate, type KeyPair } from "./x509.ts";

const HOUR_MS = 3_600_000;

/** A certificate for localhost from an authority that is thrown away. It outlasts the process that it is made for. */
export async function selfSigned(now: Date): Promise<KeyPair> {
  const notBefore = new Date(now.getTime() - HOUR_MS);
  const validity = { notBefore, notAfter: new Date(now.getTime() + 10 * 365 * 24 * HOUR_MS) };
  const authority = await issueAuthority({ commonName: "localhost-ca", ...validity });
  const hosts = ["localhost", "127.0.0.1"];
  const { cert, key } = await issueCertificate(authority, { commonName: "localhost", hosts, ...validity });
  return { cert: cert + authority.cert, key };
}
