import type { Config, GroupClass, UnusableClass } from "../../api/lvmd/config.ts";
import { Status } from "../../csi/status.ts";
import { type LvmWay, lvmRunner } from "../../lvm/command.ts";
import { type Clock, systemClock } from "../../runtime/clock.ts";
import type { Logger } from "../../runtime/log.ts";
import { output } from "../../runtime/subprocess.ts";
import { StorageError } from "../errors.ts";
import { loadConfig } from "./config.ts";
import { Eraser } from "./erase.ts";
import { Directory } from "./files/directory.ts";
import { DiskRecords } from "./files/disk-records.ts";
import type { Tool } from "./files/loop.ts";
import { FileSpace } from "./files/space.ts";
import { VolumeGroup } from "./groups/group.ts";
import { type NodeInCluster, runnerOf, withSelectedDisks } from "./groups/selected.ts";
import type { VolumeManager } from "./manager.ts";
import { Router } from "./router.ts";
import { LvmdClient } from "./socket/client.ts";
import { EraseRecords } from "./socket/erase-records.ts";
import { type Store, unreadable } from "./store.ts";

export { DEFAULT_CONFIG_PATH, DEFAULT_LVMD_SOCKET } from "../../api/lvmd/config.ts";

const DEFAULT_STATE_DIRECTORY = "/var/lib/zea";

export type LvmMode = "host" | "image";

type Embedded = {
  kind: "embedded";
  configPath: string;
  /** `lvm-command-prefix` in the file wins over this and `lvmPath`. */
  lvmMode: LvmMode;
  lvmPath?: string | undefined;
};
type ThroughLvmd = { kind: "lvmd"; socket: string };
export type StorageOptions = (Embedded | ThroughLvmd) & {
  /** Outlasts the process and a reboot. */
  stateDirectory?: string;
  /** Of the programs that are run. */
  environment: NodeJS.ProcessEnv;
  clock?: Clock | undefined;
  /** Without it, no class selects disks. */
  cluster?: NodeInCluster | undefined;
};
type Context = {
  tool: Tool;
  eraser: Eraser;
  environment: NodeJS.ProcessEnv;
  log: Logger;
  clock: Clock;
  signal: AbortSignal;
};

/** Reads nothing until the first refresh or action, and never throws: trouble is in the manager's status. */
export function openVolumeManager(options: StorageOptions, log: Logger, signal: AbortSignal): VolumeManager {
  const { clock = systemClock, environment, stateDirectory = DEFAULT_STATE_DIRECTORY } = options;
  const tool = toolOf(environment, log);
  const context = { tool, eraser: new Eraser(tool, clock, signal), environment, log, clock, signal };
  const open = async (): Promise<Store[]> =>
    options.kind === "lvmd"
      ? [new LvmdClient(options.socket, new EraseRecords(stateDirectory), context)]
      : storesOf(await loadConfig(options.configPath), options, new DiskRecords(stateDirectory, log), context);
  return new Router(open, log, clock);
}

export function toolOf(environment: NodeJS.ProcessEnv, log: Logger): Tool {
  return async (file, args, signal) => {
    const stdout = await output(file, args, { env: { ...environment, LC_ALL: "C" }, signal });
    log.debug({ argv: [file, ...args], stdout }, "ran a program");
    return stdout;
  };
}

function storesOf(
  { classes, optionClasses, commandPrefix, warnings }: Config,
  { lvmMode, lvmPath, cluster, stateDirectory = DEFAULT_STATE_DIRECTORY }: Embedded & StorageOptions,
  disks: DiskRecords,
  context: Context,
): Store[] {
  const { environment, log } = context;
  for (const warning of warnings) log.warn(warning);
  if (commandPrefix && lvmPath) log.warn("--lvm-path has no effect beside lvm-command-prefix; remove the flag");
  const way: LvmWay = commandPrefix ? { kind: "prefix", argv: commandPrefix } : { kind: lvmMode, path: lvmPath };
  const lvm = lvmRunner(way, environment, log);

  const groups = new Map<string, GroupClass[]>();
  const space = new FileSpace(
    classes.filter((entry) => entry.type === "file"),
    context,
  );
  const others: Store[] = [];
  for (const entry of classes) {
    if (entry.type === "file") others.push(new Directory(entry, space, disks, context));
    else if (entry.type === "unusable") others.push(unusable(entry));
    else groups.set(entry.group, [...(groups.get(entry.group) ?? []), entry]);
  }
  const selecting = { cluster, classes, stateDirectory, run: runnerOf(lvm, environment), log };
  const opened = [...groups].map(([name, entries]) => {
    const group = new VolumeGroup(name, entries, { ...context, lvm, optionClasses });
    return entries[0]?.selector ? withSelectedDisks(group, entries[0], entries[0].selector, selecting) : group;
  });
  return [...opened, ...others];
}

/** A class with a mistake in it is listed, so that its claims are told why they wait. */
function unusable({ name, isDefault, problem }: UnusableClass): Store {
  const classes = [unreadable({ name, isDefault, type: "thick", location: name }, problem)];
  const refuse = (): Promise<never> => Promise.reject(new StorageError(Status.failedPrecondition, problem));
  return {
    status: () => ({ problem, classes }),
    read: async () => {},
    remove: async () => false,
    create: refuse,
    grow: refuse,
    device: refuse,
  };
}
