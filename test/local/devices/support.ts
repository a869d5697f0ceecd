import { mkdtemp, rm, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { pino } from "pino";
import { onTestFinished } from "vitest";
import { openVolumeManager } from "../../../src/local/devices/open.ts";
import { lvmLacks, privateGroup } from "../../support/lvm.ts";

export const MIB = 2 ** 20;
export const needingRoot = (title: string) => (lvmLacks ? `${title} (needs ${lvmLacks})` : title);
export const id = (n: number) => `00000000-0000-4000-8000-${String(n).padStart(12, "0")}`;
/** Erasing needs devices, which LVM cannot make without device-mapper. */
export const FILESYSTEM = { isFilesystem: true };
export const volume = (n: number, mib: number, more = {}) => ({
  id: id(n),
  deviceClass: "",
  sizeBytes: mib * MIB,
  ...FILESYSTEM,
  ...more,
});

export async function scratch() {
  const folder = await mkdtemp(join(tmpdir(), "zea-devices-"));
  onTestFinished(() => rm(folder, { recursive: true, force: true }));
  return folder;
}

export async function group(options?: Parameters<typeof privateGroup>[0]) {
  const made = await privateGroup(options);
  onTestFinished(made.close);
  return made;
}

export async function configFile(config: object) {
  const path = join(await scratch(), "lvmd.yaml");
  await writeFile(path, JSON.stringify(config));
  return path;
}

export function open(options) {
  const stop = new AbortController();
  onTestFinished(() => stop.abort());
  const lines: { msg: string; level: number; argv?: string[] }[] = [];
  const log = pino({ level: "debug" }, { write: (line) => void lines.push(JSON.parse(line)) });
  return { manager: openVolumeManager({ environment: process.env, ...options }, log, stop.signal), lines };
}

export async function embedded(config: object, options = {}) {
  const configPath = await configFile(config);
  return open({ kind: "embedded", configPath, lvmMode: "image", stateDirectory: dirname(configPath), ...options });
}
