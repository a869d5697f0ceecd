/** What the planner needs to know of the nodes, and what is wanted of each volume. The operator and the commands share it. */
import type { LinstorCluster } from "../../api/cluster.ts";
import { MOVE_FROM, MOVE_TO } from "../../api/local-move.ts";
import { REBALANCE, REPLICAS } from "../../api/repair.ts";
import { parameterEntry, wordsOf } from "../../api/rules/storage-class.ts";
import { conditionOf } from "../../kube/model/conditions.ts";
import { parseDuration } from "../../kube/model/duration.ts";
import { matchesRequirement } from "../../kube/model/labels.ts";
import type { PersistentVolume, PersistentVolumeClaim, StorageClass } from "../../kube/model/types.generated.ts";
import type { LinstorPool, Properties } from "../../linstor/model/objects.ts";
import { type Diagnosis, diagnosis } from "../../reasons/catalogue.ts";
import { CSI_DRIVER } from "../../render/names.ts";
import { groupBy } from "../../runtime/model/group.ts";
import { downNodes, isCordoned, isOnline, type NodeSources, takesReplicas } from "../nodes/availability.ts";
import { requestFor } from "../removal/intent.ts";
import { resourceBehind } from "../removal/workloads.ts";
import { claimOf } from "../volumes/local.ts";
import { nodesOf, type PlacedVolume } from "./volumes.ts";

export type Host = {
  name: string;
  labels: Record<string, string>;
  props: Properties;
  online: boolean;
  /** It is online and answers, and nobody is about to take it down. */
  reliable: boolean;
  /** It is `reliable`, and takes new replicas. */
  open: boolean;
  evacuating: boolean;
  /** It is down, or about to be, on purpose. */
  planned: boolean;
  /** For a node that is offline, when its replicas count as lost. In milliseconds since 1970. */
  lostAt: number | undefined;
  pools: LinstorPool[];
};

export type Policy = {
  enabled: boolean;
  afterMs: number;
  afterDrainMs: number;
  maxCopiesPerNode: number;
  maxReplicas: number;
  /** `due` if moves have yet to be planned. Without a request, those that were planned are called off. */
  rebalance: "due" | "planned" | undefined;
};

export function policyOf({ metadata, spec, status }: LinstorCluster, rebalanced = status?.repair?.rebalanced): Policy {
  const { enabled = !spec?.externalController, maxCopiesPerNode = 2, maxReplicas = 3, ...rest } = spec?.repair ?? {};
  const afterMs = parseDuration(rest.after ?? "") ?? 600_000;
  const afterDrainMs = Math.max(parseDuration(rest.afterDrain ?? "") ?? 6 * afterMs, afterMs);
  const request = metadata.annotations?.[REBALANCE];
  const rebalance = !request ? undefined : request === rebalanced ? "planned" : "due";
  return { enabled, afterMs, afterDrainMs, maxCopiesPerNode, maxReplicas, rebalance };
}

/** `hung` are the nodes whose satellite is connected but gives no answer. */
export type HostSources = NodeSources & { cluster: LinstorCluster; pools: LinstorPool[]; hung?: ReadonlySet<string> };

/** `seenDownAt` is for a node without a LinstorSatellite, whose status would say since when it is down. */
export function hostsOf(sources: HostSources, seenDownAt: (node: string) => number): Map<string, Host> {
  const { cluster, linstorNodes = [] } = sources;
  const { afterMs, afterDrainMs } = policyOf(cluster);
  const [unreliable, planned] = [downNodes("removal", sources), downNodes("drain", sources)];
  const nodes = new Map(sources.nodes?.map((one) => [one.metadata?.name, one]));
  const satellites = new Map(sources.satellites?.map((one) => [one.metadata.name, one]));
  const pools = groupBy(sources.pools, ({ node_name }) => node_name.toLowerCase());
  const hosts = linstorNodes
    .filter(({ type }) => type.toUpperCase() !== "CONTROLLER")
    .map((one): Host => {
      const name = one.name.toLowerCase();
      const [node, satellite, online] = [nodes.get(name), satellites.get(name), isOnline(one)];
      const isPlanned = planned.has(name) || (node !== undefined && isCordoned(node));
      const evacuating = one.flags.includes("EVACUATE") || satellite?.status?.removal?.action === "Evacuate";
      const lostAt = (): number => {
        if (requestFor(cluster, name) === "lost") return 0;
        const since = conditionOf(satellite, "Available", "False")?.lastTransitionTime;
        return (since ? Date.parse(since) : seenDownAt(name)) + (isPlanned ? afterDrainMs : afterMs);
      };
      const reliable = online && !unreliable.has(name) && !sources.hung?.has(name);
      const isLeaving = evacuating || one.flags.includes("DELETE") || satellite?.status?.removal !== undefined;
      return {
        name,
        labels: node?.metadata?.labels ?? {},
        props: one.props,
        online,
        reliable,
        open: reliable && !isLeaving && takesReplicas(one),
        evacuating,
        planned: isPlanned,
        lostAt: online ? undefined : lostAt(),
        pools: (pools.get(name) ?? []).filter(({ provider_kind }) => provider_kind !== "DISKLESS"),
      };
    });
  return new Map(hosts.map((host) => [host.name, host]));
}

