/** Whether a node has the LVM and the devices that its pools and device classes name. */

import type { GroupClass } from "../../api/lvmd/config.ts";
import { currentCondition } from "../../kube/model/conditions.ts";
import { diagnosis, fromCondition } from "../../reasons/catalogue.ts";
import { MODULE_LOADER } from "../../render/platform.ts";
import { shellWord } from "../../runtime/model/words.ts";
import { deviceClassReason } from "../class-rules.ts";
import type { HostFacts } from "./host-facts.ts";
import type { HostInspection } from "./kernel.ts";
import type { NodeRequirements, Pool } from "./needs.ts";
import { about, type CheckResult, type Reporter } from "./result.ts";

const isLvm = ({ provider }: Pool): boolean => provider.startsWith("LVM");
const groupOf = ({ backend }: Pool): string => backend.split("/")[0] ?? "";

export const newPools = ({ satellite }: NodeRequirements): Pool[] =>
  satellite?.pools.filter(({ known }) => !known) ?? [];

function groupClasses({ local }: NodeRequirements): GroupClass[] {
  return local?.classes.filter((one): one is GroupClass => one.type === "thick" || one.type === "thin") ?? [];
}

export const needsLvm = (needs: NodeRequirements): boolean =>
  newPools(needs).some(isLvm) || groupClasses(needs).length > 0;

/** Faults that the operator and the local driver report. A device class is an error only if it works on none of `all`. */
export function* checkReported(needs: NodeRequirements, all: readonly NodeRequirements[]): Iterable<CheckResult> {
  const say = about("node", needs.name);
  const { live, pools = [] } = needs.satellite ?? {};
  const configured = live && currentCondition(live, "Configured");
  if (pools.some(({ known }) => known)) {
    const show = `See \`kubectl describe linstorsatellite ${shellWord(needs.name)}\`.`;
    if (configured?.status === "True") yield say("devices", "ok", "the pools are registered");
    else if (configured?.status === "False")
      yield say("devices", "error", { ...fromCondition(configured), remedy: show });
    else yield say("devices", "unseen", "the operator has not finished with the pools", show);
  }
  for (const { report } of needs.reports) {
    if (report.problem)
      yield say("lvm", "error", diagnosis("NodeStorageFailed", { node: "The node", detail: report.problem }));
    for (const { name, problem, dataPercent, metadataPercent } of report.classes) {
      const works = ({ reports }: NodeRequirements): boolean =>
        reports.some((other) => other.report.classes.some((one) => one.name === name && !one.problem));
      const reason = deviceClassReason(dataPercent, metadataPercent);
      if (!problem) yield say("lvm", "ok", "the device classes work");
      else yield say("lvm", all.some(works) ? "note" : "error", diagnosis(reason, { name, detail: problem }));
    }
  }
}

export function* checkDisks(needs: NodeRequirements, inspection: HostInspection): Iterable<CheckResult> {
  const say = about("node", needs.name);
  const found = [...checkLvm(say, needs, inspection)];
  yield* found;
  if (found.length === 0 && needsLvm(needs)) yield say("lvm", "ok", "ready for use");
  const taken = new Map<string, string>();
  for (const pool of newPools(needs).filter(({ devices }) => devices.length > 0)) {
    if (!pool.devices.every((path) => inspection.facts?.devices.has(path))) {
      yield say("devices", "unseen", inspection.why, inspection.hint);
    } else if (inspection.facts) {
      yield* checkDevices(say, pool, inspection.facts, taken);
    }
  }
}

