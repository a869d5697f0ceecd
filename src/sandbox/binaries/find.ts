import { spawnSync } from "node:child_process";
import { accessSync, constants, existsSync, statSync } from "node:fs";
import { mkdir, mkdtemp, rename, rm } from "node:fs/promises";
import { homedir } from "node:os";
import { delimiter, join, resolve } from "node:path";
import { messageOf } from "../../runtime/errors.ts";
import { output } from "../../runtime/subprocess.ts";
import { reapOnDeath } from "../reaper.ts";
import {
  type Download,
  downloadEnvtest,
  downloadHelm,
  downloadKustomize,
  downloadServer,
  helmRelease,
  kubernetesRelease,
  kustomizeRelease,
} from "./releases.ts";

/** Paths of the programs. The envtest release lacks the last two. */
export type KubernetesBinaries = {
  etcd: string;
  "kube-apiserver": string;
  kubectl: string;
  "kube-controller-manager"?: string | undefined;
  "kube-scheduler"?: string | undefined;
};

export type Search = Download & {
  /** Read for KUBEBUILDER_ASSETS, PATH and the cache folder, and handed to the package manager. */
  env: NodeJS.ProcessEnv;
  report(message: string): void;
};

type ProgramSet<Name extends string> = {
  name: string;
  essential: readonly Name[];
  /** Worth an installation, but their absence is no failure. */
  extra: readonly string[];
  packages: readonly string[];
  versionFits?(program: string): boolean;
  download?(folder: string, search: Search): Promise<void>;
};

const controllers = ["kube-controller-manager", "kube-scheduler"];

export function findKubernetes(search: Search): Promise<KubernetesBinaries> {
  return find(search, {
    name: `kubernetes-${minorOf(kubernetesRelease)}`,
    essential: ["etcd", "kube-apiserver", "kubectl"],
    extra: controllers,
    packages: ["etcd", ...["server", "client"].map((part) => `kubernetes-${part}=${minorOf(kubernetesRelease)}`)],
    async download(folder) {
      await downloadEnvtest(folder, search);
      for (const name of controllers) {
        await downloadServer(folder, name, search).catch((error) => {
          search.signal?.throwIfAborted();
          search.report(`Going without ${name}: ${messageOf(error)}`);
        });
      }
    },
  });
}

export async function findKustomize(search: Search): Promise<string> {
  const { kustomize } = await find(search, {
    name: `kustomize-${minorOf(kustomizeRelease)}`,
    essential: ["kustomize"],
    extra: [],
    packages: [`kustomize=${minorOf(kustomizeRelease)}`],
    download: downloadKustomize,
  });
  return kustomize;
}

export async function findHelm(search: Search): Promise<string> {
  const { helm } = await find(search, {
    name: `helm-${minorOf(helmRelease)}`,
    essential: ["helm"],
    extra: [],
    packages: [`kubernetes-helm=${minorOf(helmRelease)}`],
    download: downloadHelm,
  });
  return helm;
}

export function findKubelet(search: Search): Promise<Record<"kubelet" | "kube-proxy", string>> {
  const essential = ["kubelet", "kube-proxy"] as const;
  return find(search, {
    name: `kubelet-${minorOf(kubernetesRelease)}`,
    essential,
    extra: [],
    packages: [`kubernetes-node=${minorOf(kubernetesRelease)}`],
    async download(folder) {
      for (const name of essential) await downloadServer(folder, name, search);
    },
  });
}

/** An S3 server, for the tests of backups. */
export async function findSeaweed(search: Search): Promise<string> {
  const { weed } = await find(search, {
    name: "seaweedfs-4.18",
    essential: ["weed"],
    extra: [],
    packages: ["seaweedfs=4.18"],
  });
  return weed;
}

/** The release that Zea's image has. Debian 12's cannot restore holes. */
export async function findRestic(search: Search): Promise<string> {
  const { restic } = await find(search, {
    name: "restic-0.18",
    essential: ["restic"],
    extra: [],
    packages: ["restic=0.18"],
    versionFits: (program) =>
      /^restic 0\.(1[89]|[2-9]\d)/.test(spawnSync(program, ["version"]).stdout?.toString() ?? ""),
  });
  return restic;
}

