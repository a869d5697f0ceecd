import { mkdtemp, rm, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { freePort } from "../../src/sandbox/loopback.ts";
import { zea } from "../support/programs.ts";

test("a built program finds the bundle that runs a kubeconfig's login plugin", async () => {
  const folder = await mkdtemp(join(tmpdir(), "zea-login-"));
  onTestFinished(() => rm(folder, { recursive: true }));
  // It refuses, so no request is ever sent.
  const exec = { command: process.execPath, args: ["-e", "console.error('the plugin ran'); process.exit(1)"] };
  const kubeconfig = join(folder, "config");
  const config = {
    "current-context": "main",
    contexts: [{ name: "main", context: { cluster: "one", user: "sso" } }],
    clusters: [{ name: "one", cluster: { server: `https://127.0.0.1:${await freePort()}` } }],
    users: [{ name: "sso", user: { exec } }],
  };
  await writeFile(kubeconfig, JSON.stringify(config));
  const { stdout, stderr } = await zea(["status", `--kubeconfig=${kubeconfig}`]);
  expect(stdout + stderr).toContain("the plugin ran");
});
