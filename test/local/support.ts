import { mkdirSync, readdirSync } from "node:fs";
import { dirname, join } from "node:path";
import { summaryOf } from "../../src/api/claim-summary.ts";
import { VOLUME_ANNOTATION } from "../../src/api/logical-volume.ts";
import { reportOf } from "../../src/api/storage-report.ts";
import { tokenAccess } from "../../src/kube/access.ts";
import { KubeClient } from "../../src/kube/client.ts";
import { kinds } from "../../src/kube/resources.ts";
import { logicalVolumes } from "../../src/local/protocol.ts";
import { createLogger } from "../../src/runtime/log.ts";
import { installDriver } from "../../src/sandbox/machine/driver.ts";
import { startKubeletEndpoint } from "../../src/sandbox/nodes/kubelet-endpoint.ts";
import { runNodes } from "../../src/sandbox/nodes/nodes.ts";
import { startTestControlPlane, until, useResource } from "../support/control-plane.ts";
import { program } from "../support/programs.ts";

export { until };
export const GiB = 2 ** 30;
export const NAMESPACE = "zea-system";

/**
 * A real control plane with its controller manager, Nodes that stay Ready, and the local driver's objects. Start the
 * real programs with `startController` and `addNode`.
 */
export async function startLocal({ driver = undefined, streams = undefined, ...options } = {}) {
  // The binder tries a write that lost a race again only at its next round.
  const controllerManager = { "pvclaimbinder-sync-period": "1s" };
  const plane = await startTestControlPlane({ controllerManager, ...options });
  const running = new AbortController();
  const client = new KubeClient(tokenAccess(plane.url, plane.ca, plane.token));
  const context = { client, log: createLogger("error"), signal: running.signal };
  const dist = dirname(program("zea"));
  const installed = await installDriver({ ...context, plane, namespace: NAMESPACE, dist, driver });
  const kubelet = streams && (await startKubeletEndpoint(plane.serving, streams));
  const nodes = await runNodes(context, { kubeletPort: kubelet?.port ?? 1, heartbeats: true });
  const { names } = installed;
  const directoryOf = (node, deviceClass = "files") => join(installed.folderOf(node), deviceClass);

  const local = {
    ...plane,
    ...installed,
    client,
    nodes,
    context,
    logicalVolumes: logicalVolumes(names),
    directoryOf,
    /** An entry of lvmd.yaml, whose directory is made here. */
    fileClass(node, name = "files", sizeGb = 10, more = {}) {
      mkdirSync(directoryOf(node, name), { recursive: true });
      const file = { directory: directoryOf(node, name), "size-gb": sizeGb };
      return { name, type: "file", default: name === "files", "spare-gb": 0, file, ...more };
    },
    /** Registers the Node and starts its real process, by default with one class `files` of 10 GiB. */
    async addNode(name, classes = [local.fileClass(name)], programOptions = undefined) {
      if (!(await client.get(kinds.Node, { name }))) await nodes.add({ name });
      const started = await installed.startNode(name, { "device-classes": classes }, programOptions);
      // A claim that came sooner would be sent back to the scheduler.
      const hasReported = async () =>
        reportOf(await client.get(kinds.Node, { name }), names).classes.length === classes.length;
      if (programOptions?.wait !== false) await until(hasReported, { what: `${name} to report its storage` });
      return started;
    },
    /** The ids of the volumes in a file class's directory, half-made ones included. */
    onDisk: (node, deviceClass = "files") =>
      readdirSync(directoryOf(node, deviceClass))
        .flatMap((file) => /[0-9a-f-]{36}/.exec(file) ?? [])
        .sort(),
    storageClass: (name, more = {}) =>
      client.create({
        apiVersion: "storage.k8s.io/v1",
        kind: "StorageClass",
        metadata: { name },
        provisioner: names.driver,
        volumeBindingMode: "WaitForFirstConsumer",
        allowVolumeExpansion: true,
        ...more,
      }),
    /** In `default`. With `node`, as the scheduler leaves it once it has chosen. */
    claim: (name, { node = undefined, size = "1Gi", storageClassName = "local", ...spec } = {}) =>
      client.create({
        apiVersion: "v1",
        kind: "PersistentVolumeClaim",
        metadata: { name, namespace: "default", annotations: { "volume.kubernetes.io/selected-node": node } },
        spec: { storageClassName, accessModes: ["ReadWriteOnce"], resources: { requests: { storage: size } }, ...spec },
      }),
    readClaim: (name) => client.get(kinds.PersistentVolumeClaim, { name, namespace: "default" }),
    deleteClaim: (name) => client.delete(kinds.PersistentVolumeClaim, { name, namespace: "default" }),
    /** Gives the PersistentVolume. */
    async untilBound(name) {
      const isBound = async () => (await local.readClaim(name)).status.phase === "Bound";
      await until(isBound, { what: `claim ${name} to be bound` });
      return client.get(kinds.PersistentVolume, { name: (await local.readClaim(name)).spec.volumeName });
    },
    /** Until the controller has made the last of its writes for a new, empty volume. */
    async untilSettled(name) {
      const { metadata } = await local.untilBound(name);
      await until(async () => {
        const { annotations } = (await client.get(local.logicalVolumes, metadata)).metadata;
        const summary = summaryOf(await local.readClaim(name));
        const isRecorded = annotations[VOLUME_ANNOTATION.id] && annotations[VOLUME_ANNOTATION.record];
        return isRecorded && summary?.usage.usedBytes !== undefined;
      });
    },
    /** The texts of the events on an object of `default`, or on a cluster-scoped one. */
    eventsOn: async (name) =>
      (await client.list(kinds.Event, { namespace: "default", fieldSelector: `regarding.name=${name}` }))
        .map(({ reason, note }) => `${reason}: ${note}`)
        .join("\n"),
    async stop() {
      running.abort();
      await Promise.all([installed.stop(), kubelet?.stop()]);
      client.close();
      await plane.stop();
    },
  };
  return local;
}

export function useLocal(options = {}) {
  return useResource(() => startLocal(options));
}
