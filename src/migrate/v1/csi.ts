import { posix } from "node:path";
import type { Affinity, PodSpec } from "../../kube/model/types.generated.ts";
import { csiController } from "../../render/components/csi-controller.ts";
import { csiNode } from "../../render/components/csi-node.ts";
import { COMPONENT } from "../../render/names.ts";
import {
  addPatch,
  convertPulling,
  type Draft,
  dropAccount,
  dropImage,
  logLevelOf,
  NO_ACTION,
  type Part,
  patchOf,
} from "./draft.ts";
import { compact, type Written } from "./fields.ts";
import { intersection } from "./placement.ts";
import { extrasOf, podMetadata, podTemplate, stockPod, tolerationsOver } from "./pods.ts";

const WORKERS = ["Attacher", "Provisioner", "Snapshotter", "Resizer"];

export function convertCsi(draft: Draft, part: Part): void {
  const { spec } = part;
  const { cluster } = draft;
  convertPulling(draft, part, "imagePullSecret");
  dropImage(spec, "linstorPluginImage");
  for (const name of [...WORKERS, "LivenessProbe", "NodeDriverRegistrar"]) dropImage(spec, `csi${name}Image`);
  for (const name of ["Controller", "Node"]) dropAccount(spec, `csi${name}ServiceAccountName`);
  spec.drop("enabled", "the charts up to v1.0 wrote this, and it had no effect", NO_ACTION);
  if (spec.flag("enableTopology")) spec.drop("enableTopology", "topology is always on", NO_ACTION);
  else {
    const message = "topology is always on, so new volumes get a node affinity";
    spec.say("warning", "enableTopology", message, "check allowRemoteVolumeAccess in the StorageClasses");
  }
  const kubelet = spec.text("kubeletPath");
  if (kubelet) cluster.kubeletDirectory = posix.normalize(kubelet).replace(/(.)\/$/, "$1");

  const metadata = podMetadata(part);
  const resources = spec.shape("resources", "ResourceRequirements");
  const priorityClassName = spec.text("priorityClassName");
  const threads = new Map(WORKERS.map((name) => [`csi-${name.toLowerCase()}`, spec.count(`csi${name}WorkerThreads`)]));
  const template = (stock: PodSpec, side: "controller" | "node", affinity: unknown): Written | undefined => {
    const [sidecarKey, volumeKey] =
      side === "node" ? ["nodeSidecars", "nodeExtraVolumes"] : ["sidecars", "extraVolumes"];
    return podTemplate(draft, {
      metadata,
      containers: stock.containers.map(({ name }) => ({
        name,
        resources,
        env: threads.get(name) ? [{ name: "WORKER_THREADS", value: String(threads.get(name)) }] : [],
      })),
      extras: extrasOf(draft, spec, stock, sidecarKey, volumeKey),
      pod: { priorityClassName, affinity, tolerations: tolerationsOver(stock, spec, `${side}Tolerations`) },
    });
  };

  const controllerPod = stockPod(csiController(cluster, draft.settings));
  const controller = compact({
    replicas: spec.count("controllerReplicas"),
    podTemplate: template(controllerPod, "controller", spec.shape("controllerAffinity", "Affinity")),
  });
  const affinity = spec.shape<Affinity>("nodeAffinity", "Affinity");
  const required = affinity?.nodeAffinity?.requiredDuringSchedulingIgnoredDuringExecution;
  // The template replaces the cluster's affinity, and a plugin on a node with no satellite would wait for ever.
  if (required?.nodeSelectorTerms) Object.assign(required, intersection(required, cluster.nodeAffinity));
  const node = compact({ podTemplate: template(stockPod(csiNode(cluster)), "node", affinity) });
  Object.assign(cluster, compact({ csiController: controller, csiNode: node }));

  const strategy = spec.shape("controllerStrategy", "DeploymentStrategy");
  if (strategy) addPatch(draft, patchOf("Deployment", COMPONENT.csiController, { spec: { strategy } }));
  const level = logLevelOf(spec);
  if (!level) return;
  const operations = [
    { op: "test", path: "/spec/template/spec/containers/0/name", value: "linstor-csi" },
    { op: "add", path: "/spec/template/spec/containers/0/args/-", value: `--log-level=${level}` },
  ];
  addPatch(draft, patchOf("Deployment", COMPONENT.csiController, operations));
  addPatch(draft, patchOf("DaemonSet", COMPONENT.csiNode, operations));
}
