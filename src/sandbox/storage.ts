import { releaseOf } from "../kube/model/release.ts";
import type { ExecResult } from "../kube/streams.ts";
import { LinstorClient } from "../linstor/client.ts";
import { parseControllerUrls } from "../linstor/model/urls.ts";
import { LINSTOR } from "../render/default-images.ts";
import { loopback } from "./loopback.ts";
import { Disks } from "./simulator/disks.ts";
import { runInventory } from "./simulator/inventory.ts";
import { runKernelCommand } from "./simulator/kernel.ts";
import type { Listening, Machine } from "./simulator/machine.ts";
import type { ProbeResult } from "./simulator/probe-result.ts";
import { runProbe } from "./simulator/probes.ts";
import { type SimulatedLinstor, type SimulatorOptions, startSimulatedLinstor } from "./simulator/server.ts";

export type SatellitePod = Listening & {
  /** Those that the kubelet makes for the pod. */
  directories: string[];
  /** On the host's network, DRBD stays connected when the pod ends. */
  hostNetwork: boolean;
  /** The version of DRBD that its module loader brings, if it has one. */
  loads: string | undefined;
};

export type RunningSatellite = {
  /** Of the module in the kernel. */
  drbdVersion?: string | undefined;
  /** Starts the satellite process anew in the same pod. */
  restart(version: string | undefined): void;
  stop(): void;
};

/** LINSTOR and the disks beneath it, as simulated nodes see them. */
export type Storage = {
  readonly url: string;
  /** Where a port-forward to the controller's pod ends. */
  readonly address: { host: string; port: number };
  readonly client: LinstorClient;
  startSatellite(node: string, pod: SatellitePod): RunningSatellite;
  /** A pod of the controller has started. Only another version restarts the simulated one. */
  runController(version: string): void;
  /** Undefined unless the node is registered and online. */
  onlineProperties(node: string): Promise<Record<string, string> | undefined>;
  probe(node: string, command: string[]): ExecResult;
  stop(): Promise<void>;
};

export type SimulatedStorage = Storage & {
  linstor: SimulatedLinstor;
  /** The machine of a node. A new one has no disks. */
  machine(node: string): Machine;
};

export async function startSimulatedStorage(options: SimulatorOptions = {}): Promise<SimulatedStorage> {
  // The API answers before the controller's pod has started, and should then be of the version that this will run.
  const linstor = await startSimulatedLinstor({ version: releaseOf(LINSTOR.tag), ...options });
  const client = new LinstorClient({ urls: linstor.url });
  const known = new Set(options.machines?.map(({ hostname }) => hostname));
  const running = new Map<string, object>();

  function machine(hostname: string): Machine {
    if (known.has(hostname)) return linstor.machine(hostname);
    known.add(hostname);
    return linstor.add({ hostname });
  }

  return {
    linstor,
    client,
    machine,
    get url() {
      return linstor.url;
    },
    address: { host: loopback, port: linstor.port },
    startSatellite(node, pod) {
      const host = machine(node);
      for (const directory of pod.directories) host.disks.directories?.add(directory);
      const drbdVersion = host.drbdVersion ?? pod.loads;
      if (drbdVersion) host.loadDrbd(drbdVersion);
      host.start(pod);
      running.set(node, pod);
      return {
        drbdVersion,
        restart: (version) => host.start({ ...pod, version }),
        // The end of an old pod may be noticed after its successor has started.
        stop: () => running.get(node) === pod && (pod.hostNetwork ? host.kill() : host.unplug()),
      };
    },
    runController: (version) => version !== linstor.version && linstor.restart(version),
    // Not through the API, so that the simulator's log of requests holds the operator's alone.
    async onlineProperties(name) {
      const node = linstor.world.nodes.get(name);
      return node?.status === "ONLINE" ? Object.fromEntries(node.props) : undefined;
    },
    probe: (node, command) =>
      answer(
        runKernelCommand(linstor.world, machine(node), command) ??
          runInventory(linstor.world, machine(node), command) ??
          runProbe(machine(node).disks, command),
      ),
    async stop() {
      client.close();
      await linstor.close();
    },
  };
}

/** A real controller, whose satellites somebody else runs. */
export function realStorage(url: string): Storage {
  const client = new LinstorClient({ urls: url, timeoutMs: 10_000 });
  const { host = "", port = 0 } = parseControllerUrls(url, false)[0] ?? {};
  return {
    url,
    address: { host, port },
    client,
    startSatellite: () => ({ restart() {}, stop() {} }),
    runController() {},
    async onlineProperties(name) {
      const node = await client.getNode(name).catch(() => undefined);
      return node?.connection_status === "ONLINE" ? node.props : undefined;
    },
    // The sandbox cannot see the real disks. If it called one blank, the operator would have it formatted.
    probe: (_node, command) => answer(runProbe(new Disks(), command)),
    stop: async () => client.close(),
  };
}

function answer(result: ProbeResult | undefined): ExecResult {
  if (!result)
    return { code: 127, stdout: "", stderr: "This simulated pod answers only the operator's own commands.\n" };
  return { code: result.exitCode, stdout: result.stdout, stderr: result.stderr };
}
