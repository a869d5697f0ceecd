/** Fits a status report on one screen, whatever the size of the cluster. */

import type { VolumeEntry } from "../../cluster/volumes.ts";
import { groupProblems, type Problem } from "../../diagnose/status/problem.ts";
import type { StatusReport } from "../../diagnose/status/report.ts";
import type { ScheduleEntry } from "../../diagnose/status/schedules.ts";
import { fullnessTone, isUp, type NodeEntry, type PoolEntry, percentOf } from "../../diagnose/status/storage.ts";
import { NODE_TONES, STATE_TONES } from "../../diagnose/tones.ts";
import { ageText, plural, sizeText } from "../../diagnose/words.ts";
import { groupBy } from "../../runtime/model/group.ts";
import { counted } from "../../runtime/model/words.ts";
import { Screen, type Shape, type Span, type Text, type Tone, toned, widthOf } from "./screen.ts";

/** How many entries of each section are shown, and how many lines a message may take. */
type Room = { problems: number; activities: number; volumes: number; totals: number; nodes: number; lines: number };
type Group = [Problem, ...Problem[]];
type Content = { report: StatusReport; problems: Group[]; totals: Text[][]; nodes: Text[][] };

/** Sections get one more line each in this order, until the screen is full. Problems get two. */
const FILL_ORDER = ["problems", "activities", "problems", "volumes", "totals", "nodes", "lines"] as const;
const MAX_MESSAGE_LINES = 4;
const NODE_COLUMNS = [
  { title: "NODE", shrink: 10 },
  { title: "STATE" },
  { title: "VOLS", right: true },
  { title: "POOL", shrink: 8 },
  { title: "TYPE", shrink: 5 },
  { title: "USED" },
  { title: "SIZE", right: true },
];

/** Without `height`, everything is shown. */
export function statusScreen(report: StatusReport, shape: Shape, height: number | undefined): Screen {
  const barWidth = shape.width >= 110 ? 30 : 10;
  const problems = groupProblems(report.problems);
  const countable = !report.unseen.some(({ part }) => part === "resources" || part === "pvs");
  const rowsOf = (node: NodeEntry): Text[][] => nodeRows(node, barWidth, countable);
  const byName = report.nodes.flatMap(rowsOf);
  const whole = { report, problems, totals: [], nodes: byName };
  if (!height) {
    const room = { problems: Infinity, activities: Infinity, volumes: Infinity, totals: 0, nodes: Infinity, lines: 0 };
    return draw(
      {
        ...whole,
        problems: problems.flatMap((group) => (isVolumes(group) ? [group] : group.map((one): Group => [one]))),
      },
      shape,
      room,
    );
  }
  const complete = fill(whole, shape, height);
  if (complete.room.nodes >= byName.length) return complete.screen;
  const nodes = [...report.nodes].sort((a, b) => urgency(b) - urgency(a)).flatMap(rowsOf);
  return fill({ ...whole, nodes, totals: totalRows(report.nodes, barWidth) }, shape, height).screen;
}

/** Problems of volumes are shown in a table of their own. */
const isVolumes = (group: Group): boolean => group[0].kind === "volume";

function subjectOf(group: Group): string {
  const [{ kind, name }, second, third] = group;
  if (!second) return `${kind} ${name}`;
  return `${group.length} ${plural(kind)}${isVolumes(group) ? "" : ` (${name}, ${second.name}${third ? ", …" : ""})`}`;
}

function fill(content: Content, shape: Shape, height: number): { screen: Screen; room: Room } {
  const { report, problems, totals, nodes } = content;
  const most: Room = {
    problems: problems.length,
    activities: report.activities.length,
    volumes: report.volumes?.unhealthy.length ?? 0,
    totals: totals.length,
    nodes: nodes.length,
    lines: MAX_MESSAGE_LINES,
  };
  let room: Room = { problems: 1, activities: 0, volumes: 0, totals: 0, nodes: 0, lines: 2 };
  for (let grew = true; grew; ) {
    grew = false;
    for (const section of FILL_ORDER) {
      const more = { ...room, [section]: room[section] + 1 };
      if (room[section] >= most[section] || draw(content, shape, more).rows > height) continue;
      room = more;
      grew = true;
    }
  }
  return { screen: draw(content, shape, room), room };
}

