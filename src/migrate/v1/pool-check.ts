import type { LinstorCluster } from "../../api/cluster.ts";
import { configurationKind, type LinstorSatelliteConfiguration } from "../../api/configuration.ts";
import { describePool } from "../../api/pool.ts";
import { byName, type KubeObject } from "../../kube/model/object.ts";
import { matchesNode } from "../../kube/model/scheduling.ts";
import type { Node } from "../../kube/model/types.generated.ts";
import { placeSatellite } from "../../render/placement.ts";
import type { Inventory } from "../common/inventory.ts";

/**
 * Where the manifests disagree with the pools that LINSTOR has. A replacement is no time to format a disk, so a pool
 * with devices must exist already on every node that it is meant for.
 */
export function poolObstacles(
  before: Inventory,
  cluster: LinstorCluster,
  manifests: KubeObject[],
  nodes: Node[],
): string[] {
  const registered = new Map(
    before.items.filter(({ kind }) => kind === "pool").map(({ name, detail }) => [name.toLowerCase(), detail]),
  );
  const configurations = manifests
    .filter(({ kind }) => kind === configurationKind.kind)
    .sort(byName) as LinstorSatelliteConfiguration[];
  return nodes
    .filter((node) => placeSatellite(cluster, node, false).selected)
    .flatMap((node) => {
      const pools = configurations.flatMap(({ spec = {} }) => (matchesNode(spec, node) && spec.storagePools) || []);
      return [...new Map(pools.map((pool) => [pool.name, pool])).values()].flatMap((pool) => {
        const { provider, backend, devices } = describePool(pool);
        const title = `${pool.name} on ${node.metadata?.name}`;
        const found = registered.get(title.toLowerCase());
        if (found === `${provider} ${backend}`) return [];
        if (found) return `pool ${title} is ${found} in LINSTOR, but ${provider} ${backend} in the manifests`;
        const blank = devices.length > 0 ? `, and Zea would format ${devices.join(", ")} for it if blank` : "";
        return `pool ${title} does not exist yet${blank}; let v1 create it, or leave it out with --manifests and add it later`;
      });
    });
}
