/** The steps of one class's trial. Each step builds on the one before, and returns what it has verified. */

import { bytesOf } from "../../../api/logical-volume.ts";
import type { Source } from "../../../cluster/connection.ts";
import { SNAPSHOTS, type VolumeSnapshot } from "../../../cluster/kinds.ts";
import { retryView } from "../../../cluster/linstor/replicas.ts";
import { bindingOf } from "../../../decide/failover/objects.ts";
import type { Named } from "../../../kube/model/object.ts";
import { kinds, type Resource, type Stored } from "../../../kube/resources.ts";
import type { LinstorResource } from "../../../linstor/model/objects.ts";
import { messageOf } from "../../../runtime/errors.ts";
import type { Claim, Node, PersistentVolume, Pod, StorageClass } from "../../why/facts.ts";
import { reaching } from "../../why/scheduling.ts";
import { sizeText } from "../../words.ts";
import { endOf } from "../pods.ts";
import { bindable, emptyGroup, groupAtRisk, onThickLvm, otherNodes, type Skip } from "./choose.ts";
import { claimFor, type Image, type Owner, podFor, snapshotFor } from "./objects.ts";
import { isBoundElsewhere, send, setDeletePolicy } from "./removal.ts";
import { type Job, type Reading, readingOf, WRITTEN_MIB } from "./script.ts";
import { Failure, poll } from "./wait.ts";

const MiB = 2 ** 20;
/** XFS takes no less than 300 MiB. */
export const FIRST_BYTES = 320 * MiB;
export const ADDED_BYTES = 128 * MiB;
const NOT_RUN = "Its pod did not run: ";

export type TrialSpec = {
  owner: Owner;
  storageClass: StorageClass;
  nodes: Node[];
  image: Image | undefined;
  snapshotClass: string | Skip;
  timeoutMs: number;
};
type Outcome = Promise<string | Skip>;

function required<T>(value: T | undefined): T {
  if (value === undefined) throw new Error("a step ran before the one that it needs");
  return value;
}

export class Steps {
  /** Every object that was created, for the clean-up. */
  readonly made: Named[] = [];
  /** What the current step waits for, and the object to diagnose if it times out. */
  waiting: { what: string; object: Named; error?: string | undefined } | undefined;
  /** Ends the present step. */
  signal = AbortSignal.abort();

  readonly #source: Source;
  readonly #options: TrialSpec;
  #first: { claim: Claim; volume: PersistentVolume; pod: Pod } | undefined;
  #last: (Reading & { node: string }) | undefined;
  #snapshot: VolumeSnapshot | undefined;

  constructor(source: Source, options: TrialSpec) {
    this.#source = source;
    this.#options = options;
  }

