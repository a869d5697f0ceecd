/**
 * lvmd.yaml. TopoLVM's embedded lvmd never checked the file, so files in use break its rules. What worked there only
 * warns here, and a class that cannot work leaves the others alone.
 */

import { isAbsolute, resolve } from "node:path";
import { isRecord } from "../../kube/model/object.ts";
import { readYaml, YamlError } from "../../kube/model/yaml.ts";
import { checkSelector, type DiskSelector, diskSelector } from "../disks.ts";
import { optionMistake } from "./options.ts";
import { Section } from "./section.ts";

export const DEFAULT_CONFIG_PATH = "/etc/topolvm/lvmd.yaml";
export const DEFAULT_LVMD_SOCKET = "/run/topolvm/lvmd.sock";

type Named = { name: string; isDefault: boolean };
export type GroupClass = Named & {
  type: "thick" | "thin";
  group: string;
  spareBytes: number;
  /** For lvcreate. */
  options: string[];
  /** The disks from which to make the group, and the thin pool, where it does not exist. */
  selector?: DiskSelector;
  pool?: { name: string; ratio: number; needsZeroing: boolean } | undefined;
};
export type FileClass = Named & {
  type: "file";
  directory: string;
  sizeBytes: number;
  spareBytes: number;
  /** How long a copy may keep its source frozen. */
  freezeSeconds: number;
};
export type UnusableClass = Named & { type: "unusable"; problem: string };
export type DeviceClass = GroupClass | FileClass | UnusableClass;

export type Config = {
  socket: string;
  commandPrefix: string[] | undefined;
  classes: DeviceClass[];
  optionClasses: Map<string, string[]>;
  warnings: string[];
  /** Those of the warnings that keep a class or an option class from making volumes. */
  faults: string[];
};

const GIB = 2 ** 30;
const KEYS = ["socket-name", "lvm-command-prefix", "device-classes", "lvcreate-option-classes"];
const CLASS_KEYS = [
  ...["name", "default", "type", "volume-group", "spare-gb", "stripe", "stripe-size", "lvcreate-options"],
  ...["thin-pool", "file", "disk-selector"],
];

/** Throws an error that names the file, line, field and remedy. */
export function parseConfig(text: string, file: string): Config {
  let documents: ReturnType<typeof readYaml>;
  try {
    documents = readYaml(text);
  } catch (error) {
    throw error instanceof YamlError ? new Error(`${file}:${error.line}: ${error.reason}`) : error;
  }
  const [document, second] = documents;
  if (!document) throw new Error(`${file} is empty; list at least one class under device-classes`);
  const warnings = document.duplicates.map(
    ({ line, path }) => `${file}:${line}: ${path.at(-1)} is given twice, and the later one counts; remove one`,
  );
  if (second) warnings.push(`${file}:${second.locate([]).line}: only the first YAML document is read; merge them`);
  const faults: string[] = [];
  const root = new Section({ file, document, warnings, faults }, [], document.value, KEYS);

  const optionClasses = new Map<string, string[]>();
  for (const entry of root.sections("lvcreate-option-classes", ["name", "options"])) {
    const name = entry.text("name") ?? "";
    if (optionClasses.has(name))
      entry.warn("name", "an earlier option class has this name, and is ignored; rename one");
    optionClasses.set(name, lvcreateOptions(entry, "options"));
  }
  const prefix = root.texts("lvm-command-prefix");
  if (/^\S+\s+[-/]|^sudo\s/.test(prefix?.[0] ?? "")) {
    root.fault("lvm-command-prefix", "no shell splits this into words; give each its own item of the list");
  }
  return {
    socket: root.text("socket-name") || DEFAULT_LVMD_SOCKET,
    commandPrefix: prefix?.length ? prefix : undefined,
    classes: classesOf(root),
    optionClasses,
    warnings,
    faults,
  };
}

function classesOf(root: Section): DeviceClass[] {
  let classes: DeviceClass[] = [];
  for (const entry of root.sections("device-classes", CLASS_KEYS)) {
    const next = classOf(entry);
    const namesake = classes.find(({ name }) => name === next.name);
    if (namesake?.isDefault && !next.isDefault) entry.fail("name", "the default class has this name too; rename one");
    if (namesake) entry.warn("name", "an earlier class has this name, and is ignored; rename one");
    classes = classes.filter((other) => other !== namesake);

    const earlierDefault = next.isDefault && classes.find(({ isDefault }) => isDefault);
    if (earlierDefault) {
      entry.warn("default", `${earlierDefault.name} is marked too, and the later one counts; mark only one`);
      earlierDefault.isDefault = false;
    }
    const sharer = classes.find((other) => spaceOf(other) === spaceOf(next));
    if (sharer && next.type === "file") entry.fail("file", `${sharer.name} has this directory too; give each its own`);
    if (sharer) {
      entry.warn("volume-group", `${sharer.name} offers the same space; use one class with lvcreate-option-classes`);
    }
    const mate = "group" in next && classes.find((other) => "group" in other && other.group === next.group);
    if (mate && ("selector" in mate || "selector" in next))
      entry.fail("volume-group", `${mate.name} has this group too; a class with a disk-selector needs its own`);
    classes.push(next);
  }
  if (classes.length === 0) root.fail("device-classes", "there is no class; list at least one");
  return classes;
}

