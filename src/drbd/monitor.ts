import { backoffMs, type Clock, sleep } from "../runtime/clock.ts";
import { messageOf } from "../runtime/errors.ts";
import type { Logger } from "../runtime/log.ts";
import { type Drbdsetup, ModuleMissing } from "./drbdsetup.ts";
import { endsDump, parseEvent, UntrustedState } from "./model/events.ts";
import { parseSettings } from "./model/settings.ts";
import { applyEvent, type DrbdState, fingerprint, isTroubled, type Resource } from "./model/state.ts";

/** DRBD on this node, as far as decisions need it. */
export type Drbd = {
  /** Undefined while it cannot be trusted. */
  state(): DrbdState | undefined;
  /** Asks the kernel afresh, and tells whether the state of these resources is what it says. */
  confirm(names: string[]): Promise<boolean>;
  demote(name: string): Promise<void>;
};

export type MonitorOptions = {
  drbdsetup: Drbdsetup;
  clock: Clock;
  log: Logger;
  onChange(): void;
  /** How often a silent stream is compared with a dump. */
  probeMs: number;
  timeoutMs: number;
};

/** One run of `events2`, with all that was learnt during it. */
type Session = DrbdState & {
  resources: Map<string, Resource>;
  ready: boolean;
  lines: number;
  /** The resources that were in trouble when the settings were last asked for. */
  troubled: Set<string>;
  reading: boolean;
  stop: AbortController;
};

const CATCH_UP_MS = 2_000;
const BURST_MS = 100;
const MAX_RETRY_MS = 10_000;
// Less its jitter this is 30 s, so that a node without DRBD is as quiet as any other.
const MAX_MODULE_RETRY_MS = 40_000;

/** Follows `drbdsetup events2`. At any doubt it drops all that it knows, and starts again from a dump. */
export class DrbdMonitor implements Drbd {
  /** Why there is no state. `expected` when a restart of the agent would not help. */
  problem: { message: string; expected: boolean } | undefined = { message: "not read yet", expected: true };
  readonly #options: MonitorOptions;
  #session: Session | undefined;

  constructor(options: MonitorOptions) {
    this.#options = options;
  }

  state(): DrbdState | undefined {
    const session = this.#session;
    return session?.ready && !session.stop.signal.aborted ? session : undefined;
  }

