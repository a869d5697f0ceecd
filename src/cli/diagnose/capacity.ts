/** `zea capacity`: its flags, and its screen. */

import { type Command, Option } from "commander";
import type { NamespaceUsage, PoolCapacity, VolumeUsage } from "../../cluster/capacity/usage.ts";
import { FULL_PERCENT } from "../../decide/pools/capacity.ts";
import { isBearable } from "../../decide/repair/node-loss.ts";
import { capacityCsv, GROUPINGS, type Grouping } from "../../diagnose/capacity/csv.ts";
import { fillsSoon } from "../../diagnose/capacity/forecast.ts";
import { type CapacityReport, readCapacity, teamCapacity, usageReport } from "../../diagnose/capacity/report.ts";
import { forecastText, nodeLossText } from "../../diagnose/capacity/text.ts";
import { readTeamView } from "../../diagnose/team/view.ts";
import { sizeText } from "../../diagnose/words.ts";
import { groupBy } from "../../runtime/model/group.ts";
import { counted, some } from "../../runtime/model/words.ts";
import { withConnectionFlags } from "../connection.ts";
import { exitCodeOf, present } from "./command.ts";
import { inScope, type Scope, type ScopeFlags, withScopeFlags } from "./scope.ts";
import { type Column, Screen, shapeOf, type Text, toned } from "./screen.ts";

type Flags = ScopeFlags & { output: "text" | "json" | "csv"; by?: Grouping };

/** Of each table, unless it alone was asked for. */
const MAX_ROWS = 10;

export function defineCapacity(program: Command): void {
  const formats = new Option("-o, --output <format>", "for people, or for programs").choices(["text", "json", "csv"]);
  const command = program
    .command("capacity")
    .description("Show who uses the space, when each pool will be full, and whether the largest node can be lost.")
    .addOption(new Option("--by <what>", "only this table, in full; for CSV, default: pool").choices(GROUPINGS))
    .addOption(formats.default("text"))
    .addHelpText("after", "\nExit codes: 0 there is room, 1 could not run, 2 space is short, 3 not all could be seen.");
  withScopeFlags(withConnectionFlags(command)).action(run);
}

function run(given: Flags): Promise<void> {
  return inScope(given, async (scope) => {
    const { namespace, isTeam, flags } = scope;
    const isPart = Boolean(namespace) || isTeam;
    if (isPart && flags.by === "pool")
      throw new Error(
        isTeam
          ? "only a user who may list PersistentVolumes can see pools"
          : "pools belong to no namespace; leave out -n",
      );
    const report = await read(scope);
    const { output, by } = flags;
    const found = report.problems.length > 0;
    if (output !== "csv") return present({ ...flags, output }, report, found, (screen) => draw(screen, report, scope));
    process.exitCode = exitCodeOf(found, report.unseen);
    process.stdout.write(capacityCsv(report, by ?? (isPart ? "volume" : "pool")));
    process.stderr.write(new Screen(shapeOf(process.stderr)).unseen(report.unseen).toString());
  });
}

async function read({ connection, namespace, isTeam, flags }: Scope<Flags>): Promise<CapacityReport> {
  const options = { timeoutMs: flags.requestTimeout };
  if (isTeam) return teamCapacity(await readTeamView(connection, namespace, options));
  const whole = await readCapacity(connection, options);
  const own = whole.volumes.filter((one) => one.namespace === namespace);
  const unseen = whole.unseen.filter(({ part }) => part !== "poolUse");
  return namespace ? usageReport(own, new Date(whole.at), unseen) : whole;
}

const size = (bytes: number | undefined): string => (bytes === undefined ? "?" : sizeText(bytes));
const figures = (...titles: string[]): Column[] => titles.map((title) => ({ title, right: true }));

const usageCells = (one: NamespaceUsage | VolumeUsage): string[] => [
  ...[one.requestedBytes, one.usedBytes, one.footprintBytes].map(size),
  `${one.snapshotBytesEstimated && one.snapshotBytes !== undefined ? "~" : ""}${size(one.snapshotBytes)}`,
];
const USAGE_COLUMNS = figures("REQUESTED", "USED", "ALL COPIES", "SNAPSHOTS");

