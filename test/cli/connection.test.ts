import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { Command } from "commander";
import { afterAll, expect, onTestFinished, test, vi } from "vitest";
import { accessOf, withConnectionFlags } from "../../src/cli/connection-flags.ts";
import { findCluster } from "../../src/cli/service.ts";

const folder = mkdtempSync(join(tmpdir(), "zea-connection-"));
afterAll(() => rmSync(folder, { recursive: true }));

function save(name, content) {
  const path = join(folder, name);
  mkdirSync(dirname(path), { recursive: true });
  writeFileSync(path, typeof content === "string" ? content : JSON.stringify(content));
  return path;
}

const pem = (body) => `-----BEGIN CERTIFICATE-----\n${body}`;
save("second/ca.crt", pem("the file's CA"));
const plugin = `console.log(JSON.stringify({ status: { token: "from-plugin" } }))`;
const KUBECONFIG = [
  join(folder, "absent"),
  save("first/config", {
    contexts: [{ name: "main", context: { cluster: "one", user: "me" } }],
    users: [
      { name: "me", user: { token: "first" } },
      { name: "sso", user: { exec: { command: process.execPath, args: ["-e", plugin] } } },
    ],
  }),
  save("second/config", {
    "current-context": "main",
    clusters: [
      { name: "one", cluster: { server: "https://one.test", "certificate-authority": "ca.crt" } },
      { name: "two", cluster: { server: "https://two.test", "insecure-skip-tls-verify": true } },
    ],
    users: [{ name: "me", user: { token: "second" } }],
  }),
].join(":");

const parse = (args) => withConnectionFlags(new Command().exitOverride()).parse(args, { from: "user" }).opts();
async function reach(args, env = { KUBECONFIG }) {
  const { access } = await accessOf(parse(args), { HOME: folder, ...env });
  const { tls, headers } = await access.credentials();
  return { server: access.server, ...tls, ...headers };
}

test("the files of KUBECONFIG are merged, the first name wins, and paths are relative to their own file", async () => {
  expect(await reach([])).toMatchObject({
    server: "https://one.test",
    authorization: "Bearer first",
    ca: pem("the file's CA"),
  });
  expect(await reach(["--user=sso"])).toMatchObject({
    server: "https://one.test",
    authorization: "Bearer from-plugin",
  });
});

test("flags win over the files", async () => {
  const ca = save("other.crt", pem("the flag's CA"));
  const args = ["--cluster=two", "--token=t", `--certificate-authority=${ca}`, "--tls-server-name=api"];
  expect(await reach([...args, "--as=u", "--as-group=a", "--as-group=b"])).toMatchObject({
    server: "https://two.test",
    authorization: "Bearer t",
    ca: pem("the flag's CA"),
    rejectUnauthorized: true,
    servername: "api",
    "impersonate-user": "u",
    "impersonate-group": ["a", "b"],
  });
  expect(await reach(["-s", "api.test:6443", "--token=t"], {})).toMatchObject({ server: "https://api.test:6443" });
  expect(["5", "2m"].map((text) => parse([`--request-timeout=${text}`]).requestTimeout)).toEqual([5_000, 120_000]);
});

test.each([
  [["--context=mian", "-s", "https://one.test"], 'there is no context "mian"'],
  [["--user=nobody"], 'there is no user "nobody"'],
  [["--as-group=a"], "name a user too"],
  [["--insecure-skip-tls-verify", "--certificate-authority=x"], "not both"],
])("%j is refused", (args, message) => expect(reach(args)).rejects.toThrow(message));

test("in a pod, a program's --context is not passed over for the pod's own cluster", async () => {
  save("home/.kube/config", {
    contexts: [{ name: "far", context: { cluster: "far" } }],
    clusters: [{ name: "far", cluster: { server: "https://far.test" } }],
  });
  const pod = { KUBERNETES_SERVICE_HOST: "127.0.0.1", KUBERNETES_SERVICE_PORT: "1" };
  onTestFinished(() => void vi.unstubAllEnvs());
  for (const [name, value] of Object.entries({ ...pod, HOME: join(folder, "home"), KUBECONFIG: "" }))
    vi.stubEnv(name, value);
  expect((await findCluster(undefined, "far")).access.server).toBe("https://far.test");
  expect((await findCluster(join(folder, "home/.kube/config"), "far")).inCluster).toBe(true);
  const home = { ...pod, HOME: join(folder, "chosen") };
  save("chosen/.kube/config", {
    "current-context": "far",
    contexts: [{ name: "far", context: { cluster: "far" } }],
    clusters: [{ name: "far", cluster: { server: "https://far.test" } }],
  });
  expect(await reach([], home)).toMatchObject({ server: "https://far.test" });
  vi.stubEnv("KUBECONFIG", KUBECONFIG);
  expect((await findCluster()).access.server).toBe("https://one.test");
});
