/** LogicalVolume, the only channel between the local controller and the nodes. It needs no zod, so agents stay small. */
import type { KubeObject, Named } from "../kube/model/object.ts";
import { parseQuantity } from "../kube/model/quantity.ts";
import type { LocalDriver } from "./local-names.ts";

export type LogicalVolume = Named & {
  spec: {
    name: string;
    nodeName: string;
    size: string | number;
    deviceClass?: string;
    lvcreateOptionClass?: string;
    source?: string;
    accessType?: string;
  };
  status?: {
    volumeID?: string;
    currentSize?: string | number;
    code?: number;
    message?: string;
    deviceClass?: string;
    location?: string;
  };
};

export const VOLUME_ANNOTATION = {
  /**
   * Repeats `status.volumeID`, because most ways of restoring an object drop its status. An object that has it stands
   * for that existing volume, and the node never makes a new one for it.
   */
  id: "zea.piraeus.io/volume-id",
  /** `NAMESPACE/NAME/UID` of the claim, until a PersistentVolume exists. Only such a volume goes with its claim. */
  provisionalFor: "zea.piraeus.io/provisional-for",
  /** `Filesystem` or `Block`. A thick volume is erased before it is handed out, unless this says `Filesystem`. */
  mode: "zea.piraeus.io/volume-mode",
  /** The consent to destroy the data. It holds the object's own UID, so that a restored copy carries no consent. */
  reclaim: "zea.piraeus.io/reclaim",
  /** Beside that consent: the node makes one attempt, so that a volume that a person is told was refused stays. */
  reclaimOnce: "zea.piraeus.io/reclaim-once",
  /** What the node keeps beside the data, for `zea recover`. */
  record: "zea.piraeus.io/record",
} as const;

/** Undefined until the volume exists. */
export function volumeIdOf({ metadata, status }: LogicalVolume): string | undefined {
  return status?.volumeID || metadata.annotations?.[VOLUME_ANNOTATION.id] || undefined;
}

export function isReclaimed({ metadata }: LogicalVolume): boolean {
  return metadata.uid !== undefined && metadata.annotations?.[VOLUME_ANNOTATION.reclaim] === metadata.uid;
}

const NOT_FOUND = 5;

/** Its node cannot find the data of a volume that was made, whether it was only to keep it or to grow it too. */
export function isMissing(volume: LogicalVolume): boolean {
  return volume.status?.code === NOT_FOUND && volumeIdOf(volume) !== undefined;
}

export function bytesOf(quantity: string | number | undefined): number {
  return Number(parseQuantity(String(quantity ?? 0)) ?? 0n);
}

/** The real size. TopoLVM left it out after a crash, and then the requested one stands in. */
export function currentBytesOf({ spec, status }: LogicalVolume): number {
  return bytesOf(status?.currentSize ?? spec.size);
}

const text = (description: string): object => ({ type: "string", description });
const quantity = (description: string): object => ({
  description,
  anyOf: [{ type: "integer" }, { type: "string" }],
  pattern: String.raw`^[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+))?$`,
  "x-kubernetes-int-or-string": true,
});

export function logicalVolumeCrd(driver: LocalDriver): KubeObject {
  const spec = {
    type: "object",
    required: ["name", "nodeName", "size"],
    properties: {
      name: text("The name in the request: the PersistentVolume's, or the snapshot's."),
      nodeName: text("The Node that holds the volume."),
      size: quantity("The wanted size. Raising it grows the volume; it never shrinks."),
      deviceClass: text("The device class. Empty for the node's default."),
      lvcreateOptionClass: text("A named set of lvcreate options, which replaces the device class's."),
      source: text("The LogicalVolume that this one is a snapshot or a copy of."),
      accessType: text("With a source: ro for a snapshot, rw for a clone or a restore."),
    },
  };
  const status = {
    type: "object",
    properties: {
      volumeID: text("The volume's name on the node, and its CSI handle. Empty until it exists."),
      currentSize: quantity("The real size."),
      code: { type: "integer", format: "int32", description: "The gRPC code of the present failure." },
      message: text("What fails, and why."),
      deviceClass: text("The device class that the volume was found in."),
      location: text("The volume group or directory that the volume was found in."),
    },
  };
  const column = (name: string, jsonPath: string, priority = 0): object => ({
    name,
    type: "string",
    jsonPath,
    priority,
  });
  return {
    apiVersion: "apiextensions.k8s.io/v1",
    kind: "CustomResourceDefinition",
    metadata: { name: `logicalvolumes.${driver}` },
    spec: {
      group: driver,
      names: {
        kind: "LogicalVolume",
        listKind: "LogicalVolumeList",
        plural: "logicalvolumes",
        singular: "logicalvolume",
      },
      scope: "Cluster",
      versions: [
        {
          name: "v1",
          served: true,
          storage: true,
          subresources: { status: {} },
          selectableFields: [{ jsonPath: ".spec.nodeName" }],
          additionalPrinterColumns: [
            column("Node", ".spec.nodeName"),
            column("Class", ".status.deviceClass"),
            column("Size", ".status.currentSize"),
            column("Volume", ".status.volumeID", 1),
            column("Problem", ".status.message"),
            { name: "Age", type: "date", jsonPath: ".metadata.creationTimestamp" },
          ],
          schema: {
            openAPIV3Schema: {
              type: "object",
              description: "A local volume or snapshot on one node. Deleting this object leaves the data.",
              properties: {
                apiVersion: text(`Always ${driver}/v1.`),
                kind: text("Always LogicalVolume."),
                metadata: { type: "object" },
                spec,
                status,
              },
            },
          },
        },
      ],
    },
  };
}
