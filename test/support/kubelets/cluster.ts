// Process 1 of the cluster's namespaces. It prints how to reach the API server, and ends with its standard input.
import { once } from "node:events";
import { join } from "node:path";
import { output } from "../../../src/runtime/subprocess.ts";
import { kubeconfigOf, startControlPlane } from "../../../src/sandbox/control-plane.ts";
import { relayTo } from "../enclosure.ts";
import { gateway, makeBridge, startNode } from "./node.ts";

process.stdin.on("end", () => process.exit()).resume();
const plan = JSON.parse(process.argv[2]);

await output("mount", ["-t", "tmpfs", "run", "/run"]);
await makeBridge();
const nodes = [];
for (let number = 1; number <= plan.nodes; number++) nodes.push(await startNode(plan, number));
const plane = await startControlPlane({
  binaries: plan.binaries,
  hosts: [gateway, "10.96.0.1", "kubernetes.default.svc"],
  apiServer: {
    "bind-address": "0.0.0.0",
    "advertise-address": gateway,
    "endpoint-reconciler-type": "lease",
    "service-cluster-ip-range": "10.96.0.0/16",
    "kubelet-preferred-address-types": "InternalIP",
  },
  // A busy machine must not pass for a lost node.
  controllerManager: { controllers: "*", "node-monitor-grace-period": "10m", "node-monitor-period": "1s" },
  scheduler: true,
});
const port = Number(new URL(plane.url).port);

const { ca, token } = plane;
for (const node of nodes) {
  await node.join((as, groups) => kubeconfigOf(`https://${gateway}:${port}`, ca, { token, as, "as-groups": groups }));
}
await once(relayTo({ host: "127.0.0.1", port }).listen(join(plan.folder, "api.sock")), "listening");
for (const port of plan.ports)
  await once(relayTo({ path: join(plan.folder, `port-${port}.sock`) }).listen(port, gateway), "listening");
console.log(JSON.stringify({ ca, token, kubeconfig: kubeconfigOf(plan.url, ca, { token }) }));

const crashed = AbortSignal.any([plane, ...nodes].map((part) => part.crashed));
if (!crashed.aborted) await once(crashed, "abort");
throw crashed.reason;
