import * as z from "zod";
import { diskStatus } from "./disks.ts";
import {
  capacityFields,
  conditionColumn,
  conditions,
  externalController,
  integer,
  type KindDefinition,
  type Resource,
  text,
  texts,
} from "./fields.ts";
import { hostFields, hostNetworkStatus } from "./host.ts";
import { imageSource } from "./image-source.ts";
import { patches } from "./patch.ts";
import { storagePools } from "./pool.ts";
import { nodeProperties } from "./properties.ts";
import { satelliteRemovalStatus } from "./removal.ts";
import { moduleStatus } from "./rollout.ts";
import { caReference, satelliteTLS } from "./tls.ts";

export const deletionPolicy = z
  .enum(["Evacuate", "Retain", "Delete"])
  .describe(
    "What happens in LINSTOR when the satellite is removed. `Retain` leaves the node and its replicas registered. `Evacuate` moves the replicas to other nodes first. `Delete` gives them up, but a volume's last good one only after a confirmation.",
  );

export const evacuationStrategy = z
  .object({
    attachedVolumeReattachTimeout: z
      .string()
      .default("5m")
      .describe("How long to wait for a volume in use to be attached on another node. `0` skips the wait."),
    unattachedVolumeAttachTimeout: z
      .string()
      .default("5m")
      .describe("How long to wait for an idle volume to be attached on another node. `0` skips the wait."),
    volumeDeletionNotice: text(
      "How long beforehand the deletion of a PersistentVolume with the evacuation action `Delete` is announced. Default: `5m`.",
    ),
  })
  .describe("How long an evacuation waits for workloads to move first.");

/** What a configuration hands on unchanged to the satellites that it matches. */
export const satelliteFields = {
  storagePools: storagePools.describe("The node's storage pools. Each has a name and exactly one of the six types."),
  properties: nodeProperties.describe("LINSTOR properties of the node."),
  patches: patches.describe("Patches for the satellite's DaemonSet, ConfigMaps and Certificate, applied in order."),
  internalTLS: satelliteTLS
    .nullish()
    .describe(
      "Your own certificates for the satellite's side of TLS to the controller, which then needs `internalTLS` too.",
    ),
  ipFamilies: z
    .array(z.enum(["IPv4", "IPv6"]))
    .optional()
    .describe("Which of the satellite pod's addresses LINSTOR uses. Default: all of them."),
  ...hostFields,
  resourceNameSuffixSeparator: z
    .enum([".", "-"])
    .optional()
    .describe("What stands before the node's name in the names of per-node objects. Default: `.`."),
};

const spec = z.object({
  clusterRef: z
    .object({
      name: text("The LinstorCluster's name."),
      clientSecretName: text("The Secret with the operator's client certificate, if the cluster has `apiTLS`."),
      caReference,
      externalController: externalController.describe("The cluster's external controller, if it has one."),
    })
    .describe("The cluster that the satellite belongs to, and how to reach its controller."),
  imageSource: imageSource.optional().describe("Which images run, copied from the cluster."),
  repository: text("The registry and path of the images, copied from the cluster."),
  ...satelliteFields,
  deletionPolicy: deletionPolicy.default("Retain"),
  evacuationStrategy: evacuationStrategy.optional(),
});

const status = z.object({
  conditions: conditions.describe(
    "`Ready` sums up the satellite. `Applied`, `Available` and `Configured` are its stages. `PoolsHealthy` is false while a pool is full or has failed, and `Selected` says why the node has one.",
  ),
  ...capacityFields,
  numberOfVolumes: integer("int32", "How many volumes have a replica or an attachment on the node."),
  numberOfSnapshots: integer("int32", "How many snapshots the node holds."),
  ...diskStatus,
  drbdModule: moduleStatus,
  hostNetwork: hostNetworkStatus,
  ...satelliteRemovalStatus,
  storageProviders: texts("The kinds of storage pool that the node supports."),
  deviceLayers: texts("The LINSTOR layers that the node supports, such as `DRBD` and `LUKS`."),
});

export type LinstorSatellite = Resource<typeof spec, typeof status>;
export type SatelliteSpec = z.input<typeof spec>;
export type SatelliteStatus = z.input<typeof status>;

export const satelliteKind: KindDefinition = {
  kind: "LinstorSatellite",
  plural: "linstorsatellites",
  description:
    "The LINSTOR satellite of one node, named after it. The operator writes it from the cluster and the matching LinstorSatelliteConfigurations, so edit those instead.",
  spec: spec.optional().describe("What the satellite should be."),
  status: status.optional().describe("What the operator last saw of the satellite."),
  columns: [
    conditionColumn("Ready"),
    conditionColumn("Connected", "Available"),
    conditionColumn("Configured"),
    {
      name: "Applied Configurations",
      type: "string",
      jsonPath: ".metadata.annotations.piraeus\\.io/applied-configurations",
      priority: 10,
    },
    { name: "Deletion Policy", type: "string", jsonPath: ".spec.deletionPolicy" },
    { name: "Used Capacity", type: "string", jsonPath: ".status.capacity" },
    { name: "Volumes", type: "integer", jsonPath: ".status.numberOfVolumes" },
    { name: "Snapshots", type: "integer", jsonPath: ".status.numberOfSnapshots", priority: 10 },
    { name: "Storage Providers", type: "string", jsonPath: ".status.storageProviders", priority: 10 },
    { name: "Device Layers", type: "string", jsonPath: ".status.deviceLayers", priority: 10 },
  ],
};
