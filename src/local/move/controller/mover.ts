/** Carries out the moves of local volumes. It runs in the volume's own queue, so nothing else acts on it meanwhile. */
import {
  copyNameFor,
  MOVE_FROM,
  MOVE_LABEL,
  MOVE_RECORD,
  MOVE_REPORT,
  MOVE_TO,
  MOVED_TO,
  MOVING,
  type MoveRecord,
  moveRecordOf,
  moveReportOf,
} from "../../../api/local-move.ts";
import { homeOf } from "../../../api/local-names.ts";
import { currentBytesOf, isReclaimed, VOLUME_ANNOTATION, volumeIdOf } from "../../../api/logical-volume.ts";
import { deviceClassOf } from "../../../api/storage-report.ts";
import { decodeRecord, encodeRecord } from "../../../cluster/records.ts";
import { unlessAbsent } from "../../../kube/client.ts";
import { hasStatus } from "../../../kube/errors.ts";
import { conditionOf } from "../../../kube/model/conditions.ts";
import { quantityOf } from "../../../kube/model/quantity.ts";
import type { Next } from "../../../kube/queue.ts";
import { kinds } from "../../../kube/resources.ts";
import { type Diagnosis, diagnosis } from "../../../reasons/catalogue.ts";
import { MOVE_TROUBLES } from "../../../reasons/moves.ts";
import { messageOf } from "../../../runtime/errors.ts";
import type { Context } from "../../controller/context.ts";
import { ANNOTATION } from "../../controller/keys.ts";
import { handleOf, volumeOf } from "../../controller/lookup.ts";
import { type Claim, isDeleting, modeOf, type Pv } from "../../controller/objects.ts";
import { pvActionOf } from "../../controller/pv-action.ts";
import type { StoredVolume } from "../../controller/volumes.ts";
import { VOLUME_LABELS } from "../../protocol.ts";
import { destinationsFor, whyNotMovable } from "./destination.ts";
import { type End, type Facts, nextStep, troubleOf } from "./plan.ts";
import { evictStranded, isStranded, stopPods } from "./pods.ts";
import { replacePersistentVolume, whySwitchWouldFail } from "./switch.ts";
import { hasController, readPods, readUsers, whyPodsCannotRun } from "./users.ts";

type Move = { copy: StoredVolume; record: MoveRecord; source: StoredVolume | undefined };

/** `isHeld` means that the volume may not be reclaimed, grown or provisioned now. */
export type Outcome = { isHeld: boolean; next: Next };

/** Pods and disruption budgets are not watched. */
const LATER: Next = { afterMs: 5_000 };
const SOON: Next = { afterMs: 200 };
const AT_ONCE: Next = { afterMs: 0 };
const NO_NODE_RETRY: Next = { afterMs: 15_000 };

export class Mover {
  readonly #context: Context;
  /** The names of the copies, by the name of their PersistentVolume. */
  readonly #copies = new Map<string, string>();
  readonly #troubledAt = new Map<string, number>();
  /** Moves begin one at a time, so that each one sees where the others go. */
  #starting: Promise<unknown> = Promise.resolve();

