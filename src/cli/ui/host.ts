/** Gives the console the commands, as they would run in this user's terminal. */
import { spawn } from "node:child_process";
import { once } from "node:events";
import { readFile } from "node:fs/promises";
import { fileURLToPath } from "node:url";
import type { Host } from "../../console/host.ts";
import type { KubeAccess } from "../../kube/access.ts";
import { run } from "../../runtime/subprocess.ts";
import { accessOf } from "../connection-flags.ts";
import type { Scope, ScopeFlags } from "../diagnose/scope.ts";
import { asTyped } from "../invocation.ts";
import { commandForCluster, connectionArguments } from "../suggested-command.ts";
import { aboutPasted, drawnPlan } from "./plan.ts";

export type UiFlags = ScopeFlags & { port: number; open: boolean; interval: number };

const besideBundle = (name: string): string => fileURLToPath(new URL(name, import.meta.url));

/** `flags` name the context, so that `kubectl config use-context` in another terminal changes nothing here. */
export async function hostFor(
  { connection, flags, namespace, isTeam }: Scope<UiFlags>,
  access: KubeAccess,
): Promise<Host> {
  async function argumentsFor(args: string[]): Promise<string[]> {
    if ((await accessOf(flags, process.env)).access.server !== access.server)
      throw new Error("the kubeconfig now leads to another cluster than this page shows; start `zea ui` again");
    return [besideBundle("zea.js"), ...args, ...connectionArguments(flags)];
  }

  const pageFile = (ending: string): Promise<string> => readFile(besideBundle(`ui-page.${ending}`), "utf8");
  return {
    source: connection,
    team: isTeam || namespace ? { namespace } : undefined,
    cluster: flags.server || flags.cluster || !access.context ? new URL(access.server).host : access.context,
    timeoutMs: flags.requestTimeout,
    intervalMs: flags.interval,
    page: { script: await pageFile("js"), style: await pageFile("css") },
    typed: (command) => asTyped(commandForCluster(command, flags)),
    async zea(args, { signal, onText }) {
      const child = spawn(process.execPath, await argumentsFor(args), { signal, stdio: ["ignore", "pipe", "pipe"] });
      for (const stream of [child.stdout, child.stderr]) stream.setEncoding("utf8").on("data", onText);
      await once(child, "close");
      return child.exitCode;
    },
    async plan(input, signal) {
      const args = await argumentsFor(["plan", "--filename=-", "--output=json"]);
      const { stdout, stderr } = await run(process.execPath, args, { input, signal });
      if (!stdout) throw new Error(aboutPasted(stderr.replace(/^error: /, "").trim()));
      return drawnPlan(JSON.parse(stdout), { connection: flags });
    },
  };
}