  async confirm(names: string[]): Promise<boolean> {
    const session = this.#session;
    if (!session?.ready) return false;
    try {
      const [agrees] = await Promise.all([this.#compare(session, names), this.#readSettings(session)]);
      return agrees && this.state() === session;
    } catch (error) {
      session.stop.abort(error);
      return false;
    }
  }

  async demote(name: string): Promise<void> {
    if (name.startsWith("-")) throw new Error(`cannot demote ${name} now`);
    await this.command(["secondary", "--force", name]);
  }

  async command(args: string[]): Promise<void> {
    if (!this.#session) throw new Error(`cannot run drbdsetup ${args[0]} now`);
    await this.#run(this.#session, args, () => {});
  }

  /** Follows DRBD until `signal` aborts. It never rejects. */
  async run(signal: AbortSignal): Promise<void> {
    const { clock, log, onChange } = this.#options;
    let failures = 0;
    while (!signal.aborted) {
      const session = newSession(clock.now());
      const stop = (): void => session.stop.abort(signal.reason);
      this.#session = session;
      signal.addEventListener("abort", stop);
      const error = await this.#follow(session).catch((cause: unknown) => cause);
      session.stop.abort(error);
      signal.removeEventListener("abort", stop);
      if (signal.aborted) return;

      const problem = { message: messageOf(error), expected: error instanceof ModuleMissing };
      if (problem.message !== this.problem?.message) log.warn({ error: problem.message }, "DRBD's state is unknown");
      this.problem = problem;
      onChange();
      failures = session.ready && clock.now() - session.since > MAX_RETRY_MS ? 1 : failures + 1;
      await sleep(clock, backoffMs(failures, 100, problem.expected ? MAX_MODULE_RETRY_MS : MAX_RETRY_MS), signal);
    }
  }

  async #follow(session: Session): Promise<never> {
    const { drbdsetup, clock, timeoutMs, onChange } = this.#options;
    let dumped = false;
    const onLine = (line: string): void => {
      const event = parseEvent(line);
      if (!event) return;
      session.lines++;
      if (endsDump(event) && !dumped) {
        dumped = true;
        this.#watchOver(session).catch((error: unknown) => session.stop.abort(error));
      }
      if (!applyEvent(session.resources, event, clock.now())) return;
      session.populatedAt ??= clock.now();
      if (!session.ready) return;
      this.#noteTrouble(session, event.fields.get("new_name") ?? event.fields.get("name") ?? "");
      onChange();
    };
    await drbdsetup({ args: ["events2"], onLine, timeoutMs, isUnderWay: () => dumped, signal: session.stop.signal });
    throw new Error("drbdsetup events2 ended");
  }

  /** A healthy stream is as silent as a stuck one, so only a second source tells them apart. */
  async #watchOver(session: Session): Promise<void> {
    const { clock, log, probeMs, onChange } = this.#options;
    const { signal } = session.stop;
    await this.#readSettings(session);
    session.ready = true;
    this.problem = undefined;
    log.info({ resources: session.resources.size }, "following DRBD");
    for (const name of session.resources.keys()) this.#noteTrouble(session, name);
    onChange();
    for (;;) {
      await sleep(clock, probeMs, signal);
      await this.#compare(session);
    }
  }

  /** No event tells of changed options, so they are read again whenever they begin to matter. */
  #noteTrouble(session: Session, name: string): void {
    const resource = session.resources.get(name);
    if (!resource || !isTroubled(resource)) return void session.troubled.delete(name);
    if (session.troubled.has(name)) return;
    session.troubled.add(name);
    if (session.reading) return;
    session.reading = true;
    const read = async (): Promise<void> => {
      await sleep(this.#options.clock, BURST_MS, session.stop.signal);
      const asked = new Set(session.troubled);
      await this.#readSettings(session);
      session.reading = false;
      for (const later of [...session.troubled].filter((each) => !asked.has(each))) {
        session.troubled.delete(later);
        this.#noteTrouble(session, later);
      }
      this.#options.onChange();
    };
    read().catch((error: unknown) => session.stop.abort(error));
  }

  async #readSettings(session: Session): Promise<void> {
    let text = "";
    await this.#run(session, ["show", "--json"], (line) => (text += line.trim()));
    session.settings = parseSettings(text);
  }

  /** False if the two differ since events are under way. Throws if they differ and the stream stays silent. */
  async #compare(session: Session, names?: string[]): Promise<boolean> {
    const { lines } = session;
    const dump = new Map<string, Resource>();
    let complete = false;
    await this.#run(session, ["events2", "--now"], (line) => {
      const event = parseEvent(line);
      if (event && endsDump(event)) complete = true;
      else if (event) applyEvent(dump, event, 0);
    });
    if (!complete) throw new UntrustedState("events2 --now printed half a dump");
    const differs = (name: string): boolean => fingerprint(dump.get(name)) !== fingerprint(session.resources.get(name));
    if (!(names ?? [...dump.keys(), ...session.resources.keys()]).some(differs)) return true;
    if (session.lines === lines) await sleep(this.#options.clock, CATCH_UP_MS, session.stop.signal);
    if (session.lines === lines) throw new UntrustedState("events2 has stopped reporting changes");
    return false;
  }

  #run(session: Session, args: string[], onLine: (line: string) => void): Promise<void> {
    const { drbdsetup, timeoutMs } = this.#options;
    return drbdsetup({ args, onLine, timeoutMs, signal: session.stop.signal });
  }
}

function newSession(since: number): Session {
  return {
    resources: new Map(),
    settings: new Map(),
    since,
    populatedAt: undefined,
    ready: false,
    lines: 0,
    troubled: new Set(),
    reading: false,
    stop: new AbortController(),
  };
}
