import { createPrivateKey, X509Certificate } from "node:crypto";
import { expect, test } from "vitest";
import { readValidity } from "../../src/runtime/pem.ts";
import { issueAuthority, issueCertificate } from "../../src/runtime/x509.ts";

const validity = { notBefore: new Date("2026-01-02T03:04:05Z"), notAfter: new Date("2051-01-01T00:00:00Z") };

test("a certificate holds its names, usage and validity, and only its own authority vouches for it", async () => {
  const [authority, namesake] = await Promise.all([1, 2].map(() => issueAuthority({ commonName: "ca", ...validity })));
  const hosts = ["zea.storage.svc", "127.0.0.1", "::1"];
  const { cert, key } = await issueCertificate(authority, { commonName: "a, O=b", hosts, ...validity });
  const leaf = new X509Certificate(cert);

  expect(leaf.checkIssued(new X509Certificate(authority.cert))).toBe(true);
  expect(leaf.checkIssued(new X509Certificate(namesake.cert))).toBe(false);
  expect(leaf.verify(new X509Certificate(authority.cert).publicKey)).toBe(true);
  expect(leaf.checkPrivateKey(createPrivateKey(key))).toBe(true);
  expect([leaf.checkHost(hosts[0]), leaf.checkIP(hosts[1]), leaf.checkIP(hosts[2])]).toEqual(hosts);
  expect(leaf.subject).toBe("CN=a\\, O=b");
  expect(leaf.keyUsage).toEqual(["1.3.6.1.5.5.7.3.1"]);
  expect(leaf.ca).toBe(false);
  expect(readValidity(cert)).toEqual(validity);
});

test("text that holds no certificate has no validity", () => {
  expect(() => readValidity("not PEM")).toThrow();
});
