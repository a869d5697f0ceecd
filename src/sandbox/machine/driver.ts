import { mkdir, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { LOCAL_DRIVER, type LocalDriver, type LocalNames, localNames } from "../../api/local-names.ts";
import { logicalVolumeCrd } from "../../api/logical-volume.ts";
import { localControllerAccount, localNodeAccount } from "../../install/local-accounts.ts";
import { leaseReaders } from "../../install/team-access.ts";
import type { KubeObject } from "../../kube/model/object.ts";
import { writeYaml } from "../../kube/model/yaml.ts";
import { kinds } from "../../kube/resources.ts";
import { LOCAL_CONTROLLER_ACCOUNT, LOCAL_NODE_ACCOUNT } from "../../render/names.ts";
import { type Context, untilServed } from "../context.ts";
import type { Account, ControlPlane } from "../control-plane.ts";
import { type Daemon, startDaemon } from "../daemon.ts";
import { freePort, loopback } from "../loopback.ts";
import { untilProgramReady } from "../until.ts";

export type DriverSetting = Context & {
  plane: ControlPlane;
  namespace: string;
  /** The folder of the bundles. */
  dist: string;
  driver?: LocalDriver | undefined;
};

export type ProgramOptions = {
  args?: readonly string[] | undefined;
  env?: Record<string, string> | undefined;
  /** A command to run Node.js under, such as `unshare --mount`. */
  wrapper?: readonly string[] | undefined;
  /** Whether to return only once `/readyz` passes. True unless given. */
  wait?: boolean | undefined;
};

export type DriverProcess = Daemon & { healthUrl: string; metricsUrl: string; socket: string };

export type Driver = {
  names: LocalNames;
  accounts: { controller: Account; node: Account };
  /** A node's kubelet folder. */
  folderOf(node: string): string;
  startController(options?: ProgramOptions): Promise<DriverProcess>;
  /** `config` is the content of its lvmd.yaml. The Node gets its topology label here, as a kubelet would give it. */
  startNode(node: string, config: object, options?: ProgramOptions): Promise<DriverProcess>;
  stop(): Promise<void>;
};

export const SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

/** Installs the local driver's objects. Its real programs then run as child processes, under their own accounts. */
export async function installDriver(setting: DriverSetting): Promise<Driver> {
  const { client, plane, namespace, dist, signal, driver = LOCAL_DRIVER } = setting;
  const names = localNames(driver);
  const objects: KubeObject[] = [
    logicalVolumeCrd(driver),
    { apiVersion: "v1", kind: "Namespace", metadata: { name: namespace } },
    {
      apiVersion: kinds.CSIDriver.apiVersion,
      kind: kinds.CSIDriver.kind,
      metadata: { name: driver },
      spec: { attachRequired: false, podInfoOnMount: true, storageCapacity: true },
    },
    ...localControllerAccount(namespace, driver),
    ...localNodeAccount(namespace, driver),
    ...leaseReaders(namespace),
  ];
  for (const object of objects) await client.apply(object, { manager: "zea-sandbox", signal });
  const [controller, node] = await Promise.all([
    plane.account(namespace, LOCAL_CONTROLLER_ACCOUNT),
    plane.account(namespace, LOCAL_NODE_ACCOUNT),
    untilServed(setting, logicalVolumeCrd(driver)),
  ]);
  const folderOf = (name: string): string => join(plane.folder, name);
  const started: Daemon[] = [];

  async function start(program: string, name: string, socket: string, options: ProgramOptions): Promise<DriverProcess> {
    const [health, metrics] = [`${loopback}:${await freePort()}`, `${loopback}:${await freePort()}`];
    const [file = process.execPath, ...args] = [
      ...(options.wrapper ?? []),
      process.execPath,
      join(dist, `${program}.js`),
      `--csi-socket=${socket}`,
      `--health-probe-bind-address=${health}`,
      `--metrics-bind-address=${metrics}`,
      ...(options.args ?? []),
    ];
    const legacy = driver === LOCAL_DRIVER ? "" : "true";
    const env = { PATH: SYSTEM_PATH, NAMESPACE: namespace, USE_LEGACY: legacy, ...options.env };
    const daemon = await startDaemon({ name, file, args, folder: plane.folder, env });
    started.push(daemon);
    const running = { ...daemon, socket, healthUrl: `http://${health}`, metricsUrl: `http://${metrics}/metrics` };
    if (options.wait !== false) await untilProgramReady(`zea ${program}`, running, signal);
    return running;
  }

  let controllers = 0;
  return {
    names,
    accounts: { controller, node },
    folderOf,
    startController({ args = [], ...options } = {}) {
      const name = ++controllers === 1 ? "local-controller" : `local-controller-${controllers}`;
      const own = [`--kubeconfig=${controller.kubeconfig}`, `--leader-election-namespace=${namespace}`];
      return start("local-controller", name, join(plane.folder, `${name}.sock`), {
        ...options,
        args: [...own, ...args],
      });
    },
    async startNode(name, config, { args = [], ...options } = {}) {
      const folder = folderOf(name);
      await mkdir(join(folder, "plugins_registry"), { recursive: true });
      await writeFile(join(folder, "lvmd.yaml"), writeYaml(config));
      await client.patch(kinds.Node, { name }, "merge", { metadata: { labels: { [names.topology]: name } } });
      const own = [
        `--kubeconfig=${node.kubeconfig}`,
        `--nodename=${name}`,
        `--kubelet-dir=${folder}`,
        "--embed-lvmd",
        `--move-bind-address=${loopback}:0`,
        `--config=${join(folder, "lvmd.yaml")}`,
      ];
      return start("local-node", `local-node-${name}`, join(folder, "csi.sock"), {
        ...options,
        args: [...own, ...args],
      });
    },
    async stop() {
      await Promise.all(started.splice(0).map((daemon) => daemon.stop()));
    },
  };
}
