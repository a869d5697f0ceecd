import { readFileSync } from "node:fs";

// These come from Linux's own accounting, so that a program is not its own witness.

const ticksPerSecond = 100;

/** User and system time of all threads. */
export const cpuSeconds = (pid: number): number => timesAt(pid, 11);
/** The same of all its descendants that have ended. */
export const childrenCpuSeconds = (pid: number): number => timesAt(pid, 13);

function timesAt(pid: number, field: number): number {
  const stat = readFileSync(`/proc/${pid}/stat`, "utf8");
  const [user, system] = stat
    .slice(stat.lastIndexOf(")") + 2)
    .split(" ")
    .slice(field, field + 2);
  return (Number(user) + Number(system)) / ticksPerSecond;
}

/** The most resident memory that the process has ever had. */
export const peakMiB = (pid: number): number => mibOf(pid, /^VmHWM:\s*(\d+)/m);
export const residentMiB = (pid: number): number => mibOf(pid, /^VmRSS:\s*(\d+)/m);

function mibOf(pid: number, field: RegExp): number {
  return Number(field.exec(readFileSync(`/proc/${pid}/status`, "utf8"))?.[1]) / 1024;
}
