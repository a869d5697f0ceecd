// What linstor-csi or LINSTOR would refuse, or pass over in silence, when the first snapshot is taken.
import { parseDuration } from "../../kube/model/duration.ts";
import { getField } from "../../kube/model/fields.ts";
import { nearest } from "../../kube/model/suggest.ts";
import type { Schema } from "../crds.ts";
import { chooseFrom, error, type Problem, quote, warning } from "../problem.ts";
import { schemaOfShape } from "../shapes.ts";
import { conform } from "../structure.ts";
import { anyText, boolean, provisioner, type ValueRule } from "./storage-class.ts";

export const SECRET_NAME = "csi.storage.k8s.io/snapshotter-secret-name";
export const SECRET_NAMESPACE = "csi.storage.k8s.io/snapshotter-secret-namespace";
const PREFIX = `snap.${provisioner}/`;

export type SnapshotClass = { parameters?: Record<string, string> | undefined };

function snapshotClassSchema(): Schema {
  const text: Schema = { type: "string" };
  return {
    type: "object",
    required: ["driver", "deletionPolicy"],
    properties: {
      apiVersion: text,
      kind: text,
      metadata: schemaOfShape("ObjectMeta"),
      driver: text,
      deletionPolicy: { type: "string", enum: ["Delete", "Retain"] },
      parameters: { type: "object", additionalProperties: text },
    },
  };
}

const rules: Readonly<Record<string, ValueRule>> = {
  type: { expected: "InCluster, S3 or Linstor", holds: (value) => /^(?:incluster|s3|linstor)$/i.test(value) },
  "remote-name": anyText,
  "allow-incremental": boolean,
  "delete-local": boolean,
  "max-increments": { expected: 'a whole number in quotes, such as "6"', holds: (value) => /^\+?\d+$/.test(value) },
  "full-snapshot-after": { expected: "a duration such as 168h", holds: (value) => (parseDuration(value) ?? -1) >= 0 },
  "s3-bucket": { expected: "only the bucket's name, without s3:// or a path", holds: (value) => !/[/:\s]/.test(value) },
  "s3-endpoint": anyText,
  "s3-signing-region": anyText,
  "s3-use-path-style": boolean,
  "linstor-target-url": anyText,
  "linstor-target-cluster-id": anyText,
  "linstor-target-storage-pool": anyText,
};
const names = Object.keys(rules);
// The snapshotter refuses any other key with its prefix.
const SIDECAR_KEYS = ["", "list-"].flatMap((use) =>
  ["name", "namespace"].map((part) => `csi.storage.k8s.io/snapshotter-${use}secret-${part}`),
);

export const parameterPath = (name: string): string[] => ["parameters", PREFIX + name];
export const parameterOf = ({ parameters }: SnapshotClass, name: string): string => parameters?.[PREFIX + name] ?? "";
export const typeOf = (one: SnapshotClass): string => parameterOf(one, "type").toLowerCase() || "incluster";

export function isSnapshotClass({ apiVersion, kind, driver }: Record<string, unknown>): boolean {
  return apiVersion === "snapshot.storage.k8s.io/v1" && kind === "VolumeSnapshotClass" && driver === provisioner;
}

/** A class with a value of the wrong type gives no parameters. */
export function validateSnapshotClass(written: unknown): SnapshotClass & { problems: Problem[] } {
  const { value, faults, unknownFields } = conform(written, snapshotClassSchema(), []);
  if (faults.length > 0) return { problems: [...unknownFields, ...faults] };
  const { parameters } = value as SnapshotClass;
  return { parameters, problems: [...unknownFields, ...checkSnapshotClass({ parameters })] };
}

function* checkSnapshotClass(snapshotClass: SnapshotClass): Iterable<Problem> {
  const { parameters = {} } = snapshotClass;
  for (const [key, value] of Object.entries(parameters)) yield* checkParameter(key, value);
  for (const key of SIDECAR_KEYS) {
    const partner = key.endsWith("space") ? key.slice(0, -"space".length) : `${key}space`;
    if (parameters[key] && !parameters[partner])
      yield error(["parameters", key], "a Secret takes both a name and a namespace", `add ${partner}`);
  }

  const get = (name: string): string => parameterOf(snapshotClass, name);
  const isOn = (name: string): boolean => boolean.holds(get(name)) && /^[1t]/i.test(get(name));
  const type = typeOf(snapshotClass);
  if (type === "incluster") {
    const remedy = `add ${PREFIX}type: S3`;
    const remote = names.find((name) => /^(?:remote|s3|linstor)-/.test(name) && get(name));
    if (isOn("delete-local")) yield error(parameterPath("delete-local"), "this needs a remote", remedy);
    else if (remote)
      yield warning(parameterPath(remote), "this is ignored, and no snapshot leaves the cluster", remedy);
  } else if (rules.type?.holds(type) && !get("remote-name")) {
    yield error(parameterPath("type"), "this type needs a name for its remote", `add ${PREFIX}remote-name`);
  }
  if (type !== "s3") return;

  // The driver uses a remote of that name if LINSTOR has one, and only otherwise these.
  const keys = [...["s3-bucket", "s3-endpoint", "s3-signing-region"].map((name) => PREFIX + name), SECRET_NAME];
  const missing = keys.filter((key) => !parameters[key]);
  if (missing.length > 0)
    yield warning(
      ["parameters"],
      "unless LINSTOR has this remote already, it cannot be made",
      `add ${missing.join(", ")}`,
    );
  if (get("s3-endpoint") && !get("s3-use-path-style") && !/amazonaws\.com/.test(get("s3-endpoint"))) {
    const message = "LINSTOR puts the bucket's name in front of this host, which few servers but Amazon's answer to";
    yield warning(parameterPath("s3-endpoint"), message, `set ${PREFIX}s3-use-path-style to "true" or "false"`);
  }
  if (isOn("allow-incremental") && isOn("delete-local")) {
    const message = "an incremental backup needs the previous local snapshot, so each will be a full one";
    yield warning(parameterPath("delete-local"), message, "switch one of the two off");
  }
}

function* checkParameter(key: string, value: string): Iterable<Problem> {
  const path = ["parameters", key];
  const word = key.slice(key.lastIndexOf("/") + 1);
  const rule = key === PREFIX + word ? getField(rules, word) : undefined;
  if (rule) {
    if (!rule.holds(value)) yield error(path, `${quote(value)} is not a valid ${word}`, `write ${rule.expected}`);
  } else if (key.startsWith("csi.storage.k8s.io/")) {
    if (!SIDECAR_KEYS.includes(key))
      yield error(path, "the snapshotter refuses this key", chooseFrom(key, SIDECAR_KEYS));
  } else if (/(?:access|secret)-?key/i.test(word)) {
    yield error(path, "keys are not read from here, where anyone can see them", `name a Secret in ${SECRET_NAME}`);
  } else {
    const meant = nearest(word, names) ?? (names.includes(word) ? word : undefined);
    const remedy = meant ? `did you mean ${quote(PREFIX + meant)}?` : `use ${PREFIX} and one of ${names.join(", ")}`;
    yield warning(path, "the driver ignores this parameter", remedy);
  }
}
