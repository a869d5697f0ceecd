/** The CSI controller service, for the standard snapshotter and for csi-sanity. Every replica serves it. */

import { createHash } from "node:crypto";
import { timestampFromDate } from "@bufbuild/protobuf/wkt";
import { bytesOf, currentBytesOf, volumeIdOf } from "../../api/logical-volume.ts";
import { deviceClassOf } from "../../api/storage-report.ts";
import {
  type CapacityRange,
  Controller,
  type CreateVolumeRequest,
  VolumeCapability_AccessMode_Mode as Mode,
  ControllerServiceCapability_RPC_Type as Rpc,
  type VolumeCapability,
} from "../../csi/csi.generated.ts";
import { type Implementation, implement } from "../../csi/server.ts";
import { Status } from "../../csi/status.ts";
import { isDnsSubdomain } from "../../kube/model/labels.ts";
import { StorageError } from "../errors.ts";
import { Placement } from "./placement.ts";
import { type Minimums, type SizeRange, sizeFor } from "./sizing.ts";
import type { Call, StoredVolume, Volumes } from "./volumes.ts";

export type ServiceOptions = {
  volumes: Volumes;
  minimums: Minimums;
  /** Why no call can be served now, if none can. */
  obstacle: () => string | undefined;
};

const CAPABILITIES = [
  Rpc.CREATE_DELETE_VOLUME,
  Rpc.CLONE_VOLUME,
  Rpc.GET_CAPACITY,
  Rpc.EXPAND_VOLUME,
  Rpc.CREATE_DELETE_SNAPSHOT,
];

function demand(condition: unknown, message: string): asserts condition {
  if (!condition) throw new StorageError(Status.invalidArgument, message);
}

const isSnapshot = ({ spec }: StoredVolume): boolean => spec.accessType === "ro";

const rangeOf = (range: CapacityRange | undefined): SizeRange => ({
  required: Number(range?.requiredBytes ?? 0),
  limit: Number(range?.limitBytes ?? 0),
});

/** CSI allows any text as a name, and Kubernetes does not. */
function objectName(name: string): string {
  const lower = name.toLowerCase();
  return isDnsSubdomain(lower) ? lower : `csi-${createHash("sha256").update(name).digest("hex").slice(0, 40)}`;
}

function unsupported(capabilities: VolumeCapability[]): string | undefined {
  if (capabilities.some(({ accessType }) => !accessType.case)) return "a volume capability needs block or mount";
  const isLocal = capabilities.every(({ accessMode }) => accessMode?.mode === Mode.SINGLE_NODE_WRITER);
  return isLocal ? undefined : "the only access mode of a local volume is SINGLE_NODE_WRITER";
}

