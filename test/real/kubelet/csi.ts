// What a kubelet does with a CSI plugin: registering it, and mounting, growing and unmounting its volumes.
import { createHash } from "node:crypto";
import { once } from "node:events";
import { createServer } from "node:net";
import { dirname } from "node:path";
import { create } from "@bufbuild/protobuf";
import { BinaryWriter, WireType } from "@bufbuild/protobuf/wire";
import { dial } from "../../../src/csi/client.ts";
import { Node, NodePublishVolumeRequestSchema } from "../../../src/csi/csi.generated.ts";
import { Registration } from "../../../src/csi/registration.generated.ts";
import type { KubeClient } from "../../../src/kube/client.ts";
import { parseQuantity } from "../../../src/kube/model/quantity.ts";
import { kinds } from "../../../src/kube/resources.ts";
import { until } from "../../../src/sandbox/until.ts";
import { follow } from "../follow.ts";
import type { Machine } from "../node/machine.ts";
import { pause, persist } from "./retry.ts";

const REGISTRY = "/var/lib/kubelet/plugins_registry";
const CALL = { timeoutMs: 120_000 };
const SINGLE_NODE_WRITER = 1;
const MULTI_NODE_MULTI_WRITER = 5;

const sha256 = (text: string) => createHash("sha256").update(text).digest("hex");

/** Zea's own driver needs no publish context, so its copy of the protocol lacks that field, number 2. */
function publishContext(entries: Record<string, string> = {}) {
  const wireType = WireType.LengthDelimited;
  return Object.entries(entries).map(([key, value]) => ({
    no: 2,
    wireType,
    data: new BinaryWriter().fork().tag(1, wireType).string(key).tag(2, wireType).string(value).join().finish(),
  }));
}

