/** A plan for people: what cannot be undone comes first, and what is the same on many nodes is said once. */

import type { LinstorChange, VolumeEffect, WorkloadEffect } from "../../decide/forecast.ts";
import type { FieldChange, ObjectChange } from "../../diagnose/plan/diff.ts";
import type { Plan } from "../../diagnose/plan/report.ts";
import { groupsOf } from "../../runtime/model/group.ts";
import { counted, some } from "../../runtime/model/words.ts";
import { type Screen, type Span, toned, widthOf } from "./screen.ts";

const MARK = { create: toned("good", "+ "), update: toned("warn", "~ "), delete: toned("bad", "- ") };
const SATELLITE_MARK = {
  add: MARK.create,
  remove: MARK.delete,
  evacuate: MARK.delete,
  replace: MARK.update,
  keep: toned("warn", "! "),
};
const SATELLITE_WORDS = {
  add: "added",
  remove: "removed",
  evacuate: "evacuated, then removed",
  replace: "replaced",
  keep: "kept",
};
const TONES = { error: "bad", warning: "warn", note: "dim" } as const;
/** Lines in a section, and fields of an object, unless all are asked for. */
const LIMIT = { entries: 12, fields: 8 };

function valueText(value: unknown): string {
  if (typeof value === "string") return value === "" ? '""' : value.replaceAll("\n", " ⏎ ");
  if (Array.isArray(value)) return `[${value.map(valueText).join(", ")}]`;
  if (typeof value !== "object" || value === null) return String(value);
  return `{${Object.entries(value)
    .map(([key, one]) => `${key}: ${valueText(one)}`)
    .join(", ")}}`;
}

