import { describePool, type PoolDescription, type StoragePool } from "../../api/pool.ts";
import { resolveProperties } from "../../api/properties.ts";
import type { Node } from "../../kube/model/types.generated.ts";
import { sameName } from "../../linstor/model/address.ts";
import type { LinstorPool, Properties } from "../../linstor/model/objects.ts";
import { POOL_BACKEND } from "../../linstor/model/properties.ts";
import type { ReasonCode } from "../../reasons/catalogue.ts";
import { PREFERRED_INTERFACE } from "../nodes/networks.ts";
import { MANAGED_BY, type PropertyDifference, propertyDifference } from "../properties.ts";

export type WantedPool = PoolDescription & {
  name: string;
  properties: Properties;
  preferredInterface?: string | undefined;
  addToExistingPool?: boolean | undefined;
};

export type PoolStep =
  | { act: "register"; wanted: WantedPool }
  | { act: "maintain"; wanted: WantedPool; pool: LinstorPool }
  | { act: "refuse"; wanted: WantedPool; why: string }
  | { act: "unregister"; pool: LinstorPool };

/** What a probe on the node found at one path. */
export type Device =
  | { path: string; found: "nothing" }
  /** `kernelName` is the same for every link to one device. `signs` is empty only for a blank one. */
  | {
      path: string;
      found: "device";
      kernelName: string;
      signs: string[];
      children?: string[];
      physicalVolumeUuid?: string;
    };

export type FormatVerdict = { act: "format"; devices: string[] } | { act: "refuse"; reason: ReasonCode; why: string };

/** What identifies a pool. It is registered with these alone, so that a refused property cannot undo its creation. */
export function identityProperties({ backend }: PoolDescription): Properties {
  return { [POOL_BACKEND]: backend, ...MANAGED_BY };
}

export function wantedPools(pools: StoragePool[] | undefined, node: Node): WantedPool[] {
  return (pools ?? []).map((pool) => {
    const { name, preferredInterface, source } = pool;
    const description = describePool(pool);
    const properties = { ...resolveProperties(pool.properties, node), ...identityProperties(description) };
    const addToExistingPool = source?.selector?.addNewDisks || source?.addToExistingPool;
    return { ...description, name, properties, preferredInterface, addToExistingPool };
  });
}

/** The write that a registered pool needs. `missing` is its preferred interface, if that is not among `interfaces`. */
export function poolProperties(
  wanted: WantedPool,
  { props }: Pick<LinstorPool, "props">,
  interfaces: { name: string }[],
): { difference: PropertyDifference | undefined; missing: string | undefined } {
  const { preferredInterface: name } = wanted;
  const missing = name !== undefined && !interfaces.some((one) => sameName(one.name, name));
  // LINSTOR would refuse it. Until it is there, the volumes stay on the network that they use.
  const preferred = missing ? props[PREFERRED_INTERFACE] : name;
  const properties = { ...wanted.properties, ...(preferred && { [PREFERRED_INTERFACE]: preferred }) };
  return { difference: propertyDifference(properties, props), missing: missing ? name : undefined };
}

function isOurs({ props }: LinstorPool): boolean {
  return Object.entries(MANAGED_BY).every(([key, value]) => props[key] === value);
}

/** Removals come first, so that a renamed pool can take over its backend. */
export function poolSteps(wanted: WantedPool[], registered: LinstorPool[]): PoolStep[] {
  const leaving = registered.filter(
    (pool) => isOurs(pool) && !wanted.some(({ name }) => sameName(name, pool.storage_pool_name)),
  );
  const removals = leaving.map((pool): PoolStep => ({ act: "unregister", pool }));

  const others = wanted.map((one): PoolStep => {
    const pool = registered.find(({ storage_pool_name }) => sameName(storage_pool_name, one.name));
    if (!pool) {
      const holder = leaving.find(({ props }) => backendOf(props) === one.backend)?.storage_pool_name;
      const why = `its ${describeBackend(one)} is still that of pool ${holder}; a pool that holds volumes cannot be renamed`;
      return holder ? { act: "refuse", wanted: one, why } : { act: "register", wanted: one };
    }
    const found = describeRegistered(pool);
    const asked = describe(one.provider, one.backend, one.sharedSpace);
    if (found === asked) return { act: "maintain", wanted: one, pool };
    const why = `LINSTOR has it as ${found}, but it is configured as ${asked}; describe the existing pool, or choose another name`;
    return { act: "refuse", wanted: one, why };
  });
  return [...removals, ...others];
}