  /** `wake` gets the name of a PersistentVolume whose move has news. */
  constructor(context: Context, wake: (name: string) => void, signal: AbortSignal) {
    this.#context = context;
    const { objects } = context.volumes;
    const follow = (now: StoredVolume | undefined, before?: StoredVolume): void => {
      const labelled = [now, before].find((one) => one?.metadata.labels?.[MOVE_LABEL]);
      if (!labelled) return;
      if (before && this.#copies.get(before.spec.name) === before.metadata.name) this.#copies.delete(before.spec.name);
      if (now && moveRecordOf(now) && !isReclaimed(now)) this.#copies.set(now.spec.name, now.metadata.name);
      wake((objects.get(copyNameFor(volumeIdOf(labelled) ?? "")) ?? labelled).spec.name);
      wake(labelled.spec.name);
    };
    objects.onChange(follow, signal);
    for (const volume of objects.list()) follow(volume);
  }

  /** Takes the next step of the volume's move. Undefined if it has none. */
  async carryOn(name: string, signal: AbortSignal): Promise<Outcome | undefined> {
    const { volumes, pvs, names } = this.#context;
    const copy = volumes.objects.get(this.#copies.get(name) ?? "");
    const record = moveRecordOf(copy);
    const pv = pvs.get(name);
    if (!copy || !record) {
      this.#troubledAt.delete(name);
      return undefined;
    }
    const move = { copy, record, source: await this.#sourceOf(copy, record, signal) };
    const next = await this.#advance(move, signal);
    // Reclaiming the new volume would take the record along, and leave the old one behind.
    const hasSwitched = record.phase === "Proving" || record.phase === "Removing";
    return { isHeld: !hasSwitched || !pv || pvActionOf(pv, names.driver) === "reclaim", next };
  }

  /** Begins a move, if the claim asks for one. */
  async begin(pv: Pv, signal: AbortSignal): Promise<Outcome | undefined> {
    const { client, volumes, pvs, storageClasses } = this.#context;
    const claim = this.#claimOf(pv.spec?.claimRef);
    const from = homeOf(pv);
    if (!claim || !from) return undefined;
    if (wishOf(claim).from !== from || isDeleting(claim)) {
      if (conditionOf(claim, MOVING, "True"))
        await this.#say(claim, diagnosis("MoveCancelled", { from }), signal, "False");
      return undefined;
    }
    const { namespace = "", name, uid } = claim.metadata;
    const source = await volumeOf(this.#context, pv, signal);
    const departure = {
      pv,
      source,
      storageClass: storageClasses.get(pv.spec?.storageClassName ?? ""),
      users: await readUsers(client, { namespace, name }, signal),
      twins: pvs
        .indexed(handleOf(pv))
        .flatMap(({ metadata }) => (metadata.name === pv.metadata.name ? [] : metadata.name)),
    };
    const start = async (): Promise<Diagnosis | undefined> => {
      const places = whyNotMovable(volumes, departure) ?? destinationsFor(volumes, [departure], wishOf(claim).to);
      if (!Array.isArray(places)) return places;
      const record: MoveRecord = {
        version: 1,
        phase: "Copying",
        round: 1,
        claim: { namespace, name, uid },
        from,
        sourceId: handleOf(pv),
        sourceClass: deviceClassOf(source),
        sizeBytes: currentBytesOf(source),
      };
      for (const place of places) await this.#createCopy(pv, source, record, place, signal);
      return undefined;
    };
    const started = this.#starting.then(start);
    this.#starting = started.catch(() => {});
    const refusal = await started;
    if (refusal) await this.#say(claim, refusal, signal);
    return { isHeld: this.#copies.has(pv.metadata.name), next: refusal ? NO_NODE_RETRY : LATER };
  }

  async #createCopy(
    pv: Pv,
    source: StoredVolume,
    record: MoveRecord,
    { node, deviceClass }: { node: string; deviceClass: string },
    signal: AbortSignal,
  ): Promise<void> {
    const { client, volumes, names, log } = this.#context;
    const name = copyNameFor(record.sourceId);
    const discarded = volumes.objects.get(name);
    if (discarded) {
      // If its node is away, what it has of the earlier copy shows as an orphan when it returns.
      if (this.#nodeProblem(discarded.spec.nodeName)) await volumes.forget(discarded, { client, signal });
      return;
    }
    const copy = {
      apiVersion: source.apiVersion,
      kind: source.kind,
      metadata: {
        name,
        labels: { ...VOLUME_LABELS, [MOVE_LABEL]: "to" },
        annotations: { [VOLUME_ANNOTATION.mode]: modeOf(pv), [MOVE_RECORD]: JSON.stringify(record) },
        finalizers: [names.volumeFinalizer],
      },
      spec: {
        name: pv.metadata.name,
        nodeName: node,
        size: quantityOf(record.sizeBytes),
        deviceClass: deviceClass || undefined,
        lvcreateOptionClass: source.spec.lvcreateOptionClass,
      },
    };
    volumes.objects.note(await client.create(copy, { signal }));
    log.info({ volume: pv.metadata.name, from: record.from, to: node }, "began a move");
  }

  /** The old volume's object, labelled for both nodes to see. One that was deleted meanwhile is made again. */
  async #sourceOf(copy: StoredVolume, record: MoveRecord, signal: AbortSignal): Promise<StoredVolume | undefined> {
    const { client, volumes } = this.#context;
    const { sourceId: id, from: node, sourceClass: deviceClass, sizeBytes, phase } = record;
    const call = { client, signal };
    if (phase === "Removing" || !volumes.nodes.get(node)) return volumes.find(id, call);
    const source = await volumes.recover({ id, name: copy.spec.name, node, deviceClass, sizeBytes }, call);
    if (source.metadata.labels?.[MOVE_LABEL]) return source;
    return this.#patch(source, { labels: { [MOVE_LABEL]: "from" } }, signal);
  }

  async #advance(move: Move, signal: AbortSignal): Promise<Next> {
    const { client, volumes, log } = this.#context;
    const { copy, record } = move;
    const { from } = record;
    const to = copy.spec.nodeName;
    if (copy.status?.volumeID && !copy.metadata.annotations?.[VOLUME_ANNOTATION.id]) {
      await volumes.settle(copy, { client, signal });
      return AT_ONCE;
    }
    if (record.phase === "Proving" || record.phase === "Removing") await this.#evictStranded(record, signal);
    const step = nextStep(this.#factsOf(move));
    switch (step.act) {
      case "wait":
        await this.#say(this.#claimOf(record.claim), step.why, signal);
        return LATER;
      case "enter":
        log.info({ volume: copy.spec.name, from, to, phase: step.phase }, "a move enters its next phase");
        return this.#write(move, { phase: step.phase, round: step.round ?? record.round, pods: undefined }, signal);
      case "beginStop":
        return this.#beginStop(move, signal);
      case "evict":
        return this.#evict(move, signal);
      case "switch":
        return this.#switch(move, signal);
      case "removeSource":
        return this.#removeSource(move, signal);
      case "discardCopy":
        return this.#discardCopy(move, signal);
      case "keepBoth":
        return this.#end(move, step.why, signal);
    }
  }

  #factsOf({ copy, record, source }: Move): Facts {
    const { volumes, pvs, clock } = this.#context;
    const { name, nodeName: to } = copy.spec;
    const [claim, pv] = [this.#claimOf(record.claim), pvs.get(name)];
    const wish = claim && !isDeleting(claim) ? wishOf(claim) : {};
    const isIntact = pv !== undefined && !isDeleting(pv) && handleOf(pv) === record.sourceId;
    const endAt = (node: string, volume: StoredVolume | undefined): End => ({
      report: moveReportOf(volume, copy),
      problem: this.#nodeProblem(node) ?? (volume?.status?.message || undefined),
    });
    const ends = {
      record,
      to,
      source: { ...endAt(record.from, source), nodeExists: volumes.nodes.get(record.from) !== undefined },
      copy: { ...endAt(to, copy), isMade: volumeIdOf(copy) !== undefined },
    };
    // A last pass that fails again and again looks sound for a moment at each try.
    const hasRecovered = record.phase !== "Stopping" || ends.source.report.caughtUp;
    if (troubleOf(ends)) this.#troubledAt.set(name, this.#troubledAt.get(name) ?? clock.now());
    else if (hasRecovered) this.#troubledAt.delete(name);
    return {
      ...ends,
      isWanted: isIntact && wish.from === record.from && (wish.to ?? to) === to,
      troubledMs: clock.now() - (this.#troubledAt.get(name) ?? clock.now()),
    };
  }

  #nodeProblem(node: string): string | undefined {
    const report = this.#context.volumes.capacity.report(node);
    if (!report) return `node ${node} does not report its local storage`;
    return report.problem && `node ${node}: ${report.problem}`;
  }

  /** The copy may have taken hours, so this asks again whether the pods can follow. */
  async #beginStop(move: Move, signal: AbortSignal): Promise<Next> {
    const { client, volumes } = this.#context;
    const { copy, record } = move;
    const to = copy.spec.nodeName;
    const users = await readUsers(client, record.claim, signal);
    const node = volumes.nodes.get(to);
    const detail = node && whyPodsCannotRun(users, node, (name) => volumes.nodes.get(name));
    const behind = users.otherVolumes.find((pv) => (homeOf(pv) ?? to) !== to && !this.#isReadyFor(to, pv));
    const refusal = !detail && !behind && (await whySwitchWouldFail(this.#context, copy, signal));
    const obstacle =
      (detail && diagnosis("NoNodeForMove", { detail })) ||
      (behind && diagnosis("OtherVolumeStays", { claim: behind.spec?.claimRef?.name ?? "", to })) ||
      (refusal && diagnosis("NotMovable", { detail: `its PersistentVolume cannot be replaced: ${refusal}` }));
    await this.#say(this.#claimOf(record.claim), obstacle || diagnosis("StoppingPods", {}), signal);
    return obstacle ? LATER : this.#write(move, { phase: "Stopping" }, signal);
  }

  #isReadyFor(node: string, pv: Pv): boolean {
    const { objects } = this.#context.volumes;
    const copy = objects.get(copyNameFor(handleOf(pv)));
    const record = moveRecordOf(copy);
    if (!copy || !record || copy.spec.nodeName !== node) return false;
    const source = objects.indexed(record.from).find((volume) => volumeIdOf(volume) === record.sourceId);
    const { act } = nextStep(this.#factsOf({ copy, record, source }));
    return act === "beginStop" || record.phase === "Stopping" || record.phase === "Switching";
  }

  async #evict(move: Move, signal: AbortSignal): Promise<Next> {
    const { client } = this.#context;
    const { record } = move;
    const { pods } = await readPods(client, record.claim, signal);
    const there = pods.filter(({ spec }) => spec?.nodeName === record.from);
    if (!record.pods) return this.#write(move, { pods: there.map(({ metadata }) => metadata.uid) }, signal);
    const listed = there.filter(({ metadata }) => record.pods?.includes(metadata.uid));
    if (listed.length === 0 && record.pods.length > 0 && moveReportOf(move.source, move.copy).inUse)
      return this.#write(move, { pods: [] }, signal);
    const obstacle = await stopPods(client, listed, signal);
    await this.#say(this.#claimOf(record.claim), obstacle ?? diagnosis("StoppingPods", {}), signal);
    return LATER;
  }

  async #switch(move: Move, signal: AbortSignal): Promise<Next> {
    const { client, claims } = this.#context;
    const { copy, record } = move;
    const [{ from }, to] = [record, copy.spec.nodeName];
    const switched = await replacePersistentVolume(this.#context, copy, record, signal).catch(
      async (error: unknown) => {
        const detail = `its PersistentVolume cannot be replaced: ${messageOf(error)}`;
        if (!hasStatus(error, 409))
          await this.#say(this.#claimOf(record.claim), diagnosis("MoveStalled", { from, to, detail }));
        throw error;
      },
    );
    if (switched.is === "unsaved") return this.#write(move, { saved: switched.saved }, signal);
    if (switched.is === "foreign") {
      const detail = "its PersistentVolume was deleted or replaced during the switch";
      return this.#end(move, diagnosis("BothVolumesKept", { from, to, detail }), signal);
    }
    await this.#markMoved(move, signal);
    await this.#say(this.#claimOf(record.claim), diagnosis("SwitchingVolume", { to }), signal);
    if (switched.pv.status?.phase === "Pending") return SOON;
    const { namespace, name, uid } = record.claim;
    const claim = await client.get(kinds.PersistentVolumeClaim, { namespace, name }, { signal });
    if (claim?.metadata.uid === uid) {
      // The write also makes Kubernetes look at a lost claim now, and not at its next round.
      const metadata = { uid, annotations: { [ANNOTATION.selectedNode]: to } };
      if (claim.metadata.annotations?.[ANNOTATION.selectedNode] !== to)
        claims.note(
          await client.patch(kinds.PersistentVolumeClaim, { namespace, name }, "merge", { metadata }, { signal }),
        );
      if (claim.status?.phase !== "Bound") return SOON;
    }
    return this.#write(move, { phase: "Proving", saved: undefined }, signal);
  }

  /** From here on the old volume is out of date, and its record on the disk has to say so. */
  async #markMoved({ copy, source }: Move, signal: AbortSignal): Promise<void> {
    if (!source || source.metadata.annotations?.[MOVED_TO]) return;
    const record = decodeRecord(source.metadata.annotations?.[VOLUME_ANNOTATION.record]);
    const outdated = typeof record === "string" ? undefined : encodeRecord({ ...record, unclaimed: "Moved" });
    const annotations = { [MOVED_TO]: copy.spec.nodeName, [VOLUME_ANNOTATION.record]: outdated };
    await this.#patch(source, { annotations }, signal);
  }

  async #evictStranded({ claim, from }: MoveRecord, signal: AbortSignal): Promise<void> {
    const { client, events } = this.#context;
    const { pods } = await readPods(client, claim, signal);
    for (const pod of pods.filter((one) => isStranded(one, from))) {
      if (hasController(pod)) await evictStranded(client, pod, signal);
      else {
        const message = `the volume of claim ${claim.name} has left node ${from}; delete this pod, and create it again`;
        events.record(pod, { type: "Warning", reason: "VolumeMoved", message });
      }
    }
  }

  async #removeSource(move: Move, signal: AbortSignal): Promise<Next> {
    const { client, volumes } = this.#context;
    const { copy, record, source } = move;
    const [{ from }, to] = [record, copy.spec.nodeName];
    if (!source) return this.#end(move, diagnosis("Moved", { from, to }), signal);
    const user = await this.#userOf(record.sourceId, copy, signal);
    if (user) return this.#end(move, diagnosis("BothVolumesKept", { from, to, detail: user }), signal);
    const isBeingCopied = volumes.objects
      .indexed(from)
      .some(({ spec, status }) => spec.source === source.metadata.name && !status?.volumeID && !status?.code);
    if (isBeingCopied) return LATER;
    try {
      await volumes.reclaim(source, { client, signal });
      return AT_ONCE;
    } catch (error) {
      const detail = `the old volume cannot be removed yet: ${messageOf(error)}`;
      await this.#say(this.#claimOf(record.claim), diagnosis("MoveStalled", { from, to, detail }));
      return LATER;
    }
  }

  async #discardCopy(move: Move, signal: AbortSignal): Promise<Next> {
    const { client, volumes } = this.#context;
    const { copy, record } = move;
    const [{ from }, to] = [record, copy.spec.nodeName];
    const user = await this.#userOf(copy.metadata.uid, copy, signal);
    if (user) return this.#end(move, diagnosis("BothVolumesKept", { from, to, detail: user }), signal);
    await volumes.consentToRemoval(copy, { client, signal }, "ifUnchanged");
    await this.#unlabel(move.source, signal);
    await this.#say(this.#claimOf(record.claim), diagnosis("MoveCancelled", { from }), signal, "False");
    return AT_ONCE;
  }

