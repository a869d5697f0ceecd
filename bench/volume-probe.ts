import { readFileSync } from "node:fs";
import { join, resolve } from "node:path";
import type { Bed } from "./operator-bed.ts";
import type { Row } from "./suite.ts";

type Probed = { cpuSeconds: number; peakMiB: number; blockedSeconds: number };

/** The environment that loads probe.mjs into a program, and its findings. */
export function probe({ plane }: Bed, name: string): { env: Record<string, string>; file: string; read(): Probed } {
  const file = join(plane.folder, `${name}.probe`);
  const profiles = process.env.ZEA_BENCH_PROFILES;
  const env = {
    NODE_OPTIONS: `--import=${new URL("probe.mjs", import.meta.url)}`,
    ZEA_BENCH_PROBE: file,
    ...(profiles && { ZEA_BENCH_PROFILE: resolve(profiles, name) }),
  };
  return { env, file, read: () => JSON.parse(readFileSync(file, "utf8")) };
}

export function row(name: string, unit: Row["unit"], value: number, atMost: number, why?: string): Row {
  return { name, unit, value, target: { atMost, ...(why && { why }) } };
}
