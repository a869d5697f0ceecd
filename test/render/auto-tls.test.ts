import { spawn } from "node:child_process";
import { once } from "node:events";
import { createServer } from "node:http";
import { parse } from "smol-toml";
import { expect, test } from "vitest";
import { freePort, listen } from "../../src/sandbox/loopback.ts";
import { containersOf, envOf, isWorkload, jsonPatch, mergePatch, named, render, SATELLITE } from "./fixtures.ts";

const CONTROLLER = "linstor-controller";
const off = { autoTLS: { enabled: false } };

/** The file that a workload's pod finds in /etc/linstor. */
function fileOf(result, workload: string, path: string) {
  const { name } = result.container(workload).volumeMounts.find(({ mountPath }) => mountPath === "/etc/linstor");
  const { configMap } = named(result.pod(workload).volumes, name);
  const key = configMap.items?.find((item) => item.path === path).key ?? path;
  return result.get("ConfigMap", configMap.name).data[key];
}

test("by default both ports ask for a certificate, and the plain ones cannot be reached", () => {
  const result = render();
  expect(parse(fileOf(result, CONTROLLER, "linstor.toml"))).toMatchObject({
    http: { listen_addr: "127.0.0.1" },
    https: { enabled: true, truststore: "/etc/linstor/https/truststore.jks" },
  });
  expect(fileOf(result, CONTROLLER, "linstor-client.conf")).toContain("https://linstor-controller:3371");
  expect(result.get("Service", CONTROLLER).spec.ports.map(({ port }) => port)).toEqual([3371, 9370]);
  expect(result.container(CONTROLLER).startupProbe.exec.command).toContain("http://127.0.0.1:3370/health");
  expect(parse(fileOf(result, SATELLITE, "linstor_satellite.toml")).netcom).toMatchObject({ type: "ssl", port: 3367 });
  expect(result.container(SATELLITE).ports).toMatchObject([{ containerPort: 3367 }]);

  const containers = result.objects.filter(isWorkload).flatMap(({ spec }) => containersOf(spec.template.spec));
  const clients = containers.filter(({ env }) => env && named(env, "LS_CONTROLLERS"));
  expect(clients).toHaveLength(6);
  for (const client of clients) {
    expect(envOf(client)).toMatchObject({
      LS_CONTROLLERS: "https://linstor-controller:3371",
      LS_USER_KEY: { secretKeyRef: { name: "zea-linstor-client-tls", key: "tls.key" } },
    });
  }
});

test.each([
  [off, [], []],
  [{ externalController: { url: "http://far:3370" } }, [], []],
  [{ apiTLS: {} }, [], ["controller", "satellite"]],
  [{ internalTLS: {} }, [{ internalTLS: {} }], ["api", "client"]],
  [{ internalTLS: {} }, [], ["api", "client"]],
])("%j with configurations %j uses of the operator's certificates: %j", (spec, configurations, used) => {
  const found = JSON.stringify(render(spec, configurations).objects).matchAll(/zea-linstor-(\w+)-tls/g);
  expect([...new Set([...found].map(([, name]) => name))].sort()).toEqual(used);
});

test("a pod from before the switch finds its configuration unchanged", () => {
  const result = render();
  for (const { metadata, data } of render(off).objects.filter(({ kind }) => kind === "ConfigMap"))
    expect(result.get("ConfigMap", metadata.name).data ?? {}).toMatchObject(data ?? {});
});

test("a patch that replaces a whole configuration file keeps its settings, and TLS", () => {
  const file = (name, data) => ({ patches: [mergePatch({ kind: "ConfigMap", name }, { data })] });
  const result = render(file("linstor-controller-config", { "linstor.toml": '[db]\nconnection_url = "jdbc:x"\n' }), [
    file("satellite-config", { "linstor_satellite.toml": '[logging]\nlevel = "DEBUG"\n', more: "text" }),
  ]);
  expect(parse(fileOf(result, CONTROLLER, "linstor.toml"))).toMatchObject({
    db: { connection_url: "jdbc:x" },
    https: { enabled: true },
  });
  expect(parse(fileOf(result, SATELLITE, "linstor_satellite.toml"))).toMatchObject({
    logging: { level: "DEBUG" },
    netcom: { type: "ssl" },
  });
  expect(fileOf(result, SATELLITE, "more")).toBe("text");
});

test("if the controller's configuration comes from elsewhere, no client is sent to a port that is not there", () => {
  const value = { name: "etc-linstor", secret: { secretName: "mine" } };
  const target = { kind: "Deployment", name: CONTROLLER };
  const patches = [jsonPatch(target, { op: "replace", path: "/spec/template/spec/volumes/0", value })];
  expect(render({ patches }).objects).toEqual(render({ ...off, patches }).objects);
});

test("the metrics container passes on /metrics and nothing else, and ends at once", async ({ onTestFinished }) => {
  const asked: string[] = [];
  const linstor = createServer((request, response) => asked.push(request.url) && response.end("linstor_info 1\n"));
  const [plain, port] = [await listen(linstor), await freePort()];
  const [program, ...args] = render().container(CONTROLLER, "metrics").command;
  const proxy = spawn(program, [...args.slice(0, -2), String(port), String(plain)], { stdio: "ignore" });
  onTestFinished(() => {
    proxy.kill("SIGKILL");
    linstor.close();
  });
  const get = (path, init?) => fetch(`http://127.0.0.1:${port}${path}`, init);

  await expect.poll(async () => (await get("/metrics?error_reports=false")).text()).toBe("linstor_info 1\n");
  for (const path of ["/v1/nodes", "/health", "/metrics/scrape-target", "/"])
    expect((await get(path)).status).toBe(404);
  expect((await get("/metrics", { method: "POST" })).status).toBe(501);
  expect(asked).toEqual(["/metrics?error_reports=false"]);
  linstor.close().closeAllConnections();
  expect((await get("/metrics")).status).toBe(502);
  proxy.kill("SIGTERM");
  expect(await once(proxy, "exit")).toEqual([0, null]);
});
