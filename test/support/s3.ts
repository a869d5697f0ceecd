import { mkdtemp, rm, writeFile } from "node:fs/promises";
import { createServer, request, type ServerResponse } from "node:http";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { AwsClient } from "aws4fetch";
import { inject } from "vitest";
import { issueAuthority, issueCertificate } from "../../src/runtime/x509.ts";
import { sandboxValidity } from "../../src/sandbox/control-plane.ts";
import { startDaemon } from "../../src/sandbox/daemon.ts";
import { freePort, listen, loopback } from "../../src/sandbox/loopback.ts";
import { until } from "./until.ts";

const keys = { accessKeyId: "test-access", secretAccessKey: "test/secret+key" };

/** Real SeaweedFS on loopback, with the bucket `backups`. Importing this file makes the global set-up install it. */
export async function startS3() {
  const folder = await mkdtemp(join(tmpdir(), "zea-s3-"));
  const save = async (name: string, text: string) => {
    await writeFile(join(folder, name), text);
    return join(folder, name);
  };
  const authority = await issueAuthority({ commonName: "s3-ca", ...sandboxValidity() });
  const { cert, key } = await issueCertificate(authority, {
    commonName: "s3",
    hosts: [loopback],
    ...sandboxValidity(),
  });
  const credentials = [{ accessKey: keys.accessKeyId, secretKey: keys.secretAccessKey }];
  const flags: Record<string, unknown> = {
    dir: folder,
    ip: loopback,
    "ip.bind": loopback,
    "master.telemetry": false,
    "master.volumeSizeLimitMB": 256,
    "master.electionTimeout": "200ms",
    "volume.max": 32,
    "volume.minFreeSpace": "1MiB",
    "filer.localSocket": join(folder, "filer.sock"),
    s3: true,
    "s3.ip.bind": loopback,
    "s3.localSocket": join(folder, "s3.sock"),
    "s3.port.iceberg": 0,
    "s3.port.https": await freePort(),
    "s3.cert.file": await save("tls.crt", cert),
    "s3.key.file": await save("tls.key", key),
    "s3.config": await save(
      "s3.json",
      JSON.stringify({ identities: [{ name: "test", credentials, actions: ["Admin"] }] }),
    ),
  };
  for (const part of ["master", "volume", "filer", "s3"])
    for (const port of ["port", "port.grpc"]) flags[`${part}.${port}`] = await freePort();
  const args = ["server", ...Object.entries(flags).map(([flag, value]) => `-${flag}=${value}`)];
  const daemon = await startDaemon({ name: "weed", file: inject("weed"), args, folder });

  const endpoint = `http://${loopback}:${flags["s3.port"]}`;
  const client = new AwsClient({ ...keys, service: "s3", region: "us-east-1", retries: 0 });
  /** A signed request, for looking behind Zea's back. */
  const call = (path: string, init?: RequestInit) => client.fetch(`${endpoint}/${path}`, init);
  const works = async () => {
    await call("backups", { method: "PUT" });
    return (await call("backups/ready", { method: "PUT", body: "ready" })).ok;
  };
  await until(works, { what: "SeaweedFS", signal: daemon.crashed, intervalMs: 200, timeoutMs: 240_000 });
  return {
    endpoint,
    secureEndpoint: `https://${loopback}:${flags["s3.port.https"]}`,
    caFile: await save("ca.crt", authority.cert),
    env: {
      AWS_ACCESS_KEY_ID: keys.accessKeyId,
      AWS_SECRET_ACCESS_KEY: keys.secretAccessKey,
      AWS_ENDPOINT_URL: endpoint,
    },
    call,
    async stop() {
      await daemon.stop();
      await rm(folder, { recursive: true, force: true, maxRetries: 5 });
    },
  };
}

/** The same server at another address. While `onUpload` is set, it gets restic's uploads of data, and may answer them. */
export async function startProxy(s3) {
  const server = createServer((asked, answer) => {
    const { url, method, headers } = asked;
    const { onUpload } = proxy;
    if (onUpload && method === "PUT" && url.includes("/data/")) return asked.resume().on("end", () => onUpload(answer));
    const passed = request(s3.endpoint + url, { method, headers }, (real) =>
      real.pipe(answer.writeHead(real.statusCode, real.headers)),
    );
    asked.pipe(passed.on("error", () => answer.destroy()));
  });
  const proxy = {
    env: s3.env,
    endpoint: `http://${loopback}:${await listen(server)}`,
    onUpload: undefined as ((answer: ServerResponse) => unknown) | undefined,
    stop: () => void server.close().closeAllConnections(),
  };
  return proxy;
}
