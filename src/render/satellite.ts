import { newerInSatellite } from "../api/rules/since.ts";
import type { LinstorSatellite } from "../api/satellite.ts";
import { refOf } from "../kube/model/object.ts";
import type { Node } from "../kube/model/types.generated.ts";
import { upgradeLegacyPatch } from "../patch/forms.ts";
import { build, listedPatches } from "./build.ts";
import { imageIn, refuseUnsafeModule, releaseIn, withSafeModule } from "./compatibility.ts";
import { satelliteObjects } from "./components/satellite.ts";
import type { FileMount } from "./file-mounts.ts";
import { restartsOnDelete, staysOnNode } from "./guards.ts";
import { chooseImages } from "./images.ts";
import { COMPONENT, clusterLabels, digestOf, LABEL, perNodeName } from "./names.ts";
import { attachNetworks } from "./networks.ts";
import { fitToOlderImages } from "./older-images.ts";
import { fitToPlatform, MODULE_LOADER } from "./platform.ts";
import type { Rendered } from "./rendered.ts";
import type { RenderSettings } from "./settings.ts";

/** The objects of one satellite. Of `node`, only the operating system is read. `kept` stay mounted as they are. */
export function renderSatellite(
  satellite: LinstorSatellite,
  node: Node,
  settings: RenderSettings,
  kept: readonly FileMount[] = [],
): Rendered {
  const { name, uid } = satellite.metadata;
  const spec = satellite.spec ?? { clusterRef: {} };
  const images = chooseImages(settings.images, spec, {
    osImage: node.status?.nodeInfo?.osImage,
    externalVersion: spec.clusterRef?.externalController ? settings.externalVersion : undefined,
  });
  const rendered = build({
    base: satelliteObjects(name, spec, images.precompiled, kept),
    patches: listedPatches(spec.patches?.map(upgradeLegacyPatch)),
    guards: [restartsOnDelete, staysOnNode(name)],
    adapt: (object, base) => {
      if (base.kind !== "DaemonSet") return [];
      fitToPlatform(object, base, spec, node.status?.nodeInfo?.osImage);
      return attachNetworks(object, spec.networkInterfaces ?? [], settings.namespace);
    },
    settings,
    owner: satellite,
    // Without a cluster there is no UID yet, but the nodes' selectors should still differ.
    labels: { ...clusterLabels(spec.clusterRef?.name ?? ""), [LABEL.satellite]: uid ?? `no-uid-${digestOf(name)}` },
    rename: (base) => perNodeName(base, name, spec.resourceNameSuffixSeparator || "."),
    images,
    imageSource: spec.imageSource,
  });
  fitToOlderImages(rendered.objects, settings.images.inheritance);
  const linstor = rendered.objects.map((object) => releaseIn(object, COMPONENT.satellite)).find(Boolean);
  const newer = newerInSatellite(spec, { linstor });
  const stockLoader = images.isChosen(MODULE_LOADER) ? undefined : images.resolve(MODULE_LOADER);
  rendered.objects = rendered.objects.map((one) =>
    imageIn(one, MODULE_LOADER) === stockLoader ? withSafeModule(one) : one,
  );
  refuseUnsafeModule(rendered, satellite, settings.images.inheritance?.held);
  rendered.problems.push(...newer.map((problem) => ({ ...problem, source: refOf(satellite) })));
  return rendered;
}
