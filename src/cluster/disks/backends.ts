/** The LVM and ZFS commands that grow a pool. Each can be repeated after it was cut short. */

import { randomBytes } from "node:crypto";
import { type ProbedDevice, thinMetadataBytes } from "../../decide/pools/growth.ts";
import type { WantedPool } from "../../decide/pools/pools.ts";
import { output, probeDevice, type Run } from "./devices.ts";

/** `redundancy` names a mirror or RAID-Z group of a ZFS pool. */
export type Inspection = { devices: ProbedDevice[]; redundancy?: string | undefined };

/** The volume group or ZFS pool. */
export function containerOf({ backend }: Pick<WantedPool, "backend">): string {
  return backend.split("/")[0] ?? "";
}

export function isZfs({ provider }: WantedPool): boolean {
  return provider.startsWith("ZFS");
}

export async function report(run: Run, command: string[]): Promise<string[][]> {
  const lines = (await output(run, command)).split("\n");
  // LVM prints advice and warnings among the rows. Those are sentences, and no column that Zea asks for has a space.
  const isRow = (line: string): boolean => line.includes(",") && !/\s/.test(line.replace("unknown device", ""));
  return lines.flatMap((line) => (isRow(line.trim()) ? [line.trim().split(",")] : []));
}

export async function inspectDevices(run: Run, pool: WantedPool, paths: string[]): Promise<Inspection> {
  const devices: ProbedDevice[] = [];
  for (const path of paths) devices.push(await probeDevice(run, path));
  // LVM need not be asked while every device is absent.
  if (devices.every(({ found }) => found === "nothing")) return { devices };
  return isZfs(pool) ? inspectZfs(run, pool, devices) : inspectLvm(run, pool, devices);
}

/** Rows of a device and its volume group. */
export function listPhysicalVolumes(run: Run): Promise<string[][]> {
  return report(run, ["pvs", "--noheadings", "--separator", ",", "--options", "pv_name,vg_name"]);
}

async function inspectLvm(run: Run, pool: WantedPool, devices: ProbedDevice[]): Promise<Inspection> {
  const rows = await listPhysicalVolumes(run);
  return {
    devices: devices.map((device): ProbedDevice => {
      if (device.found !== "device") return device;
      const [, group] = rows.find(([name]) => name === device.kernelName || name === device.path) ?? [];
      return { ...device, belongs: group === containerOf(pool) ? "here" : group === "" ? "nowhere" : undefined };
    }),
  };
}

/** The devices of `zpool list -vHP`, and the first group of them that holds data redundantly. */
export function readZpool(listing: string): { leaves: string[]; redundancy: string | undefined } {
  const names = listing
    .split("\n")
    .slice(1)
    .map((line) => line.trim().split(/\s/)[0] ?? "");
  const firstOther = names.findIndex((name) => /^(logs?|cache|spares?|special|dedup)$/.test(name));
  return {
    leaves: names.filter((name) => name.startsWith("/dev/")),
    redundancy: (firstOther < 0 ? names : names.slice(0, firstOther)).find((name) =>
      /^(mirror|raidz|draid)/.test(name),
    ),
  };
}

async function inspectZfs(run: Run, pool: WantedPool, devices: ProbedDevice[]): Promise<Inspection> {
  const { leaves, redundancy } = readZpool(await output(run, ["zpool", "list", "-vHP", containerOf(pool)]));
  const members = new Set<string>();
  for (const leaf of leaves) {
    const device = await probeDevice(run, leaf);
    if (device.found === "device") members.add(device.kernelName);
  }
  // Given a whole disk, ZFS makes a partition on it and lists that.
  const isMember = (device: ProbedDevice): boolean =>
    device.found === "device" && [device.kernelName, ...(device.children ?? [])].some((name) => members.has(name));
  return { devices: devices.map((device) => (isMember(device) ? { ...device, belongs: "here" } : device)), redundancy };
}

/** In LVM's spelling, which is also how `wipefs` shows it. */
export function newPhysicalVolumeUuid(): string {
  const digits = randomBytes(16).toString("hex");
  return digits.replace(/^(.{6})(.{4})(.{4})(.{4})(.{4})(.{4})/, "$1-$2-$3-$4-$5-$6-");
}

export async function initialise(run: Run, pool: WantedPool, path: string, uuid: string): Promise<void> {
  await output(run, ["pvcreate", ...pool.createArguments.pv, "--uuid", uuid, "--norestorefile", path]);
}

/** Without `-f`, ZFS too refuses a device that is in use or that would weaken the pool. */
export async function join(run: Run, pool: WantedPool, paths: string[]): Promise<void> {
  await output(run, [...(isZfs(pool) ? ["zpool", "add"] : ["vgextend"]), containerOf(pool), ...paths]);
}

export const IN_BYTES = ["--noheadings", "--nosuffix", "--units", "b", "--separator", ","];

/** Those of `paths` that have room, and hold none of the thin pool's data yet. */
async function unusedBy(run: Run, backend: string, paths: string[]): Promise<{ path: string; freeBytes: number }[]> {
  const data = `[${backend.split("/")[1]}_tdata`;
  const unused = [];
  for (const path of paths) {
    const segments = await report(run, [
      "pvs",
      ...IN_BYTES,
      "--segments",
      "--options",
      "pv_name,pv_free,lv_name",
      path,
    ]);
    const freeBytes = Number(segments[0]?.[1]);
    if (freeBytes !== 0 && !segments.some(([, , volume]) => volume?.startsWith(data))) unused.push({ path, freeBytes });
  }
  return unused;
}

/** Gives a thin pool the space of `paths`. Other free space of its volume group may have been left on purpose. */
export async function extendThinPool(
  run: Run,
  { backend }: Pick<WantedPool, "backend">,
  paths: string[],
): Promise<void> {
  const unused = await unusedBy(run, backend, paths);
  if (unused.length === 0) return;
  const [sizes = []] = await report(run, [
    "lvs",
    ...IN_BYTES,
    "--options",
    "lv_size,chunk_size,lv_metadata_size",
    backend,
  ]);
  const [dataBytes = NaN, chunkBytes = NaN, metadataBytes = NaN] = sizes.map(Number);
  const neededBytes = thinMetadataBytes(
    unused.reduce((sum, { freeBytes }) => sum + freeBytes, dataBytes),
    chunkBytes,
  );
  if (Number.isNaN(neededBytes + metadataBytes))
    throw new Error(`LVM reports sizes for ${backend} that Zea cannot read`);
  // First, as the data leaves no room. With no device named, or LVM would not grow the spare that a repair needs.
  if (neededBytes > metadataBytes) await output(run, ["lvextend", "--poolmetadatasize", `${neededBytes}b`, backend]);
  // Unlike `%PVS`, `%FREE` takes what it can from stripes of unequal size. It also calls taking nothing a success.
  await output(run, ["lvextend", "--extents", "+100%FREE", backend, ...unused.map(({ path }) => path)]);
  const left = (await unusedBy(run, backend, paths)).map(({ path }) => path);
  if (left.length > 0) {
    throw new Error(
      `LVM did not extend ${backend} onto ${left.join(", ")}; if it is striped, append one disk for each stripe`,
    );
  }
}
