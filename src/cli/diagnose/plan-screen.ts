/** A plan for people: what cannot be undone comes first, and what is the same on many nodes is said once. */
import type { LinstorChange, VolumeEffect, WorkloadEffect } from "../../decide/forecast.ts";
import type { FieldChange, ObjectChange } from "../../diagnose/plan/diff.ts";
import type { Plan } from "../../diagnose/plan/report.ts";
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

function grouped<T>(items: T[], key: (item: T) => unknown): [T, ...T[]][] {
  const groups = new Map<string, [T, ...T[]]>();
  for (const item of items) {
    const text = JSON.stringify(key(item));
    const group = groups.get(text);
    if (group) group.push(item);
    else groups.set(text, [item]);
  }
  return [...groups.values()];
}

function valueText(value: unknown): string {
  if (typeof value === "string") return value === "" ? '""' : value.replaceAll("\n", " ⏎ ");
  if (Array.isArray(value)) return `[${value.map(valueText).join(", ")}]`;
  if (typeof value !== "object" || value === null) return String(value);
  return `{${Object.entries(value)
    .map(([key, one]) => `${key}: ${valueText(one)}`)
    .join(", ")}}`;
}

export function drawPlan(screen: Screen, plan: Plan, verbose: boolean): void {
  new Drawing(screen, verbose).draw(plan);
}

class Drawing {
  readonly #screen: Screen;
  readonly #verbose: boolean;

  constructor(screen: Screen, verbose: boolean) {
    this.#screen = screen;
    this.#verbose = verbose;
  }

