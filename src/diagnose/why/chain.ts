/** The links from the subject down to the disks, a line each. */

import { homeOf, isLocalDriver } from "../../api/local-names.ts";
import { bytesOf } from "../../api/logical-volume.ts";
import { type ClassReport, classIn, deviceClassOf } from "../../api/storage-report.ts";
import { localReports } from "../../cluster/nodes.ts";
import { lookUp } from "../../cluster/state.ts";
import { replicatedHealth } from "../../cluster/volumes.ts";
import { degradation } from "../../decide/disruption/safety.ts";
import { isOnline } from "../../decide/nodes/availability.ts";
import { isReady } from "../../decide/pods.ts";
import { readRecords } from "../../decide/pools/growth.ts";
import { lateNodesOf } from "../../decide/volumes/observed.ts";
import { stoppage } from "../../decide/volumes/quorum.ts";
import { isSilent } from "../../decide/volumes/replicas.ts";
import type { LinstorPool } from "../../linstor/model/objects.ts";
import { POOL_BACKEND } from "../../linstor/model/properties.ts";
import { CSI_DRIVER } from "../../render/names.ts";
import { counted } from "../../runtime/model/words.ts";
import { sizeText } from "../words.ts";
import { attachmentsOf } from "./attachment.ts";
import {
  awaitsConsumer,
  claimNames,
  classNameOf,
  classOf,
  type Facts,
  type PersistentVolume,
  type Pod,
  pvOf,
  type StorageClass,
} from "./facts.ts";
import { nodeFault, poolFault } from "./hosts.ts";
import { type Link, link } from "./link.ts";
import { reportOn } from "./local-volumes.ts";
import { volumesOn } from "./node.ts";
import { publishedLinks, publishedOf } from "./published.ts";
import { poolOf } from "./replicas.ts";

export type { Link };

function absent(depth: number, kind: string, name: string, found: null | undefined): Link {
  return found === null ? link(depth, kind, name, false, "does not exist") : link(depth, kind, name, null, "not seen");
}

function poolLinks(facts: Facts, depth: number, pool: LinstorPool): Link[] {
  const { storage_pool_name: name, free_capacity: free = 0, total_capacity: total } = pool;
  const node = pool.node_name.toLowerCase();
  if (!isOnline(facts.storageNode(node).linstorNode)) return [];
  const room = total ? `${sizeText(free * 1024)} free of ${sizeText(total * 1024)}` : "no capacity";
  // The spec only asks for devices. The operator records those that it has found in the pool.
  const disks = [...readRecords(pool.props)].flatMap(([path, { state }]) => (state === "member" ? path : []));
  const backend = pool.props[POOL_BACKEND];
  const place = disks.length > 0 ? `on ${disks.sort().join(" ")}` : backend && `in ${backend}`;
  return [link(depth, "pool", name, !poolFault(facts, pool), room, place)];
}

function classLink(depth: number, { name, type, dataPercent, problem }: ClassReport): Link {
  return link(
    depth,
    "device class",
    name,
    !problem,
    type,
    dataPercent !== undefined && `${dataPercent}% used`,
    problem && "takes nothing new",
  );
}

function nodeLink(facts: Facts, depth: number, name: string): Link {
  const node = facts.storageNode(name).node;
  if (!node) return absent(depth, "node", name, node);
  const ready = !nodeFault(facts, name);
  const taints = node.spec?.taints?.map(({ key }) => key).filter((key) => !key.startsWith("node.kubernetes.io/")) ?? [];
  return link(
    depth,
    "node",
    name,
    ready,
    ready ? "Ready" : "not Ready",
    node.spec?.unschedulable && "cordoned",
    ...new Set(taints),
  );
}

