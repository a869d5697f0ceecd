/** Makes this machine a real storage node on a file class, and tries the example claim on it. */
import { randomUUID } from "node:crypto";
import { mkdir, readFile, writeFile } from "node:fs/promises";
import { dirname, join } from "node:path";
import { dial } from "../../csi/client.ts";
import { Node as NodeService, VolumeCapability_AccessMode_Mode } from "../../csi/csi.generated.ts";
import type { KubeObject } from "../../kube/model/object.ts";
import { kinds } from "../../kube/resources.ts";
import { messageOf } from "../../runtime/errors.ts";
import { output } from "../../runtime/subprocess.ts";
import { installProtect } from "../protect.ts";
import { detachLoopsUnder, reapOnDeath } from "../reaper.ts";
import type { Sandbox } from "../sandbox.ts";
import { runSnapshotter } from "../stand-ins/snapshots.ts";
import { until } from "../until.ts";
import { type DriverProcess, installDriver, SYSTEM_PATH } from "./driver.ts";
import { trySchedule } from "./schedule.ts";

export type MachineOptions = {
  dist: string;
  /** The Node that stands for this machine. */
  node: string;
  /** A StorageClass, a claim and what uses it. */
  example: KubeObject[];
  /** A VolumeSchedule for that claim. */
  schedule: KubeObject;
  linstorUrl: string;
};

export type Machine = {
  /** Waits for the claim, tries the volume, and says what happened. */
  tryExample(timeoutMs: number): Promise<string[]>;
  stop(): Promise<void>;
};

/** The mounts are in a namespace of the node process's own, and go with it however it ends. */
const PRIVATE_MOUNTS = ["unshare", "--mount"];

export async function startMachine(sandbox: Sandbox, options: MachineOptions): Promise<Machine> {
  const { dist, node, example, schedule, linstorUrl } = options;
  const { client } = sandbox;
  const stopping = new AbortController();
  const signal = AbortSignal.any([sandbox.signal, stopping.signal]);
  const driver = await installDriver({ ...sandbox, dist, signal });
  const directory = join(driver.folderOf(node), "volumes");
  await mkdir(directory, { recursive: true });
  const obstacle = await obstacleToMounting();
  const release = reapOnDeath({ loopsUnder: directory });
  const config = {
    "device-classes": [
      { name: "files", type: "file", default: true, "spare-gb": 0, file: { directory, "size-gb": 4 } },
    ],
  };
  const starting = [
    driver.startNode(node, config, { wrapper: obstacle ? [] : PRIVATE_MOUNTS }),
    driver.startController(),
    installProtect({ ...sandbox, dist, signal }).then(({ start }) => start([`--linstor-url=${linstorUrl}`])),
  ] as const;
  const settled = Promise.allSettled(starting);

  return {
    async tryExample(timeoutMs) {
      const [agent, controller, protect] = await Promise.all(starting);
      // As a kubelet does. Without it, the node would seem to lack its plugin.
      const value = { name: driver.names.driver, nodeID: node, topologyKeys: [driver.names.topology] };
      await client.patch(kinds.CSINode, { name: node }, "json", [{ op: "add", path: "/spec/drivers/-", value }]);
      await sandbox.apply(...example);
      const { name = "", namespace } = example.find(({ kind }) => kind === "PersistentVolumeClaim")?.metadata ?? {};
      const boundTo = async (): Promise<string | false | undefined> => {
        const claim = await client.get(kinds.PersistentVolumeClaim, { name, namespace });
        return claim?.status?.phase === "Bound" && claim.spec?.volumeName;
      };
      const ended = AbortSignal.any([signal, agent.crashed, controller.crashed, protect.crashed]);
      const volumeName = await until(boundTo, {
        what: `claim ${namespace}/${name} to be bound`,
        timeoutMs,
        signal: ended,
      });
      const { volumeHandle = "", fsType = "" } =
        (await client.get(kinds.PersistentVolume, { name: volumeName }))?.spec?.csi ?? {};
      const bound = `Local volumes are real: ${node} is this machine, and claim ${namespace}/${name} is bound to a file in ${directory}`;
      const target = join(driver.folderOf(node), "pods", name);
      const mounted = obstacle
        ? `The volume was not mounted: ${obstacle}`
        : `It was mounted, written, mounted again and read back: ${await writeAndReadBack(agent, volumeHandle, fsType, target)}`;
      await runSnapshotter({ ...sandbox, signal }, driver.names.driver, controller.socket);
      return [bound, mounted, await trySchedule(sandbox, schedule, { timeoutMs, signal: ended })];
    },
    async stop() {
      stopping.abort();
      const [, , protect] = await settled;
      if (protect.status === "fulfilled") await protect.value.stop();
      await driver.stop();
      await detachLoopsUnder(directory);
      release();
    },
  };
}

async function obstacleToMounting(): Promise<string | undefined> {
  if (process.getuid?.() !== 0) return "that needs root.";
  const [file = "", ...args] = [...PRIVATE_MOUNTS, "losetup", "--find"];
  return output(file, args, { env: { PATH: SYSTEM_PATH } }).then(
    () => undefined,
    (error) => `this machine gives no mount namespace or loop device (${messageOf(error)}).`,
  );
}

/** Calls the node service as a kubelet does for a pod that restarts. Gives the path of the file that it wrote. */
async function writeAndReadBack(
  agent: DriverProcess,
  volumeId: string,
  fsType: string,
  targetPath: string,
): Promise<string> {
  const service = dial(agent.socket, NodeService);
  const file = join(`/proc/${agent.pid}/root`, targetPath, "hello.txt");
  const text = `Written by zea sandbox, ${randomUUID()}\n`;
  const publish = (): Promise<unknown> =>
    service.nodePublishVolume({
      volumeId,
      targetPath,
      volumeCapability: {
        accessMode: { mode: VolumeCapability_AccessMode_Mode.SINGLE_NODE_WRITER },
        accessType: { case: "mount", value: { fsType } },
      },
    });
  try {
    await mkdir(dirname(targetPath), { recursive: true });
    await publish();
    await writeFile(file, text);
    await service.nodeUnpublishVolume({ volumeId, targetPath });
    await publish();
    if ((await readFile(file, "utf8")) !== text) throw new Error(`${file} does not hold what was written to it`);
    return file;
  } finally {
    service.close();
  }
}
