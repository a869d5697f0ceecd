/** The settings that all v1 kinds have for their pods, as a sparse pod template. */
import { quote } from "../../api/problem.ts";
import type { KubeObject } from "../../kube/model/object.ts";
import type { Container, PodSpec, Toleration, Volume, VolumeMount } from "../../kube/model/types.generated.ts";
import { mergeTolerations } from "../../render/pod.ts";
import { podOf } from "../../render/unstructured.ts";
import { type Draft, NO_ACTION, type Part } from "./draft.ts";
import { compact, type Fields, type Written } from "./fields.ts";

/** v1's own volumes, which sidecars could mount, with the names that they have in Zea's pods. */
const RENAMED = new Map([
  ["linstor-conf", ["etc-linstor", "satellite-config"]],
  ["device-dir", ["dev"]],
  ["modules-dir", ["lib-modules"]],
  ["linstor-client", ["client-tls"]],
  ["linstor-https-pem", ["api-tls"]],
  ["linstor-ssl-pem", ["internal-tls"]],
]);

/** Keys by which Helm, kubectl and GitOps tools know their objects, and which Zea's selectors use. */
const BOOKKEEPING = /^name$|^app$|^([\w.-]+\.)?((app|kubectl)\.kubernetes\.io|helm\.sh|argoproj\.io|fluxcd\.io)\//;

/** Zea's pod among a component's rendered objects, to which the template will be applied. */
export function stockPod(objects: KubeObject[]): PodSpec {
  return objects.map(podOf).find(Boolean) as PodSpec;
}

/** v1 copied an object's labels and annotations to its pods. */
export function podMetadata({ metadata }: Part): Written | undefined {
  const carried = (key: string): Written | undefined => {
    const pairs = metadata.pairs(key);
    const left = pairs.flatMap(([name]) => (BOOKKEEPING.test(name) ? quote(name) : []));
    if (left.length > 0) metadata.say("note", key, `${left.join(", ")}: the old release's own, left out`, NO_ACTION);
    return compact(Object.fromEntries(pairs.filter(([name]) => !BOOKKEEPING.test(name))));
  };
  return compact({ labels: carried("labels"), annotations: carried("annotations") });
}

/** A template replaces the whole list, so Zea's own, such as those for fail-over, are repeated. */
export function tolerationsOver(stock: PodSpec, spec: Fields, key: string): Toleration[] {
  const own = spec.shapes<Toleration>(key, "Toleration");
  return own.length > 0 ? mergeTolerations(stock.tolerations, own) : [];
}

export type Extras = {
  volumes: Volume[];
  sidecars: Container[];
  mounts(key: string, all: VolumeMount[]): VolumeMount[];
};

/** The user's sidecars and volumes. One named like Zea's own would be merged into it, and is renamed. */
export function extrasOf(draft: Draft, spec: Fields, stock: PodSpec, sidecarKey: string, volumeKey: string): Extras {
  const apart = (key: string, taken: { name: string }[] | undefined, name: string): string => {
    if (!taken?.some((one) => one.name === name)) return name;
    spec.say("note", key, `${quote(name)} is renamed ${quote(`v1-${name}`)}, since Zea uses that name`, NO_ACTION);
    return `v1-${name}`;
  };
  const names = new Map<string, string>();
  const volumes = spec.shapes<Volume>(volumeKey, "Volume").map((volume) => {
    names.set(volume.name, apart(volumeKey, stock.volumes, volume.name));
    return { ...volume, name: names.get(volume.name) ?? volume.name };
  });
  const mounts = (key: string, all: VolumeMount[]): VolumeMount[] =>
    all.flatMap((mount) => {
      const stockNames = [mount.name, ...(RENAMED.get(mount.name) ?? [])];
      const name = names.get(mount.name) ?? stock.volumes?.find((one) => stockNames.includes(one.name))?.name;
      if (name) return { ...mount, name };
      const message = `the mount at ${quote(mount.mountPath ?? "")} is left out, since Zea has no volume ${quote(mount.name ?? "")}`;
      spec.say("warning", key, message, `add the volume to ${volumeKey}, and convert again`);
      return [];
    });
  const sidecars = spec.shapes<Container>(sidecarKey, "Container").map((sidecar) => ({
    ...sidecar,
    name: apart(sidecarKey, [...stock.containers, ...(stock.initContainers ?? [])], sidecar.name),
    ...(sidecar.volumeMounts && { volumeMounts: mounts(sidecarKey, sidecar.volumeMounts) }),
  }));
  if (sidecars.length > 0) {
    const message = `these now run as ServiceAccount ${draft.settings.namespace}/${stock.serviceAccountName}`;
    spec.say("warning", sidecarKey, message, "if they call the Kubernetes API, bind their rights to it");
  }
  return { volumes, sidecars, mounts };
}

type Template = {
  metadata: Written | undefined;
  /** Changes to Zea's containers, the main one first. */
  containers: (Written & { name: string })[];
  extras: Extras;
  pod: Written;
};

export function podTemplate(draft: Draft, { metadata, containers, extras, pod }: Template): Written | undefined {
  const [main, ...others] = containers.map((container) => compact<Written>(container) ?? {});
  const changes = (container: Written | undefined): boolean => Object.keys(container ?? {}).length > 1;
  const rest = [...others.filter(changes), ...extras.sidecars];
  const spec = compact({
    ...pod,
    // A sidecar in v1 had a token, which some of Zea's pods go without.
    automountServiceAccountToken: extras.sidecars.length > 0 || undefined,
    // What a template names moves to the front, so the main container is named to keep its place.
    containers: changes(main) || rest.length > 0 ? [main, ...rest] : [],
    volumes: [...extras.volumes, ...((pod.volumes as Written[] | undefined) ?? [])],
  });
  noteNeeds(draft.needs, spec);
  return compact({ metadata, spec });
}

const REFERENCES = new Map([
  ...["secret", "secretRef", "secretKeyRef"].map((key) => [key, "Secret"] as const),
  ...["configMap", "configMapRef", "configMapKeyRef"].map((key) => [key, "ConfigMap"] as const),
  ["persistentVolumeClaim", "PersistentVolumeClaim"] as const,
]);

function noteNeeds(needs: Set<string>, value: unknown): void {
  if (typeof value !== "object" || value === null) return;
  for (const [key, inner] of Object.entries(value)) {
    const name = inner?.secretName ?? inner?.claimName ?? inner?.name;
    if (REFERENCES.has(key) && name && !inner.optional) needs.add(`${REFERENCES.get(key)}/${name}`);
    else noteNeeds(needs, inner);
  }
}
