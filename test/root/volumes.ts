import { fileURLToPath } from "node:url";
import { beforeAll, describe, expect, test } from "vitest";
import { kinds, namespaced } from "../../src/kube/resources.ts";
import { type Kubelets, TOOLS_IMAGE, until } from "../support/kubelets.ts";
import { trialTests } from "./trial.ts";

const inCheckout = (path: string) => fileURLToPath(new URL(`../../${path}`, import.meta.url));
const namespace = "default";
const MiB = 2 ** 20;

const claimSpec = (storageClassName: string, storage: string, more = {}) => ({
  storageClassName,
  accessModes: ["ReadWriteOnce"],
  resources: { requests: { storage } },
  ...more,
});

/** Pods with local volumes, from the chart's driver on a file class. */
export function volumeTests(bed: Kubelets) {
  const claim = (name: string, ...spec: Parameters<typeof claimSpec>) =>
    bed.client.create({
      apiVersion: "v1",
      kind: "PersistentVolumeClaim",
      metadata: { name, namespace },
      spec: claimSpec(...spec),
    });

  /** The volume is a claim's name, or a source. It is at /data unless `container` says otherwise. */
  async function startPod(name: string, volume: string | object, { container = {}, spec = {} } = {}) {
    const source = typeof volume === "string" ? { persistentVolumeClaim: { claimName: volume } } : volume;
    const volumeMounts = [{ name: "data", mountPath: "/data" }];
    await bed.client.create({
      apiVersion: "v1",
      kind: "Pod",
      metadata: { name, namespace },
      spec: {
        terminationGracePeriodSeconds: 1,
        containers: [{ name: "main", image: TOOLS_IMAGE, command, volumeMounts, ...container }],
        volumes: [{ name: "data", ...source }],
        ...spec,
      },
    });
    const read = () => bed.client.get(kinds.Pod, { name, namespace });
    await until(async () => (await read()).status.phase === "Running", { what: `pod ${name} to run`, ...patiently });
    return {
      node: (await read()).spec.nodeName,
      sh: async (script: string) => (await bed.kubectl("exec", name, "--", "sh", "-ec", script)).trim(),
      restarts: async () => (await read()).status.containerStatuses[0].restartCount,
      async delete() {
        await bed.client.delete(kinds.Pod, { name, namespace });
        await until(async () => !(await read()), { what: `pod ${name} to go`, ...patiently });
      },
    };
  }
  const command = ["sh", "-c", "trap exit TERM; sleep infinity & wait"];
  const patiently = { intervalMs: 200, timeoutMs: 240_000 };
  const polling = { interval: 200, timeout: 240_000 };
  const readClaim = (name: string) => bed.client.get(kinds.PersistentVolumeClaim, { name, namespace });
  const resize = (name: string, storage: string) =>
    bed.client.patch(kinds.PersistentVolumeClaim, { name, namespace }, "merge", {
      spec: { resources: { requests: { storage } } },
    });
  const untilCapacity = (name: string, storage: string) =>
    until(async () => (await readClaim(name)).status.capacity.storage === storage, patiently);
  const sizeIn = async (pod) => Number(await pod.sh("df --output=size --block-size=1 /data | tail -n 1")) / MiB;

  async function capacities() {
    const all = await bed.client.list(namespaced("storage.k8s.io/v1", "CSIStorageCapacity"));
    return all.filter(({ storageClassName }) => storageClassName === "xfs").map(({ capacity }) => capacity);
  }

  describe("local volumes in pods", () => {
    beforeAll(async () => {
      const classes = ["xfs", "ext4", "btrfs"].map((fsType) => ({
        name: fsType,
        storageClass: { fsType, volumeBindingMode: "WaitForFirstConsumer", allowVolumeExpansion: true },
      }));
      const file = { directory: "/var/lib/zea/volumes", "size-gb": 4 };
      await bed.helm(
        ...["install", "volumes", inCheckout("charts/zea"), "--namespace=zea", "--create-namespace"],
        "--set=replicated.enabled=false,local.enabled=true,local.controller.replicaCount=1,image.tag=test",
        "--set=local.node.createDirectories=true",
        `--set-json=local.storageClasses=${JSON.stringify(classes)}`,
        `--set-json=local.lvmd.deviceClasses=${JSON.stringify([{ name: "files", type: "file", default: true, "spare-gb": 0, file }])}`,
      );
      await until(async () => String(await capacities()) === "4Gi,4Gi", patiently).catch(async (error) => {
        console.error(await bed.diagnose());
        throw error;
      });
    });

    // These mostly wait for the kubelet, and so run side by side, where `expect.poll` does not work.
    trialTests(bed);

    test.concurrent("a pod writes to its claim, and reads it back after a restart and in a new pod", async () => {
      await claim("lasting", "ext4", "64Mi");
      const first = await startPod("writer", "lasting");
      expect(await first.sh("echo kept >/data/file; findmnt --noheadings --output=FSTYPE /data")).toBe("ext4");
      await first.sh("kill 1").catch(() => {});
      await until(async () => (await first.restarts()) === 1, patiently);
      expect(await until(() => first.sh("cat /data/file"), patiently)).toBe("kept");

      await first.delete();
      const second = await startPod("reader", "lasting");
      expect(await second.sh("cat /data/file")).toBe("kept");
    });

    test.concurrent.each(["xfs", "btrfs"])("%s grows under a running pod", async (type) => {
      const name = `growing-${type}`;
      await claim(name, type, "300Mi");
      const pod = await startPod(name, name);
      await pod.sh("echo kept >/data/file");
      const before = await sizeIn(pod);

      await resize(name, "400Mi");
      await untilCapacity(name, "400Mi");
      expect((await sizeIn(pod)) - before).toBeCloseTo(100, 0);
      expect([await pod.sh("cat /data/file"), await pod.restarts()]).toEqual(["kept", 0]);
    });

    test.concurrent.each(["xfs", "btrfs"])("a clone of %s has the data, beside its mounted source", async (type) => {
      const [original, copy] = [`original-${type}`, `clone-${type}`];
      await claim(original, type, "300Mi");
      const source = await startPod(original, original);
      const sum = await source.sh("head -c 1M /dev/urandom >/data/file; sync /data/file; sha256sum /data/file");

      await claim(copy, type, "300Mi", { dataSource: { kind: "PersistentVolumeClaim", name: original } });
      const clone = await startPod(copy, copy);
      expect(clone.node).toBe(source.node);
      expect(await clone.sh("sha256sum /data/file; echo changed >/data/file; sync /data/file")).toBe(sum);
      expect(await source.sh("sha256sum /data/file")).toBe(sum);
    });

    test.concurrent("pods that share a claim by subPath keep their files while one of them is replaced", async () => {
      await claim("shared", "ext4", "64Mi");
      const below = (subPath: string) => ({
        container: { volumeMounts: [{ name: "data", mountPath: "/data", subPath }] },
      });
      const [left, right] = await Promise.all(["left", "right"].map((name) => startPod(name, "shared", below(name))));
      await left.sh("echo left >/data/left");
      await right.sh("echo right >/data/right");

      await left.delete();
      const again = await startPod("left", "shared", below("left"));
      expect([await again.sh("cat /data/*"), await right.sh("cat /data/*")]).toEqual(["left", "right"]);
    });

    test.concurrent("a generic ephemeral volume belongs to the pod's fsGroup, and goes with the pod", async () => {
      const ephemeral = { volumeClaimTemplate: { spec: claimSpec("ext4", "64Mi") } };
      const spec = { securityContext: { runAsUser: 1000, runAsGroup: 1000, fsGroup: 2000 } };
      const pod = await startPod("scratch", { ephemeral }, { spec });
      expect(await pod.sh("touch /data/file; stat --format=%u:%g /data/file")).toBe("1000:2000");

      const name = (await readClaim("scratch-data")).spec.volumeName;
      await pod.delete();
      await until(async () => !(await bed.client.get(kinds.PersistentVolume, { name })), patiently);
    });

    test.concurrent("a raw block volume grows under a running pod, and keeps its bytes for the next", async () => {
      await claim("raw", "ext4", "16Mi", { volumeMode: "Block" });
      const container = { volumeMounts: [], volumeDevices: [{ name: "data", devicePath: "/dev/data" }] };
      const first = await startPod("raw", "raw", { container });
      await first.sh("printf bytes | dd of=/dev/data conv=fsync");
      await resize("raw", "32Mi");
      await untilCapacity("raw", "32Mi");
      expect(Number(await first.sh("blockdev --getsize64 /dev/data"))).toBe(32 * MiB);

      await first.delete();
      const second = await startPod("raw", "raw", { container });
      expect(await second.sh("head -c 5 /dev/data")).toBe("bytes");
    });

    test("deleting the claims frees all space, and leaves no file, loop device or mount", async () => {
      await claim("last", "ext4", "64Mi");
      const { node } = await startPod("last", "last");
      const leftOn = async (node: string) => {
        const disk = await bed.onNode(node, "mountpoint", "--fs-devno", "/var/lib");
        const loops = await bed.onNode(node, "losetup", "--list", "--output=BACK-MAJ:MIN,NAME");
        return [
          await bed.onNode(node, "find", "/var/lib/zea/volumes", "-type", "f", "-size", "+1M"),
          ...loops.split("\n").filter((line) => line.trim().startsWith(`${disk.trim()} `)),
          ...(await bed.onNode(node, "cat", "/proc/mounts")).split("\n").filter((line) => line.includes("io~csi")),
        ].filter(Boolean);
      };
      expect((await leftOn(node)).length).toBeGreaterThanOrEqual(3);
      expect(await capacities()).not.toEqual(["4Gi", "4Gi"]);

      await bed.kubectl("delete", "pods,persistentvolumeclaims", "--all", "--wait=false");
      await expect.poll(capacities, polling).toEqual(["4Gi", "4Gi"]);
      await expect.poll(() => bed.client.list(kinds.PersistentVolume), polling).toEqual([]);
      expect([await leftOn("node-1"), await leftOn("node-2")]).toEqual([[], []]);
    });
  });
}
