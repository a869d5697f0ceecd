/**
 * The controller's end of LogicalVolume: asks nodes for volumes and waits for their answers. Every call is idempotent,
 * and safe on several replicas at once.
 *
 * With `leader-tasks.ts` it needs: logicalvolumes get, list, watch, create, patch, delete; nodes list, watch, patch;
 * pods and storageclasses list, watch; csistoragecapacities list, watch, create, patch, delete in its namespace; and, for node
 * clean-up, persistentvolumeclaims delete.
 */

import { isVolumeId, type LocalNames } from "../../api/local-names.ts";
import {
  bytesOf,
  currentBytesOf,
  isReclaimed,
  type LogicalVolume,
  VOLUME_ANNOTATION,
  volumeIdOf,
} from "../../api/logical-volume.ts";
import { deviceClassOf, MAX_LISTED_SNAPSHOTS } from "../../api/storage-report.ts";
import { Status } from "../../csi/status.ts";
import { type KubeClient, unlessAbsent } from "../../kube/client.ts";
import { hasStatus } from "../../kube/errors.ts";
import { Informer } from "../../kube/informer.ts";
import type { Node } from "../../kube/model/types.generated.ts";
import { kinds, type Stored } from "../../kube/resources.ts";
import { saysErasing } from "../../reasons/logical-volume.ts";
import type { Logger } from "../../runtime/log.ts";
import { StillErasing } from "../devices/erase.ts";
import { StorageError } from "../errors.ts";
import { dropFinalizer, failureOf, logicalVolumes, quantityOf, VOLUME_LABELS } from "../protocol.ts";
import { NodeCapacity } from "./node-capacity.ts";

export type StoredVolume = Stored<LogicalVolume>;
export type ClaimRef = { namespace: string; name: string; uid: string };

export type VolumeRequest = {
  /** The PersistentVolume's or snapshot's name, in lower case. */
  name: string;
  node: string;
  deviceClass: string;
  optionClass?: string | undefined;
  sizeBytes: number;
  source?: { volume: LogicalVolume; readOnly: boolean } | undefined;
  mode?: "Filesystem" | "Block" | undefined;
  /** The claim that this is for. The volume stays provisional until `settle`; without a claim it never is. */
  provisionalFor?: ClaimRef | undefined;
};

/** What a PersistentVolume knows of its volume, which is enough to make a lost LogicalVolume again. */
export type KnownVolume = {
  id: string;
  name: string;
  node: string;
  deviceClass?: string | undefined;
  sizeBytes: number;
  isSnapshot?: boolean;
};

/**
 * `client` may be one that refuses writes after the Lease is lost. Aborting a call does not undo its request to the
 * node.
 */
export type Call = { signal: AbortSignal; client?: KubeClient };

export type VolumesOptions = { client: KubeClient; names: LocalNames; log: Logger; nodeCleanup: boolean };

/**
 * The claim of a provisional volume: one that has never had a PersistentVolume, and so holds no data. A restored object
 * is never provisional.
 */
export function provisionalClaimOf(volume: StoredVolume): ClaimRef | undefined {
  const [namespace, name, uid] = volume.metadata.annotations?.[VOLUME_ANNOTATION.provisionalFor]?.split("/") ?? [];
  const isOriginal = (volumeIdOf(volume) ?? volume.metadata.uid) === volume.metadata.uid;
  return namespace && name && uid && isOriginal ? { namespace, name, uid } : undefined;
}

export class Volumes {
  /** Indexed by node. */
  readonly objects: Informer<LogicalVolume>;
  /** Cut down to their labels, finalizers, storage report, taints, `spec.unschedulable` and readiness. */
  readonly nodes: Informer<Node>;
  readonly capacity: NodeCapacity;
  readonly options: VolumesOptions;
  readonly #namesById = new Map<string, string>();
  readonly #waiters = new Map<string, Set<() => void>>();

