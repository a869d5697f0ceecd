import { existsSync } from "node:fs";
import { appendFile, mkdir, readFile, writeFile } from "node:fs/promises";
import { basename, join } from "node:path";
import { stringify } from "smol-toml";
import { output } from "../../../src/runtime/subprocess.ts";
import { startDaemon } from "../../../src/sandbox/daemon.ts";
import { systemPath } from "../needs.mjs";

export const gateway = "10.26.0.1";
const addressOf = (number: number) => `10.26.0.${10 + number}`;
const podsOf = (number: number) => `10.244.${number}.0/24`;

const ip = (commands: string[], ...flags: string[]) =>
  output("ip", [...flags, "-batch", "-"], { input: commands.join("\n") });

/** A bridge with no way out, so that nothing on it can pull an image or reach another machine. */
export function makeBridge() {
  return ip(["link set lo up", "link add br0 type bridge", `address add ${gateway}/24 dev br0`, "link set br0 up"]);
}

/** Starts containerd and imports the images. The kubelet and kube-proxy follow at `join`. */
export async function startNode(plan, number: number) {
  const name = `node-${number}`;
  const folder = join(plan.folder, name);
  const save = (file: string, content: string | object) =>
    writeFile(join(folder, file), typeof content === "string" ? content : JSON.stringify(content));
  await mkdir(folder);
  await connect(name, number, plan.nodes);
  await save("containerd.toml", stringify(containerd(plan.pauseImage)));
  await save("kubelet.json", kubelet);
  await save("pods.conflist", podNetwork(number));
  await save("lvm.conf", plan.lvmConf);

  const enterCgroups = 'while [ "$1" != -- ]; do echo $$ >"$1/cgroup.procs"; shift; done; shift; exec "$@"';
  const { crashed } = await startDaemon({
    name,
    folder,
    file: "sh",
    args: [
      ...["-ec", enterCgroups, "sh", ...(await makeCgroups(plan.folder, name)), "--"],
      ...["nsenter", `--net=/run/netns/${name}`],
      ...["unshare", "--mount", "--pid", "--uts", "--ipc", "--cgroup", "--fork", "--mount-proc"],
      ...["bash", plan.nodeScript, plan.folder, name, addressOf(number), plan.kubelet, plan["kube-proxy"]],
    ],
    env: { PATH: systemPath, TMPDIR: "/run" },
  });
  return {
    crashed,
    async join(kubeconfigOf: (user: string, groups: string[]) => object) {
      await save("kubelet.kubeconfig", kubeconfigOf(`system:node:${name}`, ["system:nodes"]));
      await save("proxy.kubeconfig", kubeconfigOf("system:kube-proxy", []));
      await save("start", "");
    },
  };
}

async function connect(name: string, number: number, count: number) {
  const route = (to: number) => `route add ${podsOf(to)} via ${addressOf(to)}`;
  const others = Array.from({ length: count }, (_, index) => index + 1).filter((other) => other !== number);
  await ip([
    `netns add ${name}`,
    `link add ${name} type veth peer name eth0 netns ${name}`,
    `link set ${name} master br0 up`,
    route(number),
  ]);
  const own = ["link set lo up", `address add ${addressOf(number)}/24 dev eth0`, "link set eth0 up"];
  await ip([...own, `route add default via ${gateway}`, ...others.map(route)], "-netns", name);
}

/** One in every hierarchy, each noted for the enclosure to remove. */
async function makeCgroups(folder: string, name: string): Promise<string[]> {
  const mounts = (await readFile("/proc/mounts", "utf8")).split("\n").map((line) => line.split(" "));
  const memberships = (await readFile("/proc/self/cgroup", "utf8")).trim().split("\n");
  const made = [];
  for (const [, controllers, current] of memberships.map((line) => line.split(":"))) {
    const [first] = controllers.split(",");
    const root = mounts.find(([, , type, options]) =>
      first ? type === "cgroup" && options.split(",").includes(first) : type === "cgroup2",
    )?.[1];
    if (!root) continue;
    // In cgroup v2, a group that holds processes cannot hand controllers down.
    const parent = first && existsSync(join(root, current)) ? join(root, current) : root;
    const path = join(parent, `${basename(folder)}-${name}`);
    await appendFile(join(folder, "cgroups"), `${path}\n`);
    await mkdir(path);
    for (const file of first === "cpuset" ? ["cpuset.cpus", "cpuset.mems"] : []) {
      await writeFile(join(path, file), await readFile(join(parent, file)));
    }
    made.push(path);
  }
  return made;
}

export const containerd = (pauseImage: string) => ({
  version: 2,
  disabled_plugins: ["io.containerd.internal.v1.opt"],
  plugins: {
    "io.containerd.grpc.v1.cri": {
      sandbox_image: pauseImage,
      // Without this, no pod starts where root lacks CAP_SYS_RESOURCE.
      restrict_oom_score_adj: true,
      disable_apparmor: true,
      // Lets a pod that is not root open its block volume.
      device_ownership_from_security_context: true,
      cni: { bin_dir: "/usr/lib/cni" },
    },
  },
});

export const kubelet = {
  apiVersion: "kubelet.config.k8s.io/v1beta1",
  kind: "KubeletConfiguration",
  cgroupDriver: "cgroupfs",
  containerRuntimeEndpoint: "unix:///run/containerd/containerd.sock",
  resolvConf: "",
  oomScoreAdj: 0,
  maxOpenFiles: 20_000,
  failSwapOn: false,
  nodeStatusUpdateFrequency: "4s",
  imageGCHighThresholdPercent: 100,
  evictionHard: { "memory.available": "10Mi" },
  // Nothing outside the bridge can reach it.
  authentication: { anonymous: { enabled: true }, webhook: { enabled: false } },
  authorization: { mode: "AlwaysAllow" },
};

const podNetwork = (number: number) => ({
  cniVersion: "1.0.0",
  name: "pods",
  plugins: [
    {
      type: "bridge",
      bridge: "cni0",
      isGateway: true,
      hairpinMode: true,
      ipam: { type: "host-local", subnet: podsOf(number), routes: [{ dst: "0.0.0.0/0" }] },
    },
  ],
});
