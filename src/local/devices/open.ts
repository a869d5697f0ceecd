import type { Config, GroupClass, UnusableClass } from "../../api/lvmd/config.ts";
import { Status } from "../../csi/status.ts";
import { type LvmWay, lvmRunner } from "../../lvm/command.ts";
import { type Clock, systemClock } from "../../runtime/clock.ts";
import type { Logger } from "../../runtime/log.ts";
import { output } from "../../runtime/subprocess.ts";
import { StorageError } from "../errors.ts";
import { loadConfig } from "./config.ts";
import { Directory } from "./files/directory.ts";
import type { Tool } from "./files/loop.ts";
import { VolumeGroup } from "./groups/group.ts";
import type { VolumeManager } from "./manager.ts";
import { Router } from "./router.ts";
import { LvmdClient } from "./socket/client.ts";
import { type Store, unreadable } from "./store.ts";

export { DEFAULT_CONFIG_PATH, DEFAULT_LVMD_SOCKET } from "../../api/lvmd/config.ts";

export type LvmMode = "host" | "image";

type Embedded = {
  kind: "embedded";
  configPath: string;
  /** `lvm-command-prefix` in the file wins over this and `lvmPath`. */
  lvmMode: LvmMode;
  lvmPath?: string | undefined;
  /** Of the programs that are run. */
  environment: NodeJS.ProcessEnv;
};
export type StorageOptions = (Embedded | { kind: "lvmd"; socket: string }) & { clock?: Clock | undefined };

/** Reads nothing until the first refresh or action, and never throws: trouble is in the manager's status. */
export function openVolumeManager(options: StorageOptions, log: Logger, signal: AbortSignal): VolumeManager {
  const { clock = systemClock } = options;
  const open = async (): Promise<Store[]> =>
    options.kind === "lvmd"
      ? [new LvmdClient(options.socket, clock, signal)]
      : storesOf(await loadConfig(options.configPath), options, { log, clock, signal });
  return new Router(open, log, clock);
}

function storesOf(
  { classes, optionClasses, commandPrefix, warnings }: Config,
  { lvmMode, lvmPath, environment }: Embedded,
  { log, clock, signal }: { log: Logger; clock: Clock; signal: AbortSignal },
): Store[] {
  for (const warning of warnings) log.warn(warning);
  if (commandPrefix && lvmPath) log.warn("--lvm-path has no effect beside lvm-command-prefix; remove the flag");
  const way: LvmWay = commandPrefix ? { kind: "prefix", argv: commandPrefix } : { kind: lvmMode, path: lvmPath };
  const lvm = lvmRunner(way, environment, log);
  const tool: Tool = async (file, args, until) => {
    const stdout = await output(file, args, { env: { ...environment, LC_ALL: "C" }, signal: until });
    log.debug({ argv: [file, ...args], stdout }, "ran a program");
    return stdout;
  };

  const groups = new Map<string, GroupClass[]>();
  const others: Store[] = [];
  for (const entry of classes) {
    if (entry.type === "file") others.push(new Directory(entry, { tool, clock, signal }, log));
    else if (entry.type === "unusable") others.push(unusable(entry));
    else groups.set(entry.group, [...(groups.get(entry.group) ?? []), entry]);
  }
  const context = { lvm, optionClasses, log, clock, signal };
  return [...[...groups].map(([name, entries]) => new VolumeGroup(name, entries, context)), ...others];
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
