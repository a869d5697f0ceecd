import { type FileHandle, open, rm } from "node:fs/promises";
import type { Command } from "commander";
import type { Connection } from "../../cluster/connection.ts";
import { writeArchive } from "../../diagnose/doctor/archive.ts";
import { collectBundle } from "../../diagnose/doctor/bundle.ts";
import { type DoctorOptions, examine, type Report } from "../../diagnose/doctor/examine.ts";
import { CHECKS, type CheckResult, type Severity } from "../../diagnose/doctor/result.ts";
import type { TrialOptions } from "../../diagnose/doctor/trial/try-volumes.ts";
import { plural } from "../../diagnose/words.ts";
import type { KubeObject } from "../../kube/model/object.ts";
import { messageOf } from "../../runtime/errors.ts";
import { groupsOf } from "../../runtime/model/group.ts";
import { counted, some } from "../../runtime/model/words.ts";
import { connected } from "../connection.ts";
import { formatFileProblem } from "../file-problem.ts";
import { durationFlag } from "../go-flags.ts";
import { readManifests } from "../manifests.ts";
import { namespaceName } from "../namespace.ts";
import { endOnWriteError } from "../output.ts";
import { type DiagnoseFlags, EXIT, interruptible, present, withDiagnoseFlags } from "./command.ts";
import { drawTrials, watchTrials } from "./doctor-trials.ts";
import { Screen, shapeOf, type Tone, toned } from "./screen.ts";

type Flags = DiagnoseFlags & {
  filename?: string[];
  node?: string[];
  probe?: boolean;
  probeImage?: string;
  probeNamespace?: string;
  bundle?: string;
  tryVolumes?: string[] | true;
  stepTimeout?: number;
};

/** Enough to pull an image, or for a replica's first sync. */
const STEP_TIMEOUT_MS = 300_000;
/** A short timeout for the steps must not cut the clean-up short. */
const SHORTEST_REMOVAL_MS = 120_000;
/** A timer cannot be set much beyond this. */
const LONGEST_STEP_MS = 24 * 24 * 3_600_000;

export function defineDoctor(program: Command): void {
  const command = program
    .command("doctor")
    .description("check a cluster before or after install")
    .option("-f, --filename <paths...>", "check the cluster against these manifests, or - for standard input")
    .option("--node <names...>", "look at these nodes only")
    .option("--probe", "where no pod of Zea's can tell, start one that mounts the node's / read-only, and remove it")
    .option("--try-volumes [classes...]", "write, read, grow and snapshot a small volume of each class, and remove it")
    .option("--step-timeout <duration>", "for each step of --try-volumes; default: 5m", durationFlag)
    .option("--probe-image <image>", "for the pods of both; default: an image that Zea runs on that node")
    .option("--probe-namespace <name>", "for the pods of both; default: Zea's", namespaceName)
    .option("--bundle <file>", "also write a support archive (.tar.gz) with secrets removed");
  withDiagnoseFlags(command).action(doctor);
}

async function doctor(flags: Flags): Promise<void> {
  const { probe, probeImage: image, probeNamespace: namespace, bundle, tryVolumes, stepTimeout } = flags;
  if (!probe && !tryVolumes && (image || namespace)) {
    throw new Error("--probe-image and --probe-namespace need --probe or --try-volumes");
  }
  if (stepTimeout && !tryVolumes) throw new Error("--step-timeout needs --try-volumes");
  if (tryVolumes && flags.filename) throw new Error("--try-volumes tries the cluster as it is, so it takes no -f");
  const given = flags.filename ? await readGiven(flags.filename) : [];
  const report = await interruptible((signal) => {
    const probing = probe ? { image, namespace, tell } : undefined;
    const trying = tryVolumes ? tryingOf(flags, signal) : undefined;
    const options = { given, only: flags.node ?? [], probing, trying, timeoutMs: flags.requestTimeout, signal };
    return connected(flags, (connection) =>
      bundle === undefined ? examine(connection, options) : examineInto(bundle, connection, options),
    );
  });
  const has = (...wanted: Severity[]): boolean => report.findings.some(({ severity }) => wanted.includes(severity));
  present(flags, report, has("error", "warning"), (screen) => draw(screen, report));
  if (process.exitCode === EXIT.fine && has("unseen")) process.exitCode = EXIT.unseen;
}

const wrapped = (message: string): string => new Screen(shapeOf(process.stderr)).paragraph(message).toString();

function tell(message: string): void {
  process.stderr.write(wrapped(message));
}

