// `zea backup create` at this size. The rows of LINSTOR's database come from a stand-in, which passes other reads on to
// the API server: that would need gigabytes for them.
import { createHash, randomUUID } from "node:crypto";
import { writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { join } from "node:path";
import { generateIdentity, identityToRecipient } from "age-encryption";
import { KubeError } from "../src/kube/errors.ts";
import { DATABASE_GROUP } from "../src/render/names.ts";
import { run } from "../src/runtime/subprocess.ts";
import { listen, loopback } from "../src/sandbox/loopback.ts";
import { type Bench, type Row, times } from "./suite.ts";
import type { VolumeBed } from "./volume-bed.ts";
import { probe, row } from "./volume-probe.ts";

/** Rows for each volume. One table stands for all those of replicas, layers and properties. */
const TABLES = { VolumeDefinitions: 1, PropsContainers: 42 };
/** What templates/backup.yaml requests. */
const REQUEST_MIB = { recipient: 384, passphrase: 576 };

function definitionOf(kind: string) {
  const plural = kind.toLowerCase();
  const schema = { openAPIV3Schema: { type: "object", "x-kubernetes-preserve-unknown-fields": true } };
  return {
    ...{ apiVersion: "apiextensions.k8s.io/v1", kind: "CustomResourceDefinition" },
    metadata: { name: `${plural}.${DATABASE_GROUP}` },
    spec: {
      ...{ group: DATABASE_GROUP, names: { kind, plural }, scope: "Cluster" },
      versions: [{ name: "v1", served: true, storage: true, schema }],
    },
  };
}

function pageOf({ front }: VolumeBed, { pathname, searchParams }: URL): string | undefined {
  const [kind, each] = Object.entries(TABLES).find(([one]) => pathname.endsWith(`/v1/${one.toLowerCase()}`)) ?? [];
  if (!kind || !each) return undefined;
  const { volumes } = front.state;
  const start = Number(searchParams.get("continue"));
  const end = Math.min(start + Number(searchParams.get("limit")), volumes.length * each);
  const items = times(end - start, (offset) => {
    const at = start + offset;
    const resource_name = volumes[at % volumes.length]?.name.toUpperCase();
    const name = createHash("sha256").update(`${kind} ${at}`).digest("hex");
    const metadata = { creationTimestamp: "2026-01-01T00:00:00Z", generation: 1, name, resourceVersion: `${at}` };
    const spec = { resource_name, node_name: `NODE-${at % 100}`, prop_key: `Key${at % 7}`, prop_value: `${at % 997}` };
    return { apiVersion: `${DATABASE_GROUP}/v1`, kind, metadata: { ...metadata, uid: randomUUID() }, spec };
  });
  return JSON.stringify({ items, metadata: { continue: end < volumes.length * each ? `${end}` : "" } });
}

export async function* backupRows({ dist, progress }: Bench, bed: VolumeBed): AsyncIterable<Row> {
  await bed.apply(...Object.keys(TABLES).map(definitionOf));
  const server = createServer(async ({ method, url = "" }, response) => {
    if (method !== "GET") return void response.writeHead(403).end();
    const page = pageOf(bed, new URL(url, "http://stand-in"));
    const { status, text } = await (page
      ? Promise.resolve({ status: 200, text: page })
      : bed.client.send({ method, path: url, timeoutMs: 300_000 })
    ).catch((error: unknown) => ({ status: error instanceof KubeError ? error.status : 502, text: "" }));
    response.writeHead(status).end(text);
  });
  try {
    const [kubeconfig, passphrase] = [
      join(bed.plane.folder, "backup.kubeconfig"),
      join(bed.plane.folder, "passphrase"),
    ];
    const clusters = [{ name: "a", cluster: { server: `http://${loopback}:${await listen(server)}` } }];
    const contexts = [{ name: "a", context: { cluster: "a" } }];
    writeFileSync(kubeconfig, JSON.stringify({ clusters, contexts, "current-context": "a" }));
    writeFileSync(passphrase, randomUUID(), { mode: 0o600 });
    const recipient = await identityToRecipient(await generateIdentity());
    for (const [how, mib] of Object.entries(REQUEST_MIB)) {
      const { env, read } = probe(bed, `backup-${how}`);
      const flags = [
        `--to=${join(bed.plane.folder, `${how}.zeabackup`)}`,
        `--kubeconfig=${kubeconfig}`,
        `--namespace=${bed.namespace}`,
      ];
      flags.push(how === "passphrase" ? `--passphrase-file=${passphrase}` : `--recipient=${recipient}`);
      const { code, stdout, stderr } = await run(
        process.execPath,
        [join(dist, "zea.js"), "backup", "create", ...flags],
        { env },
      );
      if (code !== 0) throw new Error(`zea backup create said:\n${stdout}${stderr}`);
      const { cpuSeconds, peakMiB } = read();
      progress(`backup, ${how}: ${cpuSeconds.toFixed(2)} s, ${peakMiB.toFixed(0)} MiB. ${stdout.trim()}`);
      yield row(`zea backup create, ${how}: peak memory`, "MiB", peakMiB, mib, "the chart's request");
    }
  } finally {
    server.close().closeAllConnections();
  }
}