  constructor(options: VolumesOptions) {
    const { client, names, log } = options;
    this.options = options;
    this.objects = new Informer(client, logicalVolumes(names), { log, index: ({ spec }) => spec.nodeName });
    this.nodes = new Informer(client, kinds.Node, { log, trim: (node) => trimNode(node, names) });
    this.capacity = new NodeCapacity(this.nodes, this.objects, options);
    this.objects.onChange((current, previous) => {
      const name = (current ?? previous)?.metadata.name ?? "";
      const [oldId, id] = [previous && volumeIdOf(previous), current && volumeIdOf(current)];
      if (oldId && this.#namesById.get(oldId) === name) this.#namesById.delete(oldId);
      if (id) this.#namesById.set(id, name);
      for (const wake of this.#waiters.get(name) ?? []) wake();
    });
    this.nodes.onChange((current, previous) => {
      if (current || !previous) return;
      for (const { metadata } of this.objects.indexed(previous.metadata.name)) {
        for (const wake of this.#waiters.get(metadata.name) ?? []) wake();
      }
    });
  }

  /** Runs on every replica. Wait for `synced` before any other call. */
  async run(signal: AbortSignal): Promise<void> {
    await Promise.all([this.objects.run(signal), this.nodes.run(signal), this.capacity.pods.run(signal)]);
  }

  get synced(): Promise<unknown> {
    return Promise.all([this.objects.synced, this.nodes.synced, this.capacity.pods.synced]);
  }

  /** By CSI handle. It asks the server before it says no, since another replica may just have made the volume. */
  async find(id: string, { signal }: Call): Promise<StoredVolume | undefined> {
    const cached = this.objects.get(this.#namesById.get(id) ?? "");
    if (cached || !isVolumeId(id)) return cached;
    for await (const { items } of this.options.client.pages(this.objects.resource, {}, { signal })) {
      const found = items.find((volume) => volumeIdOf(volume) === id);
      if (found) return this.#noted(found);
    }
    return undefined;
  }

  /** The LogicalVolume of a PersistentVolume. One that has been deleted or was not restored is made again. */
  async recover(
    { id, name, node, deviceClass, sizeBytes, isSnapshot }: KnownVolume,
    call: Call,
  ): Promise<StoredVolume> {
    const found = await this.find(id, call);
    if (found) return found;
    if (!isVolumeId(id))
      throw new StorageError(Status.notFound, `the volume handle "${id}" is not one of this driver's`);
    const free = this.objects.get(name) ? id : name;
    const spec = { name: free, nodeName: node, size: quantityOf(sizeBytes), ...(deviceClass && { deviceClass }) };
    return this.#add({ ...spec, ...(isSnapshot && { accessType: "ro" }) }, { [VOLUME_ANNOTATION.id]: id }, call);
  }

  /** As `find`, but a snapshot that has lost its LogicalVolume gets a new one. Throws if it cannot tell. */
  async findSnapshot(id: string, call: Call): Promise<StoredVolume | undefined> {
    const found = await this.find(id, call);
    if (found || !isVolumeId(id)) return found;
    const { topology } = this.options.names;
    const nodes = this.nodes.list().map(({ metadata: { name, labels } }) => {
      return { name, report: this.capacity.report(name), hasDriver: labels?.[topology] !== undefined };
    });
    for (const { name: node, report } of nodes) {
      const sizeBytes = report?.orphanedSnapshots?.[id];
      if (sizeBytes === undefined) continue;
      const deviceClass = report?.orphans?.find((orphan) => orphan.id === id)?.deviceClass;
      const made = await this.recover({ id, name: id, node, deviceClass, sizeBytes, isSnapshot: true }, call);
      // A copy needs to know the device class.
      return deviceClass ? made : this.#until(made, call, ({ status }) => status !== undefined);
    }
    const unsure = nodes.find(({ report, hasDriver }) =>
      report ? report.problem || Object.keys(report.orphanedSnapshots ?? {}).length >= MAX_LISTED_SNAPSHOTS : hasDriver,
    );
    if (!unsure) return undefined;
    throw new StorageError(
      Status.unavailable,
      `snapshot ${id} has no LogicalVolume, and may be on node ${unsure.name}, which has not listed all its snapshots; ` +
        `check zea local-node there, or remove the Node's label ${topology} if it no longer has local storage`,
    );
  }

  /**
   * Resolves once the volume exists. If it was asked for before, it may be on another node than the request's. After
   * `resourceExhausted` nothing of it remains, and another node may be tried.
   */
  async create(request: VolumeRequest, call: Call): Promise<StoredVolume> {
    const asked = this.objects.get(request.name) ?? (await this.#ask(request, call));
    if (bytesOf(asked.spec.size) !== request.sizeBytes || (asked.spec.source ?? "") !== sourceName(request)) {
      throw new StorageError(Status.alreadyExists, `volume ${request.name} exists with another size or source`);
    }
    const answered = await this.#until(asked, call, (volume) => {
      const { volumeID, code } = volume.status ?? {};
      // An erase can take hours, in which this worker is free for other claims.
      return isReclaimed(volume) || Boolean(volumeID || code || (request.provisionalFor && this.#progressOf(volume)));
    });
    if (!answered || isReclaimed(answered) || answered.metadata.deletionTimestamp) {
      throw new StorageError(Status.aborted, `an earlier volume named ${request.name} is still being removed`);
    }
    if (answered.status?.volumeID) return request.provisionalFor ? answered : this.settle(answered, call);

    if (!answered.status?.code) throw new StillErasing(answered.status?.message ?? "");

    // A volume that has an id was restored from a backup. It has data, so keep it until its disk is back.
    if (!volumeIdOf(answered)) await this.reclaim(answered, call, "ifUnchanged");
    throw new StorageError(answered.status?.code ?? Status.internal, answered.status?.message ?? "");
  }

  /** Ends a volume's provisional state, and records its id where a backup keeps it. */
  async settle(volume: StoredVolume, call: Call, moreAnnotations?: Record<string, string>): Promise<StoredVolume> {
    const { annotations = {}, uid } = volume.metadata;
    const id = volumeIdOf(volume);
    if (annotations[VOLUME_ANNOTATION.id] === id && !annotations[VOLUME_ANNOTATION.provisionalFor]) return volume;
    const changes = { ...moreAnnotations, [VOLUME_ANNOTATION.id]: id, [VOLUME_ANNOTATION.provisionalFor]: null };
    return this.#patch(volume, { metadata: { uid, annotations: changes } }, call);
  }

  /** Returns the actual size. A smaller request replaces an earlier one that failed. */
  async grow(volume: StoredVolume, sizeBytes: number, call: Call): Promise<number> {
    const [held, wanted] = [currentBytesOf(volume), bytesOf(volume.spec.size)];
    if (sizeBytes <= held && wanted <= held) return held;
    const size = Math.max(sizeBytes, held);
    const more = size - (volume.status?.code ? held : Math.max(held, wanted));
    const refusal =
      more > 0 && size !== wanted && this.capacity.refusal(volume.spec.nodeName, deviceClassOf(volume), more);
    if (refusal) throw new StorageError(Status.resourceExhausted, refusal);

    const patch = { metadata: { uid: volume.metadata.uid }, spec: { size: quantityOf(size) } };
    const asked = size === wanted ? volume : await this.#patch(volume, patch, call);
    const isDone = ({ status }: LogicalVolume): boolean => bytesOf(status?.currentSize) >= size;
    const answered = await this.#until(asked, call, (now) => isDone(now) || Boolean(failureOf("grow", now)));
    if (!answered)
      throw new StorageError(Status.aborted, `LogicalVolume ${volume.metadata.name} was deleted meanwhile`);
    if (isDone(answered)) return currentBytesOf(answered);
    throw failureOf("grow", answered);
  }

  /**
   * Destroys the data, and resolves once the node has done so. With `ifUnchanged`, it fails if the object has changed
   * since the caller read it. Use that when deleting a volume because it is provisional.
   */
  async reclaim(volume: StoredVolume, call: Call, condition?: "ifUnchanged"): Promise<void> {
    const marked = await this.consentToRemoval(volume, call, condition);
    const { nodeName } = marked.spec;
    const left = await this.#until(marked, call, (now) => {
      return !isReclaimed(now) || !this.nodes.get(nodeName) || !!failureOf("remove", now);
    });
    if (!left) return;
    if (!isReclaimed(left))
      throw new StorageError(Status.aborted, `the removal of ${left.metadata.name} was called off`);
    if (this.nodes.get(nodeName)) throw failureOf("remove", left);
    // A volume that was never created holds no data, so its object can safely be deleted.
    if (this.options.nodeCleanup || !volumeIdOf(left)) return this.forget(left, call);
    throw new StorageError(
      Status.failedPrecondition,
      `node ${nodeName} does not exist, so its volume cannot be removed; if it is gone for good, turn on --node-cleanup`,
    );
  }

  /** As `reclaim`, but it does not wait for the node. */
  async consentToRemoval(volume: StoredVolume, call: Call, condition?: "ifUnchanged"): Promise<StoredVolume> {
    return isReclaimed(volume) ? volume : this.#mark(volume, call, condition);
  }

  /** Cancels `reclaim`. It is too late if the node has begun. */
  async withdraw(volume: StoredVolume, call: Call): Promise<void> {
    const { resourceVersion, deletionTimestamp, finalizers = [] } = volume.metadata;
    const metadata = {
      resourceVersion,
      annotations: { [VOLUME_ANNOTATION.reclaim]: null },
      finalizers: deletionTimestamp ? finalizers : [...new Set([...finalizers, this.options.names.volumeFinalizer])],
    };
    await this.#patch(volume, { metadata }, call);
  }

  /** Deletes the object without waiting for its node. The data stays. */
  async forget(volume: StoredVolume, { signal, client = this.options.client }: Call): Promise<void> {
    const { name, uid } = volume.metadata;
    await dropFinalizer(client, volume, this.options.names.volumeFinalizer);
    await client.delete(this.objects.resource, { name }, { uid, signal });
  }

  async #ask(request: VolumeRequest, call: Call): Promise<StoredVolume> {
    const { name, node, deviceClass, optionClass, sizeBytes, source, mode, provisionalFor: claim } = request;
    // The cache may be a moment behind a node that has just come up.
    if (!this.capacity.report(node)) {
      const live = await this.options.client.get(kinds.Node, { name: node }, { signal: call.signal });
      if (live) this.nodes.note(live);
    }
    const refusal = this.capacity.refusal(node, source ? deviceClassOf(source.volume) : deviceClass, sizeBytes);
    if (refusal) {
      // The space may be taken by this very volume, asked for by a replica whose write the cache has not seen.
      const existing = await this.options.client.get(this.objects.resource, { name }, { signal: call.signal });
      if (existing) return this.#noted(existing);
      throw new StorageError(Status.resourceExhausted, refusal);
    }
    const spec = {
      name,
      nodeName: node,
      size: quantityOf(sizeBytes),
      ...(deviceClass && { deviceClass }),
      ...(optionClass && { lvcreateOptionClass: optionClass }),
      ...(source && { source: sourceName(request), accessType: source.readOnly ? "ro" : "rw" }),
    };
    const marks = claim && { [VOLUME_ANNOTATION.provisionalFor]: `${claim.namespace}/${claim.name}/${claim.uid}` };
    return this.#add(spec, { ...marks, ...(mode && { [VOLUME_ANNOTATION.mode]: mode }) }, call);
  }

  async #add(spec: LogicalVolume["spec"], annotations: Record<string, string>, call: Call): Promise<StoredVolume> {
    const { signal, client = this.options.client } = call;
    const { apiVersion, kind } = this.objects.resource;
    const metadata = {
      name: spec.name,
      labels: VOLUME_LABELS,
      annotations,
      finalizers: [this.options.names.volumeFinalizer],
    };
    try {
      return this.#noted(await client.create<LogicalVolume>({ apiVersion, kind, metadata, spec }, { signal }));
    } catch (error) {
      const existing = hasStatus(error, 409) && (await client.get(this.objects.resource, spec, { signal }));
      const id = annotations[VOLUME_ANNOTATION.id];
      if (!existing || (id && volumeIdOf(existing) !== id)) throw error;
      return this.#noted(existing);
    }
  }

  /** Sets the reclaim annotation. The same write removes the finalizer, which saves the node a request. */
  async #mark(volume: StoredVolume, call: Call, condition: "ifUnchanged" | undefined): Promise<StoredVolume> {
    const { name, uid, resourceVersion, finalizers = [] } = volume.metadata;
    const others = finalizers.filter((finalizer) => finalizer !== this.options.names.volumeFinalizer);
    const metadata = {
      resourceVersion,
      annotations: {
        [VOLUME_ANNOTATION.reclaim]: uid,
        [VOLUME_ANNOTATION.reclaimOnce]: null,
        [this.options.names.pendingDeletion]: null,
      },
      // An object that is being deleted keeps its finalizer, or it would be gone before the node saw the annotation.
      finalizers: volume.metadata.deletionTimestamp ? finalizers : others,
    };
    try {
      return await this.#patch(volume, { metadata }, call);
    } catch (error) {
      if (!hasStatus(error, 404, 409)) throw error;
      const now = await unlessAbsent(this.options.client.get(this.objects.resource, { name }, { signal: call.signal }));
      if (now?.metadata.uid === uid && isReclaimed(now)) return this.#noted(now);
      if (now?.metadata.uid === uid && !condition) return this.#mark(now, call, condition);
      throw new StorageError(Status.aborted, `LogicalVolume ${name} changed meanwhile`);
    }
  }

