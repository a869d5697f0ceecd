// LINSTOR's own controller and linstor-database, on a real etcd or H2 database and a real API server.
import { spawn } from "node:child_process";
import { readFile, rm } from "node:fs/promises";
import { join } from "node:path";
import { describe, expect, onTestFinished, test } from "vitest";
import { takeInventory } from "../../src/migrate/common/inventory.ts";
import { volumesDigest } from "../../src/migrate/database/digest.ts";
import { freePort } from "../../src/sandbox/loopback.ts";
import { clientFor, nodeAt } from "../linstor/fixtures.ts";
import { toLinstor } from "../operator/support.ts";
import { startTestCluster, until } from "../support/cluster.ts";
import { binaries } from "../support/control-plane.ts";
import { zea } from "../support/programs.ts";
import { CONTROL_NODE, startV1Bed } from "./v1-bed.ts";
import { realEngine } from "./v1-engines.ts";
import { controller } from "./v1-objects.ts";

const {
  ZEA_TEST_LINSTOR_CLASSPATH: classPath,
  ZEA_TEST_LINSTOR_SATELLITES: satellites,
  ZEA_TEST_LINSTOR_DIRECTORY: directory,
} = process.env;
const PATIENCE_MS = 900_000;

/** Each gives the controller's settings, and a way to destroy the database. */
const SOURCES = {
  async etcd(path) {
    const [address, peer] = [`127.0.0.1:${await freePort()}`, `127.0.0.1:${await freePort()}`];
    const flags = {
      "data-dir": path,
      "listen-client-urls": `http://${address}`,
      "advertise-client-urls": `http://${address}`,
      "listen-peer-urls": `http://${peer}`,
      "max-txn-ops": 1024,
    };
    const args = Object.entries(flags).map(([flag, value]) => `--${flag}=${value}`);
    const etcd = spawn(binaries.etcd, args, { stdio: "ignore" });
    const destroy = () => void etcd.kill("SIGKILL");
    onTestFinished(destroy);
    await until(async () => (await fetch(`http://${address}/health`)).ok);
    return { dbConnectionURL: `etcd://${address}`, destroy };
  },
  h2: async (path) => ({
    dbConnectionURL: `jdbc:h2:${path}/db`,
    extraVolumes: [{ name: "database", hostPath: { path } }],
    destroy: () => rm(path, { recursive: true }),
  }),
};

describe.skipIf(!classPath || !satellites || !directory)("with ZEA_TEST_LINSTOR_CLASSPATH and satellites", () => {
  const title = "a real controller has the same nodes, pools and volumes after the move from %s";
  test.for(Object.keys(SOURCES))(title, { timeout: 3 * PATIENCE_MS }, async (source) => {
    const cluster = await startTestCluster({ nodes: [CONTROL_NODE], operator: false });
    onTestFinished(cluster.stop);
    const bed = await startV1Bed(cluster);
    onTestFinished(bed.stop);
    const { destroy, ...settings } = await SOURCES[source](join(bed.folder, source));
    bed.engine = await realEngine(cluster, classPath);
    await cluster.apply(controller({ ...settings, controllerImage: "linstor:real" }));
    await until(async () => (await fetch(`${bed.engine.url}/health`)).ok, { timeoutMs: PATIENCE_MS, intervalMs: 500 });

    const linstor = clientFor(bed.engine.url);
    const post = async (path, body) => {
      const answer = await toLinstor({ linstor: bed.engine }, "POST", path, body);
      expect(answer.status, await answer.text()).toBeLessThan(300);
    };
    const nodes = satellites.split(",").map((pair) => pair.split("="));
    for (const [name, address] of nodes) {
      await linstor.createNode(nodeAt(name, address));
      await until(async () => (await linstor.getNode(name)).connection_status === "ONLINE");
      const props = { "StorDriver/StorPoolName": directory };
      await post(`/nodes/${name}/storage-pools`, { storage_pool_name: "files", provider_kind: "FILE_THIN", props });
    }
    for (const name of [`${source}-one`, `${source}-two`]) {
      await post("/resource-definitions", { resource_definition: { name } });
      await post(`/resource-definitions/${name}/volume-definitions`, { volume_definition: { size_kib: 8192 } });
      const resource = { node_name: nodes[0][0], props: { StorPoolName: "files" } };
      await post(`/resource-definitions/${name}/resources`, [{ resource, layer_list: ["STORAGE"] }]);
    }
    const before = await takeInventory(linstor);
    expect(before.items).toHaveLength(2 * nodes.length + 4);

    const state = join(bed.folder, "state");
    const place = ["--kubeconfig", cluster.plane.kubeconfig, "--state-dir", state];
    const { code, stdout, stderr } = await zea(["migrate", "database", "--yes", ...place]);
    expect(code, `${stdout}${stderr}`).toBe(0);
    await destroy();
    expect(await takeInventory(linstor)).toEqual(before);

    // A start alone leaves the way back open, and a resize closes it.
    const { imported } = JSON.parse(await readFile(join(state, "moved.json"), "utf8"));
    expect(await volumesDigest(cluster.client)).toBe(imported);
    const volume = `/resource-definitions/${source}-one/volume-definitions/0`;
    await toLinstor({ linstor: bed.engine }, "PUT", volume, { size_kib: 16384 });
    expect(await volumesDigest(cluster.client)).not.toBe(imported);
  });
});
