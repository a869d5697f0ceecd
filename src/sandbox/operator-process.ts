import type { Account, ControlPlane } from "./control-plane.ts";
import { type Daemon, startDaemon } from "./daemon.ts";
import { freePort, loopback } from "./loopback.ts";

export type OperatorOptions = {
  /** On unless false. */
  webhook?: boolean | undefined;
  args?: readonly string[] | undefined;
  env?: Record<string, string> | undefined;
  /** Whether to return only once `/readyz` passes. True unless given. */
  wait?: boolean | undefined;
};

export type OperatorProcess = Daemon & { healthUrl: string; metricsUrl: string };

export type OperatorSetting = {
  /** Path of the bundle. */
  program: string;
  plane: ControlPlane;
  account: Account;
  namespace: string;
  linstorUrl: string | undefined;
};

/** The real operator, as a child process with no more rights than its own ServiceAccount has. */
export async function spawnOperator(
  { program, plane, account, namespace, linstorUrl }: OperatorSetting,
  { webhook = true, args = [], env }: OperatorOptions,
  slot: { name: string; webhookPort: number },
): Promise<OperatorProcess> {
  const [health, metrics] = [`${loopback}:${await freePort()}`, `${loopback}:${await freePort()}`];
  const admission = `${loopback}:${slot.webhookPort}`;
  const daemon = await startDaemon({
    name: slot.name,
    file: process.execPath,
    folder: plane.folder,
    env,
    args: [
      program,
      `--kubeconfig=${account.kubeconfig}`,
      `--namespace=${namespace}`,
      `--health-probe-bind-address=${health}`,
      `--metrics-bind-address=${metrics}`,
      ...(webhook ? [`--webhook-bind-address=${admission}`, `--webhook-url=https://${admission}`] : ["--no-webhook"]),
      ...(linstorUrl ? [`--linstor-url=${linstorUrl}`] : []),
      ...args,
    ],
  });
  return { ...daemon, healthUrl: `http://${health}`, metricsUrl: `http://${metrics}/metrics` };
}