  async #patch(
    volume: StoredVolume,
    patch: object,
    { signal, client = this.options.client }: Call,
  ): Promise<StoredVolume> {
    return this.#noted(
      await client.patch(this.objects.resource, { name: volume.metadata.name }, "merge", patch, { signal }),
    );
  }

  #noted(volume: StoredVolume): StoredVolume {
    this.objects.note(volume);
    return volume;
  }

  /** The progress of a running erase. Undefined if the node is away, since its last figure is then stale. */
  #progressOf({ spec, status }: LogicalVolume): string | undefined {
    const report = this.capacity.report(spec.nodeName);
    return report && !report.problem && saysErasing(status?.message) ? status.message : undefined;
  }

  /** The object once it passes the test, or undefined once it is gone. */
  #until(
    volume: StoredVolume,
    { signal }: Call,
    test: (now: StoredVolume) => boolean,
  ): Promise<StoredVolume | undefined> {
    const { name, uid } = volume.metadata;
    const waiters = this.#waiters.get(name) ?? new Set();
    this.#waiters.set(name, waiters);
    return new Promise((resolve, reject) => {
      const look = (): void => {
        const now = this.objects.get(name);
        const isGone = now?.metadata.uid !== uid;
        const isAnswered = isGone || test(now);
        if (!isAnswered && !signal.aborted) return;
        signal.removeEventListener("abort", look);
        waiters.delete(look);
        if (waiters.size === 0) this.#waiters.delete(name);
        const silence = `node ${volume.spec.nodeName} has not answered; check that zea local-node is ready on it`;
        if (isAnswered) resolve(isGone ? undefined : now);
        else reject(new StorageError(Status.deadlineExceeded, this.#progressOf(now) ?? silence));
      };
      waiters.add(look);
      signal.addEventListener("abort", look);
      look();
    });
  }
}

function sourceName({ source }: VolumeRequest): string {
  return source?.volume.metadata.name ?? "";
}

function trimNode({ apiVersion, kind, metadata, spec, status }: Stored<Node>, names: LocalNames): Stored<Node> {
  const { name, uid, resourceVersion, labels, finalizers, deletionTimestamp } = metadata;
  const report = metadata.annotations?.[names.report];
  const annotations = report === undefined ? {} : { [names.report]: report };
  return {
    apiVersion,
    kind,
    metadata: { name, uid, resourceVersion, labels, finalizers, deletionTimestamp, annotations },
    spec: { taints: spec?.taints, unschedulable: spec?.unschedulable },
    status: {
      conditions: status?.conditions?.flatMap(({ type, status }) => (type === "Ready" ? { type, status } : [])),
    },
  };
}
