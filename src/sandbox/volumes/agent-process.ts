import { delimiter } from "node:path";
import { type Daemon, startDaemon } from "../daemon.ts";
import { freePort, loopback } from "../loopback.ts";
import type { SimulatedDrbdsetup } from "./drbdsetup.ts";

export type AgentSetting = {
  /** Path of the bundle. */
  program: string;
  /** Where its log goes. */
  folder: string;
  kubeconfig: string;
  node: string;
  drbdsetup: SimulatedDrbdsetup;
  args?: readonly string[] | undefined;
  env?: Record<string, string> | undefined;
};

export type AgentProcess = Daemon & { url: string };

/** The real `zea failover`, as a child process that finds the simulated `drbdsetup` first on its PATH. */
export async function spawnAgent(setting: AgentSetting): Promise<AgentProcess> {
  const { program, folder, kubeconfig, node, drbdsetup, args = [], env } = setting;
  const address = `${loopback}:${await freePort()}`;
  const daemon = await startDaemon({
    name: `failover-${node.slice(0, 200)}`,
    file: process.execPath,
    folder,
    env: { ...env, NODE_NAME: node, PATH: [drbdsetup.folder, "/usr/bin", "/bin"].join(delimiter) },
    args: [program, ...args, `--kubeconfig=${kubeconfig}`, `--health-bind-address=${address}`],
  });
  return { ...daemon, url: `http://${address}` };
}
