import { type ClusterSpec, componentFields, type LinstorCluster } from "../api/cluster.ts";
import { type Problem, warning } from "../api/problem.ts";
import { newerInCluster } from "../api/rules/since.ts";
import { type KubeObject, refOf } from "../kube/model/object.ts";
import { releaseOf } from "../kube/model/release.ts";
import { quoted } from "../patch/failure.ts";
import { podTemplatePatch } from "../patch/forms.ts";
import { build, listedPatches, type PlacedPatch } from "./build.ts";
import { knownFaults, refuseIncompatibleDriver, releasesIn } from "./compatibility.ts";
import { affinityController } from "./components/affinity-controller.ts";
import { controller } from "./components/controller.ts";
import { csiController } from "./components/csi-controller.ts";
import { csiNode } from "./components/csi-node.ts";
import { haController } from "./components/ha-controller.ts";
import { fitFirewall } from "./components/nfs-firewall.ts";
import { nfsServer } from "./components/nfs-server.ts";
import { satelliteAccount } from "./components/satellite.ts";
import { gateGroupSnapshots } from "./group-snapshots.ts";
import { nfsServiceHasNoSelector } from "./guards.ts";
import { chooseImages } from "./images.ts";
import { clusterLabels } from "./names.ts";
import { fitToOlderImages, withoutNewComponents } from "./older-images.ts";
import type { Rendered } from "./rendered.ts";
import type { RenderSettings } from "./settings.ts";
import { asClient, CLIENT_CERTIFICATE, certificate, clientSecretName } from "./tls.ts";
import { isWorkload, mapAt } from "./unstructured.ts";

type ComponentField = (typeof componentFields)[number];

const COMPONENTS: Record<ComponentField, (spec: ClusterSpec, settings: RenderSettings) => KubeObject[]> = {
  controller,
  csiController,
  csiNode,
  highAvailabilityController: haController,
  affinityController,
  nfsServer,
};

/** The cluster-level objects as patches see them, and the patches that are applied to them, in order. */
export function clusterBase(
  cluster: LinstorCluster,
  settings: RenderSettings,
): { base: KubeObject[]; patches: PlacedPatch[] } {
  const spec = withoutNewComponents(cluster.spec ?? {}, settings.images.inheritance?.held);
  const objects = satelliteAccount();
  const templates: PlacedPatch[] = [];
  for (const field of componentFields) {
    if (spec[field]?.enabled === false || (field === "controller" && spec.externalController)) continue;
    const own = COMPONENTS[field](spec, settings);
    objects.push(...own);
    const [template, workload] = [spec[field]?.podTemplate, own.find(isWorkload)];
    if (template && workload) {
      templates.push({ patch: podTemplatePatch(template, refOf(workload)), path: ["spec", field, "podTemplate"] });
    }
  }
  // The operator needs this one itself, so it is there even if the controller runs elsewhere.
  const { apiTLS } = spec;
  if (apiTLS) {
    const subject = asClient("linstor-client");
    objects.push(...certificate(CLIENT_CERTIFICATE, clientSecretName(apiTLS), apiTLS.certManager, subject));
  }
  const imagePullSecrets = [{ name: settings.pullSecret }];
  return {
    base: objects.map((each) =>
      settings.pullSecret && each.kind === "ServiceAccount" ? { ...each, imagePullSecrets } : each,
    ),
    patches: [...templates, ...listedPatches(spec.patches)],
  };
}

/** Every object of the cluster but its LinstorSatellites. */
export function renderCluster(cluster: LinstorCluster, settings: RenderSettings): Rendered {
  const spec = cluster.spec ?? {};
  const rendered = build({
    ...clusterBase(cluster, settings),
    guards: [nfsServiceHasNoSelector],
    settings,
    owner: cluster,
    labels: clusterLabels(cluster.metadata.name),
    images: chooseImages(settings.images, spec),
    imageSource: spec.imageSource,
  });
  fitToOlderImages(rendered.objects, settings.images.inheritance);
  gateGroupSnapshots(rendered.objects, settings.groupSnapshotApis ?? []);
  const releases = releasesIn(rendered.objects);
  if (spec.externalController) releases.linstor = releaseOf(settings.externalVersion);
  refuseIncompatibleDriver(rendered, cluster, releases.linstor);
  const remarks = [
    ...fitFirewall(rendered.objects),
    ...contestedSecrets(rendered.objects),
    ...newerInCluster(spec, releases),
    ...knownFaults(releases),
  ];
  rendered.problems.push(
    ...settings.images.problems.filter(({ severity }) => severity === "warning"),
    ...remarks.map((problem) => ({ ...problem, source: refOf(cluster) })),
  );
  return rendered;
}

/** Sharing a Secret between clients is fine when the user supplies it, but not when cert-manager writes it. */
function contestedSecrets(objects: KubeObject[]): Problem[] {
  const writers = new Map<unknown, string>();
  return objects.flatMap((object) => {
    if (object.kind !== "Certificate") return [];
    const secret = mapAt(object, "spec")?.secretName;
    const other = writers.get(secret);
    writers.set(secret, other ?? object.metadata.name);
    if (!other) return [];
    const message = `Certificates ${other} and ${object.metadata.name} both write Secret ${quoted(String(secret))}`;
    return [
      warning(["spec", "apiTLS"], message, "With certManager, give each its own Secret, or leave the names out."),
    ];
  });
}
