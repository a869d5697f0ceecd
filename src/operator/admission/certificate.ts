/** What the webhook's Secret should hold. Each certificate has an authority of its own, whose key is thrown away. */
import { createHmac, createPrivateKey, X509Certificate } from "node:crypto";
import { isIP } from "node:net";
import { createSecureContext } from "node:tls";
import { certificatesIn, readValidity } from "../../runtime/pem.ts";
import { issueAuthority, issueCertificate, type KeyPair } from "../../runtime/x509.ts";

const HOUR_MS = 3_600_000;
const LIFETIME_MS = 365 * 24 * HOUR_MS;
/** An API server whose clock is behind must not find a new certificate premature. */
const BACKDATE_MS = 24 * HOUR_MS;
/** How long earlier authorities stay trusted, which is ample time for every replica to change over. */
export const OVERLAP_MS = HOUR_MS;

export type Credentials = KeyPair & {
  /** The PEM of the authority that signed `cert`, then those of earlier certificates that may still be served. */
  authorities: [string, ...string[]];
};

type SecretData = Record<string, string>;

export function toSecretData({ cert, key, authorities }: Credentials): SecretData {
  return { "tls.crt": base64(cert), "tls.key": base64(key), "ca.crt": caBundle(authorities) };
}

export function caBundle(authorities: readonly string[]): string {
  return base64(authorities.join(""));
}

/**
 * The end of the webhooks' paths. The API server shows no certificate of its own, so it is told from other callers by
 * knowing this. It changes with the key, and gives nothing of that away.
 */
export function tokenOf({ key }: KeyPair): string {
  return createHmac("sha256", key).update("webhook path").digest("hex").slice(0, 32);
}

const base64 = (text: string): string => Buffer.from(text).toString("base64");
const decoded = (text = ""): string => Buffer.from(text, "base64").toString();

/** Undefined if anything is missing, unreadable or does not fit together. */
export function fromSecretData(data: SecretData | undefined): Credentials | undefined {
  const cert = decoded(data?.["tls.crt"]);
  const key = decoded(data?.["tls.key"]);
  try {
    const leaf = new X509Certificate(cert);
    const blocks = certificatesIn(decoded(data?.["ca.crt"]));
    const [issuer, ...earlier] = blocks.map((block) => new X509Certificate(block));
    if (!issuer || !leaf.verify(issuer.publicKey) || !leaf.checkPrivateKey(createPrivateKey(key))) return undefined;
    createSecureContext({ cert, key });
    return { cert, key, authorities: [issuer.toString(), ...earlier.map(String)] };
  } catch {
    return undefined;
  }
}

export function isValid({ cert }: KeyPair, now: Date): boolean {
  const { notBefore, notAfter } = readValidity(cert);
  return notBefore <= now && now < notAfter;
}

function covers({ cert }: KeyPair, host: string): boolean {
  const leaf = new X509Certificate(cert);
  return Boolean(isIP(host) ? leaf.checkIP(host) : leaf.checkHost(host, { subject: "never" }));
}

/** When the Secret next needs a change by the passing of time: a renewal, or the end of an overlap. */
export function dueAt(credentials: Credentials): number {
  const overlapEnds = readValidity(credentials.cert).notBefore.getTime() + BACKDATE_MS + OVERLAP_MS;
  return Math.min(renewsAt(credentials), credentials.authorities.length > 1 ? overlapEnds : Number.POSITIVE_INFINITY);
}

function renewsAt({ cert }: KeyPair): number {
  const { notBefore, notAfter } = readValidity(cert);
  return notAfter.getTime() - (notAfter.getTime() - notBefore.getTime()) / 3;
}

/** `why` is set if the credentials differ from the stored ones. */
type Wanted = { credentials: Credentials; why?: string };

/**
 * What the Secret should hold now. `inUse` are the authorities that this replica knows to be needed;
 * they outlive a Secret that was lost.
 */
export async function wantedCredentials(
  stored: Credentials | undefined,
  { host, now, inUse }: { host: string; now: Date; inUse: readonly string[] },
): Promise<Wanted> {
  const why = whyIssue(stored, host, now);
  if (stored && why === undefined) {
    if (now.getTime() < dueAt(stored)) return { credentials: stored };
    return { credentials: { ...stored, authorities: [stored.authorities[0]] }, why: "the overlap has ended" };
  }

  const validity = { notBefore: new Date(+now - BACKDATE_MS), notAfter: new Date(+now + LIFETIME_MS) };
  // Keeping the old names lets replicas with different settings agree on one certificate during a rolling update.
  const hosts = [...new Set([host, ...(stored && !covers(stored, host) ? hostsOf(stored) : [])])];
  const authority = await issueAuthority({ commonName: "Zea webhook authority", ...validity });
  const pair = await issueCertificate(authority, { commonName: "Zea webhook", hosts, ...validity });
  const earlier = [...new Set([...inUse, ...(stored?.authorities ?? [])])]
    .filter((pem) => readValidity(pem).notAfter > now)
    .slice(0, 8);
  return { credentials: { ...pair, authorities: [new X509Certificate(authority.cert).toString(), ...earlier] }, why };
}

function whyIssue(stored: Credentials | undefined, host: string, now: Date): string | undefined {
  if (!stored) return "the Secret was missing or damaged";
  if (!isValid(stored, now)) return "the certificate was not valid at this time";
  if (!covers(stored, host)) return `the certificate did not name ${host}`;
  return now.getTime() >= renewsAt(stored) ? "the certificate was due for renewal" : undefined;
}

function hostsOf({ cert }: KeyPair): string[] {
  const names = new X509Certificate(cert).subjectAltName?.split(", ") ?? [];
  return names.flatMap((name) => /^(?:DNS|IP Address):([\w.:-]+)$/.exec(name)?.[1] ?? []);
}
