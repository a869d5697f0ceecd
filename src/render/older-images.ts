/** Fits finished objects to images older than Zea's own. It runs after the patches, so that they see the usual objects. */
import type { ClusterSpec } from "../api/cluster.ts";
import { NFS_SINCE } from "../api/rules/since.ts";
import { getField } from "../kube/model/fields.ts";
import type { KubeObject } from "../kube/model/object.ts";
import { imageRelease, isOlder } from "../kube/model/release.ts";
import { HELD_ANNOTATION, type HeldImages, type Inheritance } from "./held-images.ts";
import { COMPONENT } from "./names.ts";
import { CLIENT_CERTIFICATE } from "./tls.ts";
import { containersOf, isWorkload, mapAt, mapsIn, podOf, type Unstructured } from "./unstructured.ts";

/** Flags that an older release exits on, or cannot serve. */
const NEWER_FLAGS: [container: string, argument: string, since: string][] = [
  ["linstor-csi", "--node-cache-timeout=$(", "1.6.0"],
  ["linstor-csi", "--enable-rwx=$(", NFS_SINCE],
  ["linstor-csi", "--nfs-reactor-config-map-name=$(", NFS_SINCE],
  ["linstor-csi", "--enable-consistency-groups=$(", "1.12.0"],
  ["csi-attacher", "--kube-api-qps=$(", "3.2.0"],
  ["csi-attacher", "--kube-api-burst=$(", "3.2.0"],
  ["csi-snapshotter", "--feature-gates=CSIVolumeGroupSnapshot=$(", "8.2.0"],
  [COMPONENT.affinityController, "--metrics-address=$(", "1.2.0"],
];

const CLIENT_FILES = new Map([
  ["LS_USER_CERTIFICATE_FILE", "tls.crt"],
  ["LS_USER_KEY_FILE", "tls.key"],
]);

/** The first releases whose programs all read `CLIENT_FILES`, by container. */
const FILES_SINCE = new Map([
  ["linstor-csi", "1.11.1"],
  ["linstor-wait-api-online", "1.11.2"],
  ["linstor-wait-node-online", "1.11.2"],
  [COMPONENT.affinityController, "1.4.1"],
]);

export function flagName(argument: string): string {
  return argument.replace(/^-+|=.*$/gs, "");
}

/** Components that came with Piraeus 2.10 start with the upgrade, unless the spec mentions them. */
export function withoutNewComponents(spec: ClusterSpec, held: HeldImages | undefined): ClusterSpec {
  const fields = (["affinityController", "nfsServer"] as const).filter(
    (field) => held && !spec[field] && !held.components.includes(COMPONENT[field]),
  );
  return { ...spec, ...Object.fromEntries(fields.map((field) => [field, { enabled: false }])) };
}

/** Changes `objects`. */
export function fitToOlderImages(objects: KubeObject[], inheritance: Inheritance | undefined): void {
  const held = inheritance?.held;
  for (const workload of objects.filter(isWorkload)) {
    for (const container of containersOf(workload)) fitFlags(container, held);
    if (held || containersOf(workload).some(readsNoKeyFiles)) passKeysInVariables(workload);
    if (held) workload.metadata.annotations = { ...workload.metadata.annotations, [HELD_ANNOTATION]: "true" };
  }
}

function fitFlags(container: Unstructured, held: HeldImages | undefined): void {
  if (!Array.isArray(container.args)) return;
  const release = imageRelease(String(container.image));
  const ranWith = (argument: string): boolean | undefined =>
    getField(held?.flags, String(container.name))?.includes(flagName(argument));
  const unknown = NEWER_FLAGS.filter(
    ([name, argument, since]) =>
      name === container.name && (release ? isOlder(release, since) : ranWith(argument) === false),
  );
  const args = container.args.map(String).filter((arg) => !unknown.some(([, start]) => arg.startsWith(start)));
  // Before version 5 the provisioner ignores topology unless it is told otherwise, and volumes land anywhere.
  const gate = "--feature-gates=Topology=true";
  const needsGate = container.name === "csi-provisioner" && (release ? isOlder(release, "5.0.0") : ranWith(gate));
  container.args = needsGate && !args.some((arg) => flagName(arg) === flagName(gate)) ? [...args, gate] : args;
}

function readsNoKeyFiles({ name, image }: Unstructured): boolean {
  const [release, since] = [imageRelease(String(image)), FILES_SINCE.get(String(name))];
  return release !== undefined && since !== undefined && isOlder(release, since);
}

/** Every release reads its client certificate from variables, and only recent ones from files. */
function passKeysInVariables(workload: KubeObject): void {
  const volume = mapsIn(podOf(workload)?.volumes).find(({ name }) => name === CLIENT_CERTIFICATE);
  const name = mapAt(volume, "secret")?.secretName;
  if (!name) return;
  for (const container of containersOf(workload).filter(({ env }) => env)) {
    const variables = mapsIn(container.env);
    container.env = variables.flatMap((variable) => {
      const key = CLIENT_FILES.get(String(variable.name));
      if (!key) return variable;
      const older = String(variable.name).replace(/_FILE$/, "");
      // A patch may have set it already.
      return variables.some((one) => one.name === older)
        ? []
        : { name: older, valueFrom: { secretKeyRef: { name, key } } };
    });
  }
}
