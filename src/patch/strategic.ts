import { isRecord, type KubeObject } from "../kube/model/object.ts";
import type { Place } from "./failure.ts";
import { asMap, directiveOf, merge } from "./merge.ts";
import { shapeOf } from "./merge-keys.ts";
import { spelling } from "./spelling.ts";

export type StrategicOptions = {
  /** Whether the patch found the object through a `target` rather than by its own kind and name. */
  targeted: boolean;
  allowNameChange?: boolean | undefined;
  allowKindChange?: boolean | undefined;
} & Omit<Place, "path">;

/** Returns undefined if the patch deletes the object. Throws PatchFailure. */
export function applyStrategic(object: KubeObject, patch: Record<string, unknown>, options: StrategicOptions): unknown {
  const place = { path: "", warn: options.warn, spend: options.spend };
  const directive = directiveOf(patch, place);
  if (directive === "delete") return undefined;
  if (directive === "replace") {
    options.warn("$patch: replace has no effect at the top of a patch; put it into the map to be replaced");
    return object;
  }

  const { apiVersion: _version, kind, metadata: header, ...body } = patch;
  const { name, namespace: _namespace, ...metadata } = asMap(header) ?? {};
  for (const field of ["labels", "annotations"]) {
    const given = metadata[field];
    if (options.targeted || (field === "annotations" && (options.allowNameChange || options.allowKindChange))) {
      // Here even null turns into text, so such a patch cannot remove a label of the object itself.
      const entries = isRecord(given) ? Object.keys(given).map((key) => [key, spelling(given, key)]) : [];
      if (entries.length > 0) metadata[field] = Object.fromEntries(entries);
      else delete metadata[field];
      if (isRecord(given) && Object.values(given).includes(null)) {
        options.warn(`null in metadata.${field} becomes text and removes nothing; remove the key with a JSON patch`);
      }
    } else if (field === "annotations" && isRecord(given)) {
      const entries = Object.entries(given).map(([key, value]) => [key, value === null ? null : spelling(given, key)]);
      metadata[field] = Object.fromEntries(entries);
    }
  }

  const merged = asMap(merge(object, { ...body, metadata }, shapeOf(object), place));
  const { namespace } = object.metadata;
  return {
    ...merged,
    kind: options.allowKindChange ? kind : object.kind,
    metadata: {
      ...asMap(merged?.metadata),
      name: options.allowNameChange ? name : object.metadata.name,
      ...(namespace === undefined ? {} : { namespace }),
    },
  };
}
