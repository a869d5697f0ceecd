/**
 * Fits the satellite's pod to its host. This runs after the users' patches, so that they find every container and
 * volume by the name and at the index that it has under Piraeus. A patch overrides a setting that is only inferred from the node.
 */
import { isDeepStrictEqual } from "node:util";
import type { SatelliteSpec } from "../api/satellite.ts";
import type { KubeObject } from "../kube/model/object.ts";
import { containersOf, mapAt, mapsIn, podOf, type Unstructured } from "./unstructured.ts";

export const MODULE_LOADER = "drbd-module-loader";

const TALOS = /^Talos\b/;
const NO_SYSTEMD = /^(Talos|Alpine Linux|Devuan|Void Linux|Artix Linux|k3OS)\b/;

/** Changes `daemonSet`, which is a patched copy of `base`. */
export function fitToPlatform(daemonSet: KubeObject, base: KubeObject, spec: SatelliteSpec, osImage = ""): void {
  const talos = TALOS.test(osImage);
  const volume = (object: KubeObject, name: string): Unstructured | undefined =>
    mapsIn(podOf(object)?.volumes).find((each) => each.name === name);
  const unpatched = (name: string): Unstructured | undefined => {
    const [now, then] = [daemonSet, base].map((object) => mapAt(volume(object, name), "hostPath"));
    return isDeepStrictEqual(now, then) ? now : undefined;
  };
  /** Such a container cannot start on a host without that path. If a patch has removed the mount, it is meant to run. */
  const needs = (container: string, name: string): boolean =>
    mountedBy(containersOf(daemonSet).filter((each) => each.name === container)).has(name) && Boolean(unpatched(name));

  if (!(spec.moduleLoader ?? !(talos && needs(MODULE_LOADER, "usr-src")))) dropInitContainer(daemonSet, MODULE_LOADER);

  const guard = "drbd-shutdown-guard";
  if (!(spec.systemd ?? !(NO_SYSTEMD.test(osImage) && needs(guard, "systemd-bus-socket")))) {
    dropInitContainer(daemonSet, guard);
    // Talos has udev without systemd. Others may have neither.
    if (!talos) Object.assign(unpatched("run-udev") ?? {}, { type: "DirectoryOrCreate" });
  }

  if (spec.readOnlyEtcLvm ?? talos) {
    // Piraeus's guide for Talos patches in the same paths, so a user who drops that patch loses no LVM backup.
    for (const kept of ["archive", "backup"]) {
      Object.assign(unpatched(`etc-lvm-${kept}`) ?? {}, { path: `/var/etc/lvm/${kept}` });
    }
  }
}

function mountedBy(containers: Unstructured[]): Set<unknown> {
  return new Set(containers.flatMap(({ volumeMounts }) => mapsIn(volumeMounts).map(({ name }) => name)));
}

/** Its volumes go with it, unless another container mounts them. */
function dropInitContainer(daemonSet: KubeObject, name: string): void {
  const pod = podOf(daemonSet);
  const dropped = mapsIn(pod?.initContainers).filter((each) => each.name === name);
  if (!pod || dropped.length === 0) return;
  pod.initContainers = mapsIn(pod.initContainers).filter((each) => !dropped.includes(each));
  const [own, others] = [mountedBy(dropped), mountedBy(containersOf(daemonSet))];
  pod.volumes = mapsIn(pod.volumes).filter((volume) => !own.has(volume.name) || others.has(volume.name));
}