export function drawPlan(screen: Screen, plan: Plan, verbose: boolean): void {
  for (const { severity, text } of plan.findings) screen.paragraph(text, { tone: TONES[severity] });
  drawFormats(plan);
  // A volume that is left with no copy is never cut off the end of the list.
  const atStake = plan.volumes.filter(({ copiesLeft }) => copiesLeft === 0);
  const volumes = [...atStake, ...plan.volumes.filter(({ copiesLeft }) => copiesLeft > 0)];
  drawSection("Volumes", volumes, drawVolume, Math.max(LIMIT.entries, atStake.length));
  const workloads = groupsOf(plan.workloads, ({ volume, pods, ...rest }) => [rest, pods.length > 0 ? pods : volume]);
  // What is worse than a pause must not be cut off the end of the list.
  workloads.sort(([a], [b]) => Number(a.effect === "paused") - Number(b.effect === "paused"));
  drawSection("Workloads", workloads, drawWorkload);
  drawSection(
    "Problems afterwards",
    groupsOf(plan.problems, ({ message }) => message),
    (group) => {
      const nodes = listed(group.flatMap(({ node }) => node ?? []));
      const lead = ["  ", toned(TONES[group[0].severity], "! ")];
      screen.paragraph(`${nodes ? `${nodes}: ` : ""}${group[0].message}`, { lead });
    },
  );
  drawSection("Your changes", plan.applied, (one) => drawObjects([one]), Infinity);
  const satellites = groupsOf(plan.satellites, ({ node, action, why }) => [action, why.replaceAll(node, "")]);
  drawSection("Satellites", satellites, (group) => {
    const [{ action, why }] = group;
    drawEntry(SATELLITE_MARK[action], `${SATELLITE_WORDS[action]}: ${listed(group.map(({ node }) => node))}`);
    if (action !== "add") screen.paragraph(why, { lead: "      ", tone: "dim" });
  });
  drawRestarts(plan);
  const inLinstor = groupsOf(plan.linstor, ({ node, name, properties, ...rest }) => [
    rest,
    rest.kind === "connection" || name,
    rest.kind === "node" && rest.action === "create" ? [] : properties,
  ]);
  drawSection("LINSTOR", inLinstor, drawLinstor);
  const objects = groupsOf(plan.objects, ({ action, kind, fields }) => [action, kind, fields]);
  drawSection("Objects that the operator writes", objects, drawObjects);
  screen.gap();
  for (const note of plan.notes) screen.paragraph(note, { lead: toned("warn", "! ") });
  screen.gap().paragraph(summary(plan), { tone: "bold" });

  function listed(names: string[]): string {
    return some(names, ", ", verbose ? Infinity : 6);
  }

  function drawEntry(mark: Span, text: string): void {
    screen.paragraph(text, { lead: ["  ", mark] });
  }

  function drawSection<T>(title: string, items: T[], draw: (item: T) => void, limit = LIMIT.entries): void {
    if (items.length > 0) screen.heading(title);
    drawSome(items, draw, limit, "  ");
  }

  function drawSome<T>(items: T[], draw: (item: T) => void, limit: number, indent: string): void {
    const shown = verbose || items.length <= limit + 1 ? items : items.slice(0, limit);
    shown.forEach(draw);
    if (shown !== items) screen.line(indent, toned("dim", `and ${items.length - limit} more; see --verbose`));
  }

  /** Never shortened. */
  function drawFormats({ formats }: Plan): void {
    if (formats.length > 0) screen.heading("DEVICES FORMATTED", "bad");
    for (const group of groupsOf(formats, ({ node: _, ...rest }) => rest)) {
      const [{ device, pool, probed, already, local }] = group;
      const state = `${probed ? "blank now" : "if blank: not checked"}${already ? "; due even without this change" : ""}`;
      drawEntry(
        toned("bad", "! "),
        `${device} on ${group.map(({ node }) => node).join(", ")} for ${local ? "device class" : "pool"} ${pool} (${state})`,
      );
    }
  }

  function drawVolume({ volume, claim, effect, nodes, copies, copiesLeft }: VolumeEffect): void {
    const where = listed(nodes);
    const texts = {
      reduced: `goes from ${copies} good copies to ${copiesLeft}, without ${where}`,
      unavailable: `has no good copy left without ${where}`,
      deleted: `is DELETED with its claim to evacuate ${where}, as its evacuation-action asks`,
      stranded: `is local: its only copy stays on ${where}, and is lost with that machine`,
      interrupted: `has its only copy on ${where}, and may pause while that satellite restarts`,
    };
    drawEntry(
      toned(effect === "interrupted" ? "warn" : "bad", "! "),
      `${volume}${claim ? ` (claim ${claim})` : ""} ${texts[effect]}`,
    );
  }

  function drawWorkload(group: [WorkloadEffect, ...WorkloadEffect[]]): void {
    const [{ node, pods, satellites, effect }] = group;
    const volumes = `${listed(group.map(({ volume }) => volume))} on ${node}`;
    const texts = {
      paused: "I/O pauses",
      errors: "I/O fails",
      evicted: "I/O pauses, and Piraeus's fail-over agent may evict the pod,",
    };
    const subject = pods.length > 0 ? `${listed(pods)} (${volumes})` : volumes;
    const text = `${subject}: ${texts[effect]} while the satellite on ${satellites.join(" or ")} restarts`;
    drawEntry(toned(effect === "paused" ? "warn" : "bad", "! "), text);
  }

  function drawRestarts({ restarts, rollout: { swapped, repaired, waves, blocked } }: Plan): void {
    const lines = [
      ...restarts.map(({ kind, name, nodes }) => `${kind} ${name}: ${counted(nodes.length, "pod")}`),
      ...(swapped.length > 0 ? [`satellites get the new LINSTOR in their running pods: ${listed(swapped)}`] : []),
      ...(repaired.length > 0 ? [`satellites that do not work, at once: ${listed(repaired)}`] : []),
      ...waves.map((nodes, index) => `satellites, wave ${index + 1}: ${listed(nodes)}`),
    ];
    if (lines.length > 0 || blocked) screen.heading("Restarts");
    drawSome(lines, (line) => drawEntry(MARK.update, line), LIMIT.entries, "  ");
    if (blocked) drawEntry(toned("bad", "! "), `satellites that wait: ${listed(blocked.nodes)}\n${blocked.why}`);
  }

  function drawLinstor(group: [LinstorChange, ...LinstorChange[]]): void {
    const [{ action, kind, name, detail, properties = [] }] = group;
    const nodes = listed(group.map((one) => (kind === "connection" ? `${one.node}/${one.name}` : (one.node ?? ""))));
    const subject = kind === "pool" || kind === "interface" ? `${kind} ${name} on ${nodes}` : `${kind} ${nodes}`;
    drawEntry(MARK[action], `${subject}${detail ? `: ${detail}` : ""}`);
    if (kind !== "node" || action !== "create")
      drawFields(properties.map(({ key, ...rest }) => ({ path: key, ...rest })));
  }

  function drawObjects(group: [ObjectChange, ...ObjectChange[]]): void {
    const [{ action, kind, fields }] = group;
    const names = group.map(({ name }) => name);
    drawEntry(MARK[action], `${kind} ${some(names, ", ", verbose ? Infinity : 3)}`);
    drawFields(fields);
  }

  function drawFields(fields: FieldChange[]): void {
    const draw = ({ path, before, after }: FieldChange): void => {
      const [old, next] = [before, after].map((value) => (value === undefined ? undefined : valueText(value)));
      const mark = old === undefined ? MARK.create : next === undefined ? MARK.delete : MARK.update;
      const line = ["    ", mark, `${path}: `, [old, next].filter((one) => one !== undefined).join(" → ")];
      if (widthOf(line) <= screen.width) return void screen.line(line);
      screen.line("    ", mark, `${path}:`);
      const limit = verbose ? {} : { maxLines: 3 };
      if (old !== undefined) screen.paragraph(old, { lead: ["        ", MARK.delete], ...limit });
      if (next !== undefined) screen.paragraph(next, { lead: ["        ", MARK.create], ...limit });
    };
    drawSome(fields, draw, LIMIT.fields, "      ");
  }
}

function summary({ findings, changes, applied, objects, formats, rollout, volumes, unseen }: Plan): string {
  const refused = findings.some(({ severity }) => severity === "error")
    ? "There are errors, so not all would be applied. "
    : "";
  if (!changes)
    return refused
      ? `${refused}Nothing else changes.`
      : unseen.length > 0
        ? "No changes in what could be seen."
        : "No changes.";
  const restarted = rollout.waves.flat().length + rollout.repaired.length + (rollout.blocked?.nodes.length ?? 0);
  const having = (...effects: string[]): number => volumes.filter(({ effect }) => effects.includes(effect)).length;
  const parts: [number, string, string][] = [
    [applied.length + objects.length, "object", "to change"],
    [restarted, "satellite", "to restart"],
    [formats.length, "device", "to format"],
    [having("reduced", "unavailable"), "volume", "with fewer copies"],
    [having("deleted"), "volume", "to delete"],
    [having("stranded"), "local volume", "left behind"],
  ];
  const counts = parts.filter(([count]) => count > 0).map(([count, noun, rest]) => `${counted(count, noun)} ${rest}`);
  return `${refused}Plan: ${counts.join(", ")}.`;
}