function poolCells(pool: PoolCapacity, now: Date): Text[] {
  const { node, name, sizeBytes, usedBytes, promisedBytes, overcommitment, percent, forecast } = pool;
  const ratio = overcommitment === undefined ? "?" : `${overcommitment.toFixed(2)}x`;
  return [
    node,
    name,
    size(sizeBytes),
    size(usedBytes),
    toned((percent ?? 0) >= FULL_PERCENT.warning ? "warn" : undefined, percent === undefined ? "?" : `${percent}%`),
    size(promisedBytes),
    toned((overcommitment ?? 0) > 1 ? "bold" : undefined, ratio),
    toned(fillsSoon(pool, now) || forecast.state === "Full" ? "warn" : undefined, forecastText(forecast, now)),
  ];
}

function draw(screen: Screen, report: CapacityReport, { flags: { by }, namespace, isTeam }: Scope<Flags>): void {
  const { pools, namespaces, volumes, nodeLoss, problems, unseen } = report;
  const now = new Date(report.at);
  const note = (text: string): Screen => screen.paragraph(text, { tone: "dim" });
  const shows = (what: Grouping): boolean => (by ?? what) === what;

  function table<T>(what: Grouping, items: T[], columns: Column[], cells: (item: T) => Text[]): T[] {
    const shown = by || namespace ? items : items.slice(0, MAX_ROWS);
    screen.gap();
    if (items.length > 0) screen.table(columns, shown.map(cells));
    else screen.line(`No ${what}s${namespace ? ` in ${namespace}` : ""}${unseen.length > 0 ? " could be seen" : ""}.`);
    if (shown.length < items.length) note(`And ${items.length - shown.length} more: \`zea capacity --by ${what}\``);
    return shown;
  }

  // The line on the largest node says it better.
  const lines = problems.filter(({ reason }) => reason !== "NoRoomForNodeLoss");
  for (const { severity, kind, name, message } of by ? lines : lines.slice(0, MAX_ROWS))
    screen.paragraph(`${kind} ${name}: ${message}`, { lead: toned(severity === "error" ? "bad" : "warn", "! ") });
  if (!by && lines.length > MAX_ROWS) note(`And ${lines.length - MAX_ROWS} more: \`zea capacity --by pool\``);

  if (shows("pool") && !namespace && !isTeam) {
    const names = [
      { title: "NODE", shrink: 10 },
      { title: "POOL", shrink: 8 },
    ];
    const columns = [...names, ...figures("SIZE", "USED", "FULL", "PROMISED", "OF SIZE"), { title: "RUNS OUT" }];
    const shown = table("pool", pools, columns, (pool) => poolCells(pool, now));
    for (const [why, group] of groupBy(shown, ({ forecast }) => forecast.state === "Unknown" && forecast.why)) {
      const which = group.length < shown.length ? ` for ${some(group.map(({ node, name }) => `${node}/${name}`))}` : "";
      if (why) note(`No forecast${which}: ${why}.`);
    }
    if (pools.length > 0) {
      const text = nodeLoss ? nodeLossText(nodeLoss) : "Not known, since not all could be seen.";
      const tone = nodeLoss && isBearable(nodeLoss) ? {} : { tone: "warn" as const };
      screen.heading("If the largest node is lost").paragraph(text, tone);
    }
  }
  if (shows("namespace") && (by || volumes.length > 0)) {
    const columns = [{ title: "NAMESPACE", shrink: 16 }, ...figures("VOLUMES"), ...USAGE_COLUMNS];
    table("namespace", namespaces, columns, (one) => [
      one.namespace || "(no claim)",
      `${one.volumes}`,
      ...usageCells(one),
    ]);
    const unmeasured = namespaces.reduce((sum, one) => sum + one.unmeasured, 0);
    if (unmeasured > 0) note(`The sums lack ${counted(unmeasured, "volume")} whose use is not known.`);
  }
  if (shows("volume")) {
    const hasFiles = volumes.some(({ fileSystemBytes }) => fileSystemBytes !== undefined);
    const columns = [{ title: "CLAIM", shrink: 24 }, ...USAGE_COLUMNS, ...(hasFiles ? figures("FILES") : [])];
    table("volume", volumes, columns, (one) => [
      one.claim ? `${one.namespace}/${one.claim}` : one.name,
      ...usageCells(one),
      size(one.fileSystemBytes),
    ]);
  }
  if (by !== "pool" && volumes.some((one) => one.snapshotBytesEstimated)) note("~ estimated from each pool's total");
}
