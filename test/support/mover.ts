import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdirSync, mkdtempSync, readFileSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { text } from "node:stream/consumers";

/** Starts the built mover outside any pod. `restic` and `mover` are paths, and `keys` what the Secret would hold. */
export function startMover({ restic, mover, folder, keys, job, flags = [] }) {
  const home = mkdtempSync(join(folder, "mover-"));
  const [jobFolder, scratch, file] = ["job", "scratch", "verdict"].map((name) => join(home, name));
  for (const made of [jobFolder, scratch]) mkdirSync(made);
  for (const [name, value] of Object.entries({ ...keys, "job.json": JSON.stringify({ version: 1, ...job }) }))
    writeFileSync(join(jobFolder, name), value as string);
  writeFileSync(file, "");
  const args = [mover, `--job=${jobFolder}`, `--scratch=${scratch}`, `--verdict=${file}`, ...flags];
  const env = { PATH: `${dirname(restic)}:${process.env.PATH}` };
  const child = spawn(process.execPath, args, { env, detached: true });
  const ended = Promise.all([text(child.stdout), text(child.stderr), once(child, "close")]).then(([stdout, stderr]) => {
    const written = readFileSync(file, "utf8");
    const lines = stdout.split("\n").flatMap((line) => (line ? [JSON.parse(line)] : []));
    return { code: child.exitCode, verdict: written ? JSON.parse(written) : undefined, lines, stderr };
  });
  /** Kills it with restic, as the end of a container does. */
  return { ended, kill: () => process.kill(-child.pid, "SIGKILL") };
}
