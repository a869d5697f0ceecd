/** A volume manager behind the API of TopoLVM's lvmd. */

import { EventEmitter, once } from "node:events";
import { stat } from "node:fs/promises";
import type { MessageInitShape } from "@bufbuild/protobuf";
import { Health, HealthCheckResponse_ServingStatus as Serving } from "../../../csi/health.generated.ts";
import { type Implementation, implement } from "../../../csi/server.ts";
import { Status } from "../../../csi/status.ts";
import { sleep, systemClock } from "../../../runtime/clock.ts";
import { messageOf } from "../../../runtime/errors.ts";
import type { Logger } from "../../../runtime/log.ts";
import { StorageError } from "../../errors.ts";
import { ERASE_PAUSE_MS, StillErasing } from "../erase.ts";
import { isBackedBy } from "../files/loop.ts";
import type { ClassStatus, StorageStatus, Volume, VolumeManager } from "../manager.ts";
import { noVolume } from "../store.ts";
import { LVService, type SpaceSchema, type Usage, VGService, type WireVolumeSchema } from "./lvmd.generated.ts";

/** The health service's name for readiness. Without a name it always answers SERVING, since liveness probes ask that. */
export const READINESS = "storage";

type Wire = MessageInitShape<typeof WireVolumeSchema>;

export function lvmdServices(manager: VolumeManager, log: Logger): Implementation[] {
  const changes = new EventEmitter().setMaxListeners(0);
  manager.onChange(() => changes.emit("change"));
  /** What each volume's device was when last asked for. Empty after a failure. */
  const devices = new Map<string, string>();

  async function classNamed(name: string): Promise<ClassStatus> {
    const pick = ({ classes }: StorageStatus): ClassStatus | undefined =>
      classes.find((entry) => (name ? entry.name === name : entry.isDefault));
    const known = pick(manager.status());
    if (known?.readable) return known;
    const status = await manager.refresh();
    const entry = pick(status);
    if (entry?.readable) return entry;
    // Never NOT_FOUND for a missing group, which callers take for a finished deletion.
    const problem = entry?.problem ?? status.problem;
    if (problem) throw new StorageError(Status.failedPrecondition, problem);
    throw new StorageError(Status.notFound, `there is no device class ${JSON.stringify(name)}; add it to lvmd.yaml`);
  }

  /** The API has no call that activates, so a volume is activated when it is first shown. */
  async function activate({ id, lv, readOnly }: Volume): Promise<void> {
    if (readOnly || lv?.isActive) return;
    const known = devices.get(id);
    if (known && (lv || (await isBackedBy(known, `${id}.img`)))) return;
    const device = await manager.device(id).catch((error: unknown) => {
      if (known === undefined) log.warn({ volume: id }, messageOf(error));
      return "";
    });
    devices.set(id, device);
  }

  async function wireOf({ id: name, sizeBytes, readOnly, lv, record }: Volume): Promise<Wire> {
    const common = { name, sizeBytes: BigInt(sizeBytes), record: record ?? "" };
    if (lv) return { ...common, path: lv.path, attr: lv.attr, major: lv.major, minor: lv.minor };
    const path = devices.get(name) ?? "";
    const number = path ? (await stat(path)).rdev : 0;
    const attr = `-${readOnly ? "r" : "w"}i-${path ? "a" : "-"}-----`;
    return {
      ...common,
      path,
      attr,
      major: (number >> 8) & 0xfff,
      minor: (number & 0xff) | ((number >>> 12) & 0xfff00),
    };
  }

  async function made(volume: Volume): Promise<{ volume: Wire }> {
    await activate(volume);
    return { volume: await wireOf(volume) };
  }

  const volumes = implement(LVService, {
    async createLV({ name: id, deviceClass, optionClass, sizeBytes, tags, usage }, signal) {
      refuseTags(tags);
      const volume = { id, deviceClass, optionClass, sizeBytes: Number(sizeBytes), isFilesystem: usage?.isFilesystem };
      return erasing(usage, signal, async () => made(await manager.create(volume)));
    },
    async createLVSnapshot({ name: id, deviceClass, source, access, sizeBytes, tags }) {
      refuseTags(tags);
      if (access !== "ro" && access !== "rw") throw new StorageError(Status.invalidArgument, "access must be ro or rw");
      const size = Number(sizeBytes) || (await manager.find(source))?.sizeBytes;
      if (!size) throw noVolume(source);
      const origin = { id: source, readOnly: access === "ro" };
      return made(await manager.create({ id, deviceClass, sizeBytes: size, source: origin }));
    },
    async resizeLV({ name, deviceClass, sizeBytes, usage }, signal) {
      await classNamed(deviceClass);
      return erasing(usage, signal, async () => {
        const grown = await manager.grow(name, Number(sizeBytes), { isFilesystem: usage?.isFilesystem });
        return { sizeBytes: BigInt(grown.sizeBytes) };
      });
    },
    async setRecord({ name, record }) {
      await manager.setRecord(name, record);
      return {};
    },
    async removeLV({ name, deviceClass }) {
      if (await manager.remove(name)) {
        devices.delete(name);
        return {};
      }
      await classNamed(deviceClass).catch((error: unknown) => {
        throw new StorageError(Status.failedPrecondition, messageOf(error));
      });
      throw noVolume(name);
    },
  });

  const groups = implement(VGService, {
    async getLVList({ deviceClass }) {
      for (const volume of finished(await classNamed(deviceClass))) await activate(volume);
      return { volumes: await Promise.all(finished(await classNamed(deviceClass)).map(wireOf)) };
    },
    async getFreeBytes({ deviceClass }) {
      await manager.refresh();
      return { freeBytes: BigInt((await classNamed(deviceClass)).availableBytes) };
    },
    async *watch(_, signal) {
      await manager.refresh();
      for (let sent = ""; ; ) {
        const status = manager.status();
        if (status.problem) throw new StorageError(Status.failedPrecondition, status.problem);
        const space = spaceOf(status);
        const text = JSON.stringify(space, (_, value) => (typeof value === "bigint" ? String(value) : value));
        if (text === sent) await once(changes, "change", { signal });
        else {
          sent = text;
          yield space;
        }
      }
    },
  });

  const health = implement(Health, {
    check: ({ service }) => ({
      status: service === READINESS && manager.status().problem ? Serving.NOT_SERVING : Serving.SERVING,
    }),
  });
  return [volumes, groups, health];
}