export async function startCsi(client: KubeClient, node, guest: Machine) {
  const claims = await follow(client, kinds.PersistentVolumeClaim);
  const volumes = await follow(client, kinds.PersistentVolume);
  const plugins = new Map();
  /** By socket, the life of the container for which it was registered. */
  const registeredFor = new Map<string, AbortSignal>();
  const relays = new Map<string, string>();

  async function dialInGuest(path: string, service) {
    if (!relays.has(path)) {
      relays.set(path, `/run/relay-${relays.size}.sock`);
      const relay = createServer((near) => {
        const far = guest.relay(path).on("error", () => near.destroy());
        near.on("error", () => far.destroy());
        near.pipe(far).pipe(near);
      });
      await once(relay.listen(relays.get(path)), "listening");
    }
    return dial(relays.get(path), service);
  }

  async function register(socket: string) {
    const registrar = await dialInGuest(`${REGISTRY}/${socket}`, Registration);
    try {
      const { name, endpoint } = await registrar.getInfo({}, CALL);
      const plugin = plugins.get(name) ?? (await dialInGuest(endpoint, Node));
      const { nodeId, accessibleTopology } = await plugin.nodeGetInfo({}, CALL);
      const labels = accessibleTopology?.segments ?? {};
      await client.patch(kinds.Node, { name: node.name }, "merge", { metadata: { labels } });
      const { apiVersion, kind, metadata } = node.current();
      const own = { name: node.name, ownerReferences: [{ apiVersion, kind, name: node.name, uid: metadata.uid }] };
      const list = (drivers: object[]) =>
        client.apply(
          { apiVersion: kinds.CSINode.apiVersion, kind: "CSINode", metadata: own, spec: { drivers } },
          { manager: name },
        );
      // An entry cannot be changed, only replaced.
      const entry = [{ name, nodeID: nodeId, topologyKeys: Object.keys(labels).sort() }];
      await list(entry).catch(() => list([]).then(() => list(entry)));
      plugins.set(name, plugin);
      await registrar.notifyRegistrationStatus({ pluginRegistered: true }, CALL);
    } finally {
      registrar.close();
    }
  }

  function pluginOf({ driver }) {
    if (!plugins.has(driver)) throw new Error(`driver name ${driver} not found in the list of registered CSI drivers`);
    return plugins.get(driver);
  }

  async function attachmentOf({ driver, volumeHandle }, unique: string, signal: AbortSignal) {
    if (!(await client.get(kinds.CSIDriver, { name: driver })).spec.attachRequired) return {};
    const isListed = () => node.current().status.volumesAttached?.some(({ name }) => name === unique);
    await until(isListed, { what: `${unique} to be attached`, signal, intervalMs: 100 });
    const name = `csi-${sha256(volumeHandle + driver + node.name)}`;
    const { metadata, status } = await client.get(kinds.VolumeAttachment, { name });
    if (!status.attached || metadata.deletionTimestamp) throw new Error(`${name} is not attached`);
    return status.attachmentMetadata;
  }

  return {
    /** For a container that may be a registrar, when it has started. */
    registerPlugins: (signal: AbortSignal) =>
      persist(async () => {
        const isNew = (socket: string) => registeredFor.get(socket)?.aborted ?? true;
        const sockets = async () => (await guest.fs(["readdirSync", REGISTRY]))[0].filter(isNew);
        await until(async () => (await sockets()).length > 0, { what: "a CSI plugin's socket", signal });
        for (const socket of await sockets()) {
          await register(socket);
          registeredFor.set(socket, signal);
        }
      }, signal),

    /** One claim of one pod. It counts as in use from `mount` until `unmount` has returned. */
    claimOf({ metadata: pod, spec: podSpec }, { claimName, readOnly = false }, path: string) {
      const claim = () => claims.get(claimName, pod.namespace);
      const volume = () => volumes.get(claim().spec.volumeName);
      let published: { csi: object; volumeId: string; volumeCapability: object } | undefined;

      async function mount(signal: AbortSignal) {
        const { csi, volumeMode, mountOptions, accessModes } = volume().spec;
        const unique = `kubernetes.io/csi/${csi.driver}^${csi.volumeHandle}`;
        await node.use(path, unique);
        const context = await attachmentOf(csi, unique, signal);
        const volumeCapability = {
          accessMode: { mode: accessModes[0] === "ReadWriteMany" ? MULTI_NODE_MULTI_WRITER : SINGLE_NODE_WRITER },
          accessType:
            volumeMode === "Block"
              ? { case: "block", value: {} }
              : { case: "mount", value: { fsType: csi.fsType, mountFlags: mountOptions } },
        };
        const plugin = pluginOf(csi);
        published = { csi, volumeId: csi.volumeHandle, volumeCapability };
        const request = create(NodePublishVolumeRequestSchema, {
          ...published,
          targetPath: path,
          readonly: readOnly,
          volumeContext: {
            ...csi.volumeAttributes,
            "csi.storage.k8s.io/pod.name": pod.name,
            "csi.storage.k8s.io/pod.namespace": pod.namespace,
            "csi.storage.k8s.io/pod.uid": pod.uid,
          },
        });
        await guest.fs(["mkdirSync", dirname(path), { recursive: true }]);
        await plugin.nodePublishVolume({ ...request, $unknown: publishContext(context) }, CALL);
        const group = podSpec.securityContext?.fsGroup;
        if (group !== undefined && !readOnly) {
          await guest.output(["chgrp", "--recursive", String(group), path]);
          await guest.output(["chmod", "--recursive", "g+rwX", path]);
        }
        await grow();
        keepGrowing(signal).catch(() => {});
      }

      async function grow() {
        if (!claim()?.status.conditions?.some(({ type }) => type === "FileSystemResizePending")) return;
        const { capacity } = volume().spec;
        const capacityRange = { requiredBytes: parseQuantity(capacity.storage) };
        await pluginOf(published.csi).nodeExpandVolume({ ...published, volumePath: path, capacityRange }, CALL);
        const status = { capacity, conditions: null, allocatedResourceStatuses: null };
        const target = { name: claimName, namespace: pod.namespace, subresource: "status" };
        claims.note(await client.patch(kinds.PersistentVolumeClaim, target, "merge", { status }));
      }

      async function keepGrowing(signal: AbortSignal) {
        for (;;) {
          await pause(1_000, signal);
          await persist(grow, signal);
        }
      }

      async function unmount() {
        if (published) await pluginOf(published.csi).nodeUnpublishVolume({ ...published, targetPath: path }, CALL);
        published = undefined;
        node.release(path);
      }
      return { mount, unmount };
    },
  };
}
