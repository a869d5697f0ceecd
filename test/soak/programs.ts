/** The real programs under test, each behind proxies of its own. */
import { mkdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { fileURLToPath } from "node:url";
import { kinds } from "../../src/kube/resources.ts";
import { freePort, loopback } from "../../src/sandbox/loopback.ts";
import { installDriver } from "../../src/sandbox/machine/driver.ts";
import { spawnOperator } from "../../src/sandbox/operator-process.ts";
import { spawnAgent } from "../../src/sandbox/volumes/agent-process.ts";
import { SANDBOX_IMAGE } from "../../src/sandbox/volumes/volumes.ts";
import { program as bundle } from "../support/programs.ts";
import { startProxy } from "./proxy.ts";
import { CLASS_GIB, LOCAL_NODES } from "./specs.ts";

const LEASES = { operator: "piraeus-operator", "local-controller": "zea-local-controller" };
const OPERATOR_FLAGS = [
  `--image=${SANDBOX_IMAGE}`,
  "--leader-elect",
  "--leader-elect-lease-duration=6s",
  "--requeue-interval=2s",
  "--linstor-api-timeout=4s",
];
const CONTROLLER_FLAGS = [
  "--leader-election-lease-duration=6s",
  "--leader-election-renew-deadline=4s",
  "--leader-election-retry-period=1s",
];
const env = { NODE_OPTIONS: `--require ${JSON.stringify(fileURLToPath(new URL("probe.cjs", import.meta.url)))}` };

/** Of each kind there are two. The first is the `veteran`, which a long run spares so that a trend can show. */
export async function preparePrograms({ cluster, until, fail, drbd }) {
  const { plane, namespace, client } = cluster;
  const driver = await installDriver({ ...cluster, plane, dist: dirname(bundle("zea")) });
  const directoryOf = (node) => join(driver.folderOf(node), "files");
  const all = [];
  const ofKind = (kind) => all.filter((one) => one.kind === kind);

  async function define(kind, account, spawn, more = {}) {
    const index = ofKind(kind).length;
    const name = `${kind}-${"ab"[index]}`;
    const toKubernetes = await startProxy(() => Number(new URL(plane.url).port));
    const kubeconfig = join(plane.folder, `${name}.kubeconfig`);
    const proxied = `https://${loopback}:${toKubernetes.port}`;
    writeFileSync(kubeconfig, readFileSync(account.kubeconfig, "utf8").replace(plane.url, proxied));
    const one = {
      ...more,
      name,
      kind,
      veteran: index === 0,
      user: account.user,
      toKubernetes,
      lives: 0,
      /** Whether it is neither killed nor frozen. */
      running: false,
      process: undefined,
      async start() {
        one.lives++;
        one.process = await until(`${name} to start`, () => spawn(kubeconfig, one));
        const { crashed } = one.process;
        crashed.addEventListener("abort", () => fail(crashed.reason));
        one.running = true;
      },
      stop(signal = "SIGKILL") {
        one.running = false;
        return one.process?.stop(signal);
      },
      async usage() {
        const file = join(plane.folder, `usage-${one.process.pid}.json`);
        rmSync(file, { force: true });
        process.kill(one.process.pid, "SIGUSR2");
        return until(`${name} to measure itself`, () => JSON.parse(readFileSync(file, "utf8")));
      },
    };
    all.push(one);
    return one;
  }

  // In place of the Service in front of the webhook.
  const service = await startProxy(() => (ofKind("operator").find((one) => one.running) ?? all[0]).webhookPort);
  const spawnReplica = (kubeconfig, { name, lives, toLinstor, webhookPort }) =>
    spawnOperator(
      {
        program: bundle("operator"),
        plane,
        namespace,
        account: { ...cluster.operatorAccount, kubeconfig },
        linstorUrl: `http://${loopback}:${toLinstor.port}`,
      },
      { env, args: [...OPERATOR_FLAGS, `--webhook-url=https://${loopback}:${service.port}`] },
      { name: `${name}-${lives}`, webhookPort },
    );
  const options = (kubeconfig, flags = []) => ({ env, wait: false, args: [...flags, `--kubeconfig=${kubeconfig}`] });

  for (const node of LOCAL_NODES) {
    const more = { toLinstor: await startProxy(() => cluster.linstor.port), webhookPort: await freePort() };
    await define("operator", cluster.operatorAccount, spawnReplica, more);
    await define("local-controller", driver.accounts.controller, (kubeconfig) =>
      driver.startController(options(kubeconfig, CONTROLLER_FLAGS)),
    );
    mkdirSync(directoryOf(node), { recursive: true });
    const file = { directory: directoryOf(node), "size-gb": CLASS_GIB };
    const config = { "device-classes": [{ name: "files", type: "file", default: true, "spare-gb": 0, file }] };
    await define("local-node", driver.accounts.node, (kubeconfig) =>
      driver.startNode(node, config, options(kubeconfig)),
    );
  }

  const holder = async (kind) => (await client.get(kinds.Lease, { name: LEASES[kind], namespace })).spec.holderIdentity;
  return {
    all,
    ofKind,
    names: driver.names,
    directoryOf,
    /** They run under the account that the operator makes for them. */
    async startAgents() {
      await until("the agents' account", () => client.get(kinds.ServiceAccount, { name: "ha-controller", namespace }));
      const account = await plane.account(namespace, "ha-controller");
      for (const node of LOCAL_NODES) {
        const setting = { program: bundle("failover"), folder: plane.folder, drbdsetup: drbd.drbdsetups.get(node) };
        const agent = await define("failover", account, async (kubeconfig) => {
          const started = await spawnAgent({ ...setting, node, kubeconfig, env });
          return { ...started, healthUrl: started.url };
        });
        await agent.start();
      }
    },
    /** Waits until a running replica, other than `former`, holds the Lease. */
    leader: (kind, former = undefined) =>
      until(`a ${kind} to hold the Lease`, async () => {
        const claim = `"identity":"${await holder(kind)}"`;
        return ofKind(kind).find((one) => one !== former && one.running && one.process.log().includes(claim));
      }),
    async stop() {
      await Promise.all(all.map((one) => one.stop()));
      for (const proxy of [service, ...all.flatMap((one) => [one.toKubernetes, one.toLinstor])]) proxy?.stop();
    },
  };
}
