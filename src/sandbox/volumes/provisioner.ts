import { bytesOf } from "../../api/logical-volume.ts";
import { parameterEntry, replicasOf, wordsOf } from "../../api/rules/storage-class.ts";
import type { Next } from "../../kube/queue.ts";
import { kinds } from "../../kube/resources.ts";
import { CSI_DRIVER } from "../../render/names.ts";
import { type Context, follow, keyOf, lookUp, startQueue } from "../context.ts";
import type { Attachments } from "./attachments.ts";
import type { Listing } from "./listing.ts";
import type { Replication } from "./replication.ts";

export type ProvisionerOptions = Attachments & {
  replication: Replication;
  listing?: Listing | undefined;
  namespace: string;
  /** The nodes that could hold a replica of a volume that is first used on this one. */
  candidates(node: string | undefined): string[];
};

const manager = "zea-sandbox";
const pollMs = 500;

/** Stands in for the CSI provisioner: it places replicas as LINSTOR would, with the class's quorum, or else with quorum from three on. */
export async function runProvisioner(context: Context, options: ProvisionerOptions): Promise<void> {
  const { client } = context;
  const { claims, volumes, replication, listing, namespace } = options;
  const classes = await follow(context, kinds.StorageClass);

  // The scheduler places no pod with a new claim on a node that reports no room.
  const capacity = startQueue(context, "publishing simulated capacity", async (name): Promise<Next> => {
    const object = { apiVersion: "storage.k8s.io/v1", kind: "CSIStorageCapacity", metadata: { name, namespace } };
    await client.apply({ ...object, storageClassName: name, nodeTopology: {}, capacity: "1Pi" }, { manager });
    return "onChange";
  });
  const publish = (): void => {
    for (const { provisioner, metadata } of classes.list()) if (provisioner === CSI_DRIVER) capacity.add(metadata.name);
  };
  classes.onChange(publish);
  publish();

  const provisioner = startQueue(context, "the simulated provisioner", async (key): Promise<Next> => {
    const claim = lookUp(claims, key);
    const name = `pvc-${claim?.metadata.uid}`;
    const { annotations = {} } = claim?.metadata ?? {};
    const ours = annotations["volume.kubernetes.io/storage-provisioner"] === CSI_DRIVER;
    if (!claim || !ours || claim.spec?.volumeName || volumes.get(name)) return "onChange";
    const { storageClassName = "", accessModes, volumeMode, resources } = claim.spec ?? {};
    const storageClass = classes.get(storageClassName);
    if (!storageClass) return { afterMs: pollMs };
    const parameters = Object.entries(storageClass.parameters ?? {});
    const parameter = (pattern: RegExp): string | undefined => parameters.find(([key]) => pattern.test(key))?.[1];
    const count = replicasOf(storageClass) ?? 1;
    const first = annotations["volume.kubernetes.io/selected-node"];
    const nodes = options.candidates(first).sort((a, b) => Number(b === first) - Number(a === first));
    const pools = wordsOf(parameterEntry(storageClass, "storagePool")?.[1]);
    const listed = wordsOf(parameterEntry(storageClass, "nodeList")?.[1].toLowerCase());
    const allowed = nodes.filter((node) => listed.length === 0 || listed.includes(node));
    const disks = allowed.filter((node) => !listing || listing.poolOn(node, pools)).slice(0, count);
    if (disks.length < count) return { afterMs: pollMs };

    if (replication.nodesOf(name).length === 0) {
      const diskless = count % 2 === 0 ? nodes.filter((node) => !disks.includes(node)).slice(0, 1) : [];
      const chosen = parameter(/Resource\/quorum$/);
      const quorum = chosen ? chosen !== "off" : count + diskless.length >= 3;
      listing?.add(name, { disks, diskless, pools, sizeBytes: bytesOf(resources?.requests?.storage), quorum: chosen });
      replication.add(name, {
        disks,
        diskless,
        quorum,
        onNoQuorum: parameter(/\/on-no-quorum$/),
      });
    }
    const { uid, namespace: claimNamespace } = claim.metadata;
    const spec = {
      storageClassName,
      accessModes,
      volumeMode,
      capacity: { storage: resources?.requests?.storage },
      persistentVolumeReclaimPolicy: storageClass.reclaimPolicy,
      claimRef: { apiVersion: "v1", kind: claim.kind, namespace: claimNamespace, name: claim.metadata.name, uid },
      csi: { driver: CSI_DRIVER, volumeHandle: name },
    };
    const metadata = { name, annotations: { "pv.kubernetes.io/provisioned-by": CSI_DRIVER } };
    await client.apply({ apiVersion: "v1", kind: "PersistentVolume", metadata, spec }, { manager });
    return "onChange";
  });
  claims.onChange((current) => current && provisioner.add(keyOf(current)));

  const deleter = startQueue(context, "deleting a simulated volume", async (name): Promise<Next> => {
    await client.delete(kinds.PersistentVolume, { name });
    listing?.remove(name);
    return "onChange";
  });
  volumes.onChange((current, previous) => {
    if (!current) return replication.remove(previous?.metadata.name ?? "");
    if (current.spec?.csi?.driver !== CSI_DRIVER) return;
    const unwanted = current.status?.phase === "Released" && current.spec?.persistentVolumeReclaimPolicy === "Delete";
    if (unwanted && !current.metadata.deletionTimestamp) deleter.add(current.metadata.name);
  });
}
