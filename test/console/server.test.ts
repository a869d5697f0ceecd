// Who gets an answer from the built `zea ui`. Its cluster is a stand-in that has nothing.
import { existsSync, mkdtempSync, readFileSync, rmSync, statSync, writeFileSync } from "node:fs";
import { get } from "node:http";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { fileURLToPath } from "node:url";
import { afterAll, beforeAll, expect, test } from "vitest";
import { listen } from "../../src/sandbox/loopback.ts";
import { emptyCluster, startUi } from "../support/browser.ts";
import { program, zea } from "../support/programs.ts";
import { until } from "../support/until.ts";

const folder = mkdtempSync(join(tmpdir(), "zea-test-"));
const [kubeconfig, opened] = [join(folder, "kubeconfig"), join(folder, "opened")];
const flags = [`--kubeconfig=${kubeconfig}`, "--namespace=zea"];
const cluster = emptyCluster();
let ui, port;

function writeKubeconfig(current, path = "") {
  const contexts = ["first", "second"].map((name) => ({ name, context: { cluster: name } }));
  const clusters = contexts.map(({ name }) => ({
    name,
    cluster: { server: `http://127.0.0.1:${port}/${name}${path}` },
  }));
  writeFileSync(kubeconfig, JSON.stringify({ "current-context": current, contexts, clusters }));
}

const ask = (path, key = ui.key, body = undefined) =>
  fetch(`${ui.origin}/api/${path}`, {
    headers: { authorization: `Bearer ${key}` },
    ...(body && { method: "POST", body }),
  });

beforeAll(async () => {
  port = await listen(cluster);
  writeKubeconfig("first");
  for (const name of ["xdg-open", "open"])
    writeFileSync(join(folder, name), `#!/bin/sh\necho "$@" > "${opened}"\n`, { mode: 0o755 });
  ui = await startUi(program("zea"), flags, { env: { PATH: folder, TMPDIR: folder, HOME: folder } });
});
afterAll(async () => {
  await ui?.stop();
  cluster.close().closeAllConnections();
  rmSync(folder, { recursive: true });
});

test("the browser is given a private file and not the key, and the file goes once the page is open", async () => {
  const args = await until(() => readFileSync(opened, "utf8").trim());
  expect(args).not.toContain(ui.key);
  const file = fileURLToPath(args);
  expect(readFileSync(file, "utf8")).toContain(ui.link);
  expect([file, dirname(file)].map((path) => statSync(path).mode & 0o077)).toEqual([0, 0]);
  expect((await ask("pulse")).status).toBe(200);
  await until(() => !existsSync(dirname(file)));
});

test("nothing of the cluster is told or done without the key", async () => {
  const wrong = ui.key.replace(/^./, (first) => (first === "a" ? "b" : "a"));
  for (const path of [
    "pulse",
    "overview",
    "volumes",
    "volume?name=a/b",
    "nodes",
    "denials",
    "capacity",
    "capacity.csv?name=pool",
    "protection",
  ]) {
    expect((await fetch(`${ui.origin}/api/${path}`)).status).toBe(401);
    expect((await ask(path, wrong)).status).toBe(401);
  }
  for (const path of ["jobs", "dry-run", "plan"]) expect((await ask(path, wrong, "{}")).status).toBe(401);
  for (const path of ["", "page.js", "page.css"]) {
    const response = await fetch(`${ui.origin}/${path}`);
    expect(response.headers.get("content-security-policy")).toMatch(/default-src 'none'.*frame-ancestors 'none'/);
    expect(await response.text()).not.toContain(ui.key);
  }
});

test("another site gets neither an answer under its own name nor leave to read one", async () => {
  const authorization = `Bearer ${ui.key}`;
  const statusFor = (host) =>
    new Promise((done) =>
      get(`${ui.origin}/api/pulse`, { headers: { host, authorization } }, (answer) => done(answer.resume().statusCode)),
    );
  expect(await statusFor("example.invalid")).toBe(403);
  expect(await statusFor("localhost:8080")).toBe(200);
  const { headers } = await fetch(`${ui.origin}/api/pulse`, {
    headers: { authorization, origin: "https://example.invalid" },
  });
  expect([headers.get("access-control-allow-origin"), headers.get("set-cookie")]).toEqual([null, null]);
});

test.skipIf(process.platform !== "linux")("it listens on loopback only", () => {
  const own = Number(new URL(ui.origin).port).toString(16).toUpperCase().padStart(4, "0");
  const sockets = readFileSync("/proc/net/tcp", "utf8").matchAll(new RegExp(`: (\\w+):${own} 0+:0000 0A`, "g"));
  expect([...sockets].map(([, address]) => address)).toEqual(["0100007F"]);
});

test.each([
  [{ action: "evacuate", node: "--yes" }, /^node: write a name/],
  [{ action: "move", namespace: "a", claim: "b/../c", from: "n" }, /^claim: write a name/],
  [{ action: "grow", namespace: "a", claim: "b", size: "20GB" }, /^size: write a size such as 20Gi/],
  [{ action: "scale", namespace: "a", claim: "b", replicas: "0" }, /^replicas: write 1 or more/],
  [{ action: "reclaim" }, /^action: /],
])("%j is refused with the field's name", async (asked, message) => {
  expect(await (await ask("jobs", ui.key, JSON.stringify(asked))).text()).toMatch(message);
});

test("commands stay with the cluster that the page shows, whatever becomes of the kubeconfig", async () => {
  const plan = async () => (await ask("plan", ui.key, "a: [")).text();
  writeKubeconfig("second");
  expect(await plan()).toMatch(/^(?!.*stdin).*Line 1, column \d: error: invalid YAML/);
  expect(await (await ask("pulse")).json()).toMatchObject({ cluster: "first" });
  writeKubeconfig("first", "-replaced");
  expect(await plan()).toMatch(/^the kubeconfig now leads to another cluster/);
});

test("a port that is taken, or is none, gets a plain error", async () => {
  const taken = await zea(["ui", "--no-open", `--port=${port}`, ...flags]);
  expect(taken).toMatchObject({ code: 1, stdout: "", stderr: expect.stringMatching(/choose another with --port\n$/) });
  expect((await zea(["ui", "--port=70000"])).stderr).toContain("Write a number up to 65535");
});

test("no other program holds any of the console's libraries", () => {
  const holds = (name) => /getRequestListener|Pick a node/.test(readFileSync(program(name), "utf8"));
  expect(["ui", "zea", "operator", "diagnose", "failover", "sandbox"].filter(holds)).toEqual(["ui"]);
});
