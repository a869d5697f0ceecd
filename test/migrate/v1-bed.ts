// Stand-ins for Operator v1 and for the kubelet of the node that its controller runs on. The API server is real, and
// so are the programs that copy the export. LINSTOR is an `engine`: simulated, or the real one.
import { once } from "node:events";
import { mkdir, mkdtemp, rm, writeFile } from "node:fs/promises";
import { connect } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { stringify } from "smol-toml";
import { isReady } from "../../src/decide/pods.ts";
import { kinds, namespaced } from "../../src/kube/resources.ts";
import { run } from "../../src/runtime/subprocess.ts";
import { connectToApi } from "../../src/sandbox/nodes/controller-ports.ts";
import { startKubeletEndpoint } from "../../src/sandbox/nodes/kubelet-endpoint.ts";
import { podStatus } from "../../src/sandbox/nodes/pod-status.ts";
import { until } from "../support/until.ts";
import { HOME } from "./v1-objects.ts";

export const CONTROL_NODE = { name: "control", spec: { taints: [{ key: "control", effect: "NoSchedule" }] } };
export const ON_CONTROL_NODE = {
  nodeSelector: { "kubernetes.io/hostname": CONTROL_NODE.name },
  tolerations: [{ key: "control", operator: "Exists" }],
};
export const controllers = namespaced("piraeus.linbit.com/v1", "LinstorController");
export const OPERATOR = { name: "old-operator", namespace: HOME };

export function crdOf(group: string, kind: string, plural: string, scope: string) {
  const schema = { openAPIV3Schema: { type: "object", "x-kubernetes-preserve-unknown-fields": true } };
  return {
    apiVersion: "apiextensions.k8s.io/v1",
    kind: "CustomResourceDefinition",
    metadata: { name: `${plural}.${group}` },
    spec: { group, scope, names: { kind, plural }, versions: [{ name: "v1", served: true, storage: true, schema }] },
  };
}

export function workload(kind: string, name: string, pod: object, more = {}, owner = undefined) {
  const { apiVersion, kind: ownerKind, metadata } = owner ?? {};
  const ownerReferences = owner && [{ apiVersion, kind: ownerKind, name: metadata.name, uid: metadata.uid }];
  const labels = { app: name };
  return {
    apiVersion: "apps/v1",
    kind,
    metadata: { name, namespace: HOME, ownerReferences },
    spec: { selector: { matchLabels: labels }, template: { metadata: { labels }, spec: pod }, ...more },
  };
}

function controllerObjects(owner) {
  const { dbConnectionURL, controllerImage: image, luksSecret, replicas = 1, extraVolumes = [] } = owner.spec;
  const name = `${owner.metadata.name}-controller`;
  const key = "MASTER_PASSPHRASE";
  const container = {
    name: "linstor-controller",
    image,
    env: luksSecret ? [{ name: key, valueFrom: { secretKeyRef: { name: luksSecret, key } } }] : [],
    volumeMounts: [
      { name: "linstor-conf", mountPath: "/etc/linstor" },
      ...extraVolumes.map(({ name, hostPath }) => ({ name, mountPath: hostPath.path })),
    ],
  };
  const volumes = [{ name: "linstor-conf", configMap: { name: `${name}-config` } }, ...extraVolumes];
  const data = { "linstor.toml": stringify({ db: { connection_url: dbConnectionURL } }) };
  return [
    { apiVersion: "v1", kind: "ConfigMap", metadata: { name: `${name}-config`, namespace: HOME }, data },
    workload("Deployment", name, { ...ON_CONTROL_NODE, containers: [container], volumes }, { replicas }, owner),
  ];
}

