/** The ways of running LVM, and what its failures mean. */
import { readlink } from "node:fs/promises";
import { messageOf } from "../runtime/errors.ts";
import type { Logger } from "../runtime/log.ts";
import { type RunResult, run } from "../runtime/subprocess.ts";

export type LvmWay = { kind: "host" | "image"; path?: string | undefined } | { kind: "prefix"; argv: string[] };
export type LvmFailure = "cannotRun" | "noGroup" | "noSpace" | "inUse" | "other";

export class LvmError extends Error {
  readonly kind: LvmFailure;
  /** The standard output of the command that failed. */
  readonly printed: string;

  constructor(kind: LvmFailure, message: string, printed = "") {
    super(message);
    this.kind = kind;
    this.printed = printed;
  }
}

/** Runs one subcommand and gives its standard output. Throws `LvmError`. */
export type Lvm = (subcommand: string, args: readonly string[], signal?: AbortSignal) => Promise<string>;

const NSENTER = ["nsenter", "-m", "-u", "-i", "-n", "-p", "-t", "1"];
/** Setting up and tearing down asynchronous I/O is over half of a command's time. */
const FASTER = "global/use_aio=0";
/** LVM's own defaults, for every setting of the host's lvm.conf that changes what a report looks like. */
const PLAIN_REPORTS = `log/prefix="  " log/command_names=0 log/report_command_log=0 report/output_format="basic" \
report/prefixes=0 report/columns_as_rows=0 report/compact_output=0 report/compact_output_cols="" report/separator=" " \
report/list_item_separator="," report/mark_hidden_devices=1 report/time_format="%Y-%m-%d %T %z"`;
/** The host's udev cannot answer into a container, and a dmeventd started there would die with it. */
const WITHOUT_DAEMONS = `activation/udev_sync=0 activation/udev_rules=0 activation/monitoring=0 \
devices/obtain_device_list_from_udev=0 devices/external_device_info_source="none"`;
const WITHOUT_BACKUPS = "backup/archive=0 backup/backup=0";

const REMEDIES = {
  host: "the host's LVM needs lvm2 on the node and a privileged pod with hostPID; without them, use --lvm-mode=image",
  image: "the image's LVM needs root in a privileged pod that mounts the host's /dev, /run/lock/lvm and /run/lvm",
  prefix: "check lvm-command-prefix in lvmd.yaml: it must end with the lvm program, and run it as root",
};

export function lvmRunner(way: LvmWay, environment: NodeJS.ProcessEnv, log: Logger): Lvm {
  const [file = "", ...prefix] =
    way.kind === "prefix" ? way.argv : [...(way.kind === "host" ? NSENTER : []), way.path || "/sbin/lvm"];
  const env = { ...environment, LC_ALL: "C", LVM_SUPPRESS_FD_WARNINGS: "1" };
  const cannotRun = (cause: string): LvmError =>
    new LvmError("cannotRun", `cannot run LVM (${cause}); ${REMEDIES[way.kind]}`);
  let settings = way.kind === "image" ? [FASTER, PLAIN_REPORTS, WITHOUT_DAEMONS] : [FASTER, PLAIN_REPORTS];

  async function attempt(
    subcommand: string,
    args: readonly string[],
    using: string[],
    signal?: AbortSignal,
  ): Promise<RunResult> {
    const argv = [...prefix, subcommand, ...withSettings(args, using)];
    const result = await run(file, argv, { env, signal }).catch((error: unknown) => {
      throw signal?.aborted
        ? new LvmError("other", `${subcommand} gave no answer; look for a hung disk or a held LVM lock`)
        : cannotRun(messageOf(error));
    });
    log.debug({ argv: [file, ...argv], ...result }, "ran LVM");
    return result;
  }

  /** Tries again where other settings avoid the failure, and keeps those that do. */
  async function adapting(subcommand: string, args: readonly string[], signal?: AbortSignal): Promise<RunResult> {
    // Another group's command may change them meanwhile.
    const used = settings;
    const first = await attempt(subcommand, args, used, signal);
    if (first.code === 0 || used.length === 0) return first;
    // A wrapper script brings settings of its own.
    if (first.stderr.includes("--config may not be repeated")) {
      settings = [];
      return attempt(subcommand, args, settings, signal);
    }
    if (used.includes(WITHOUT_BACKUPS) || !mayBeAboutBackups(first.stderr)) return first;
    const next = [...used, WITHOUT_BACKUPS];
    const second = await attempt(subcommand, args, next, signal);
    if (second.code !== 0) return first;
    settings = next;
    log.warn("LVM works only without backups of its metadata; if /etc/lvm is read-only, set LVM_SYSTEM_DIR");
    return second;
  }

  return async (subcommand, args, signal) => {
    // Without hostPID, nsenter would enter this very container and run an LVM that ignores the host's locks.
    if (way.kind === "host" && environment.KUBERNETES_SERVICE_HOST && (await isFirstProcessOurs())) {
      throw cannotRun("process 1 is this container's, not the host's");
    }
    const result = await adapting(subcommand, args, signal);
    if (result.code === 0) return result.stdout;
    const { kind, message } = failureOf(result, args);
    throw kind === "cannotRun"
      ? cannotRun(message)
      : new LvmError(kind, `${subcommand} failed: ${message}`, result.stdout);
  };
}

