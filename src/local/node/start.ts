import { setMaxListeners } from "node:events";
import { dirname, join } from "node:path";
import { Gauge, Registry } from "prom-client";
import type { LocalNames } from "../../api/local-names.ts";
import { identityService } from "../../csi/identity.ts";
import { listen, socketAnswers } from "../../csi/server.ts";
import type { KubeAccess } from "../../kube/access.ts";
import { KubeClient } from "../../kube/client.ts";
import { systemClock as clock, sleep } from "../../runtime/clock.ts";
import { type Answer, type BindAddress, probe, scrape, serve } from "../../runtime/endpoints.ts";
import { messageOf } from "../../runtime/errors.ts";
import type { Logger } from "../../runtime/log.ts";
import { openVolumeManager, type StorageOptions } from "../devices/open.ts";
import { MoveAgent, type MoveAgentOptions } from "../move/node/agent.ts";
import { Fences } from "../move/node/fence.ts";
import { secureMetrics } from "../secure-metrics.ts";
import { Mounter } from "./mounter.ts";
import { SOCKET_CHECK_MS, stayRegistered } from "./registration.ts";
import { nodeService } from "./service.ts";
import { withdrawReport } from "./storage-report.ts";
import { systemTools } from "./tools.ts";
import { runVolumeController } from "./volume-controller.ts";

export type LocalNodeOptions = {
  access: KubeAccess;
  names: LocalNames;
  nodeName: string;
  /** Absent outside a pod. */
  podUid: string | undefined;
  storage: StorageOptions;
  csiSocket: string;
  kubeletDirectory: string;
  /** The CSI socket as the kubelet sees it. Absent if a sidecar registers the driver. */
  registerAs: string | undefined;
  health: BindAddress | undefined;
  metrics: BindAddress | undefined;
  secureMetrics: boolean;
  moves: MoveAgentOptions["listen"];
};

/** TopoLVM's socket path. Zea uses the same one, so that the two never serve a node at once. */
export function usualCsiSocket(kubeletDirectory: string, driver: string): string {
  return join(kubeletDirectory, "plugins", driver, "node", "csi-topolvm.sock");
}

type State = { problems(): (string | undefined)[]; registry: Registry };

/** Runs until `signal` aborts. What keeps it from working is told on /readyz, and is tried again. */
export async function runLocalNode(options: LocalNodeOptions, log: Logger, signal: AbortSignal): Promise<void> {
  const problems = (): string[] => state.problems().filter((problem) => problem !== undefined);
  const newState = (problem: string): State => ({
    problems: () => [problem],
    registry: newRegistry(() => problems().length === 0),
  });
  let state: State = newState("starting");

  if (options.health) {
    // A restart mends neither LVM nor the API server, and would hold up every mount on the node.
    const routes = { "/healthz": probe(() => []), "/readyz": probe(problems) };
    log.info({ port: await serve(options.health, routes, signal) }, "serving health");
  }
  if (options.metrics) {
    const routes = { "/metrics": (): Promise<Answer> => scrape(state.registry)() };
    const security = options.secureMetrics ? await secureMetrics(options.access, log, signal) : undefined;
    log.info({ port: await serve(options.metrics, routes, signal, security) }, "serving metrics");
  }

  while (!signal.aborted) {
    try {
      await requireFreeSocket(options);
      state = newState("starting");
      await serveNode(options, state, log, signal);
    } catch (error) {
      const problem = messageOf(error);
      if (problems()[0] !== problem) log.warn(problem);
      state = newState(problem);
      await sleep(clock, SOCKET_CHECK_MS, signal);
    }
  }
}

async function requireFreeSocket({ csiSocket, kubeletDirectory, names }: LocalNodeOptions): Promise<void> {
  for (const socket of new Set([csiSocket, usualCsiSocket(kubeletDirectory, names.driver)])) {
    if (!(await socketAnswers(socket))) continue;
    throw new Error(
      `waiting: TopoLVM's node pod, or another Zea, still serves ${socket}; remove that pod and this one takes over`,
    );
  }
}

/** Serves until `stop` aborts, or the CSI socket is no longer this process's. */
async function serveNode(options: LocalNodeOptions, state: State, log: Logger, stop: AbortSignal): Promise<void> {
  const { names, nodeName, podUid, csiSocket, registerAs } = options;
  const { driver } = names;
  const term = new AbortController();
  const { signal } = term;
  setMaxListeners(0, signal);
  const client = new KubeClient(options.access);
  const manager = openVolumeManager({ ...options.storage, cluster: { client, name: nodeName } }, log, signal);
  const stateDirectory = dirname(csiSocket);
  const mounter = new Mounter(systemTools(log), stateDirectory, log);
  const fences = new Fences(stateDirectory);
  const fileSystemBytes = new Map<string, number>();
  const services = [
    identityService(driver, () => true),
    nodeService({ nodeName, topologyKey: names.topology, manager, mounter, fences, fileSystemBytes }),
  ];
  await mounter.recover().catch((error: unknown) => log.warn({ error: messageOf(error) }, "cannot clear a mount"));
  const listener = await listen(csiSocket, services, log);
  log.info({ socket: csiSocket }, "serving CSI");

  let unregistered: string | undefined;
  state.problems = () => [manager.status().problem, unregistered];

  const tasks = [
    manager.run(signal),
    runVolumeController(
      { client, names, nodeName, podUid, manager, fileSystemBytes, log, registry: state.registry },
      signal,
    ),
    new MoveAgent({ client, names, nodeName, manager, fences, stateDirectory, listen: options.moves, log }).run(signal),
  ];
  if (registerAs) {
    const socket = join(options.kubeletDirectory, "plugins_registry", `${driver}-reg.sock`);
    const onProblem = (problem: string | undefined): void => {
      unregistered = problem;
    };
    tasks.push(stayRegistered({ driver, socket, endpoint: registerAs, clock, log, onProblem }, signal));
  }
  const serving = async (): Promise<void> => {
    while (!stop.aborted && !signal.aborted && (await listener.intact())) await sleep(clock, SOCKET_CHECK_MS, stop);
    if (!stop.aborted && !signal.aborted) throw new Error(`${csiSocket} was removed or replaced; starting afresh`);
  };
  try {
    await Promise.race([serving(), Promise.all(tasks)]);
  } finally {
    term.abort();
    await Promise.allSettled([listener.close(), ...tasks]);
    if (stop.aborted) await withdrawReport({ client, names, nodeName, log });
    client.close();
  }
}

function newRegistry(ready: () => boolean): Registry {
  const registry = new Registry();
  const gauge = (name: string, help: string, read: () => number): Gauge =>
    new Gauge({
      name,
      help,
      registers: [registry],
      collect() {
        this.set(read());
      },
    });
  gauge("zea_local_node_ready", "Whether this process serves the node's volumes.", () => Number(ready()));
  gauge("process_resident_memory_bytes", "Resident memory size in bytes.", () => process.memoryUsage.rss());
  return registry;
}
