import type { Informer } from "../../kube/informer.ts";
import { microTime } from "../../kube/leader.ts";
import { isTrue } from "../../kube/model/conditions.ts";
import type { Node, NodeSpec, NodeStatus, NodeSystemInfo } from "../../kube/model/types.generated.ts";
import type { Next } from "../../kube/queue.ts";
import { kinds, type Stored } from "../../kube/resources.ts";
import { type Context, follow, inBatches, startQueue } from "../context.ts";
import { loopback } from "../loopback.ts";
import { addressPool } from "./addresses.ts";

export type NodeRequest = {
  name: string;
  labels?: Record<string, string> | undefined;
  annotations?: Record<string, string> | undefined;
  spec?: Pick<NodeSpec, "taints" | "unschedulable"> | undefined;
  nodeInfo?: Partial<NodeSystemInfo> | undefined;
  /** Gives the node and its pods an IPv6 address too. */
  dualStack?: boolean | undefined;
  /** Pins the addresses of its satellite pods. Otherwise each new pod gets new ones, unless it has the host's network. */
  satelliteAddresses?: string[] | undefined;
};

/** The computer behind a Node. It outlives the object, as a real one does. */
export type Host = NodeRequest & { addresses: string[]; off?: boolean };

export type Nodes = {
  informer: Informer<Node>;
  /** Changes to a host count for the pods that start afterwards. */
  host(name: string): Host | undefined;
  add(...requests: NodeRequest[]): Promise<void>;
  /** A node that is off renews no Lease, and neither starts nor ends pods. Its objects stay as they are. */
  setPower(name: string, on: boolean): void;
  onPower(listener: (name: string) => void): void;
};

export type NodeOptions = {
  kubeletPort: number;
  /** Whether to renew Leases. Only the real controller manager looks at them. */
  heartbeats: boolean;
};

const leaseSeconds = 40;
const manager = "zea-sandbox";
/** A kubelet sets it. Without it, the controller manager attaches no volume to the node. */
const ATTACH = "volumes.kubernetes.io/controller-managed-attach-detach";

/** Registers simulated nodes and keeps them Ready. A Node that somebody else creates gets a host as well. */
export async function runNodes(context: Context, { kubeletPort, heartbeats }: NodeOptions): Promise<Nodes> {
  const { client } = context;
  const informer = await follow(context, kinds.Node);
  const hosts = new Map<string, Host>();
  const powerListeners: ((name: string) => void)[] = [];
  const nextAddresses = addressPool(1);

  function boot(request: NodeRequest): Host {
    const addresses = hosts.get(request.name)?.addresses ?? nextAddresses(request.dualStack ?? false);
    const host = { ...request, addresses };
    hosts.set(host.name, host);
    return host;
  }

  const queue = startQueue(context, "a simulated node", async (name): Promise<Next> => {
    const node = informer.get(name);
    if (!node) return "onChange";
    const host = hosts.get(name) ?? boot({ name });
    if (host.off) return "onChange";
    if (heartbeats) await client.apply(leaseOf(node), { manager });
    if (heartbeats && !node.metadata.annotations?.[ATTACH])
      await client.patch(kinds.Node, { name }, "merge", { metadata: { annotations: { [ATTACH]: "true" } } });
    if (!isHealthy(node, kubeletPort)) {
      await client.patch(
        kinds.Node,
        { name },
        "merge",
        { status: statusOf(host, kubeletPort) },
        { subresource: "status" },
      );
    }
    return heartbeats ? { afterMs: (leaseSeconds / 4) * 1000 } : "onChange";
  });
  informer.onChange((current, previous) => {
    if (current && (!previous || !isHealthy(current, kubeletPort))) queue.add(current.metadata.name);
  });

  return {
    informer,
    host: (name) => hosts.get(name),
    setPower(name, on) {
      const host = hosts.get(name);
      if (!host || !host.off === on) return;
      host.off = !on;
      queue.add(name);
      for (const listener of powerListeners) listener(name);
    },
    onPower: (listener) => void powerListeners.push(listener),
    add: (...requests) =>
      inBatches(requests.map(boot), async (host) => {
        const { name, spec } = host;
        const annotations = { [ATTACH]: "true", ...host.annotations };
        const standard = {
          "kubernetes.io/hostname": name.slice(0, 63).replace(/[.-]+$/, ""),
          "kubernetes.io/os": "linux",
        };
        const metadata = { name, labels: { ...standard, ...host.labels }, annotations };
        const status = statusOf(host, kubeletPort);
        informer.note(await client.create({ apiVersion: "v1", kind: "Node", metadata, spec, status }));
      }),
  };
}

function isHealthy({ status }: Node, kubeletPort: number): boolean {
  return isTrue({ status }, "Ready") && status?.daemonEndpoints?.kubeletEndpoint?.Port === kubeletPort;
}

function statusOf({ name, addresses, nodeInfo }: Host, kubeletPort: number): NodeStatus {
  const now = new Date().toISOString();
  const capacity = { cpu: "64", memory: "256Gi", "ephemeral-storage": "1Ti", pods: "500" };
  return {
    capacity,
    allocatable: capacity,
    conditions: [
      {
        type: "Ready",
        status: "True",
        reason: "KubeletReady",
        message: "This node is simulated",
        lastHeartbeatTime: now,
        lastTransitionTime: now,
      },
    ],
    addresses: [
      ...addresses.map((address) => ({ type: "InternalIP", address })),
      // The one that the API server dials to reach the kubelet.
      { type: "ExternalIP", address: loopback },
      { type: "Hostname", address: name },
    ],
    daemonEndpoints: { kubeletEndpoint: { Port: kubeletPort } },
    nodeInfo: {
      architecture: "amd64",
      operatingSystem: "linux",
      osImage: "Ubuntu 24.04 LTS",
      kernelVersion: "simulated",
      containerRuntimeVersion: "simulated://0",
      kubeletVersion: "simulated",
      kubeProxyVersion: "",
      bootID: "",
      machineID: "",
      systemUUID: "",
      ...nodeInfo,
    },
  };
}

export function leaseOf({ apiVersion, kind, metadata: { name, uid } }: Stored<Node>) {
  return {
    apiVersion: kinds.Lease.apiVersion,
    kind: kinds.Lease.kind,
    metadata: { name, namespace: "kube-node-lease", ownerReferences: [{ apiVersion, kind, name, uid }] },
    spec: { holderIdentity: name, leaseDurationSeconds: leaseSeconds, renewTime: microTime(new Date()) },
  };
}
