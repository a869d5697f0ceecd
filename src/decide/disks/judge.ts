/** Whether a selector may take a disk. Pools, device classes, `zea plan` and `zea node disks` all ask `judgeDisk`. */
import { basename } from "node:path";
import { type DiskSelector, globOf } from "../../api/disks.ts";
import { compareText } from "../../kube/model/object.ts";
import { parseQuantity } from "../../kube/model/quantity.ts";
import { some } from "../../runtime/model/words.ts";

/** A whole block device. A text is empty if the node does not know it. */
export type Disk = {
  /** The kernel's name, which may change with a reboot. */
  path: string;
  /** In /dev/disk/by-id and /dev/disk/by-path. */
  links: string[];
  type: string;
  sizeBytes: number;
  rotational: boolean;
  readOnly: boolean;
  removable: boolean;
  vendor: string;
  model: string;
  serial: string;
  wwn: string;
  transport: string;
  /** The kernel's subsystems between the disk and the machine, such as `block:nvme:pci`. */
  subsystems: string;
  /** What is on it. Empty only for a blank disk, and undefined if it was not read. */
  signs?: string[] | undefined;
};

/** A pool or a device class. */
export type DiskUser = {
  /** Such as `pool data`. */
  name: string;
  /** The devices that its configuration names. */
  devices: string[];
  /** The devices that it is made of. */
  members: string[];
  selector: DiskSelector | undefined;
  /** Its selector has had its one look at this node. */
  settled: boolean;
};

/** A PersistentVolume of another driver that is, or may be, a disk of this node. */
export type ForeignVolume = {
  name: string;
  /** `device` has its kernel name as `id`. `block` and `path` have a path that cannot be followed, `attached` a handle. */
  kind: "device" | "block" | "path" | "attached";
  id: string;
  sizeBytes: number;
};

/** Of two `users` whose selectors match a disk, only the first may have it. */
export type NodeDisks = { disks: Disk[]; users: DiskUser[]; volumes: ForeignVolume[] };

type Obstacle = "Virtual" | "NotLocal" | "Multipath" | "Removable" | "ReadOnly";
type Use = "Member" | "Listed" | "HoldsData" | "PersistentVolume" | "MayBePersistentVolume";
/** Only `Selected` lets a disk be formatted. */
export type DiskVerdict = {
  reason: "Selected" | "NotSelected" | "AppearedLater" | "Unreadable" | Use | Obstacle;
  why: string;
  user?: string | undefined;
};

const WHOLE_DISK = /^\/dev\/((sd|vd|xvd)[a-z]+|nvme\d+n\d+)$/;
const LOCAL_BUS = /:(pci|virtio|xen|vmbus)(:|$)/;
/** Empty for a RAID controller's disks, and for most of a hypervisor's. */
const LOCAL_TRANSPORTS = ["", "ata", "sata", "sas", "spi", "nvme", "virtio"];
const FABRIC = /nvme-fabrics|\/by-path\/(.*-)?(ip|fc|iscsi)-/;
/** A cloud's volumes and software targets, which look like local disks. */
const REMOTE_MODEL =
  /Elastic Block Store|PersistentDisk|nvme_card-pd|NVMe Accelerator|BlockVolume|^(HC|DO|Linode) Volume|^(LIO-ORG|SCST|IET)/i;
const HYPERVISOR = /:(virtio|xen|vmbus)|QEMU|VMware|Msft|NUTANIX/i;

/** The name that survives a reboot and says most to a person. LINSTOR puts it into a regular expression. */
export function stableNameOf({ path, links }: Pick<Disk, "path" | "links">): string {
  const rank = (link: string): number =>
    link.includes("/by-path/") ? 2 : Number(/\/(wwn-|nvme-(eui|nvme)\.)/.test(link));
  const plain = links.filter((link) => /^[\w/.:@-]+$/.test(link));
  return plain.sort((a, b) => rank(a) - rank(b) || compareText(a, b))[0] ?? path;
}

export const isCalled = ({ path, links }: Disk, name: string): boolean => name === path || links.includes(name);

/** Why this kind of device is never selected, blank or not. What is not known to be a local disk is none. */
export function obstacleOf(disk: Disk, all: Disk[]): DiskVerdict | undefined {
  const { path, links, subsystems, transport } = disk;
  if (disk.type !== "disk" || !WHOLE_DISK.test(path)) return { reason: "Virtual", why: "it is not a whole, real disk" };
  if (disk.removable || transport === "usb") return { reason: "Removable", why: "it is removable" };
  // An NVMe disk with two ports hangs on no bus, just like one on a fabric.
  const onBus = LOCAL_BUS.test(subsystems) || links.some((link) => link.includes("/by-path/pci-"));
  const isRemote = [subsystems, ...links].some((one) => FABRIC.test(one));
  if (
    !onBus ||
    isRemote ||
    !LOCAL_TRANSPORTS.includes(transport) ||
    REMOTE_MODEL.test(`${disk.vendor} ${disk.model}`.trim())
  )
    return { reason: "NotLocal", why: "it is attached over a network, or may be" };
  const identityOf = ({ wwn, serial }: Disk): string => wwn || serial;
  const twin = identityOf(disk) && all.find((one) => one.path !== path && identityOf(one) === identityOf(disk));
  if (twin) return { reason: "Multipath", why: `${twin.path} is another path to it` };
  return disk.readOnly || !(disk.sizeBytes > 0) ? { reason: "ReadOnly", why: "it cannot be written" } : undefined;
}

