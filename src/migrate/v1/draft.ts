/** What the converters of the three roles build up together. */

import type { ClusterSpec } from "../../api/cluster.ts";
import { quote } from "../../api/problem.ts";
import { imageRelease, isOlder } from "../../kube/model/release.ts";
import { writeYaml } from "../../kube/model/yaml.ts";
import { LINSTOR } from "../../render/default-images.ts";
import { loadImages } from "../../render/images.ts";
import type { RenderSettings } from "../../render/settings.ts";
import { version } from "../../runtime/version.ts";
import type { Fields, Note } from "./fields.ts";

/** One v1 object. */
export type Part = { kind: string; name: string; namespace: string | undefined; metadata: Fields; spec: Fields };

export type Draft = {
  cluster: ClusterSpec;
  settings: RenderSettings;
  notes: Note[];
  /** What the new pods read from their namespace, as `Kind/name`. */
  needs: Set<string>;
};

export type Patch = NonNullable<ClusterSpec["patches"]>[number];

/** LINSTOR 1.34 dropped the migrations from any database older than this. */
export const OLDEST_UPGRADABLE = "1.21.0";

export const NO_ACTION = "nothing to do";
const STOCK_IMAGE = /^(quay\.io\/(piraeusdatastore|k8scsi)|(registry\.k8s\.io|k8s\.gcr\.io)\/sig-storage)\//;

/** A strategic patch, or with a list a JSON patch, for one of the rendered objects. */
export function patchOf(kind: string, name: string, body: object): Patch {
  const apiVersion = kind === "ConfigMap" ? "v1" : "apps/v1";
  const patch = Array.isArray(body) ? body : { apiVersion, kind, metadata: { name }, ...body };
  return { target: { kind, name }, patch: writeYaml(patch) };
}

export function addPatch({ cluster }: Draft, patch: Patch): void {
  cluster.patches = [...(cluster.patches ?? []), patch];
}

export function secretIn(draft: Draft, fields: Fields, key: string): string | undefined {
  const name = fields.text(key);
  if (name) draft.needs.add(`Secret/${name}`);
  return name;
}

/** The login and pull policy, of which the new cluster has one set for all its pods. */
export function convertPulling(draft: Draft, { spec }: Part, secretKey: string): void {
  const secret = secretIn(draft, spec, secretKey);
  const policy = spec.choice("imagePullPolicy", ["Always", "IfNotPresent", "Never"]);
  if (!secret && !policy) return;
  draft.cluster.imageSource ??= {};
  const source = draft.cluster.imageSource;
  if (secret) source.pullSecrets = [...new Set([...(source.pullSecrets ?? []), secret])];
  if (policy) source.pullPolicy ??= policy;
  if (policy && policy !== source.pullPolicy) {
    const message = `left out, since the cluster has one policy, which is ${source.pullPolicy}`;
    spec.say("note", "imagePullPolicy", message, "set it on the container in a podTemplate if it must differ");
  }
}

/** v1's images cannot be kept: they lack entry points and flags that the new pods use. */
export function dropImage(spec: Fields, key: string): string | undefined {
  const image = spec.text(key);
  if (!image) return undefined;
  const message = `${quote(image)} gives way to Zea's default image`;
  if (STOCK_IMAGE.test(image)) spec.say("note", key, message, NO_ACTION);
  else {
    const remedy = "if the nodes must use a mirror or another build, set spec.imageSource or the image ConfigMap";
    spec.say("warning", key, `${message}, from a public registry`, remedy);
  }
  return image;
}

/** Old kinds hold an image's tag in a field of its own. Gives the whole reference. */
export function dropSplitImage(spec: Fields, imageKey: string, tagKey: string): string | undefined {
  const [image, tag] = [dropImage(spec, imageKey), spec.text(tagKey)];
  if (tag) spec.say("note", tagKey, `${quote(tag)} gives way to the tag of Zea's default image`, NO_ACTION);
  return tag ? `${image ?? "image"}:${tag}` : image;
}

export function warnOfUpgrade(spec: Fields, key: string, image: string | undefined): void {
  const release = imageRelease(image);
  const jump = `LINSTOR ${release ?? "as it runs now"} becomes ${LINSTOR.tag.slice(1)}`;
  if (release && isOlder(release, OLDEST_UPGRADABLE)) {
    const message = `${jump}, which cannot open a database older than ${OLDEST_UPGRADABLE}`;
    spec.say("warning", key, message, "first upgrade to Operator v1.10, and then convert again");
  } else {
    const message = `${jump}, which migrates its database at its first start, with no way back`;
    spec.say("warning", key, message, "keep a copy of the database; --apply saves one if it is in Kubernetes");
  }
}

export function logLevelOf(spec: Fields): string | undefined {
  return spec.choice("logLevel", ["error", "warn", "info", "debug", "trace"]);
}

export function dropAccount(spec: Fields, key: string): void {
  spec.drop(key, "Zea's pods run under accounts that it makes", "bind any further rights to the new account");
}

export function settingsFor(namespace: string): RenderSettings {
  return { namespace, operatorVersion: version, images: loadImages(undefined, {}) };
}
