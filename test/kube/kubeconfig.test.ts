import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { kubeconfigAccess } from "../../src/kube/kubeconfig.ts";

function save(user: object, cluster: object = {}) {
  const folder = mkdtempSync(join(tmpdir(), "zea-kubeconfig-"));
  onTestFinished(() => rmSync(folder, { recursive: true }));
  const config = {
    "current-context": "unfinished",
    contexts: [{ name: "mine", context: { cluster: "c", user: "u", namespace: "storage" } }],
    clusters: [{ name: "c", cluster: { server: "https://127.0.0.1:1/", ...cluster } }],
    users: [{ name: "u", user }],
  };
  writeFileSync(join(folder, "key.pem"), "KEY");
  writeFileSync(join(folder, "config"), JSON.stringify(config));
  return join(folder, "config");
}

test("certificates come inline or from files beside the kubeconfig, for the chosen context", async () => {
  const user = { "client-certificate-data": btoa("CERT"), "client-key": "key.pem" };
  const file = save(user, { "certificate-authority-data": btoa("CA"), "tls-server-name": "api" });
  const access = await kubeconfigAccess(file, "mine");
  expect(access).toMatchObject({ server: "https://127.0.0.1:1", namespace: "storage" });
  const tls = { ca: "CA", cert: "CERT", key: "KEY", servername: "api", rejectUnauthorized: true };
  expect(await access.credentials()).toEqual({ tls, headers: {} });
  await expect(kubeconfigAccess(file)).rejects.toThrow('there is no context "unfinished"');
});

test("the file is read as kubectl reads it, with merge keys, `yes` and a key given twice", async () => {
  const file = save({});
  const lines = [
    "current-context: old",
    "current-context: mine",
    "contexts: [{name: mine, context: {cluster: b}}]",
    "clusters:",
    "- {name: a, cluster: &a {server: 'https://127.0.0.1:1'}}",
    "- {name: b, cluster: {<<: *a, insecure-skip-tls-verify: yes}}",
  ];
  writeFileSync(file, `\ufeff${lines.join("\r")}`);
  const access = await kubeconfigAccess(file);
  expect(access.server).toBe("https://127.0.0.1:1");
  expect((await access.credentials()).tls.rejectUnauthorized).toBe(false);
});

test.each([
  ["", "no context is chosen"],
  ["a-token", "it is not a map with clusters, users and contexts"],
  ["current-context: a\ncontexts: [{name: a}]", 'context "a" names no cluster with a server'],
  [Buffer.from("\ufeffkind: Config", "utf16le"), "not valid for encoding utf-8"],
])("a file that leads nowhere says why: %#", async (content, message) => {
  const file = save({});
  writeFileSync(file, content);
  await expect(kubeconfigAccess(file)).rejects.toThrow(message);
});

test("an exec login supplies the token", async () => {
  const args = ["-e", 'console.log(JSON.stringify({ status: { token: "granted" } }))'];
  const access = await kubeconfigAccess(save({ exec: { command: process.execPath, args } }), "mine");
  expect((await access.credentials()).headers).toEqual({ authorization: "Bearer granted" });
});