/** TopoLVM's node takes any error for a failure of the volume, so its call lasts as long as the erase. */
async function erasing<Reply>(
  usage: Usage | undefined,
  signal: AbortSignal,
  work: () => Promise<Reply>,
): Promise<Reply | { stillErasing: string }> {
  for (;;) {
    try {
      return await work();
    } catch (error) {
      if (!(error instanceof StillErasing) || signal.aborted) throw error;
      if (usage) return { stillErasing: error.message };
      await sleep(systemClock, ERASE_PAUSE_MS, signal);
    }
  }
}

/** TopoLVM's node would adopt an unfinished volume as it is. Not seeing it, it asks for it again. */
function finished({ volumes }: ClassStatus): Volume[] {
  return volumes.filter(({ unfinished }) => !unfinished);
}

function refuseTags(tags: string[]): void {
  if (tags.length > 0)
    throw new StorageError(Status.unimplemented, "tags are not taken; use --addtag in lvcreate-options");
}

function spaceOf({ classes }: StorageStatus): MessageInitShape<typeof SpaceSchema> {
  return {
    erases: true,
    keepsRecords: true,
    defaultFreeBytes: BigInt(classes.find(({ isDefault }) => isDefault)?.availableBytes ?? 0),
    classes: classes
      .filter(({ readable }) => readable)
      .map(({ name, availableBytes, groupFreeBytes, groupSizeBytes, pool }) => ({
        deviceClass: name,
        freeBytes: BigInt(pool ? groupFreeBytes : availableBytes),
        sizeBytes: BigInt(groupSizeBytes),
        pool: pool && { ...pool, sizeBytes: BigInt(pool.sizeBytes), availableBytes: BigInt(availableBytes) },
      })),
  };
}
