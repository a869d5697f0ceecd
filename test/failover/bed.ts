/** Real agents against a real API server, for the tests and the benchmark. */
import { join } from "node:path";
import { tokenAccess } from "../../src/kube/access.ts";
import { KubeClient } from "../../src/kube/client.ts";
import { microTime } from "../../src/kube/leader.ts";
import { kinds } from "../../src/kube/resources.ts";
import { renderCluster } from "../../src/render/cluster.ts";
import { loadImages } from "../../src/render/images.ts";
import { until } from "../../src/sandbox/until.ts";
import { type AgentProcess, spawnAgent } from "../../src/sandbox/volumes/agent-process.ts";
import { SimulatedDrbdsetup } from "../../src/sandbox/volumes/drbdsetup.ts";
import { inUse, ownedPod } from "./objects.ts";

/** The agents get the account that the operator renders for them, and no more. */
export async function startBed(plane, program: string) {
  const client = new KubeClient(tokenAccess(plane.url, plane.ca, plane.token));
  const apply = async (...objects) => {
    for (const object of objects) await client.apply(object, { manager: "bed" });
  };
  const settings = {
    namespace: "default",
    operatorVersion: "1",
    image: "zea",
    images: loadImages({}),
  };
  const { objects } = renderCluster(
    { apiVersion: "piraeus.io/v1", kind: "LinstorCluster", metadata: { name: "c" } },
    settings,
  );
  await apply(...objects.filter(({ kind, metadata }) => metadata.name === "ha-controller" && kind !== "DaemonSet"));
  const account = await plane.account("default", "ha-controller");
  const agents: AgentProcess[] = [];
  const status = (kind, target, value) =>
    client.patch(kind, target, "merge", { status: value }, { subresource: "status" });

  const bed = {
    client,
    apply,
    account,
    node: (name: string) => client.get(kinds.Node, { name }),
    pod: (name: string) => client.get(kinds.Pod, { name, namespace: "default" }),
    taints: async (name: string) => (await bed.node(name)).spec.taints?.map(({ key }) => key) ?? [],
    events: (name: string) => client.list(kinds.Event, { fieldSelector: `regarding.name=${name}` }),
    /** A long Lease stands for a kubelet that keeps renewing, however busy this machine is. */
    lease: (name: string, leaseDurationSeconds: number, renewed = new Date()) =>
      apply({
        ...{ apiVersion: kinds.Lease.apiVersion, kind: "Lease", metadata: { name, namespace: "kube-node-lease" } },
        spec: { leaseDurationSeconds, renewTime: microTime(renewed) },
      }),
    async addNode(name: string) {
      await apply({ apiVersion: "v1", kind: "Node", metadata: { name } });
      await bed.lease(name, 40_000);
    },
    /** A running pod, on volumes that are named after their handles. */
    async addPod(name: string, node: string, claims: string[], options?: object) {
      const pod = ownedPod(name, node, claims, options);
      await client.create(pod);
      await status(kinds.Pod, pod.metadata, { phase: "Running", conditions: [{ type: "Ready", status: "True" }] });
      const listed = (await bed.node(node)).status.volumesInUse ?? [];
      await status(kinds.Node, { name: node }, { volumesInUse: [...new Set([...listed, ...claims.map(inUse)])] });
    },
    drbdsetup: (node: string) => new SimulatedDrbdsetup(join(plane.folder, "drbd", node)),
    /** Returns once the agent follows DRBD and its Node, unless `wait` is false. */
    async startAgent(node: string, drbdsetup: SimulatedDrbdsetup, args: string[] = [], wait = true) {
      const { kubeconfig } = account;
      const agent = await spawnAgent({ program, folder: plane.folder, kubeconfig, node, drbdsetup, args });
      agents.push(agent);
      const isReady = async () => (await fetch(`${agent.url}/readyz`)).ok;
      if (wait) await until(isReady, { what: `the agent on ${node}`, signal: agent.crashed, intervalMs: 200 });
      return agent;
    },
    async stop() {
      await Promise.all(agents.map((agent) => agent.stop("SIGTERM")));
      client.close();
    },
  };
  return bed;
}
