import { join } from "node:path";
import { protectCrds } from "../api/crds.ts";
import { snapshotCrds } from "../api/snapshot-crds.ts";
import { protectAccount, teamRoles } from "../install/protect-account.ts";
import type { KubeObject } from "../kube/model/object.ts";
import { PROTECT_CONTROLLER } from "../render/names.ts";
import { type Context, untilServed } from "./context.ts";
import type { Account, ControlPlane } from "./control-plane.ts";
import { type Daemon, startDaemon } from "./daemon.ts";
import { freePort, loopback } from "./loopback.ts";
import { untilProgramReady } from "./until.ts";

export type ProtectSetting = Context & {
  plane: ControlPlane;
  namespace: string;
  /** The folder of the bundles. */
  dist: string;
  /** Zea's own unless given. */
  snapshotKinds?: KubeObject[];
};

export type ProtectProcess = Daemon & { healthUrl: string; metricsUrl: string };
export type Protect = {
  account: Account;
  /** The real program, as a child process under its own account. The caller stops it. */
  start(args?: readonly string[]): Promise<ProtectProcess>;
};

/** Installs the CRDs and the account of `zea protect-controller`. */
export async function installProtect(setting: ProtectSetting): Promise<Protect> {
  const { client, plane, namespace, dist, signal, snapshotKinds = snapshotCrds() } = setting;
  const definitions = [...protectCrds(), ...snapshotKinds];
  for (const object of [...definitions, ...protectAccount(namespace), ...teamRoles()])
    await client.apply(object, { manager: "zea-sandbox", signal });
  await Promise.all(definitions.map((definition) => untilServed(setting, definition)));
  const account = await plane.account(namespace, PROTECT_CONTROLLER);

  async function start(more: readonly string[] = []): Promise<ProtectProcess> {
    const address = `${loopback}:${await freePort()}`;
    const args = [
      join(dist, "protect-controller.js"),
      `--kubeconfig=${account.kubeconfig}`,
      `--namespace=${namespace}`,
      `--health-probe-bind-address=${address}`,
      ...more,
    ];
    const daemon = await startDaemon({
      name: "protect-controller",
      file: process.execPath,
      args,
      folder: plane.folder,
    });
    const running = { ...daemon, healthUrl: `http://${address}`, metricsUrl: `http://${address}/metrics` };
    await untilProgramReady("zea protect-controller", running, signal).catch(async (error: unknown) => {
      await daemon.stop();
      throw error;
    });
    return running;
  }
  return { account, start };
}
