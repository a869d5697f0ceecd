import { LIMITS } from "../limits.ts";
import { error, type Path, type Problem, quote } from "../problem.ts";
import { type NodeProperty, parseFieldRef } from "../properties.ts";
import { checkLabelKey } from "./scheduling.ts";

export function* checkNodeProperties(list: NodeProperty[] | undefined, path: Path): Iterable<Problem> {
  for (const [index, { name, value, valueFrom, expandFrom }] of (list ?? []).entries()) {
    const at = [...path, index];
    const sources = [value, valueFrom, expandFrom].filter(Boolean).length;
    if (sources !== 1) {
      yield error(
        at,
        `the property ${quote(name)} has ${sources === 0 ? "no value" : "several sources"}`,
        "give exactly one of value (not empty), valueFrom and expandFrom",
      );
    }
    if (valueFrom) yield* checkValueFrom(valueFrom.nodeFieldRef, [...at, "valueFrom", "nodeFieldRef"]);
    if (expandFrom) yield* checkExpandFrom(expandFrom, [...at, "expandFrom"]);
  }
}

/** A template is repeated for each label or annotation of a node, and each placeholder repeats one of those. */
export function* checkTemplateSizes(list: NodeProperty[] | undefined, path: Path): Iterable<Problem> {
  const { templateCharacters, templatePlaceholders } = LIMITS;
  for (const [index, { name, expandFrom }] of (list ?? []).entries()) {
    if (!expandFrom) continue;
    const text = [name, expandFrom.nameTemplate, expandFrom.valueTemplate, expandFrom.delimiter].join("");
    if (text.length <= templateCharacters && (text.match(/\$[12]/g)?.length ?? 0) <= templatePlaceholders) continue;
    const message = `the name and templates have more than ${templateCharacters} characters or ${templatePlaceholders} placeholders`;
    yield error([...path, index, "expandFrom"], message, "shorten them");
  }
}

export function* checkValueFrom(reference: string, path: Path): Iterable<Problem> {
  const ref = parseFieldRef(reference);
  if (!ref) {
    yield error(
      path,
      `${quote(reference)} is not a supported field`,
      "use metadata.name, metadata.uid, metadata.labels['KEY'] or metadata.annotations['KEY']",
    );
  } else if ("prefix" in ref) {
    yield error(path, `${quote(reference)} stands for several values`, "name one key, or use expandFrom");
  } else if ("key" in ref) {
    // Unlike a label's, an annotation's prefix may hold capitals.
    yield* checkLabelKey(ref.map === "annotations" ? ref.key.toLowerCase() : ref.key, path);
  }
}

function* checkExpandFrom(source: NonNullable<NodeProperty["expandFrom"]>, path: Path): Iterable<Problem> {
  const ref = parseFieldRef(source.nodeFieldRef);
  if (!ref || !("prefix" in ref)) {
    yield error(
      [...path, "nodeFieldRef"],
      `${quote(source.nodeFieldRef)} is not a set of labels or annotations`,
      "use metadata.labels, metadata.annotations or metadata.labels['PREFIX*'], or valueFrom for one key",
    );
  }
  if (source.nameTemplate && source.delimiter) {
    yield error(
      [...path, "delimiter"],
      "delimiter and nameTemplate exclude each other",
      "keep nameTemplate for a property per entry, or delimiter for one joined value",
    );
  }
}
