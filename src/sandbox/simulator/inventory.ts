/** The commands by which disks are listed and a failed pool is examined, and what happens when a disk is pulled. */
import { basename } from "node:path/posix";
import { LIST_DISKS, LIST_LINKS } from "../../cluster/disks/inventory.ts";
import { POOL_BACKEND, SKIP_DISK } from "../../linstor/model/properties.ts";
import type { Device } from "./disks.ts";
import type { Machine } from "./machine.ts";
import { type ProbeResult, printed } from "./probe-result.ts";
import type { ReplicaRecord } from "./records.ts";
import type { World } from "./world.ts";

/** Replicas whose logical volume went with a disk. LINSTOR makes it anew once `SkipDisk` is removed. */
const wiped = new WeakSet<ReplicaRecord>();

function replicasOn(world: World, machine: Machine, group: string): [string, ReplicaRecord][] {
  const isIn = ({ node, pool }: ReplicaRecord): boolean =>
    (node.machine?.hostname ?? node.name) === machine.hostname && pool.props.get(POOL_BACKEND)?.split("/")[0] === group;
  return world.definitions
    .all()
    .flatMap(({ name, replicas }) => replicas.filter(isIn).map((one): [string, ReplicaRecord] => [name, one]));
}

function rowOf({ path, sizeKib, hardware }: Device): object {
  const unknown = { vendor: null, model: null, serial: null, wwn: null };
  const usual = { type: "disk", rota: false, ro: false, rm: false, tran: "sata", subsystems: "block:scsi:pci" };
  return { name: path, size: sizeKib * 1024, ...unknown, ...usual, ...hardware };
}

export function runInventory(world: World, machine: Machine, argv: readonly string[]): ProbeResult | undefined {
  const { disks } = machine;
  const [line, last = ""] = [argv.join(" "), argv.at(-1)];
  const devices = [...disks.devices.values()];
  if (line === LIST_DISKS.join(" ")) return printed([JSON.stringify({ blockdevices: devices.map(rowOf) })]);
  if (line === LIST_LINKS.join(" "))
    return printed(devices.flatMap(({ path, links = [] }) => links.map((link) => `${link} ../../${basename(path)}`)));
  if (argv[0] === "realpath") return printed([disks.device(last)?.path ?? last]);
  if (line.startsWith("lvs --noheadings --separator , --options lv_name,lv_attr,pool_lv ")) {
    const { thinPools = [], volumes = [] } = disks.volumeGroups.get(last) ?? {};
    const there = replicasOn(world, machine, last).filter(
      ([, one]) => !wiped.has(one) || one.drbd?.disk === "UpToDate",
    );
    const names = [...thinPools, ...volumes, ...there.map(([name]) => `${name}_00000`)];
    return printed(names.map((name) => `  ${name},-wi-a-----,`));
  }
  // No device outlasts its disk here.
  return /^(dmsetup info|drbdadm detach|find \/dev\/)/.test(line) ? printed([]) : undefined;
}

/** The whole volume group or ZFS pool goes with it. With `noticed`, DRBD meets an I/O error and LINSTOR hears of it. */
export function pullDisk(world: World, machine: Machine, path: string, { noticed = true } = {}): void {
  const { disks } = machine;
  const device = disks.device(path);
  if (!device) return;
  for (const kind of ["volumeGroups", "zpools"] as const) {
    const [group] = [...disks[kind]].find(([, { devices }]) => devices.includes(device)) ?? [];
    if (group === undefined) continue;
    disks.remove(kind, group);
    for (const [, replica] of replicasOn(world, machine, group)) {
      wiped.add(replica);
      if (replica.drbd) Object.assign(replica.drbd, { pinned: "Diskless", disk: "Inconsistent" });
      if (noticed) replica.props.set(SKIP_DISK, "True");
    }
  }
  disks.devices.delete(device.path);
  world.settle();
}
