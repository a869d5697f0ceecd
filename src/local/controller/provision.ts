import { randomInt } from "node:crypto";
import { bytesOf, isReclaimed, volumeIdOf } from "../../api/logical-volume.ts";
import { Status } from "../../csi/status.ts";
import { hasStatus } from "../../kube/errors.ts";
import type { Next } from "../../kube/queue.ts";
import { kinds } from "../../kube/resources.ts";
import { messageOf } from "../../runtime/errors.ts";
import { InTurn } from "../../runtime/in-turn.ts";
import { StillErasing } from "../devices/erase.ts";
import { codeOf, StorageError } from "../errors.ts";
import type { Context } from "./context.ts";
import { ANNOTATION } from "./keys.ts";
import {
  type Claim,
  classNameOf,
  keyOf,
  provisionerOf,
  requestOf,
  selectedNodeOf,
  sourceKindOf,
  sourceRefOf,
  volumeNameFor,
} from "./objects.ts";
import { Placement } from "./placement.ts";
import { type ClaimRequest, claimRequestOf, pvFor, retains } from "./request.ts";
import { sizeFor } from "./sizing.ts";
import type { Sources } from "./sources.ts";
import { heldAtOf, Together } from "./together.ts";
import { provisionalClaimOf, type StoredVolume, type VolumeRequest } from "./volumes.ts";

/** Provisions a volume for a claim, up to the creation of its PersistentVolume. */
export class Provisioner {
  /** The volumes that could not be made for want of room, by name. They are tried again when some appears. */
  readonly outOfSpace = new Set<string>();
  readonly #context: Context;
  readonly #sources: Sources;
  readonly #placement: Placement;
  readonly #together: Together;
  /** By volume. The work for one claim of a pod makes the volumes of its others too. */
  readonly #turns = new InTurn();
  readonly #identity: string;

