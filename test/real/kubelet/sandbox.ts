// What the containers of one pod share: its volumes and its network namespace.
import { constants } from "node:fs";
import { dirname, join } from "node:path";
import { CONTROL_PLANE } from "../addresses.ts";
import { fileCalls } from "./pod-inputs.ts";
import { persist } from "./retry.ts";

const FILE_TYPES = { Directory: constants.S_IFDIR, File: constants.S_IFREG, Socket: constants.S_IFSOCK };

const claimIn = (pod, volume) =>
  volume.persistentVolumeClaim ?? (volume.ephemeral && { claimName: `${pod.metadata.name}-${volume.name}` });

/** Only a pod that cannot touch the machine that it runs on may run outside the guest. */
function needsGuest(pod): boolean {
  const { hostNetwork, hostPID, hostIPC, volumes = [], containers, initContainers = [] } = pod.spec;
  const isMighty = ({ securityContext }) => securityContext?.privileged || securityContext?.capabilities?.add?.length;
  return Boolean(
    hostNetwork ||
      hostPID ||
      hostIPC ||
      volumes.some((volume) => volume.hostPath || claimIn(pod, volume)) ||
      [...containers, ...initContainers].some(isMighty),
  );
}

export function createSandbox(kubelet, pod) {
  const { uid, name, namespace } = pod.metadata;
  const { hostNetwork, volumes = [] } = pod.spec;
  const machine = needsGuest(pod) ? kubelet.guest : kubelet.annex;
  const folder = `/var/lib/kubelet/pods/${uid}`;
  const pathOf = (volume) => volume.hostPath?.path ?? join(folder, "volumes", volume.name, "mount");
  const claims = new Map();
  const ip = (commands: string[], ...flags: string[]) =>
    machine.output(["ip", ...flags, "-batch", "-"], { input: commands.join("\n") });

  async function prepare(volume, signal: AbortSignal) {
    const path = pathOf(volume);
    const claim = claimIn(pod, volume);
    if (claim) {
      if (!claims.has(path)) claims.set(path, kubelet.csi.claimOf(pod, claim, path));
      return claims.get(path).mount(signal);
    }
    if (!volume.hostPath) {
      const content = volume.emptyDir
        ? [["chmodSync", path, 0o777]]
        : await fileCalls(kubelet.client, pod, volume, path);
      return machine.fs(["mkdirSync", path, { recursive: true }], ...content);
    }
    const { type } = volume.hostPath;
    const [found] = await machine.fs(["statSync", path, { throwIfNoEntry: false }]);
    if (type in FILE_TYPES && (found?.mode & constants.S_IFMT) !== FILE_TYPES[type]) {
      throw new Error(`hostPath type check failed: ${path} is not a ${type.toLowerCase()}`);
    }
    if (found) return;
    if (type !== "FileOrCreate") return machine.fs(["mkdirSync", path, { recursive: true }]);
    return machine.fs(["mkdirSync", dirname(path), { recursive: true }], ["writeFileSync", path, ""]);
  }

  async function connect(address: string) {
    const link = `pod${address.split(".")[3]}`;
    await ip([
      `netns add ${link}`,
      `link add ${link} type veth peer name eth0 netns ${link}`,
      `link set ${link} master br0 up`,
    ]);
    const own = ["link set lo up", `address add ${address}/24 dev eth0`, "link set eth0 up"];
    await ip([...own, `route add default via ${kubelet.addresses.router}`], "-netns", link);
    sandbox.network = link;
  }

  const sandbox = {
    machine,
    folder,
    address: undefined,
    /** The name of its network namespace, unless it has the host's. */
    network: undefined,
    volumePath: (name: string) => pathOf(volumes.find((volume) => volume.name === name)),
    async setUp(signal: AbortSignal, warn: (reason: string, message: string) => void) {
      const attempts = volumes.map((volume) =>
        persist(
          () => prepare(volume, signal),
          signal,
          (message) => warn("FailedMount", `MountVolume.SetUp failed for volume "${volume.name}": ${message}`),
        ),
      );
      await Promise.allSettled(attempts);
      signal.throwIfAborted();
      sandbox.address = hostNetwork ? kubelet.addresses.guest : kubelet.nextAddress();
      if (!hostNetwork) await connect(sandbox.address);
      const search = `${namespace}.svc.cluster.local svc.cluster.local cluster.local`;
      const inCluster = !hostNetwork || pod.spec.dnsPolicy === "ClusterFirstWithHostNet";
      const resolver = inCluster ? `nameserver ${CONTROL_PLANE}\nsearch ${search}\noptions ndots:5\n` : "";
      await machine.fs(
        ["mkdirSync", folder, { recursive: true }],
        ["writeFileSync", join(folder, "hosts"), `127.0.0.1 localhost\n${sandbox.address} ${name}\n`],
        ["writeFileSync", join(folder, "resolv.conf"), resolver],
      );
    },
    /** As with a CNI plugin, the interface goes at once, even if DRBD still holds on to the namespace. */
    async disconnect() {
      const link = sandbox.network;
      if (link) await ip([`link delete ${link}`, `netns delete ${link}`]);
      sandbox.network = undefined;
    },
    async unmount() {
      await Promise.all([...claims.values()].map((claim) => persist(claim.unmount)));
      await machine.run(["rm", "--recursive", "--force", "--one-file-system", folder]);
    },
  };
  return sandbox;
}
