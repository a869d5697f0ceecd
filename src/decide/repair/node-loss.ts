/** Whether repairs could give every volume its replicas back if one node were lost. It uses the planner's own rules. */
import { type Host, type Owner, type Policy, wishOf } from "./facts.ts";
import { Load, poolOf, sizeIn } from "./places.ts";
import { dataKibOf, type PlacedVolume } from "./volumes.ts";

export type NodeLoss = {
  node: string;
  /** `NoNode`: there are too few nodes or zones, however empty they are. */
  verdict: "Fits" | "NoRoom" | "NoNode";
  /** What would have to be copied anew. */
  replicas: number;
  bytes: number;
  /** Replicas that would find no place, by cause. */
  noRoom: number;
  noRoomBytes: number;
  noNode: number;
  /** Volumes that have no other good copy, and so nothing to be repaired from. */
  onlyCopies: number;
};

export const isBearable = ({ verdict, onlyCopies }: NodeLoss): boolean => verdict === "Fits" && onlyCopies === 0;

export type LossFacts = {
  policy: Policy;
  hosts: Map<string, Host>;
  owners: Map<string, Owner>;
  volumes: Map<string, PlacedVolume>;
};

export function hasOnlyGoodCopy({ replicas }: PlacedVolume, node: string): boolean {
  const good = replicas.filter(({ diskful, healthy }) => diskful && healthy);
  return good.length === 1 && good[0]?.node === node;
}

/** Places the largest replicas first, each in the emptiest pool that may take it. */
export function rehearseLoss(facts: LossFacts, node: string): Omit<NodeLoss, "onlyCopies"> {
  const { policy, hosts, owners, volumes } = facts;
  const open = [...hosts.values()].filter((host) => host.open);
  const load = new Load();
  const loss = { node, replicas: 0, bytes: 0, noRoom: 0, noRoomBytes: 0, noNode: 0 };
  const hit = [...volumes].filter(([, { replicas }]) => replicas.some((one) => one.diskful && one.node === node));
  for (const [id, volume] of hit.sort(([, a], [, b]) => dataKibOf(b) - dataKibOf(a))) {
    const disks = volume.replicas.filter(({ diskful }) => diskful);
    const staying = disks.filter((one) => one.node !== node);
    const owner = owners.get(id);
    const wish = owner && wishOf(volume, owner, policy);
    // During a repair a volume has more disks than it wants, but not more good ones.
    const good = staying.filter(({ healthy }) => healthy).length;
    if (!wish || staying.length === 0 || hasOnlyGoodCopy(volume, node)) continue;
    if (good >= (wish.wanted ?? disks.length)) continue;
    const free = open.filter((host) => !disks.some((one) => one.node === host.name) && wish.allows(host));
    const others = staying.flatMap((one) => hosts.get(one.node) ?? []);
    const kinds = new Set(staying.flatMap((one) => poolOf(hosts.get(one.node), one)?.provider_kind ?? []));
    const [place] = load.places(volume, free, others, kinds);
    const anyPlace = place ?? load.places(volume, free, others, kinds, Number.MAX_VALUE)[0];
    const kib = anyPlace ? sizeIn(anyPlace.pool, volume) : dataKibOf(volume);
    loss.replicas++;
    loss.bytes += kib * 1024;
    if (place) load.reserve(place.pool, kib);
    else if (anyPlace) {
      loss.noRoom++;
      loss.noRoomBytes += kib * 1024;
    } else loss.noNode++;
  }
  return { ...loss, verdict: loss.noRoom > 0 ? "NoRoom" : loss.noNode > 0 ? "NoNode" : "Fits" };
}
