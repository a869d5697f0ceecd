/** Runs this node's end of each move. A move goes by the id of its old volume. */
import { EventEmitter, once } from "node:events";
import { join } from "node:path";
import pLimit from "p-limit";
import {
  copyNameFor,
  isCopyOpen,
  isGivenUp,
  isSourceOpen,
  MOVE_LABEL,
  MOVE_REPORT,
  type MoveRecord,
  type MoveReport,
  moveRecordOf,
  moveReportOf,
  moveReportText,
} from "../../../api/local-move.ts";
import type { LocalNames } from "../../../api/local-names.ts";
import { isReclaimed, type LogicalVolume, volumeIdOf } from "../../../api/logical-volume.ts";
import type { KubeClient } from "../../../kube/client.ts";
import { hasStatus } from "../../../kube/errors.ts";
import { Informer } from "../../../kube/informer.ts";
import { type Next, WorkQueue } from "../../../kube/queue.ts";
import { kinds, type Stored } from "../../../kube/resources.ts";
import { backoffMs, systemClock as clock, sleep } from "../../../runtime/clock.ts";
import type { BindAddress } from "../../../runtime/endpoints.ts";
import { messageOf } from "../../../runtime/errors.ts";
import { InTurn } from "../../../runtime/in-turn.ts";
import type { Logger } from "../../../runtime/log.ts";
import type { VolumeManager } from "../../devices/manager.ts";
import { systemTools } from "../../node/tools.ts";
import { logicalVolumes } from "../../protocol.ts";
import type { Fences } from "./fence.ts";
import type { Job } from "./job.ts";
import { type Identity, newIdentity, Port } from "./link.ts";
import { proveVolume, releaseVolume, sendVolume } from "./source.ts";
import { receiveVolume } from "./target.ts";
import { Tracing } from "./write-log.ts";

export type MoveAgentOptions = {
  client: KubeClient;
  names: LocalNames;
  nodeName: string;
  manager: VolumeManager;
  fences: Fences;
  stateDirectory: string;
  /** Where to listen while a volume is on its way here, and the address that other nodes reach that by. */
  listen: { bind: BindAddress; host: string } | undefined;
  log: Logger;
};

const COPIES_AT_ONCE = 2;
const RECHECK_FENCE_MS = 30_000;

type Move = { copy: Stored<LogicalVolume>; record: MoveRecord; own: Stored<LogicalVolume>; peer?: LogicalVolume };
type Running = { key: string; stop: AbortController; ended: Promise<void> };

export class MoveAgent {
  readonly #options: MoveAgentOptions;
  /** The LogicalVolumes at both ends of all moves, indexed by volume id. */
  readonly #objects: Informer<LogicalVolume>;
  readonly #running = new Map<string, Running>();
  readonly #changes = new EventEmitter().setMaxListeners(0);
  readonly #reporting = new InTurn();
  readonly #shared: Pick<Job, "manager" | "tracing" | "inSlot" | "listener" | "identity">;

