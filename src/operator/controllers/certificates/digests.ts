import type { Informer } from "../../../kube/informer.ts";
import { type KubeObject, type Named, refOf } from "../../../kube/model/object.ts";
import type { Stored } from "../../../kube/resources.ts";
import { digestOf } from "../../../render/names.ts";
import { annotationOf, STAMP, sourcesOf, type Workload, withAnnotation } from "../../../render/stamps.ts";
import { CLIENT_VOLUME } from "../../../render/tls.ts";
import { certificatesIn, readValidity } from "../../../runtime/pem.ts";
import type { Context } from "../../manager/context.ts";

/** What is kept of a Secret or ConfigMap: no key and no other value. `digest` is absent if it holds no certificate. */
export type CertificateSource = {
  digest?: string | undefined;
  expires?: Date | undefined;
  data?: Record<string, string>;
};

export function keepCertificates({
  apiVersion,
  kind,
  metadata,
  data = {},
}: Stored<CertificateSource>): Stored<CertificateSource> {
  const { name, namespace, uid, resourceVersion } = metadata;
  const found = (key: string): string[] =>
    certificatesIn(kind === "Secret" ? Buffer.from(data[key] ?? "", "base64").toString() : (data[key] ?? ""));
  // Only the certificates count, so writing the same ones again, with other line ends or labels, restarts nothing.
  const all = Object.keys(data).sort().flatMap(found).join("").replace(/\s/g, "");
  const [own] = found("tls.crt");
  return {
    apiVersion,
    kind,
    metadata: { name, namespace, uid, resourceVersion },
    digest: all ? digestOf(all) : undefined,
    expires: own ? expiryOf(own) : undefined,
  };
}

function expiryOf(pem: string): Date | undefined {
  try {
    return readValidity(pem).notAfter;
  } catch {
    return undefined;
  }
}

/** Of the certificates that a workload's programs load at their start. `complete` is false while a source is missing. */
export function certificatesDigest(
  { caches }: Context,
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
export function withCertificates(context: Context, object: KubeObject, rendered: KubeObject[]): KubeObject {
  const workload = object as Workload;
  if (!workload.spec?.template?.spec) return object;
  const { digest, complete } = certificatesDigest(context, workload, rendered);
  // One that was deleted to be issued anew is no reason to restart into a pod that could not start.
  const present = annotationOf(context.applier.cached(refOf(object)) as Workload | undefined, STAMP.certificates);
  return withAnnotation(workload, STAMP.certificates, complete ? digest : present);
}

/** Keeps the expiry metric current, and calls `onReader` for each workload whose certificates have changed. */
export function followCertificates({ caches, metrics }: Context, onReader: (workload: Stored<Workload>) => void): void {
  const expose = ({ metadata, expires }: Stored<CertificateSource>): void => {
    if (expires) metrics.certificateExpiry.set({ secret: metadata.name }, expires.getTime() / 1000);
  };
  const sources = new WeakMap<object, string[]>();
  const reads = (workload: Stored<Workload>, source: string): boolean => {
    const spec = workload.spec?.template?.spec;
    if (!sources.has(workload))
      sources.set(workload, spec ? sourcesOf(spec).map(({ kind, name }) => `${kind}/${name}`) : []);
    return sources.get(workload)?.includes(source) ?? false;
  };
  const follow = (cache: Informer<CertificateSource>): void =>
    cache.onChange((current, previous) => {
      const name = (current ?? previous)?.metadata.name ?? "";
      if (previous?.expires) metrics.certificateExpiry.remove({ secret: name });
      if (current) expose(current);
      if (previous && current?.digest === previous.digest) return;
      const workloads = [...caches.deployments.list(), ...caches.daemonSets.list()] as Stored<Workload>[];
      for (const workload of workloads) if (reads(workload, `${cache.resource.kind}/${name}`)) onReader(workload);
    });

  metrics.certificateExpiry.reset();
  caches.secrets.list().forEach(expose);
  follow(caches.secrets);
  follow(caches.foreignConfigMaps);
}
