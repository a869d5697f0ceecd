import { lossesOf, suspects } from "../decide/failover/evidence.ts";
import { type NodeFacts, type Policy, SETTLE_MS, type View } from "../decide/failover/facts.ts";
import { FORCE_IO_ERROR, formatRecord, hasTaint, LOST_QUORUM } from "../decide/failover/marks.ts";
import { downSince, judgeOwn } from "../decide/failover/own.ts";
import { judgePeer } from "../decide/failover/peer.ts";
import type { DrbdState } from "../drbd/model/state.ts";
import { type Next, WorkQueue } from "../kube/queue.ts";
import { messageOf } from "../runtime/errors.ts";
import { Executor, type ExecutorOptions, type Outcome } from "./executor.ts";
import { Gatherer, type GatherOptions } from "./gather.ts";

export type AgentOptions = ExecutorOptions & GatherOptions & { policy: Policy };

/**
 * A lost peer, a fault on this node, or a waiting pod. It is dropped, with all that was read for it, when `evidence`
 * becomes empty.
 */
type Incident = { evidence: string; gatherer: Gatherer; executor: Executor; streak: number; busySince?: number };

const SCAN = "scan";
const OWN = "own";
const WAITING = "waiting";
const PEER = "peer/";
const MAX_RETRY_MS = 2_000;

/**
 * Turns changes into work. While nothing is wrong it has no timer running, and asks Kubernetes nothing.
 * docs/internals/failover.md shows how agents on different nodes agree.
 */
export class Agent {
  readonly #options: AgentOptions;
  readonly #queue: WorkQueue;
  readonly #incidents = new Map<string, Incident>();
  #node: NodeFacts | undefined;
  #podsWait = false;