/** A volume's objects in Kubernetes. Only a volume with a PersistentVolume is this cluster's. */
export type Owner = {
  pv: PersistentVolume;
  claim?: PersistentVolumeClaim | undefined;
  storageClass?: StorageClass | undefined;
};

/** By LINSTOR resource, in lower case. One that is about to be deleted is left out. */
export function ownersOf(
  pvs: readonly PersistentVolume[],
  claims: readonly PersistentVolumeClaim[],
  storageClasses: readonly StorageClass[],
): Map<string, Owner> {
  const byName = new Map(claims.map((one) => [`${one.metadata?.namespace}/${one.metadata?.name}`, one]));
  const classes = new Map(storageClasses.map((one) => [one.metadata?.name, one]));
  const owners = new Map<string, Owner>();
  for (const pv of pvs) {
    const [name, found] = [resourceBehind(pv)?.toLowerCase(), byName.get(claimOf(pv) ?? "")];
    const isDoomed = pv.status?.phase === "Released" && pv.spec?.persistentVolumeReclaimPolicy === "Delete";
    if (!name || isDoomed) continue;
    const claim = found?.spec?.volumeName === pv.metadata?.name ? found : undefined;
    // Claims of one consistency group share a resource. The one that asks for something speaks for all.
    if (owners.has(name) && ![REPLICAS, MOVE_FROM].some((key) => claim?.metadata?.annotations?.[key])) continue;
    owners.set(name, { pv, claim, storageClass: classes.get(pv.spec?.storageClassName) });
  }
  return owners;
}

/** The attribute of a PersistentVolume that holds its class's `allowRemoteVolumeAccess`. */
export const REMOTE_ACCESS = `${CSI_DRIVER}/remote-access-policy`;

export type Wish = {
  /** How many disks. Undefined if nothing says so. */
  wanted: number | undefined;
  /** For the volume's record. */
  count: number | undefined;
  nodes: string[] | undefined;
  from: string | undefined;
  to: string | undefined;
  /** Whether the class lets a replica be on this node. */
  allows(host: Host): boolean;
  /** Its pods may run only where it has a disk. */
  isLocalOnly: boolean;
  /** Why the claim's annotation is not followed. */
  refusal: Diagnosis | undefined;
};

/** The most that fits DRBD's metadata as LINSTOR makes it, with room for one more during a move. */
const MOST_REPLICAS = 7;

/** A volume goes by its resource group, which has the count of its class as that was when the volume was made. */
export function wishOf(volume: PlacedVolume, { pv, claim, storageClass }: Owner, policy: Policy): Wish {
  const annotations = claim?.metadata?.annotations ?? {};
  const listed = wordsOf(storageClass && parameterEntry(storageClass, "nodeList")?.[1].toLowerCase());
  const disks = nodesOf(volume.replicas.filter(({ diskful }) => diskful));
  const madeIt = listed.length > 0 && disks.every((node) => listed.includes(node));
  const nodes = volume.record.nodes ?? (madeIt ? listed : undefined);
  const usual = nodes?.length ?? volume.groupCount;

  const text = annotations[REPLICAS];
  const most = Math.min(Math.max(policy.maxReplicas, usual ?? 0), MOST_REPLICAS);
  const asked = text === undefined ? undefined : /^[1-9]\d*$/.test(text) ? Number(text) : Infinity;
  const isRefused = asked !== undefined && asked > most && asked !== volume.record.count;
  const count = isRefused || !claim ? volume.record.count : asked;
  const terms = storageClass?.allowedTopologies ?? [];
  return {
    wanted: count ?? usual,
    count,
    nodes,
    from: annotations[MOVE_FROM]?.toLowerCase(),
    to: annotations[MOVE_TO]?.toLowerCase(),
    allows: ({ name, labels }) =>
      (nodes?.includes(name) ?? true) &&
      (terms.length === 0 ||
        terms.some(({ matchLabelExpressions = [] }) =>
          matchLabelExpressions.every((one) => matchesRequirement({ ...one, operator: "In" }, labels)),
        )),
    isLocalOnly: pv.spec?.csi?.volumeAttributes?.[REMOTE_ACCESS] === "false",
    refusal: isRefused
      ? diagnosis("InvalidReplicaCount", { value: JSON.stringify(text?.slice(0, 20)), most })
      : undefined,
  };
}