function draw({ report, problems, totals, nodes }: Content, shape: Shape, room: Room): Screen {
  const screen = new Screen(shape);
  const maxLines = room.lines || undefined;
  headline(screen, report);

  for (const [index, group] of problems.slice(0, room.problems).entries()) {
    const [{ severity, message, command }] = group;
    if (index === 0) screen.gap();
    screen.paragraph(`${subjectOf(group)}: ${message}`, {
      lead: severity === "error" ? toned("bad", "✗ ") : toned("warn", "! "),
      maxLines,
    });
    if (command) screen.command(command, "    ");
  }
  for (const [index, { kind, message }] of report.activities.slice(0, room.activities).entries()) {
    if (index === 0) screen.gap();
    screen.paragraph(message, { lead: toned("bold", kind.padEnd(9)), maxLines });
  }

  const unhealthy = report.volumes?.unhealthy ?? [];
  if (room.volumes > 0 && unhealthy.length > 0) {
    const columns = [{ title: "VOLUME", shrink: 24 }, { title: "STATE" }, { title: "DETAIL", shrink: 28 }];
    screen.gap().table(columns, unhealthy.slice(0, room.volumes).map(volumeRow));
  }
  const rows = [...totals.slice(0, room.totals), ...nodes.slice(0, room.nodes)];
  if (rows.length > 0) screen.gap().table(NODE_COLUMNS, rows);

  const hidden = [
    [problems.slice(room.problems).flat().length, "problem"],
    [report.activities.length - room.activities, "operation"],
    [unhealthy.length - room.volumes, "volume"],
    [nodes.slice(room.nodes).filter(([name]) => name).length, "node"],
  ] as const;
  const rest = hidden.flatMap(([count, noun]) => (count > 0 ? counted(count, noun) : []));
  const { count = 0, sizeBytes = 0 } = report.orphans ?? {};
  const isCut = rest.length > 0 || nodes.length > room.nodes;
  if (isCut || count > 0) screen.gap();
  if (count > 0) screen.paragraph(`${counted(count, "orphan")}, ${sizeText(sizeBytes)}: \`zea volumes --orphans\``);
  if (isCut)
    screen.paragraph(`Not shown: ${rest.join(", ") || "some pools"}. See \`zea status --all\``, { tone: "dim" });
  screen.unseen(report.unseen, maxLines);
  const isTeam = report.unseen.some(({ part, cause }) => part === "pvs" && cause === "forbidden");
  return isTeam ? screen.paragraph("With rights in one namespace, run `zea volumes -n NAMESPACE`.") : screen;
}

function headline(screen: Screen, report: StatusReport): void {
  const { problems, nodes, volumes, schedules = [], linstorVersion, unseen } = report;
  const count = (wanted: string): number => problems.filter(({ severity }) => severity === wanted).length;
  const found = ["error", "warning"].flatMap((severity) => (count(severity) ? counted(count(severity), severity) : []));
  const calm = unseen.length > 0 ? toned("warn", "Health unknown") : toned("good", "Healthy");
  const verdict = found.length > 0 ? toned(count("error") ? "bad" : "warn", found.join(", ")) : calm;
  const up = nodes.filter(isUp).length;
  const figures = [
    // Without the data, a ratio would count unread items as down.
    nodes.some(({ state }) => state === "Unknown")
      ? counted(nodes.length, "node")
      : nodes.length > 0 && `${up}/${nodes.length} nodes up`,
    volumes?.states.Unknown
      ? counted(volumes.total, "volume")
      : volumes && `${volumes.states.Healthy ?? 0}/${volumes.total} volumes healthy`,
    schedulesFigure(schedules),
    linstorVersion && `LINSTOR ${linstorVersion}`,
  ];
  const parts = [verdict, ...figures.flatMap((figure) => (figure ? [toned("dim", " · "), figure] : []))];
  screen.clipped(widthOf(parts) > screen.width && parts.length > 3 ? parts.slice(0, -2) : parts);
}

