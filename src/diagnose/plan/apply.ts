/** What `kubectl apply` would leave of one object, and whether the API server would take it. */
import { isDeepStrictEqual } from "node:util";
import { kinds, type Schema, schemaOf } from "../../api/crds.ts";
import { error, isError, type Path, type Problem, quote } from "../../api/problem.ts";
import { validate, validateManifest } from "../../api/validate.ts";
import type { FieldSet } from "../../kube/model/drift.ts";
import { getField } from "../../kube/model/fields.ts";
import { isRecord, type KubeObject } from "../../kube/model/object.ts";
import { mergeThreeWay, withSortedKeys } from "../../kube/model/three-way.ts";

export const LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration";

/** kubectl's flags of the same names. */
export type ApplyMode = { serverSide?: boolean; fieldManager?: string; forceConflicts?: boolean };

export type Applied = {
  object: KubeObject;
  /** With an error among them, nothing is stored. */
  problems: Problem[];
  /** Fields of the spec that are not in the file, and stay because an earlier apply did not set them. */
  staying: Path[];
};

type Owner = { manager: string; own: boolean; fields: FieldSet };

const CLASS_DEFAULTS = { reclaimPolicy: "Delete", volumeBindingMode: "Immediate" };
const IMMUTABLE = ["provisioner", "parameters", "reclaimPolicy", "volumeBindingMode"];

/** Without what only the server writes, as in the output of `kubectl get`. */
export function contentOf({ status: _status, metadata, ...rest }: KubeObject): KubeObject {
  const { name, labels, annotations, finalizers, ownerReferences } = metadata;
  return withSortedKeys({ ...rest, metadata: { name, labels, annotations, finalizers, ownerReferences } });
}

export function applyTo(live: KubeObject | undefined, file: KubeObject, mode: ApplyMode): Applied {
  const written = contentOf(file);
  const { [LAST_APPLIED]: _, ...annotations } = written.metadata.annotations ?? {};
  written.metadata.annotations = annotations;
  const conflicts: Problem[] = [];
  const present = live && contentOf(live);
  const merged = (
    mode.serverSide && live
      ? mergeOwned(present, written, schemaFor(file), ownersOf(live, mode), [], conflicts)
      : mergeThreeWay(present, lastApplied(live), written)
  ) as KubeObject;
  if (!mode.serverSide)
    merged.metadata.annotations = { ...merged.metadata.annotations, [LAST_APPLIED]: JSON.stringify(written) };

  const stored = validateManifest(merged);
  const defaults = file.kind === "StorageClass" ? CLASS_DEFAULTS : {};
  const isOurs = kinds.some(({ kind }) => kind === file.kind);
  const object: KubeObject = withSortedKeys({ ...defaults, ...(isOurs ? stored.object : merged) });
  // Admission accepts errors that the stored object already has. Unknown fields and bad names are rejected before it.
  const rules = new Set(validate(merged).map((problem) => JSON.stringify(problem)));
  const problems = [
    ...stored.problems.filter((problem) => !rules.has(JSON.stringify(problem))),
    ...validate(isOurs ? merged : object, present && { ...present, status: live?.status }),
    ...(mode.forceConflicts ? [] : conflicts),
    ...(present && file.kind === "StorageClass" ? changedImmutables(present, object) : []),
  ];
  const alone = validateManifest(written).object;
  const staying = isOurs && !problems.some(isError) ? extras(alone.spec, object.spec, ["spec"]) : [];
  return { object: { ...object, status: file.status }, problems, staying };
}

function changedImmutables(before: KubeObject, after: KubeObject): Problem[] {
  const remedy = "delete the StorageClass and create it again; its volumes are not affected";
  const filled = (value: unknown): unknown => value ?? {};
  return IMMUTABLE.filter((field) => !isDeepStrictEqual(filled(before[field]), filled(after[field]))).map((field) =>
    error([field], "Kubernetes lets nobody change this field", remedy),
  );
}

function extras(written: unknown, stored: unknown, path: Path): Path[] {
  if (!isRecord(stored)) return [];
  return Object.entries(stored).flatMap(([key, value]) => {
    const given = isRecord(written) ? getField(written, key) : undefined;
    return given === undefined ? [[...path, key]] : extras(given, value, [...path, key]);
  });
}

function lastApplied(live: KubeObject | undefined): unknown {
  const text = live?.metadata.annotations?.[LAST_APPLIED];
  try {
    return text && JSON.parse(text);
  } catch {
    throw new Error(`the annotation ${LAST_APPLIED} of ${live?.kind} ${live?.metadata.name} is no JSON; remove it`);
  }
}

function schemaFor({ kind }: KubeObject): Schema | undefined {
  const definition = kinds.find((one) => one.kind === kind);
  return definition && schemaOf(definition);
}

/** On its first server-side apply, kubectl takes over the fields of its client-side ones. */
function ownersOf({ metadata }: KubeObject, { fieldManager = "kubectl" }: ApplyMode): Owner[] {
  const inherits = fieldManager === "kubectl" && metadata.annotations?.[LAST_APPLIED] !== undefined;
  return (metadata.managedFields ?? []).map(({ manager = "", operation, fieldsV1 }) => ({
    manager,
    own: (manager === fieldManager && operation === "Apply") || (inherits && manager === "kubectl-client-side-apply"),
    fields: isRecord(fieldsV1) ? (fieldsV1 as FieldSet) : {},
  }));
}

function isAtomic(schema: Record<string, unknown> | undefined): boolean {
  return schema?.["x-kubernetes-map-type"] === "atomic";
}

/** Server-side apply. `owners` hold this field or one within it. */
function mergeOwned(
  live: unknown,
  written: unknown,
  schema: Schema | undefined,
  owners: Owner[],
  path: Path,
  conflicts: Problem[],
): unknown {
  const others = owners.filter(({ own }) => !own);
  if (written === undefined && others.length === 0) return owners.length > 0 ? undefined : live;
  const below = (step: string): Owner[] =>
    owners.flatMap((owner) => {
      const fields = getField(owner.fields, step);
      return fields ? [{ ...owner, fields }] : [];
    });

  const [key] = schema?.["x-kubernetes-list-map-keys"] ?? [];
  if (key && Array.isArray(live) && Array.isArray(written ?? [])) {
    const byKey = (list: unknown[]): Map<unknown, unknown> =>
      new Map(list.map((one) => [isRecord(one) && one[key], one]));
    const [now, wanted] = [byKey(live), byKey((written ?? []) as unknown[])];
    return [...new Set([...wanted.keys(), ...now.keys()])].flatMap((name, index) => {
      const holders = below(`k:${JSON.stringify({ [key]: name })}`);
      return mergeOwned(now.get(name), wanted.get(name), schema?.items, holders, [...path, index], conflicts) ?? [];
    });
  }
  const wanted = written ?? {};
  if (isRecord(live) && isRecord(wanted) && !isAtomic(schema)) {
    const fields = [...new Set([...Object.keys(live), ...Object.keys(wanted)])].map((name) => {
      const inner = getField(schema?.properties, name) ?? schema?.additionalProperties;
      const [now, next] = [getField(live, name), getField(wanted, name)];
      return [name, mergeOwned(now, next, inner, below(`f:${name}`), [...path, name], conflicts)];
    });
    return Object.fromEntries(fields.filter(([, value]) => value !== undefined));
  }
  if (written === undefined) return live;
  const [conflicting] = others;
  if (conflicting && !isDeepStrictEqual(live, written))
    conflicts.push(
      error(path, `${quote(conflicting.manager)} has set another value`, "to take it over, add --force-conflicts"),
    );
  return written ?? undefined;
}