function volumeLinks(
  facts: Facts,
  depth: number,
  pv: PersistentVolume,
  storageClass: StorageClass | undefined,
): Link[] {
  const driver = pv.spec?.csi?.driver;
  const { name } = pv.metadata;
  const backing = facts.backing(pv);
  if (isLocalDriver(driver)) {
    const [volume, node] = [backing.logicalVolume, homeOf(pv)];
    const found = node && volume && classIn(reportOn(facts, driver, node), deviceClassOf(volume));
    return [
      link(
        depth,
        "volume",
        name,
        volume ? !volume.status?.code : null,
        "local",
        volume?.status?.location && `in ${volume.status.location}`,
      ),
      ...(node ? [nodeLink(facts, depth + 1, node)] : []),
      ...(found ? [classLink(depth + 2, found)] : []),
    ];
  }
  if (driver !== CSI_DRIVER)
    return [link(depth, "volume", name, null, `served by ${driver ?? "Kubernetes"}, not by Zea`)];
  const { volume, resources } = backing;
  const attachments = attachmentsOf(facts, pv).map(({ spec, status }) =>
    link(
      depth + 1,
      "attachment",
      spec.nodeName,
      Boolean(status?.attached),
      status?.attached ? "attached" : "not attached",
    ),
  );
  const late = lateNodesOf(resources);
  const replicas = volume?.replicas.flatMap((replica) => {
    const { node, state, healthy, inUse } = replica;
    if (late.includes(node)) return [absent(depth + 1, "replica", node, undefined)];
    const pool = poolOf(facts, volume, replica);
    const apart = volume.replicas.filter((one) => one !== replica && one.diskful && !replica.peers.has(one.node));
    const cut = volume.replicated && !isSilent(replica) && apart.length > 0;
    const shown = isSilent(replica) ? "does not report" : healthy && !replica.diskful ? "diskless by design" : state;
    const own = link(
      depth + 1,
      "replica",
      node,
      healthy && (!cut || apart.every(isSilent)),
      shown,
      inUse && "in use",
      cut && `cut off from ${apart.map((one) => one.node).join(" and ")}`,
    );
    return [own, ...(pool ? poolLinks(facts, depth + 2, pool) : [])];
  });
  const disks = volume?.replicas.filter(({ diskful }) => diskful).length ?? 0;
  const stop = volume && stoppage(volume)?.message;
  const { state } = replicatedHealth(backing, storageClass);
  const head = facts.resources
    ? link(depth, "volume", name, state === "Unknown" ? null : state === "Healthy", counted(disks, "replica"), stop)
    : link(depth, "volume", name, null, "replicas not seen");
  return [head, ...attachments, ...(replicas ?? [])];
}

function claimLinks(facts: Facts, depth: number, name: string): Link[] {
  const claim = lookUp(facts, "claims", name);
  if (!claim) return [absent(depth, "claim", name, claim)];
  const waits = awaitsConsumer(facts, claim);
  const phase = claim.metadata.deletionTimestamp ? "Terminating" : claim.status?.phase;
  const bytes = bytesOf(claim.spec?.resources?.requests?.storage);
  const fine = phase === "Bound" || (waits && phase === "Pending");
  const links = [
    link(
      depth,
      "claim",
      name,
      fine,
      waits ? "waits for its first consumer" : phase,
      sizeText(bytes),
      ...(waits ? [] : (claim.spec?.accessModes ?? [])),
    ),
  ];
  const [className, storageClass, volume] = [classNameOf(claim), classOf(facts, claim), claim.spec?.volumeName];
  if (storageClass) links.push(link(depth + 1, "class", storageClass.metadata.name, true, storageClass.provisioner));
  else if (className && !volume) links.push(absent(depth + 1, "class", className, facts.storageClasses && null));
  const [pv, published] = [pvOf(facts, claim), publishedOf(facts, claim)];
  if (pv) links.push(...volumeLinks(facts, depth + 1, pv, storageClass));
  else if (published) links.push(...publishedLinks(facts, depth + 1, claim, published));
  else if (volume) links.push(absent(depth + 1, "volume", volume, lookUp(facts, "pvs", volume) && null));
  return links;
}

function podLink(depth: number, pod: Pod): Link {
  const { metadata, spec, status } = pod;
  const phase = metadata.deletionTimestamp ? "Terminating" : status?.phase;
  const where = spec?.nodeName ? `on ${spec.nodeName}` : "not scheduled";
  const fine = isReady(pod) || phase === "Succeeded";
  return link(depth, "pod", metadata.name, fine, phase, phase === "Running" && !fine && "not ready", where);
}

function satelliteLinks(facts: Facts, name: string): Link[] {
  const { satellite, linstorNode } = facts.storageNode(name);
  if (linstorNode) {
    const volumes = volumesOn(facts, name);
    const degraded = volumes.filter(degradation).length;
    const state = [
      linstorNode.connection_status,
      counted(volumes.length, "volume"),
      degraded && `${degraded} degraded`,
    ];
    return [link(1, "satellite", name, isOnline(linstorNode), ...state)];
  }
  if (!satellite) return [];
  return [
    facts.resources
      ? link(1, "satellite", name, false, "not registered in LINSTOR")
      : absent(1, "satellite", name, undefined),
  ];
}

function nodeLinks(facts: Facts, name: string): Link[] {
  const { node, pools } = facts.storageNode(name);
  return [
    nodeLink(facts, 0, name),
    ...satelliteLinks(facts, name),
    ...pools.flatMap((pool) => poolLinks(facts, 2, pool)),
    ...localReports(node).flatMap(({ report }) => report.classes.map((one) => classLink(1, one))),
  ];
}

export function chainOf(facts: Facts): Link[] {
  const { subject, pod } = facts;
  if (subject.kind === "Node") return nodeLinks(facts, subject.name);
  return [
    ...(pod ? [podLink(0, pod)] : []),
    ...claimNames(facts).flatMap((name) => claimLinks(facts, pod ? 1 : 0, name)),
  ];
}