/** When it cannot archive to a read-only directory, lvm2 2.03.16 says only that the command failed. */
function mayBeAboutBackups(stderr: string): boolean {
  const isAbout = (line: string): boolean => /read-only file ?system|Command failed with status code 5/i.test(line);
  return stderr.split("\n").some((line) => isAbout(line) && !ABOUT_A_DEVICE.test(line));
}

async function isFirstProcessOurs(): Promise<boolean> {
  const [first, own] = await Promise.all(["1", "self"].map((pid) => readlink(`/proc/${pid}/ns/mnt`).catch(() => pid)));
  return first === own;
}

/** LVM takes `--config` only once, and users' lvcreate options may hold one. Theirs comes last, and so wins. */
function withSettings(args: readonly string[], settings: readonly string[]): readonly string[] {
  if (settings.length === 0) return args;
  const split = args.flatMap((arg) => (arg.startsWith("--config=") ? ["--config", arg.slice(9)] : arg));
  const at = split.indexOf("--config");
  const theirs = at < 0 ? [] : split.splice(at, 2).slice(1);
  return ["--config", [...settings, ...theirs].join(" "), ...split];
}

const MAX_MESSAGE = 800;

/** LVM scans every disk of the host, and reports on each that it cannot read. */
const ABOUT_A_DEVICE = /\/dev\/\S+: (open|read) failed|Error reading device|Cannot open \/dev\//;
/** Said whether or not a command works, by LVM or by what runs it. */
const ASIDE = /WARNING|File descriptor \d+ .*leaked|^(sudo|perl|\w*sh): /;

/**
 * LVM exits with 5 for nearly everything, and 3 for a bad argument, so only its words tell failures apart. What it says
 * of a group that is not in `args` is somebody else's trouble.
 */
export function failureOf(
  { code, stdout, stderr }: RunResult,
  args: readonly string[],
): { kind: LvmFailure; message: string } {
  // With log/report_command_log, the errors are in the report.
  const logged = [...stdout.matchAll(/"log_type":"error".*?"log_message":"(.*?)", "/g)].map(([, said = ""]) =>
    said.replaceAll('\\"', '"'),
  );
  const lines = [...logged, ...(stderr.trim() || logged[0] ? stderr : stdout).split("\n")].flatMap(
    (line) => line.trim() || [],
  );
  const missingIn = (line: string): string | undefined => /Volume group "([^"]*)" not found/.exec(line)?.[1];
  const isOwn = (group: string | undefined): boolean => args.some((arg) => arg.split("/")[0] === group);
  const isNoise = (line: string): boolean =>
    ASIDE.test(line) || ABOUT_A_DEVICE.test(line) || (missingIn(line) !== undefined && !isOwn(missingIn(line)));
  const cause = lines.filter((line) => !isNoise(line)).join(" ");
  // Noise can be long, and must not crowd out the cause.
  const text = [cause, ...lines.filter(isNoise)].join(" ").trim();
  const message = text.slice(0, MAX_MESSAGE) || (code === null ? "it was killed" : `it exited with code ${code}`);
  if ((code !== 5 && code !== 3) || /non-root user/.test(text)) return { kind: "cannotRun", message };
  if (missingIn(cause) !== undefined) return { kind: "noGroup", message };
  if (
    /insufficient (free|suitable)|reached threshold|too large for circular buffer|exceeds maximum metadata/i.test(cause)
  ) {
    return { kind: "noSpace", message };
  }
  return { kind: /in use\b|is used by another device/.test(cause) ? "inUse" : "other", message };
}