/** The first field of the selector that the disk does not satisfy. A field that cannot be read matches nothing. */
export function mismatchOf(disk: Disk, selector: DiskSelector): string | undefined {
  const { minSize, maxSize, rotational, model, stableName } = selector;
  const matches = (glob: string, texts: string[]): boolean => {
    const pattern = globOf(glob);
    return pattern.fault === undefined && texts.some((text) => text !== "" && pattern.test(text));
  };
  const tests = Object.entries({
    minSize: minSize === undefined ? undefined : disk.sizeBytes >= Number(parseQuantity(minSize)),
    maxSize: maxSize === undefined ? undefined : disk.sizeBytes <= Number(parseQuantity(maxSize)),
    rotational: rotational === undefined ? undefined : disk.rotational === rotational,
    model: model === undefined ? undefined : matches(model, [disk.model]),
    stableName:
      stableName === undefined
        ? undefined
        : matches(
            stableName,
            disk.links.flatMap((link) => [link, basename(link)]),
          ),
  });
  return tests.every(([, passed]) => passed === undefined)
    ? "selector"
    : tests.find(([, passed]) => passed === false)?.[0];
}

/** Hypervisors make a disk's serial number from the volume's handle, or from the start of it. */
function isVolume(disk: Disk, { kind, id }: ForeignVolume): boolean {
  if (kind === "device") return id === disk.path;
  if (kind !== "attached") return disk.links.some((link) => basename(link) === basename(id));
  const [handle = "", serial = ""] = [id, disk.serial].map((text) => text.toLowerCase().replace(/[^a-z0-9]/g, ""));
  return Math.min(handle.length, serial.length) >= 8 && (handle.includes(serial) || serial.includes(handle));
}

function mayBeVolume(disk: Disk, volume: ForeignVolume, all: Disk[]): boolean {
  const { kind, sizeBytes } = volume;
  if (kind === "device" || all.some((one) => isVolume(one, volume))) return false;
  if (kind === "block" || Math.abs(disk.sizeBytes - sizeBytes) <= 2 ** 30) return true;
  return kind === "attached" && HYPERVISOR.test(`${disk.subsystems} ${disk.vendor} ${disk.model}`);
}

export function judgeDisk(disk: Disk, { disks, users, volumes }: NodeDisks): DiskVerdict {
  const having = (list: "members" | "devices"): string | undefined =>
    users.find((one) => one[list].some((name) => isCalled(disk, name)))?.name;
  const [holder, lister] = [having("members"), having("devices")];
  if (holder && disk.signs?.length !== 0) return { reason: "Member", why: `it is part of ${holder}`, user: holder };
  const volume = volumes.find((one) => isVolume(disk, one));
  if (volume) return { reason: "PersistentVolume", why: `it is PersistentVolume ${volume.name}` };
  if (disk.signs?.length) return { reason: "HoldsData", why: `it is not blank: ${some(disk.signs, ", ", 3)}` };
  if (lister) return { reason: "Listed", why: `${lister} names it in hostDevices`, user: lister };
  const obstacle = obstacleOf(disk, disks);
  if (obstacle) return obstacle;

  const tried = users.flatMap((user) => (user.selector ? [{ ...user, unmet: mismatchOf(disk, user.selector) }] : []));
  const { name: user, settled, selector } = tried.find(({ unmet }) => !unmet) ?? {};
  if (!disk.signs) return { reason: "Unreadable", why: "it could not be checked for data", user };
  if (!user) {
    const misses = tried.map(({ name, unmet }) => `it does not match the ${unmet} of ${name}`);
    return { reason: "NotSelected", why: misses.join("; ") || "it is blank, and no selector asks for it" };
  }
  const suspect = volumes.find((one) => mayBeVolume(disk, one, disks));
  if (suspect) return { reason: "MayBePersistentVolume", why: `it may be PersistentVolume ${suspect.name}`, user };
  if (settled && !selector?.addNewDisks)
    return { reason: "AppearedLater", why: `${user} has had its choice, and its selector adds no new disks`, user };
  return { reason: "Selected", why: `${user} takes it`, user };
}

/** `refusal` says why there are no `devices`. With `final`, looking again would not be the same first look. */
export type Selection = { devices: string[]; refusal?: string; final?: boolean };

/** The disks for one user, by their stable names. While one that it wants cannot be read, it gets none. */
export function selectDisks(user: string, node: NodeDisks): Selection {
  const judged = node.disks.map((disk) => ({ name: stableNameOf(disk), ...judgeDisk(disk, node) }));
  const own = (reason: DiskVerdict["reason"]): string[] =>
    judged.flatMap((one) => (one.user === user && one.reason === reason ? [one.name] : [])).sort();
  const [devices, unreadable] = [own("Selected"), own("Unreadable")];
  if (unreadable.length > 0) return { devices: [], refusal: `${some(unreadable)} could not be checked for data` };
  return devices.length > 0
    ? { devices }
    : { devices, refusal: "its selector takes no disk of this node", final: true };
}
