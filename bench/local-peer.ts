/** TopoLVM as its chart runs it with `node.lvmdEmbedded`. Of its sidecars only external-provisioner is started. */
import { readFile, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { parse } from "yaml";
import { LOCAL_DRIVER, localNames } from "../src/api/local-names.ts";
import { writeYaml } from "../src/kube/model/yaml.ts";
import { kinds } from "../src/kube/resources.ts";
import { untilServed } from "../src/sandbox/context.ts";
import { type Daemon, startDaemon } from "../src/sandbox/daemon.ts";
import { freePort, loopback } from "../src/sandbox/loopback.ts";
import { type DriverSetting, SYSTEM_PATH } from "../src/sandbox/machine/driver.ts";
import { until } from "../src/sandbox/until.ts";
import type { Contender } from "./local-bed.ts";
import { peerPath } from "./suite.ts";

const SETTINGS = ["ZEA_BENCH_TOPOLVM", "ZEA_BENCH_TOPOLVM_CRD", "ZEA_BENCH_CSI_PROVISIONER"] as const;
const ACCOUNT = "topolvm";
const names = localNames(LOCAL_DRIVER);

const address = async (): Promise<string> => `${loopback}:${await freePort()}`;

/** Undefined without the settings. */
export function topolvm(): Contender | undefined {
  const [program, crd, provisioner] = SETTINGS.map(peerPath);
  if (!program && !crd && !provisioner) return undefined;
  if (!program || !crd || !provisioner) throw new Error(`To run TopoLVM, set all of ${SETTINGS.join(", ")}.`);

  return async (setting, machines, onStop) => {
    const { client, plane, namespace } = setting;
    const { folder } = plane;
    await install(setting, crd);
    const { user, kubeconfig } = await plane.account(namespace, ACCOUNT);

    async function start(name: string, file: string, args: string[]): Promise<Daemon> {
      const env = { PATH: SYSTEM_PATH, KUBECONFIG: kubeconfig, NAMESPACE: namespace };
      const daemon = await startDaemon({ name, file, args, folder, env });
      onStop(daemon.stop);
      return daemon;
    }

    const nodes = [];
    for (const { name, group, config } of machines) {
      await registerDriver(setting, name);
      const path = join(folder, `${name}.yaml`);
      // Without the prefix it would enter the namespaces of process 1, and see the machine's disks.
      await writeFile(path, writeYaml({ ...config, "lvm-command-prefix": group.prefix }));
      const node = await start(name, program, [
        "topolvm-node",
        `--nodename=${name}`,
        `--csi-socket=${join(folder, `${name}.sock`)}`,
        "--embed-lvmd",
        `--config=${path}`,
        `--metrics-bind-address=${await address()}`,
      ]);
      const capacity = async (): Promise<string | undefined> =>
        (await client.get(kinds.Node, { name }))?.metadata.annotations?.[`${names.capacityPrefix}00default`];
      await until(capacity, { what: "topolvm-node to report its capacity", signal: node.crashed });
      nodes.push(node);
    }

    const socket = join(folder, "controller.sock");
    const controllers = [
      await start("topolvm-controller", program, [
        "topolvm-controller",
        `--leader-election-namespace=${namespace}`,
        "--enable-webhooks=false",
        `--csi-socket=${socket}`,
        `--metrics-bind-address=${await address()}`,
        `--health-probe-bind-address=${await address()}`,
        `--webhook-addr=${await address()}`,
      ]),
      await start("csi-provisioner", provisioner, [
        `--csi-address=${socket}`,
        "--feature-gates=Topology=true",
        "--leader-election",
        `--leader-election-namespace=${namespace}`,
        `--http-endpoint=${await address()}`,
        "--enable-capacity",
        // The chart has 2, for the Deployment of a pod that does not exist here.
        "--capacity-ownerref-level=-1",
      ]),
    ];
    return { nodes, controllers, users: [user] };
  };
}

async function install(setting: DriverSetting, crdFile: string): Promise<void> {
  const { client, plane, namespace } = setting;
  const crd = await client.create(parse(await readFile(crdFile, "utf8")));
  await client.create({ apiVersion: "v1", kind: "Namespace", metadata: { name: namespace } });
  await client.create({ apiVersion: "v1", kind: "ServiceAccount", metadata: { name: ACCOUNT, namespace } });
  const binding = ["clusterrolebinding", ACCOUNT, "--clusterrole=cluster-admin"];
  await plane.kubectl(["create", ...binding, `--serviceaccount=${namespace}:${ACCOUNT}`]);
  await client.create({
    apiVersion: kinds.CSIDriver.apiVersion,
    kind: kinds.CSIDriver.kind,
    metadata: { name: names.driver },
    spec: { attachRequired: false, podInfoOnMount: true, storageCapacity: true },
  });
  await untilServed(setting, crd);
}

/** What a kubelet records of a driver. */
async function registerDriver({ client }: DriverSetting, name: string): Promise<void> {
  await client.patch(kinds.Node, { name }, "merge", { metadata: { labels: { [names.topology]: name } } });
  await client.create({
    apiVersion: kinds.CSINode.apiVersion,
    kind: kinds.CSINode.kind,
    metadata: { name },
    spec: { drivers: [{ name: names.driver, nodeID: name, topologyKeys: [names.topology] }] },
  });
}
