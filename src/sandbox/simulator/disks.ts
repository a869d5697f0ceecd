/** The storage of one simulated machine, and what LVM and ZFS would do to it. */

export interface Device {
  path: string;
  sizeKib: number;
  /** As `wipefs` names it: `ext4`, `gpt`, `LVM2_member`, `zfs_member`... Absent on a blank device. */
  signature?: string | undefined;
  /** Of the signature, where one was asked for. */
  uuid?: string | undefined;
  /** It holds data that no signature gives away. */
  unmarkedData?: boolean;
  mountpoint?: string;
  partitions?: { path: string; mountpoint?: string }[];
  /** Other paths to it, as under /dev/disk/by-id. */
  links?: string[];
  /** Columns of `lsblk`, such as `model` and `serial`, where they differ from those of a nameless SATA SSD. */
  hardware?: Record<string, string | boolean>;
}

export interface VolumeGroup {
  devices: Device[];
  thinPools: Set<string>;
  /** Logical volumes other than thin pools. */
  volumes: Set<string>;
  /** The devices that `vgextend` added, with the thin pool whose data or metadata has since been put on each. */
  added: Map<Device, { data?: string; metadata?: string; metadataKib: number }>;
  /** The size of its thin pool's metadata. */
  metadataKib: number;
}

export interface DisksSpec {
  /** 100 GiB each, unless said otherwise. */
  devices?: (Partial<Device> & { path: string })[];
  /** A group or zpool with no `devices` gets one of its own. */
  volumeGroups?: { name: string; devices?: string[]; thinPools?: string[]; volumes?: string[] }[];
  zpools?: { name: string; devices?: string[]; datasets?: string[]; layout?: "mirror" | "raidz1" }[];
  /** If this is left out, every directory exists. */
  directories?: string[];
  /** The file system that holds the file pools. */
  filesystem?: Capacity;
  /** Without it, no thin pool can be made. */
  deviceMapper?: boolean;
}

export interface Capacity {
  freeKib: number;
  totalKib: number;
}

const DEFAULT_SIZE_KIB = 100 * 2 ** 20;
const LABEL_KIB = 4096;
const METADATA_KIB = 104 * 2 ** 10;
export const PV = "LVM2_member";

export function usableKib(group: VolumeGroup | undefined, device: Device): number {
  return device.sizeKib - LABEL_KIB - (group?.added.get(device)?.metadataKib ?? 0);
}

export class Disks {
  readonly devices = new Map<string, Device>();
  readonly volumeGroups = new Map<string, VolumeGroup>();
  readonly zpools = new Map<string, { devices: Device[]; datasets: Set<string>; layout?: string | undefined }>();
  readonly directories: Set<string> | undefined;
  /** Each time that a device with data on it was formatted. A test of safety expects this to stay empty. */
  readonly destroyed: { device: string; held: string }[] = [];
  /** How much of a volume group, thin pool or zpool is taken, by the name that a pool gives its backend. */
  readonly usedKib = new Map<string, number>();
  filesystem: Capacity;
  readonly #deviceMapper: boolean;

  constructor(spec: DisksSpec = {}) {
    this.directories = spec.directories && new Set(spec.directories);
    this.filesystem = spec.filesystem ?? { freeKib: DEFAULT_SIZE_KIB, totalKib: DEFAULT_SIZE_KIB };
    this.#deviceMapper = spec.deviceMapper ?? true;
    for (const device of spec.devices ?? []) this.addDevice(device);
    for (const group of spec.volumeGroups ?? []) this.addVolumeGroup(group);
    for (const zpool of spec.zpools ?? []) this.addZpool(zpool);
  }

  addDevice(spec: Partial<Device> & { path: string }): Device {
    const device = { sizeKib: DEFAULT_SIZE_KIB, ...spec };
    this.devices.set(device.path, device);
    return device;
  }

  addVolumeGroup({ name, devices, thinPools, volumes }: NonNullable<DisksSpec["volumeGroups"]>[number]): void {
    const members = this.#members(devices ?? [`/dev/simulated-${name}`], PV);
    this.volumeGroups.set(name, {
      devices: members,
      thinPools: new Set(thinPools),
      volumes: new Set(volumes),
      added: new Map(),
      metadataKib: METADATA_KIB,
    });
  }