function describe(provider: string, backend: string, sharedSpace: string | undefined): string {
  return `${provider} on ${backend.replace(/(.)\/$/, "$1")}${sharedSpace ? ` in shared space ${sharedSpace.toLowerCase()}` : ""}`;
}

function describeRegistered({ provider_kind, props, free_space_mgr_name: space }: LinstorPool): string {
  // A pool that is not shared is in a space of its own, `node;pool`, which older releases spelt `node:pool`.
  return describe(provider_kind, backendOf(props), space && !/[;:]/.test(space) ? space : undefined);
}

/** Pools made with the `linstor` command by older releases name their backend under a key for each driver. */
export function backendOf(props: Properties): string {
  const older = ["LvmVg", "ThinPool", "ZPool", "ZPoolThin", "FileDir"].flatMap(
    (key) => props[`StorDriver/${key}`] ?? [],
  );
  return props[POOL_BACKEND] ?? (older.join("/") || "no backend");
}

/** A pool whose backend is gone stays registered, and shows it only by having no capacity. */
export function hasCapacity({ total_capacity }: LinstorPool): boolean {
  return (total_capacity ?? 0) > 0;
}

export function describeBackend({ provider, backend }: PoolDescription): string {
  const nouns = { LVM: "volume group", LVM_THIN: "thin pool", FILE: "directory", FILE_THIN: "directory" };
  return `${provider === "ZFS" || provider === "ZFS_THIN" ? "ZFS pool" : nouns[provider]} ${backend}`;
}

/** The one decision that lets a device be overwritten. One device with data stops the whole pool. */
export function judgeDevices(pool: PoolDescription, probed: Device[]): FormatVerdict {
  const refuse = (reason: ReasonCode, why: string): FormatVerdict => ({ act: "refuse", reason, why });
  const unprobed = pool.devices.filter((path) => !probed.some((device) => device.path === path));
  if (unprobed.length > 0) return refuse("DeviceUnchecked", `${unprobed.join(", ")} could not be checked for data`);

  const listed = pool.devices.flatMap((path) => probed.filter((device) => device.path === path));
  const present = listed.filter((device) => device.found === "device");
  const used = present.filter(({ signs }) => signs.length > 0);
  if (used.length > 0) {
    const found = used.map(({ path, signs }) => `${path} holds data (${signs.join(", ")})`).join(" and ");
    // Such as the disks of a pool that has merely been renamed.
    const live = used.some(({ signs }) =>
      signs.some((sign) => /^(used by|mounted at|LVM2_member|zfs_member)/.test(sign)),
    );
    const remedy = live
      ? "name another device, or the volume group or ZFS pool that it belongs to"
      : "name another device, or erase it with `wipefs --all` if the data is of no value";
    return refuse("DeviceInUse", `${found}, so nothing was formatted; ${remedy}`);
  }

  const missing = listed.filter(({ found }) => found === "nothing").map(({ path }) => path);
  if (present.length === 0 || (missing.length > 0 && !pool.optionalDevices)) {
    const remedy =
      present.length === 0
        ? "correct source.hostDevices, or give the configuration a nodeSelector that leaves this node out"
        : "correct source.hostDevices, or set source.optionalDevices to use those that exist";
    return refuse("DeviceMissing", `there is no block device ${missing.join(", ")} on this node; ${remedy}`);
  }
  const distinct = present.filter((one) => present.find(({ kernelName }) => kernelName === one.kernelName) === one);
  return { act: "format", devices: distinct.map(({ path }) => path) };
}
