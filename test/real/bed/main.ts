// Process 1 of the bed's namespaces. It prints a line once it takes calls, and ends with its standard input.
import { once } from "node:events";
import { mkdir, writeFile } from "node:fs/promises";
import http, { createServer } from "node:http";
import https from "node:https";
import { join } from "node:path";
import { json, text } from "node:stream/consumers";
import tls from "node:tls";
import { tokenAccess } from "../../../src/kube/access.ts";
import { KubeClient } from "../../../src/kube/client.ts";
import { output } from "../../../src/runtime/subprocess.ts";
import { startControlPlane } from "../../../src/sandbox/control-plane.ts";
import { startDaemon } from "../../../src/sandbox/daemon.ts";
import { relayTo } from "../../support/enclosure.ts";
import { API_SERVICE, CONTROL_PLANE, LEDGER_PORT } from "../addresses.ts";
import { buildBase } from "./base.ts";
import { buildImages } from "./images.ts";
import { createLedger } from "./ledger.ts";
import { createMachines } from "./machines.ts";
import { startRouter } from "./network.ts";
import { runServices } from "./services.ts";

const ETCD = "http://127.0.0.1:2379";

process.stdin.on("end", () => process.exit()).resume();
const plan = JSON.parse(process.argv[2]);
const { folder, parts, binaries } = plan;
const disk = join(folder, "disk");

await output("mount", ["-t", "tmpfs", "run", "/run"]);
await startRouter();
const [base, images, plane] = await Promise.all([
  buildBase(disk, plan.baseDisk),
  buildImages(disk, { ...parts, ...binaries }, plan.sources),
  startControlPlane({
    binaries,
    hosts: [CONTROL_PLANE, API_SERVICE, "kubernetes.default.svc"],
    etcd: { "listen-client-urls": ETCD, "advertise-client-urls": ETCD },
    apiServer: {
      "etcd-servers": ETCD,
      "bind-address": "0.0.0.0",
      "advertise-address": CONTROL_PLANE,
      "endpoint-reconciler-type": "lease",
      "service-cluster-ip-range": "10.96.0.0/16",
      "kubelet-preferred-address-types": "ExternalIP,InternalIP",
    },
    controllerManager: { controllers: "*" },
    scheduler: true,
    spendMemory: true,
  }),
]);
const port = Number(new URL(plane.url).port);
const api = { url: `https://${CONTROL_PLANE}:${port}`, ca: plane.ca, token: plane.token, serving: plane.serving };
await runServices(new KubeClient(tokenAccess(plane.url, plane.ca, plane.token)), folder);

async function addSnapshotKinds() {
  await plane.kubectl(["create", "--filename", join(parts.sidecars, "crds")]);
  await plane.kubectl(["wait", "--for=condition=Established", "crds", "--all"]);
}
await addSnapshotKinds();
const snapshots = await startDaemon({
  name: "snapshot-controller",
  file: join(parts.sidecars, "snapshot-controller"),
  args: [`--kubeconfig=${plane.kubeconfig}`],
  folder,
});

const ledger = createLedger();
ledger.server.listen(LEDGER_PORT, CONTROL_PLANE);
const calls = {
  ...ledger.calls,
  ...createMachines({ ...plan, api, base, images: images.folder }),
  buildZea: images.buildZea,
  /** Leaves a control plane that knows nothing, as one that is built anew. */
  async eraseControlPlane() {
    const everyKey = JSON.stringify({ key: btoa("\0"), range_end: btoa("\0") });
    await plane.restartApiServer(() => fetch(`${ETCD}/v3/kv/deleterange`, { method: "POST", body: everyKey }));
    await addSnapshotKinds();
  },
  /** One request from the control plane's address. Besides `body`, it takes the options of node:https. */
  async fetch(url: string, { body, ...options } = {}) {
    const { request } = url.startsWith("https:") ? https : http;
    const sent = request(url, { ...options, agent: false, signal: AbortSignal.timeout(60_000) });
    const [response] = await once(sent.end(body), "response");
    return { status: response.statusCode, text: await text(response) };
  },
  /** Whether a server completes a handshake. In TLS 1.2 it does so only once it has accepted the client. */
  async handshake(options: object) {
    const socket = tls.connect({ ...options, maxVersion: "TLSv1.2", rejectUnauthorized: false });
    return once(socket, "secureConnect", { signal: AbortSignal.timeout(60_000) })
      .then(
        () => "accepted",
        (error) => (error.code === "ECONNREFUSED" ? "closed" : error.name === "AbortError" ? "silent" : "turned away"),
      )
      .finally(() => socket.destroy());
  },
};
const control = createServer({ requestTimeout: 0 }, async (request, response) => {
  const [name, ...args] = await json(request);
  try {
    response.end(JSON.stringify({ result: await calls[name](...args) }));
  } catch (error) {
    response.end(JSON.stringify({ error: error.message }));
  }
});
await once(control.listen(join(folder, "control.sock")), "listening");
await once(relayTo({ host: "127.0.0.1", port }).listen(join(folder, "api.sock")), "listening");
await mkdir(join(folder, "clients"));
await writeFile(
  join(folder, "bed.json"),
  JSON.stringify({ ...plan, ca: plane.ca, token: plane.token, calls: Object.keys(calls) }),
);
console.log("ready");

const crashed = AbortSignal.any([plane.crashed, snapshots.crashed]);
if (!crashed.aborted) await once(crashed, "abort");
throw crashed.reason;
