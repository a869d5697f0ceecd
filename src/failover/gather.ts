import { lossesOf } from "../decide/failover/evidence.ts";
import { type NodeFacts, type Notice, type PodFacts, resourcesOf, type Volume } from "../decide/failover/facts.ts";
import { heldNotice, isWrittenHere, primaryPeerOf } from "../decide/failover/holder.ts";
import { isOverdue, msUntilDead, type Signs } from "../decide/failover/liveness.ts";
import { attachmentName, inUseName, nodeFacts, refTo, resourceInUse } from "../decide/failover/objects.ts";
import { downSince } from "../decide/failover/own.ts";
import type { PeerFacts } from "../decide/failover/peer.ts";
import { restartOf } from "../decide/failover/restarts.ts";
import type { LostPeer, OwnFacts } from "../decide/failover/taints.ts";
import type { DrbdState } from "../drbd/model/state.ts";
import { hasStatus } from "../kube/errors.ts";
import { isDnsSubdomain } from "../kube/model/labels.ts";
import type { Lease } from "../kube/model/types.generated.ts";
import { kinds } from "../kube/resources.ts";
import { restartLeaseName } from "../render/restart-lease.ts";
import { mapAtOnce } from "../runtime/at-once.ts";
import type { Clock } from "../runtime/clock.ts";
import type { Cluster } from "./cluster.ts";
import { KubeletProbe } from "./kubelet-probe.ts";
import { AT_ONCE, Volumes } from "./volumes.ts";

export type GatherOptions = {
  cluster: Cluster;
  clock: Clock;
  nodeName: string;
  namespace: string;
  satelliteSelector: string;
};

type Located = { nodeName: string; node: NodeFacts | undefined };

const on = (node: string, more = ""): { fieldSelector: string } => ({ fieldSelector: `spec.nodeName=${node}${more}` });
const PENDING = "status.phase=Pending";

/**
 * Reads what the decisions need from Kubernetes. Each incident gets its own, so nothing cached carries over to the
 * next.
 */
export class Gatherer {
  readonly #options: GatherOptions;
  readonly #volumes: Volumes;
  readonly #satellites = new Map<string, string>();
  /** Only one, so that a node that has answered is not taken for dead in a slow moment later. */
  #probe: KubeletProbe | undefined;

  constructor(options: GatherOptions) {
    this.#options = options;
    this.#volumes = new Volumes(options.cluster, options.clock);
  }

