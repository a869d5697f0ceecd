// Simulates the disks, volume groups and network interfaces that an administrator would set up first, and reports each.
import type { LinstorNodeConnection } from "../api/connection.ts";
import { apiVersion } from "../api/fields.ts";
import { describePool, type StoragePool, typesOf } from "../api/pool.ts";
import type { LinstorSatellite } from "../api/satellite.ts";
import { clusterScoped } from "../kube/resources.ts";
import { type Context, follow, startQueue } from "./context.ts";
import { addressPool } from "./nodes/addresses.ts";
import type { Disks } from "./simulator/disks.ts";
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
      for (const made of simulatePoolBackend(storage.machine(node).disks, pool)) report(made);
    }
  };
}

/** A pool with a source gets blank devices, for the operator to prepare. Any other gets its backend ready-made. */
export function simulatePoolBackend(disks: Disks, pool: StoragePool): string[] {
  if (typesOf(pool).length !== 1) return [];
  const { provider, backend, devices } = describePool(pool);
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
