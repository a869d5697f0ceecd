// Each set-up is tried with the real kubectl and with Zea, against a real API server.
import { spawn } from "node:child_process";
import { once } from "node:events";
import { chmodSync, mkdirSync, mkdtempSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { KubeClient } from "../../src/kube/client.ts";
import { kubeconfigAccess } from "../../src/kube/kubeconfig.ts";
import { kinds } from "../../src/kube/resources.ts";
import { portForward } from "../../src/kube/streams.ts";
import { run } from "../../src/runtime/subprocess.ts";
import { binaries, useControlPlane } from "../support/control-plane.ts";
import { zea } from "../support/programs.ts";
import { startFront, startSocksProxy, startWebProxy } from "./go-betweens.ts";
import { testSignal } from "./support.ts";

const plane = useControlPlane();
/** Only a proxy can get there, since the name does not resolve. */
const hidden = () => ({ server: plane.url.replace("127.0.0.1", "api.test"), "tls-server-name": "localhost" });

function save({ cluster = {}, user = { token: plane.token }, files = {}, encode = (text) => text }) {
  const folder = mkdtempSync(join(plane.folder, "reach-"));
  mkdirSync(join(folder, "bin"));
  for (const [name, text] of Object.entries(files)) {
    writeFileSync(join(folder, name), text);
    chmodSync(join(folder, name), 0o700);
  }
  const config = {
    "current-context": "c",
    contexts: [
      { name: "unfinished", context: { user: "gone" } },
      { name: "c", context: { cluster: "c", user: "u" } },
    ],
    clusters: [{ name: "c", cluster: { server: plane.url, "certificate-authority-data": btoa(plane.ca), ...cluster } }],
    users: [{ name: "u", user }],
  };
  writeFileSync(join(folder, "config"), encode(JSON.stringify(config)));
  return { folder, file: join(folder, "config") };
}

async function kubectlProxy() {
  const child = spawn(binaries.kubectl, ["proxy", "--port=0", `--kubeconfig=${plane.kubeconfig}`], { env: {} });
  onTestFinished(() => void child.kill());
  return /:(\d+)/.exec(String(await once(child.stdout, "data")))[1];
}

const plugin = (before = "") => `#!/bin/sh
${before}
echo '{"apiVersion":"client.authentication.k8s.io/v1","kind":"ExecCredential","status":{"token":"${plane.token}"}}'`;
const exec = { apiVersion: "client.authentication.k8s.io/v1", command: "bin/login", interactiveMode: "IfAvailable" };

const SETUPS = {
  "proxy-url with a password": async () => {
    const { port } = await startWebProxy({ login: "me:p@ss" });
    return { cluster: { ...hidden(), "proxy-url": `http://me:p%40ss@127.0.0.1:${port}` } };
  },
  "a proxy that speaks TLS": async () => {
    const { port } = await startWebProxy({ tls: plane.serving });
    return { cluster: { ...hidden(), "proxy-url": `https://localhost:${port}` } };
  },
  "a SOCKS proxy": async () => ({
    cluster: { ...hidden(), "proxy-url": `socks5://127.0.0.1:${(await startSocksProxy()).port}` },
  }),
  HTTPS_PROXY: async () => ({
    cluster: hidden(),
    env: { https_proxy: `127.0.0.1:${(await startWebProxy()).port}`, NO_PROXY: "10.0.0.0/8,.svc" },
  }),
  "kubectl proxy": async () => ({ cluster: { server: `http://127.0.0.1:${await kubectlProxy()}` } }),
  "kubectl proxy, without a scheme": async () => ({
    cluster: { server: `127.0.0.1:${await kubectlProxy()}`, "certificate-authority-data": undefined },
    user: {},
  }),
  "a front with only HTTP/1.1": async () => ({
    cluster: { server: `https://127.0.0.1:${await startFront(plane, "/k8s/c-1")}/k8s/c-1` },
  }),
  DISABLE_HTTP2: () => ({ env: { DISABLE_HTTP2: "1" } }),
  "a CA that only the machine trusts": () => ({
    cluster: { "certificate-authority-data": undefined },
    env: { SSL_CERT_FILE: join(save({ files: { ca: plane.ca } }).folder, "ca") },
  }),
  "the server's own certificate as its CA": () => ({
    cluster: { "certificate-authority-data": btoa(plane.serving.cert) },
  }),
  "a plugin beside the kubeconfig": () => ({ user: { exec }, files: { "bin/login": plugin() } }),
  "a token beside a plugin that is not installed": () => ({ user: { exec, token: plane.token } }),
  "acting as another, with extras": () => ({
    user: { token: plane.token, as: "x", "as-groups": ["system:masters"], "as-user-extra": { "a.test/b": ["c", "d"] } },
  }),
  "UTF-16": () => ({ encode: (text) => Buffer.from(`\uFEFF${text}\r\n`, "utf16le") }),
};

test.each(Object.keys(SETUPS))(
  "%s: where kubectl gets through, so do reads, writes, watches and streams",
  async (name) => {
    const { env = {}, ...setup } = await SETUPS[name]();
    const { file, folder } = save(setup);
    const theirs = await run(binaries.kubectl, ["get", "--raw=/api", `--kubeconfig=${file}`], {
      env: { ...env, HOME: folder },
    });
    // With --raw, kubectl leaves out the prefix.
    if (!name.includes("front")) expect(theirs).toMatchObject({ code: 0 });

    const client = new KubeClient(await kubeconfigAccess(file, undefined, {}, env));
    onTestFinished(() => client.close());
    const target = { namespace: "default", name: "reach" };
    const { resourceVersion } = (await client.pages(kinds.ConfigMap, { namespace: "default" }).next()).value;
    const events = [];
    const scope = { namespace: "default", resourceVersion, timeoutSeconds: 60 };
    client.watch(kinds.ConfigMap, scope, ({ type }) => events.push(type), testSignal()).catch(() => {});
    const data = { text: "ü".repeat(100_000) };
    await client.create({ apiVersion: "v1", kind: "ConfigMap", metadata: target, data });
    const copies = await Promise.all([1, 2, 3].map(() => client.get(kinds.ConfigMap, target)));
    expect(copies.map((copy) => copy.data)).toEqual([data, data, data]);
    // The precondition is in the body of the request.
    expect(await client.delete(kinds.ConfigMap, target, { uid: "another" })).toBe(false);
    expect(await client.delete(kinds.ConfigMap, target)).toBe(true);
    await expect.poll(() => events).toEqual(["ADDED", "DELETED"]);
    await expect(portForward(client, target, 80)).rejects.toThrow('pods "reach" not found');
  },
);

test("a proxy that refuses is named, and its password is not", async () => {
  const { port } = await startWebProxy({ login: "me:right" });
  const { file } = save({ cluster: { ...hidden(), "proxy-url": `http://me:hunter2@127.0.0.1:${port}` } });
  const { stdout, stderr } = await zea(["status", `--kubeconfig=${file}`]);
  expect(stdout + stderr).toContain(`proxy 127.0.0.1:${port}: it answered 407`);
  expect(stdout + stderr).not.toContain("hunter2");
});

test("the built program finds its SOCKS bundle, shows what a plugin prints, and tells it what kubectl does", async () => {
  const { port, asked } = await startSocksProxy();
  const extensions = [{ name: "client.authentication.k8s.io/exec", extension: { audience: "a" } }];
  const { file, folder } = save({
    cluster: { ...hidden(), "proxy-url": `socks5://127.0.0.1:${port}`, extensions },
    user: { exec: { ...exec, provideClusterInfo: true, env: [{ name: "CODE", value: "WXYZ" }] } },
    files: {
      "bin/login": plugin('echo "Enter $CODE" >&2; printf "%s\\n" "$KUBERNETES_EXEC_INFO" | head -1 >> "$0.told"'),
    },
  });
  const { stderr } = await zea(["status", `--kubeconfig=${file}`]);
  expect(stderr).toContain("Enter WXYZ");
  expect(asked).toContain("api.test");
  await run(binaries.kubectl, ["get", "--raw=/api", `--kubeconfig=${file}`], {
    env: { HOME: folder, PATH: process.env.PATH },
  });
  const told = readFileSync(join(folder, "bin/login.told"), "utf8").trim().split("\n");
  expect(told).toHaveLength(2);
  expect(JSON.parse(told[0])).toEqual(JSON.parse(told[1]));
});
