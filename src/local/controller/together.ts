/**
 * The scheduler checks a pod's new claims one by one, so it may choose a node that has no room for their sum. Such
 * claims get their volumes together or not at all, and only on a node that the scheduler has selected for each.
 */
import { homeOf } from "../../api/local-names.ts";
import { bytesOf, isReclaimed } from "../../api/logical-volume.ts";
import { Status } from "../../csi/status.ts";
import { matchesNode, untoleratedTaints } from "../../kube/model/scheduling.ts";
import type { Pod } from "../../kube/model/types.generated.ts";
import type { Next } from "../../kube/queue.ts";
import { kinds, type Stored } from "../../kube/resources.ts";
import { messageOf } from "../../runtime/errors.ts";
import { some } from "../../runtime/model/words.ts";
import { sharedRead } from "../../runtime/shared-read.ts";
import { codeOf, StorageError } from "../errors.ts";
import type { Context } from "./context.ts";
import { ANNOTATION } from "./keys.ts";
import {
  type Claim,
  classNameOf,
  provisionerOf,
  selectedNodeOf,
  sourceKindOf,
  sourceRefOf,
  volumeNameFor,
  wantsVolume,
} from "./objects.ts";
import type { Placement } from "./placement.ts";
import { claimUsers } from "./pods.ts";
import { type ClaimRequest, claimRequestOf } from "./request.ts";
import { nextStep, PROPOSAL_MS } from "./together-plan.ts";
import { provisionalClaimOf, type StoredVolume, type VolumeRequest } from "./volumes.ts";

/** A pod that waits for the scheduler, and the names of all its claims. */
export type Waiting = { pod: Stored<Pod>; claims: string[] };

/** What is the same for a claim by itself. */
export type Steps = {
  describe(claimRequest: ClaimRequest, signal: AbortSignal): Promise<Omit<VolumeRequest, "node">>;
  make(claim: Claim, request: VolumeRequest, signal: AbortSignal): Promise<StoredVolume>;
  publish(claimRequest: ClaimRequest, volume: StoredVolume, signal: AbortSignal): Promise<void>;
};

type Member = ClaimRequest & { request: Omit<VolumeRequest, "node"> };
/** A node's own answer, which stands until it has more room than it had then, or for a while. */
type Refusal = { why: string; freeBytes: number; until: number };

const REFUSAL_MS = 5 * 60_000;
const RECHECK_MS = 60_000;
const LIST_MS = 30_000;

export function heldAtOf(claim: Claim): number | undefined {
  const [, time] = /^v1\/(.+)$/.exec(claim.metadata.annotations?.[ANNOTATION.held] ?? "") ?? [];
  return time === undefined ? undefined : Date.parse(time) || 0;
}

export class Together {
  readonly #context: Context;
  readonly #placement: Placement;
  readonly #steps: Steps;
  /** By namespace, while somebody waits for one. */
  readonly #lists = new Map<string, { read: () => Promise<Waiting[]>; users: number }>();
  /** By pod UID and node. */
  readonly #refusals = new Map<string, Refusal>();

  constructor(context: Context, placement: Placement, steps: Steps) {
    this.#context = context;
    this.#placement = placement;
    this.#steps = steps;
  }

