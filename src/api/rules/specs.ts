// Which rules hold for which kind. Each spec has already passed its schema.
import { parseDuration } from "../../kube/model/duration.ts";
import { type ClusterSpec, componentFields } from "../cluster.ts";
import type { ConfigurationSpec } from "../configuration.ts";
import { checkVerify } from "../integrity.ts";
import { error, type Problem, quote, warning } from "../problem.ts";
import type { SatelliteSpec } from "../satellite.ts";
import { isCidr } from "./cidr.ts";
import { checkNetworks } from "./networks.ts";
import { checkPatches, checkPodTemplate } from "./patches.ts";
import { checkHostPath, checkPools } from "./pools.ts";
import { checkNodeProperties, checkTemplateSizes } from "./properties.ts";
import { checkController, checkImages, checkObjectName, checkTLS } from "./references.ts";
import { checkNodeChoice, checkTolerations } from "./scheduling.ts";

export function* checkCluster(spec: ClusterSpec): Iterable<Problem> {
  yield* checkNodeChoice(spec);
  yield* checkTolerations(spec.tolerations);
  if (spec.kubeletDirectory) yield* checkHostPath(spec.kubeletDirectory, "/", ["spec", "kubeletDirectory"]);
  yield* checkImages(spec);
  yield* checkController(spec.externalController, ["spec", "externalController"]);
  yield* checkObjectName(spec.linstorPassphraseSecret, ["spec", "linstorPassphraseSecret"]);
  yield* checkTLS(spec.internalTLS, ["spec", "internalTLS"]);
  yield* checkTLS(spec.apiTLS, ["spec", "apiTLS"]);
  for (const field of componentFields)
    yield* checkPodTemplate(spec[field]?.podTemplate, ["spec", field, "podTemplate"]);
  for (const [index, network] of (spec.nfsServer?.allowedCIDRs ?? []).entries()) {
    const path = ["spec", "nfsServer", "allowedCIDRs", index];
    if (!isCidr(network)) yield error(path, `${quote(network)} is no network`, "write one such as 192.0.2.0/24");
  }
  yield* checkVerify(spec.verify);
  yield* checkPatches(spec.patches, "cluster");
  yield* checkWaveTimeout(spec.rollout?.waveTimeout);
  for (const field of ["after", "afterDrain"] as const)
    yield* checkRepairDelay(spec.repair?.[field], ["spec", "repair", field]);
}

function* checkRepairDelay(value: string | undefined, path: Problem["path"]): Iterable<Problem> {
  yield* checkDuration(value, path);
  if ((parseDuration(value ?? "") ?? 1) > 0) return;
  const remedy = "allow minutes, such as 10m, or stop repairs with spec.repair.enabled: false";
  yield error(path, "with no time to come back, a node's replicas would be replaced at every reboot", remedy);
}

function* checkWaveTimeout(value: string | undefined): Iterable<Problem> {
  const path = ["spec", "rollout", "waveTimeout"];
  yield* checkDuration(value, path);
  if ((parseDuration(value ?? "") ?? 1) > 0) return;
  yield warning(path, "with no time to come back, every restart fails the rollout", "allow minutes, such as 10m");
}

export function* checkConfiguration(spec: ConfigurationSpec): Iterable<Problem> {
  yield* checkNodeChoice(spec);
  yield* checkPodTemplate(spec.podTemplate, ["spec", "podTemplate"]);
  yield* checkSatelliteFields(spec);
}

export function* checkSatellite(spec: SatelliteSpec): Iterable<Problem> {
  yield* checkController(spec.clusterRef.externalController, ["spec", "clusterRef", "externalController"]);
  yield* checkImages(spec);
  yield* checkSatelliteFields(spec);
}

function* checkSatelliteFields(spec: ConfigurationSpec): Iterable<Problem> {
  yield* checkPools(spec.storagePools);
  yield* checkNetworks(spec);
  yield* checkNodeProperties(spec.properties, ["spec", "properties"]);
  yield* checkTemplateSizes(spec.properties, ["spec", "properties"]);
  yield* checkTLS(spec.internalTLS, ["spec", "internalTLS"]);
  yield* checkPatches(spec.patches, "satellite");

  for (const [field, value] of Object.entries(spec.evacuationStrategy ?? {})) {
    yield* checkDuration(value, ["spec", "evacuationStrategy", field]);
  }
}

function* checkDuration(value: string | undefined, path: Problem["path"]): Iterable<Problem> {
  if (value === undefined || parseDuration(value) !== undefined) return;
  yield error(path, `${quote(value)} is not a duration`, "write it like 90s, 5m or 1h30m");
}
