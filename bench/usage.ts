import { readFileSync } from "node:fs";

// These come from Linux's own accounting, so that a program is not its own witness.

const ticksPerSecond = 100;

/** User and system time of all threads. */
export function cpuSeconds(pid: number): number {
  const stat = readFileSync(`/proc/${pid}/stat`, "utf8");
  const [user, system] = stat
    .slice(stat.lastIndexOf(")") + 2)
    .split(" ")
    .slice(11, 13);
  return (Number(user) + Number(system)) / ticksPerSecond;
}

/** The most resident memory that the process has ever had. */
export const peakMiB = (pid: number): number => mibOf(pid, /^VmHWM:\s*(\d+)/m);
export const residentMiB = (pid: number): number => mibOf(pid, /^VmRSS:\s*(\d+)/m);

function mibOf(pid: number, field: RegExp): number {
  return Number(field.exec(readFileSync(`/proc/${pid}/status`, "utf8"))?.[1]) / 1024;
}
