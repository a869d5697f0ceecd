/** Begins, follows and cleans up the work of movers. Every step is found again from the cluster. */
import { isLocalDriver } from "../../api/local-names.ts";
import { SNAPSHOT_CONTENTS, SNAPSHOTS } from "../../cluster/kinds.ts";
import { provisionedFor } from "../../decide/volumes/local.ts";
import { hasStatus } from "../../kube/errors.ts";
import type { Informer } from "../../kube/informer.ts";
import { type Named, timestamp } from "../../kube/model/object.ts";
import type { ConfigMap, PersistentVolume, PersistentVolumeClaim, Pod } from "../../kube/model/types.generated.ts";
import { kinds, type Resource, type Stored } from "../../kube/resources.ts";
import { type Diagnosis, diagnosis } from "../../reasons/catalogue.ts";
import { InTurn } from "../../runtime/in-turn.ts";
import type { Context } from "../context.ts";
import type { Progress, Verdict } from "../mover/job.ts";
import { isDiagnosis, keysOf } from "./access.ts";
import { claimFor, podFor, ROLES, type Role, secretFor, snapshotAlias } from "./objects.ts";
import { hasEnded, progressOf, verdictOf, whyKilled, whyPending } from "./pods.ts";
import { mayBegin } from "./turns.ts";
import {
  configMapOf,
  MOVER_SELECTOR,
  type Owner,
  ownerKey,
  recordIn,
  WORK_LABEL,
  type Work,
  type WorkRecord,
  workName,
} from "./work.ts";

export type Outcome =
  | { is: "waiting"; why: Diagnosis }
  | { is: "running"; progress: Progress | undefined }
  | { is: "done"; verdict: Verdict; pod: string }
  | { is: "failed"; why: Diagnosis };

type Claim = Stored<PersistentVolumeClaim>;

const MAX_KILLS = 5;
const START_PATIENCE_MS = 2 * 60 * 60_000;
/** A pod on a node that is gone would never end. */
const STOP_PATIENCE_MS = 5 * 60_000;
/** The pod that only has the scheduler choose a node for a clone. */
const PLACER = "place";
/** These say that a node is in trouble or being emptied, not what it is for. */
const PASSING_TAINT = /^(node\.(cloudprovider\.)?kubernetes\.io|drbd\.linbit\.com|karpenter\.sh)\/|ClusterAutoscaler$/;

const CORDON = "node.kubernetes.io/unschedulable";

const workOf = ({ metadata }: Named): string | undefined => metadata.labels?.[WORK_LABEL];
const starting = (detail: string): Outcome => ({ is: "waiting", why: diagnosis("MoverStarting", { detail }) });

export class Movers {
  readonly #context: Context;
  readonly #records: Informer<ConfigMap>;
  readonly #pods: Informer<Pod>;
  readonly #admission = new InTurn();

  constructor(context: Context) {
    this.#context = context;
    const scope = { namespace: context.namespace, labelSelector: MOVER_SELECTOR };
    const index = (map: ConfigMap): string | undefined => {
      const record = recordIn(map);
      return record && ownerKey(record.owner);
    };
    this.#records = context.follow(kinds.ConfigMap, { ...scope, index });
    this.#pods = context.follow(kinds.Pod, { ...scope, index: workOf });
  }

