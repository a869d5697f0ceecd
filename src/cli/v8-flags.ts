/** V8's defaults suit a busy server with memory to spare. These are the settings of Zea's programs. */
import { setFlagsFromString } from "node:v8";

/** From Node.js 24 on, Maglev stands between the baseline compiler and TurboFan, and `--no-opt` leaves it on. */
const HAS_MAGLEV = Number.parseInt(process.versions.node, 10) >= 24;

/** By default, the garbage of a large cluster's lists grows to several times what is kept of them. */
const SMALL_HEAP = ["--semi-space-growth-factor=1", "--heap-growing-percent=30"];

const FLAGS = {
  /** Reads a cluster and ends. TurboFan takes 12 MiB, and gains nothing over Maglev in so short a run. */
  command: [...SMALL_HEAP, ...(HAS_MAGLEV ? ["--no-opt"] : [])],
  /** Works in bursts, in which TurboFan costs more than it saves. The baseline compiler pays off from the first call. */
  controller: [...SMALL_HEAP, "--no-opt", "--always-sparkplug"],
  /** Runs on every node, and is idle nearly always. */
  agent: ["--semi-space-growth-factor=1", "--optimize-for-size", "--no-opt", ...(HAS_MAGLEV ? ["--no-maglev"] : [])],
};

export function tuneV8(kind: keyof typeof FLAGS): void {
  for (const flag of FLAGS[kind]) setFlagsFromString(flag);
}