  constructor(options: MoveAgentOptions) {
    const { client, names, manager, listen, stateDirectory, log } = options;
    this.#options = options;
    this.#objects = new Informer(client, logicalVolumes(names), { log, labelSelector: MOVE_LABEL, index: volumeIdOf });
    let identity: Promise<Identity> | undefined;
    this.#shared = {
      manager,
      tracing: new Tracing(systemTools(log), join(stateDirectory, "tracefs")),
      inSlot: pLimit(COPIES_AT_ONCE),
      listener: listen && { host: listen.host, port: new Port(listen.bind) },
      identity: () => (identity ??= newIdentity()),
    };
  }

  /** It never rejects. */
  async run(signal: AbortSignal): Promise<void> {
    const { fences, log } = this.#options;
    const queue: WorkQueue = new WorkQueue({
      concurrency: 16,
      work: (id) => this.#reconcile(id, queue, signal),
      onError: (volume, error) => log.warn({ volume, error: messageOf(error) }, "cannot follow a move; trying again"),
    });
    this.#objects.onChange((now, before) => {
      for (const object of [now, before]) {
        for (const id of [moveRecordOf(object)?.sourceId, object && volumeIdOf(object)]) {
          if (!id) continue;
          queue.add(id);
          this.#changes.emit(id);
        }
      }
    });
    for (const id of await fences.list().catch(() => [])) queue.add(id);
    await Promise.all([this.#objects.run(signal), this.#objects.synced.then(() => queue.run(signal))]);
    await Promise.all([...this.#running.keys()].map((id) => this.#stop(id)));
  }

  /** Undefined unless this node is one of its ends. */
  #moveOf(id: string): Move | undefined {
    const { nodeName } = this.#options;
    const copy = this.#objects.get(copyNameFor(id));
    const record = moveRecordOf(copy);
    if (!copy || !record) return undefined;
    const source = this.#objects.indexed(id).find(({ spec }) => spec.nodeName === record.from);
    if (copy.spec.nodeName === nodeName) return { copy, record, own: copy, peer: source };
    return source && record.from === nodeName ? { copy, record, own: source, peer: copy } : undefined;
  }

  async #reconcile(id: string, queue: WorkQueue, signal: AbortSignal): Promise<Next> {
    const move = this.#moveOf(id);
    const work = move && workFor(move);
    const { certificate, port } = move && work === sendVolume ? moveReportOf(move.peer, move.copy) : ({} as MoveReport);
    const key = [move?.copy.metadata.uid, move?.record.round, work && WORK.indexOf(work), certificate, port].join();
    if (this.#running.get(id)?.key !== key) await this.#stop(id);

    let next: Next = "onChange";
    if (move && move.own !== move.copy && !isSourceOpen(move.record.phase)) {
      await this.#options.fences.raise(id, move.copy.spec.name);
      if (move.record.phase === "Stopping") await this.#report(id, move, { fenced: true }, signal);
    } else next = await this.#liftFence(id, signal);

    if (move && work && !this.#running.has(id)) {
      if (work === receiveVolume) {
        await this.#options.fences.raise(move.copy.metadata.uid, move.copy.spec.name);
        queue.add(move.copy.metadata.uid);
      }
      const stop = new AbortController();
      this.#running.set(id, { key, stop, ended: this.#keepAt(work, id, move, stop.signal) });
    }
    return next;
  }

  /** Asks the API server: a fence that is lifted by mistake lets a pod write to the volume that will be removed. */
  async #liftFence(id: string, signal: AbortSignal): Promise<Next> {
    const { client, fences, manager, log } = this.#options;
    const name = await fences.persistentVolumeOf(id);
    if (name === undefined) return "onChange";
    const isClosedCopy = (copy: LogicalVolume): boolean => {
      const phase = copy.metadata.uid === id ? moveRecordOf(copy)?.phase : undefined;
      return phase !== undefined && !isCopyOpen(phase);
    };
    if (this.#objects.indexed(id).some(isClosedCopy)) return "onChange";
    const pv = name === "" ? undefined : await client.get(kinds.PersistentVolume, { name }, { signal });
    const copies = await client.list(this.#objects.resource, { labelSelector: `${MOVE_LABEL}=to` }, { signal });
    if (copies.some(isClosedCopy)) return { afterMs: RECHECK_FENCE_MS };
    const record = moveRecordOf(copies.find(({ metadata }) => metadata.name === copyNameFor(id)));
    const isGone = async (): Promise<boolean> =>
      !(await manager.find(id)) && !manager.status().problem && manager.status().classes.every((one) => one.readable);
    const mayLift = record ? isSourceOpen(record.phase) : pv?.spec?.csi?.volumeHandle === id || (await isGone());
    if (!mayLift) return { afterMs: RECHECK_FENCE_MS };
    await fences.lift(id);
    log.info({ volume: id }, "lifted a move's fence");
    return "onChange";
  }

  async #stop(id: string): Promise<void> {
    const running = this.#running.get(id);
    running?.stop.abort(new Error("the move wants something else"));
    await running?.ended;
    this.#running.delete(id);
  }

  async #keepAt(work: Work, id: string, move: Move, signal: AbortSignal): Promise<void> {
    const { copy, record } = move;
    const log = this.#options.log.child({ volume: id, from: record.from, to: copy.spec.nodeName });
    const job: Job = {
      ...this.#shared,
      copy,
      record,
      log,
      signal,
      own: () => moveReportOf(this.#moveOf(id)?.own, copy),
      peer: () => moveReportOf(this.#moveOf(id)?.peer, copy),
      report: (changes) => this.#report(id, move, changes, signal),
      pause: async (ms) => {
        const over = new AbortController();
        const changed = once(this.#changes, id, { signal: over.signal }).catch(() => {});
        await Promise.race([changed, sleep(clock, ms, signal)]);
        over.abort();
      },
    };
    // A process that was killed while it sent has left its trace running.
    if (move.own !== copy && work !== sendVolume) await job.tracing.clear(id).catch(() => {});
    for (let failures = 1; !signal.aborted; failures++) {
      try {
        return await work(job);
      } catch (error) {
        if (signal.aborted) return;
        const problem = messageOf(error);
        if (problem !== job.own().problem) log.warn({ error: problem }, "a move is held up; trying again");
        await job.report({ problem, caughtUp: undefined }).catch(() => {});
        await sleep(clock, backoffMs(failures, 250, 15_000), signal);
      }
    }
  }

  /** Each write names the version that it builds on, so that one of a killed process cannot land after a later one. */
  #report(id: string, { copy, own: { metadata } }: Move, changes: MoveReport, signal: AbortSignal): Promise<void> {
    const { client, log } = this.#options;
    const [objects, { name }] = [this.#objects, metadata];
    return this.#reporting.run([id], async () => {
      for (let failures = 1; ; failures++) {
        signal.throwIfAborted();
        const own = objects.get(name);
        if (own?.metadata.uid !== metadata.uid) throw new Error(`LogicalVolume ${name} is no longer part of a move`);
        const text = moveReportText({ ...moveReportOf(own, copy), ...changes }, copy);
        if (text === own.metadata.annotations?.[MOVE_REPORT]) return;
        const patch = {
          metadata: { resourceVersion: own.metadata.resourceVersion, annotations: { [MOVE_REPORT]: text } },
        };
        try {
          return objects.note(await client.patch(objects.resource, { name }, "merge", patch, { signal }));
        } catch (error) {
          if (failures === 1 && !hasStatus(error, 409) && !signal.aborted)
            log.warn({ name, error: messageOf(error) }, "cannot report on a move; trying again");
          await sleep(clock, backoffMs(failures, 20, 5_000), signal);
        }
      }
    });
  }
}

type Work = (job: Job) => Promise<void>;
const WORK: Work[] = [sendVolume, proveVolume, releaseVolume, receiveVolume];

function workFor({ copy, own, record }: Move): Work | undefined {
  if (isGivenUp(record)) return undefined;
  const { phase } = record;
  const isCopying = (phase === "Copying" || phase === "Stopping") && !isReclaimed(copy);
  if (own === copy) return isCopying && copy.status?.volumeID ? receiveVolume : undefined;
  if (isCopying) return sendVolume;
  return phase === "Proving" ? proveVolume : phase === "Cancelled" ? releaseVolume : undefined;
}
