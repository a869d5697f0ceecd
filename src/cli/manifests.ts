import { isDeepStrictEqual } from "node:util";
import { kinds, protectKinds } from "../api/crds.ts";
import { apiVersion, group, zeaGroup } from "../api/fields.ts";
import { isLocalDriver, LOCAL_DRIVERS } from "../api/local-names.ts";
import { chooseFrom, error, isError, type Problem, quote, warning } from "../api/problem.ts";
import { validateProtect } from "../api/rules/protect.ts";
import { isSnapshotClass, type SnapshotClass, validateSnapshotClass } from "../api/rules/snapshot-class.ts";
import { provisioner } from "../api/rules/storage-class.ts";
import { validateManifest } from "../api/validate.ts";
import { isRecord, type KubeObject } from "../kube/model/object.ts";
import { nearest } from "../kube/model/suggest.ts";
import type { FileProblem } from "./file-problem.ts";
import { displayName } from "./files.ts";
import { concernsLocal } from "./local-manifests.ts";
import {
  findingAt,
  type Manifest,
  nameOf,
  type Origin,
  textOf,
  visitObjects,
  type Written,
} from "./written-objects.ts";

export type { Manifest };

export type Manifests = {
  /**
   * The valid objects that concern Zea, as an API server would store them: the four kinds, LINSTOR StorageClasses,
   * Nodes and image ConfigMaps. Of two with one kind and name, the later stands.
   */
  manifests: Manifest[];
  /** The kinds of the objects that concern Zea but were left out for their errors. */
  refused: string[];
  /** Named objects of every other kind, unchecked and as written. */
  others: KubeObject[];
  /** Those of `others` that are LINSTOR's VolumeSnapshotClasses. They are checked, but nothing is made from them. */
  snapshotClasses: (Origin & SnapshotClass)[];
  /** Those of `others` that are about local volumes, and those that are claims. Nothing is made from them either. */
  local: Manifest[];
  claims: Manifest[];
  /** How many of `others` are of the kinds of `zea.piraeus.io`, which have been checked. */
  protections?: number;
  findings: FileProblem[];
};

/** Reads and validates files, directories and `-`. What is wrong with them is in `findings`, and is never thrown. */
export async function readManifests(paths: readonly string[], stdin?: AsyncIterable<Uint8Array>): Promise<Manifests> {
  const result: Manifests = {
    manifests: [],
    refused: [],
    others: [],
    snapshotClasses: [],
    local: [],
    claims: [],
    findings: [],
  };
  await visitObjects(paths, stdin, result.findings, (...found) => readObject(...found, result));
  if (
    result.manifests.length + result.snapshotClasses.length + result.local.length + result.findings.length === 0 &&
    !result.protections
  ) {
    const problem = warning(
      [],
      "nothing here concerns Zea",
      "give files with piraeus.io objects or Zea's StorageClasses",
    );
    result.findings.push({ ...problem, file: paths.map(displayName).join(", ") });
  }
  return { ...result, manifests: lastOfEach(result.manifests, result.findings) };
}

/** `T` has to be the type of `kind`, against whose schema the objects have been checked. */
export function objectsOf<T>({ manifests }: Pick<Manifests, "manifests">, kind: string): T[] {
  return manifests.flatMap(({ object }) => (object.kind === kind ? [object as T] : []));
}

function readObject(written: Written, origin: Origin, textProblems: Problem[], result: Manifests): void {
  if (isSnapshotClass(written) && nameOf(written)) {
    const { parameters, problems } = validateSnapshotClass(written);
    result.findings.push(...problems.map((problem) => findingAt(origin, problem)));
    result.snapshotClasses.push({ ...origin, parameters });
  }
  const protectKind = protectKinds.find(({ kind }) => kind === written.kind);
  if (written.apiVersion === `${zeaGroup}/v1` && protectKind && nameOf(written)) {
    result.findings.push(...validateProtect(protectKind, written).map((problem) => findingAt(origin, problem)));
    result.protections = (result.protections ?? 0) + 1;
  }
  if (!concernsZea(written)) {
    const problem = whyPassedOver(written);
    if (problem) result.findings.push(findingAt(origin, problem));
    if (problem && isError(problem)) result.refused.push(textOf(written.kind));
    else if (textOf(written.apiVersion) && textOf(written.kind) && nameOf(written)) {
      const object = written as KubeObject;
      result.others.push(object);
      if (concernsLocal(written)) result.local.push({ ...origin, object });
      if (object.kind === "PersistentVolumeClaim") result.claims.push({ ...origin, object });
    }
    return;
  }

  const { object, problems } = validateManifest(written);
  for (const problem of [...problems, ...textProblems]) result.findings.push(findingAt(origin, problem));
  if (problems.some(isError)) {
    result.refused.push(object.kind);
    return;
  }
  // A server drops the namespace of a cluster-scoped object, and many manifests have one.
  if (object.kind !== "ConfigMap") delete object.metadata.namespace;
  result.manifests.push({ ...origin, object });
}

