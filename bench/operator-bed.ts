import { join } from "node:path";
import { apiVersion } from "../src/api/fields.ts";
import type { LinstorSatellite } from "../src/api/satellite.ts";
import type { Informer } from "../src/kube/informer.ts";
import { currentCondition } from "../src/kube/model/conditions.ts";
import type { KubeObject } from "../src/kube/model/object.ts";
import { clusterScoped } from "../src/kube/resources.ts";
import { createLogger } from "../src/runtime/log.ts";
import { follow } from "../src/sandbox/context.ts";
import type { Daemon } from "../src/sandbox/daemon.ts";
import { type Sandbox, type SandboxOptions, startSandbox } from "../src/sandbox/sandbox.ts";
import { type SimulatedStorage, startSimulatedStorage } from "../src/sandbox/storage.ts";
import { until } from "../src/sandbox/until.ts";
import type { Bench } from "./suite.ts";

export type Bed = Sandbox & {
  storage: SimulatedStorage;
  satellites: Informer<LinstorSatellite>;
  /** Polls the bed's own memory, which costs the programs under test no request. */
  until(what: string, condition: () => unknown): Promise<unknown>;
  /** How many satellites are Available and Configured at their present generation. */
  configured(): number;
};

/** A program under test. */
export type Operator = {
  name: string;
  /** They replace Zea's CustomResourceDefinitions. */
  definitions: KubeObject[];
  /** Whether its LinstorCluster has the condition `Ready`. */
  reportsReady: boolean;
  /** It ends with the bed. */
  start(bed: Bed): Promise<Daemon & { user: string }>;
};

export const zeaOperator: Operator = {
  name: "Zea",
  definitions: [],
  reportsReady: true,
  start: async (bed) => ({
    ...(await bed.startOperator({ webhook: false, args: ["--leader-elect"] })),
    user: bed.operatorAccount.user,
  }),
};

export const nodeName = (index: number): string => `node-${index + 1}`;

export function configuration(name: string, spec: object): KubeObject {
  return { apiVersion, kind: "LinstorSatelliteConfiguration", metadata: { name }, spec };
}

/** No controller manager, and a LINSTOR and satellite pods that answer at once. */
export async function startBed(
  { binaries, dist }: Bench,
  nodes: number,
  definitions: KubeObject[] = [],
  options: Partial<SandboxOptions> = {},
): Promise<Bed> {
  const storage = await startSimulatedStorage();
  const sandbox = await startSandbox({
    binaries,
    operatorProgram: join(dist, "operator.js"),
    storage,
    log: createLogger("error"),
    nodes: Array.from({ length: nodes }, (_, index) => ({ name: nodeName(index) })),
    controllers: "minimal",
    audit: true,
    // Skipping fsync, as the sandbox does, would flatter Zea beside the recorded figures.
    etcd: { "unsafe-no-fsync": false },
    ...options,
  }).catch(async (error) => {
    await storage.stop();
    throw error;
  });

  await sandbox.apply(...definitions);
  const satellites = await follow(sandbox, clusterScoped<LinstorSatellite>(apiVersion, "LinstorSatellite"));
  const done = new Set<string>();
  satellites.onChange((satellite) => {
    if (!satellite) return;
    const holds = (type: string): boolean => currentCondition(satellite, type)?.status === "True";
    if (holds("Available") && holds("Configured")) done.add(satellite.metadata.name);
    else done.delete(satellite.metadata.name);
  });
  return {
    ...sandbox,
    storage,
    satellites,
    until: (what, condition) => until(condition, { what, intervalMs: 5, timeoutMs: 600_000, signal: sandbox.signal }),
    configured: () => done.size,
    async stop() {
      await sandbox.stop();
      await storage.stop();
    },
  };
}