  async synced(): Promise<void> {
    await Promise.all([this.#records.synced, this.#pods.synced]);
  }

  all(): WorkRecord[] {
    return this.#records.list().flatMap((map) => recordIn(map) ?? []);
  }

  /** Also that of an earlier object of the same name. */
  of(owner: Omit<Owner, "uid">): WorkRecord[] {
    return this.#records.indexed(ownerKey(owner)).flatMap((map) => recordIn(map) ?? []);
  }

  /** `onChange` gets the owner of work that has moved on. `onFree` is called when other work may get its turn. */
  watch(onChange: (owner: Owner) => void, onFree: () => void): void {
    const tell = (map: ConfigMap | undefined): void => {
      const record = map && recordIn(map);
      if (record) onChange(record.owner);
    };
    const onPart = (current?: Named, previous?: Named): void => {
      const part = current ?? previous;
      if (part?.metadata.namespace === this.#context.namespace) tell(this.#records.get(workOf(part) ?? ""));
    };
    this.#records.onChange((current, previous) => {
      tell(current ?? previous);
      if (!current) onFree();
    });
    for (const cache of [this.#pods, this.#context.claims, this.#context.snapshots]) cache.onChange(onPart);
  }

  /** Undefined if it is not yet this work's turn. */
  begin(work: Work): Promise<WorkRecord | undefined> {
    const { client, namespace, clock, signal } = this.#context;
    return this.#admission.run(["all"], async () => {
      if (!mayBegin(work, this.all())) return undefined;
      const record = { ...work, name: workName(work.owner), beganAt: timestamp(clock.date()), ended: false };
      this.#records.note(await client.create(configMapOf(record, namespace), { signal }));
      return record;
    });
  }

  claimOf({ name }: WorkRecord, role: Role): Claim | undefined {
    return this.#context.claims.get(`${name}-${role}`, this.#context.namespace);
  }

  volumeOf(work: WorkRecord, role: Role): Stored<PersistentVolume> | undefined {
    return this.#context.pvs.get(this.claimOf(work, role)?.spec?.volumeName ?? "");
  }

  /** Takes the next steps. */
  async advance(work: WorkRecord): Promise<Outcome> {
    const pods = this.#pods.indexed(work.name);
    for (const pod of pods.filter(hasEnded)) {
      const verdict = verdictOf(pod);
      if (verdict?.failure) return { is: "failed", why: verdict.failure };
      if (verdict) return { is: "done", verdict, pod: pod.metadata.name };
    }
    const killed = pods.filter((pod) => hasEnded(pod) && !pod.metadata.deletionTimestamp);
    const last = killed.at(-1);
    if (last && killed.length >= MAX_KILLS)
      return { is: "failed", why: diagnosis("MoverFailed", { detail: `${whyKilled(last)}.` }) };
    const live = pods.find((pod) => !hasEnded(pod));
    if (live?.status?.phase === "Running" && !live.metadata.deletionTimestamp)
      return { is: "running", progress: await progressOf(this.#context, live) };

    const outcome = await this.#start(work, live, pods).catch((error: unknown) => {
      // Such as a quota, or an admission policy.
      if (hasStatus(error, 400, 403, 404, 422)) return starting(`${error.message}.`);
      throw error;
    });
    const since = Date.parse(live?.metadata.creationTimestamp ?? last?.metadata.creationTimestamp ?? work.beganAt);
    const isLate =
      !live?.metadata.deletionTimestamp && this.#context.clock.date().getTime() - since > START_PATIENCE_MS;
    // Between a pod that was evicted and the next there is none, however long the work has run.
    const current = this.#pods.indexed(work.name).find((pod) => !hasEnded(pod));
    return isLate && outcome.is === "waiting" && current?.metadata.uid === live?.metadata.uid
      ? { is: "failed", why: outcome.why }
      : outcome;
  }

  async #start(work: WorkRecord, live: Stored<Pod> | undefined, pods: Stored<Pod>[]): Promise<Outcome> {
    const context = this.#context;
    const { namespace, snapshots, image, pullSecrets } = context;
    if (!image) return starting("the controller was not told Zea's image, with --image.");
    const sourceVolume = this.volumeOf(work, "source");
    if (work.source && !sourceVolume) {
      if (!snapshots.get(work.name, namespace))
        for (const one of snapshotAlias(work, namespace)) await this.#create(one);
      const { readyToUse, error } = snapshots.get(work.name, namespace)?.status ?? {};
      // A provisioner that meets an unready snapshot backs off.
      if (!readyToUse) return starting(error?.message ?? "the snapshot is being opened.");
    }

    // A clone can be made only where its snapshot is, so a second volume is placed after it.
    const isPlacing = Boolean(work.source && work.destination && !sourceVolume);
    const roles = ROLES.filter((role) => work[role] && !(isPlacing && role === "destination"));
    for (const role of roles) {
      const volume = work[role];
      if (!volume || this.claimOf(work, role)) continue;
      const bindsAtOnce = context.storageClasses.get(volume.className)?.volumeBindingMode !== "WaitForFirstConsumer";
      const node = role === "destination" && bindsAtOnce ? work.node : undefined;
      await this.#create(claimFor(work.name, role, volume, namespace, node), context.claims);
    }
    const unbound = roles.filter((role) => !this.volumeOf(work, role));
    const foreign = roles.find((role) => !unbound.includes(role) && !this.#isOwn(work, role));
    if (foreign) {
      const detail = `Kubernetes offered the existing volume ${this.volumeOf(work, foreign)?.metadata.name} in place of a new one. It is untouched, and is now Released and retained.`;
      return { is: "failed", why: diagnosis("MoverFailed", { detail }) };
    }

    if (live && (live.metadata.deletionTimestamp || (!isPlacing && live.metadata.name.endsWith(PLACER)))) {
      await this.#stop(live);
      return starting("an earlier pod is ending.");
    }
    // The Secret is the pod's permission to start, so it comes only when every volume is known to be new.
    if (unbound.length === 0 && !isPlacing) {
      const obstacle = await this.#giveKeys(work);
      if (obstacle) return { is: "waiting", why: obstacle };
    }
    if (!live) {
      const numbers = pods.map(({ metadata }) => Number(metadata.name.slice(work.name.length + 1)) || 0);
      const suffix = isPlacing ? PLACER : String(Math.max(0, ...numbers) + 1);
      const recordUid = this.#records.get(work.name)?.metadata.uid ?? "";
      const options = { suffix, roles, tolerated: this.#tolerated(work), recordUid };
      await this.#create(podFor(work, { namespace, image, pullSecrets }, options), this.#pods);
    }
    return starting(
      await whyPending(
        context,
        live,
        unbound.flatMap((role) => this.claimOf(work, role) ?? []),
      ),
    );
  }

  async #giveKeys(work: WorkRecord): Promise<Diagnosis | undefined> {
    const { client, namespace, signal } = this.#context;
    if (await client.get(kinds.Secret, { name: work.name, namespace }, { signal })) return undefined;
    const keys = work.access ? await keysOf(this.#context, work.owner.namespace, work.access) : { data: {} };
    if (isDiagnosis(keys)) return keys;
    await this.#create(secretFor(work, keys.data, namespace));
    return undefined;
  }

  /** A clone may have to be on any storage node. A volume that a team keeps goes to a tainted node only on request. */
  #tolerated({ source, node, task }: WorkRecord): string[] {
    const isThrownAway = source || (task.do === "restore" && task.verify);
    const nodes = this.#context.nodes.list().filter(({ metadata }) => (node ? metadata.name === node : isThrownAway));
    const keys = nodes.flatMap(({ spec }) => spec?.taints ?? []).map(({ key }) => key);
    // A local snapshot can be read nowhere else, and a node is cordoned long before it is retired.
    const cordon = isLocalDriver(source?.driver) ? [CORDON] : [];
    return [...new Set(keys)].filter((key) => !PASSING_TAINT.test(key)).concat(cordon);
  }

  /** False for a volume that the claim found and bound, and for one that has been handed over. */
  #isOwn(work: WorkRecord, role: Role): boolean {
    const [claim, volume] = [this.claimOf(work, role), this.volumeOf(work, role)];
    return Boolean(claim && volume && provisionedFor(volume)?.uid === claim.metadata.uid);
  }