  constructor(context: Context, sources: Sources) {
    this.#context = context;
    this.#sources = sources;
    this.#placement = new Placement(context.volumes);
    this.#together = new Together(context, this.#placement, {
      describe: (claimRequest, signal) => this.#describe(claimRequest, signal),
      make: (claim, request, signal) => this.#make(claim, request, signal),
      publish: (claimRequest, volume, signal) => this.#publish(claimRequest, volume, signal),
    });
    this.#identity = `${context.clock.date().getTime()}-${randomInt(10_000)}-${context.names.driver}`;
  }

  async reconcile(name: string, signal: AbortSignal): Promise<Next> {
    const { claims, volumes, pvs, storageClasses, names, events, metrics } = this.#context;
    this.outOfSpace.delete(name);
    const [claim] = claims.indexed(name);
    if (!claim) return this.#discardAbandoned(volumes.objects.get(name), signal);

    const storageClass = storageClasses.get(classNameOf(claim));
    if (provisionerOf(claim) !== names.driver || storageClass?.provisioner !== names.driver) return "onChange";
    if (storageClass.volumeBindingMode === "WaitForFirstConsumer" && !selectedNodeOf(claim)) return "onChange";
    const ref = sourceRefOf(claim);
    if (ref && !sourceKindOf(ref)) {
      const message = `waiting for the populator of ${ref.kind} to provide the volume`;
      events.record(claim, { type: "Normal", reason: "Provisioning", message });
      return "onChange";
    }
    try {
      const waiting = await this.#together.podOf(claim);
      const others = waiting ? this.#together.newClaimsOf(waiting) : [];
      const keys = [name, ...others.map(({ metadata }) => volumeNameFor(metadata.uid))];
      return await this.#turns.run(keys, async (): Promise<Next> => {
        const [now] = claims.indexed(name);
        if (pvs.get(name) || !now || selectedNodeOf(now) !== selectedNodeOf(claim)) return { afterMs: 0 };
        if (waiting) {
          const { next, outOfSpace } = await this.#together.provision(waiting, signal);
          if (outOfSpace) this.outOfSpace.add(name);
          return next;
        }
        if (heldAtOf(claim) !== undefined && !volumes.objects.get(name)) await this.#together.release(claim, signal);
        else
          await metrics.timed("provision", () =>
            this.#provision(name, claimRequestOf(claim, storageClass, names), signal),
          );
        return "onChange";
      });
    } catch (error) {
      if (!claims.indexed(name)[0]) return { afterMs: 0 };
      if (error instanceof StillErasing) {
        events.record(claim, { type: "Normal", reason: "Erasing", message: error.message });
        // A progress update from the node requeues the claim sooner. The timeout covers a node that goes away.
        return { afterMs: 60_000 };
      }
      // A conflict only says that the cache was behind.
      if (!hasStatus(error, 409)) {
        events.record(claim, { type: "Warning", reason: "ProvisioningFailed", message: messageOf(error) });
      }
      if (codeOf(error) !== Status.resourceExhausted) throw error;
      this.outOfSpace.add(name);
      // A copy can be made on one node only, so the scheduler has nothing to choose.
      if (ref || !selectedNodeOf(claim)) return "retry";
      await this.#select(claim, null, signal);
      return "onChange";
    }
  }

  async #provision(name: string, claimRequest: ClaimRequest, signal: AbortSignal): Promise<void> {
    // No `await` may come between choosing a node and counting the request, or a burst all chooses the same one.
    const request = (await this.#resume(name, claimRequest, signal)) ?? (await this.#plan(claimRequest, signal))();
    await this.#publish(claimRequest, await this.#make(claimRequest.claim, request, signal), signal);
  }

  #make(claim: Claim, request: VolumeRequest, signal: AbortSignal): Promise<StoredVolume> {
    const { client, volumes, events } = this.#context;
    const message = `making a volume for ${keyOf(claim)} on node ${request.node}`;
    const made = this.#placement.counting(request, () => volumes.create(request, { client, signal }));
    events.record(claim, { type: "Normal", reason: "Provisioning", message });
    return made;
  }

  async #publish(claimRequest: ClaimRequest, volume: StoredVolume, signal: AbortSignal): Promise<void> {
    const { client, volumes, claims, pvs, names, events, log } = this.#context;
    const { claim } = claimRequest;
    const [name, call] = [volumeNameFor(claim.metadata.uid), { client, signal }];
    if (!claims.indexed(name)[0]) throw new StorageError(Status.aborted, "the claim no longer wants a volume");

    // With policy Delete, the finalizer keeps the PersistentVolume until the reclaimer has marked the volume as in use.
    // With Retain there is no finalizer, and it could be deleted before that. So mark the volume now.
    if (retains(claimRequest)) await volumes.settle(volume, call);
    const pv = await client.create(pvFor(claimRequest, volume, names, this.#identity), { signal });
    pvs.note(pv);
    events.record(claim, {
      type: "Normal",
      reason: "ProvisioningSucceeded",
      message: `Successfully provisioned volume ${name}`,
    });
    log.info({ volume: name, claim: keyOf(claim), node: volume.spec.nodeName }, "provisioned");
  }

  /**
   * The request of an earlier attempt. It is reused even if another node is selected now, so that no volume is created
   * twice.
   */
  async #resume(name: string, { claim }: ClaimRequest, signal: AbortSignal): Promise<VolumeRequest | undefined> {
    const { volumes, client } = this.#context;
    const earlier = volumes.objects.get(name);
    if (!earlier) return undefined;
    const { nodeName: node, deviceClass = "", size, source } = earlier.spec;
    const isStranded = provisionalClaimOf(earlier) && !volumeIdOf(earlier) && !volumes.nodes.get(node);
    if (isStranded || isReclaimed(earlier)) {
      await volumes.reclaim(earlier, { client, signal }, "ifUnchanged");
      return undefined;
    }
    // Only its name is needed: the source may be gone by now.
    const from = source ? { volume: { ...earlier, metadata: { name: source } }, readOnly: false } : undefined;
    return { name, node, deviceClass, sizeBytes: bytesOf(size), source: from, provisionalFor: refOf(claim) };
  }

  /** A new request, but for its node. It protects the claim's source, if there is one. */
  async #describe(claimRequest: ClaimRequest, signal: AbortSignal): Promise<Omit<VolumeRequest, "node">> {
    const { claim, deviceClass, optionClass, fsType } = claimRequest;
    const source = await this.#sources.hold(claimRequest, signal);
    const minimum = this.#context.minimums.get(fsType ?? "block");
    const sizeBytes = sizeFor({ required: requestOf(claim), limit: 0 }, minimum, source);
    if (source) this.#placement.checkCopy(source, deviceClass);
    return {
      name: volumeNameFor(claim.metadata.uid),
      deviceClass,
      optionClass,
      sizeBytes,
      mode: fsType === undefined ? "Block" : "Filesystem",
      source: source && { volume: source, readOnly: false },
      provisionalFor: refOf(claim),
    };
  }

  /** Prepares a new request. The function that it gives chooses the node. */
  async #plan(claimRequest: ClaimRequest, signal: AbortSignal): Promise<() => VolumeRequest> {
    const { claim, storageClass, deviceClass } = claimRequest;
    const placement = this.#placement;
    const request = await this.#describe(claimRequest, signal);
    const allowed = (node: string): boolean => placement.allows(storageClass.allowedTopologies, node);
    const selected = selectedNodeOf(claim);

    const home = request.source?.volume.spec.nodeName;
    if (home && !allowed(home)) {
      const message = `the source is on node ${home}, which the StorageClass's allowedTopologies leave out`;
      throw new StorageError(Status.invalidArgument, message);
    }
    // The scheduler then gives up on its own choice, and takes the pod to this node.
    if (home && selected && selected !== home) await this.#select(claim, home, signal);

    const only = home ?? selected;
    const nodes = (): string[] => (only ? [only] : placement.ranked(deviceClass)).filter(allowed);
    return () => ({ ...request, node: placement.firstWithRoom(nodes(), request) });
  }

  /** Null hands the choice back to the scheduler. */
  async #select(claim: Claim, node: string | null, signal: AbortSignal): Promise<void> {
    const { client, claims } = this.#context;
    const { name, namespace, uid } = claim.metadata;
    const now = claims.get(name, namespace);
    if (now?.metadata.uid !== uid || selectedNodeOf(now) !== selectedNodeOf(claim)) return;
    const metadata = {
      resourceVersion: now.metadata.resourceVersion,
      annotations: { [ANNOTATION.selectedNode]: node },
    };
    claims.note(
      await client.patch(kinds.PersistentVolumeClaim, { name, namespace }, "merge", { metadata }, { signal }),
    );
  }

  /**
   * Removes a volume whose claim was deleted before it got a PersistentVolume. Checks with the API server, as the
   * caches may be stale.
   */
  async #discardAbandoned(volume: StoredVolume | undefined, signal: AbortSignal): Promise<Next> {
    const { client, volumes, pvs, log } = this.#context;
    const ref = volume && provisionalClaimOf(volume);
    if (!volume || !ref) return "onChange";
    const { name } = volume.metadata;
    const claim = await client.get(
      kinds.PersistentVolumeClaim,
      { name: ref.name, namespace: ref.namespace },
      { signal },
    );
    const boundTo = claim?.spec?.volumeName || name;
    if (claim?.metadata.uid === ref.uid && !claim.metadata.deletionTimestamp && boundTo === name) return "retry";

    const pv = await client.get(kinds.PersistentVolume, { name }, { signal });
    // The cache has not seen it yet. Once the volume is settled, the reclaimer would take it for a restored one, and keep it.
    if (pv?.spec?.claimRef?.uid === ref.uid) return "retry";
    if (pv || pvs.indexed(volumeIdOf(volume) ?? "").length > 0) await volumes.settle(volume, { client, signal });
    else {
      await volumes.reclaim(volume, { client, signal }, "ifUnchanged");
      log.info({ volume: name, claim: `${ref.namespace}/${ref.name}` }, "removed a volume that its claim never got");
    }
    return "onChange";
  }
}

function refOf({ metadata: { namespace = "", name, uid } }: Claim): VolumeRequest["provisionalFor"] {
  return { namespace, name, uid };
}
