import { type KubeObject, type Named, refOf } from "../../../kube/model/object.ts";
import { digestOf } from "../../../render/names.ts";
import {
  annotationOf,
  sourcesOf,
  TEMPLATE_ANNOTATION,
  type Workload,
  withAnnotation,
} from "../../../render/pod-template.ts";
import { CLIENT_VOLUME } from "../../../render/tls.ts";
import type { State } from "../../manager/context.ts";

/** Of the certificates that a workload's programs load at their start. `complete` is false while a source is missing. */
export function certificatesDigest(
  { caches }: State,
  workload: Workload,
  rendered: readonly Named[],
): { digest: string | undefined; complete: boolean } {
  const spec = workload.spec?.template?.spec ?? { containers: [] };
  const sources = sourcesOf({ ...spec, volumes: spec.volumes?.filter(({ name }) => name !== CLIENT_VOLUME) })
    .filter((source) => !rendered.some(({ kind, metadata }) => kind === source.kind && metadata.name === source.name))
    .map(({ kind, name, optional }) => ({
      optional,
      found: (kind === "Secret" ? caches.secrets : caches.foreignConfigMaps).get(name),
    }));
  const digests = [...new Set(sources.flatMap(({ found }) => found?.digest ?? []))];
  return {
    digest: digests.length > 0 ? digestOf(digests.join()) : undefined,
    complete: sources.every(({ optional, found }) => found || optional),
  };
}

/** Marks a workload's template with its certificates, so that a renewal is a change like any other. */
export function withCertificates(state: State, object: KubeObject, rendered: KubeObject[]): KubeObject {
  const workload = object as Workload;
  if (!workload.spec?.template?.spec) return object;
  const { digest, complete } = certificatesDigest(state, workload, rendered);
  // One that was deleted to be issued anew is no reason to restart into a pod that could not start.
  const present = annotationOf(
    state.applier.cached(refOf(object)) as Workload | undefined,
    TEMPLATE_ANNOTATION.certificates,
  );
  return withAnnotation(workload, TEMPLATE_ANNOTATION.certificates, complete ? digest : present);
}
