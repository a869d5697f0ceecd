/**
 * Grows a pool as devices are added to its list. The pool has one LINSTOR property for each listed path. So an
 * unchanged pool needs no probe on the node, and interrupted growth resumes.
 */
import type { ConditionResult } from "../../kube/model/conditions.ts";
import type { Properties } from "../../linstor/model/objects.ts";
import { some } from "../../runtime/model/words.ts";
import { met, unmet } from "../findings.ts";
import { type Device, judgeDevices, type WantedPool } from "./pools.ts";

const PREFIX = "Aux/piraeus.io/devices";

export type DeviceRecord =
  | { state: "member" }
  /** Written before `pvcreate`. An unused physical volume is the operator's own only if it has this UUID. */
  | { state: "adding"; uuid: string }
  /** The device was listed but not in the pool when Zea first saw the pool, so nobody has asked to add it. */
  | { state: "left-out" }
  /** An optional device that was not there. `scan` changes when it is worth looking again. */
  | { state: "absent"; scan: string };

/** By path. */
export type DeviceRecords = Map<string, DeviceRecord>;

export function readRecords(props: Properties): DeviceRecords {
  const records: DeviceRecords = new Map();
  for (const [key, value] of Object.entries(props)) {
    if (!key.startsWith(`${PREFIX}/dev/`)) continue;
    const [state, detail = ""] = value.split(" ");
    const path = key.slice(PREFIX.length);
    if (state === "adding") records.set(path, { state, uuid: detail });
    else if (state === "absent") records.set(path, { state, scan: detail });
    else records.set(path, { state: state === "member" ? state : "left-out" });
  }
  return records;
}

export function writeRecords(records: DeviceRecords): Properties {
  const text = (record: DeviceRecord): string =>
    [record.state, ...("uuid" in record ? [record.uuid] : "scan" in record ? [record.scan] : [])].join(" ");
  return Object.fromEntries([...records].map(([path, record]) => [PREFIX + path, text(record)]));
}

/** The records of a pool that is made from the devices that `probed` found. */
export function recordsOfNewPool(probed: Device[], scan: string): DeviceRecords {
  return new Map(
    probed.map(({ path, found }) => [path, found === "device" ? { state: "member" } : { state: "absent", scan }]),
  );
}

/** The paths at which there may be something to do. For a settled pool there are none. */
export function pathsToProbe(pool: WantedPool, records: DeviceRecords, scan: string): string[] {
  if (pool.devices.length === 0) return [];
  const open = pool.devices.filter((path) => {
    const record = records.get(path);
    if (record?.state === "left-out") return pool.addToExistingPool;
    if (record?.state === "absent") return record.scan !== scan || !pool.optionalDevices;
    return record?.state !== "member";
  });
  const dropped = [...records].flatMap(([path, { state }]) =>
    !pool.devices.includes(path) && (state === "member" || state === "adding") ? [path] : [],
  );
  // A dropped path may only have been replaced by another name for the same device.
  return dropped.length > 0 ? [...pool.devices, ...dropped] : open;
}

/** A device, and where it belongs: to this pool, to no volume group though it is a physical volume, or to neither. */
export type ProbedDevice = Device & { belongs?: "here" | "nowhere" | undefined };

export type Addition = { path: string; next: "initialise" | "join" | "finish" };

export type GrowthPlan = {
  /** What to record now. An addition keeps its record until it is carried out. */
  records: DeviceRecords;
  additions: Addition[];
  refusal?: ConditionResult;
};

/** `probed` has to cover `pathsToProbe`. */
export function planGrowth(pool: WantedPool, before: DeviceRecords, probed: ProbedDevice[], scan: string): GrowthPlan {
  const isListed = ({ path }: { path: string }): boolean => pool.devices.includes(path);
  const listed = probed.filter(isListed);
  const removed = probed.filter(
    (one) => !isListed(one) && one.belongs === "here" && !listed.some((other) => isSameDevice(one, other)),
  );
  if (removed.length > 0) {
    const why = `${some(removed.map(({ path }) => path))} is no longer listed, but is part of the pool and may hold volumes`;
    const remedy = "list it again, or empty it and take it out on the node";
    return { records: before, additions: [], refusal: unmet("DeviceRemoval", `${why}; ${remedy}`) };
  }

  const records: DeviceRecords = new Map([...before].filter(([path]) => isListed({ path })));
  const additions: Addition[] = [];
  const fresh: Device[] = [];
  for (const device of listed) {
    const { path } = device;
    const record = before.get(path);
    const unasked = !pool.addToExistingPool && (before.size === 0 || record?.state === "left-out");
    if (record?.state === "member") continue;
    if (device.belongs === "here") {
      if (record?.state === "adding") additions.push({ path, next: "finish" });
      else records.set(path, { state: "member" });
    } else if (device.found === "nothing" && pool.optionalDevices && record?.state !== "adding") {
      if (record?.state !== "left-out" || !unasked) records.set(path, { state: "absent", scan });
    } else if (unasked) records.set(path, { state: "left-out" });
    else if (isOwnPhysicalVolume(device, record)) additions.push({ path, next: "join" });
    else fresh.push(device);
  }

  // A second name for a device that is being added is recorded once that is a member.
  const begun = listed.filter(({ path }) => additions.some((one) => one.path === path));
  const candidates = fresh.filter((device) => !begun.some((other) => isSameDevice(device, other)));
  if (candidates.length === 0) return { records, additions };
  const devices = candidates.map(({ path }) => path);
  const verdict = judgeDevices({ ...pool, devices, optionalDevices: false }, candidates);
  if (verdict.act === "refuse") return { records, additions, refusal: unmet(verdict.reason, verdict.why) };
  return {
    records,
    additions: [...additions, ...verdict.devices.map((path) => ({ path, next: "initialise" as const }))],
  };
}

function isSameDevice(a: Device, b: Device): boolean {
  return a.found === "device" && b.found === "device" && a.kernelName === b.kernelName;
}

function isOwnPhysicalVolume(device: ProbedDevice, record: DeviceRecord | undefined): boolean {
  if (device.found !== "device" || device.belongs !== "nowhere" || record?.state !== "adding") return false;
  return device.signs.join() === "LVM2_member" && device.physicalVolumeUuid === record.uuid;
}

export function noteLeftOut(records: DeviceRecords): ConditionResult | undefined {
  const paths = [...records].flatMap(([path, { state }]) => (state === "left-out" ? [path] : [])).sort();
  if (paths.length === 0) return undefined;
  return met(`${some(paths)} is listed, but was no part of the existing pool; set source.addToExistingPool to add it`);
}

/** LVM's limit. */
const MAX_THIN_METADATA_BYTES = 15.8 * 2 ** 30;
const MIB = 2 ** 20;

/** The size that `lvcreate` would give the metadata of a thin pool: 64 bytes a chunk. A full one stops the pool. */
export function thinMetadataBytes(dataBytes: number, chunkBytes: number): number {
  return Math.ceil(Math.min((dataBytes / chunkBytes) * 64, MAX_THIN_METADATA_BYTES) / MIB) * MIB;
}
