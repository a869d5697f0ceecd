import { once } from "node:events";
import { copyFile, readFile, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { afterAll, beforeAll, beforeEach } from "vitest";
import { reportOf } from "../../src/api/storage-report.ts";
import { dial } from "../../src/csi/client.ts";
import { Controller, Node, VolumeCapability_AccessMode_Mode } from "../../src/csi/csi.generated.ts";
import { kinds } from "../../src/kube/resources.ts";
import { startLocal } from "../local/support.ts";
import { relayTo } from "../support/enclosure.ts";
import { createGuest, HOST_IN_GUEST, RELAYED_SOCKET } from "../support/guest.ts";
import { program, zea } from "../support/programs.ts";
import { until } from "../support/until.ts";

export const MiB = 2 ** 20;
export const TOPOLVM_LVMD = process.env.ZEA_TEST_TOPOLVM_LVMD;
const NODE = "node-1";
const patiently = { timeoutMs: 280_000, intervalMs: 250 };

type Options = {
  disks: number[];
  /** LVM commands for the first boot. */
  prepare: string[];
  /** The content of lvmd.yaml. */
  config: object;
};

type Wish = { deviceClass: string; optionClass?: string; mib: number; fsType: string; from?: object };

/** `zea local-node` in a guest and `zea local-controller` outside it. The tests call them as the kubelet would. */
export function useGuestDriver({ disks, prepare, config }: Options) {
  let local: Awaited<ReturnType<typeof startLocal>>;
  let guest: Awaited<ReturnType<typeof createGuest>>;
  let relay;
  let node;
  let nodePid;
  let lvmdPid;
  let controller;
  let controllerProcess;

  /** Its programs are looked for in /tmp/bin first. */
  const start = (...command: string[]) => guest.start("env", "PATH=/tmp/bin:/node:/usr/sbin:/usr/bin", ...command);

  async function startNode(storage = ["--embed-lvmd", "--config=/share/lvmd.yaml"]) {
    nodePid = await start(
      ...["node", "/share/local-node.mjs", `--nodename=${NODE}`, ...storage],
      ...["--lvm-mode=host", "--kubeconfig=/share/kubeconfig", `--csi-socket=${RELAYED_SOCKET}`],
    );
    await until(() => node.nodeGetInfo({}), patiently);
  }

  const logs = () => `${guest?.console().split("\n").slice(-8).join("\n")}\n${controllerProcess?.log().slice(-1000)}`;
  beforeEach(({ onTestFailed }) => onTestFailed(() => console.error(logs())));

  beforeAll(async () => {
    local = await startLocal({ hosts: [HOST_IN_GUEST], controllerManager: false, audit: false });
    await local.nodes.add({ name: NODE, labels: { [local.names.topology]: NODE } });
    controllerProcess = await local.startController();
    controller = dial(controllerProcess.socket, Controller);
    guest = await createGuest({ disks, hostPort: Number(new URL(local.url).port) });
    const kubeconfig = await readFile(local.accounts.node.kubeconfig, "utf8");
    await writeFile(join(guest.share, "kubeconfig"), kubeconfig.replace("127.0.0.1", HOST_IN_GUEST));
    await writeFile(join(guest.share, "lvmd.yaml"), JSON.stringify(config));
    await copyFile(program("local-node"), join(guest.share, "local-node.mjs"));
    await copyFile(program("lvmd"), join(guest.share, "lvmd.mjs"));
    if (TOPOLVM_LVMD) await copyFile(TOPOLVM_LVMD, join(guest.share, "topolvm-lvmd"));
    const socket = join(local.folder, "node.sock");
    relay = relayTo({ host: "127.0.0.1", port: guest.relayPort });
    await once(relay.listen(socket), "listening");
    node = dial(socket, Node);

    try {
      await guest.boot();
      for (const command of prepare) await lvm(...command.split(" "));
      await startNode();
      await until(async () => (await controller.getCapacity({})).availableCapacity > 0, patiently);
    } catch (error) {
      console.error(logs());
      throw error;
    }
  }, 900_000);

  afterAll(async () => {
    node?.close();
    relay?.close();
    await guest?.stop();
    controller?.close();
    await local?.stop();
  });

  /** As an administrator would, who has to allow for the read-only /etc/lvm. */
  const lvm = (...args: string[]) => guest.run(...args, "--config=backup { backup = 0 archive = 0 }");
  const shell = (script: string, ...args: string[]) => guest.run("sh", "-ec", script, "sh", ...args);

  async function create(name: string, { deviceClass, optionClass, mib, fsType, from }: Wish) {
    const volumeCapability = {
      accessType: fsType === "block" ? { case: "block", value: {} } : { case: "mount", value: { fsType } },
      accessMode: { mode: VolumeCapability_AccessMode_Mode.SINGLE_NODE_WRITER },
    };
    const { volume } = await controller.createVolume({
      name,
      capacityRange: { requiredBytes: BigInt(mib * MiB) },
      volumeCapabilities: [volumeCapability],
      parameters: {
        [local.names.deviceClass]: deviceClass,
        ...(optionClass && { [local.names.optionClass]: optionClass }),
      },
      accessibilityRequirements: { preferred: [{ segments: { [local.names.topology]: NODE } }] },
      volumeContentSource: from,
    });
    const { volumeId } = volume;
    const pod = `/var/lib/kubelet/pods/${name}`;
    const path = `${pod}/mount`;
    return {
      id: volumeId,
      path,
      asSource: { type: { case: "volume", value: { volumeId } } },
      async publish({ readonly = false } = {}) {
        await guest.run("mkdir", "-p", pod);
        await node.nodePublishVolume({ volumeId, targetPath: path, volumeCapability, readonly });
      },
      unpublish: () => node.nodeUnpublishVolume({ volumeId, targetPath: path }),
      write: (text: string) => shell('printf %s "$2" >"$1/data"; sync "$1/data" "$1"', path, text),
      read: () => guest.run("cat", `${path}/data`),
      stats: () => node.nodeGetVolumeStats({ volumeId, volumePath: path }),
      /** As for a claim that no pod uses. */
      growDevice: (mib: number) =>
        controller.controllerExpandVolume({ volumeId, capacityRange: { requiredBytes: BigInt(mib * MiB) } }),
      async grow(mib: number) {
        const capacityRange = { requiredBytes: BigInt(mib * MiB) };
        await controller.controllerExpandVolume({ volumeId, capacityRange, volumeCapability });
        await node.nodeExpandVolume({ volumeId, volumePath: path, capacityRange, volumeCapability });
      },
      async snapshot(name: string) {
        const { snapshotId } = (await controller.createSnapshot({ name, sourceVolumeId: volumeId })).snapshot;
        return {
          id: snapshotId,
          asSource: { type: { case: "snapshot", value: { snapshotId } } },
          delete: () => controller.deleteSnapshot({ snapshotId }),
        };
      },
      delete: () => controller.deleteVolume({ volumeId }),
    };
  }

  return {
    create,
    /** Creates and publishes. */
    async mount(name: string, wish: Wish) {
      const volume = await create(name, wish);
      await volume.publish();
      return volume;
    },
    lvm,
    shell,
    /** LVM's own view of an LV. Undefined if there is none of that name. */
    async lv(name: string) {
      const fields = "--options=vg_name,lv_size,lv_layout,lv_permissions,pool_lv,lv_active";
      const report = await lvm("lvs", fields, `--select=lv_name=${name}`, "--units=m", "--reportformat=json");
      return JSON.parse(report).report[0].lv[0];
    },
    async freeMiB(deviceClass: string) {
      const answer = await controller.getCapacity({ parameters: { [local.names.deviceClass]: deviceClass } });
      return Number(answer.availableCapacity) / MiB;
    },
    report: async () => reportOf(await local.client.get(kinds.Node, { name: NODE }), local.names),
    /** `zea capacity`, once the volumes have the PersistentVolumes that Kubernetes would have made. */
    async capacity(volumes: Record<string, { id: string }>) {
      for (const [name, { id }] of Object.entries(volumes)) {
        const csi = { driver: local.names.driver, volumeHandle: id };
        const spec = { accessModes: ["ReadWriteOnce"], capacity: { storage: "1Gi" }, csi };
        await local.client.apply(
          { apiVersion: "v1", kind: "PersistentVolume", metadata: { name }, spec },
          { manager: "test" },
        );
      }
      return JSON.parse((await zea(["capacity", "-o", "json", `--kubeconfig=${local.kubeconfig}`])).stdout);
    },
    killNode: () => shell('kill -9 "$1"', nodePid),
    startNode,
    /** Starts the node process again, as the client of an lvmd that this command runs. */
    async useLvmd(...command: string[]) {
      await shell('kill -9 "$@"', nodePid, ...(lvmdPid ? [lvmdPid] : []));
      lvmdPid = await start(...command, "--metrics-bind-address=127.0.0.1:8081");
      await startNode([]);
    },
    async cutPowerAndBoot() {
      await guest.powerOff();
      await guest.boot();
      await startNode();
    },
  };
}