  async create(): Outcome {
    const { nodes, storageClass } = this.#options;
    if (nodes.length === 0) {
      throw new Failure(`No node to try it on is ready, schedulable and running ${storageClass.provisioner}.`);
    }
    const made = (await this.#spareGroup()) ?? (await this.#provide("write", { write: true }, FIRST_BYTES));
    if ("skip" in made) return made;
    this.#first = made;
    return `made a volume of ${sizeText(bytesOf(made.volume.spec?.capacity?.storage))}`;
  }

  async write(): Outcome {
    return `wrote ${WRITTEN_MIB}Mi on ${await this.#finish(required(this.#first).pod)}`;
  }

  async read(): Outcome {
    return `read it back on ${await this.#finish(await this.#start("read", {}, this.#lastNode()))}`;
  }

  async "read-elsewhere"(): Outcome {
    const { volume } = required(this.#first);
    const others = otherNodes(volume, required(this.#last).node, this.#options.nodes, await this.#readReplicas());
    if ("skip" in others) return others;
    return `read it back on ${await this.#finish(await this.#start("elsewhere", {}, others))}`;
  }

  /** Expands the volume under a running pod. File system overhead takes some, so half of the added size must appear. */
  async grow(): Outcome {
    if (!this.#options.storageClass.allowVolumeExpansion) return { skip: "the class lacks allowVolumeExpansion" };
    const { client } = this.#source;
    const { signal } = this;
    const { claim, volume } = required(this.#first);
    const before = required(this.#last).fileSystemBytes;
    const awaitBytes = before + ADDED_BYTES / 2;
    const pod = await this.#start("grow", { awaitBytes }, this.#lastNode());
    const started = await this.#until("its pod to start", kinds.Pod, pod, (now) =>
      endOf(now, NOT_RUN) ? "ended" : now.status?.phase === "Running" && "running",
    );
    // A pod that has failed says why.
    if (started === "ended") await this.#finish(pod);

    const bytes = bytesOf(volume.spec?.capacity?.storage) + ADDED_BYTES;
    const spec = { resources: { requests: { storage: String(bytes) } } };
    await client.patch(kinds.PersistentVolumeClaim, claim.metadata, "merge", { spec }, { signal });
    let seen = "";
    await this.#until("the claim to grow", kinds.PersistentVolumeClaim, claim, async ({ metadata, status }) => {
      if (bytesOf(status?.capacity?.storage) >= bytes) return true;
      if (seen === metadata.resourceVersion) return false;
      // The kubelet looks at a pod's claims only about once a minute, or when the pod changes.
      const annotations = { "zea.piraeus.io/claim-version": metadata.resourceVersion };
      await client.patch(kinds.Pod, pod.metadata, "merge", { metadata: { annotations } }, { signal });
      seen = metadata.resourceVersion;
      return false;
    });
    await this.#finish(pod, "the file system to grow as its claim has");
    return `the file system grew from ${sizeText(before)} to ${sizeText(required(this.#last).fileSystemBytes)}`;
  }

  async snapshot(): Outcome {
    const { owner, storageClass, snapshotClass, nodes } = this.#options;
    const { claim, volume } = required(this.#first);
    const thick = onThickLvm(storageClass, volume, nodes);
    if (thick) return thick;
    if (typeof snapshotClass !== "string") return snapshotClass;
    const snapshot = await this.#make(snapshotFor(owner, claim, snapshotClass));
    // LINSTOR reveals that a pool has no snapshots only when one is requested.
    const refusal = ({ status }: VolumeSnapshot) =>
      /does not support snapshots/.test(status?.error?.message ?? "") && { skip: "its pool has no snapshots" };
    const ready = await this.#until("the snapshot to be ready", SNAPSHOTS, snapshot, (now) =>
      now.status?.readyToUse ? now : refusal(now),
    );
    if ("skip" in ready) return ready;
    this.#snapshot = ready;
    return `took one of VolumeSnapshotClass ${snapshotClass}`;
  }

  async restore(): Outcome {
    if (!this.#snapshot) return { skip: "there is no snapshot" };
    const { status } = await this.#read(kinds.PersistentVolumeClaim, required(this.#first).claim);
    const bytes = Math.max(bytesOf(status?.capacity?.storage), bytesOf(this.#snapshot.status?.restoreSize));
    const made = await this.#provide("restore", {}, bytes, this.#snapshot);
    return "skip" in made ? made : `read the data from a restored volume on ${await this.#finish(made.pod)}`;
  }

  async #spareGroup(): Promise<Skip | undefined> {
    const name = groupAtRisk(this.#options.storageClass);
    if (!name) return undefined;
    const call = { signal: this.signal };
    try {
      return await this.#source.linstor(
        async (client) =>
          emptyGroup(name, await client.listResourceGroups(call), await client.listResourceDefinitions(call)),
        call.signal,
      );
    } catch (error) {
      call.signal.throwIfAborted();
      return {
        skip: `LINSTOR does not say whether resource group ${name} would outlast the trial: ${messageOf(error)}`,
      };
    }
  }

  /** Creates a claim and its first pod. The pod comes before the volume only under WaitForFirstConsumer. */
  async #provide(role: string, job: Job, bytes: number, from?: VolumeSnapshot) {
    const { client } = this.#source;
    const { signal } = this;
    const { owner, storageClass, nodes } = this.#options;
    const risk = bindable(storageClass, await client.list(kinds.PersistentVolume, {}, { signal }), bytes);
    if (risk) return risk;
    const claim = await this.#make(claimFor(owner, storageClass.metadata.name, bytes, from));
    const waits = storageClass.volumeBindingMode === "WaitForFirstConsumer";
    const early = waits ? await this.#start(role, job, nodes, claim) : undefined;
    const bound = async (now: Claim): Promise<PersistentVolume | undefined> => {
      const name = now.spec?.volumeName;
      if (isBoundElsewhere(now)) throw new Failure(`The claim was bound to ${name}, which was not made for it.`);
      if (!name || now.status?.phase !== "Bound") return undefined;
      const volume = await client.get(kinds.PersistentVolume, { name }, { signal });
      // Do this at once, so that deleting the claim also deletes the volume even if this run is killed.
      for (const request of volume ? setDeletePolicy(volume) : []) await send(client, request, signal);
      return volume;
    };
    const volume = await this.#until("a volume", kinds.PersistentVolumeClaim, claim, bound, early);
    const near = reaching([volume], nodes);
    if (!early && near.length === 0) throw new Failure("The volume cannot be reached from any node to try it on.");
    return { claim, volume, pod: early ?? (await this.#start(role, job, near, claim)) };
  }

  #start(role: string, job: Job, nodes: Node[], claim = required(this.#first).claim): Promise<Pod> {
    const { owner, image, timeoutMs } = this.#options;
    if (!image) throw new Failure("No pod of its driver was found to take an image from; give --probe-image.");
    return this.#make(podFor(owner, { role, job, claim, nodes, image, timeoutMs }));
  }

  /** Waits for the pod to end, checks what it has read, and removes it. Gives its node. */
  async #finish(pod: Pod, what = "its pod to mount the volume and end"): Promise<string> {
    const { exitCode, message, node } = await this.#until(what, kinds.Pod, pod, (now) => {
      const end = endOf(now, NOT_RUN);
      return end && { exitCode: end.exitCode, message: end.message ?? "", node: now.spec?.nodeName ?? "" };
    });
    const reading = exitCode === 0 ? readingOf(message) : undefined;
    if (!reading) throw new Failure(`On ${node} the pod ended with code ${exitCode}: ${message.trim() || "no report"}`);
    if (this.#last && reading.digest !== this.#last.digest) {
      throw new Failure(`The data that was read on ${node} is not what was written.`);
    }
    this.#last = { ...reading, node };
    await this.#source.client.delete(kinds.Pod, pod.metadata, { uid: pod.metadata.uid, signal: this.signal });
    return node;
  }

  #lastNode(): Node[] {
    return this.#options.nodes.filter(({ metadata }) => metadata.name === this.#last?.node);
  }

  /** Replicas only help to choose a node, so the trial goes on without them if LINSTOR cannot be reached. */
  async #readReplicas(): Promise<LinstorResource[]> {
    const { signal } = this;
    const resource = bindingOf(required(this.#first).volume).volume?.resource;
    if (!resource) return [];
    const call = { resources: [resource], signal, timeoutMs: 15_000 };
    return this.#source.linstor((client) => retryView(() => client.viewResources(call)), signal).catch(() => []);
  }

  /** Not abortable once begun: the object could appear after its removal. */
  async #make<T extends Named>(object: T): Promise<T> {
    this.signal.throwIfAborted();
    const stored = await this.#source.client.create(object);
    this.made.push(stored);
    return stored;
  }

  async #read<T>(resource: Resource<T>, { metadata: { name, namespace } }: Named): Promise<Stored<T>> {
    const now = await this.#source.client.get(resource, { name, namespace }, { signal: this.signal });
    if (!now || now.metadata.deletionTimestamp) throw new Failure(`Something deleted ${resource.kind} ${name}.`);
    return now;
  }

  #until<T, R>(
    what: string,
    resource: Resource<T>,
    object: Named,
    check: (now: Stored<T>) => R | undefined | false | Promise<R | undefined | false>,
    askAbout = object,
  ): Promise<R> {
    const waiting = { what, object: askAbout };
    this.waiting = waiting;
    const look = async () => check(await this.#read(resource, object));
    return poll<R>(look, this.signal, (error) => Object.assign(waiting, { error }));
  }
}
