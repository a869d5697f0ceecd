/** What happens to objects after their patches: namespace, final names, labels, owner and images. */

import { type ImageSource, pullSecretNames } from "../api/image-source.ts";
import type { KubeObject, Named, ObjectRef } from "../kube/model/object.ts";
import { isRecord } from "../kube/model/object.ts";
import type { ImageChoice } from "./images.ts";
import { COMPONENT, fitName, LABEL, MANAGED_BY, RENDERED_KINDS } from "./names.ts";
import type { RenderSettings } from "./settings.ts";
import { containersOf, ensureMap, isWorkload, mapAt, mapsIn, podOf, type Unstructured } from "./unstructured.ts";

export type Finishing = {
  settings: RenderSettings;
  owner: Named;
  /** For every object, and also for selectors and pods. */
  labels: Record<string, string>;
  rename?: (name: string) => string;
  images?: ImageChoice;
  imageSource?: ImageSource | undefined;
};

/** The final name of the object that references in a pod know as `name`. */
export type FinalName = (kind: string, name: unknown) => string | undefined;

export function finalRef({ apiVersion, kind, name }: ObjectRef, { settings, rename }: Finishing): ObjectRef {
  const namespaced = RENDERED_KINDS.find((known) => known.kind === kind)?.namespaced;
  return { apiVersion, kind, name: rename?.(name) ?? name, ...(namespaced && { namespace: settings.namespace }) };
}

/** Changes `object`, which has to be a private copy. */
export function finish(object: KubeObject, how: Finishing, finalName: FinalName): void {
  const { settings, owner, labels } = how;
  const { name, namespace } = finalRef({ ...object, name: object.metadata.name }, how);
  const { namespace: _patched, ...metadata } = object.metadata;
  const { apiVersion, kind, metadata: ownerMetadata } = owner;
  const controls = { apiVersion, kind, name: ownerMetadata.name, controller: true, blockOwnerDeletion: true };
  object.metadata = {
    ...metadata,
    name,
    ...(namespace && { namespace }),
    labels: {
      ...metadata.labels,
      ...labels,
      [LABEL.managedBy]: MANAGED_BY,
      [LABEL.version]: fitName(settings.operatorVersion.replaceAll("+", "_"), 63),
    },
    ...(ownerMetadata.uid && { ownerReferences: [{ ...controls, uid: ownerMetadata.uid }] }),
  };

  for (const subject of mapsIn(object.subjects)) {
    if (subject.kind !== "ServiceAccount" || subject.namespace) continue;
    follow(subject, "name", "ServiceAccount", finalName);
    subject.namespace = settings.namespace;
  }
  if (object.kind === "Service") Object.assign(mapAt(object, "spec", "selector") ?? {}, labels);
  if (isWorkload(object)) {
    labelPods(object, labels);
    followReferences(object, finalName);
    setImages(object, how);
    // The protocol is half of a port's key in a server-side apply.
    for (const port of containersOf(object).flatMap(({ ports }) => mapsIn(ports))) port.protocol ??= "TCP";
  }
}

function labelPods(object: KubeObject, labels: Record<string, string>): void {
  Object.assign(ensureMap(object, "spec", "selector", "matchLabels"), labels);
  Object.assign(ensureMap(object, "spec", "template", "metadata", "labels"), labels);
  if (object.kind !== "Deployment") return;
  const pod = podOf(object);
  const terms = ["podAffinity", "podAntiAffinity"].flatMap((field) => {
    const affinity = mapAt(pod, "affinity", field);
    return [
      ...mapsIn(affinity?.requiredDuringSchedulingIgnoredDuringExecution),
      ...mapsIn(affinity?.preferredDuringSchedulingIgnoredDuringExecution).map((term) => term.podAffinityTerm),
    ];
  });
  for (const term of [...terms, ...mapsIn(pod?.topologySpreadConstraints)]) {
    Object.assign(mapAt(term, "labelSelector", "matchLabels") ?? {}, labels);
  }
}

function follow(reference: Unstructured | undefined, field: string, kind: string, finalName: FinalName): void {
  const name = finalName(kind, reference?.[field]);
  if (reference && name) reference[field] = name;
}

function followReferences(object: KubeObject, finalName: FinalName): void {
  const pod = podOf(object);
  follow(pod, "serviceAccountName", "ServiceAccount", finalName);
  const configMaps = [
    ...mapsIn(pod?.volumes)
      .flatMap((volume) => [volume, ...mapsIn(mapAt(volume, "projected")?.sources)])
      .map((source) => mapAt(source, "configMap")),
    ...containersOf(object).flatMap(({ env, envFrom }) => [
      ...mapsIn(env).map((variable) => mapAt(variable, "valueFrom", "configMapKeyRef")),
      ...mapsIn(envFrom).map((source) => mapAt(source, "configMapRef")),
    ]),
  ];
  for (const reference of configMaps) follow(reference, "name", "ConfigMap", finalName);
}

function useOwnAgent(pod: Unstructured, container: Unstructured, image: string): void {
  // Zea's image is not root by default, and without root a privileged container cannot talk to DRBD.
  const securityContext = { runAsUser: 0, ...(isRecord(container.securityContext) && container.securityContext) };
  // `drbdsetup invalidate` makes a lock file, and the root file system is read-only.
  const name = "zea-drbd-locks";
  const volumeMounts = [...mapsIn(container.volumeMounts), { name, mountPath: "/var/run/drbd/lock" }];
  pod.volumes = [...mapsIn(pod.volumes), { name, emptyDir: {} }];
  Object.assign(container, { image, command: ["zea", "failover"], securityContext, volumeMounts });
}

function setImages(object: KubeObject, { images, imageSource, settings }: Finishing): void {
  for (const container of containersOf(object)) {
    // A placeholder has no registry, so the first colon or `@` ends it.
    const [, placeholder] = /^([^/:@]+)(?:$|[:@][^/]*$)/.exec(String(container.image)) ?? [];
    const image = placeholder && images?.resolve(placeholder);
    // Decided after the patches, since one that names another image or command is meant for Piraeus's agent.
    const isAgent = container.image === COMPONENT.haController && !container.command;
    if (isAgent && settings.image && !images?.isChosen(COMPONENT.haController)) {
      useOwnAgent(podOf(object) ?? {}, container, settings.image);
    } else if (image) container.image = image;
    if (imageSource?.pullPolicy) container.imagePullPolicy ??= imageSource.pullPolicy;
  }
  // On the pod rather than its account, so that adding a secret replaces pods that are stuck without it.
  const pod = podOf(object);
  const chosen = pullSecretNames(imageSource);
  if (!pod || chosen.length === 0) return;
  // A pod that lists secrets inherits none from its account.
  const names = [...mapsIn(pod.imagePullSecrets).map(({ name }) => name), ...chosen, settings.pullSecret];
  pod.imagePullSecrets = [...new Set(names)].filter(Boolean).map((name) => ({ name }));
}
