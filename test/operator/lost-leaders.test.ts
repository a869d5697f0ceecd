// Real API server and operator. The test holds the Leases of the kubelets and of LINSTOR's controller.
import { expect, test } from "vitest";
import { kinds } from "../../src/kube/resources.ts";
import { useCluster } from "../support/cluster.ts";
import { brisk, storageCluster } from "./support.ts";

const cluster = useCluster({ nodes: 2, operator: brisk });

const hold = (namespace, name, holderIdentity, leaseDurationSeconds) =>
  cluster.apply({
    ...{ apiVersion: "coordination.k8s.io/v1", kind: "Lease", metadata: { name, namespace } },
    spec: { holderIdentity, leaseDurationSeconds },
  });
const kubelet = (node, seconds) => hold("kube-node-lease", node, node, seconds);

test("LINSTOR's controller on a dead node is replaced and its Lease released, and the node's taint goes when it returns", async () => {
  await cluster.apply(storageCluster());
  await cluster.untilReady();
  const { client, namespace } = cluster;
  const labelSelector = "app.kubernetes.io/component=linstor-controller";
  const [{ metadata, spec }] = await client.list(kinds.Pod, { namespace, labelSelector });
  const taints = async () => (await client.get(kinds.Node, { name: spec.nodeName })).spec.taints ?? [];
  const holder = async () =>
    (await client.get(kinds.Lease, { namespace, name: "linstor-controller" })).spec.holderIdentity;

  for (const node of ["node-1", "node-2"]) await kubelet(node, node === spec.nodeName ? 1 : 3_600);
  await hold(namespace, "linstor-controller", metadata.name, 1);
  await expect.poll(holder).toBe("");
  expect(await client.get(kinds.Pod, metadata)).toBeUndefined();
  expect(await taints()).toMatchObject([{ key: "zea.piraeus.io/unresponsive", effect: "PreferNoSchedule" }]);

  await kubelet(spec.nodeName, 3_600);
  await expect.poll(taints).toEqual([]);
});