  addZpool({ name, devices, datasets, layout }: NonNullable<DisksSpec["zpools"]>[number]): void {
    const members = this.#members(devices ?? [`/dev/simulated-${name}`], "zfs_member");
    this.zpools.set(name, { devices: members, datasets: new Set(datasets), layout });
  }

  /** By its path or a link. */
  device(path: string): Device | undefined {
    return this.devices.get(path) ?? [...this.devices.values()].find((device) => device.links?.includes(path));
  }

  /** The size of what a pool's backend name refers to; undefined if that is not there. */
  capacity(provider: string, backend: string): Capacity | undefined {
    if (provider.startsWith("FILE")) return this.directories?.has(backend) === false ? undefined : this.filesystem;
    const [top = "", ...rest] = backend.split("/");
    const inner = rest.join("/");
    const group = this.volumeGroups.get(top);
    const zpool = this.zpools.get(top);
    let devices: Device[] | undefined;
    if (provider === "LVM") devices = group?.devices;
    if (provider === "LVM_THIN" && group?.thinPools.has(inner)) {
      devices = group.devices.filter((device) => !group.added.has(device) || group.added.get(device)?.data === inner);
    }
    if (provider.startsWith("ZFS") && (inner === "" || zpool?.datasets.has(inner))) devices = zpool?.devices;
    const totalKib = devices?.reduce((sum, device) => sum + usableKib(group, device), 0);
    return totalKib === undefined ? undefined : { freeKib: totalKib - (this.usedKib.get(backend) ?? 0), totalKib };
  }

  /** `pvcreate` asks before it wipes a signature, and with no terminal the answer is no. */
  pvcreate(path: string, args: readonly string[], uuid?: string): boolean {
    const device = this.device(path);
    if (!device || this.#busy(device) || device.signature === "gpt" || device.signature === "dos") return false;
    const confirmed = args.some((arg) => /^(--yes|--force|-[yf]+)$/.test(arg));
    if (device.signature && device.signature !== PV && !confirmed) return false;
    this.#format(device, PV);
    device.uuid = uuid;
    return true;
  }

  /** `lvcreate -l 100%FREE`, which finds no room beside an earlier thin pool. */
  createThinPool(groupName: string, name: string): boolean {
    const group = this.volumeGroups.get(groupName);
    if (!group || !this.#deviceMapper || group.thinPools.size > 0) return false;
    group.thinPools.add(name);
    return true;
  }

  /** `zpool create -f`, as LINSTOR runs it: only a device that is in use right now is spared. */
  createZpool(name: string, paths: readonly string[]): boolean {
    const devices = paths.flatMap((path) => this.device(path) ?? []);
    if (name.includes("/") || devices.length < paths.length) return false;
    if (devices.some((device) => this.#busy(device))) return false;
    for (const device of devices) this.#format(device, "zfs_member");
    this.zpools.set(name, { devices, datasets: new Set() });
    return true;
  }

  /** `zpool add` without `-f`, which spares any device that has a signature. */
  extendZpool(name: string, paths: readonly string[]): boolean {
    const devices = paths.flatMap((path) => this.device(path) ?? []);
    if (devices.length < paths.length || devices.some((device) => device.signature || this.#busy(device))) return false;
    for (const device of devices) this.#format(device, "zfs_member");
    this.zpools.get(name)?.devices.push(...devices);
    return true;
  }

  /** Removes a volume group or zpool, and leaves its devices blank. */
  remove(kind: "volumeGroups" | "zpools", name: string): void {
    for (const device of this[kind].get(name)?.devices ?? []) device.signature = undefined;
    this[kind].delete(name);
  }

  #members(paths: readonly string[], signature: string): Device[] {
    return paths.map((path) => Object.assign(this.device(path) ?? this.addDevice({ path }), { signature }));
  }

  #busy(device: Device): boolean {
    const owners = [...this.volumeGroups.values(), ...this.zpools.values()];
    const mounted = [device, ...(device.partitions ?? [])].some((part) => part.mountpoint);
    return mounted || owners.some((owner) => owner.devices.includes(device));
  }

  #format(device: Device, signature: string): void {
    const held = device.unmarkedData ? "unmarked data" : device.signature;
    if (held && held !== PV) this.destroyed.push({ device: device.path, held });
    Object.assign(device, { signature, uuid: undefined, unmarkedData: false, partitions: [] });
  }
}