  /** Undefined if the name cannot be that of a Node. */
  async peer(peerName: string, drbd: DrbdState): Promise<PeerFacts | undefined> {
    // Read the Node before its pods. If the kubelet comes back and mounts something after that, the Node's
    // resourceVersion changes and the write to it fails.
    const located = await this.#locate(peerName);
    if (!located || located.nodeName === this.#options.nodeName) return undefined;
    const losses = lossesOf(drbd, peerName);
    if ([...losses.values()].some(({ fenced, peer }) => fenced && peer.roleWhenLost === "Primary"))
      this.#probe ??= new KubeletProbe(located.nodeName, this.#options);
    const pods = await this.#volumes.pods(on(located.nodeName));
    const held = await this.#held(located, [...losses.keys()], pods);
    // Read the Leases last, so that they are as fresh as possible for the decision.
    const askedAt = this.#options.clock.now();
    const [signs, ...leases] = await Promise.all([
      this.#signs(located),
      this.#restartLease(located.nodeName),
      this.#restartLease(this.#options.nodeName),
    ]);
    const restarting = leases.some((lease) => restartOf(lease, signs.serverNow));
    return {
      ...located,
      ...signs,
      restarting,
      askedAt,
      unansweredMs: this.#probe?.unansweredMs(askedAt),
      node: located.node,
      survivor: this.#options.nodeName,
      peerName,
      pods,
      held,
    };
  }

  /** Undefined if there is no such Node. */
  async own(drbd: DrbdState): Promise<OwnFacts | undefined> {
    const { cluster, clock, nodeName } = this.#options;
    const down = [...drbd.resources.values()].filter((resource) => downSince(resource) !== undefined);
    const names = down.map(({ name }) => name);
    const pods = down.length > 0 ? await this.#volumes.pods(on(nodeName)) : [];
    const lost = down.flatMap(({ peers }) => [...peers.values()].filter(({ lostSince }) => lostSince !== undefined));
    const peers = new Map<string, LostPeer>();
    await mapAtOnce([...new Set(lost.map(({ name }) => name))], AT_ONCE, async (name) => {
      const located = await this.#locate(name);
      // A peer that Kubernetes does not know may be running all the same.
      if (!located?.node) return;
      const [signs, lease] = await Promise.all([this.#signs(located), this.#restartLease(located.nodeName)]);
      const dead = msUntilDead(signs, clock.now()) === 0;
      const restart = dead ? undefined : restartOf(lease, signs.serverNow);
      peers.set(name, { dead, restart, noQuorum: located.node.record.noQuorum });
    });

    const [stored, own, lease] = await Promise.all([
      cluster.get(kinds.Node, { name: nodeName }),
      cluster.heartbeat(nodeName),
      down.length > 0 ? this.#restartLease(nodeName) : undefined,
    ]);
    if (!stored) return undefined;
    const node = nodeFacts(stored);
    const deleted = new Set<string>();
    const used = new Set(pods.flatMap(resourcesOf));
    const recorded = [...new Map([...node.record.taintedFor, ...node.record.noQuorum])];
    await mapAtOnce(recorded, AT_ONCE, async ([resource, name]) => {
      if (used.has(resource) || (drbd.resources.has(resource) && !names.includes(resource))) return;
      if (isDnsSubdomain(name) && (await cluster.get(kinds.PersistentVolume, { name }))) return;
      deleted.add(resource);
      this.#volumes.forget(resource);
    });
    const volumes = new Map((await this.#volumes.of(names, pods)).map((volume) => [volume.resource, volume]));
    const restart = restartOf(lease, own.serverNow);
    return { node, serverNow: own.serverNow, ownHeartbeat: own.heartbeat, restart, pods, volumes, deleted, peers };
  }

  /** For pods that wait on this node, while a peer whose kubelet is silent writes to their volume. */
  async waitingHere(drbd: DrbdState): Promise<Notice[]> {
    const notices: Notice[] = [];
    for (const pod of await this.#volumes.pods(on(this.#options.nodeName, `,${PENDING}`))) {
      for (const { volume } of pod.uses) {
        const peerName = primaryPeerOf(volume, drbd);
        const holder = peerName === undefined ? undefined : await this.#locate(peerName);
        if (!holder?.node || msUntilDead(await this.#signs(holder), this.#options.clock.now()) > 0) continue;
        notices.push(heldNotice(pod, volume, holder.nodeName));
      }
    }
    return notices;
  }

  /** For pods that wait anywhere, while this node's kubelet is silent and its pods write on. */
  async waitingForThisNode(drbd: DrbdState): Promise<Notice[]> {
    const { cluster, nodeName } = this.#options;
    if (!isOverdue((await cluster.heartbeat(nodeName)).heartbeat)) return [];
    const written = (pod: PodFacts): Volume[] =>
      pod.uses.map(({ volume }) => volume).filter((volume) => isWrittenHere(volume, drbd));
    const writers = (await this.#volumes.pods(on(nodeName))).filter((pod) => written(pod).length > 0);
    // A StatefulSet makes no new pod while the old one is terminating, so that is the one which waits.
    const waiting = writers.filter(({ deadline }) => deadline !== undefined);
    for (const namespace of new Set(writers.map(({ ref }) => ref.metadata.namespace))) {
      waiting.push(
        ...(await this.#volumes.pods({ namespace, fieldSelector: `${PENDING},spec.nodeName!=${nodeName}` })),
      );
    }
    return waiting.flatMap((pod) => written(pod).map((volume) => heldNotice(pod, volume, nodeName)));
  }

  /** DRBD knows a peer by its host name, which is that of its Node or of its satellite pod. */
  async #locate(peerName: string): Promise<Located | undefined> {
    const { cluster, satelliteSelector: labelSelector } = this.#options;
    const name = this.#satellites.get(peerName) ?? peerName.toLowerCase();
    if (!isDnsSubdomain(name)) return undefined;
    const node = await cluster.get(kinds.Node, { name });
    if (node || this.#satellites.has(peerName)) return { nodeName: name, node: node && nodeFacts(node) };
    const hosts: (string | undefined)[] = [];
    const scope = { labelSelector, fieldSelector: `metadata.name=${name}` };
    await cluster.each(kinds.Pod, scope, ({ spec }) => hosts.push(spec?.nodeName));
    if (hosts.length !== 1 || !hosts[0]) return { nodeName: name, node: undefined };
    this.#satellites.set(peerName, hosts[0]);
    return this.#locate(peerName);
  }

  async #signs({ nodeName, node }: Located): Promise<Signs & { serverNow: number }> {
    const { cluster, clock } = this.#options;
    const [theirs, own] = await Promise.all([cluster.heartbeat(nodeName), cluster.heartbeat(this.#options.nodeName)]);
    // If this node's kubelet has not got through, others may not have either.
    if (own.heartbeat && isOverdue(own.heartbeat)) {
      cluster.outage = { from: clock.now() - own.heartbeat.ageMs, to: clock.now() };
    }
    return { ...theirs, node, ownHeartbeat: own.heartbeat, outage: cluster.outage };
  }

  async #restartLease(node: string): Promise<Lease | undefined> {
    const { cluster, namespace } = this.#options;
    try {
      return await cluster.get(kinds.Lease, { name: restartLeaseName(node), namespace });
    } catch (error) {
      // Fail-over works without the right to read Leases, and the first heartbeat warns of that.
      if (hasStatus(error, 403)) return undefined;
      throw error;
    }
  }

  async #held({ node, nodeName }: Located, lost: string[], pods: PodFacts[]): Promise<PeerFacts["held"]> {
    if (node) {
      const inUse = node.volumesInUse.filter((entry) => lost.includes(resourceInUse(entry) ?? ""));
      const resources = inUse.map((entry) => resourceInUse(entry) ?? "");
      const coversAll = (known: Volume[]): boolean =>
        inUse.every((entry) => resourceInUse(entry) !== known[0]?.resource || known.map(inUseName).includes(entry));
      const volumes = await this.#volumes.of(resources, pods, coversAll);
      return volumes.filter((volume) => inUse.includes(inUseName(volume))).map((volume) => ({ volume }));
    }
    const held = await mapAtOnce(await this.#volumes.of(lost, pods), AT_ONCE, async (volume) => {
      const stored = await this.#options.cluster.get(kinds.VolumeAttachment, {
        name: attachmentName(volume, nodeName),
      });
      return stored && !stored.metadata.deletionTimestamp ? [{ volume, attachment: refTo(stored) }] : [];
    });
    return held.flat();
  }
}
