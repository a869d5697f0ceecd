/** CSI's node service. It asks the disks and the kernel, never the API server. */

import { isAbsolute } from "node:path";
import {
  VolumeCapability_AccessMode_Mode as Mode,
  Node,
  type NodePublishVolumeRequest,
  NodeServiceCapability_RPC_Type as Rpc,
} from "../../csi/csi.generated.ts";
import { type Implementation, implement } from "../../csi/server.ts";
import { Status } from "../../csi/status.ts";
import type { StorageStatus, VolumeManager } from "../devices/manager.ts";
import { volumeIn } from "../devices/store.ts";
import { StorageError } from "../errors.ts";
import { filesystemOf } from "../filesystems.ts";
import { deviceBytes, deviceNumber, isMountOf, type Mount, mountAt } from "../mount-table.ts";
import type { Fences } from "../move/node/fence.ts";
import type { Device } from "./format.ts";
import type { Mounter, Publication } from "./mounter.ts";
import { statsOf } from "./stats.ts";
import { canonical } from "./target.ts";

export type NodeServiceOptions = {
  nodeName: string;
  topologyKey: string;
  manager: Pick<VolumeManager, "status" | "find" | "device">;
  mounter: Mounter;
  /** Gets what `df` says of each volume that the kubelet asks about, by id. */
  fileSystemBytes?: Map<string, number>;
  fences: Fences;
};

const MULTI_NODE: Mode[] = [Mode.MULTI_NODE_READER_ONLY, Mode.MULTI_NODE_SINGLE_WRITER, Mode.MULTI_NODE_MULTI_WRITER];
/** These would make `mount` do something other than mount the volume. */
const OPERATIONS = ["bind", "rbind", "move", "remount"];

export function nodeService(options: NodeServiceOptions): Implementation {
  const { nodeName, topologyKey, manager, mounter, fences, fileSystemBytes } = options;

  /** One call at a time for each volume. A call whose caller left while it waited is dropped. */
  function inTurn<T>(id: string, signal: AbortSignal, work: () => Promise<T>): Promise<T> {
    return fences.turns.run([id], async () => {
      signal.throwIfAborted();
      return work();
    });
  }

  function missing(id: string): StorageError {
    const blind = blindSpot(manager.status());
    return blind
      ? new StorageError(Status.unavailable, `cannot find volume ${id} on node ${nodeName}: ${blind}`)
      : new StorageError(Status.notFound, `volume ${id} is in no device class of node ${nodeName}`);
  }

  async function deviceOf(id: string): Promise<Device> {
    const volume = await manager.find(id);
    if (!volume) throw missing(id);
    const path = await manager.device(id);
    const number = await deviceNumber(path);
    if (!number) throw new StorageError(Status.internal, `${path} is not a block device; mount the node's /dev`);
    return { path, number, bytes: await deviceBytes(number), readOnly: volume.readOnly };
  }

  return implement(Node, {
    nodeGetInfo: () => ({ nodeId: nodeName, accessibleTopology: { segments: { [topologyKey]: nodeName } } }),

    nodeGetCapabilities: () => ({
      capabilities: [Rpc.GET_VOLUME_STATS, Rpc.EXPAND_VOLUME, Rpc.VOLUME_CONDITION].map((type) => ({
        type: { case: "rpc", value: { type } },
      })),
    }),

    async nodePublishVolume(request, signal) {
      const id = required(request.volumeId, "volume_id");
      const path = targetPath(request.targetPath);
      const { block, ...wish } = wishOf(request);
      await fences.waitBriefly(id);
      await inTurn(id, signal, async () => {
        const refusal = await fences.refusal(id);
        if (refusal) throw new StorageError(Status.unavailable, refusal);
        const device = await deviceOf(id);
        if (device.readOnly && !wish.readOnly && !wish.options.includes("ro")) {
          throw new StorageError(
            Status.failedPrecondition,
            `volume ${id} is a snapshot and cannot be written; restore it to a new claim, or use it read-only`,
          );
        }
        const publication = { ...wish, id, device, target: await canonical(path) };
        await (block ? mounter.publishBlock(publication) : mounter.publishFilesystem(publication));
      });
      return {};
    },

    // The volume is not looked up: a pod must be able to leave a disk that is gone.
    async nodeUnpublishVolume(request, signal) {
      const id = required(request.volumeId, "volume_id");
      const path = targetPath(request.targetPath);
      await inTurn(id, signal, async () => mounter.unpublish(id, await canonical(path)));
      return {};
    },

    async nodeGetVolumeStats(request) {
      const id = required(request.volumeId, "volume_id");
      const mount = await published(id, request.volumePath);
      const volume = volumeIn(manager.status(), id);
      const stats = await statsOf(mount);
      if (!stats) throw notPublished(id, request.volumePath);
      const used = stats.usage[0]?.used;
      if (used !== undefined) fileSystemBytes?.set(id, Number(used));
      const damage = stats.problem ?? (await mounter.damageAt(mount));
      const problems = [volume ? volume.problem : missing(id).message, damage, mounter.growthProblem(id)];
      const message = problems.filter(Boolean).join("; ");
      return { usage: stats.usage, volumeCondition: { abnormal: message !== "", message: message || "healthy" } };
    },

    async nodeExpandVolume(request, signal) {
      const id = required(request.volumeId, "volume_id");
      return inTurn(id, signal, async () => {
        const mount = await published(id, request.volumePath);
        const device = await deviceOf(id);
        const wanted = request.capacityRange?.requiredBytes ?? 0n;
        if (device.bytes < wanted) {
          throw new StorageError(Status.unavailable, `volume ${id} has ${device.bytes} bytes, and not yet ${wanted}`);
        }
        const filesystem = filesystemOf(mount.type);
        if (filesystem && (await isMountOf(mount, device.number))) await mounter.grow(id, device, filesystem, mount);
        else if ((await deviceNumber(mount.path)) !== device.number) throw notPublished(id, request.volumePath);
        return { capacityBytes: BigInt(device.bytes) };
      });
    },
  });
}