/** Of several last successes, the oldest. */
function schedulesFigure(schedules: ScheduleEntry[]): string | undefined {
  const active = schedules.filter(({ state }) => state !== "Suspended");
  const [oldest] = active.flatMap(({ lastSuccessfulTime }) => lastSuccessfulTime ?? []).sort();
  const share = `${active.filter(({ reason }) => !reason).length}/${schedules.length} schedules ok`;
  const success = active.length > 1 ? "oldest success" : "last success";
  return schedules[0] && (oldest ? `${share}, ${success} ${ageText(oldest, new Date())} ago` : share);
}

function bar(percent: number, width: number, tone: Tone): Span[] {
  const filled = Math.round((Math.min(Math.max(percent, 0), 100) / 100) * width);
  return [
    toned(tone, "█".repeat(filled)),
    toned("dim", "░".repeat(width - filled)),
    `${Math.floor(percent)}%`.padStart(5),
  ];
}

function volumeRow({ name, claim, state, message = "", syncPercent, replicas }: VolumeEntry): Text[] {
  const behind = replicas.flatMap(({ node, healthy }) => (healthy ? [] : node)).join(", ");
  const detail = syncPercent === undefined ? message : [...bar(syncPercent, 10, "warn"), ` to ${behind}`];
  return [claim ?? name, toned(STATE_TONES[state], state), detail];
}

function poolCells(pool: PoolEntry, barWidth: number): Text[] {
  const percent = percentOf(pool);
  const unknown = pool.problem ? toned("bad", "not usable") : toned("dim", "unknown");
  const used = percent === undefined || pool.problem ? unknown : bar(percent, barWidth, fullnessTone(percent));
  return [
    pool.name,
    pool.kind === "local" ? `local ${pool.type}` : pool.type,
    used,
    pool.totalBytes ? sizeText(pool.totalBytes) : "",
  ];
}

function nodeRows({ name, state, volumes, pools }: NodeEntry, barWidth: number, countable: boolean): Text[][] {
  const own = [name, toned(NODE_TONES[state] ?? "bad", state), countable ? String(volumes) : "?"];
  if (pools.length === 0) return [own];
  return pools.map((pool, index) => [...(index === 0 ? own : ["", "", ""]), ...poolCells(pool, barWidth)]);
}

function urgency({ state, problem, pools }: NodeEntry): number {
  const fullest = Math.max(0, ...pools.map((pool) => (pool.problem ? 101 : (percentOf(pool) ?? 0))));
  return (problem || !NODE_TONES[state] ? 400 : state === "Ready" ? 0 : 200) + fullest;
}

/** One row for all pools of a name, for when the nodes do not all fit. */
function totalRows(nodes: NodeEntry[], barWidth: number): Text[][] {
  const groups = groupBy(
    nodes.flatMap(({ pools }) => pools),
    ({ kind, name }) => `${kind}/${name}`,
  );
  return [...groups.values()].map((pools) => {
    const [{ name, kind, type }] = pools;
    const measured = pools.filter(({ usedBytes }) => usedBytes !== undefined);
    const spaces = [...new Map(measured.map((pool, index) => [pool.sharedSpace ?? index, pool])).values()];
    const sum = (field: "usedBytes" | "totalBytes"): number =>
      spaces.reduce((all, pool) => all + (pool[field] ?? 0), 0);
    const total = { name, kind, type, usedBytes: sum("usedBytes"), totalBytes: sum("totalBytes") };
    return [toned("bold", `all ${pools.length}`), "", "", ...poolCells(total, barWidth)];
  });
}