  draw(plan: Plan): void {
    const screen = this.#screen;
    for (const { severity, text } of plan.findings) screen.paragraph(text, { tone: TONES[severity] });
    this.#formats(plan);
    // A volume that is left with no copy is never cut off the end of the list.
    const atStake = plan.volumes.filter(({ copiesLeft }) => copiesLeft === 0);
    const volumes = [...atStake, ...plan.volumes.filter(({ copiesLeft }) => copiesLeft > 0)];
    this.#section("Volumes", volumes, (one) => this.#volume(one), Math.max(LIMIT.entries, atStake.length));
    const workloads = grouped(plan.workloads, ({ volume, pods, ...rest }) => [rest, pods.length > 0 ? pods : volume]);
    // What is worse than a pause must not be cut off the end of the list.
    workloads.sort(([a], [b]) => Number(a.effect === "paused") - Number(b.effect === "paused"));
    this.#section("Workloads", workloads, (group) => this.#workload(group));
    this.#section(
      "Problems afterwards",
      grouped(plan.problems, ({ message }) => message),
      (group) => {
        const nodes = this.#names(group.flatMap(({ node }) => node ?? []));
        const lead = ["  ", toned(TONES[group[0].severity], "! ")];
        screen.paragraph(`${nodes ? `${nodes}: ` : ""}${group[0].message}`, { lead });
      },
    );
    this.#section("Your changes", plan.applied, (one) => this.#objects([one]), Infinity);
    const satellites = grouped(plan.satellites, ({ node, action, why }) => [action, why.replaceAll(node, "")]);
    this.#section("Satellites", satellites, (group) => {
      const [{ action, why }] = group;
      this.#entry(SATELLITE_MARK[action], `${SATELLITE_WORDS[action]}: ${this.#names(group.map(({ node }) => node))}`);
      if (action !== "add") screen.paragraph(why, { lead: "      ", tone: "dim" });
    });
    this.#restarts(plan);
    const inLinstor = grouped(plan.linstor, ({ node, name, properties, ...rest }) => [
      rest,
      rest.kind === "connection" || name,
      rest.kind === "node" && rest.action === "create" ? [] : properties,
    ]);
    this.#section("LINSTOR", inLinstor, (group) => this.#linstor(group));
    const objects = grouped(plan.objects, ({ action, kind, fields }) => [action, kind, fields]);
    this.#section("Objects that the operator writes", objects, (group) => this.#objects(group));
    screen.gap();
    for (const note of plan.notes) screen.paragraph(note, { lead: toned("warn", "! ") });
    screen.gap().paragraph(summary(plan), { tone: "bold" });
  }

  #names(names: string[]): string {
    return some(names, ", ", this.#verbose ? Infinity : 6);
  }

  #entry(mark: Span, text: string): void {
    this.#screen.paragraph(text, { lead: ["  ", mark] });
  }

  #section<T>(title: string, items: T[], draw: (item: T) => void, limit = LIMIT.entries): void {
    if (items.length > 0) this.#screen.heading(title);
    this.#some(items, draw, limit, "  ");
  }

  #some<T>(items: T[], draw: (item: T) => void, limit: number, indent: string): void {
    const shown = this.#verbose || items.length <= limit + 1 ? items : items.slice(0, limit);
    shown.forEach(draw);
    if (shown !== items) this.#screen.line(indent, toned("dim", `and ${items.length - limit} more; see --verbose`));
  }

  /** Never shortened. */
  #formats({ formats }: Plan): void {
    if (formats.length > 0) this.#screen.gap().line(toned("bad", "DEVICES FORMATTED"));
    for (const group of grouped(formats, ({ node: _, ...rest }) => rest)) {
      const [{ device, pool, probed, already, local }] = group;
      const state = `${probed ? "blank now" : "if blank: not checked"}${already ? "; due even without this change" : ""}`;
      this.#entry(
        toned("bad", "! "),
        `${device} on ${group.map(({ node }) => node).join(", ")} for ${local ? "device class" : "pool"} ${pool} (${state})`,
      );
    }
  }

  #volume({ volume, claim, effect, nodes, copies, copiesLeft }: VolumeEffect): void {
    const where = this.#names(nodes);
    const texts = {
      reduced: `goes from ${copies} good copies to ${copiesLeft}, without ${where}`,
      unavailable: `has no good copy left without ${where}`,
      deleted: `is DELETED with its claim to evacuate ${where}, as its evacuation-action asks`,
      stranded: `is local: its only copy stays on ${where}, and is lost with that machine`,
      interrupted: `has its only copy on ${where}, and may pause while that satellite restarts`,
    };
    this.#entry(
      toned(effect === "interrupted" ? "warn" : "bad", "! "),
      `${volume}${claim ? ` (claim ${claim})` : ""} ${texts[effect]}`,
    );
  }

  #workload(group: [WorkloadEffect, ...WorkloadEffect[]]): void {
    const [{ node, pods, satellites, effect }] = group;
    const volumes = `${this.#names(group.map(({ volume }) => volume))} on ${node}`;
    const texts = {
      paused: "I/O pauses",
      errors: "I/O fails",
      evicted: "I/O pauses, and Piraeus's fail-over agent may evict the pod,",
    };
    const subject = pods.length > 0 ? `${this.#names(pods)} (${volumes})` : volumes;
    const text = `${subject}: ${texts[effect]} while the satellite on ${satellites.join(" or ")} restarts`;
    this.#entry(toned(effect === "paused" ? "warn" : "bad", "! "), text);
  }

  #restarts({ restarts, rollout: { swapped, repaired, waves, blocked } }: Plan): void {
    const lines = [
      ...restarts.map(({ kind, name, nodes }) => `${kind} ${name}: ${counted(nodes.length, "pod")}`),
      ...(swapped.length > 0 ? [`satellites get the new LINSTOR in their running pods: ${this.#names(swapped)}`] : []),
      ...(repaired.length > 0 ? [`satellites that do not work, at once: ${this.#names(repaired)}`] : []),
      ...waves.map((nodes, index) => `satellites, wave ${index + 1}: ${this.#names(nodes)}`),
    ];
    if (lines.length > 0 || blocked) this.#screen.heading("Restarts");
    this.#some(lines, (line) => this.#entry(MARK.update, line), LIMIT.entries, "  ");
    if (blocked) this.#entry(toned("bad", "! "), `satellites that wait: ${this.#names(blocked.nodes)}\n${blocked.why}`);
  }

  #linstor(group: [LinstorChange, ...LinstorChange[]]): void {
    const [{ action, kind, name, detail, properties = [] }] = group;
    const nodes = this.#names(
      group.map((one) => (kind === "connection" ? `${one.node}/${one.name}` : (one.node ?? ""))),
    );
    const subject = kind === "pool" || kind === "interface" ? `${kind} ${name} on ${nodes}` : `${kind} ${nodes}`;
    this.#entry(MARK[action], `${subject}${detail ? `: ${detail}` : ""}`);
    if (kind !== "node" || action !== "create")
      this.#fields(properties.map(({ key, ...rest }) => ({ path: key, ...rest })));
  }

  #objects(group: [ObjectChange, ...ObjectChange[]]): void {
    const [{ action, kind, fields }] = group;
    const names = group.map(({ name }) => name);
    this.#entry(MARK[action], `${kind} ${some(names, ", ", this.#verbose ? Infinity : 3)}`);
    this.#fields(fields);
  }

  #fields(fields: FieldChange[]): void {
    const screen = this.#screen;
    const draw = ({ path, before, after }: FieldChange): void => {
      const [old, next] = [before, after].map((value) => (value === undefined ? undefined : valueText(value)));
      const mark = old === undefined ? MARK.create : next === undefined ? MARK.delete : MARK.update;
      const line = ["    ", mark, `${path}: `, [old, next].filter((one) => one !== undefined).join(" → ")];
      if (widthOf(line) <= screen.width) return void screen.line(line);
      screen.line("    ", mark, `${path}:`);
      const limit = this.#verbose ? {} : { maxLines: 3 };
      if (old !== undefined) screen.paragraph(old, { lead: ["        ", MARK.delete], ...limit });
      if (next !== undefined) screen.paragraph(next, { lead: ["        ", MARK.create], ...limit });
    };
    this.#some(fields, draw, LIMIT.fields, "      ");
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
