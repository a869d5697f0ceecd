/**
 * What the Secrets of one CA should hold next.
 *
 * LINSTOR's image trusts only the first certificate in `ca.crt`, so old and new CA cannot be trusted side by side.
 * Instead the old CA signs the new one, and new certificates come with that signature. Both CAs then accept them:
 *
 * 1. The controller gets a new certificate, and still trusts the old CA.
 * 2. Once it runs with that, its peers get a new certificate, and trust the new CA.
 * 3. Once they all run with that, the controller trusts the new CA.
 *
 * Any two ends can connect at every moment, and each satellite restarts once.
 */
import { createPrivateKey, X509Certificate } from "node:crypto";
import { COMPONENT } from "../../../render/names.ts";
import { readValidity, type Validity } from "../../../runtime/pem.ts";
import type { CertificateRequest, KeyPair } from "../../../runtime/x509.ts";

const DAY_MS = 86_400_000;
/** Renewal is due after half of it, so the operator may be away for five years. */
export const LIFETIME_MS = 3_650 * DAY_MS;

export type Side = "api" | "internal";
export type Role = "authority" | "controller" | "peers";

/** A Secret's keys as text, and the value of `spec.autoTLS.renewal` that it was made for. */
export type Content = { files: Record<string, string>; renewal: string };
export type Secrets = Partial<Record<Role, Content>>;

export type Facts = {
  side: Side;
  namespace: string;
  now: Date;
  renewal: string;
  /** What keeps the controller from restarting now. */
  restartObstacle: string | undefined;
  /** What is missing until the controller, and all of its peers, run with what their Secrets hold. */
  controllerGap: string | undefined;
  peersGap: string | undefined;
};

export type Step =
  | { act: "write"; role: Role; content: Content; why: string }
  | { act: "wait"; why: string }
  | { act: "none"; authorityLost: boolean };

/** In the CA's Secret during a renewal: the old CA, and the new one as signed by it. */
const PREVIOUS = "previous.crt";
const CROSS_SIGNED = "cross-signed.crt";

/** One step. Call it again after a write, with facts that take the write into account. */
export async function nextStep(secrets: Secrets, facts: Facts): Promise<Step> {
  const { authority } = secrets;
  const issuer = pairIn(authority, facts.now);
  if (!authority || !issuer) return withoutAuthority(secrets, facts);
  const { [PREVIOUS]: previous, [CROSS_SIGNED]: crossSigned = "" } = authority.files;

  const mend = async (role: "controller" | "peers", trusted: string): Promise<Step | undefined> => {
    const stored = secrets[role];
    const pair = pairIn(stored, facts.now);
    const write = ({ cert, key }: KeyPair, why: string): Step => {
      const files = { "tls.crt": cert, "tls.key": key, "ca.crt": trusted };
      return { act: "write", role, content: { files, renewal: authority.renewal }, why };
    };
    if (pair && isSignedBy(pair, issuer.cert))
      return stored?.files["ca.crt"] === trusted ? undefined : write(pair, "it trusted another CA");
    if (role === "peers" && pair && previous && facts.controllerGap) return { act: "wait", why: facts.controllerGap };
    const { issueCertificate } = await import("../../../runtime/x509.ts");
    const { cert, key } = await issueCertificate(issuer, { ...subjectOf(role, facts), ...readValidity(issuer.cert) });
    return write({ cert: cert + crossSigned, key }, pair ? "there is a new CA" : "it was missing or unusable");
  };
  const step = (await mend("controller", previous ?? issuer.cert)) ?? (await mend("peers", issuer.cert));
  if (step) return step;

  const why = whyRenew(issuer, authority, facts);
  if (!previous && !why) return { act: "none", authorityLost: false };
  const obstacle = (previous && facts.peersGap) || facts.restartObstacle;
  if (obstacle) return { act: "wait", why: obstacle };
  if (!previous && why) return newAuthority(facts, why, issuer);
  const content = { ...authority, files: { "tls.crt": issuer.cert, "tls.key": issuer.key } };
  return { act: "write", role: "authority", content, why: "nothing uses the old CA any more" };
}

/** Without the old key a new CA cuts the controller off until its peers have restarted, so working certificates stay. */
async function withoutAuthority({ controller, peers }: Secrets, facts: Facts): Promise<Step> {
  const works = [controller, peers].every((content) => {
    const pair = pairIn(content, facts.now);
    return content && pair && !whyRenew(pair, content, facts);
  });
  return works ? { act: "none", authorityLost: true } : newAuthority(facts, "it was missing or unusable");
}

async function newAuthority({ side, now, renewal }: Facts, why: string, previous?: KeyPair): Promise<Step> {
  // Loaded late, since the library costs memory and is needed once in years.
  const { crossSign, issueAuthority } = await import("../../../runtime/x509.ts");
  // A node whose clock is behind must not find a certificate premature.
  const validity: Validity = { notBefore: new Date(+now - DAY_MS), notAfter: new Date(+now + LIFETIME_MS) };
  const commonName = `Zea LINSTOR ${side} CA ${now.toISOString()}`;
  const { cert, key } = await issueAuthority({ commonName, pathLength: 1, ...validity });
  const bridge = previous && { [PREVIOUS]: previous.cert, [CROSS_SIGNED]: await crossSign(previous, cert) };
  const files = { "tls.crt": cert, "tls.key": key, ...bridge };
  return { act: "write", role: "authority", content: { files, renewal }, why };
}

function whyRenew({ cert }: KeyPair, stored: Content, { now, renewal }: Facts): string | undefined {
  if (renewal && renewal !== stored.renewal) return "spec.autoTLS.renewal has changed";
  return +readValidity(cert).notAfter - +now < LIFETIME_MS / 2 ? "half of its lifetime has passed" : undefined;
}

/** The controller serves the API, and is the satellites' client. So a satellite's key commands no other satellite. */
function subjectOf(role: Role, { side, namespace }: Facts): Omit<CertificateRequest, keyof Validity> {
  const name = COMPONENT.controller;
  if (side === "internal") {
    return role === "controller"
      ? { commonName: name, usages: ["client"] }
      : { commonName: COMPONENT.satellite, usages: ["server"] };
  }
  if (role === "peers") return { commonName: "linstor-client", usages: ["client"] };
  const service = ["", `.${namespace}`, `.${namespace}.svc`, `.${namespace}.svc.cluster.local`];
  // The last two are for `kubectl port-forward`.
  return { commonName: name, hosts: [...service.map((rest) => name + rest), "localhost", "127.0.0.1"] };
}

/** Undefined if the certificate is missing, damaged or expired, or the key is not its own. */
function pairIn(content: Content | undefined, now: Date): KeyPair | undefined {
  const { "tls.crt": cert = "", "tls.key": key = "" } = content?.files ?? {};
  try {
    const fits = new X509Certificate(cert).checkPrivateKey(createPrivateKey(key));
    return fits && now < readValidity(cert).notAfter ? { cert, key } : undefined;
  } catch {
    return undefined;
  }
}

function isSignedBy({ cert }: KeyPair, authority: string): boolean {
  return new X509Certificate(cert).verify(new X509Certificate(authority).publicKey);
}
