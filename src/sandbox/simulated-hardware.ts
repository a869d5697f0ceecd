// Simulates the disks, volume groups and network interfaces that an administrator would set up first, and reports each.

import type { LinstorNodeConnection } from "../api/connection.ts";
import type { DiskSelector } from "../api/disks.ts";
import { apiVersion } from "../api/fields.ts";
import { describePool, type StoragePool, typesOf } from "../api/pool.ts";
import type { LinstorSatellite } from "../api/satellite.ts";
import { parseQuantity } from "../kube/model/quantity.ts";
import { clusterScoped, kinds } from "../kube/resources.ts";
import { type Context, follow, startQueue } from "./context.ts";
import { addressPool } from "./nodes/addresses.ts";
import type { Disks } from "./simulator/disks.ts";
import { pullDisk } from "./simulator/inventory.ts";
import type { SimulatedStorage } from "./storage.ts";

type Report = (made: string) => void;

const satellites = clusterScoped<LinstorSatellite>(apiVersion, "LinstorSatellite");
const connections = clusterScoped<LinstorNodeConnection>(apiVersion, "LinstorNodeConnection");
const pollMs = 100;

/** For `beforeProbe`. It asks the server, since a cache could be behind the operator that is probing. */
export function simulateDisks(storage: SimulatedStorage, report: Report) {
  return async (node: string, { client }: Context): Promise<void> => {
    const satellite = await client.get(satellites, { name: node });
    for (const pool of satellite?.spec?.storagePools ?? []) {
      // A backend that was made ready once may have been pulled since.
      if (!pool.source && storage.linstor.world.nodes.get(node)?.pools.get(pool.name)) continue;
      for (const made of simulatePoolBackend(storage.machine(node).disks, pool)) report(made);
    }
  };
}

/** A pool with a source gets blank devices, for the operator to prepare. Any other gets its backend ready-made. */
export function simulatePoolBackend(disks: Disks, pool: StoragePool): string[] {
  if (typesOf(pool).length !== 1) return [];
  const { provider, backend, devices, selector } = describePool(pool);
  if (selector) return simulateSelected(disks, pool.name, selector);
  if (devices.length > 0) {
    return devices.filter((path) => !disks.device(path)).map((path) => `blank disk ${disks.addDevice({ path }).path}`);
  }

  if (disks.capacity(provider, backend) || provider.startsWith("FILE")) return [];
  const [name = "", ...rest] = backend.split("/");
  const inner = rest.join("/");
  if (provider.startsWith("ZFS")) {
    if (!disks.zpools.has(name)) disks.addZpool({ name });
    if (inner) disks.zpools.get(name)?.datasets.add(inner);
    return [`ZFS ${inner ? "dataset" : "pool"} ${backend}`];
  }
  if (!disks.volumeGroups.has(name)) disks.addVolumeGroup({ name });
  if (inner) disks.volumeGroups.get(name)?.thinPools.add(inner);
  return [`${inner ? "thin pool" : "volume group"} ${backend}`];
}

/** On a Node: the disk with this kernel name, such as `sdb`, is pulled, and a blank one like it is put in. */
const SWAP_LABEL = "zea-sandbox/swap-disk";

/** A system disk, and a blank one that the selector matches. */
function simulateSelected(
  disks: Disks,
  pool: string,
  { minSize, maxSize, rotational, model, stableName }: DiskSelector,
): string[] {
  const example = (glob: string): string => glob.replace(/[*?]/g, "0");
  const name = example(stableName ?? `ata-SIMULATED_${pool}`);
  const link = name.startsWith("/") ? name : `/dev/disk/by-id/${name}`;
  if (disks.device(link)) return [];
  if (!disks.device("/dev/sda")) disks.addDevice({ path: "/dev/sda", signature: "gpt" });
  const path =
    [..."bcdefghijklmnopqrstuvwxyz"].map((letter) => `/dev/sd${letter}`).find((one) => !disks.device(one)) ?? "";
  const bytes = Number(parseQuantity(minSize ?? maxSize ?? "100Gi")) / 1024;
  const hardware = { rota: rotational ?? false, model: example(model ?? "SIMULATED"), serial: `SIM-${pool}` };
  disks.addDevice({ path, links: [link], sizeKib: minSize ? Math.ceil(bytes) : Math.floor(bytes), hardware });
  return [`blank disk ${path}`];
}

export async function simulateSwaps(
  context: Context,
  storage: SimulatedStorage,
  say: (message: string) => void,
): Promise<void> {
  (await follow(context, kinds.Node)).onChange((current, previous) => {
    const name = current?.metadata.labels?.[SWAP_LABEL];
    if (!current || !name || name === previous?.metadata.labels?.[SWAP_LABEL]) return;
    const machine = storage.machine(current.metadata.name);
    const old = machine.disks.device(`/dev/${name}`);
    if (!old) return say(`Simulated node ${machine.hostname} has no disk ${name}.`);
    const { path, sizeKib, links, hardware } = old;
    pullDisk(storage.linstor.world, machine, path);
    machine.disks.addDevice({
      path,
      sizeKib,
      links: links ?? [],
      hardware: { ...hardware, serial: `${hardware?.serial ?? "SIM"}+` },
    });
    say(`Simulated node ${machine.hostname} has a blank disk in place of ${path}.`);
  });
}

/** Gives every registered node the interfaces that connection paths and `PrefNic` name. */
export async function simulateInterfaces(context: Context, storage: SimulatedStorage, report: Report): Promise<void> {
  const [allSatellites, allConnections] = [await follow(context, satellites), await follow(context, connections)];
  const nextAddresses = addressPool(192);
  const queue = startQueue(context, "making a network interface", async () => {
    const paths = allConnections.list().flatMap(({ spec }) => spec?.paths?.map((path) => path.interface) ?? []);
    for (const { metadata, spec } of allSatellites.list()) {
      const node = storage.linstor.world.nodes.get(metadata.name);
      const preferred = [spec, ...(spec?.storagePools ?? [])]
        .flatMap((owner) => owner?.properties ?? [])
        .flatMap(({ name, value }) => (name === "PrefNic" && value ? [value] : []));
      for (const name of [...paths, ...preferred]) {
        // The default ones are the operator's to make.
        if (!node || node.interfaces.get(name) || /^default-ipv[46]$/i.test(name)) continue;
        await storage.client.createInterface(node.name, { name, address: nextAddresses(false)[0] ?? "" });
        report(`network interface ${name}`);
      }
    }
    return { afterMs: pollMs };
  });
  queue.add("all nodes");
}
