import * as z from "zod";
import { drainGuard } from "./drain-guard.ts";
import {
  capacityFields,
  conditionColumn,
  conditions,
  externalController,
  integer,
  type KindDefinition,
  nodeAffinity,
  nodeSelector,
  podTemplate,
  type Resource,
  text,
  texts,
  tolerations,
} from "./fields.ts";
import { kubeletDirectory } from "./host.ts";
import { imageSource } from "./image-source.ts";
import { verify } from "./integrity.ts";
import { patches } from "./patch.ts";
import { properties } from "./properties.ts";
import { clusterRemovals } from "./removal.ts";
import { repair, repairStatus } from "./repair.ts";
import { moduleUpgrade, rollout, rolloutStatus } from "./rollout.ts";
import { apiTLS, autoTLS, controllerTLS } from "./tls.ts";

const component = z.object({
  enabled: z.boolean().default(true).describe("Whether the component runs. Switching it off removes its objects."),
  podTemplate: podTemplate("the component's pods"),
});

const scalableComponent = component.extend({
  replicas: integer("int32", "How many pods run. If it is left out, one starts and you may scale the Deployment.", 0),
});

const spec = z.object({
  nodeSelector: nodeSelector.describe(
    "Labels that a node must have to run a satellite or any other pod of the cluster. Default: every node.",
  ),
  nodeAffinity: nodeAffinity.describe("Like `nodeSelector`, with expressions. A node must pass both."),
  tolerations: tolerations.describe(
    "Taints that all pods of the cluster tolerate, so that such nodes get a satellite.",
  ),
  imageSource: imageSource.optional().describe("Which images run, and how they are pulled."),
  repository: text("The registry and path that every image is pulled from, unless `imageSource.repository` is set."),
  properties: properties.describe("LINSTOR properties of the controller. They replace built-in ones of the same name."),
  patches: patches.describe(
    "Patches for the cluster's objects, applied in order. Those for the satellites' DaemonSets belong in a LinstorSatelliteConfiguration.",
  ),
  externalController: externalController.describe("Use a LINSTOR controller that runs elsewhere, and start none."),
  kubeletDirectory,
  linstorPassphraseSecret: text(
    "A Secret in the operator's namespace whose key `MASTER_PASSPHRASE` unlocks encrypted volumes and backup remotes.",
  ),
  autoTLS: autoTLS
    .optional()
    .describe(
      "Mutual TLS with certificates that the operator issues and renews. `apiTLS` and `internalTLS` replace it.",
    ),
  internalTLS: controllerTLS
    .nullish()
    .describe(
      "Your own certificates for the controller's side of TLS to the satellites, which then need `internalTLS` too.",
    ),
  apiTLS: apiTLS.nullish().describe("Your own certificates for mutual TLS between the LINSTOR API and its clients."),
  controller: scalableComponent.optional().describe("The LINSTOR controller, which places volumes and records them."),
  csiController: scalableComponent.optional().describe("The CSI controller, which turns claims into LINSTOR volumes."),
  csiNode: component.optional().describe("The CSI node plugin, which mounts volumes on each node."),
  highAvailabilityController: component.optional().describe("The agent that moves workloads off a lost node."),
  affinityController: scalableComponent
    .optional()
    .describe("The controller that updates a PersistentVolume's node affinity when its replicas move."),
  nfsServer: component
    .extend({
      allowedCIDRs: texts(
        "Networks that may mount every such volume, as any user, besides the nodes. A change restarts the NFS servers and the CSI node plugins.",
      ),
    })
    .optional()
    .describe("The NFS server behind ReadWriteMany file systems."),
  takeOver: z
    .object({
      upgradeImages: z
        .boolean()
        .optional()
        .describe(
          "Move from the images that ran under Piraeus Operator to Zea's. LINSTOR then migrates its database, so there is no way back, and unsetting this later changes nothing.",
        ),
    })
    .optional()
    .describe("For a cluster that Zea has taken over from Piraeus Operator. It has no effect on any other."),
  rollout,
  moduleUpgrade,
  drainGuard,
  repair,
  verify,
  maxConcurrentEvacuations: integer("int32", "How many satellites may be evacuated at once; 0 sets no limit.", 0),
});

const status = z.object({
  conditions: conditions.describe(
    "`Ready` sums up the cluster. `Applied`, `Available` and `Configured` are its stages. `TLS` is false while a port of LINSTOR is open, and `CertificatesIssued` during a renewal. `Redundant` is false while a volume lacks a replica or a tie-breaker.",
  ),
  version: text("The version that the LINSTOR controller reports."),
  linstorID: text("The `Cluster/LocalID` of LINSTOR's database. Commands refuse a LINSTOR that has another."),
  runningSatellites: integer("int32", "How many satellites are connected to the controller."),
  scheduledSatellites: integer("int32", "How many satellites there should be."),
  satellites: text("Running and scheduled satellites, as `kubectl get` shows them."),
  rollout: rolloutStatus,
  removals: clusterRemovals,
  repair: repairStatus,
  ...capacityFields,
  numberOfVolumes: integer("int32", "How many volumes the cluster holds, not counting replicas."),
  numberOfSnapshots: integer("int32", "How many snapshots the cluster holds."),
});

export type LinstorCluster = Resource<typeof spec, typeof status>;
export type ClusterSpec = z.input<typeof spec>;
export type ClusterStatus = z.input<typeof status>;
export type ComponentSpec = z.input<typeof scalableComponent>;

/** The fields of a cluster's spec that each configure one workload. */
export const componentFields = [
  "controller",
  "csiController",
  "csiNode",
  "highAvailabilityController",
  "affinityController",
  "nfsServer",
] as const satisfies (keyof ClusterSpec)[];

export const clusterKind: KindDefinition = {
  kind: "LinstorCluster",
  plural: "linstorclusters",
  description:
    "A LINSTOR storage cluster: its controller, its CSI driver and a satellite on every selected node. An empty spec gives a working cluster.",
  spec: spec.optional().describe("What the cluster should be."),
  status: status.optional().describe("What the operator last saw of the cluster."),
  columns: [
    conditionColumn("Ready"),
    conditionColumn("Available"),
    conditionColumn("Configured"),
    { name: "Version", type: "string", jsonPath: ".status.version", priority: 10 },
    { name: "Satellites", type: "string", jsonPath: ".status.satellites" },
    { name: "Used Capacity", type: "string", jsonPath: ".status.capacity" },
    { name: "Volumes", type: "integer", jsonPath: ".status.numberOfVolumes" },
    { name: "Snapshots", type: "integer", jsonPath: ".status.numberOfSnapshots", priority: 10 },
  ],
};
