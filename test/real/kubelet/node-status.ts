import { randomUUID } from "node:crypto";
import { isDeepStrictEqual } from "node:util";
import type { KubeClient } from "../../../src/kube/client.ts";
import { isTrue } from "../../../src/kube/model/conditions.ts";
import { kinds } from "../../../src/kube/resources.ts";
import { leaseOf } from "../../../src/sandbox/nodes/nodes.ts";
import { addressesOf, KUBELET_PORT } from "../addresses.ts";
import { follow } from "../follow.ts";
import { coalesce, persist } from "./retry.ts";

/** A kubelet's default, for its Lease and for looking at its Node. */
const HEARTBEAT_MS = 10_000;

/** Registers the Node, renews its Lease, and reports which volumes it uses. */
export async function keepNode(client: KubeClient, name: string) {
  const { guest, annex } = addressesOf(name);
  const capacity = { cpu: "8", memory: "8Gi", "ephemeral-storage": "100Gi", pods: "110" };
  const facts = {
    capacity,
    allocatable: capacity,
    addresses: [
      { type: "InternalIP", address: guest },
      { type: "ExternalIP", address: annex },
      { type: "Hostname", address: name },
    ],
    daemonEndpoints: { kubeletEndpoint: { Port: KUBELET_PORT } },
    nodeInfo: {
      architecture: "amd64",
      operatingSystem: "linux",
      osImage: "Debian GNU/Linux 12 (bookworm)",
      kubeletVersion: "stand-in",
      bootID: randomUUID(),
    },
  };
  const metadata = {
    name,
    labels: { "kubernetes.io/hostname": name, "kubernetes.io/os": "linux", "kubernetes.io/arch": "amd64" },
    annotations: { "volumes.kubernetes.io/controller-managed-attach-detach": "true" },
  };
  await persist(
    async () => (await client.get(kinds.Node, { name })) ?? client.create({ apiVersion: "v1", kind: "Node", metadata }),
  );
  const nodes = await follow(client, kinds.Node, { fieldSelector: `metadata.name=${name}` });
  const current = () => nodes.get(name);
  /** By pod and volume, the name under which Kubernetes attaches it. */
  const used = new Map<string, string>();

  const report = coalesce(async () => {
    const node = await client.get(kinds.Node, { name }, { timeoutMs: HEARTBEAT_MS });
    if (!node) return;
    const volumesInUse = [...new Set(used.values())].sort();
    const isReady = isTrue(node, "Ready") && node.status.nodeInfo.bootID === facts.nodeInfo.bootID;
    if (isReady && isDeepStrictEqual(node.status.volumesInUse ?? [], volumesInUse)) return;
    const now = new Date().toISOString();
    const ready = {
      type: "Ready",
      status: "True",
      reason: "KubeletReady",
      lastHeartbeatTime: now,
      lastTransitionTime: now,
    };
    const status = { ...facts, volumesInUse, ...(!isReady && { conditions: [ready] }) };
    await client.patch(kinds.Node, { name }, "merge", { status }, { subresource: "status" });
  });
  const renew = coalesce(
    async () => current() && client.apply(leaseOf(current()), { manager: "kubelet", timeoutMs: HEARTBEAT_MS }),
  );
  const beat = () => Promise.all([renew(), report()]);
  await beat();
  setInterval(beat, HEARTBEAT_MS);

  return {
    name,
    current,
    use(user: string, volume: string) {
      used.set(user, volume);
      return report();
    },
    release(user: string) {
      used.delete(user);
      report();
    },
  };
}
