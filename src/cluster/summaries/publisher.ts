import { CURRENT_ANNOTATION, currentText, SUMMARY_ANNOTATION, summaryOf } from "../../api/claim-summary.ts";
import type { KubeClient } from "../../kube/client.ts";
import { hasStatus } from "../../kube/errors.ts";
import type { Informer } from "../../kube/informer.ts";
import type { Term } from "../../kube/leader.ts";
import type { PersistentVolumeClaim } from "../../kube/model/types.generated.ts";
import { type Next, WorkQueue } from "../../kube/queue.ts";
import { kinds } from "../../kube/resources.ts";
import type { Clock } from "../../runtime/clock.ts";
import { messageOf } from "../../runtime/errors.ts";
import type { Logger } from "../../runtime/log.ts";
import { changeOf, type Observation, summaryFor } from "./plan.ts";

type Options = {
  client: KubeClient;
  /** With the annotation of the summary. */
  claims: Informer<PersistentVolumeClaim>;
  term: Term;
  /** Whether what was last published is still what can be seen. */
  isCurrent(): boolean;
  log: Logger;
  clock: Clock;
};

type Write = { name: string; namespace: string; text: string; isState: boolean };

/** Few, so that the first round in a large cluster leaves the API server to others. */
const WRITES_AT_ONCE = 4;
/** With more claims behind than this, none is vouched for. */
const MAX_BEHIND = 500;

/** Writes the summaries of claims for one term of leadership, and says on the Lease that they are current. */
export class SummaryPublisher {
  readonly #options: Options;
  readonly #queue: WorkQueue;
  /** By the claim's UID. */
  readonly #due = new Map<string, Write>();
  #hasSeenAll = false;
  /** These wait for their back-off. */
  readonly #refused = new Set<string>();

  constructor(options: Options) {
    const { term, log, clock } = options;
    this.#options = options;
    this.#queue = new WorkQueue({
      work: (uid) => this.#write(uid),
      onError: (uid, error) => {
        const { name, namespace } = this.#due.get(uid) ?? {};
        if (this.#refused.size === 0)
          log.warn({ namespace, name, error: messageOf(error) }, "cannot write a claim's summary");
        this.#refused.add(uid);
      },
      concurrency: WRITES_AT_ONCE,
      firstBackoffMs: 2_000,
      maxBackoffMs: 600_000,
      clock,
    });
    term.lease?.notes.set(CURRENT_ANNOTATION, () => this.#note());
    void this.#queue.run(term.signal);
  }

  /** Takes all volumes. A change of state goes ahead of new claims and of usage. */
  publish(observations: Iterable<Observation>): void {
    const unseen = new Set(this.#due.keys());
    this.#take(observations, unseen);
    this.#endRound(unseen);
  }

  /** The same, for volumes that come a few at a time. */
  async publishSlices(slices: AsyncIterable<Iterable<Observation>>): Promise<void> {
    const unseen = new Set(this.#due.keys());
    for await (const observations of slices) this.#take(observations, unseen);
    this.#endRound(unseen);
  }

  #take(observations: Iterable<Observation>, unseen: Set<string>): void {
    const { claims, term } = this.#options;
    for (const observation of observations) {
      const { pv } = observation;
      // By the volume's own reference, since anybody can write the name of another's volume into a claim.
      const { name = "", namespace = "", uid } = pv.spec?.claimRef ?? {};
      const claim = claims.get(name, namespace);
      if (!uid || claim?.metadata.uid !== uid) continue;
      this.#due.delete(uid);
      unseen.delete(uid);
      const wanted = summaryFor(observation, uid, term.lease && `${term.lease.namespace}/${term.lease.name}`);
      const text = JSON.stringify(wanted);
      if (text === claim.metadata.annotations?.[SUMMARY_ANNOTATION]) continue;
      const change = changeOf(summaryOf(claim), wanted, pv);
      if (!change) continue;
      this.#due.set(uid, { name, namespace, text, isState: change === "state" });
      if (!this.#refused.has(uid)) this.#queue.add(uid, change === "state" ? "urgent" : "routine");
    }
  }

  #endRound(unseen: Set<string>): void {
    for (const uid of unseen) this.#due.delete(uid);
    this.#hasSeenAll = true;
  }

  async #write(uid: string): Promise<Next> {
    const { client, claims, term } = this.#options;
    const write = this.#due.get(uid);
    if (write) {
      const { name, namespace, text } = write;
      const patch = { metadata: { uid, annotations: { [SUMMARY_ANNOTATION]: text } } };
      try {
        claims.note(
          await client.patch(kinds.PersistentVolumeClaim, { name, namespace }, "merge", patch, { signal: term.signal }),
        );
      } catch (error) {
        if (!hasStatus(error, 404)) throw error;
      }
      if (this.#due.get(uid)?.text === text) this.#due.delete(uid);
    }
    this.#refused.delete(uid);
    return "onChange";
  }

  #note(): string | undefined {
    const { term, isCurrent } = this.#options;
    if (!this.#hasSeenAll || !term.lease || term.signal.aborted || !isCurrent()) return undefined;
    const behind = [...this.#due].flatMap(([uid, { isState }]) => (isState ? uid : []));
    return behind.length > MAX_BEHIND ? undefined : currentText(term.lease.holder, behind);
  }
}
