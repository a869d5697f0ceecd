import { chmodSync, mkdtempSync, readFileSync, rmSync, statSync, writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { text } from "node:stream/consumers";
import { expect, onTestFinished, test } from "vitest";
import { kubeconfigAccess } from "../../src/kube/kubeconfig.ts";
import { serve } from "./go-betweens.ts";

const KEY = "-----BEGIN PRIVATE KEY-----\nAAAA\n";

function save(user: object, cluster: object = {}) {
  const folder = mkdtempSync(join(tmpdir(), "zea-kubeconfig-"));
  onTestFinished(() => rmSync(folder, { recursive: true }));
  const config = {
    "current-context": "unfinished",
    contexts: [{ name: "mine", context: { cluster: "c", user: "u", namespace: "storage" } }],
    clusters: [{ name: "c", cluster: { server: "https://127.0.0.1:1/", ...cluster } }],
    users: [{ name: "u", user }],
  };
  writeFileSync(join(folder, "key.pem"), KEY);
  writeFileSync(join(folder, "config"), JSON.stringify(config));
  return join(folder, "config");
}

test("certificates come inline or from files beside the kubeconfig, for the chosen context", async () => {
  const user = { "client-certificate-data": btoa("CERT"), "client-key": "key.pem" };
  const file = save(user, { "certificate-authority-data": btoa("CA"), "tls-server-name": "api" });
  const access = await kubeconfigAccess(file, "mine");
  expect(access).toMatchObject({ server: "https://127.0.0.1:1", namespace: "storage" });
  const tls = { ca: "CA", cert: "CERT", key: KEY, servername: "api", rejectUnauthorized: true };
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
  [Buffer.from("kind: Config", "utf16le"), "not UTF-8 text"],
])("a file that leads nowhere says why: %#", async (content, message) => {
  const file = save({});
  writeFileSync(file, content);
  await expect(kubeconfigAccess(file)).rejects.toThrow(message);
});

const printing = (status) => ({
  exec: {
    command: process.execPath,
    args: ["-p", `JSON.stringify({ status: { token: "t" + process.pid, ${status} } })`],
  },
});

test("a plugin runs again only when its token has expired or was refused", async () => {
  const lasting = await kubeconfigAccess(save(printing("")), "mine");
  const [first, second] = await Promise.all([lasting.credentials(), lasting.credentials()]);
  expect(first.headers.authorization).toMatch(/^Bearer t\d+$/);
  expect(second).toEqual(first);
  expect(await lasting.credentials(true)).not.toEqual(first);
  const brief = await kubeconfigAccess(save(printing('expirationTimestamp: "2020-01-01T00:00:00Z"')), "mine");
  expect(await brief.credentials()).not.toEqual(await brief.credentials());
});

test("a plugin may give a certificate", async () => {
  const access = await kubeconfigAccess(save(printing('clientCertificateData: "C", clientKeyData: "K"')), "mine");
  expect((await access.credentials()).tls).toMatchObject({ cert: "C", key: "K" });
});

test.each([
  [{ command: "./absent", installHint: "get it from IT" }, /cannot be run .*; get it from IT$/],
  [{ command: "false" }, /exited with code 1$/],
  [
    { command: "echo", args: ["{hunter2"] },
    /printed no ExecCredential with a token, or with a certificate and its key$/,
  ],
  [{ command: "true", interactiveMode: "Always" }, /needs a terminal/],
])("the plugin %j fails with its cause", async (exec, message) => {
  await expect((await kubeconfigAccess(save({ exec }), "mine")).credentials()).rejects.toThrow(message);
});

test("no credentials go to a plain http:// server", async () => {
  const access = await kubeconfigAccess(save({ token: "t" }, { server: "http://127.0.0.1:1" }), "mine");
  expect((await access.credentials()).headers).toEqual({});
});

test("an expired OIDC token is renewed, and the file gets the new tokens, since the old one is spent", async () => {
  const jwt = (exp) => `h.${Buffer.from(JSON.stringify({ exp })).toString("base64url")}.s`;
  const forms = [];
  const port = await serve(
    createServer(async (request, response) => {
      if (request.method === "GET") return response.end(`{"token_endpoint":"http://127.0.0.1:${port}/token"}`);
      if (request.headers.authorization) return response.writeHead(400).end('{"error":"invalid_client"}');
      forms.push(await text(request));
      response.end(JSON.stringify({ id_token: jwt(2 ** 33), refresh_token: "second" }));
    }),
  );
  const config = {
    "idp-issuer-url": `http://127.0.0.1:${port}`,
    "client-id": "k",
    "id-token": jwt(1),
    "refresh-token": "first",
  };
  const file = save({ "auth-provider": { name: "oidc", config } });
  chmodSync(file, 0o600);
  for (const _ of [1, 2]) {
    const { headers } = await (await kubeconfigAccess(file, "mine")).credentials();
    expect(headers).toEqual({ authorization: `Bearer ${jwt(2 ** 33)}` });
  }
  expect(forms).toEqual(["grant_type=refresh_token&refresh_token=first&client_id=k"]);
  expect(readFileSync(file, "utf8")).toContain("refresh-token: second");
  expect(statSync(file).mode & 0o777).toBe(0o600);
});
