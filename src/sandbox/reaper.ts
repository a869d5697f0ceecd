import { spawn } from "node:child_process";
import type { Socket } from "node:net";

import { run } from "../runtime/subprocess.ts";

/** A process group to kill, a folder to remove, or a folder whose files' loop devices are to be detached. */
type Leftover = { pid: number } | { folder: string } | { loopsUnder: string };

const detachLoops = `
function detachLoops(folder) {
  const fs = require("node:fs");
  for (const name of fs.readdirSync("/sys/block")) try {
    if (!fs.readFileSync("/sys/block/" + name + "/loop/backing_file", "utf8").startsWith(folder + "/")) continue;
    require("node:child_process").spawnSync("losetup", ["--detach", "/dev/" + name], { env: { PATH: "/usr/sbin:/sbin" } });
  } catch {}
}`;

// No handler runs in a process that gets SIGKILL, but its pipes close. This program keeps the last list it was sent,
// and acts on it when its input ends.
const program = `${detachLoops}
let leftovers = [];
require("node:readline").createInterface({ input: process.stdin })
  .on("line", (line) => { try { leftovers = JSON.parse(line); } catch {} })
  .on("close", () => {
    for (const { pid } of leftovers) if (pid) try { process.kill(-pid, "SIGKILL"); } catch {}
    for (const { loopsUnder } of leftovers) if (loopsUnder) detachLoops(loopsUnder);
    for (const { folder } of leftovers)
      if (folder) require("node:fs").rmSync(folder, { recursive: true, force: true, maxRetries: 10 });
  });
`;

const leftovers = new Set<Leftover>();
let reaper: Socket | undefined;

/** Has `leftover` cleared away if this process dies, however it dies. The result withdraws the request. */
export function reapOnDeath(leftover: Leftover): () => void {
  leftovers.add(leftover);
  send();
  return () => {
    if (leftovers.delete(leftover)) send();
  };
}

export async function detachLoopsUnder(folder: string): Promise<void> {
  await run(process.execPath, ["-e", `${detachLoops} detachLoops(process.argv[1]);`, folder], { env: {} });
}

function send(): void {
  reaper ??= startReaper();
  reaper.write(`${JSON.stringify([...leftovers])}\n`);
  if (leftovers.size > 0) return;
  reaper.end();
  reaper = undefined;
}

function startReaper(): Socket {
  // Detached, so that a signal to this process's whole group spares it.
  const child = spawn(process.execPath, ["-e", program], {
    detached: true,
    env: {},
    stdio: ["pipe", "ignore", "ignore"],
  });
  child.unref();
  // If somebody ends the reaper, an orderly stop still cleans up.
  return (child.stdin as Socket).on("error", () => {}).unref();
}
