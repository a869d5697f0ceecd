// The real program, without root or an API server. This test plays the kubelet and TopoLVM.
import { existsSync, lstatSync, renameSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { beforeEach, expect, onTestFinished, test } from "vitest";
import { dial } from "../../../src/csi/client.ts";
import { Identity, Node } from "../../../src/csi/csi.generated.ts";
import { identityService } from "../../../src/csi/identity.ts";
import { Registration } from "../../../src/csi/registration.generated.ts";
import { listen } from "../../../src/csi/server.ts";
import { createLogger } from "../../../src/runtime/log.ts";
import { zea } from "../../support/programs.ts";
import { csiSocket, makeFolder, startNode } from "./bench.ts";

let folder;
beforeEach(() => {
  folder = makeFolder();
  onTestFinished(() => rmSync(folder, { recursive: true }));
});

async function start(options) {
  const node = await startNode(folder, options);
  onTestFinished(() => node.stop());
  return node;
}
async function call(socket, service, method, request = {}) {
  const client = dial(socket, service);
  return client[method](request).finally(() => client.close());
}

test("it registers under the legacy name with TopoLVM's flags, tries again when refused, and cleans up", async () => {
  const driver = "topolvm.cybozu.com";
  const args = ["-v=2", "--logtostderr", "-zap-encoder=json", "--lvmd-socket=/none", "--secure-metrics-server=false"];
  const node = await start({ args, env: { USE_LEGACY: "true" } });
  const [socket, endpoint] = [join(folder, "plugins_registry", `${driver}-reg.sock`), csiSocket(folder, driver)];
  const info = { type: "CSIPlugin", name: driver, endpoint, supportedVersions: ["1.0.0"] };
  await expect.poll(() => call(socket, Registration, "getInfo")).toMatchObject(info);
  expect(await call(endpoint, Node, "nodeGetInfo")).toMatchObject({
    nodeId: "n1",
    accessibleTopology: { segments: { [`topology.${driver}/node`]: "n1" } },
  });
  await node.ready();

  const made = () => lstatSync(socket, { bigint: true }).ctimeNs;
  const first = made();
  await call(socket, Registration, "notifyRegistrationStatus", { error: "no such Node" });
  await expect.poll(made).not.toBe(first);
  expect(await node.ask("/readyz")).toMatch(/^503 the kubelet refused the driver: no such Node/);
  await call(socket, Registration, "notifyRegistrationStatus", { pluginRegistered: true });
  expect([await node.ask("/readyz"), await node.ask("/healthz")]).toEqual(["200 ok\n", "200 ok\n"]);
  expect(await node.ask("/metrics")).toMatch(/zea_local_node_ready 1.*topolvm_volumegroup_size_bytes\{/s);

  // As a departing registrar sidecar does.
  rmSync(socket);
  await expect.poll(() => call(socket, Registration, "getInfo")).toMatchObject(info);
  expect(await node.stop("SIGTERM")).toBe(0);
  expect([existsSync(socket), existsSync(endpoint)]).toEqual([false, false]);
});

test("it waits while TopoLVM serves, takes over after it, and steps back if it returns", async () => {
  const socket = csiSocket(folder);
  const registration = join(folder, "plugins_registry", "topolvm.io-reg.sock");
  const topolvm = (path) => listen(path, [identityService("theirs", () => true)], createLogger("silent"));
  const server = async () => (await call(socket, Identity, "getPluginInfo")).name;
  const first = await topolvm(socket);
  const node = await start();
  await expect.poll(() => node.ask("/readyz")).toMatch(/^503 waiting: TopoLVM's node pod/);
  expect([await node.ask("/healthz"), await server(), existsSync(registration)]).toEqual(["200 ok\n", "theirs", false]);
  await first.close();
  await node.ready();
  expect(await server()).toBe("topolvm.io");

  const second = await topolvm(join(folder, "back.sock"));
  renameSync(join(folder, "back.sock"), socket);
  await expect.poll(() => node.ask("/readyz")).toMatch(/^503 waiting: TopoLVM's node pod/);
  expect([await server(), existsSync(registration)]).toEqual(["theirs", false]);
  await second.close();
  await node.ready();
});

test("without a valid lvmd.yaml it stays up, says why, and still lets pods leave", async () => {
  const file = join(folder, "lvmd.yaml");
  renameSync(file, `${file}.good`);
  const node = await start();
  await expect.poll(() => node.ask("/readyz")).toMatch(/^503 .*lvmd\.yaml/);
  expect(await node.ask("/healthz")).toBe("200 ok\n");
  const request = { volumeId: "0f0e0d0c-0b0a-4908-8706-050403020100", targetPath: join(folder, "pods", "gone") };
  await call(csiSocket(folder), Node, "nodeUnpublishVolume", request);
  const volumeCapability = { accessType: { case: "block", value: {} } };
  await expect(call(csiSocket(folder), Node, "nodePublishVolume", { ...request, volumeCapability })).rejects.toThrow(
    "lvmd.yaml",
  );
  await node.stop();

  writeFileSync(file, "device-classes:\n  - name: ssd\n");
  const second = await start();
  await expect.poll(() => second.ask("/readyz")).toMatch(/^503 .*volume-group/s);
});

test("it asks for the Node's name", async () => {
  expect(await zea(["local-node"], { env: {} })).toMatchObject({
    code: 1,
    stderr: expect.stringContaining("--nodename"),
  });
});
