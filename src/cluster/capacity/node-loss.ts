/** What the loss of one node would mean for the volumes on it. */
import type { LinstorCluster } from "../../api/cluster.ts";
import { hostsOf, ownersOf, policyOf } from "../../decide/repair/facts.ts";
import { hasOnlyGoodCopy, type LossFacts, type NodeLoss, rehearseLoss } from "../../decide/repair/node-loss.ts";
import { placedVolumes } from "../../decide/repair/volumes.ts";
import { compareText } from "../../kube/model/object.ts";
import { groupBy } from "../../runtime/model/group.ts";
import { oldestCluster } from "../active-cluster.ts";
import type { ClusterState } from "../state.ts";
import { idOf } from "../volume-ids.ts";
import { type Store, total } from "./stores.ts";

/** For a LINSTOR that was given by its address. */
const NO_CLUSTER = { metadata: { name: "" } } as LinstorCluster;

/** Of the volumes on `lost`. Undefined if a part that it needs was not seen. */
function factsOf(state: ClusterState, lost: string[]): LossFacts | undefined {
  const { pvs, claims = [], storageClasses, nodes, satellites, linstorNodes, pools } = state;
  const { resources, definitions, resourceGroups, linstorProperties } = state;
  const cluster = oldestCluster(state.clusters ?? []) ?? NO_CLUSTER;
  const policy = policyOf(cluster);
  if (!pvs) return undefined;
  const owners = ownersOf(pvs, claims, storageClasses ?? []);
  if (owners.size === 0) return { policy, owners, hosts: new Map(), volumes: new Map() };
  if (!storageClasses || !linstorNodes || !pools) return undefined;
  if (!resources || !definitions || !resourceGroups || !linstorProperties) return undefined;
  const hosts = hostsOf({ cluster, nodes, satellites, linstorNodes, pools }, () => 0);
  const onLost = resources.filter(({ node_name }) => lost.includes(node_name.toLowerCase()));
  const names = new Set(onLost.map(({ name }) => name));
  const isHit = ({ name }: { name: string }): boolean => names.has(name);
  const hit = { resources: resources.filter(isHit), definitions: definitions.filter(isHit) };
  const volumes = placedVolumes({ ...hit, resourceGroups, linstorProperties });
  return { policy, owners, hosts, volumes };
}

/** One for each of `nodes`, or none if that cannot be judged. */
export function nodeLosses(state: ClusterState, stores: Store[], nodes: string[]): NodeLoss[] {
  const facts = factsOf(state, nodes);
  if (!facts || stores.some(({ copies }) => !copies)) return [];
  const ids = new Set(state.pvs?.map(({ spec }) => idOf(spec?.csi?.volumeHandle)));
  const onLost = stores.flatMap(({ node, copies = [] }) => (nodes.includes(node) ? copies : []));
  const hit = new Set(onLost.map(({ id }) => id).filter((id) => ids.has(id)));
  const copies = stores.flatMap(({ node, copies = [] }) =>
    copies.filter(({ id }) => hit.has(id)).map(({ id }) => ({ id, node })),
  );
  const homes = [...groupBy(copies, ({ id }) => id)];
  return nodes.map((node) => ({
    ...rehearseLoss(facts, node),
    onlyCopies: homes.filter(([id, all]) => {
      const volume = facts.volumes.get(id);
      return all.every((one) => one.node === node) || (volume && hasOnlyGoodCopy(volume, node));
    }).length,
  }));
}

/** The worse of two: the node with the most space, and the one with the most data. Local pools count only if there are no others. */
export function largestNodeLoss(state: ClusterState, stores: Store[]): NodeLoss | undefined {
  const replicated = stores.filter(({ kind }) => kind === "replicated");
  const byNode = [...groupBy(replicated.length > 0 ? replicated : stores, ({ node }) => node)];
  const measured = byNode.map(([node, own]) => ({
    node,
    size: total(own.map(({ sizeBytes = 0 }) => sizeBytes)) ?? 0,
    data: total(own.flatMap(({ copies = [] }) => copies.map((one) => one.usedBytes ?? one.sizeBytes ?? 0))) ?? 0,
  }));
  const most = (first: "size" | "data", second: "size" | "data"): string[] =>
    measured
      .sort((a, b) => b[first] - a[first] || b[second] - a[second] || compareText(a.node, b.node))
      .slice(0, 1)
      .map(({ node }) => node);
  const candidates = [...new Set([...most("size", "data"), ...most("data", "size")])];
  return nodeLosses(state, stores, candidates).sort(
    (a, b) => b.noRoomBytes - a.noRoomBytes || b.noNode - a.noNode || b.onlyCopies - a.onlyCopies,
  )[0];
}
