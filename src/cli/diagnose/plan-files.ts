/** From the user's files and `--delete` to what the API server would then hold. */
import { InvalidArgumentError } from "commander";
import { kinds as ownKinds } from "../../api/crds.ts";
import { apiVersion } from "../../api/fields.ts";
import { chooseFrom, isError, type Problem } from "../../api/problem.ts";
import { validateManifest } from "../../api/validate.ts";
import { type Unseen, unseenOf } from "../../cluster/unseen.ts";
import type { Edit } from "../../decide/forecast.ts";
import { type ApplyMode, applyTo } from "../../diagnose/plan/apply.ts";
import { describeEdit } from "../../diagnose/plan/diff.ts";
import type { KubeClient } from "../../kube/client.ts";
import { hasStatus } from "../../kube/errors.ts";
import { isRecord, type KubeObject } from "../../kube/model/object.ts";
import { clusterScoped, kinds, type Resource } from "../../kube/resources.ts";
import type { FileProblem } from "../file-problem.ts";
import { concernsZea, type Manifest, whyPassedOver } from "../manifests.ts";
import { findingAt, visitObjects } from "../written-objects.ts";

export type Deletion = { kind: string; name: string };
export type Files = { objects: Manifest[]; findings: FileProblem[] };

const RESOURCES: Resource<unknown>[] = [
  ...ownKinds.map(({ kind }) => clusterScoped(apiVersion, kind)),
  kinds.Node,
  kinds.StorageClass,
  kinds.ConfigMap,
];

export function deletionFlag(text: string, earlier: Deletion[] = []): Deletion[] {
  const [, word = "", name] = /^([^/.]+)(?:\.[^/]*)?\/([a-z0-9][a-z0-9.-]*)$/i.exec(text) ?? [];
  if (!name) throw new InvalidArgumentError("Write KIND/NAME, such as linstorsatelliteconfiguration/pools.");
  const resource = RESOURCES.find(({ kind, plural }) => [kind.toLowerCase(), plural].includes(word.toLowerCase()));
  if (resource) return [...earlier, { kind: resource.kind, name }];
  const choices = RESOURCES.map(({ kind }) => kind.toLowerCase());
  throw new InvalidArgumentError(`That kind cannot be planned; ${chooseFrom(word.toLowerCase(), choices)}`);
}

/** Every named object as it is written. It needs no cluster, so a file that cannot be read is refused at once. */
export async function readFiles(paths: string[]): Promise<Files> {
  const files: Files = { objects: [], findings: [] };
  await visitObjects(paths, undefined, files.findings, (written, origin, repeated) => {
    const say = (problem: Omit<FileProblem, "file">): unknown => files.findings.push(findingAt(origin, problem));
    const named = isRecord(written.metadata) && typeof written.metadata.name === "string" && written.metadata.name;
    const problem = concernsZea(written) ? undefined : whyPassedOver(written);
    if (problem) return say(problem);
    if (!named) return concernsZea(written) && validateManifest(written).problems.filter(isError).forEach(say);
    repeated.forEach(say);
    return files.objects.push({ ...origin, object: written as KubeObject });
  });
  return files;
}

export type Outcome = { edits: Edit[]; findings: FileProblem[]; passedOver: string[]; unseen: Unseen[] };

type Place = { namespace: string; imageConfigMap: string };

export async function applyFiles(
  client: KubeClient,
  { namespace, imageConfigMap }: Place,
  { objects, findings }: Files,
  deletions: Deletion[],
  mode: ApplyMode,
): Promise<Outcome> {
  const outcome: Outcome = { edits: [], findings: [...findings], passedOver: [], unseen: [] };
  const edits = new Map<string, Edit>();
  /** Undefined if the object may not be read. */
  const editOf = async ({ kind, name }: Deletion): Promise<Edit | undefined> => {
    const key = `${kind}/${name}`;
    const resource = RESOURCES.find((one) => one.kind === kind) as Resource;
    try {
      if (!edits.has(key)) {
        const live = await client.get(resource, { name, namespace });
        edits.set(key, { before: live, after: live });
      }
    } catch (error) {
      if (!hasStatus(error, 403)) throw error;
      outcome.unseen.push(unseenOf("applied", key, error));
    }
    return edits.get(key);
  };

  for (const manifest of objects) {
    const { object } = manifest;
    const { kind, metadata } = object;
    const holdsImages = metadata.name === imageConfigMap && (metadata.namespace ?? namespace) === namespace;
    if (!(kind === "ConfigMap" ? holdsImages : concernsZea(object))) {
      outcome.passedOver.push(manifest.subject ?? metadata.name);
      continue;
    }
    const report = (problems: Problem[]): unknown =>
      outcome.findings.push(...problems.map((one) => findingAt(manifest, one)));
    const malformed = validateManifest(object).problems.filter((one) => isError(one) && one.path[0] === "metadata");
    if (malformed.length > 0) {
      report(malformed);
      continue;
    }
    const edit = await editOf({ kind, name: metadata.name });
    const applied = applyTo(edit?.after, object, mode);
    report(applied.problems);
    const remedy = mode.serverSide ? "remove it with `kubectl edit`" : "to remove it, write it as null";
    const message = "it is not in the file, but stays, since no earlier apply of this kind set it";
    for (const path of applied.staying)
      outcome.findings.push(findingAt(manifest, { severity: "note", path, message, remedy }));
    if (edit && !applied.problems.some(isError)) edit.after = applied.object;
  }

  for (const deletion of deletions) {
    const { kind, name } = deletion;
    if (kind === "ConfigMap" && name !== imageConfigMap)
      throw new Error(`of ConfigMaps, only the deletion of ${imageConfigMap} can be planned`);
    const edit = await editOf(deletion);
    if (edit && !edit.before) throw new Error(`there is no ${kind} ${name} to delete`);
    if (edit) edit.after = undefined;
  }
  const differs = (edit: Edit): boolean =>
    edit.before && edit.after ? describeEdit(edit).fields.length > 0 : edit.before !== edit.after;
  return { ...outcome, edits: [...edits.values()].filter(differs) };
}
