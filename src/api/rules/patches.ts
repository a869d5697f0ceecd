import { parseSelector, SelectorError } from "../../kube/model/labels.ts";
import { memoize } from "../../kube/model/memo.ts";
import { LIMITS, measure, type Size } from "../limits.ts";
import {
  costOfValues,
  type ParsedPatch,
  type Patch,
  type PatchTarget,
  PatchTextError,
  parsePatchText,
} from "../patch.ts";
import { isPlainWord, patternOf } from "../pattern.ts";
import { asWarning, error, formatPath, type Path, type Problem, quote, warning } from "../problem.ts";
import { builtInSchema, schemaOfShape } from "../shapes.ts";
import { conform } from "../structure.ts";

/** An unknown field is only a warning, because the cluster's Kubernetes may be newer than Zea. */
export function checkPodTemplate(template: unknown, path: Path): Problem[] {
  if (template === undefined) return [];
  const { faults, unknownFields } = conform(template, schemaOfShape("PodTemplateSpec"), path, { isPatch: true });
  return [...faults, ...unknownFields.map(asWarning)];
}

/** Each may have been an alias bomb, which is short but slow to find out. */
const UNREADABLE_REPORTED = 5;

/** It stops at the first patch past a limit, so that the rest are not even read. */
export function* checkPatches(patches: Patch[] | undefined, scope: "cluster" | "satellite"): Iterable<Problem> {
  const totals = { characters: 0, values: 0, targets: 0 };
  let unreadable = 0;
  for (const [index, { patch, target }] of (patches ?? []).entries()) {
    const path = ["spec", "patches", index];
    const excess = addUp(totals, patch, target, path);
    if (excess) return yield excess;
    if (target) yield* checkTarget(target, [...path, "target"]);

    const { parsed, size } = parseOnce(patch);
    if (size.fault) {
      yield { ...size.fault, path: [...path, "patch"] };
      continue;
    }
    if (parsed instanceof PatchTextError) {
      yield error([...path, "patch"], parsed.message, parsed.remedy);
      if (++unreadable === UNREADABLE_REPORTED) return;
      continue;
    }
    if (parsed.type === "json" && !target) {
      yield error([...path, "target"], "a JSON patch needs a target", "add one with the kind and name to patch");
    }
    const aim = target ?? (parsed.type === "strategic" ? parsed : undefined);
    if (scope === "satellite" && aim?.kind === "Pod" && aim.name === "satellite") {
      yield warning(
        path,
        "satellites are no longer bare Pods, so this patch is applied to the pod template of their DaemonSet",
        "move it to podTemplate, or target kind DaemonSet and name linstor-satellite",
      );
    }
    if (parsed.type === "strategic") yield* checkBody(parsed.body, aim?.kind || parsed.kind, [...path, "patch"]);
  }
}

type Totals = { characters: number; values: number; targets: number };

function addUp(totals: Totals, patch: string, target: PatchTarget | undefined, path: Path): Problem | undefined {
  const refuse = (what: string): Problem => error(path, `the patches up to this one ${what}`, "shorten or remove some");
  totals.characters += patch.length;
  if (totals.characters > LIMITS.patchCharacters) return refuse(`are longer than ${LIMITS.patchCharacters >> 20} MiB`);
  totals.values += parseOnce(patch).size.values;
  if (totals.values > LIMITS.values) return refuse(`hold more than ${LIMITS.values} values`);
  for (const [field, text] of Object.entries(target ?? {})) {
    if (isSelector(field)) totals.targets += text.length;
    else if (!isPlainWord(text)) totals.targets += patternOf(text).size;
    if (totals.targets <= LIMITS.patternsTogether) continue;
    const [own] = checkTarget({ [field]: text }, [...path, "target"]);
    return own ?? refuse(`have targets of more than ${LIMITS.patternsTogether} characters and instructions`);
  }
  return undefined;
}

/** Only warnings: whether a patch fails depends on the objects it meets, and then it stops just those. */
function checkBody(body: unknown, kind: string, path: Path): Problem[] {
  const schema = builtInSchema(kind);
  if (!schema) return [];
  const { faults, unknownFields } = conform(body, schema, [], { isPatch: true });
  return [...faults, ...unknownFields].map((problem) =>
    warning(path, `at ${formatPath(problem.path)} of the ${kind}: ${problem.message}`, problem.remedy),
  );
}

const isSelector = (field: string): boolean => field.endsWith("Selector");

function* checkTarget(target: PatchTarget, path: Path): Iterable<Problem> {
  for (const [field, text] of Object.entries(target)) {
    if (isSelector(field)) yield* checkSelector(text, [...path, field]);
    else if (!isPlainWord(text)) {
      const pattern = patternOf(text);
      if (pattern.fault !== undefined) yield error([...path, field], `${quote(text)} ${pattern.fault}`, pattern.remedy);
    }
  }
}

function* checkSelector(text: string, path: Path): Iterable<Problem> {
  try {
    parseSelector(text);
  } catch (cause) {
    if (!(cause instanceof SelectorError)) throw cause;
    yield error(path, `the selector is not valid: ${cause.message}`, "write it as for kubectl get -l");
  }
}

/** Every satellite carries the same few texts, and reading YAML is most of what validation costs. */
const parseOnce = memoize(
  (text): { parsed: ParsedPatch | PatchTextError; size: Size } => {
    try {
      const parsed = parsePatchText(text);
      const size = measure(parsed.type === "json" ? parsed.operations : parsed.body);
      return { parsed, size: { ...size, values: Math.max(size.values, parsed.aliasedValues) } };
    } catch (cause) {
      if (!(cause instanceof PatchTextError)) throw cause;
      return { parsed: cause, size: { values: 0, characters: 0 } };
    }
  },
  ({ size }) => costOfValues(size),
);
