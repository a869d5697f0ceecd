import { spawn } from "node:child_process";
import { once } from "node:events";
import { connect, createServer, type NetConnectOpts } from "node:net";
import { createInterface } from "node:readline";
import { text } from "node:stream/consumers";
import { fileURLToPath } from "node:url";
import { systemPath } from "./needs.mjs";

/**
 * Runs a command in namespaces of its own, with a private file system at `folder`/disk. The command must end when its
 * standard input does: then every process, mount, loop device and cgroup goes, and `folder` too, even if this process
 * was killed. `network` is the path of the network namespace to run in.
 */
export function enclose(folder: string, command: string[], network = "/proc/self/ns/net") {
  const script = fileURLToPath(new URL("enclosure.sh", import.meta.url));
  const child = spawn("nsenter", [`--net=${network}`, "unshare", "--mount", "bash", script, folder, ...command], {
    detached: true,
    env: { PATH: systemPath, TMPDIR: folder },
  });
  const ended = Promise.all([text(child.stderr), once(child, "close")]).then(([errors]) => errors);
  child.stdin.on("error", () => {});
  const lines = createInterface({ input: child.stdout });
  const crash = new AbortController();
  const failed = ended.then((errors) => {
    crash.abort(new Error(`The enclosed command ended:\n${errors}`));
    throw crash.signal.reason;
  });
  return {
    crashed: crash.signal,
    /** The first line that the command prints. */
    ready: Promise.race([once(lines, "line").then(([line]) => line as string), failed]),
    async stop() {
      child.stdin.end();
      await ended;
    },
  };
}

/** A server, not yet listening, that hands each connection on. A socket file leads out of a network namespace. */
export function relayTo(target: NetConnectOpts) {
  return createServer({ noDelay: true }, (near) => {
    const far = connect({ ...target, noDelay: true });
    near.on("error", () => far.destroy()).pipe(far);
    far.on("error", () => near.destroy()).pipe(near);
  }).unref();
}
