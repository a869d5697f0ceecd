import { spawn } from "node:child_process";
import { once } from "node:events";
import { readFile, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { clusterScoped, pathOf } from "../../src/kube/resources.ts";
import { LinstorClient } from "../../src/linstor/client.ts";
import { DATABASE_GROUP } from "../../src/render/names.ts";
import { run } from "../../src/runtime/subprocess.ts";
import { freePort } from "../../src/sandbox/loopback.ts";
import { until } from "../support/until.ts";
import { crdOf } from "./v1-bed.ts";

export const tableOf = (kind: string) => ({
  ...clusterScoped(`${DATABASE_GROUP}/v1`, kind),
  plural: kind.toLowerCase(),
});

export async function storeRows({ client, apply }, kind: string, rows: object[]) {
  const table = tableOf(kind);
  await apply(crdOf(DATABASE_GROUP, kind, table.plural, "Cluster"));
  await until(() => client.list(table));
  for (const spec of rows) {
    const body = { apiVersion: table.apiVersion, kind, metadata: { name: spec.uuid }, spec };
    await client.send({ method: "POST", path: pathOf(table, {}), body });
  }
}

/** The simulated controller, with a stand-in for `linstor-database` that knows two tables. */
export function simulatedEngine(cluster) {
  const linstor = new LinstorClient({ urls: cluster.linstor.url });
  const rows = (list, column) => list.map(({ name }) => ({ uuid: name, [column]: name.toUpperCase() }));
  const engine = {
    port: cluster.linstor.port,
    /** What the export is padded with, and the linstor.toml of each import. */
    padding: "",
    imports: [],
    start: async () => {},
    stop: async () => {},
    close: () => linstor.close(),
    async tool([verb, , directory, file]) {
      if (verb === "export-db") {
        const tables = [
          { name: "NODES", data: rows(await linstor.listNodes(), "node_name") },
          { name: "RESOURCE_DEFINITIONS", data: rows(await linstor.listResourceDefinitions(), "resource_name") },
        ];
        await writeFile(file, JSON.stringify({ tables, padding: engine.padding }));
      } else {
        engine.imports.push(await readFile(join(directory, "linstor.toml"), "utf8"));
        const [nodes, volumes] = JSON.parse(await readFile(file, "utf8")).tables;
        await storeRows(cluster, "Nodes", nodes.data);
        await storeRows(cluster, "ResourceDefinitions", volumes.data);
      }
      return { code: 0, stdout: "", stderr: "" };
    },
  };
  return engine;
}

/** LINSTOR's own controller and `linstor-database`, from the class path of a build. */
export async function realEngine(cluster, classPath: string) {
  const port = await freePort();
  const env = {
    PATH: process.env.PATH,
    KUBECONFIG: cluster.plane.kubeconfig,
    LS_REST_BIND_ADDRESS: `127.0.0.1:${port}`,
  };
  const java = ["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-Djava.net.preferIPv4Stack=true", "-cp", classPath];
  let child;
  return {
    port,
    url: `http://127.0.0.1:${port}`,
    async start(directory) {
      const args = [...java, "com.linbit.linstor.core.Controller", "-c", directory, "-l", join(directory, "logs")];
      child = spawn("java", args, { env, stdio: "ignore" });
    },
    async stop() {
      if (child?.kill()) await once(child, "exit");
    },
    tool: (args, options) =>
      run("java", [...java, "com.linbit.linstor.core.LinstorDatabaseTool", ...args], { ...options, env }),
  };
}
