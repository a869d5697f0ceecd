/** Finds which images an installation runs, from its workloads. */
import type { LinstorCluster } from "../api/cluster.ts";
import { imageComponents } from "../api/image-source.ts";
import { isError } from "../api/problem.ts";
import type { LinstorSatellite } from "../api/satellite.ts";
import { validate } from "../api/validate.ts";
import { compareText, type KubeObject, type Named } from "../kube/model/object.ts";
import type { Container, Node, PolicyRule } from "../kube/model/types.generated.ts";
import { renderCluster } from "../render/cluster.ts";
import { HEALTH_MONITOR, type HeldImages } from "../render/held-images.ts";
import type { Images } from "../render/images.ts";
import { COMPONENT, LABEL } from "../render/names.ts";
import { flagName } from "../render/older-images.ts";
import { MODULE_LOADER } from "../render/platform.ts";
import type { Workload } from "../render/pod-template.ts";
import { renderSatellite } from "../render/satellite.ts";
import { containersOf } from "./versions.ts";

export type Installation = {
  cluster: LinstorCluster | undefined;
  satellites: readonly LinstorSatellite[];
  nodes: readonly Node[];
  workloads: readonly Workload[];
  /** Of the CSI controller's ClusterRole. */
  csiRules: readonly PolicyRule[];
};

/** Containers that are not named after their image. */
const PLACEHOLDERS = new Map([
  ["run-migration", COMPONENT.controller],
  ["setup-lvm-configuration", COMPONENT.satellite],
  ["linstor-wait-api-online", "linstor-csi"],
  ["linstor-wait-node-online", "linstor-csi"],
  [HEALTH_MONITOR.name, HEALTH_MONITOR.image],
  ...imageComponents.map((name): [string, string] => [name, name]),
]);

/** Leaves each placeholder standing, so that what else is rendered comes from a patch. */
const NO_IMAGES: Images = {
  problems: [],
  related: new Map(),
  forSystem: () => ({ entries: new Map(), precompiled: false }),
};

type RunningContainer = { container: Container; image: string; placeholder: string; patched: boolean; osImage: string };

const containersIn = (workload: Workload): Container[] => containersOf(workload.spec?.template?.spec);
const componentOf = ({ metadata }: Named): string => metadata.labels?.[LABEL.component] ?? metadata.name;

export function runningImages(installation: Installation): HeldImages {
  const { workloads, nodes, csiRules } = installation;
  const patched = patchedContainers(installation);
  const systems = new Map(nodes.map(({ metadata, status }) => [metadata?.name, status?.nodeInfo?.osImage]));
  const running = workloads.flatMap((workload) =>
    containersIn(workload).flatMap((container): RunningContainer[] => {
      const { name, image } = container;
      const placeholder = PLACEHOLDERS.get(name);
      if (!placeholder || !image) return [];
      const osImage = systems.get(workload.metadata.ownerReferences?.[0]?.name) ?? "";
      return [{ container, image, placeholder, osImage, patched: patched.has(`${workload.metadata.name} ${name}`) }];
    }),
  );
  const loaders = running.filter(({ placeholder }) => placeholder === MODULE_LOADER);
  const others = running.filter(({ placeholder }) => placeholder !== MODULE_LOADER);
  const csiController = workloads.filter((one) => componentOf(one) === COMPONENT.csiController).flatMap(containersIn);
  return {
    images: Object.fromEntries(typical(others, "placeholder").map(({ placeholder, image }) => [placeholder, image])),
    loaders: typical(loaders, "osImage").map(({ osImage, image, container: { env, volumeMounts } }) => ({
      osImage,
      image,
      precompiled:
        !volumeMounts?.some(({ name }) => name === "usr-src") &&
        (env ?? []).some(({ name, value }) => name === "LB_HOW" && value === "shipped_modules"),
    })),
    components: [...new Set(workloads.map(componentOf))].sort(),
    flags: Object.fromEntries(csiController.map(({ name, args = [] }) => [name, args.map(flagName)])),
    csiReadsSecrets: csiRules.some(({ resources, resourceNames }) => resources?.includes("secrets") && !resourceNames),
  };
}

/**
 * The most used image for each value of `field`, largest group first. A patched image counts only if there is no other.
 */
function typical(all: RunningContainer[], field: "placeholder" | "osImage"): RunningContainer[] {
  const keyOf = (one: RunningContainer): string => `${one[field]} ${one.patched} ${one.image}`;
  const uses = new Map<string, number>();
  for (const key of all.map(keyOf)) uses.set(key, (uses.get(key) ?? 0) + 1);
  const count = (one: RunningContainer): number => uses.get(keyOf(one)) ?? 0;
  const ranked = all.toSorted(
    (a, b) => Number(a.patched) - Number(b.patched) || count(b) - count(a) || compareText(keyOf(a), keyOf(b)),
  );
  const best = new Map<string, RunningContainer>();
  for (const one of ranked) if (!best.has(one[field])) best.set(one[field], one);
  return [...best.values()];
}

/** A patch goes on supplying its image, which must not spread to the containers that it does not reach. */
function patchedContainers({ cluster, satellites }: Installation): Set<string> {
  const settings = { namespace: "", operatorVersion: "", images: NO_IMAGES };
  const isValid = (object: Named): boolean => !validate(object).some(isError);
  const objects: KubeObject[] = [
    ...(cluster && isValid(cluster) ? renderCluster(cluster, settings).objects : []),
    ...satellites.filter(isValid).flatMap((satellite) => renderSatellite(satellite, {}, settings).objects),
  ];
  return new Set(
    objects.flatMap((object) =>
      containersIn(object as Workload)
        .filter(({ name, image }) => image !== PLACEHOLDERS.get(name))
        .map(({ name }) => `${object.metadata.name} ${name}`),
    ),
  );
}
