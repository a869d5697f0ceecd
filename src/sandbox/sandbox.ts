import { setMaxListeners } from "node:events";
import { crds } from "../api/crds.ts";
import { operatorAccount } from "../install/operator-account.ts";
import { aggregatedRoles, leaseReaders } from "../install/team-access.ts";
import { tokenAccess } from "../kube/access.ts";
import { KubeClient } from "../kube/client.ts";
import type { KubeObject } from "../kube/model/object.ts";
import { kinds } from "../kube/resources.ts";
import { DEFAULT_NAMESPACE, OPERATOR_ACCOUNT } from "../render/names.ts";
import type { Logger } from "../runtime/log.ts";
import { issueAuthority, type KeyPair } from "../runtime/x509.ts";
import { type Context, follow, untilServed } from "./context.ts";
import {
  type Account,
  type ControlPlane,
  type ControlPlaneOptions,
  sandboxValidity,
  startControlPlane,
} from "./control-plane.ts";
import { freePort } from "./loopback.ts";
import { startKubeletEndpoint } from "./nodes/kubelet-endpoint.ts";
import { type NodeRequest, type Nodes, runNodes } from "./nodes/nodes.ts";
import { type Pods, runPods } from "./nodes/pods.ts";
import { programsOf, streamsOf } from "./nodes/programs.ts";
import { type OperatorOptions, type OperatorProcess, spawnOperator } from "./operator-process.ts";
import { certificateCrd, runCertManager } from "./stand-ins/cert-manager.ts";
import { ownerKey, runWorkloads } from "./stand-ins/workloads.ts";
import type { Storage } from "./storage.ts";
import { untilProgramReady } from "./until.ts";

export type SandboxOptions = Omit<ControlPlaneOptions, "controllerManager" | "scheduler"> & {
  /** Path of the operator's bundle. */
  operatorProgram: string;
  /** The sandbox does not stop it. */
  storage: Storage;
  /** Gets what goes wrong in the simulated parts. */
  log: Logger;
  nodes: NodeRequest[];
  namespace?: string | undefined;
  /**
   * Who makes pods: the real controller manager and scheduler, or a stand-in that is quicker and collects no garbage.
   * With `minimal`, the stand-in leaves out the pods of DaemonSets that span nodes.
   */
  controllers: "real" | "stand-in" | "minimal";
  /** Holds the real controllers to their default request rates, which the sandbox otherwise lifts. */
  defaultRates?: boolean | undefined;
  /** Whether the operator reaches LINSTOR through the controller's pod, rather than by `--linstor-url`. */
  portForward?: boolean | undefined;
  /** Serves cert-manager's Certificates, and issues them. */
  certManager?: boolean | undefined;
  /** Runs before a node answers a question about its disks. */
  beforeProbe?: ((node: string, context: Context) => Promise<void>) | undefined;
};

export type Sandbox = Context & {
  plane: ControlPlane;
  namespace: string;
  nodes: Nodes;
  pods: Pods;
  /** Signs what the cert-manager stand-in issues. */
  authority: KeyPair;
  operatorAccount: Account;
  /** Server-side apply as the administrator, in order. */
  apply(...objects: KubeObject[]): Promise<void>;
  /** Starts one more replica. The first to run takes the place of one that has ended, webhook address included. */
  startOperator(options?: OperatorOptions): Promise<OperatorProcess>;
  stop(): Promise<void>;
};

const manager = "zea-sandbox";
export const DEFAULT_RATES = {
  controllerManager: { "kube-api-qps": 20, "kube-api-burst": 30 },
  scheduler: { "kube-api-qps": 50, "kube-api-burst": 100 },
};

/** A control plane with Zea's CRDs and account, and simulated nodes. The operator is not started yet. */
export async function startSandbox(options: SandboxOptions): Promise<Sandbox> {
  const { storage, log, controllers, namespace = DEFAULT_NAMESPACE } = options;
  const real = controllers === "real";
  const plane = await startControlPlane({
    ...options,
    controllerManager: real,
    scheduler: real,
    ...(real && options.defaultRates && DEFAULT_RATES),
  });
  const running = new AbortController();
  const signal = AbortSignal.any([running.signal, plane.crashed, ...(options.signal ? [options.signal] : [])]);
  setMaxListeners(0, signal);
  const client = new KubeClient(tokenAccess(plane.url, plane.ca, plane.token));
  const context = { client, log, signal };
  const cleanUps: (() => unknown)[] = [plane.stop, () => client.close()];

  async function stop(): Promise<void> {
    running.abort();
    for (const cleanUp of cleanUps.splice(0).reverse()) await cleanUp();
  }

  async function apply(...objects: KubeObject[]): Promise<void> {
    for (const object of objects) await client.apply(object, { manager, signal });
  }

  try {
    const definitions = [...crds(), ...(options.certManager ? [certificateCrd] : [])];
    await apply(...definitions, { apiVersion: "v1", kind: "Namespace", metadata: { name: namespace } });
    await apply(...operatorAccount(namespace), ...aggregatedRoles(), ...leaseReaders(namespace));
    const account = await plane.account(namespace, OPERATOR_ACCOUNT);
    await Promise.all(definitions.map((definition) => untilServed(context, definition)));

    const podInformer = await follow(context, kinds.Pod, { index: ownerKey });
    const streams = streamsOf(context, podInformer, storage, async (node) => options.beforeProbe?.(node, context));
    const kubelet = await startKubeletEndpoint(plane.serving, streams);
    cleanUps.push(kubelet.stop);
    const nodes = await runNodes(context, { kubeletPort: kubelet.port, heartbeats: controllers !== "minimal" });
    const pods = runPods(context, podInformer, nodes, programsOf(context, storage));
    await nodes.add(...options.nodes);
    if (!real) {
      await runWorkloads(context, { nodes: nodes.informer, pods: podInformer, minimal: controllers === "minimal" });
    }
    const authority = await issueAuthority({ commonName: "zea-sandbox-issuer", ...sandboxValidity() });
    if (options.certManager) await runCertManager(context, authority);

    const setting = { program: options.operatorProgram, plane, account, namespace };
    const slots: { name: string; webhookPort: number; taken: boolean }[] = [];
    async function startOperator(operatorOptions: OperatorOptions = {}): Promise<OperatorProcess> {
      const webhookPort = await freePort();
      const name = slots.length === 0 ? "operator" : `operator-${slots.length + 1}`;
      const slot = slots.find(({ taken }) => !taken) ?? { name, webhookPort, taken: true };
      if (!slots.includes(slot)) slots.push(slot);
      slot.taken = true;
      const linstorUrl = options.portForward ? undefined : storage.url;
      const operator = await spawnOperator({ ...setting, linstorUrl }, operatorOptions, slot);
      cleanUps.push(() => operator.stop());
      void operator.exited.then(() => {
        slot.taken = false;
      });
      if (operatorOptions.wait !== false) await untilProgramReady("the operator", operator, signal);
      return operator;
    }

    signal.throwIfAborted();
    return {
      ...context,
      plane,
      namespace,
      nodes,
      pods,
      authority,
      operatorAccount: account,
      apply,
      startOperator,
      stop,
    };
  } catch (error) {
    await stop();
    throw error;
  }
}