async function find<Name extends string>(search: Search, kit: ProgramSet<Name>): Promise<Record<Name, string>> {
  const { env, report, signal } = search;
  const cache = resolve(env.XDG_CACHE_HOME || join(env.HOME || homedir(), ".cache"), "zea");
  const [fromConda, fromRelease] = [join(cache, `${kit.name}-conda`), join(cache, `${kit.name}-release`)];
  const path = (env.PATH ?? "").split(delimiter);
  const all = [...kit.essential, ...kit.extra];

  // Each place is taken whole, because Kubernetes programs of different versions may not work together.
  const places = [[env.KUBEBUILDER_ASSETS ?? "", ...path], [join(fromConda, "bin")], [fromRelease]];
  const having = (names: readonly string[]): Record<Name, string> | undefined => {
    const fits = (program: string | undefined): boolean =>
      program !== undefined && (kit.versionFits?.(program) ?? true);
    const folders = places.find((folders) => names.every((name) => fits(locate(name, folders))));
    return folders && (Object.fromEntries(all.map((name) => [name, locate(name, folders)])) as Record<Name, string>);
  };
  const failures: string[] = [];
  const attempt = async (source: string, target: string, fill: (folder: string) => Promise<unknown>): Promise<void> => {
    report(`Installing ${kit.name} from ${source} into ${target}`);
    try {
      await install(cache, target, fill);
    } catch (error) {
      signal?.throwIfAborted();
      failures.push(`${source}: ${messageOf(error).split("\n").slice(-5).join("\n    ")}`);
    }
  };

  const managers = ["micromamba", "mamba", "conda"].flatMap((name) => locate(name, path) ?? []);
  if (managers.length === 0) failures.push("conda-forge: none of micromamba, mamba and conda is on PATH");
  for (const manager of managers) {
    if (having(all)) break;
    const args = ["create", "--yes", "--quiet", "--override-channels", "--channel", "conda-forge", ...kit.packages];
    await attempt(`conda-forge (${manager})`, fromConda, (folder) =>
      output(manager, [...args, "--prefix", folder], { env, signal }),
    );
  }
  if (kit.download && !having(kit.essential)) {
    await attempt("the Kubernetes project's release", fromRelease, async (folder) => {
      await mkdir(folder);
      await kit.download?.(folder, search);
    });
  }

  const found = having(all) ?? having(kit.essential);
  if (found) return found;
  throw new Error(
    [
      `Cannot find or install ${all.join(", ")}.`,
      "Install micromamba and try again, or put these programs on PATH or in the folder that KUBEBUILDER_ASSETS names.",
      ...failures.map((failure) => `  ${failure}`),
    ].join("\n"),
  );
}

/** `target` appears whole or not at all, so neither an interrupted run nor two at once spoil the cache. */
async function install(cache: string, target: string, fill: (folder: string) => Promise<unknown>): Promise<void> {
  await mkdir(cache, { recursive: true });
  const staging = await mkdtemp(join(cache, "staging-"));
  const release = reapOnDeath({ folder: staging });
  try {
    // Whatever is already there has been rejected, so replace it.
    if (existsSync(target)) await rename(target, join(staging, "old"));
    await fill(join(staging, "new"));
    await rename(join(staging, "new"), target);
  } finally {
    await rm(staging, { recursive: true, force: true });
    release();
  }
}

function locate(name: string, folders: readonly string[]): string | undefined {
  return folders
    .filter((folder) => folder !== "")
    .map((folder) => resolve(folder, name))
    .find(isProgram);
}

function isProgram(path: string): boolean {
  try {
    accessSync(path, constants.X_OK);
    return statSync(path).isFile();
  } catch {
    return false;
  }
}

function minorOf(release: string): string {
  return release.slice(1, release.lastIndexOf("."));
}
