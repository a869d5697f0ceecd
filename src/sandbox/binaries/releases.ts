import { createHash } from "node:crypto";
import { createWriteStream } from "node:fs";
import { rm } from "node:fs/promises";
import { join } from "node:path";
import { pipeline } from "node:stream/promises";
import * as z from "zod";
import { parseYaml } from "../../kube/model/yaml.ts";
import { output } from "../../runtime/subprocess.ts";

/** Where the Kubernetes project publishes its programs. */
export type Origins = { envtestIndex: string; kubernetes: string; kustomize: string; helm: string };

export const officialOrigins: Origins = {
  envtestIndex: "https://raw.githubusercontent.com/kubernetes-sigs/controller-tools/HEAD/envtest-releases.yaml",
  kubernetes: "https://dl.k8s.io/release",
  kustomize: "https://github.com/kubernetes-sigs/kustomize/releases/download",
  helm: "https://get.helm.sh",
};

export type Download = { origins: Origins; signal?: AbortSignal | undefined };

export const kubernetesRelease = "v1.34.1";
export const kustomizeRelease = "v5.8.1";
export const helmRelease = "v4.2.0";

const os = process.platform;
const arch = process.arch === "x64" ? "amd64" : process.arch;
const deadlineMs = 15 * 60_000;

const envtestIndex = z.object({
  releases: z.record(z.string(), z.record(z.string(), z.object({ hash: z.string(), selfLink: z.string() }))),
});

/** Puts etcd, kube-apiserver and kubectl into `folder`. */
export async function downloadEnvtest(folder: string, from: Download): Promise<void> {
  const name = `envtest-${kubernetesRelease}-${os}-${arch}.tar.gz`;
  const index = envtestIndex.safeParse(parseYaml(await fetchText(from.origins.envtestIndex, from)));
  const entry = index.data?.releases[kubernetesRelease]?.[name];
  if (!entry) throw new Error(`${from.origins.envtestIndex} does not list ${name}`);
  await saveVerified(entry.selfLink, join(folder, name), { algorithm: "sha512", hex: entry.hash }, from);
  await unpack(folder, name, ["--strip-components=2"]);
}

/** The envtest release lacks the controller manager and the scheduler. Kubernetes publishes them for Linux only. */
export async function downloadServer(folder: string, name: string, from: Download): Promise<void> {
  const url = `${from.origins.kubernetes}/${kubernetesRelease}/bin/${os}/${arch}/${name}`;
  const hex = (await fetchText(`${url}.sha256`, from)).trim();
  await saveVerified(url, join(folder, name), { algorithm: "sha256", hex }, from);
}

export async function downloadKustomize(folder: string, from: Download): Promise<void> {
  const base = `${from.origins.kustomize}/kustomize%2F${kustomizeRelease}`;
  const name = `kustomize_${kustomizeRelease}_${os}_${arch}.tar.gz`;
  const rows = (await fetchText(`${base}/checksums.txt`, from)).split("\n").map((line) => line.trim().split(/\s+/));
  const hex = rows.find((row) => row[1] === name)?.[0];
  if (!hex) throw new Error(`${base}/checksums.txt does not list ${name}`);
  await saveVerified(`${base}/${name}`, join(folder, name), { algorithm: "sha256", hex }, from);
  await unpack(folder, name);
}

export async function downloadHelm(folder: string, from: Download): Promise<void> {
  const name = `helm-${helmRelease}-${os}-${arch}.tar.gz`;
  const url = `${from.origins.helm}/${name}`;
  const [hex = ""] = (await fetchText(`${url}.sha256sum`, from)).trim().split(/\s+/);
  await saveVerified(url, join(folder, name), { algorithm: "sha256", hex }, from);
  await unpack(folder, name, ["--strip-components=1"]);
}

async function request(url: string, { signal }: Download): Promise<Response> {
  const deadline = AbortSignal.timeout(deadlineMs);
  const response = await fetch(url, { signal: signal ? AbortSignal.any([signal, deadline]) : deadline }).catch(
    (error: Error) => {
      throw new Error(`${url}: ${error.cause instanceof Error ? error.cause.message : error.message}`);
    },
  );
  if (!response.ok) throw new Error(`${url}: HTTP ${response.status}`);
  return response;
}

async function fetchText(url: string, from: Download): Promise<string> {
  return (await request(url, from)).text();
}

type Checksum = { algorithm: "sha256" | "sha512"; hex: string };

async function saveVerified(url: string, path: string, { algorithm, hex }: Checksum, from: Download): Promise<void> {
  const { body } = await request(url, from);
  const hash = createHash(algorithm);
  async function* hashed(): AsyncGenerator<Uint8Array> {
    for await (const chunk of body ?? []) {
      hash.update(chunk);
      yield chunk;
    }
  }
  try {
    await pipeline(hashed, createWriteStream(path, { mode: 0o755 }));
    if (hash.digest("hex") !== hex) throw new Error(`${url} does not match its published ${algorithm} checksum`);
  } catch (error) {
    await rm(path, { force: true });
    throw error;
  }
}

async function unpack(folder: string, archive: string, flags: string[] = []): Promise<void> {
  await output("tar", ["-xzf", archive, ...flags], { cwd: folder });
  await rm(join(folder, archive));
}