  /** The pod that needs this claim and other new ones. Pods are listed only if its namespace has another new claim. */
  async podOf(claim: Claim): Promise<Waiting | undefined> {
    const { name, namespace = "" } = claim.metadata;
    const isOther = (other: Claim): boolean =>
      other.metadata.namespace === namespace && other.metadata.name !== name && this.#isNew(other);
    if (!this.#isNew(claim) || !this.#context.claims.list().some(isOther)) return undefined;
    const users = (await this.#waitingIn(namespace))
      .filter(({ claims }) => claims.includes(name))
      .map((waiting) => ({ waiting, claims: this.newClaimsOf(waiting) }))
      .sort((a, b) => b.claims.length - a.claims.length);
    // Of pods that share the claim, one that cannot be scheduled must not hold back one that has been.
    const chosen = users.find(({ claims }) => claims.every(selectedNodeOf)) ?? users[0];
    return chosen && chosen.claims.length > 1 ? chosen.waiting : undefined;
  }

  newClaimsOf({ pod, claims }: Waiting): Claim[] {
    return claims
      .flatMap((name) => this.#context.claims.get(name, pod.metadata.namespace) ?? [])
      .filter((claim) => this.#isNew(claim));
  }

  /** Nothing else may work on the pod's new claims meanwhile. It gives `outOfSpace` if it waits for room. */
  async provision(waiting: Waiting, signal: AbortSignal): Promise<{ next: Next; outOfSpace?: boolean }> {
    const { events, clock, names, metrics } = this.#context;
    const { pod } = waiting;
    const claims = this.newClaimsOf(waiting);
    const members = await Promise.all(claims.map((claim) => this.#describe(claim, pod, signal)));
    const [first] = members;
    if (!first) return { next: "onChange" };

    // No `await` may come between finding room and counting the requests.
    const obstacleOn = (node: string): string | undefined => this.#obstacle(pod, members, node);
    const roomy = this.#placement.ranked(first.deviceClass).filter((node) => !obstacleOn(node));
    const selections = claims.map((claim) => ({
      node: selectedNodeOf(claim),
      isDue: provisionerOf(claim) === names.driver,
      heldAt: heldAtOf(claim),
    }));
    const step = nextStep(selections, roomy, this.#suiting(waiting), clock.date().getTime());
    if (step.do === "awaitScheduler") return { next: { afterMs: PROPOSAL_MS } };
    if (step.do === "provision") {
      return { next: await metrics.timed("provision", () => this.#makeAll(pod, members, step.node, signal)) };
    }

    const subject = `the claims ${some(claims.map(({ metadata }) => metadata.name))} of pod ${pod.metadata.name}`;
    const present = claims.map(selectedNodeOf).find(Boolean) ?? "";
    const why = obstacleOn(present) ?? `the scheduler has not confirmed node ${present}`;
    if (step.do === "propose") {
      // The first keeps the scheduler from selecting the old node again for the others.
      await this.#annotate(first.claim, step.node, true, signal);
      for (const claim of claims.slice(1)) {
        if (selectedNodeOf(claim) || heldAtOf(claim) === undefined)
          await this.#annotate(claim, undefined, true, signal);
      }
      const message = `proposing node ${step.node} for ${subject} together: ${why}`;
      events.record(first.claim, { type: "Normal", reason: "Provisioning", message });
      return { next: { afterMs: PROPOSAL_MS } };
    }
    for (const claim of claims) {
      if (heldAtOf(claim) === undefined) await this.#annotate(claim, selectedNodeOf(claim), true, signal);
      const message = `no node that the pod may use can take ${subject} together, so none is made; free or add space (${why})`;
      events.record(claim, { type: "Warning", reason: "ProvisioningFailed", message });
    }
    return { next: { afterMs: RECHECK_MS }, outOfSpace: true };
  }

  /** For a claim that was held back for a pod that is gone, or that now has no other new claim. */
  release(claim: Claim, signal: AbortSignal): Promise<void> {
    return this.#annotate(claim, undefined, false, signal);
  }

  #isNew(claim: Claim): boolean {
    const { storageClasses, pvs, names } = this.#context;
    if (!wantsVolume(claim) || pvs.get(volumeNameFor(claim.metadata.uid))) return false;
    const [storageClass, ref] = [storageClasses.get(classNameOf(claim)), sourceRefOf(claim)];
    const isPopulated = ref && !sourceKindOf(ref);
    return (
      storageClass?.provisioner === names.driver &&
      storageClass.volumeBindingMode === "WaitForFirstConsumer" &&
      !isPopulated
    );
  }

  /** A burst of claims shares its lists. */
  async #waitingIn(namespace: string): Promise<Waiting[]> {
    const read = async (): Promise<Waiting[]> => {
      const pods = new Map<Stored<Pod>, Set<string>>();
      const scope = { namespace, fieldSelector: "status.phase=Pending,spec.nodeName=" };
      for await (const { pod, claim } of claimUsers(this.#context.client, scope, AbortSignal.timeout(LIST_MS))) {
        pods.set(pod, (pods.get(pod) ?? new Set<string>()).add(claim));
      }
      return [...pods].map(([pod, claims]) => ({ pod, claims: [...claims].sort() }));
    };
    const list = this.#lists.get(namespace) ?? { read: sharedRead(read), users: 0 };
    this.#lists.set(namespace, list);
    list.users++;
    return list.read().finally(() => --list.users === 0 && this.#lists.delete(namespace));
  }

  async #describe(claim: Claim, pod: Stored<Pod>, signal: AbortSignal): Promise<Member> {
    const { storageClasses, names } = this.#context;
    try {
      const storageClass = storageClasses.get(classNameOf(claim)) ?? { provisioner: names.driver };
      const claimRequest = claimRequestOf(claim, storageClass, names);
      return { ...claimRequest, request: await this.#steps.describe(claimRequest, signal) };
    } catch (error) {
      if (!(error instanceof StorageError)) throw error;
      throw new StorageError(
        codeOf(error),
        `claim ${claim.metadata.name} of pod ${pod.metadata.name}: ${error.message}`,
      );
    }
  }

  /** The volume of an earlier attempt. */
  #earlier({ request }: Member): StoredVolume | undefined {
    return this.#context.volumes.objects.get(request.name);
  }

  #obstacle(pod: Stored<Pod>, members: Member[], node: string): string | undefined {
    for (const member of members) {
      const [earlier, { name }] = [this.#earlier(member), member.claim.metadata];
      const isFixed = earlier && !provisionalClaimOf(earlier);
      const home = (isFixed ? earlier : member.request.source?.volume)?.spec.nodeName ?? node;
      if (home !== node) return `${name} can be made only on node ${home}`;
      if (!this.#placement.allows(member.storageClass.allowedTopologies, node)) {
        return `the allowedTopologies of ${name} leave out node ${node}`;
      }
    }
    const refusal = this.#refusals.get(`${pod.metadata.uid}/${node}`);
    const stands = refusal && refusal.until > this.#context.clock.now();
    if (stands && this.#freeBytes(members, node) <= refusal.freeBytes) return refusal.why;
    const missing = members.filter((member) => this.#earlier(member)?.spec.nodeName !== node);
    return this.#placement.refusalOfAll(
      node,
      missing.map(({ request }) => request),
    );
  }

  /** Only for comparing with an earlier figure. */
  #freeBytes(members: Member[], node: string): number {
    const { capacity } = this.#context.volumes;
    return members.reduce((sum, { deviceClass }) => sum + capacity.freeBytes(node, deviceClass), 0);
  }

  /** What can be told without the scheduler, which has the last word. */
  #suiting({ pod, claims }: Waiting): (node: string) => boolean {
    const { volumes, pvs } = this.#context;
    const { nodeSelector, affinity, tolerations = [] } = pod.spec ?? {};
    const nodeAffinity = affinity?.nodeAffinity?.requiredDuringSchedulingIgnoredDuringExecution;
    const homes = pvs.list().flatMap((pv) => {
      const { namespace, name = "", uid } = pv.spec?.claimRef ?? {};
      const isOwn = namespace === pod.metadata.namespace && claims.includes(name);
      return isOwn && this.#context.claims.get(name, namespace)?.metadata.uid === uid ? (homeOf(pv) ?? []) : [];
    });
    return (name) => {
      const node = volumes.nodes.get(name);
      if (!node || homes.some((home) => home !== name)) return false;
      return matchesNode({ nodeSelector, nodeAffinity }, node) && untoleratedTaints(node, tolerations).length === 0;
    };
  }

  /** No claim is bound until every volume exists, because only the node knows what a layout or a shared disk costs. */
  async #makeAll(pod: Stored<Pod>, members: Member[], node: string, signal: AbortSignal): Promise<Next> {
    const { clock } = this.#context;
    const stale = members.filter((member) => {
      const earlier = this.#earlier(member);
      return earlier && (earlier.spec.nodeName !== node || isReclaimed(earlier));
    });
    if (stale.length > 0) {
      await this.#takeBack(stale, signal);
      return { afterMs: 0 };
    }
    const making = members.map(async (member) => {
      const earlier = this.#earlier(member);
      // The minimum sizes may have changed with a restart.
      const sizeBytes = earlier ? bytesOf(earlier.spec.size) : member.request.sizeBytes;
      return { member, volume: await this.#steps.make(member.claim, { ...member.request, sizeBytes, node }, signal) };
    });
    const failures = (await Promise.allSettled(making)).flatMap((one) => (one.status === "rejected" ? one.reason : []));
    const full: unknown = failures.find((error) => codeOf(error) === Status.resourceExhausted);
    if (!full) {
      for (const { member, volume } of await Promise.all(making)) await this.#steps.publish(member, volume, signal);
      return "onChange";
    }
    await this.#takeBack(members, signal);
    for (const [key, { until }] of this.#refusals) if (until < clock.now()) this.#refusals.delete(key);
    const refusal = { why: `node ${node}: ${messageOf(full)}`, until: clock.now() + REFUSAL_MS };
    this.#refusals.set(`${pod.metadata.uid}/${node}`, { ...refusal, freeBytes: this.#freeBytes(members, node) });
    return { afterMs: 0 };
  }

  /** Removes only volumes that have never had a PersistentVolume, so that no pod can have mounted them. */
  async #takeBack(members: Member[], signal: AbortSignal): Promise<void> {
    const { client, volumes, pvs, log } = this.#context;
    for (const member of members) {
      const [volume, { name }] = [this.#earlier(member), member.request];
      if (!volume || !(provisionalClaimOf(volume) || isReclaimed(volume))) continue;
      // The cache may lack one that an earlier leader made.
      const pv = await client.get(kinds.PersistentVolume, { name }, { signal });
      if (pv) pvs.note(pv);
      if (pv) continue;
      await volumes.reclaim(volume, { client, signal }, "ifUnchanged");
      log.info(
        { volume: name, node: volume.spec.nodeName },
        "removed a new volume, as its pod's others do not fit there",
      );
    }
  }

  /** It fails with 409 if the claim has changed since it was read. */
  async #annotate(claim: Claim, node: string | undefined, isHeld: boolean, signal: AbortSignal): Promise<void> {
    const { client, claims, clock } = this.#context;
    const { name, namespace, resourceVersion } = claim.metadata;
    const held = isHeld ? `v1/${clock.date().toISOString()}` : null;
    const metadata = {
      resourceVersion,
      annotations: { [ANNOTATION.selectedNode]: node ?? null, [ANNOTATION.held]: held },
    };
    claims.note(
      await client.patch(kinds.PersistentVolumeClaim, { name, namespace }, "merge", { metadata }, { signal }),
    );
  }
}