export async function startV1Bed(cluster) {
  const { client } = cluster;
  const folder = await mkdtemp(join(tmpdir(), "zea-v1-bed-"));
  const stopping = new AbortController();
  const pods = new Map();
  const bed = {
    folder,
    /** `{ port, start(configDirectory), stop(), tool(args, { cwd, signal }) }` */
    engine: undefined,
    /** May answer a command in a pod in its place, or give undefined. */
    intercept: undefined,
    async stop() {
      stopping.abort();
      await Promise.all(loops);
      await bed.engine?.stop();
      await endpoint.stop();
      await rm(folder, { recursive: true });
    },
  };

  const endpoint = await startKubeletEndpoint(cluster.plane.serving, {
    async exec({ name }, _container, [program, ...words]) {
      const { root, ending } = pods.get(name);
      const args = words.map((word) => (word.startsWith("/") ? join(root, word) : word));
      const options = { cwd: root, signal: ending.signal };
      const answer = await bed.intercept?.([program, ...args].join(" "), ending.signal);
      ending.signal.throwIfAborted();
      return (
        answer ?? (program.endsWith("/linstor-database") ? bed.engine.tool(args, options) : run(program, args, options))
      );
    },
    async connect({ name, namespace }, port) {
      const address = { port: bed.engine.port, host: "127.0.0.1" };
      // Zea's own controller is behind TLS.
      if (namespace !== HOME) return connectToApi(client, cluster.pods.informer.get(name, namespace), port, address);
      const socket = connect(address);
      await once(socket, "connect");
      return socket.setNoDelay();
    },
  });
  cluster.nodes.setPower(CONTROL_NODE.name, false);
  const status = { daemonEndpoints: { kubeletEndpoint: { Port: endpoint.port } } };
  await client.patch(kinds.Node, CONTROL_NODE, "merge", { status }, { subresource: "status" });

  async function startPod({ metadata, spec }) {
    const root = join(folder, metadata.uid);
    for (const { name, mountPath } of spec.containers[0].volumeMounts) {
      await mkdir(join(root, mountPath), { recursive: true });
      const source = spec.volumes.find((volume) => volume.name === name).configMap;
      const map = source && (await client.get(kinds.ConfigMap, { ...source, namespace: metadata.namespace }));
      for (const [key, text] of Object.entries(map?.data ?? {})) {
        if (!mountPath.includes(".")) await writeFile(join(root, mountPath, key), text);
      }
    }
    const isController = !spec.containers[0].command;
    if (isController) await bed.engine.start(join(root, "etc/linstor"));
    pods.set(metadata.name, { root, isController, ending: new AbortController() });
  }

  async function kubelet() {
    for (const pod of cluster.pods.informer.list().filter(({ spec }) => spec.nodeName === CONTROL_NODE.name)) {
      const { metadata, spec } = pod;
      const life = pods.get(metadata.name);
      if (metadata.deletionTimestamp) {
        life?.ending.abort();
        if (life?.isController) await bed.engine.stop();
        pods.delete(metadata.name);
        await client.delete(kinds.Pod, metadata, { uid: metadata.uid, gracePeriodSeconds: 0 });
      } else if (!isReady(pod)) {
        if (!life) await startPod(pod);
        const startedAt = new Date().toISOString();
        const containers = [...(spec.initContainers ?? []), ...spec.containers];
        const runs = new Map(containers.map(({ name, image }) => [name, { image, restartCount: 0, startedAt }]));
        const placement = { podIPs: ["10.250.0.1"], hostIPs: ["10.250.0.2"], startedAt };
        await client.patch(
          kinds.Pod,
          metadata,
          "merge",
          { status: podStatus(pod, placement, runs) },
          { subresource: "status" },
        );
      }
    }
  }

  let [applied, seen] = ["", ""];
  async function operator() {
    const running = (await client.get(kinds.Deployment, OPERATOR)).spec.replicas > 0;
    const owners = await client.list(controllers);
    const state = JSON.stringify([running, owners.map(({ metadata }) => metadata.resourceVersion)]);
    // The controller is the last of v1's objects to be deleted.
    if (state === seen) return;
    const wanted = owners.flatMap(controllerObjects);
    if (running && JSON.stringify(wanted) !== applied) {
      await cluster.apply(...wanted);
      applied = JSON.stringify(wanted);
    }
    // The garbage collector's part.
    for (const resource of [kinds.Deployment, kinds.DaemonSet]) {
      for (const { metadata } of await client.list(resource, { namespace: HOME })) {
        const [owner] = metadata.ownerReferences ?? [];
        const found =
          owner && (await client.get(namespaced(owner.apiVersion, owner.kind), { ...owner, namespace: HOME }));
        if (owner && !found) await client.delete(resource, metadata, { uid: metadata.uid });
      }
    }
    seen = state;
  }

  const v1Kinds = ["LinstorController", "LinstorSatelliteSet", "LinstorCSIDriver"];
  const env = [{ name: "WATCH_NAMESPACE", valueFrom: { fieldRef: { fieldPath: "metadata.namespace" } } }];
  await cluster.apply(
    ...v1Kinds.map((kind) => crdOf("piraeus.linbit.com", kind, `${kind.toLowerCase()}s`, "Namespaced")),
    { apiVersion: "v1", kind: "Namespace", metadata: { name: HOME } },
    { apiVersion: "v1", kind: "ServiceAccount", metadata: { name: "default", namespace: HOME } },
    workload("Deployment", OPERATOR.name, { containers: [{ name: "piraeus-operator", image: "operator", env }] }),
  );
  for (const kind of v1Kinds) await until(() => client.list(namespaced("piraeus.linbit.com/v1", kind)));
  // Like their originals, they try again after an error.
  const loops = [kubelet, operator].map(async (pass) => {
    while (!stopping.signal.aborted)
      await pass().then(
        () => sleep(pass === kubelet ? 30 : 100),
        () => sleep(100),
      );
  });
  return bed;
}
