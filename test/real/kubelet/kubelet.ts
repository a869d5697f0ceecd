/**
 * A stand-in for the kubelet, since real ones take most of two cores under emulation. A pod that needs its node's
 * kernel runs in the guest. Any other runs at full speed in the node's annex, and shares the guest's fate and network.
 */
import { readFileSync, writeFileSync } from "node:fs";
import { connect } from "node:net";
import { join } from "node:path";
import { tokenAccess } from "../../../src/kube/access.ts";
import { KubeClient } from "../../../src/kube/client.ts";
import { kinds } from "../../../src/kube/resources.ts";
import { startKubeletEndpoint } from "../../../src/sandbox/nodes/kubelet-endpoint.ts";
import { relayTo } from "../../support/enclosure.ts";
import { addressesOf, KUBELET_PORT } from "../addresses.ts";
import { follow } from "../follow.ts";
import { startCsi } from "./csi.ts";
import { keepNode } from "./node-status.ts";
import { runPod } from "./pod.ts";

export async function runKubelet(plan, { guest, annex }) {
  const { name, folder, api } = plan;
  const client = new KubeClient(tokenAccess(api.url, api.ca, api.token));
  const addresses = addressesOf(name);
  const workers = new Map<string, ReturnType<typeof runPod>>();
  const counter = join(folder, "pods-started");

  const node = await keepNode(client, name);
  const kubelet = {
    ...plan,
    client,
    guest,
    annex,
    addresses,
    csi: await startCsi(client, node, guest),
    nextAddress() {
      const count = Number(readFileSync(counter, { encoding: "utf8", flag: "a+" })) + 1;
      writeFileSync(counter, String(count));
      const address = addresses.pod(count);
      return [...workers.values()].some((worker) => worker.address() === address) ? kubelet.nextAddress() : address;
    },
  };

  const pods = await follow(client, kinds.Pod, { fieldSelector: `spec.nodeName=${name}` });
  function notice(current, previous?) {
    if (previous && previous.metadata.uid !== current?.metadata.uid) {
      const { uid } = previous.metadata;
      void workers
        .get(uid)
        .forget()
        .then(() => workers.delete(uid));
    }
    if (!current) return;
    const { uid } = current.metadata;
    if (!workers.has(uid)) workers.set(uid, runPod(kubelet, current));
    workers.get(uid).update(current);
  }
  for (const pod of pods.list()) notice(pod);
  pods.onChange(notice);

  const workerOf = ({ name, namespace }) => workers.get(pods.get(name, namespace)?.metadata.uid);
  const endpoint = await startKubeletEndpoint(api.serving, {
    exec: async (pod, container, command) => workerOf(pod).exec(container, command),
    connect: async (pod, port) => connect(port, workerOf(pod).address()),
    logs: (pod, container) => workerOf(pod)?.log(container),
  });
  relayTo({ host: "127.0.0.1", port: endpoint.port }).listen(KUBELET_PORT, addresses.annex);
}