/** Equal for classes that draw on the same space. */
export function spaceOf(entry: DeviceClass): string {
  if (entry.type === "unusable") return `?${entry.name}`;
  return entry.type === "file" ? entry.directory : `${entry.group}/${entry.pool?.name ?? ""}`;
}

function classOf(entry: Section): DeviceClass {
  const name = entry.text("name") ?? "";
  // It becomes part of an annotation's key, so no other name can ever have worked.
  if (!/^[a-z0-9]([\w.-]{0,61}[a-z0-9])?$/i.test(name)) {
    entry.fail("name", "write up to 63 letters, digits, '-', '_' or '.', with a letter or digit at both ends");
  }
  const named = { name, isDefault: entry.flag("default") ?? false };
  const unusable = (key: string, why: string): UnusableClass => ({
    ...named,
    type: "unusable",
    problem: entry.fault(key, why),
  });
  const type = entry.text("type") || "thick";
  if (type === "file") return { ...named, ...fileOf(entry) };
  if (type !== "thick" && type !== "thin") return unusable("type", "write thick, thin or file");
  if (entry.has("file")) entry.warn("file", "this has no effect; add type: file, or remove it");

  const group = entry.text("volume-group") ?? "";
  if (!isLvmName(group)) return unusable("volume-group", "write the name of a volume group, as vgs shows it");
  const spareBytes = Math.round((entry.number("spare-gb") ?? 10) * GIB);
  const common = { ...named, group, spareBytes, options: optionsOf(entry), ...selectorOf(entry) };
  const thin = entry.section("thin-pool", ["name", "overprovision-ratio", "require-zeroing"]);
  if (type === "thick") {
    if (thin) entry.warn("thin-pool", "this has no effect; add type: thin, or remove it");
    return { ...common, type };
  }
  const pool = {
    name: thin?.text("name") ?? "",
    ratio: thin?.number("overprovision-ratio") ?? 0,
    needsZeroing: thin?.flag("require-zeroing") ?? true,
  };
  if (!isLvmName(pool.name)) return unusable("thin-pool", "give the name of a thin pool, as lvs shows it");
  if (pool.ratio < 1) thin?.warn("overprovision-ratio", `only ${pool.ratio} of the pool is offered; write 1.0 or more`);
  return { ...common, type, pool };
}

/** Unlike elsewhere in the file, an unknown key is an error: without it, the selector would take more disks. */
function selectorOf(entry: Section): { selector?: DiskSelector } {
  const given = entry.raw("disk-selector");
  if (given === undefined) return {};
  const camel = (key: string): string => key.replace(/-(\w)/g, (_, letter: string) => letter.toUpperCase());
  const fields = isRecord(given) && Object.fromEntries(Object.entries(given).map(([key, one]) => [camel(key), one]));
  const selector =
    diskSelector.strict().safeParse(fields).data ??
    entry.fail(
      "disk-selector",
      "write min-size, max-size, model and stable-name as text, rotational and add-new-disks as true or false, and no other key",
    );
  for (const { message, remedy } of checkSelector(selector, [])) entry.fail("disk-selector", `${message}; ${remedy}`);
  return { selector };
}

function optionsOf(entry: Section): string[] {
  const [stripes, size] = [entry.number("stripe"), entry.text("stripe-size")];
  if (stripes !== undefined && !Number.isInteger(stripes)) entry.fail("stripe", "write a whole number");
  if (size && !stripes) entry.warn("stripe-size", "this has no effect; add stripe, or remove it");
  if (size && !/^\d+[kmgtpebs]?$/i.test(size))
    entry.warn("stripe-size", "LVM may refuse this; write a size such as 64k");
  const striping = stripes ? ["-i", String(stripes), ...(size ? ["-I", size] : [])] : [];
  return [...striping, ...lvcreateOptions(entry, "lvcreate-options")];
}

function lvcreateOptions(entry: Section, key: string): string[] {
  const options = entry.texts(key) ?? [];
  const mistake = optionMistake(options);
  if (mistake) entry.fault(key, mistake);
  return options;
}

function fileOf(entry: Section): Omit<FileClass, keyof Named> {
  const file =
    entry.section("file", ["directory", "size-gb", "freeze-seconds"]) ??
    entry.fail("file", "give directory and size-gb");
  const directory = file.text("directory") ?? "";
  if (!isAbsolute(directory) || /\p{Cc}/u.test(directory)) file.fail("directory", "write an absolute path");
  const size = file.number("size-gb") || file.fail("size-gb", "give the GiB that all volumes together may take");
  const freezeSeconds = file.number("freeze-seconds") ?? 60;
  if (freezeSeconds < 1 || freezeSeconds > 86_400) file.fail("freeze-seconds", "write a number from 1 to 86400");
  for (const key of ["volume-group", "thin-pool", "stripe", "stripe-size", "lvcreate-options", "disk-selector"]) {
    if (entry.has(key)) entry.warn(key, "this has no effect on a file class; remove it");
  }
  return {
    type: "file",
    directory: resolve(directory),
    sizeBytes: Math.floor(size * GIB),
    spareBytes: Math.round((entry.number("spare-gb") ?? 0) * GIB),
    freezeSeconds,
  };
}

function isLvmName(name: string): boolean {
  return /^[\w+.][\w+.-]{0,126}$/.test(name) && name !== "." && name !== "..";
}