const kindNames = kinds.map(({ kind }) => kind);
const protectNames = protectKinds.map(({ kind }) => kind);

export function concernsZea(written: Written): boolean {
  const { kind } = written;
  if (written.apiVersion === apiVersion) return kindNames.includes(textOf(kind));
  if (written.apiVersion === "storage.k8s.io/v1") return kind === "StorageClass" && written.provisioner === provisioner;
  // The Helm chart of Piraeus puts its release's name in front.
  return written.apiVersion === "v1" && (kind === "Node" || (kind === "ConfigMap" && isImageConfig(written)));
}

function isImageConfig(written: Written): boolean {
  const { data } = written;
  const holdsImages = isRecord(data) && Object.values(data).some((text) => textOf(text).includes("components"));
  return nameOf(written).endsWith("image-config") && holdsImages;
}

/** Other people's kinds are passed over in silence, but not what was clearly meant for Zea. */
export function whyPassedOver(written: Written): Problem | Omit<FileProblem, "file"> | undefined {
  const [version, kind] = [textOf(written.apiVersion), textOf(written.kind)];
  if (kindNames.includes(kind)) {
    return error(["apiVersion"], `${kind} is not a kind of ${quote(version)}`, `write apiVersion: ${apiVersion}`);
  }
  if (version === `${zeaGroup}/v1` && protectNames.includes(kind)) {
    return nameOf(written) ? undefined : error(["metadata", "name"], `a ${kind} needs a name`, "add one");
  }
  const meant =
    version.normalize("NFKC").toLowerCase().includes(group) &&
    (protectNames.includes(kind) ? kind : nearest(kind, protectNames));
  if (meant) return error([], `this is not a ${meant} of ${zeaGroup}/v1`, "correct apiVersion and kind");
  if (version.startsWith(`${zeaGroup}/`)) {
    return error(["kind"], `${quote(kind)} is not a kind of ${zeaGroup}`, chooseFrom(kind, protectNames));
  }
  if (version.startsWith(`${group}/`)) {
    return error(["kind"], `${quote(kind)} is not a kind of ${group}`, chooseFrom(kind, kindNames));
  }
  if (/^(?:piraeus|linstor)\.linbit\.com\//.test(version)) {
    return {
      severity: "note",
      path: [],
      message: "this kind belongs to Piraeus Operator v1, and is passed over",
      remedy: "convert it with `zea migrate v1 -f`",
    };
  }
  if (written.provisioner === provisioner && (kind === "" || nearest(kind, ["StorageClass"]))) {
    return error([], "this is not a StorageClass of storage.k8s.io/v1", "correct apiVersion and kind");
  }
  if (
    kind === "VolumeSnapshotClass" &&
    written.driver !== provisioner &&
    nearest(textOf(written.driver), [provisioner])
  ) {
    return warning(["driver"], "this is not LINSTOR's driver", `did you mean ${quote(provisioner)}?`);
  }
  if (kind === "StorageClass" && nearest(textOf(written.provisioner), [provisioner])) {
    return warning(["provisioner"], "this is not LINSTOR's provisioner", `did you mean ${quote(provisioner)}?`);
  }
  if (isLocalDriver(textOf(written.provisioner))) {
    if (kind !== "StorageClass" || version !== "storage.k8s.io/v1") {
      return error([], "this is not a StorageClass of storage.k8s.io/v1", "correct apiVersion and kind");
    }
    if (!nameOf(written)) return error(["metadata", "name"], "the object has no name", "add metadata.name");
  }
  const local = kind === "StorageClass" && nearest(textOf(written.provisioner), LOCAL_DRIVERS);
  if (local && local !== written.provisioner) {
    return warning(["provisioner"], "this is not the provisioner of local volumes", `did you mean ${quote(local)}?`);
  }
  return undefined;
}

function lastOfEach(manifests: Manifest[], findings: FileProblem[]): Manifest[] {
  const standing = new Map<string | undefined, Manifest>();
  for (const manifest of manifests) {
    const earlier = standing.get(manifest.subject);
    if (earlier && !isDeepStrictEqual(earlier.object, manifest.object)) {
      const message = `this replaces the object of the same name at ${earlier.file}:${earlier.locate([]).line}`;
      findings.push(findingAt(manifest, warning(["metadata", "name"], message, "rename one, or merge the two")));
    }
    standing.set(manifest.subject, manifest);
  }
  return [...standing.values()];
}
