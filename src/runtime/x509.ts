// @peculiar/x509 throws on import unless the reflection polyfill is loaded first.
import "reflect-metadata";
import { createPrivateKey, KeyObject, webcrypto } from "node:crypto";
import { isIP } from "node:net";
import * as x509 from "@peculiar/x509";
import type { Validity } from "./pem.ts";

/** A certificate and its private key, both as PEM. */
export type KeyPair = { cert: string; key: string };

export type AuthorityRequest = Validity & { commonName: string };

export type CertificateRequest = AuthorityRequest & {
  /** DNS names and IP addresses. */
  hosts?: readonly string[];
  /** `["server"]` unless given. */
  usages?: readonly ("server" | "client")[];
};

const algorithm = { name: "ECDSA", namedCurve: "P-256", hash: "SHA-256" };
const extendedUsages = { server: x509.ExtendedKeyUsage.serverAuth, client: x509.ExtendedKeyUsage.clientAuth };

/** `pathLength` is the number of authorities that may stand below it. */
export async function issueAuthority(request: AuthorityRequest & { pathLength?: number }): Promise<KeyPair> {
  const { commonName, notBefore, notAfter, pathLength = 0 } = request;
  const keys = await generateKeys();
  const certificate = await x509.X509CertificateGenerator.createSelfSigned({
    name: [{ CN: [commonName] }],
    notBefore,
    notAfter,
    keys,
    signingAlgorithm: algorithm,
    extensions: [
      new x509.BasicConstraintsExtension(true, pathLength, true),
      new x509.KeyUsagesExtension(x509.KeyUsageFlags.keyCertSign | x509.KeyUsageFlags.cRLSign, true),
      await x509.SubjectKeyIdentifierExtension.create(keys.publicKey),
    ],
  });
  return toPem(certificate, keys);
}

/** `authority` must come from `issueAuthority`, since only P-256 keys sign here. */
export async function issueCertificate(authority: KeyPair, request: CertificateRequest): Promise<KeyPair> {
  const { commonName, notBefore, notAfter, hosts = [], usages = ["server"] } = request;
  const issuer = new x509.X509Certificate(authority.cert);
  const keys = await generateKeys();
  const names = hosts.map((value): x509.JsonGeneralName => ({ type: isIP(value) ? "ip" : "dns", value }));
  const certificate = await x509.X509CertificateGenerator.create({
    subject: [{ CN: [commonName] }],
    issuer: issuer.subjectName,
    notBefore,
    notAfter,
    publicKey: keys.publicKey,
    signingKey: await signingKeyOf(authority),
    signingAlgorithm: algorithm,
    extensions: [
      new x509.BasicConstraintsExtension(false, undefined, true),
      new x509.KeyUsagesExtension(x509.KeyUsageFlags.digitalSignature, true),
      new x509.ExtendedKeyUsageExtension(usages.map((usage) => extendedUsages[usage])),
      // Lets a verifier choose between two authorities of the same name while they overlap.
      await x509.AuthorityKeyIdentifierExtension.create(issuer.publicKey),
      ...(names.length > 0 ? [new x509.SubjectAlternativeNameExtension(names)] : []),
    ],
  });
  return toPem(certificate, keys);
}

/** The authority in `pem` as signed by `authority`. Whoever trusts that one then accepts this one's certificates. */
export async function crossSign(authority: KeyPair, pem: string): Promise<string> {
  const issuer = new x509.X509Certificate(authority.cert);
  const { subjectName, notBefore, notAfter, publicKey, extensions } = new x509.X509Certificate(pem);
  const certificate = await x509.X509CertificateGenerator.create({
    subject: subjectName,
    issuer: issuer.subjectName,
    notBefore,
    notAfter,
    publicKey,
    signingKey: await signingKeyOf(authority),
    signingAlgorithm: algorithm,
    extensions: [...extensions, await x509.AuthorityKeyIdentifierExtension.create(issuer.publicKey)],
  });
  return `${certificate.toString("pem")}\n`;
}

function signingKeyOf({ key }: KeyPair): Promise<webcrypto.CryptoKey> {
  const der = createPrivateKey(key).export({ type: "pkcs8", format: "der" });
  return webcrypto.subtle.importKey("pkcs8", der, algorithm, false, ["sign"]);
}

function generateKeys(): Promise<webcrypto.CryptoKeyPair> {
  return webcrypto.subtle.generateKey(algorithm, true, ["sign", "verify"]);
}

function toPem(certificate: x509.X509Certificate, keys: webcrypto.CryptoKeyPair): KeyPair {
  return {
    cert: `${certificate.toString("pem")}\n`,
    key: KeyObject.from(keys.privateKey).export({ type: "pkcs8", format: "pem" }).toString(),
  };
}
