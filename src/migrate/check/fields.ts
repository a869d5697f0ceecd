/** The fields that Zea's CRDs lack. An API server drops such a field from each object when it next writes it. */
import { formatPath, type Path } from "../../api/problem.ts";
import { getField } from "../../kube/model/fields.ts";
import { isRecord, type KubeObject, type Named } from "../../kube/model/object.ts";
import { mapAt, mapsIn, type Unstructured } from "../../render/unstructured.ts";
import { issue, kubectl, type MigrationIssue } from "./issue.ts";
import { ownCrds, type Snapshot } from "./snapshot.ts";

const versionsOf = (crd: KubeObject): Unstructured[] => mapsIn(mapAt(crd, "spec")?.versions);
const schemaOf = (crd: KubeObject): Unstructured | undefined =>
  mapAt(
    versionsOf(crd).find(({ name }) => name === "v1"),
    "schema",
    "openAPIV3Schema",
  );

/** The schema of one field: undefined if it would be dropped, and `true` if anything may stand there. */
function fieldOf(schema: Unstructured, key: string): Unstructured | true | undefined {
  const named = getField(mapAt(schema, "properties"), key) ?? schema.additionalProperties;
  if (isRecord(named)) return named;
  return named === true || schema["x-kubernetes-preserve-unknown-fields"] === true || undefined;
}

function droppedValues(value: unknown, schema: Unstructured, path: Path = []): Path[] {
  const items = mapAt(schema, "items");
  if (Array.isArray(value))
    return items ? value.flatMap((one, index) => droppedValues(one, items, [...path, index])) : [];
  return Object.entries(isRecord(value) ? value : {}).flatMap(([key, inner]) => {
    const field = path.length === 0 && key === "metadata" ? true : fieldOf(schema, key);
    return field === true ? [] : field ? droppedValues(inner, field, [...path, key]) : [[...path, key]];
  });
}

function droppedFields(theirs: Unstructured, ours: Unstructured, path = ""): string[] {
  const nested = (key: string, suffix: string): string[] => {
    const [a, b] = [mapAt(theirs, key), mapAt(ours, key)];
    return a && b ? droppedFields(a, b, path + suffix) : [];
  };
  const named = Object.entries(mapAt(theirs, "properties") ?? {}).flatMap(([key, inner]) => {
    const [field, place] = [fieldOf(ours, key), path ? `${path}.${key}` : key];
    return field === true || place === "metadata"
      ? []
      : field
        ? droppedFields(mapAt(inner) ?? {}, field, place)
        : [place];
  });
  return [...named, ...nested("items", "[]"), ...nested("additionalProperties", ".*")];
}

export function* checkFields(snapshot: Snapshot): Iterable<MigrationIssue> {
  const { crds, clusters, configurations, satellites, connections, volumes } = snapshot;
  const objects: Named[] = [...clusters, ...configurations, ...satellites, ...connections, ...volumes];
  for (const own of ownCrds()) {
    const schema = schemaOf(own) ?? {};
    const installed = crds.find(({ metadata }) => metadata.name === own.metadata.name);
    const others = installed ? versionsOf(installed).filter(({ name }) => name !== "v1") : [];
    if (installed && others.length > 0) {
      const message = `it has version ${others.map(({ name }) => name).join(", ")}, which this Zea does not know; use a newer Zea`;
      yield issue("error", "unknown-version", installed, message);
    }
    const lacking = installed ? droppedFields(schemaOf(installed) ?? {}, schema) : [];
    if (installed && lacking.length > 0)
      yield issue("note", "field-unsupported", installed, `Zea's CRD does not have ${lacking.join(", ")}`);

    const [group, kind] = [mapAt(own, "spec")?.group, mapAt(own, "spec", "names")?.kind];
    for (const object of objects.filter((one) => one.kind === kind && one.apiVersion === `${group}/v1`)) {
      // The operator rewrites the status, so fields dropped there do not matter.
      const paths = droppedValues(object, schema).filter(([top]) => top !== "status" || kind === "LogicalVolume");
      if (paths.length > 0) yield dropped(object, own.metadata.name, paths);
    }
  }
}

function dropped(object: Named, resource: string, paths: Path[]): MigrationIssue {
  const pointer = (path: Path): string =>
    path.map((step) => `/${String(step).replaceAll("~", "~0").replaceAll("/", "~1")}`).join("");
  const patch = JSON.stringify(paths.map((path) => ({ op: "remove", path: pointer(path) })));
  const fields = paths.map(formatPath).join(", ");
  if (object.kind === "LinstorSatellite" && object.metadata.ownerReferences)
    return issue("warning", "field-dropped", object, `${fields} would disappear; the old operator has written that`);
  const message = `${fields} would disappear, as Zea does not know that. Use a newer Zea, or do without`;
  const fix = kubectl("patch", { kind: resource, metadata: object.metadata }, "--type=json", "-p", patch);
  return issue("error", "field-dropped", object, message, fix);
}