export function controllerService({ volumes, minimums, obstacle }: ServiceOptions): Implementation {
  const { names } = volumes.options;
  const placement = new Placement(volumes);

  function begin(signal: AbortSignal): Call {
    const problem = obstacle();
    if (problem) throw new StorageError(Status.unavailable, problem);
    return { signal };
  }

  /** A snapshot's id never stands for a volume, nor the reverse, so that a mix-up destroys nothing. */
  async function find(id: string, kind: "volume" | "snapshot", call: Call): Promise<StoredVolume | undefined> {
    demand(id, `the ${kind}'s id is missing`);
    const found = await (kind === "snapshot" ? volumes.findSnapshot(id, call) : volumes.find(id, call));
    demand(!found || isSnapshot(found) === (kind === "snapshot"), `${id} is not a ${kind}`);
    return found;
  }

  async function get(id: string, kind: "volume" | "snapshot", call: Call): Promise<StoredVolume> {
    const found = await find(id, kind, call);
    if (found) return found;
    throw new StorageError(Status.notFound, `there is no ${kind} ${id}`);
  }

  async function remove(id: string, kind: "volume" | "snapshot", call: Call): Promise<Record<string, never>> {
    const found = await find(id, kind, call);
    if (found) await volumes.reclaim(found, call);
    return {};
  }

  function candidates(request: CreateVolumeRequest, deviceClass: string, source: StoredVolume | undefined): string[] {
    const { preferred = [], requisite = [] } = request.accessibilityRequirements ?? {};
    const named = [...preferred, ...requisite].flatMap(({ segments }) => segments[names.topology] ?? []);
    if (source) return [source.spec.nodeName];
    demand(named.length > 0 || preferred.length + requisite.length === 0, `the topology lacks ${names.topology}`);
    return named.length > 0 ? [...new Set(named)] : placement.ranked(deviceClass);
  }

  return implement(Controller, {
    controllerGetCapabilities: () => ({
      capabilities: CAPABILITIES.map((type) => ({ type: { case: "rpc", value: { type } } })),
    }),

    async createVolume(request, signal) {
      const { volumeCapabilities, parameters, volumeContentSource: contentSource } = request;
      demand(request.name, "the volume's name is missing");
      demand(volumeCapabilities.length > 0, "the volume's capabilities are missing");
      demand(!unsupported(volumeCapabilities), unsupported(volumeCapabilities) ?? "");
      demand(Object.keys(request.mutableParameters).length === 0, "local volumes have no mutable parameters");
      const call = begin(signal);
      const from = contentSource?.type;
      demand(!from || from.case, "the content source names neither a snapshot nor a volume");
      const sourceId = from?.case === "snapshot" ? from.value.snapshotId : from?.value?.volumeId;
      const source = from?.case && (await get(sourceId ?? "", from.case, call));

      const name = objectName(request.name);
      const deviceClass = parameters[names.deviceClass] ?? "";
      const kinds = volumeCapabilities.map(({ accessType: type }) =>
        type.case === "mount" ? type.value.fsType : "block",
      );
      const minimum = Math.max(...kinds.map((kind) => minimums.get(kind) ?? 0));
      const need = { deviceClass, sizeBytes: sizeFor(rangeOf(request.capacityRange), minimum, source) };
      if (source) placement.checkCopy(source, deviceClass);
      const nodes = candidates(request, deviceClass, source);
      // With no room anywhere the first node is still asked: the space may have gone to this very volume.
      const node = nodes.find((one) => !volumes.capacity.refusal(one, deviceClass, need.sizeBytes)) ?? nodes[0];
      const volumeRequest = {
        ...need,
        name,
        node: node ?? placement.firstWithRoom(nodes, need),
        optionClass: parameters[names.optionClass],
        mode: kinds.includes("block") ? ("Block" as const) : ("Filesystem" as const),
        source: source && { volume: source, readOnly: false },
      };
      const volume = await placement.counting(volumeRequest, () => volumes.create(volumeRequest, call));
      if (isSnapshot(volume)) throw new StorageError(Status.alreadyExists, `${name} is the name of a snapshot`);
      return {
        volume: {
          volumeId: volumeIdOf(volume),
          capacityBytes: BigInt(currentBytesOf(volume)),
          contentSource,
          accessibleTopology: [{ segments: { [names.topology]: volume.spec.nodeName } }],
        },
      };
    },

    deleteVolume: ({ volumeId }, signal) => remove(volumeId, "volume", begin(signal)),

    async validateVolumeCapabilities({ volumeId, volumeCapabilities, volumeContext, parameters }, signal) {
      demand(volumeCapabilities.length > 0, "the volume's capabilities are missing");
      await get(volumeId, "volume", begin(signal));
      const message = unsupported(volumeCapabilities);
      return message ? { message } : { confirmed: { volumeCapabilities, volumeContext, parameters } };
    },

    getCapacity({ parameters, accessibleTopology, volumeCapabilities }, signal) {
      begin(signal);
      const deviceClass = parameters[names.deviceClass] ?? "";
      const nodes = accessibleTopology
        ? [accessibleTopology.segments[names.topology] ?? ""]
        : placement.ranked(deviceClass);
      // external-provisioner asks with a capability whose access mode is left open.
      const isShared = volumeCapabilities.some(({ accessMode }) => (accessMode?.mode ?? 0) > Mode.SINGLE_NODE_WRITER);
      const free = isShared ? [] : nodes.map((node) => volumes.capacity.freeBytes(node, deviceClass));
      return {
        availableCapacity: BigInt(free.reduce((sum, bytes) => sum + bytes, 0)),
        maximumVolumeSize: BigInt(Math.max(0, ...free)),
      };
    },

    async controllerExpandVolume({ volumeId, capacityRange, volumeCapability }, signal) {
      const range = rangeOf(capacityRange);
      demand(volumeId, "the volume's id is missing");
      demand(range.required || range.limit, "the capacity range is missing");
      const call = begin(signal);
      const volume = await get(volumeId, "volume", call);
      const bytes = await volumes.grow(volume, sizeFor(range), call);
      return { capacityBytes: BigInt(bytes), nodeExpansionRequired: volumeCapability?.accessType.case !== "block" };
    },

    async createSnapshot({ name: given, sourceVolumeId }, signal) {
      demand(given, "the snapshot's name is missing");
      const call = begin(signal);
      const source = await get(sourceVolumeId, "volume", call);
      const name = objectName(given);
      // The source may have grown since an earlier call.
      const earlier = volumes.objects.get(name);
      const snapshot = await volumes.create(
        {
          name,
          node: source.spec.nodeName,
          deviceClass: deviceClassOf(source),
          sizeBytes: earlier ? bytesOf(earlier.spec.size) : currentBytesOf(source),
          source: { volume: source, readOnly: true },
        },
        call,
      );
      if (!isSnapshot(snapshot)) throw new StorageError(Status.alreadyExists, `${name} is the name of a volume`);
      return {
        snapshot: {
          snapshotId: volumeIdOf(snapshot),
          sourceVolumeId,
          sizeBytes: BigInt(currentBytesOf(snapshot)),
          creationTime: timestampFromDate(new Date(snapshot.metadata.creationTimestamp ?? 0)),
          readyToUse: true,
        },
      };
    },

    deleteSnapshot: ({ snapshotId }, signal) => remove(snapshotId, "snapshot", begin(signal)),
  });
}
