// What `check` can tell of local volumes: their StorageClasses, their claims, and lvmd.yaml in a ConfigMap.
import { isLocalDriver, LOCAL_DRIVERS, type LocalNames, localNames } from "../api/local-names.ts";
import { type Config, parseConfig } from "../api/lvmd/config.ts";
import { chooseFrom, error, isError, type Problem, quote, warning } from "../api/problem.ts";
import { checkTopologies } from "../api/rules/storage-class.ts";
import { validateManifest } from "../api/validate.ts";
import { isRecord, type KubeObject } from "../kube/model/object.ts";
import { nearest } from "../kube/model/suggest.ts";
import type { StorageClass } from "../kube/model/types.generated.ts";
import { FS_TYPE_PARAMETER } from "../local/controller/keys.ts";
import type { Claim } from "../local/controller/objects.ts";
import { claimRequestOf } from "../local/controller/request.ts";
import { StorageError } from "../local/errors.ts";
import { messageOf } from "../runtime/errors.ts";
import type { FileProblem } from "./file-problem.ts";
import { findingAt, type Manifest, textOf, type Written } from "./written-objects.ts";

const LVMD = "lvmd.yaml";

const lvmdTextOf = ({ kind, data }: Written): string =>
  kind === "ConfigMap" && isRecord(data) ? textOf(data[LVMD]) : "";

export function concernsLocal(written: Written): boolean {
  return (written.kind === "StorageClass" && isLocalDriver(textOf(written.provisioner))) || lvmdTextOf(written) !== "";
}

/** `claims` are those of any class, as written. */
export function checkLocal(manifests: Manifest[], claims: Manifest[]): FileProblem[] {
  const findings: FileProblem[] = [];
  const say = (manifest: Manifest, problems: Iterable<Problem>): void => {
    for (const problem of problems) findings.push(findingAt(manifest, problem));
  };
  const configs: Config[] = [];
  const files = manifests.filter(({ object }) => object.kind === "ConfigMap");
  for (const manifest of files) {
    try {
      const config = parseConfig(lvmdTextOf(manifest.object), LVMD);
      configs.push(config);
      say(
        manifest,
        config.warnings.map((text) => problemIn(text, ["data", LVMD], config.faults.includes(text))),
      );
    } catch (cause) {
      say(manifest, [problemIn(messageOf(cause), ["data", LVMD], true)]);
    }
  }

  for (const manifest of manifests.filter(({ object }) => object.kind === "StorageClass")) {
    const { object, problems } = validateManifest(manifest.object);
    const storageClass = object as KubeObject & StorageClass;
    say(manifest, problems);
    if (problems.some(isError) || !isLocalDriver(storageClass.provisioner)) continue;
    const names = localNames(storageClass.provisioner);
    const own = refusalOf({}, storageClass, names, "parameters");
    say(manifest, [...own, ...checkTopologies(storageClass), ...checkKeys(storageClass, names)]);
    if (configs.length > 0 && configs.length === files.length)
      say(manifest, checkClassNames(storageClass, names, configs));
    for (const claim of own.length > 0 ? [] : claims) {
      const { object: given, problems: faults } = validateManifest(claim.object);
      const { spec } = given as Claim;
      if (faults.some(isError) || spec?.storageClassName !== object.metadata.name || spec.volumeName) continue;
      // A claim with a selector may be meant for an existing volume.
      if (!spec.selector) say(claim, refusalOf(given as Claim, storageClass, names, "spec"));
    }
  }
  return findings;
}

/** From a message that ends in its remedy. */
function problemIn(text: string, path: Problem["path"], isFault: boolean): Problem {
  const [message = "", ...remedy] = text.split("; ");
  return (isFault ? error : warning)(path, message, remedy.join("; ") || "correct it");
}

/** What the controller would answer. */
function refusalOf(
  claim: Partial<Claim>,
  storageClass: KubeObject & StorageClass,
  names: LocalNames,
  field: string,
): Problem[] {
  const spec = { ...claim.spec, storageClassName: storageClass.metadata.name };
  // The file may leave the claim's namespace to kubectl.
  const metadata = { namespace: spec.dataSourceRef?.namespace, ...claim.metadata };
  try {
    claimRequestOf({ metadata, spec } as Claim, storageClass, names);
    return [];
  } catch (cause) {
    if (!(cause instanceof StorageError)) throw cause;
    return [problemIn(cause.message, [field], true)];
  }
}

/** The driver passes over a parameter that it does not know, so a slip puts volumes into the default class. */
function* checkKeys({ parameters = {}, allowedTopologies = [] }: StorageClass, names: LocalNames): Iterable<Problem> {
  const known = [names.deviceClass, names.optionClass, FS_TYPE_PARAMETER];
  const wordOf = (key: string): string => key.split("/").at(-1) ?? "";
  for (const key of Object.keys(parameters)) {
    if (known.includes(key) || /^fstype$|^csi\.storage\.k8s\.io\//i.test(key)) continue;
    const meant = known.find((one) => nearest(wordOf(key), [wordOf(one)]));
    yield warning(["parameters", key], "the driver ignores this parameter", chooseFrom(meant ?? key, known));
  }
  const topologies = LOCAL_DRIVERS.map((driver) => localNames(driver).topology);
  for (const [term, { matchLabelExpressions = [] }] of allowedTopologies.entries()) {
    for (const [index, { key }] of matchLabelExpressions.entries()) {
      if (key === names.topology || !nearest(key, topologies)) continue;
      const path = ["allowedTopologies", term, "matchLabelExpressions", index, "key"];
      yield warning(path, "this driver gives nodes no such label", `did you mean ${quote(names.topology)}?`);
    }
  }
}

function* checkClassNames({ parameters = {} }: StorageClass, names: LocalNames, configs: Config[]): Iterable<Problem> {
  const classes = configs.flatMap((config) => config.classes);
  const offered = [
    [names.deviceClass, classes.map(({ name }) => name)],
    [names.optionClass, configs.flatMap(({ optionClasses }) => [...optionClasses.keys()])],
  ] as const;
  for (const [key, choices] of offered) {
    const wanted = parameters[key];
    if (!wanted || choices.includes(wanted)) continue;
    const remedy = choices.length > 0 ? chooseFrom(wanted, [...new Set(choices)]) : "add it there";
    yield warning(["parameters", key], `no ${LVMD} in these files has ${quote(wanted)}`, remedy);
  }
  if (!parameters[names.deviceClass] && !classes.some(({ isDefault }) => isDefault)) {
    const remedy = `set ${names.deviceClass}, or mark a class with default: true`;
    yield warning(["parameters"], `this names no device class, and no ${LVMD} in these files has a default`, remedy);
  }
}
