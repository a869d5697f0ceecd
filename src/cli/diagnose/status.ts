import type { Command } from "commander";
import type { Connection } from "../../cluster/connection.ts";
import { INTERVAL_MS, restAfter } from "../../diagnose/status/pace.ts";
import { readStatus, type StatusReport } from "../../diagnose/status/report.ts";
import { sleep, systemClock } from "../../runtime/clock.ts";
import { messageOf } from "../../runtime/errors.ts";
import { connected } from "../connection.ts";
import { durationOption } from "../go-flags.ts";
import { commandForCluster } from "../suggested-command.ts";
import { jsonText } from "../terminal.ts";
import { type DiagnoseFlags, exitCodeOf, interruptible, withDiagnoseFlags } from "./command.ts";
import { Screen, shapeOf, toned } from "./screen.ts";
import { statusScreen } from "./status-screen.ts";

type Flags = DiagnoseFlags & { watch?: boolean; all?: boolean; interval: number };

/** The screen's height where there is no terminal to ask. */
const PIPED_ROWS = 50;
const ANSI = { enter: "\x1b[?1049h\x1b[?25l", leave: "\x1b[?25h\x1b[?1049l", clear: "\x1b[H\x1b[J" };

export function defineStatus(program: Command): void {
  const command = program
    .command("status")
    .description("Show nodes, pools and volumes on one screen, trouble first.")
    .option("-w, --watch", "keep it up to date, until Ctrl-C")
    .addOption(durationOption("--interval", "with --watch, the least time between two looks", INTERVAL_MS))
    .option("--all", "show everything, however long");
  withDiagnoseFlags(command).action((flags: Flags) =>
    connected(flags, async (connection) => {
      if (flags.watch) return interruptible((signal) => watch(connection, flags, signal));
      const report = await look(connection, flags);
      process.exitCode = exitCodeOf(report.problems.length > 0, report.unseen);
      process.stdout.write(flags.output === "json" ? jsonText(report) : draw(report, flags, 1));
    }),
  );
}

async function look(connection: Connection, flags: Flags, signal?: AbortSignal): Promise<StatusReport> {
  const report = await readStatus(connection, { timeoutMs: flags.requestTimeout, signal });
  for (const problem of report.problems) problem.command &&= commandForCluster(problem.command, flags);
  return report;
}

function draw(report: StatusReport, flags: Flags, spareRows: number): string {
  const shape = { ...shapeOf(), connection: flags };
  return statusScreen(report, shape, flags.all ? undefined : (shape.height ?? PIPED_ROWS) - spareRows).toString();
}

/** A terminal is redrawn in place. Anything else gets each state once. */
async function watch(connection: Connection, flags: Flags, signal: AbortSignal): Promise<void> {
  const { stdout } = process;
  const json = flags.output === "json";
  const inPlace = stdout.isTTY && process.env.TERM !== "dumb" && !json && !flags.all;
  let latest: StatusReport | { error: string } | undefined;
  let readAt = new Date();
  let shown = "";

  function show(): void {
    if (!latest) return;
    const screen = new Screen(shapeOf());
    const failure = (error: string): string => screen.paragraph(error, { lead: toned("bad", "error: ") }).toString();
    const text = json ? jsonText(latest, 0) : "error" in latest ? failure(latest.error) : draw(latest, flags, 1);
    if (inPlace) stdout.write(`${ANSI.clear}${text}As of ${readAt.toTimeString().slice(0, 8)}. Ctrl-C ends.`);
    else if (text !== shown) stdout.write(json ? text : `--- ${readAt.toISOString()}\n${text}`);
    shown = text;
  }

  if (inPlace) stdout.on("resize", show).write(`${ANSI.enter}${ANSI.clear}Reading the cluster.`);
  // Finding LINSTOR does not heed the signal.
  signal.addEventListener("abort", () => connection.close());
  try {
    while (!signal.aborted) {
      const started = systemClock.now();
      const next = await look(connection, flags, signal).catch((error: unknown) => ({ error: messageOf(error) }));
      if (signal.aborted) break;
      [latest, readAt] = [next, new Date()];
      show();
      await sleep(systemClock, restAfter(systemClock.now() - started, flags.interval), signal);
    }
  } finally {
    if (inPlace) stdout.off("resize", show).write(ANSI.leave);
  }
}
