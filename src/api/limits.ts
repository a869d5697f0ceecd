// How large a resource may be. The operator has one thread, so no object may keep it from the others for long.
import { isRecord } from "../kube/model/object.ts";
import { YAML_LIMITS } from "../kube/model/yaml.ts";
import { error, type Path, type Problem } from "./problem.ts";

/** docs/reference/limits.md explains each. */
export const LIMITS = {
  depth: YAML_LIMITS.depth,
  values: 100_000,
  entries: 1000,
  patchCharacters: 1024 * 1024,
  patchSteps: 1_000_000,
  copiedCharacters: 1024 * 1024,
  patternCharacters: 1000,
  patternInstructions: 2500,
  patternsTogether: 20_000,
  templateCharacters: 1000,
  templatePlaceholders: 10,
} as const;

export type Size = {
  values: number;
  /** Of texts and keys. */
  characters: number;
  /** Nesting or a list that is past its limit. The counts then end there. */
  fault?: Problem;
};

export function measure(root: unknown): Size {
  const size = { values: 0, characters: 0 };
  const below = (step: Path[number], fault: Problem): Problem => ({
    ...fault,
    path: [step, ...fault.path].slice(0, 8),
  });

  function visit(value: unknown, depth: number): Problem | undefined {
    size.values++;
    if (depth > LIMITS.depth) return error([], `values are nested more than ${LIMITS.depth} deep`, "flatten them");
    if (typeof value === "string") size.characters += value.length;
    else if (Array.isArray(value)) {
      // Entries are compared with one another. Plain values are not, and can be as many as there are nodes.
      if (value.length > LIMITS.entries && value.some(isRecord)) {
        return error([], `a list has more than ${LIMITS.entries} items`, "shorten it");
      }
      for (let index = 0; index < value.length; index++) {
        const fault = visit(value[index], depth + 1);
        if (fault) return below(index, fault);
      }
    } else if (isRecord(value)) {
      for (const key of Object.keys(value)) {
        size.characters += key.length;
        const fault = visit(value[key], depth + 1);
        if (fault) return below(key, fault);
      }
    }
    return undefined;
  }
  const fault = visit(root, 0);
  return fault ? { ...size, fault } : size;
}

/** Comes before any other check of a resource. */
export function checkSize(spec: unknown): Problem | undefined {
  const { values, fault } = measure({ spec });
  if (fault || values <= LIMITS.values) return fault;
  return error(["spec"], `this holds more than ${LIMITS.values} values`, "shorten it");
}
