import { parse, stringify } from "smol-toml";
import type { ConfigurationSpec } from "../../api/configuration.ts";
import type { KubeObject } from "../../kube/model/object.ts";
import type { EnvVar, VolumeMount } from "../../kube/model/types.generated.ts";
import { satelliteObjects } from "../../render/components/satellite.ts";
import { COMPONENT } from "../../render/names.ts";
import { MODULE_LOADER } from "../../render/platform.ts";
import { hostPath, mount } from "../../render/pod.ts";
import { isLoopback } from "./controller.ts";
import {
  convertPulling,
  type Draft,
  dropAccount,
  dropImage,
  dropSplitImage,
  logLevelOf,
  NO_ACTION,
  type Part,
  type Patch,
  patchOf,
  secretIn,
} from "./draft.ts";
import { compact, type Fields, type Written } from "./fields.ts";
import type { Choice } from "./placement.ts";
import { type Extras, extrasOf, podMetadata, podTemplate, stockPod } from "./pods.ts";
import { convertPools } from "./pools.ts";

const HOST_DRBD = [
  ["etc-drbd-conf", "/etc/drbd.conf", "File"],
  ["etc-drbd-d", "/etc/drbd.d", "Directory"],
] as const;

export function convertSatellites(draft: Draft, part: Part, nodeAffinity: Choice): ConfigurationSpec {
  const { spec } = part;
  convertPulling(draft, part, "drbdRepoCred");
  dropAccount(spec, "serviceAccountName");
  dropImage(spec, "monitoringImage");
  dropSplitImage(
    spec,
    spec.nameOf("satelliteImage", "linstorSatImage", "satelliteimage"),
    spec.nameOf("satelliteVersion", "linstorSatVersion", "satelliteversion"),
  );

  const secretName = secretIn(draft, spec, "sslSecret");
  const internalTLS = secretName ? { secretName } : undefined;
  const objects = satelliteObjects("node", { clusterRef: {}, internalTLS }, false);
  const extras = extrasOf(draft, spec, stockPod(objects), "sidecars", "extraVolumes");
  const env = spec.shapes<EnvVar>("additionalEnv", "EnvVar");
  const loader = convertLoader(spec, env, extras);
  // Zea always mounts the other two that this flag stood for, /var/lib/drbd and /var/lib/linstor.d.
  const drbd = spec.flag("mountDrbdResourceDirectoriesFromHost") ? HOST_DRBD : [];
  const monitoring = spec.text("monitoringBindAddress");
  // The kubelet probes the node's address unless told otherwise.
  const host = monitoring && isLoopback(monitoring) ? monitoring.replace(/[[\]]/g, "") : undefined;

  const template = podTemplate(draft, {
    metadata: podMetadata(part),
    containers: [
      {
        name: COMPONENT.satellite,
        env,
        resources: spec.shape("resources", "ResourceRequirements"),
        volumeMounts: drbd.map(([name, path]) => mount(name, path)),
      },
      { name: "drbd-reactor", livenessProbe: host && { httpGet: { host } } },
    ],
    extras,
    pod: {
      priorityClassName: spec.text("priorityClassName"),
      dnsPolicy: spec.text("dnsPolicy"),
      initContainers: loader && Object.keys(loader.container).length > 1 ? [loader.container] : [],
      volumes: [...drbd.map(([name, path, type]) => hostPath(name, path, type)), ...(loader?.volumes ?? [])],
    },
  });
  return {
    ...compact<ConfigurationSpec>({
      nodeAffinity,
      // DRBD's peers know each other by the nodes' addresses.
      hostNetwork: true,
      moduleLoader: loader ? undefined : false,
      internalTLS,
      storagePools: convertPools(spec),
      podTemplate: template,
      patches: configurationPatches(objects, logLevelOf(spec), monitoring),
    }),
  };
}

