/**
 * Definitions of Kubernetes' three snapshot kinds, for a cluster that has none. They check what binds a snapshot to its
 * data, and keep fields that they do not name, so that a newer snapshot controller loses nothing.
 */
import type { KubeObject } from "../kube/model/object.ts";

export const SNAPSHOT_GROUP = "snapshot.storage.k8s.io";

type Rule = { rule: string; message: string };
type Fields = Record<string, object>;

const open = (properties: Fields, required: string[] = [], rules: Rule[] = []): object => ({
  type: "object",
  "x-kubernetes-preserve-unknown-fields": true,
  properties,
  ...(required.length > 0 && { required }),
  ...(rules.length > 0 && { "x-kubernetes-validations": rules }),
});
const text = { type: "string" };
const whole = { type: "integer", format: "int64" };
const policy = { ...text, enum: ["Delete", "Retain"] };
const progress = { readyToUse: { type: "boolean" }, error: open({ message: text, time: text }) };
const stays = (field: string): Rule => ({
  rule: `!has(oldSelf.${field}) || (has(self.${field}) && self.${field} == oldSelf.${field})`,
  message: `${field} cannot be changed`,
});

function eitherOf(first: string, second: string): object {
  const one = { rule: `has(self.${first}) != has(self.${second})`, message: `give either ${first} or ${second}` };
  return open({ [first]: text, [second]: text }, [], [one, stays(first), stays(second)]);
}

type Kind = {
  kind: string;
  plural: string;
  short: string[];
  scope: string;
  schema: object;
  columns: Record<string, string>;
};

const KINDS: Kind[] = [
  {
    kind: "VolumeSnapshotClass",
    plural: "volumesnapshotclasses",
    short: ["vsclass", "vsclasses"],
    scope: "Cluster",
    schema: open({ driver: text, deletionPolicy: policy, parameters: { type: "object", additionalProperties: text } }, [
      "driver",
      "deletionPolicy",
    ]),
    columns: { Driver: ".driver", Policy: ".deletionPolicy" },
  },
  {
    kind: "VolumeSnapshot",
    plural: "volumesnapshots",
    short: ["vs"],
    scope: "Namespaced",
    schema: open(
      {
        spec: open(
          {
            source: eitherOf("persistentVolumeClaimName", "volumeSnapshotContentName"),
            volumeSnapshotClassName: { ...text, minLength: 1 },
          },
          ["source"],
        ),
        status: open({
          ...progress,
          boundVolumeSnapshotContentName: text,
          creationTime: { ...text, format: "date-time" },
          restoreSize: { "x-kubernetes-int-or-string": true },
        }),
      },
      ["spec"],
    ),
    columns: {
      Ready: ".status.readyToUse",
      Claim: ".spec.source.persistentVolumeClaimName",
      Size: ".status.restoreSize",
      Class: ".spec.volumeSnapshotClassName",
      Taken: ".status.creationTime",
    },
  },
  {
    kind: "VolumeSnapshotContent",
    plural: "volumesnapshotcontents",
    short: ["vsc", "vscs"],
    scope: "Cluster",
    schema: open(
      {
        spec: open(
          {
            driver: text,
            deletionPolicy: policy,
            source: eitherOf("volumeHandle", "snapshotHandle"),
            sourceVolumeMode: text,
            volumeSnapshotClassName: text,
            volumeSnapshotRef: open({ name: text, namespace: text, uid: text }, ["name", "namespace"]),
          },
          ["driver", "deletionPolicy", "source", "volumeSnapshotRef"],
          [stays("sourceVolumeMode")],
        ),
        status: open({ ...progress, snapshotHandle: text, creationTime: whole, restoreSize: whole }),
      },
      ["spec"],
    ),
    columns: {
      Ready: ".status.readyToUse",
      Driver: ".spec.driver",
      Policy: ".spec.deletionPolicy",
      Namespace: ".spec.volumeSnapshotRef.namespace",
      Snapshot: ".spec.volumeSnapshotRef.name",
    },
  },
];

export function snapshotCrds(): KubeObject[] {
  return KINDS.map(({ kind, plural, short, scope, schema, columns }) => ({
    apiVersion: "apiextensions.k8s.io/v1",
    kind: "CustomResourceDefinition",
    metadata: {
      name: `${plural}.${SNAPSHOT_GROUP}`,
      labels: { "app.kubernetes.io/name": "zea" },
      // The API server wants this of every kind under k8s.io.
      annotations: { "api-approved.kubernetes.io": "unapproved, Zea's own schema for the standard snapshot API" },
    },
    spec: {
      group: SNAPSHOT_GROUP,
      names: { kind, listKind: `${kind}List`, plural, singular: kind.toLowerCase(), shortNames: short },
      scope,
      versions: [
        {
          name: "v1",
          served: true,
          storage: true,
          ...(kind !== "VolumeSnapshotClass" && { subresources: { status: {} } }),
          additionalPrinterColumns: [
            ...Object.entries(columns).map(([name, jsonPath]) => ({ name, type: "string", jsonPath })),
            { name: "Age", type: "date", jsonPath: ".metadata.creationTimestamp" },
          ],
          schema: { openAPIV3Schema: structuredClone(schema) },
        },
      ],
    },
  }));
}
