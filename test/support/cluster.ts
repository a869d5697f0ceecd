import { currentCondition } from "../../src/kube/model/conditions.ts";
import { clusterScoped } from "../../src/kube/resources.ts";
import { createLogger } from "../../src/runtime/log.ts";
import type { NodeRequest } from "../../src/sandbox/nodes/nodes.ts";
import type { OperatorOptions, OperatorProcess } from "../../src/sandbox/operator-process.ts";
import { type SandboxOptions, startSandbox } from "../../src/sandbox/sandbox.ts";
import { startSimulatedStorage } from "../../src/sandbox/storage.ts";
import { binaries, forTests, until, useResource } from "./control-plane.ts";
import { program } from "./programs.ts";

export { until };

type Options = Partial<Omit<SandboxOptions, "nodes" | "storage">> & {
  /** A count gives `node-1` and so on. Three unless given. */
  nodes?: number | NodeRequest[];
  /** False leaves the operator to `startOperator`. */
  operator?: false | OperatorOptions;
  simulator?: Parameters<typeof startSimulatedStorage>[0];
};

/** One of the four kinds: `piraeus("LinstorCluster", "linstorcluster", {})`. */
export function piraeus(kind: string, name: string, spec: object = {}) {
  return { apiVersion: "piraeus.io/v1", kind, metadata: { name }, spec };
}

/** Real API server and operator; simulated nodes and LINSTOR. The caller stops it. */
export async function startTestCluster({ nodes = 3, operator: defaults = {}, simulator, ...options }: Options = {}) {
  const storage = await startSimulatedStorage(simulator);
  const sandbox = await startSandbox({
    binaries,
    operatorProgram: program("operator"),
    storage,
    log: createLogger("error"),
    audit: true,
    spendMemory: true,
    controllers: "stand-in",
    nodes: Array.isArray(nodes) ? nodes : Array.from({ length: nodes }, (_, index) => ({ name: `node-${index + 1}` })),
    ...options,
  }).catch(async (error) => {
    await storage.stop();
    throw error;
  });
  let operator: OperatorProcess | undefined;

  const read = (kind: string, name: string) => sandbox.client.get(clusterScoped("piraeus.io/v1", kind), { name });
  const writes = async () =>
    (await sandbox.plane.writesBy(sandbox.operatorAccount.user)).filter(({ resource }) => resource !== "leases");

  const cluster = {
    ...sandbox,
    ...forTests(sandbox.plane),
    /** Server-side apply through the client, which is quicker than kubectl. */
    apply: sandbox.apply,
    /** The simulated LINSTOR. */
    linstor: storage.linstor,
    /** A node's simulated machine, with its disks. */
    machine: storage.machine,
    /** The replica that was started last. */
    operator: () => operator as OperatorProcess,
    async startOperator(overrides?: OperatorOptions) {
      operator = await sandbox.startOperator({ ...defaults, ...overrides });
      return operator;
    },
    killOperator: (signal?: NodeJS.Signals) => operator?.stop(signal),
    async restartOperator(overrides?: OperatorOptions) {
      await operator?.stop();
      return cluster.startOperator(overrides);
    },
    /** An object of the four kinds, or undefined. */
    read,
    /** Waits for a condition of the object's present generation, and gives it. A time-out shows all its conditions. */
    untilCondition(kind: string, name: string, type: string, status = "True", message = /(?:)/) {
      const check = async () => {
        const object = await read(kind, name);
        const condition = object && currentCondition(object, type);
        if (condition?.status === status && message.test(condition.message)) return condition;
        throw new Error(JSON.stringify(object?.status?.conditions ?? "no conditions", null, 2));
      };
      return until(check, { what: `${kind}/${name} to have ${type}=${status}`, signal: operator?.crashed });
    },
    untilReady: (name = "linstorcluster") => cluster.untilCondition("LinstorCluster", name, "Ready"),
    /** The operator's writes so far, by the API server's audit log, leases aside. */
    writes,
    async writesDuring(action: () => unknown) {
      const before = (await writes()).length;
      await action();
      return (await writes()).slice(before);
    },
    async stop() {
      await sandbox.stop();
      await storage.stop();
    },
  };
  try {
    if (defaults) await cluster.startOperator();
  } catch (error) {
    await cluster.stop();
    throw error;
  }
  return cluster;
}

export type TestCluster = Awaited<ReturnType<typeof startTestCluster>>;

/** One for the whole file or `describe` block. Its fields are there once `beforeAll` hooks run. */
export function useCluster(options?: Options): TestCluster {
  return useResource(() => startTestCluster(options));
}