function tryingOf(flags: Flags, signal: AbortSignal): TrialOptions {
  // A terminal that has been closed must not end the process before the removal.
  process.stderr.off("error", endOnWriteError);
  const { say, ...watcher } = watchTrials(process.stderr);
  signal.addEventListener("abort", () => say("Tidying up. A second Ctrl-C leaves that to the next run."));
  const timeoutMs = Math.min(flags.stepTimeout ?? STEP_TIMEOUT_MS, LONGEST_STEP_MS);
  return {
    ...watcher,
    classes: Array.isArray(flags.tryVolumes) ? flags.tryVolumes : [],
    image: flags.probeImage,
    namespace: flags.probeNamespace,
    timeoutMs,
    removalMs: Math.max(timeoutMs, SHORTEST_REMOVAL_MS),
    tell: (message) => say(wrapped(message).trimEnd()),
  };
}

async function readGiven(paths: string[]): Promise<KubeObject[]> {
  const { manifests, others, findings, ...read } = await readManifests(paths);
  const local = read.local.map(({ object }) => object);
  for (const finding of findings) process.stderr.write(`${formatFileProblem(finding)}\n`);
  if (findings.some(({ severity }) => severity === "error")) throw new Error("correct the files first");
  if (manifests.length + local.length === 0) throw new Error("the files hold nothing to check");
  return [...manifests.map(({ object }) => object), ...local, ...others.filter(({ kind }) => kind === "DaemonSet")];
}

/** The file is made first, so that a bad path costs no wait. */
async function examineInto(path: string, connection: Connection, options: DoctorOptions): Promise<Report> {
  const file: FileHandle = await open(path, "wx", 0o600).catch((error: NodeJS.ErrnoException) => {
    const why = error.code === "EEXIST" ? "it exists already" : messageOf(error);
    throw new Error(`cannot write ${path}: ${why}; give --bundle another file`);
  });
  try {
    const report = await examine(connection, options);
    const { files, unseen } = await collectBundle(connection, report, options);
    await writeArchive(files, "zea-support", file.createWriteStream());
    tell(
      `Wrote ${path} with ${counted(files.size, "file")}. Known kinds of secret are removed; read it before you share it.`,
    );
    const more = unseen.filter(({ part }) => !report.unseen.some((other) => other.part === part));
    return { ...report, unseen: [...report.unseen, ...more] };
  } catch (error) {
    await rm(path, { force: true });
    throw error;
  } finally {
    await file.close();
  }
}

const MARKS: Record<Severity, [word: string, tone: Tone]> = {
  error: ["error", "bad"],
  warning: ["warning", "warn"],
  unseen: ["not seen", "warn"],
  note: ["note", "dim"],
  ok: ["ok", "good"],
};
const INDENT = " ".repeat(10);

function subjectOf({ kind, names }: CheckResult): string {
  return names.length > 0 ? `${names.length > 1 ? plural(kind) : kind} ${some(names)}` : kind;
}

function draw(screen: Screen, { findings, assumptions, trials = [] }: Report): void {
  const markOf = (severity: Severity) => toned(MARKS[severity][1], MARKS[severity][0].padEnd(INDENT.length));
  for (const assumption of assumptions) screen.paragraph(assumption, { tone: "dim" });
  drawTrials(screen, trials);

  // Checks that could not run for the same reason share an entry.
  const faults = findings.filter(({ severity }) => severity !== "ok");
  const entries = groupsOf(faults, ({ check: _, ...rest }) => rest);
  for (const group of entries) {
    const [finding] = group;
    const titles = group.map(({ check }) => CHECKS[check]);
    const { severity, message, remedy } = finding;
    screen.gap().paragraph(`${titles.join(", ")}: ${subjectOf(finding)}`, { lead: markOf(severity), tone: "bold" });
    screen.paragraph(message, { lead: INDENT });
    if (!remedy) continue;
    // A command gets a line of its own, where it is not broken.
    for (const [index, part] of remedy.split("`").entries()) {
      const words = part
        .replace(/^[.,]? /, "")
        .replace(/^\.$/, "")
        .trim();
      if (index % 2 === 1) screen.command(part, `${INDENT}  `);
      else if (words) screen.paragraph(words, { lead: index === 0 ? `${INDENT.slice(2)}→ ` : INDENT });
    }
  }

  screen.gap();
  for (const [check, title] of Object.entries(CHECKS)) {
    const passed = findings.filter((one) => one.check === check && one.severity === "ok");
    const said = passed.map(({ message, kind, names }) => {
      const count = names.length > 1 ? `${names.length} ${plural(kind)}` : (names[0] ?? kind);
      return `${message} (${count})`;
    });
    if (said.length > 0) screen.paragraph(said.join("; "), { lead: [markOf("ok"), title.padEnd(20)] });
  }
  const count = (wanted: Severity): number => entries.filter(([{ severity }]) => severity === wanted).length;
  const blind = count("unseen") > 0 ? `, ${count("unseen")} not seen` : "";
  screen.gap().line(`${counted(count("error"), "error")}, ${counted(count("warning"), "warning")}${blind}`);
}
