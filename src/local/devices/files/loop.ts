/** Loop devices, and where they are mounted. Looking needs no privilege. */

import { constants } from "node:fs";
import { open, readdir, readFile } from "node:fs/promises";
import { basename } from "node:path";
import { type Clock, sleep } from "../../../runtime/clock.ts";
import { mountTable } from "../../mount-table.ts";

/** Runs a program, and gives its output. It is killed only if a signal is given. */
export type Tool = (file: string, args: string[], signal?: AbortSignal) => Promise<string>;

const sysfs = (device: string, entry: string): Promise<string> =>
  readFile(`/sys/block/${basename(device)}/${entry}`, "utf8").then(
    (text) => text.trim(),
    () => "",
  );

/** Only the last part of the kernel's path means anything once the container that attached the file is gone. */
export async function isBackedBy(device: string, file: string): Promise<boolean> {
  return basename(await sysfs(device, "loop/backing_file")) === basename(file);
}

export async function loopsOf(file: string, tool: Tool): Promise<string[]> {
  const loops = (await readdir("/sys/block").catch(() => [])).filter((name) => name.startsWith("loop"));
  if (!(await Promise.all(loops.map((name) => isBackedBy(name, file)))).includes(true)) return [];
  // losetup compares inodes, and so tells the file from a namesake.
  const listed = await tool("losetup", ["--list", "--noheadings", "--output", "NAME", "--associated", file]);
  return listed.split(/\s+/).filter(Boolean);
}

export async function attach(file: string, readOnly: boolean, tool: Tool): Promise<string> {
  return (
    await tool("losetup", ["--find", "--show", "--nooverlap", ...(readOnly ? ["--read-only"] : []), file])
  ).trim();
}

export async function fitToFile(device: string, sizeBytes: number, tool: Tool): Promise<void> {
  if (Number(await sysfs(device, "size")) * 512 < sizeBytes) await tool("losetup", ["--set-capacity", device]);
}

/** Where a file system on the device is mounted, and whether its node is bound somewhere, as a raw volume's is. */
export async function usesOf(device: string): Promise<{ mountPoints: string[]; isBound: boolean }> {
  const mounts = await mountTable();
  return {
    mountPoints: mounts
      .filter(({ source }) => source === device)
      .sort((a, b) => a.root.length - b.root.length)
      .map(({ path }) => path),
    isBound: mounts.some(
      ({ root, type, path }) => type.endsWith("tmpfs") && root === `/${basename(device)}` && path !== device,
    ),
  };
}

/** Whether a file system is alive on the device: mounted in any namespace, or unmounted while frozen. */
export async function isHeld(device: string): Promise<boolean> {
  try {
    await (await open(device, constants.O_RDONLY | constants.O_EXCL)).close();
    return false;
  } catch (error) {
    if ((error as NodeJS.ErrnoException).code === "EBUSY") return true;
    throw error;
  }
}

/** False, and still attached, if anything uses the device. */
export async function detach(device: string, file: string, tool: Tool, clock: Clock): Promise<boolean> {
  // A bound node holds nothing open, but would show whichever volume gets this device number next.
  if ((await usesOf(device)).isBound) return false;
  if (await isHeld(device)) return false;
  await tool("losetup", ["--detach", device]);
  // The kernel waits for the last reader to leave. udev is one, briefly.
  for (let tries = 0; await isBackedBy(device, file); tries++) {
    if (tries === 20) return false;
    await sleep(clock, 50);
  }
  return true;
}
