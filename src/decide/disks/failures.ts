/** Names the disks of a pool, so that one can be found in the rack after it has stopped answering. */
import type { PoolDisk } from "../../api/disks.ts";
import type { LinstorSatellite } from "../../api/satellite.ts";
import { sameName } from "../../linstor/model/address.ts";
import { type Disk, isCalled, stableNameOf } from "./judge.ts";

export type DiskName = Pick<PoolDisk, "name" | "serial" | "model">;

/** Another name for the very same device, so it may be formatted by that name. */
export function nameOf(device: string, disks: Disk[]): DiskName {
  const disk = disks.find((one) => isCalled(one, device));
  if (!disk) return { name: device };
  const { serial, model } = disk;
  return { name: stableNameOf(disk), ...(serial && { serial }), ...(model && { model }) };
}

/** `members` are as LVM or ZFS spells them. A partition goes by its disk, so these names are only for showing. */
export function identify(members: string[], disks: Disk[]): DiskName[] {
  const named = members.map((member): DiskName => {
    const isOn = (name: string): boolean =>
      member.startsWith(name) &&
      (/\d$/.test(name) ? /^((p|-part)\d+)?$/ : /^(-part)?\d*$/).test(member.slice(name.length));
    return nameOf(disks.find(({ path, links }) => [path, ...links].some(isOn))?.path ?? member, disks);
  });
  return [...new Map(named.map((one) => [one.name, one])).values()];
}

/** Those of `before` that are not among `now`. */
export function missingFrom<T extends DiskName>(now: DiskName[], before: T[]): T[] {
  return before.filter(
    (one) => !now.some(({ name, serial }) => (one.serial ? serial === one.serial : name === one.name)),
  );
}

export function describeDisk({ name, serial, model }: DiskName): string {
  const details = [model, serial && `serial ${serial}`].filter(Boolean).join(", ");
  return details ? `${name} (${details})` : name;
}

/** Such as `disk /dev/disk/by-id/ata-X (serial 1) is missing`. Undefined while the pool's disks work. */
export function describeFailure(disks: PoolDisk[]): string | undefined {
  const having = (state: PoolDisk["state"]): string[] => disks.filter((one) => one.state === state).map(describeDisk);
  const [missing, failing] = [having("Missing"), having("IOErrors")];
  if (missing.length > 0) return missing.map((disk) => `disk ${disk} is missing`).join(", and ");
  return failing.length > 0 ? `I/O has failed on disk ${failing.join(" or ")}` : undefined;
}

/** What the satellite's status says of one pool. */
export function diskFailureOf(satellite: LinstorSatellite | null | undefined, pool: string): string | undefined {
  return describeFailure(satellite?.status?.disks?.filter((one) => sameName(one.pool, pool)) ?? []);
}