function configurationPatches(objects: KubeObject[], level: string | undefined, address: string | undefined): Patch[] {
  const edited = (name: string, change: (file: Written) => Written): Patch => {
    const data = objects.find(({ metadata }) => metadata.name === name)?.data as Record<string, string>;
    const files = Object.entries(data)
      .filter(([key]) => key.endsWith(".toml"))
      .map(([key, text]) => [key, stringify(change(parse(text)))]);
    return patchOf("ConfigMap", name, { data: Object.fromEntries(files) });
  };
  const logging = { linstor_level: level?.toUpperCase() };
  const bound = (entry: Written): Written => ({ ...entry, address: `${address}${entry.address}` });
  return [
    ...(level ? [edited("satellite-config", (file) => ({ ...file, logging }))] : []),
    ...(address
      ? [edited("reactor-config", (file) => ({ prometheus: (file.prometheus as Written[]).map(bound) }))]
      : []),
  ];
}

/** Undefined if the hosts load DRBD themselves. */
function convertLoader(
  spec: Fields,
  env: EnvVar[],
  extras: Extras,
): { container: Written; volumes: Written[] } | undefined {
  const modeKey = spec.nameOf("kernelModuleInjectionMode", "drbdKernelModuleInjectionMode");
  const imageKey = spec.nameOf("kernelModuleInjectionImage", "kernelModImage", "linstorKernelModImage");
  const tagKey = spec.nameOf("kernelModVersion", "linstorKernelModVersion");
  const [resourcesKey, mountsKey, directoryKey] = [
    "kernelModuleInjectionResources",
    "kernelModuleInjectionExtraVolumeMounts",
    "kernelModuleInjectionAdditionalSourceDirectory",
  ];
  // The first releases had a switch in place of a mode, and built the module unless that was turned off.
  const builds = spec.flag("disableDRBDKernelModuleInjection") === false;
  const mode = spec.choice(modeKey, ["None", "Compile", "ShippedModules", "DepsOnly"]) ?? (builds ? "Compile" : "None");
  if (mode === "None") {
    for (const key of [imageKey, tagKey, resourcesKey, mountsKey, directoryKey]) {
      spec.drop(key, "this had no effect, since no module is loaded", NO_ACTION);
    }
    return undefined;
  }

  // Prebuilt modules fit the nodes' kernels, which no default image can promise.
  const keepsImage = mode === "ShippedModules" && spec.text(imageKey);
  if (!keepsImage) dropSplitImage(spec, imageKey, tagKey);
  if (mode === "ShippedModules" && !keepsImage) {
    const remedy = "name an image with modules for the nodes' kernels in the image ConfigMap";
    spec.say("warning", modeKey, "Zea's default loader images hold no prebuilt modules", remedy);
  }
  if (mode !== "Compile") spec.drop(directoryKey, "this had no effect, since nothing is compiled", NO_ACTION);
  const directory = mode === "Compile" ? (spec.text(directoryKey) ?? "/usr/src") : "none";
  const how = { Compile: undefined, ShippedModules: "shipped_modules", DepsOnly: "deps_only" }[mode];
  const sourceless = !directory.startsWith("/");
  if (sourceless && directory !== "none") spec.drop(directoryKey, "v1 took a relative path as `none`", NO_ACTION);
  const own = extras.mounts(mountsKey, spec.shapes<VolumeMount>(mountsKey, "VolumeMount"));
  const replaced = own.some(({ mountPath }) => mountPath === "/usr/src");
  const container = compact<Written>({
    name: MODULE_LOADER,
    image: keepsImage ? [keepsImage, spec.text(tagKey)].filter(Boolean).join(":") : undefined,
    env: how ? [...env.filter(({ name }) => name !== "LB_HOW"), { name: "LB_HOW", value: how }] : env,
    resources: spec.shape(resourcesKey, "ResourceRequirements"),
    volumeMounts: sourceless && !replaced ? [...own, { mountPath: "/usr/src", $patch: "delete" }] : own,
  });
  const source = sourceless ? { name: "usr-src", $patch: "delete" } : hostPath("usr-src", directory);
  return { container: container ?? {}, volumes: directory === "/usr/src" ? [] : [source] };
}
