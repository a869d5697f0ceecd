/** Pod template annotations that depend on what is running, and so are added after rendering. */
import { getField } from "../kube/model/fields.ts";
import { compareText, type KubeObject } from "../kube/model/object.ts";
import { sortedJson } from "../kube/model/three-way.ts";
import type { PodSpec, PodTemplateSpec } from "../kube/model/types.generated.ts";
import { COMPONENT, digestOf } from "./names.ts";

export const TEMPLATE_ANNOTATION = {
  /** Changes with any certificate that the pod reads, since its programs read them only when they start. */
  certificates: "zea.piraeus.io/certificates",
  /** A digest of a satellite's template without its LINSTOR image. If two are equal, only that image has changed. */
  rest: "zea.piraeus.io/template-digest",
};

export type Workload = KubeObject & { spec?: { template?: PodTemplateSpec } };

function withTemplate(workload: Workload, template: PodTemplateSpec): Workload {
  return { ...workload, spec: { ...workload.spec, template } };
}

export function annotationOf(workload: Workload | undefined, key: string): string | undefined {
  return getField(workload?.spec?.template?.metadata?.annotations, key);
}

export function withAnnotation(workload: Workload, key: string, value: string | undefined): Workload {
  const template = workload.spec?.template;
  if (!template || value === undefined) return workload;
  const annotations = { ...template.metadata?.annotations, [key]: value };
  return withTemplate(workload, { ...template, metadata: { ...template.metadata, annotations } });
}

/** Gives `image` to every container that has the satellite's. */
export function withSatelliteImage(workload: Workload, image: string): Workload {
  const template = workload.spec?.template;
  const spec = template?.spec;
  const old = spec?.containers.find(({ name }) => name === COMPONENT.satellite)?.image;
  if (!spec || old === undefined) return workload;
  const replace = (list: PodSpec["containers"]): PodSpec["containers"] =>
    list.map((one) => (one.image === old ? { ...one, image } : one));
  const initContainers = spec.initContainers && replace(spec.initContainers);
  return withTemplate(workload, {
    ...template,
    spec: { ...spec, containers: replace(spec.containers), initContainers },
  });
}

export function withTemplateDigest(workload: Workload): Workload {
  // The same template can be arrived at with its keys in another order, and that must not restart a pod.
  const template = withSatelliteImage(workload, "").spec?.template ?? {};
  return withAnnotation(workload, TEMPLATE_ANNOTATION.rest, digestOf(sortedJson(template)));
}

export type Source = { kind: "Secret" | "ConfigMap"; name: string; optional: boolean };

/** The Secrets and ConfigMaps that a pod reads, in an order that does not depend on the pod's own lists. */
export function sourcesOf({ volumes = [], containers, initContainers = [] }: PodSpec): Source[] {
  const projected = volumes.flatMap((volume) => volume.projected?.sources ?? []);
  const variables = [...containers, ...initContainers]
    .flatMap(({ env }) => env ?? [])
    .map(({ valueFrom }) => valueFrom);
  const secrets = [
    ...volumes.map(({ secret }) => ({ name: secret?.secretName, optional: secret?.optional })),
    ...projected.map(({ secret }) => secret),
    ...variables.map((from) => from?.secretKeyRef),
  ];
  const configMaps = [
    ...[...volumes, ...projected].map(({ configMap }) => configMap),
    ...variables.map((from) => from?.configMapKeyRef),
  ];
  const named = (kind: Source["kind"], list: ({ name?: string; optional?: boolean } | undefined)[]): Source[] =>
    list
      .flatMap((one) => (one?.name ? [{ kind, name: one.name, optional: one.optional === true }] : []))
      .sort((a, b) => compareText(a.name, b.name));
  return [...named("Secret", secrets), ...named("ConfigMap", configMaps)];
}