  /** Why a volume of the move is still needed. It asks the API server too, since the cache may be behind. */
  async #userOf(id: string, copy: StoredVolume, signal: AbortSignal): Promise<string | undefined> {
    const { client, pvs } = this.#context;
    const live = await client.get(kinds.PersistentVolume, { name: copy.spec.name }, { signal });
    const user =
      live && handleOf(live) === id ? live : pvs.indexed(id).find((pv) => pv.metadata.name !== copy.spec.name);
    return user && `PersistentVolume ${user.metadata.name} uses the one that was to go`;
  }

  /** The record goes last, so that a kill leaves nothing undone. */
  async #end({ copy, record, source }: Move, ending: Diagnosis, signal: AbortSignal): Promise<Next> {
    await this.#say(this.#claimOf(record.claim), ending, signal, "False");
    await this.#unlabel(source, signal);
    await this.#unlabel(copy, signal);
    this.#context.log.info({ volume: copy.spec.name, reason: ending.reason }, ending.message);
    return AT_ONCE;
  }

  async #unlabel(volume: StoredVolume | undefined, signal: AbortSignal): Promise<void> {
    const metadata = { labels: { [MOVE_LABEL]: null }, annotations: { [MOVE_RECORD]: null, [MOVE_REPORT]: null } };
    if (volume) await unlessAbsent(this.#patch(volume, metadata, signal));
  }

  /** Fails if the object has changed since the decision was made, as by a new report. */
  async #write({ copy, record }: Move, changes: Partial<MoveRecord>, signal: AbortSignal): Promise<Next> {
    const annotations = { [MOVE_RECORD]: JSON.stringify({ ...record, ...changes }) };
    await this.#patch(copy, { resourceVersion: copy.metadata.resourceVersion, annotations }, signal);
    return AT_ONCE;
  }

  async #patch({ metadata: { name, uid } }: StoredVolume, changes: object, signal: AbortSignal): Promise<StoredVolume> {
    const { client, volumes } = this.#context;
    const now = await client.patch(
      volumes.objects.resource,
      { name },
      "merge",
      { metadata: { uid, ...changes } },
      { signal },
    );
    volumes.objects.note(now);
    return now;
  }

  #claimOf({ name = "", namespace, uid }: { name?: string; namespace?: string; uid?: string } = {}): Claim | undefined {
    const claim = this.#context.claims.get(name, namespace);
    return claim?.metadata.uid === uid ? claim : undefined;
  }

  /** Sets the claim's condition. */
  async #say(claim: Claim | undefined, why: Diagnosis, signal?: AbortSignal, status = "True"): Promise<void> {
    const { client, claims, events, clock } = this.#context;
    const { reason } = why;
    const isWarning = MOVE_TROUBLES.includes(reason) || reason === "OtherVolumeStays";
    const message = isWarning ? `${why.message} ${why.remedy}` : why.message;
    const before = conditionOf(claim, MOVING);
    if (!claim || (before?.reason === reason && before.message === message && before.status === status)) return;
    const lastTransitionTime = before?.status === status ? before.lastTransitionTime : clock.date().toISOString();
    const { name, namespace, uid } = claim.metadata;
    const patch = {
      metadata: { uid },
      status: { conditions: [{ type: MOVING, status, reason, message, lastTransitionTime }] },
    };
    const target = { name, namespace, subresource: "status" };
    const now = await unlessAbsent(client.patch(kinds.PersistentVolumeClaim, target, "strategic", patch, { signal }));
    if (now) claims.note(now);
    events.record(claim, { type: MOVE_TROUBLES.includes(reason) ? "Warning" : "Normal", reason, message });
  }
}

function wishOf({ metadata: { annotations } }: Claim): { from?: string | undefined; to?: string | undefined } {
  const node = (key: string): string | undefined => annotations?.[key]?.trim().toLowerCase() || undefined;
  return { from: node(MOVE_FROM), to: node(MOVE_TO) };
}
