import { mkdtemp, readFile, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { beforeEach, inject } from "vitest";
import { tokenAccess } from "../../src/kube/access.ts";
import { KubeClient } from "../../src/kube/client.ts";
import { kinds } from "../../src/kube/resources.ts";
import { output, run } from "../../src/runtime/subprocess.ts";
import { listen } from "../../src/sandbox/loopback.ts";
import { bundle } from "./bundle.ts";
import { binaries, forTests, until, useResource } from "./control-plane.ts";
import { enclose, relayTo } from "./enclosure.ts";
import { helm } from "./helm.ts";
import { assembleImages, lvmWithoutDevices, TOOLS_IMAGE } from "./image.ts";
import { systemPath } from "./needs.mjs";

export { TOOLS_IMAGE, ZEA_IMAGE } from "./image.ts";
export { until };

const beside = (path: string) => fileURLToPath(new URL(path, import.meta.url));

/**
 * A real cluster in namespaces of its own: the control plane, and `node-1` and so on, each with containerd, kubelet
 * and kube-proxy. It has no DNS. Only its API server can be reached from outside, on loopback. The caller stops it.
 * Pods reach the given `ports` of this machine's loopback at the address `gateway`. The images also get `files`.
 */
export async function startKubelets({ nodes = 2, ports = [], files = [] } = {}) {
  const folder = await mkdtemp(join(tmpdir(), "zea-kubelets-"));
  const relay = relayTo({ path: join(folder, "api.sock") });
  const url = `https://127.0.0.1:${await listen(relay)}`;
  const inward = ports.map((port) => relayTo({ host: "127.0.0.1", port }).listen(join(folder, `port-${port}.sock`)));
  const main = join(folder, "cluster.mjs");
  await Promise.all([assembleImages(folder, files), bundle(beside("kubelets/cluster.ts"), main)]);
  const plan = {
    folder,
    url,
    nodes,
    ports,
    binaries,
    ...inject("kubelet"),
    nodeScript: beside("kubelets/node.sh"),
    pauseImage: TOOLS_IMAGE,
    lvmConf: lvmWithoutDevices,
  };
  const enclosure = enclose(folder, ["--net", process.execPath, main, JSON.stringify(plan)]);
  let client: KubeClient;
  async function stop() {
    client?.close();
    for (const one of [relay, ...inward]) one.close();
    await enclosure.stop();
  }

  try {
    const { ca, token, kubeconfig: content } = JSON.parse(await enclosure.ready);
    const kubeconfig = join(folder, "kubeconfig");
    await writeFile(kubeconfig, JSON.stringify(content), { mode: 0o600 });
    client = new KubeClient(tokenAccess(url, ca, token));
    const isReady = ({ spec, status }) =>
      !spec.taints?.length && status.conditions.some(({ type, status }) => type === "Ready" && status === "True");
    await until(async () => (await client.list(kinds.Node)).filter(isReady).length === nodes, {
      what: "the nodes to be ready",
      timeoutMs: 240_000,
      intervalMs: 250,
      signal: enclosure.crashed,
    });

    const env = { HOME: folder, KUBECONFIG: kubeconfig };
    const tryKubectl = (args: string[], input?: string) => run(binaries.kubectl, args, { env, input });
    return {
      ...forTests({ kubectl: (args, input) => output(binaries.kubectl, args, { env, input }), tryKubectl }),
      url,
      ca,
      token,
      kubeconfig,
      client,
      /** For scratch files. It holds the logs too. */
      folder,
      helm: (...args: string[]) => output(helm, args, { env }),
      /** Runs a command as root on a node, outside any pod, and gives its standard output. */
      async onNode(name: string, ...command: string[]) {
        const pid = await initOf(folder, name);
        const namespaces = ["--mount", "--pid", "--net", "--uts"];
        return output("nsenter", [`--target=${pid}`, ...namespaces, ...command], { env: { PATH: systemPath } });
      },
      /** Pods, claims, warnings and the ends of the logs, for a test that failed. */
      async diagnose() {
        const show = async (...args: string[]) => Object.values(await tryKubectl(args)).join("\n");
        const parts = [
          await show("get", "pods,persistentvolumeclaims", "--all-namespaces", "--output=wide"),
          await show("get", "events", "--all-namespaces", "--field-selector=type=Warning,reason!=MissingClusterDNS"),
        ];
        for (const { metadata } of await client.list(kinds.Pod)) {
          const pod = [metadata.name, `--namespace=${metadata.namespace}`];
          parts.push(await show("logs", ...pod, "--all-containers", "--prefix", "--tail=15"));
        }
        for (let number = 1; number <= nodes; number++) {
          const log = await readFile(join(folder, `node-${number}/kubelet.log`), "utf8");
          parts.push(...(log.match(/^E.*/gm) ?? []).slice(-5));
        }
        return parts.join("\n").replace(/^0?\n/gm, "");
      },
      stop,
    };
  } catch (error) {
    await stop();
    throw error;
  }
}

/** The process that runs node.sh, by its number outside the namespaces. */
async function initOf(folder: string, name: string) {
  const cgroup = (await readFile(join(folder, "cgroups"), "utf8")).split("\n").find((path) => path.endsWith(name));
  const members = await Promise.all(
    ["cgroup.procs", "init/cgroup.procs"].map((file) => readFile(join(cgroup, file), "utf8").catch(() => "")),
  );
  for (const pid of members.join("").match(/\d+/g)) {
    if (/^NSpid:.*\s1$/m.test(await readFile(`/proc/${pid}/status`, "utf8").catch(() => ""))) return pid;
  }
  throw new Error(`${name} is not running`);
}

export type Kubelets = Awaited<ReturnType<typeof startKubelets>>;

/** One for the whole `describe` block. Its fields are there once `beforeAll` hooks run. */
export function useKubelets(options?: Parameters<typeof startKubelets>[0]): Kubelets {
  const bed = useResource(() => startKubelets(options));
  beforeEach(({ onTestFailed }) => onTestFailed(async () => console.error(await bed.diagnose())));
  return bed;
}