/** Why a volume that was not found may be there all the same. */
function blindSpot({ problem, classes }: StorageStatus): string | undefined {
  const unread = classes.find(({ readable }) => !readable);
  return problem ?? (unread && (unread.problem ?? `device class ${unread.name} cannot be read`));
}

const invalid = (message: string): StorageError => new StorageError(Status.invalidArgument, message);

function required(value: string, field: string): string {
  if (!value) throw invalid(`${field} is required`);
  if (value.includes("\0")) throw invalid(`${field} has a NUL character`);
  return value;
}

function targetPath(path: string): string {
  if (!isAbsolute(required(path, "target_path"))) throw invalid("target_path must be absolute");
  return path;
}

const notPublished = (id: string, path: string): StorageError =>
  new StorageError(Status.notFound, `volume ${id} is not published at ${path}`);

async function published(id: string, path: string): Promise<Mount> {
  const mount = isAbsolute(required(path, "volume_path")) && (await mountAt(await canonical(path)));
  if (!mount) throw notPublished(id, path);
  return mount;
}

type Wish = Pick<Publication, "readOnly" | "filesystem" | "options"> & { block: boolean };

function wishOf({ volumeCapability, readonly }: NodePublishVolumeRequest): Wish {
  if (!volumeCapability?.accessType.case) throw invalid("volume_capability is required, with block or mount");
  const { accessType, accessMode: { mode } = { mode: Mode.UNKNOWN } } = volumeCapability;
  if (MULTI_NODE.includes(mode)) throw invalid("a local volume is on one node; use the access mode ReadWriteOnce");
  const readOnly = readonly || mode === Mode.SINGLE_NODE_READER_ONLY;
  if (accessType.case === "block") return { block: true, readOnly, filesystem: undefined, options: [] };

  const { fsType, mountFlags } = accessType.value;
  const filesystem = filesystemOf(fsType);
  if (fsType && !filesystem) throw invalid(`fsType ${fsType} is not supported; use ext4, xfs or btrfs`);
  const options = mountFlags.flatMap((flag) => flag.split(",")).filter(Boolean);
  const operation = options.find((option) => OPERATIONS.includes(option));
  if (operation) throw invalid(`${operation} is no option for a volume; take it out of the PV's mountOptions`);
  if (options.includes("ro") && options.includes("rw")) throw invalid("the PV's mountOptions have both ro and rw");
  return { block: false, readOnly, filesystem, options };
}