  constructor(options: AgentOptions) {
    const { clock, log } = options;
    this.#options = options;
    this.#queue = new WorkQueue({
      work: (key) => this.#work(key),
      onError: (key, error) => log.warn({ key, error: messageOf(error) }, "cannot read the cluster; trying again"),
      concurrency: 32,
      maxBackoffMs: MAX_RETRY_MS,
      clock,
    });
  }

  run(signal: AbortSignal): Promise<void> {
    return this.#queue.run(signal);
  }

  drbdChanged(): void {
    this.#queue.add(SCAN);
  }

  ownNodeChanged(node: NodeFacts | undefined): void {
    this.#node = node;
    this.#queue.add(SCAN);
  }

  /** Whether any pod with a claim is Pending on this node. */
  podsWaiting(any: boolean): void {
    this.#podsWait = any;
    this.#queue.add(SCAN);
  }

  /** How long the oldest pass that is under way has been running. */
  busyMs(): number {
    const now = this.#options.clock.now();
    return Math.max(0, ...[...this.#incidents.values()].map(({ busySince = now }) => now - busySince));
  }

  async #work(key: string): Promise<Next> {
    const state = this.#options.drbd.state();
    if (key === SCAN) this.#scan(state);
    const incident = this.#incidents.get(key);
    if (!state || !incident) return "onChange";
    incident.busySince = this.#options.clock.now();
    this.#options.log.debug({ key }, "looking");
    try {
      if (key === WAITING) return await this.#explainWaiting(incident, state);
      const outcome = key === OWN ? this.#own(incident, state) : this.#peer(key.slice(PEER.length), incident, state);
      return this.#nextAfter(await outcome, incident);
    } finally {
      incident.busySince = undefined;
    }
  }

  #scan(state: DrbdState | undefined): void {
    const found = new Map<string, string>();
    if (state) {
      for (const [peer, evidence] of suspects(state)) found.set(PEER + peer, evidence);
      found.set(OWN, this.#ownEvidence(state)).set(WAITING, this.#waitingEvidence(state));
    }
    for (const key of this.#incidents.keys()) if (!found.get(key)) this.#incidents.delete(key);
    for (const [key, evidence] of found) {
      const earlier = this.#incidents.get(key);
      if (!evidence || earlier?.evidence === evidence) continue;
      if (earlier) Object.assign(earlier, { evidence, streak: 0 });
      else {
        const [gatherer, executor] = [new Gatherer(this.#options), new Executor(this.#options)];
        this.#incidents.set(key, { evidence, gatherer, executor, streak: 0 });
      }
      // Most pods start by themselves, and every new replica is briefly without quorum.
      if (key === WAITING) this.#queue.addAfter(key, this.#options.policy.failOverMs);
      else if (key === OWN && !earlier && !this.#marks()) this.#queue.addAfter(key, SETTLE_MS);
      else this.#queue.add(key);
    }
  }

  #marks(): string {
    const { taints = [], record } = this.#node ?? {};
    const keys = this.#options.policy.taints ? [LOST_QUORUM, FORCE_IO_ERROR] : [];
    return keys.filter((key) => hasTaint(taints, key)).join() + ((record && formatRecord(record)) ?? "");
  }

  #ownEvidence({ resources, settings, populatedAt }: DrbdState): string {
    const parts = [...resources.values()].flatMap((resource) => {
      const { name, role, suspended, failingSince, noQuorumSince } = resource;
      if (downSince(resource) === undefined) return this.#node?.record.taintedFor.has(name) ? [name] : [];
      return [[name, role, suspended, failingSince, noQuorumSince, settings.get(name)?.quorum].join()];
    });
    const marks = this.#marks();
    return marks || parts.length > 0 ? [marks, populatedAt, ...parts].join(";") : "";
  }

  #waitingEvidence({ resources }: DrbdState): string {
    const all = [...resources.values()];
    const here = this.#podsWait && all.some(({ peers }) => [...peers.values()].some(({ role }) => role === "Primary"));
    const elsewhere = this.#node?.ready === false && all.some(({ role }) => role === "Primary");
    return `${here ? "here" : ""}${elsewhere ? "elsewhere" : ""}`;
  }

  #view(): View | undefined {
    const { drbd, clock, policy } = this.#options;
    const state = drbd.state();
    return state && { drbd: state, now: clock.now(), policy };
  }

  async #own({ gatherer, executor }: Incident, state: DrbdState): Promise<Outcome | undefined> {
    const down = (of: DrbdState): string[] =>
      [...of.resources.values()].filter((resource) => downSince(resource) !== undefined).map(({ name }) => name);
    const asked = new Set(down(state));
    const facts = await gatherer.own(state);
    if (!facts) return undefined;
    return executor.carryOut((node = facts.node) => {
      const view = this.#view();
      // A resource that went down meanwhile would look as if it had no pods. Its event has queued another pass.
      return view && down(view.drbd).every((name) => asked.has(name)) ? judgeOwn(view, { ...facts, node }) : undefined;
    });
  }

  async #peer(name: string, { gatherer, executor }: Incident, state: DrbdState): Promise<Outcome | undefined> {
    const { clock, observer } = this.#options;
    const facts = await gatherer.peer(name, state);
    if (!facts) return undefined;
    const losses = lossesOf(state, name);
    const outcome = await executor.carryOut((node = facts.node) => {
      const view = this.#view();
      return view && judgePeer(view, { ...facts, node });
    });
    for (const [step, result] of outcome.results) {
      if (result !== "done" || (step.do !== "release" && step.do !== "evict" && step.do !== "detach")) continue;
      for (const { since } of step.resources.flatMap((resource) => losses.get(resource) ?? [])) {
        observer.failedOver(step.do === "evict" ? "evict" : "release", clock.now() - since);
      }
    }
    return outcome;
  }

  async #explainWaiting({ gatherer, evidence }: Incident, state: DrbdState): Promise<Next> {
    const here = evidence.startsWith("here") ? await gatherer.waitingHere(state) : [];
    const elsewhere = evidence.endsWith("elsewhere") ? await gatherer.waitingForThisNode(state) : [];
    for (const notice of [...here, ...elsewhere]) this.#options.observer.notice(notice);
    return { afterMs: this.#options.policy.reconcileMs };
  }

  #nextAfter(outcome: Outcome | undefined, incident: Incident): Next {
    const { reconcileMs } = this.#options.policy;
    const { againMs = reconcileMs, results = new Map() } = outcome ?? {};
    if (![...results.values()].some((result) => result !== "dry-run")) {
      incident.streak = 0;
      return { afterMs: Math.min(againMs, reconcileMs) };
    }
    // A step usually enables the next, so run again at once. Back off if steps never end, as with a pod that keeps
    // coming back.
    const pauseMs = incident.streak < 3 ? 0 : 25 * 2 ** Math.min(incident.streak, 10);
    incident.streak++;
    return { afterMs: Math.min(pauseMs, MAX_RETRY_MS, reconcileMs) };
  }
}
