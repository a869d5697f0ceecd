// Whether all is well, by DRBD's own word and not by Zea's.
import { isTrue } from "../../src/kube/model/conditions.ts";
import { clusterScoped, kinds } from "../../src/kube/resources.ts";
import { type Bed, NAMESPACE } from "./attach.ts";
import { until } from "./patience.ts";

export const clusterOf = (bed: Bed) =>
  bed.client.get(clusterScoped("piraeus.io/v1", "LinstorCluster"), { name: "linstorcluster" });

export const nodesOf = async (bed: Bed) => (await bed.client.list(kinds.Node)).map(({ metadata }) => metadata.name);

/** `drbdsetup status` of a node. It is empty until the module is loaded. */
export async function drbdOn(bed: Bed, node: string) {
  return JSON.parse(await bed.onNode(node, "drbdsetup", "status", "--json"));
}

/** Throws what is amiss. */
async function assertCalm(bed: Bed) {
  const cluster = await clusterOf(bed);
  const ready = cluster.status?.conditions?.find(({ type }) => type === "Ready");
  if (ready?.status !== "True" || ready.observedGeneration !== cluster.metadata.generation) {
    throw new Error(`the cluster is not ready: ${ready?.message}`);
  }
  for (const pod of await bed.client.list(kinds.Pod, { namespace: NAMESPACE })) {
    const isOver = ["Succeeded", "Failed"].includes(pod.status.phase);
    if (pod.metadata.deletionTimestamp || !(isOver || isTrue(pod, "Ready")))
      throw new Error(`${pod.metadata.name} is not ready`);
  }
  for (const { metadata, spec } of await bed.client.list(kinds.Node)) {
    if (spec.taints?.length) throw new Error(`${metadata.name} has the taint ${spec.taints[0].key}`);
    for (const { name, devices, connections } of await drbdOn(bed, metadata.name)) {
      const [{ "disk-state": disk, client, quorum }] = devices;
      const apart = connections.find((peer) => peer.peer_devices[0]?.["replication-state"] !== "Established");
      const fault =
        (!client && disk !== "UpToDate" && disk) ||
        (!quorum && "without quorum") ||
        (apart && `apart from ${apart.name}`);
      if (fault) throw new Error(`${name} on ${metadata.name} is ${fault}`);
    }
  }
  return true;
}

export const untilCalm = (bed: Bed) => until(() => assertCalm(bed), { what: "calm", intervalMs: 2_000 });

/** Ends every cut, power cut and cordon, and waits until all has recovered. */
export async function recover(bed: Bed) {
  await bed.heal();
  for (const { metadata, spec } of await bed.client.list(kinds.Node)) {
    if (spec.unschedulable) await bed.kubectl("uncordon", metadata.name);
  }
  await Promise.all((await nodesOf(bed)).map((node) => bed.powerOn(node)));
  await untilCalm(bed);
}
