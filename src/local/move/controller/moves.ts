/** The moves that are under way, and the facts about each that the caches hold. */
import { copyNameFor, MOVE_LABEL, moveRecordOf, moveReportOf } from "../../../api/local-move.ts";
import { isReclaimed, volumeIdOf } from "../../../api/logical-volume.ts";
import { claimsOf } from "../../../decide/pods.ts";
import type { Pod } from "../../../kube/model/types.generated.ts";
import type { Stored } from "../../../kube/resources.ts";
import { InTurn } from "../../../runtime/in-turn.ts";
import type { Context } from "../../controller/context.ts";
import { handleOf } from "../../controller/lookup.ts";
import { isDeleting } from "../../controller/objects.ts";
import type { StoredVolume } from "../../controller/volumes.ts";
import { claimOf, wishOf } from "./claim.ts";
import { type End, type Facts, troubleOf } from "./plan.ts";
import type { Move } from "./record.ts";

export class Moves {
  readonly context: Context;
  /** For decisions that depend on those of other moves. */
  readonly turns = new InTurn();
  /** The names of the copies, by the name of their PersistentVolume. */
  readonly #copies = new Map<string, string>();
  readonly #troubledAt = new Map<string, number>();

  /** `wake` gets the name of a PersistentVolume whose move has news. */
  constructor(context: Context, wake: (name: string) => void, signal: AbortSignal) {
    this.context = context;
    const { objects } = context.volumes;
    const follow = (now: StoredVolume | undefined, before?: StoredVolume): void => {
      const labelled = [now, before].find((one) => one?.metadata.labels?.[MOVE_LABEL]);
      if (!labelled) return;
      const record = moveRecordOf(now);
      if (before && this.#copies.get(before.spec.name) === before.metadata.name) this.#copies.delete(before.spec.name);
      if (now && record && !isReclaimed(now)) this.#copies.set(now.spec.name, now.metadata.name);
      if (!this.#copies.has(labelled.spec.name)) this.#troubledAt.delete(labelled.spec.name);
      wake((objects.get(copyNameFor(volumeIdOf(labelled) ?? "")) ?? labelled).spec.name);
      wake(labelled.spec.name);
      // The volumes of one pod wait for each other.
      if (record && before && record.phase !== moveRecordOf(before)?.phase)
        for (const { copy } of this.#movesIn(record.claim.namespace)) wake(copy.spec.name);
    };
    objects.onChange(follow, signal);
    for (const volume of objects.list()) follow(volume);
  }

  /** `name` is that of a PersistentVolume. */
  get(name: string): Omit<Move, "source"> | undefined {
    const copy = this.context.volumes.objects.get(this.#copies.get(name) ?? "");
    const record = moveRecordOf(copy);
    return copy && record && { copy, record };
  }

  /** The moves of these pods' other claims to the same node. */
  companionsOf({ copy, record }: Move, pods: Stored<Pod>[]): Move[] {
    const claims = pods.flatMap((pod) => claimsOf(pod)).filter((name) => name !== record.claim.name);
    const { objects } = this.context.volumes;
    return this.#movesIn(record.claim.namespace)
      .filter((other) => claims.includes(other.record.claim.name) && other.copy.spec.nodeName === copy.spec.nodeName)
      .map((other) => ({
        ...other,
        source: objects.indexed(other.record.from).find((volume) => volumeIdOf(volume) === other.record.sourceId),
      }));
  }

  #movesIn(namespace: string): Omit<Move, "source">[] {
    const all = [...this.#copies.keys()].flatMap((name) => this.get(name) ?? []);
    return all.filter(({ record }) => record.claim.namespace === namespace);
  }

  factsOf(move: Move): Facts {
    const { volumes, pvs, clock } = this.context;
    const { copy, record, source } = move;
    const { name, nodeName: to } = copy.spec;
    const pv = pvs.get(name);
    const isIntact = pv !== undefined && !isDeleting(pv) && handleOf(pv) === record.sourceId;
    const endAt = (node: string, volume: StoredVolume | undefined): End => ({
      report: moveReportOf(volume, copy),
      problem: nodeProblem(this.context, node) ?? (volume?.status?.message || undefined),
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
      isWanted: isIntact && isAskedFor(this.context, move),
      troubledMs: clock.now() - (this.#troubledAt.get(name) ?? clock.now()),
    };
  }
}

export function isAskedFor(context: Context, { copy, record }: Move): boolean {
  const { from, to = copy.spec.nodeName } = wishOf(claimOf(context, record.claim));
  return from === record.from && to === copy.spec.nodeName;
}

export function nodeProblem({ volumes }: Context, node: string): string | undefined {
  const report = volumes.capacity.report(node);
  if (!report) return `node ${node} does not report its local storage`;
  return report.problem && `node ${node}: ${report.problem}`;
}
