import { basename } from "node:path/posix";
import { LIST_ZVOLS } from "../../cluster/disks/backing.ts";
import { LIST_TAGGED } from "../../cluster/disks/lvs.ts";
import type { Device, Disks } from "./disks.ts";
import { runGrowth } from "./growth.ts";
import { failed, type ProbeResult, printed } from "./probe-result.ts";

const json = (value: object): ProbeResult => printed([JSON.stringify(value, null, 3)]);

/** Answers the commands by which the operator looks at a node's storage or extends it; undefined for any other command. */
export function runProbe(disks: Disks, argv: readonly string[]): ProbeResult | undefined {
  switch (argv.join(" ")) {
    case "vgs --noheadings --options vg_name":
      return printed([...disks.volumeGroups.keys()].sort().map((name) => `  ${name}`));
    case "lvs --noheadings --separator / --options vg_name,lv_name":
      return printed(logicalVolumes(disks).map(({ group, name }) => `  ${group}/${name}`));
    // Simulated replicas have no LVs or zvols, and so no records.
    case LIST_ZVOLS.join(" "):
    case LIST_TAGGED.join(" "):
      return printed([]);
    case "zfs list -H -o name":
      return printed(
        [...disks.zpools].flatMap(([name, { datasets }]) => [name, ...[...datasets].map((set) => `${name}/${set}`)]),
      );
  }

  // Nor have they image files.
  if (argv[0] === "find" && argv.includes("-printf")) return printed([]);

  // The simulated DRBD forgets no peer, so there is nothing for a new connection to change.
  if (/^drbdsetup (disconnect|connect|wait-connect-connection .*) -- \S+ \d+$/.test(argv.join(" "))) return printed([]);

  const path = argv.at(-1) ?? "";
  const device = disks.device(path);
  switch (argv.slice(0, -1).join(" ")) {
    case "test -b":
      return device ? printed([]) : failed(1, "");
    case "lsblk --json --paths --output NAME,TYPE,MOUNTPOINT":
      if (!device) return failed(32, `lsblk: ${path}: not a block device\n`);
      return json({ blockdevices: [tree(disks, device)] });
    case "wipefs --no-act --json":
      if (!device)
        return failed(1, `wipefs: error: ${path}: probing initialization failed: No such file or directory\n`);
      return json({
        signatures: device.signature
          ? [{ device: basename(path), offset: "0x0", type: device.signature, uuid: device.uuid ?? null, label: null }]
          : [],
      });
    default:
      return runGrowth(disks, argv);
  }
}

function logicalVolumes(disks: Disks): { group: string; name: string; devices: Device[] }[] {
  return [...disks.volumeGroups].flatMap(([group, { thinPools, volumes, devices }]) =>
    [...thinPools, ...volumes].map((name) => ({ group, name, devices })),
  );
}

function tree(disks: Disks, device: Device): object {
  const row = (name: string, type: string, mountpoint?: string) => ({ name, type, mountpoint: mountpoint ?? null });
  const mapped = (name: string) => name.replaceAll("-", "--");
  const children = [
    ...(device.partitions ?? []).map((part) => row(part.path, "part", part.mountpoint)),
    ...logicalVolumes(disks)
      .filter((volume) => volume.devices.includes(device))
      .map(({ group, name }) => row(`/dev/mapper/${mapped(group)}-${mapped(name)}`, "lvm")),
  ];
  return { ...row(device.path, "disk", device.mountpoint), ...(children.length > 0 && { children }) };
}