function* checkLvm(
  say: Reporter,
  needs: NodeRequirements,
  { facts, why, hint }: HostInspection,
): Iterable<CheckResult> {
  const [pools, classes] = [newPools(needs), groupClasses(needs)];
  const unseen = say("lvm", "unseen", why, hint);
  const hostLvm = classes.length > 0 && needs.local?.hostLvm;
  const hasLoader = needs.satellite?.pod?.initContainers?.some(({ name }) => name === MODULE_LOADER);
  const thin = pools.some(({ provider }) => provider === "LVM_THIN") || classes.some(({ type }) => type === "thin");
  const zfs = pools.some(({ provider }) => provider.startsWith("ZFS"));
  for (const [module, needed] of Object.entries({ dm_mod: needsLvm(needs), dm_thin_pool: thin, zfs })) {
    const state = facts?.modules.get(module);
    // The loader, like the host's own LVM, loads device-mapper's modules. LVM in a container cannot.
    const loadsItself = module !== "zfs" && (hasLoader || hostLvm);
    if (!needed || state === "loaded" || (state === "available" && loadsItself)) continue;
    if (!state) yield unseen;
    else if (state === "available") yield say("lvm", "error", diagnosis("ModuleNotLoaded.other", { module }));
    else yield say("lvm", "error", diagnosis("ModuleMissing", { module }));
  }
  if (hostLvm && facts?.lvmProgram === undefined) yield unseen;
  if (hostLvm && facts?.lvmProgram === false) {
    yield say("lvm", "error", diagnosis("LvmMissing", {}));
  }

  const existing = pools.filter((pool) => isLvm(pool) && pool.devices.length === 0 && !pool.selector);
  if (existing.length + classes.length === 0) return;
  if (!facts?.groups) return yield unseen;
  const groups = new Set(facts.groups.values());
  for (const pool of existing.filter((one) => !groups.has(groupOf(one)))) {
    yield say("lvm", "error", diagnosis("BackendMissing.pool", { name: pool.name, group: groupOf(pool) }));
  }
  for (const { name, group } of classes.filter((one) => !one.selector && !groups.has(one.group))) {
    yield say("lvm", "warning", diagnosis("BackendMissing.deviceClass", { name, group }));
  }
}

function* checkDevices(say: Reporter, pool: Pool, facts: HostFacts, taken: Map<string, string>): Iterable<CheckResult> {
  const nonePresent = pool.devices.every((path) => facts.devices.get(path)?.found === "nothing");
  const own = new Set<string>();
  for (const path of pool.devices) {
    const device = facts.devices.get(path) ?? { found: "unreadable" };
    const subject = `${path} of pool ${pool.name}`;
    if (device.found === "nothing") {
      if (!pool.optionalDevices) yield say("devices", "error", diagnosis("DeviceMissing", { device: subject }));
      else if (nonePresent) yield say("devices", "error", diagnosis("DeviceMissing.all", { name: pool.name }));
    } else if (device.found === "other") {
      yield say("devices", "error", diagnosis("DeviceMissing.notBlock", { device: subject }));
    } else if (device.found !== "device") {
      yield say("devices", "unseen", `${subject} could not be read`, "The probe's image needs wipefs.");
    } else if (own.has(device.number)) {
      yield say("devices", "note", `${subject} is the same device as ${taken.get(device.number)}, and is used once.`);
    } else if (taken.has(device.number)) {
      yield say(
        "devices",
        "error",
        diagnosis("DeviceListedTwice", { device: subject, other: `${taken.get(device.number)}` }),
      );
    } else {
      own.add(device.number);
      taken.set(device.number, subject);
      yield judgeContent(say, pool, path, device, facts);
    }
  }
}

function judgeContent(
  say: Reporter,
  pool: Pool,
  path: string,
  { number, signs }: { number: string; signs: string[] },
  { groups }: HostFacts,
): CheckResult {
  if (signs.length === 0) return say("devices", "ok", "blank");
  if (isLvm(pool) && signs.includes("LVM2_member")) {
    if (!groups) return say("devices", "unseen", `${path} belongs to LVM, whose volume groups could not be listed`);
    if (groups.get(number) === groupOf(pool)) return say("devices", "ok", "already in their pools");
  }
  const group = groups?.get(number);
  const holds = [
    ...signs.map((sign) => (sign === "holders" ? "another device on top" : sign)),
    ...(group ? [`volume group ${group}`] : []),
  ];
  const values = { device: `${path} of pool ${pool.name}`, holds: holds.join(", ") };
  if (isLvm(pool)) return say("devices", "error", diagnosis("DeviceInUse", values));
  // ZFS partitions the disks that it is given, so this may be the pool itself.
  return say("devices", "warning", diagnosis("DeviceInUse.zfs", { ...values, zpool: groupOf(pool) }));
}
