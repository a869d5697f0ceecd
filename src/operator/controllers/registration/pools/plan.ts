/** What to do about one pool. These functions run programs on the node, but only ones that read. */

import type { LinstorSatellite } from "../../../../api/satellite.ts";
import { inspectDevices } from "../../../../cluster/disks/backends.ts";
import { backendExists, isListed, probeDevice, type Run } from "../../../../cluster/disks/devices.ts";
import { unmet } from "../../../../decide/findings.ts";
import { pathsToProbe, planGrowth, readRecords } from "../../../../decide/pools/growth.ts";
import {
  type Device,
  describeBackend,
  type FormatVerdict,
  judgeDevices,
  poolProperties,
  type WantedPool,
} from "../../../../decide/pools/pools.ts";
import type { PropertyDifference } from "../../../../decide/properties.ts";
import type { ConditionResult } from "../../../../kube/model/conditions.ts";
import { sameName } from "../../../../linstor/model/address.ts";
import type { LinstorPool, Properties } from "../../../../linstor/model/objects.ts";
import { type Choice, chooseForNewPool, type Site } from "./selector.ts";

export type NewPoolAction = { act: "register" } | (FormatVerdict & { probed: Device[]; mark?: Choice["mark"] });

/** For a pool that LINSTOR does not have: register its backend, make that on blank devices, or refuse. */
export async function planNewPool(site: Site, wanted: WantedPool): Promise<NewPoolAction> {
  const { run } = site;
  if (await backendExists(run, wanted)) return { act: "register" };
  const { provider, backend } = wanted;
  const missing = (why: string): NewPoolAction => ({ act: "refuse", reason: "BackendMissing", why, probed: [] });
  if (provider.startsWith("ZFS") && backend.includes("/")) {
    return missing(`there is no dataset ${backend} on this node; create it with \`zfs create\``);
  }
  if (wanted.devices.length === 0 && !wanted.selector) {
    const remedy = "create it there, or list blank devices in source.hostDevices";
    return missing(`there is no ${describeBackend(wanted)} on this node; ${remedy}`);
  }
  const [group = "", thinPool] = backend.split("/");
  // LINSTOR would go on after its `vgcreate` failed, and give the thin pool all free space of the existing group.
  if (provider === "LVM_THIN" && (await isListed(run, "groups", group))) {
    const remedy = `create it with \`lvcreate --thinpool ${thinPool} --size SIZE ${group}\`, or name another volumeGroup`;
    return missing(`volume group ${group} exists, but has no thin pool ${thinPool}; ${remedy}`);
  }

  const { devices, refusal, final, mark } = await chooseForNewPool(site, wanted);
  if (refusal)
    return { act: "refuse", reason: final ? "NoDiskSelected" : "DeviceUnchecked", why: refusal, probed: [], mark };
  const probed = [];
  for (const path of devices) probed.push(await probeDevice(run, path));
  return { ...judgeDevices({ ...wanted, devices }, probed), probed };
}

/** `interfaces` are those that the node has in LINSTOR. */
export function planPoolProperties(
  { spec }: LinstorSatellite,
  wanted: WantedPool,
  pool: LinstorPool,
  interfaces: { name: string }[],
): { difference: PropertyDifference | undefined; problem?: ConditionResult } {
  const { difference, missing } = poolProperties(wanted, pool, interfaces);
  if (missing === undefined) return { difference };
  const problem = spec?.networkInterfaces?.some(({ name }) => sameName(name, missing))
    ? unmet("Waiting", `waiting for its preferred interface ${missing}`)
    : unmet("InterfaceMissing", `the node has no interface ${missing}; declare it in networkInterfaces`);
  return { difference, problem };
}

/** `blank` are the additions that will be formatted. */
export type PoolGrowth = ReturnType<typeof planGrowth> & { blank: string[] };

/** For the devices that were appended to a pool's list. `props` are the pool's properties in LINSTOR. */
export async function planPoolGrowth(run: Run, pool: WantedPool, props: Properties, scan: string): Promise<PoolGrowth> {
  const records = readRecords(props);
  const { devices, redundancy } = await inspectDevices(run, pool, pathsToProbe(pool, records, scan));
  const plan = planGrowth(pool, records, devices, scan);
  const blank = plan.additions.flatMap(({ path, next }) => (next === "initialise" ? [path] : []));
  if (!redundancy || blank.length === 0) return { ...plan, blank };
  return { ...plan, additions: [], blank: [], refusal: wouldLoseRedundancy(redundancy, blank) };
}

function wouldLoseRedundancy(redundancy: string, blank: string[]): ConditionResult {
  const why = `its ZFS pool is redundant (${redundancy}), and ${blank.join(", ")} alone would be a single point of failure for all of it`;
  return unmet("WouldLoseRedundancy", `${why}; run \`zpool add\` with a group of the same kind, or \`zpool attach\``);
}
