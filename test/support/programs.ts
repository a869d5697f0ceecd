import { fileURLToPath } from "node:url";
import { type RunOptions, run } from "../../src/runtime/subprocess.ts";

/** Path of a bundle in dist. Importing this file makes the global set-up build them. */
export function program(
  name:
    | "zea"
    | "operator"
    | "failover"
    | "local-controller"
    | "local-node"
    | "lvmd"
    | "nfs-firewall"
    | "sandbox"
    | "mover",
): string {
  return fileURLToPath(new URL(`../../dist/${name}.js`, import.meta.url));
}

/** Runs the built `zea` to its end, and gives `{ code, stdout, stderr }`. */
export function zea(args: string[], options?: RunOptions) {
  return run(process.execPath, [program("zea"), ...args], options);
}
