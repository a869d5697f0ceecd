/** From base objects to finished ones: patches, then guards, then finishing. */
import { error, type Problem, warning } from "../api/problem.ts";
import { compareText, type KubeObject, type ObjectRef, refOf } from "../kube/model/object.ts";
import { applyPatches, type PatchInput, type PatchOutcome, statesBefore } from "../patch/apply.ts";
import { type FinalName, type Finishing, finalRef, finish } from "./finish.ts";
import { type Blame, containersHaveImages, fitsSchema, type Guard, knownKind, mountsHaveVolumes } from "./guards.ts";
import { ANNOTATION, COMPONENT, digestOf, LABEL, RENDERED_KINDS } from "./names.ts";
import { describeRef, type FieldPath, type Rendered } from "./rendered.ts";
import { ensureMap, isWorkload, mapAt } from "./unstructured.ts";

/** A patch, and the field of the owner that it comes from. */
export type PlacedPatch = { patch: PatchInput; path: FieldPath };

export function listedPatches(patches: readonly PatchInput[] | undefined): PlacedPatch[] {
  return (patches ?? []).map((patch, index) => ({ patch, path: ["spec", "patches", index] }));
}

export type Plan = Finishing & {
  base: KubeObject[];
  patches: PlacedPatch[];
  guards: Guard[];
  /** Changes a patched object in ways that patches are not to see. */
  adapt?: (object: KubeObject, base: KubeObject) => Problem[];
};

/** A base object and its patched form. `object` is undefined if a patch deleted it or failed on it. */
type Item = { base: KubeObject; object: KubeObject | undefined; blocked: boolean };

const GUARDS = [knownKind, containersHaveImages, mountsHaveVolumes];
const HELD = "Until then, this object stays as it is.";

export function build(plan: Plan): Rendered {
  const patches = plan.patches.map(({ patch }) => patch);
  const result = applyPatches(plan.base, patches);
  const problems = plan.patches.flatMap(({ path }, index) => patchProblems(path, result.outcomes[index]));

  const items = plan.base.map((base): Item => {
    const isBase = ({ kind, name }: ObjectRef): boolean => kind === base.kind && name === base.metadata.name;
    const patched = result.objects[result.origins.findIndex(isBase)];
    if (!patched) return { base, object: undefined, blocked: result.blocked.some(({ ref }) => isBase(ref)) };
    // Patched objects share structure with each other and with constants. `structuredClone` would keep the sharing.
    const object: KubeObject = JSON.parse(JSON.stringify(patched));
    const touched = result.outcomes.some(({ matched }) => matched.some(isBase));
    const found = [...(touched ? inspect(object, base, plan) : []), ...(plan.adapt?.(object, base) ?? [])];
    problems.push(...found);
    return { base, object, blocked: found.some(({ severity }) => severity === "error") };
  });
  for (const item of items.filter(readsItsConfigurationOnce)) problems.push(...annotateConfigDigest(item, items));

  const source = refOf(plan.owner);
  const imageErrors = plan.images ? plan.settings.images.problems.filter(({ severity }) => severity === "error") : [];
  if (imageErrors.length > 0) for (const item of items) item.blocked ||= isWorkload(item.base);

  const refs = new Map(items.map((item) => [item, finalRef(refOf((!item.blocked && item.object) || item.base), plan)]));
  const finalName: FinalName = (kind, name) => {
    const item = items.find(({ base }) => base.kind === kind && base.metadata.name === name);
    return item && (item.object || item.blocked) ? refs.get(item)?.name : undefined;
  };
  const objects = items.flatMap(({ object, blocked }) => (object && !blocked ? [object] : []));
  for (const object of objects) finish(object, plan, finalName);
  return {
    objects: objects.sort((a, b) => rank(a) - rank(b)),
    blocked: [...refs].flatMap(([{ blocked }, ref]) => (blocked ? [ref] : [])),
    problems: [...imageErrors, ...problems.map((problem) => ({ ...problem, source }))],
    matched: result.outcomes.filter((_, index) => plan.patches[index]?.path[1] === "patches").map((o) => o.matched),
  };
}

function rank({ kind }: KubeObject): number {
  return RENDERED_KINDS.findIndex((known) => known.kind === kind);
}

function patchProblems(path: FieldPath, outcome: PatchOutcome | undefined): Problem[] {
  const { failures = [], warnings = [] } = outcome ?? {};
  const byMessage = new Map<string, string[]>();
  for (const { ref, message } of failures)
    byMessage.set(message, [...(byMessage.get(message) ?? []), describeRef(ref)]);
  return [
    ...[...byMessage].map(([message, names]) => {
      const some = names.length > 3 ? `${names.slice(0, 3).join(", ")} and ${names.length - 3} more` : names.join(", ");
      const held = names.length > 1 ? "Until then, these objects stay as they are." : HELD;
      return error(path, `the patch fails on ${some}: ${message}`, `Correct or remove the patch. ${held}`);
    }),
    ...warnings.map((message) => warning(path, message, "Check the result with `zea render`.")),
  ];
}

function inspect(object: KubeObject, base: KubeObject, plan: Plan): Problem[] {
  let states: KubeObject[] | undefined;
  const blame: Blame = (faulty) => {
    states ??= statesBefore(
      base,
      plan.patches.map(({ patch }) => patch),
    );
    // A patch for other objects returns the same state, which needs checking only once.
    const sound = (state: KubeObject, index: number, all: KubeObject[]): boolean =>
      state !== all[index + 1] && !faulty(state);
    const index = Math.max(0, states.findLastIndex(sound));
    return { path: plan.patches[index]?.path ?? ["spec"], before: states[index] ?? base };
  };
  return [...GUARDS, ...plan.guards, fitsSchema]
    .flatMap((guard) => guard(object, base, blame))
    .map((problem) => ({
      ...problem,
      message: `in ${describeRef(refOf(base))}, ${problem.message}`,
      remedy: problem.severity === "error" ? `${problem.remedy.replace(/[^.?]$/, "$&.")} ${HELD}` : problem.remedy,
    }));
}

function readsItsConfigurationOnce({ base }: Item): boolean {
  return (
    isWorkload(base) && (base.metadata.name === COMPONENT.controller || base.metadata.name === COMPONENT.satellite)
  );
}

/** Puts a digest of a workload's ConfigMaps on its pod template, so that a change to them makes the pod outdated. */
function annotateConfigDigest(workload: Item, items: Item[]): Problem[] {
  if (!workload.object) return [];
  const own = items.filter(
    ({ base }) => base.kind === "ConfigMap" && base.metadata.labels?.[LABEL.component] === workload.base.metadata.name,
  );
  const broken = own.find(({ blocked }) => blocked);
  if (broken) {
    // Any digest would be a guess, and a wrong one restarts the pod with a configuration that does not fit it.
    workload.blocked = true;
    const message = `${describeRef(refOf(workload.base))} stays as it is, like its ${describeRef(refOf(broken.base))}`;
    return [warning(["spec", "patches"], message, "Correct the patch that fails on the ConfigMap.")];
  }
  const contents = own.flatMap(({ object }) =>
    ["data", "binaryData"].map((field) =>
      Object.entries(mapAt(object, field) ?? {}).sort(([a], [b]) => compareText(a, b)),
    ),
  );
  const annotations = ensureMap(workload.object, "spec", "template", "metadata", "annotations");
  annotations[ANNOTATION.configDigest] = digestOf(JSON.stringify(contents));
  return [];
}