  /** Takes the next steps of cleaning up. Its owner is told when there are more to take. */
  async end(work: WorkRecord): Promise<void> {
    const { client, namespace, signal, pvs, claims, snapshots } = this.#context;
    const { name } = work;
    if (!work.ended) {
      const { data } = configMapOf({ ...work, ended: true }, namespace);
      this.#records.note(await client.patch(kinds.ConfigMap, { name, namespace }, "merge", { data }, { signal }));
    }
    const pods = this.#pods.indexed(name);
    for (const pod of pods) await this.#stop(pod);
    await this.#delete(kinds.Secret, name);
    if (pods.length > 0) return;

    for (const role of ROLES) {
      const [claim, volume] = [this.claimOf(work, role), this.volumeOf(work, role)];
      if (!claim || claim.metadata.deletionTimestamp) continue;
      if (claim.spec?.volumeName && !volume && claim.status?.phase !== "Lost") return;
      const policy = this.#isOwn(work, role) ? "Delete" : "Retain";
      if (volume?.spec?.claimRef?.uid === claim.metadata.uid && volume.spec.persistentVolumeReclaimPolicy !== policy) {
        await setPolicy(this.#context, volume, policy);
        // A driver needs a moment to see that the volume is now its to delete.
        return;
      }
      await this.#delete(claims.resource, claim.metadata.name);
    }
    if (ROLES.some((role) => this.claimOf(work, role))) return;
    // Some drivers cannot delete a snapshot that has a clone, and the next work of this owner reuses the names.
    if (pvs.list().some((volume) => isScratchOf(volume, namespace) === name && volume.status?.phase === "Bound"))
      return;
    if (work.source) {
      await this.#delete(SNAPSHOTS, name);
      if (snapshots.get(name, namespace)) return;
      await this.#delete(SNAPSHOT_CONTENTS, name);
    }
    await this.#delete(kinds.ConfigMap, name);
  }

  async #stop({ metadata: { name, namespace, uid, deletionTimestamp } }: Stored<Pod>): Promise<void> {
    const { client, clock, signal } = this.#context;
    const isStuck = clock.date().getTime() - Date.parse(deletionTimestamp ?? "") > STOP_PATIENCE_MS;
    if (deletionTimestamp && !isStuck) return;
    await client.delete(kinds.Pod, { name, namespace }, { uid, signal, ...(isStuck && { gracePeriodSeconds: 0 }) });
  }

  async #create<T>(object: Named, cache?: Informer<T>): Promise<void> {
    const { client, signal } = this.#context;
    try {
      const made = await client.create(object, { signal });
      cache?.note(made as Stored<T>);
    } catch (error) {
      if (!hasStatus(error, 409)) throw error;
    }
  }

  #delete(resource: Resource<unknown>, name: string): Promise<boolean> {
    const { client, namespace, signal } = this.#context;
    return client.delete(resource, { name, namespace }, { signal });
  }
}

/** The work that a volume was made for, as long as it has not been handed over. */
export function isScratchOf(volume: Stored<PersistentVolume>, namespace: string): string | undefined {
  const ref = provisionedFor(volume);
  if (ref?.namespace !== namespace) return undefined;
  return /^(zea-mover-[-0-9a-f]{36})-(source|destination)$/.exec(ref.name ?? "")?.[1];
}

/** Fails with 409 if the volume has changed, and so perhaps its owner. */
export async function setPolicy(
  { client, pvs, signal }: Context,
  volume: Stored<PersistentVolume>,
  policy: string,
): Promise<void> {
  const { name, resourceVersion } = volume.metadata;
  const patch = { metadata: { resourceVersion }, spec: { persistentVolumeReclaimPolicy: policy } };
  pvs.note(await client.patch(kinds.PersistentVolume, { name }, "merge", patch, { signal }));
}
