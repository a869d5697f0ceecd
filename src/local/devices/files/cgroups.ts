import { readFile, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { statsOf } from "./space.ts";

const cgroupsOf = async (pid: number | string): Promise<string[]> =>
  (await readFile(`/proc/${pid}/cgroup`, "utf8")).split("\n").filter(Boolean);

/**
 * Moves a process into the cgroups of `other`. A runtime ends a container by killing what is in its cgroup, so a process
 * that has joined the host's init outlives its container and its pod. That takes a privileged pod with `hostPID`.
 */
export async function joinCgroups(pid: number, other: string): Promise<void> {
  const root = `/proc/${other}/root/sys/fs/cgroup`;
  const v2 = (await statsOf(join(root, "cgroup.procs"))) ? "" : "unified";
  const present = await cgroupsOf(pid);
  for (const line of await cgroupsOf(other)) {
    if (present.includes(line)) continue;
    const [, v1, path = ""] = /^\d+:(?:name=)?([^:]*):(.*)$/.exec(line) ?? [];
    await writeFile(join(root, v1 || v2, path, "cgroup.procs"), String(pid), { flag: "r+" });
  }
}
