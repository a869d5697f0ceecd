// Kubernetes' own kubelet, with containerd and runc, in the guest. Every pod of such a node is emulated.
import { createHash } from "node:crypto";
import { appendFileSync } from "node:fs";
import { mkdir, mkdtemp, readFile, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { stringify } from "smol-toml";
import { tokenAccess } from "../../../src/kube/access.ts";
import { KubeClient } from "../../../src/kube/client.ts";
import { kinds } from "../../../src/kube/resources.ts";
import { InTurn } from "../../../src/runtime/in-turn.ts";
import { output } from "../../../src/runtime/subprocess.ts";
import { kubeconfigOf } from "../../../src/sandbox/control-plane.ts";
import { until } from "../../../src/sandbox/until.ts";
import { containerd, kubelet } from "../../support/kubelets/node.ts";
import { addressesOf, CONTROL_PLANE } from "../addresses.ts";
import { findImage, imageConfig } from "../bed/images.ts";
import { follow } from "../follow.ts";
import { TOOLS_IMAGE } from "../settings.ts";
import type { Machine } from "./machine.ts";

const LAYERS = "/run/containerd-root/io.containerd.snapshotter.v1.overlayfs/snapshots";

/** An archive whose only layer holds nothing but a file that is named after the image. */
async function emptyImage(name: string, config: object): Promise<string> {
  const folder = await mkdtemp("/run/image-");
  await mkdir(join(folder, "layer"));
  await writeFile(join(folder, "layer", name), "");
  await output("tar", ["-cf", "layer.tar", "-C", "layer", name], { cwd: folder });
  const digest = createHash("sha256").update(await readFile(join(folder, "layer.tar")));
  const rootfs = { type: "layers", diff_ids: [`sha256:${digest.digest("hex")}`] };
  const manifest = [{ Config: "config.json", RepoTags: [`localhost/${name}:empty`], Layers: ["layer.tar"] }];
  await writeFile(join(folder, "config.json"), JSON.stringify({ architecture: "amd64", os: "linux", config, rootfs }));
  await writeFile(join(folder, "manifest.json"), JSON.stringify(manifest));
  await output("tar", ["-cf", "image.tar", "manifest.json", "config.json", "layer.tar"], { cwd: folder });
  return readFile(join(folder, "image.tar"), "base64");
}

export async function startRealKubelet({ name, folder, api, images }, guest: Machine) {
  const addresses = addressesOf(name);
  const ctr = (...args: string[]) => guest.output(["ctr", "--namespace=k8s.io", "images", ...args]);
  const start = (program: string, ...args: string[]) =>
    void guest.run([program, ...args], { onOutput: (text) => appendFileSync(join(folder, `${program}.log`), text) });

  /** Importing a whole image would take minutes, so an empty one is imported and the real files mounted over it. */
  async function provide(reference: string) {
    const image = findImage(images, reference);
    if (!image) return;
    const marker = createHash("sha256").update(reference).digest("hex").slice(0, 12);
    await guest.fs(["writeFileSync", "/run/image.tar", await emptyImage(marker, imageConfig(images, image)), "base64"]);
    await ctr("import", "/run/image.tar");
    const layer = await guest.output(["find", LAYERS, "-maxdepth", "3", "-name", marker, "-printf", "%h"]);
    await guest.output(["mount", "-t", "overlay", "-o", `ro,lowerdir=/images/${image}:/base`, "image", layer]);
    await ctr("tag", `localhost/${marker}:empty`, reference);
  }

  const range = { subnet: addresses.subnet, gateway: addresses.router, rangeStart: addresses.pod(0) };
  const ipam = { type: "host-local", ...range, routes: [{ dst: "0.0.0.0/0" }] };
  const user = { token: api.token, as: `system:node:${name}`, "as-groups": ["system:nodes"] };
  const kubeconfig = kubeconfigOf(api.url, api.ca, user);
  const settings = {
    ...kubelet,
    clusterDNS: [CONTROL_PLANE],
    clusterDomain: "cluster.local",
    nodeStatusUpdateFrequency: "10s",
  };
  const network = { cniVersion: "1.0.0", name: "pods", plugins: [{ type: "bridge", bridge: "br0", ipam }] };
  await guest.fs(
    ["mkdirSync", "/etc/cni/net.d", { recursive: true }],
    ["writeFileSync", "/etc/cni/net.d/pods.conflist", JSON.stringify(network)],
    ["writeFileSync", "/etc/containerd.toml", stringify({ ...containerd(TOOLS_IMAGE), root: "/run/containerd-root" })],
    ["writeFileSync", "/etc/kubelet.json", JSON.stringify(settings)],
    ["writeFileSync", "/etc/kubeconfig", JSON.stringify(kubeconfig)],
    ["writeFileSync", "/etc/hosts", "127.0.0.1 localhost\n"],
    ["writeFileSync", "/etc/resolv.conf", ""],
    ["writeFileSync", "/etc/os-release", 'PRETTY_NAME="Debian GNU/Linux 12 (bookworm)"\n'],
  );
  start("containerd", "--config=/etc/containerd.toml");
  await until(() => ctr("list"), { what: "containerd", timeoutMs: 300_000, intervalMs: 1_000 });
  await provide(TOOLS_IMAGE);

  const provided = new Set([TOOLS_IMAGE]);
  const turns = new InTurn();
  function provideFor(pod) {
    for (const { image } of [...(pod?.spec.initContainers ?? []), ...(pod?.spec.containers ?? [])]) {
      if (!provided.has(image)) void turns.run(["import"], () => provide(image));
      provided.add(image);
    }
  }
  const client = new KubeClient(tokenAccess(api.url, api.ca, api.token));
  const pods = await follow(client, kinds.Pod, { fieldSelector: `spec.nodeName=${name}` });
  pods.list().forEach(provideFor);
  pods.onChange(provideFor);
  start("kubelet", "--config=/etc/kubelet.json", "--kubeconfig=/etc/kubeconfig", `--node-ip=${addresses.guest}`);
}
