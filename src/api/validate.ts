import { isRecord, type KubeObject, type Named } from "../kube/model/object.ts";
import type { ObjectMeta, StorageClass } from "../kube/model/types.generated.ts";
import { type ClusterSpec, type ClusterStatus, clusterKind } from "./cluster.ts";
import { type ConfigurationSpec, configurationKind } from "./configuration.ts";
import { type ConnectionSpec, connectionKind } from "./connection.ts";
import { kinds, type Schema, schemaOf } from "./crds.ts";
import { apiVersion } from "./fields.ts";
import { checkSize } from "./limits.ts";
import { asWarning, error, isError, type Problem, warning } from "./problem.ts";
import { checkPoolChanges } from "./rules/pools.ts";
import { checkObjectName } from "./rules/references.ts";
import { checkLabels, checkPairSelector } from "./rules/scheduling.ts";
import { checkCluster, checkConfiguration, checkSatellite } from "./rules/specs.ts";
import { checkStorageClass, provisioner } from "./rules/storage-class.ts";
import { type SatelliteSpec, satelliteKind } from "./satellite.ts";
import { schemaOfShape } from "./shapes.ts";
import { type Conformed, conform } from "./structure.ts";

/**
 * What is wrong with an object of the four kinds or a LINSTOR StorageClass; nothing for any other object.
 * `previous` makes it an update: errors that were already stored become warnings, so that they never block a
 * finalizer's removal or a repair in steps.
 */
export function validate(object: Named, previous?: Named & { status?: unknown }): Problem[] {
  const now = inspect(object);
  if (!previous) return now.problems;
  const then = inspect(previous);
  const changes = now.spec && then.spec ? checkPoolChanges(now.spec.storagePools, then.spec.storagePools) : [];
  const stored = { metadata: previous.metadata, spec: then.spec, status: (previous.status ?? {}) as ClusterStatus };
  const tls = object.kind === clusterKind.kind && now.spec ? checkTlsChange(now.spec, stored) : [];
  return [...excuseStored(now.problems, then.problems), ...changes, ...tls];
}

/** The controller trusts one CA, so it cannot take its satellites from the operator's to the user's one by one. */
function checkTlsChange(
  now: ClusterSpec,
  { metadata, spec: before, status }: { metadata: ObjectMeta; spec: ClusterSpec | undefined; status: ClusterStatus },
): Problem[] {
  const { numberOfVolumes, conditions } = status;
  const field = (["internalTLS", "externalController"] as const).find((name) => now[name]);
  if (!field || !before || before.internalTLS || before.externalController || numberOfVolumes === 0) return [];
  const tls = conditions?.find(({ type }) => type === "TLS");
  const isOff = before.autoTLS?.enabled === false;
  // A condition from before TLS was turned off says nothing of the satellites that still have it.
  const isCurrent = tls?.observedGeneration === metadata.generation;
  if (isOff && (!tls || tls.reason === "Disabled" || (isCurrent && tls.reason !== "InProgress"))) return [];
  const message =
    "the controller loses every satellite that has the operator's certificate, and I/O pauses as they restart";
  const remedy = `${isOff ? "" : "first set spec.autoTLS.enabled to false and "}wait until the condition TLS has the reason Disabled, then set ${field}`;
  const hasNotSwitched = tls?.reason === "TakenOver" || tls?.reason === "Waiting";
  // Refuse only if the status shows the harm. A cluster that has never started may need this very change.
  const report = numberOfVolumes && !hasNotSwitched ? error : warning;
  return [report(["spec", field], message, remedy)];
}

/**
 * As `validate`, for an object that no API server has seen, so unknown fields and the metadata are checked too.
 * `object` is what a server would store, less its status; it has its kind's type only if there is no error.
 */
export function validateManifest(written: Record<string, unknown>): { object: KubeObject; problems: Problem[] } {
  const { value, faults, unknownFields } = conformObject(written);
  const object = value as KubeObject;
  // Nodes and ConfigMaps are only read, and may come from a newer Kubernetes.
  const strict = object.apiVersion === apiVersion || object.kind === "StorageClass";
  const rules = faults.length > 0 ? [] : [...checkMetadata(object.metadata), ...checkRules(object)];
  return { object, problems: [...(strict ? unknownFields : []), ...faults, ...rules] };
}

/** `spec` is absent unless it passed the schema. */
function inspect(object: Named & { provisioner?: unknown }): {
  problems: Problem[];
  spec?: ConfigurationSpec & ClusterSpec;
} {
  const isResource = object.apiVersion === apiVersion && kinds.some(({ kind }) => kind === object.kind);
  const ours = object.kind === "StorageClass" ? object.provisioner === provisioner : isResource;
  if (!ours) return { problems: [] };
  const { metadata: _, ...content } = object;
  const { value, faults } = conformObject(content);
  if (faults.length > 0) return { problems: faults };
  const stored = value as KubeObject;
  return { problems: [...checkRules(stored)], ...(isRecord(stored.spec) ? { spec: stored.spec } : {}) };
}

function conformObject(object: Record<string, unknown>): Conformed {
  const definition = kinds.find(({ kind }) => kind === object.kind);
  if (!definition) return conform(object, builtIn(String(object.kind)), []);
  const excess = checkSize(object.spec);
  if (excess) return { value: object, faults: [excess], unknownFields: [] };
  const schema = schemaOf(definition);
  const properties = { ...schema.properties, metadata: schemaOfShape("ObjectMeta") };
  return conform({ ...object, status: undefined }, { ...schema, properties }, []);
}

function builtIn(kind: string): Schema {
  const schema = schemaOfShape(kind);
  if (kind !== "StorageClass") return schema;
  const properties: Record<string, Schema> = {
    ...schema.properties,
    reclaimPolicy: { type: "string", enum: ["Delete", "Retain"] },
    volumeBindingMode: { type: "string", enum: ["Immediate", "WaitForFirstConsumer"] },
  };
  return { ...schema, properties, required: ["provisioner"] };
}

function checkRules(object: KubeObject): Iterable<Problem> {
  if (object.kind === "StorageClass") return checkStorageClass(object as KubeObject & StorageClass);
  if (object.spec === undefined) return [];
  switch (object.kind) {
    case clusterKind.kind:
      return checkCluster(object.spec as ClusterSpec);
    case configurationKind.kind:
      return checkConfiguration(object.spec as ConfigurationSpec);
    case satelliteKind.kind:
      return checkSatellite(object.spec as SatelliteSpec);
    case connectionKind.kind:
      return checkPairSelector((object.spec as ConnectionSpec).selector);
    default:
      return [];
  }
}

function* checkMetadata(metadata: ObjectMeta | undefined): Iterable<Problem> {
  if (!metadata?.name) yield error(["metadata", "name"], "the object has no name", "add metadata.name");
  yield* checkObjectName(metadata?.name, ["metadata", "name"]);
  yield* checkLabels(metadata?.labels, ["metadata", "labels"]);
}

function excuseStored(problems: Problem[], stored: Problem[]): Problem[] {
  // List positions are left out, since removing one entry moves the others.
  const identify = ({ path, message }: Problem): string =>
    JSON.stringify([path.filter((step) => typeof step === "string"), message]);
  const excuses = new Map<string, number>();
  for (const key of stored.filter(isError).map(identify)) excuses.set(key, (excuses.get(key) ?? 0) + 1);

  return problems.map((problem) => {
    const key = identify(problem);
    const left = excuses.get(key) ?? 0;
    if (!isError(problem) || left === 0) return problem;
    excuses.set(key, left - 1);
    return asWarning(problem);
  });
}
