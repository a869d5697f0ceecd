import { existsSync } from "node:fs";
import { resolve } from "node:path";
import Table from "cli-table3";
import type { KubernetesBinaries } from "../src/sandbox/binaries/find.ts";

export type Bench = {
  binaries: KubernetesBinaries;
  /** The folder of the built programs. */
  dist: string;
  /** Whether to do only a little of each scenario, which checks a set-up. */
  small: boolean;
  progress(message: string): void;
};

/** One measurement, of which less is better. */
export type Row = {
  name: string;
  unit: "s" | "MiB" | "";
  value: number;
  /** The peer's figure as recorded earlier, on another machine. */
  peer?: number;
  /** The peer's figure in this run. It counts instead of the recorded one. */
  peerMeasured?: number;
  /** What a minimal program took for the same work, in this run. */
  floor?: number;
  /** A multiple of the peer's figure, or a limit. */
  target: { ratio: number } | { atMost: number; why?: string };
};

export type Suite = { name: string; peer: string; method: string; run(bench: Bench): AsyncIterable<Row> };

export function isMet({ value, peer, peerMeasured, target }: Row): boolean {
  return value <= ("ratio" in target ? target.ratio * (peerMeasured ?? peer ?? Number.NaN) : target.atMost);
}

/** The file or folder of a peer that a setting names, or undefined without the setting. */
export function peerPath(setting: `ZEA_BENCH_${string}`): string | undefined {
  const path = process.env[setting];
  if (!path) return undefined;
  if (!existsSync(path)) throw new Error(`${setting} names ${path}, which does not exist. Correct or unset it.`);
  return resolve(path);
}

/** One figure of a row, from Zea's result and the peer's after it, if the peer ran. */
export function beside<T extends object>(
  [own, peers]: T[],
  figure: (result: T) => number,
  recorded: number,
): Pick<Row, "value" | "peer" | "peerMeasured"> {
  return { value: own ? figure(own) : Number.NaN, peer: recorded, peerMeasured: peers ? figure(peers) : undefined };
}

export function tableOf(peerName: string, rows: Row[]): string {
  const table = new Table({
    head: ["", "Zea", peerName, "Measured", "Ratio", "Target", "Met", "Floor"],
    colAligns: ["left", "right", "right", "left", "right", "right", "left", "right"],
    style: { head: [], border: [], compact: true },
  });
  for (const row of rows) {
    const { name, unit, value, peerMeasured, floor, target } = row;
    const peer = peerMeasured ?? row.peer;
    const when = peerMeasured === undefined ? "earlier" : "this run";
    const show = (figure?: number): string => (figure === undefined ? "" : `${rounded(figure)} ${unit}`.trim());
    const limit =
      "ratio" in target ? `${target.ratio}x` : `${show(target.atMost)}${target.why ? ` (${target.why})` : ""}`;
    const ratio = peer ? `${rounded(value / peer)}x` : "";
    table.push([
      name,
      show(value),
      show(peer),
      peer === undefined ? "" : when,
      ratio,
      limit,
      isMet(row) ? "yes" : "NO",
      show(floor),
    ]);
  }
  return table.toString();
}

export function times<T>(count: number, make: (index: number) => T): T[] {
  return Array.from({ length: count }, (_, index) => make(index));
}

export function median(values: number[]): number {
  return values.toSorted((a, b) => a - b)[values.length >> 1] ?? Number.NaN;
}

export function worst(values: number[]): number {
  return Math.max(...values);
}

export async function secondsFor(action: () => Promise<unknown>): Promise<number> {
  const start = performance.now();
  await action();
  return (performance.now() - start) / 1000;
}

function rounded(figure: number): number {
  return figure >= 100 ? Math.round(figure) : Number(figure.toPrecision(3));
}
