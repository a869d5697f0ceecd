import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { run } from "../src/runtime/subprocess.ts";
import type { Bench, Row } from "./suite.ts";
import { RESTART, type VolumeBed } from "./volume-bed.ts";
import { claimName, NAMESPACE } from "./volume-objects.ts";
import { probe, row } from "./volume-probe.ts";

/** The command, its arguments, a sign that the work was done, and the targets in seconds and MiB. */
type Case = [string, string[], RegExp, number, number];

/** An archive has the logs of only so many pods. */
const UNSEEN = /Could not see (?!the logs of \d+ pods)/;

export async function* commandRows(bench: Bench, bed: VolumeBed): AsyncIterable<Row> {
  const { plane, front, volumeCount } = bed;
  const [change, archive] = [join(plane.folder, "change.json"), join(plane.folder, "support.tar.gz")];
  writeFileSync(change, JSON.stringify(RESTART));
  const namespace = `--namespace=${NAMESPACE}`;
  const cases: Case[] = [
    ["status", [], new RegExp(`${volumeCount}/${volumeCount} volumes healthy`), 1.2, 160],
    ["volumes", [], new RegExp(`${claimName(volumeCount - 1)} .* Healthy`), 1.3, 160],
    ["why pvc", [claimName(7), namespace], /app-7\b.*UpToDate/s, 0.3, 80],
    ["why pod", ["app-7", namespace], /app-7\b.*UpToDate/s, 0.3, 80],
    ["plan", [`--filename=${change}`], /wave/i, 2, 160],
    ["doctor --bundle", [archive], /Wrote /, 3, 160],
    // Of the other commands, these cost most. They are held to the targets of `doctor --bundle`.
    ["volumes --namespace", [NAMESPACE], new RegExp(`${claimName(volumeCount - 1)} .* Healthy`), 3, 160],
    ["volumes scale", [`${NAMESPACE}/${claimName(7)}`, "--replicas=3", "--dry-run"], /gets 3 in all/, 3, 160],
    ["capacity", [], /pool1/, 3, 160],
    ["node disks", [], /part of pool pool1/, 3, 160],
    ["node evacuate", ["node-7", "--dry-run"], /was a dry run/, 3, 160],
    ["recover", ["--dry-run"], /nothing to give back/, 3, 160],
  ];
  const flags = [`--kubeconfig=${plane.kubeconfig}`, `--linstor-url=${front.url}`, "--request-timeout=5m"];
  for (const [name, args, sign, seconds, mib] of cases) {
    const { env, read } = probe(bed, name.replace(/\W+/g, "-"));
    const command = [join(bench.dist, "zea.js"), ...name.split(" "), ...args, ...flags];
    const { stdout, stderr } = await run(process.execPath, command, { env });
    const said = stdout + stderr;
    if (!sign.test(said) || UNSEEN.test(said)) throw new Error(`zea ${name} said:\n${said.slice(-2000)}`);
    const used = read();
    bench.progress(`${name}: ${used.cpuSeconds.toFixed(2)} s, ${used.peakMiB.toFixed(0)} MiB`);
    yield* [row(`zea ${name}`, "s", used.cpuSeconds, seconds), row("... peak memory", "MiB", used.peakMiB, mib)];
  }
}
