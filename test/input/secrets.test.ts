// Files with secrets, as Windows, macOS and editors save them.
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { afterAll, expect, test } from "vitest";
import { decrypterOf, encrypterOf } from "../../src/cli/backup/keys.ts";
import { kubeconfigAccess } from "../../src/kube/kubeconfig.ts";
import { loginIn } from "../../src/kube/login-plugin.ts";
import { either, expectSurvives } from "./damage.ts";

const folder = mkdtempSync(join(tmpdir(), "zea-secrets-"));
afterAll(() => rmSync(folder, { recursive: true }));
function saved(content) {
  writeFileSync(join(folder, "file"), content);
  return join(folder, "file");
}

const SAVES = {
  "Windows line ends": (text) => text.replaceAll("\n", "\r\n"),
  "a byte-order mark": (text) => `\uFEFF${text}`,
  "UTF-16": (text) => Buffer.from(`\uFEFF${text}`, "utf16le"),
  "an empty last line": (text) => `${text}\n`,
};
const PEM = "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n";

async function credentialsWith(field, content) {
  const entry = { [field]: saved(content) };
  const overrides = { cluster: { server: "https://api.test", ...entry }, user: entry };
  return (await kubeconfigAccess([], undefined, overrides)).credentials();
}

async function opens(first, second) {
  const encrypter = await encrypterOf({ passphraseFile: saved(first) });
  encrypter.setScryptWorkFactor(2);
  const sealed = await encrypter.encrypt("data");
  return (await decrypterOf({ passphraseFile: saved(second) })).decrypt(sealed).then(Boolean, () => false);
}

test.each(Object.keys(SAVES))("a token, a certificate and a passphrase are the same with %s", async (how) => {
  const save = SAVES[how];
  expect((await credentialsWith("tokenFile", save("a.b\n"))).headers.authorization).toBe("Bearer a.b");
  expect((await credentialsWith("certificate-authority", save(PEM))).tls.ca.trim().split(/\r?\n/).join("\n")).toBe(
    PEM.trim(),
  );
  expect(await opens(save("caf\u00e9 noir\n"), "caf\u00e9 noir")).toBe(true);
  expect(await opens("caf\u00e9 noir", save("caf\u00e9 noir\n"))).toBe(true);
});

test.each([
  ["caf\u00e9", "cafe\u0301", true],
  ["cafe\u0301", "caf\u00e9", true],
  ["word", "word \n", true],
  [" word ", " word ", true],
  [" word ", "word", false],
  ["word", "Word", false],
])("what %j has encrypted, %j opens: %s", async (first, second, expected) => {
  expect(await opens(first, second)).toBe(expected);
});

test.each([
  ["tokenFile", "\n", "token"],
  ["tokenFile", "one\ntwo\n", "token"],
  ["client-key", "", "PEM"],
  ["client-certificate", PEM.replaceAll("\n", " "), "PEM"],
  ["certificate-authority", Buffer.from("30820100a0030201", "hex"), "PEM"],
])("a useless %s is refused by name (%#)", async (field, content, what) => {
  await expect(credentialsWith(field, content)).rejects.toThrow(`${field} ${join(folder, "file")} holds no ${what};`);
});

test("a damaged kubeconfig gives credentials or a clear error, which repeats no secret", () => {
  const user = { username: "me", password: "hunter2", as: "ann", "as-groups": ["a"], "as-user-extra": { a: ["b"] } };
  const cluster = {
    server: "https://api.test",
    "proxy-url": "http://proxy.test",
    "certificate-authority-data": "Q0E=",
  };
  const config = {
    "current-context": "c",
    contexts: [{ name: "c", context: { cluster: "c", user: "u", namespace: "a" } }],
    clusters: [{ name: "c", cluster }],
    users: [{ name: "u", user }],
  };
  const read = async (text) => (await kubeconfigAccess(saved(text))).credentials();
  return expectSurvives(either(config), read, 100, /^(?!.*hunter2)((proxy-url in )?kubeconfig |to act as a group)/s);
});

test("a login plugin's damaged answer gives a login or none", () => {
  const read = (text) => expect(typeof (loginIn(text)?.token ?? "")).toBe("string");
  return expectSurvives(either({ status: { token: "a", expirationTimestamp: "2027-01-01T00:00:00Z" } }), read, 100);
});
