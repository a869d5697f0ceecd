/** Freezing a file system, in such a way that the freeze does not outlast this process. */

import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdir, readdir, realpath, rm, rmdir, utimes, writeFile } from "node:fs/promises";
import { basename, dirname, join } from "node:path";
import { type Clock, sleep } from "../../../runtime/clock.ts";
import { messageOf } from "../../../runtime/errors.ts";
import type { Logger } from "../../../runtime/log.ts";
import { joinCgroups } from "./cgroups.ts";
import { isHeld, loopsOf, type Tool, usesOf } from "./loop.ts";
import { idsWith, statsOf, WHOLE } from "./space.ts";

/** The suffix of a marker file that exists while a volume may be frozen. The copying process keeps touching it. */
export const FROZEN = ".frozen";
const TOUCH_MS = 5_000;
/** A marker that has not been touched for this long belongs to a dead process. */
const ABANDONED_MS = 30_000;

type Context = { tool: Tool; clock: Clock; environment: NodeJS.ProcessEnv; log: Logger };

// No handler runs in a process that gets SIGKILL, but its pipes close. So this program freezes at its first input, and
// thaws when its input ends or stays silent, as it does if the parent is stopped. It exits with 0 if the thaw was its own.
const FREEZER = `
const fsfreeze = (action) => require("node:child_process").spawnSync("fsfreeze", [action, process.argv[1]]).status;
const thaw = () => process.exit(fsfreeze("--unfreeze") === 0 ? 0 : 1);
process.stdin.once("data", () => {
  process.on("SIGTERM", thaw).stdout.on("error", thaw);
  if (fsfreeze("--freeze") !== 0) process.exit(1);
  const silence = setTimeout(thaw, ${ABANDONED_MS});
  process.stdin.on("data", () => silence.refresh()).on("close", thaw);
  process.stdout.write("frozen");
});
`;

/**
 * Runs `work` with the file system of `file` frozen, and gives false if it did not stay so to the end. `work` is told
 * if freezing failed, which is fine: a backup hook may have frozen it already, and then the thaw is the hook's too.
 */
export async function whileFrozen(
  file: string,
  mountPoint: string,
  work: (isFrozen: boolean) => Promise<void>,
  { tool, clock, environment, log }: Context,
): Promise<boolean> {
  await writeFile(file + FROZEN, "");
  // Detached, so that a signal to this process's whole group spares it.
  const freezer = spawn(process.execPath, ["-e", FREEZER, mountPoint], {
    detached: true,
    env: { PATH: environment.PATH },
    stdio: ["pipe", "pipe", "ignore"],
  });
  freezer.stdin.on("error", () => {});
  const exited = once(freezer, "exit");
  const init = environment.ZEA_HOST_INIT_PID;
  if (init && freezer.pid) {
    await joinCgroups(freezer.pid, init).catch((error: unknown) =>
      log.warn(`only the container thaw can end this freeze if this container is killed: ${messageOf(error)}`),
    );
  }
  const done = new AbortController();
  void (async () => {
    while (!done.signal.aborted) {
      freezer.stdin.write(".");
      await utimes(file + FROZEN, clock.date(), clock.date()).catch(() => {});
      await sleep(clock, TOUCH_MS, done.signal);
    }
  })();
  let isFrozen = false;
  try {
    isFrozen = await Promise.race([once(freezer.stdout, "data").then(() => true), exited.then(() => false)]);
    await work(isFrozen);
  } finally {
    done.abort();
    freezer.stdin.end();
    await exited;
    if (freezer.signalCode || (isFrozen && freezer.exitCode !== 0)) await thaw(mountPoint, tool);
    await rm(file + FROZEN, { force: true });
  }
  return !isFrozen || freezer.exitCode === 0;
}

async function thaw(mountPoint: string, tool: Tool): Promise<void> {
  await tool("fsfreeze", ["--unfreeze", mountPoint]).catch((error: unknown) => {
    // This is the error for a file system that is not frozen.
    if (!messageOf(error).includes("Invalid argument")) throw error;
  });
}

/** Thaws what an interrupted copy of `file` left frozen. The mark stays if that fails. */
export async function thawAfterCrash(file: string, tool: Tool, log: Logger): Promise<void> {
  try {
    const [device] = await loopsOf(file, tool);
    if (device && (await isHeld(device))) {
      // Unmounted while frozen, it lives on and keeps its device busy, and only a mount gives a handle to thaw it by.
      const aside = join(await realpath(dirname(file)), `${basename(file)}.thawing`);
      const { mountPoints } = await usesOf(device);
      if (mountPoints.length === 0) {
        await mkdir(aside, { recursive: true, mode: 0o700 });
        await tool("mount", ["--", device, aside]);
        mountPoints.push(aside);
      }
      await thaw(mountPoints[0] ?? aside, tool);
      if (mountPoints.includes(aside)) await tool("umount", ["--", aside]);
    }
    await rmdir(`${file}.thawing`).catch(() => {});
    await rm(file + FROZEN, { force: true });
    log.warn({ file }, "a copy of this volume was interrupted; it is thawed");
  } catch (error) {
    log.error({ file }, `the volume may be frozen (${messageOf(error)}); run fsfreeze --unfreeze on it`);
  }
}

/**
 * Thaws volumes whose copying process has died. It runs in a container of its own, for hosts that do not let the freezer
 * leave the copying container. At shutdown it thaws every marked volume, since the copying process is stopping too.
 */
export async function thawAbandoned(
  directories: string[],
  { tool, clock, log }: { tool: Tool; clock: Clock; log: Logger },
  signal: AbortSignal,
): Promise<void> {
  for (let isLast = false; !isLast; await sleep(clock, TOUCH_MS, signal)) {
    isLast = signal.aborted;
    for (const directory of directories) {
      for (const id of idsWith(WHOLE + FROZEN, await readdir(directory).catch(() => []))) {
        const file = join(directory, id + WHOLE);
        const mark = await statsOf(file + FROZEN);
        const isAbandoned = mark && (isLast || Math.abs(clock.date().getTime() - mark.mtimeMs) > ABANDONED_MS);
        if (isAbandoned) await thawAfterCrash(file, tool, log);
      }
    }
  }
}
