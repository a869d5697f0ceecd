/** Actions that were started from the page. They go on when it is closed. */
import type { Prepared } from "./actions.ts";

export type Job = { id: number; command: string; state: "running" | "done" | "failed"; lines: string[] };

const KEPT = { jobs: 10, lines: 40 };
/** How a command marks a line of progress when it has no terminal. */
const PROGRESS = "... ";

export class Jobs {
  /** The newest first. */
  all: Job[] = [];
  #count = 0;

  start({ command, run }: Prepared, signal: AbortSignal, onEnd: () => void): Job {
    const job: Job = { id: ++this.#count, command, state: "running", lines: [] };
    this.all = [job, ...this.all].filter(({ state }, index) => index < KEPT.jobs || state === "running");
    let rest = "";
    const onText = (text: string): void => {
      const lines = (rest + text).split("\n");
      rest = lines.pop() ?? "";
      const all = [...job.lines, ...lines];
      job.lines = all.filter((line, at) => !line.startsWith(PROGRESS) || at === all.length - 1).slice(-KEPT.lines);
    };
    void run({ signal, onText }).then((succeeded) => {
      job.state = succeeded ? "done" : "failed";
      onEnd();
    });
    return job;
  }
}
