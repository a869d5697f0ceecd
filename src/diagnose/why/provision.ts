/** Why a claim has no volume yet. */
import { isLocalDriver } from "../../api/local-names.ts";
import { bytesOf } from "../../api/logical-volume.ts";
import { matchesAffinity } from "../../kube/model/scheduling.ts";
import { nearest } from "../../kube/model/suggest.ts";
import { CSI_DRIVER } from "../../render/names.ts";
import { some } from "../../runtime/model/words.ts";
import { type Cause, cause, kubectl, kubectlOn, leadingTo } from "./cause.ts";
import { controllerFault } from "./hosts.ts";
import { localPlacementCauses, volumeFault } from "./local-volumes.ts";
import { placementCauses } from "./placement.ts";
import {
  awaitsConsumer,
  type Claim,
  type Class,
  classNameOf,
  classOf,
  type Node,
  present,
  type Scene,
  SELECTED_NODE,
  warningOn,
} from "./scene.ts";
import { nodesFor } from "./scheduling.ts";

const DEFAULT_CLASS = "storageclass.kubernetes.io/is-default-class";

function withoutClass(scene: Scene, claim: Claim, classes: Class[]): Cause {
  const { name } = claim.metadata;
  const wanted = classNameOf(claim);
  const names = classes.map(({ metadata }) => metadata.name);
  const known = `The classes are: ${some(names) || "none"}.`;
  const list = kubectl("get", "storageclasses");
  if (wanted) {
    const near = nearest(wanted, names);
    const message = `Claim ${name} names the StorageClass ${wanted}, which does not exist. ${near ? `Did you mean ${near}?` : known}`;
    const remedy = "Create that class, or create the claim anew with another. It holds no data yet.";
    return cause("ClassMissing", `storageclass/${wanted}`, message, remedy, list);
  }
  if (wanted === "") {
    const message = `Claim ${name} has an empty storageClassName, so it waits for a PersistentVolume made by hand.`;
    const remedy = "Create one that fits, or create the claim anew with a class.";
    return cause("NoMatchingVolume", `pvc/${name}`, message, remedy, kubectl("get", "persistentvolumes"));
  }
  if (classes.some(({ metadata }) => metadata.annotations?.[DEFAULT_CLASS] === "true"))
    return unexplained(scene, claim);
  const [only, ...more] = names;
  const step =
    only && more.length === 0
      ? kubectl("annotate", "storageclass", only, "--overwrite", `${DEFAULT_CLASS}=true`)
      : list;
  const remedy = `Set the claim's storageClassName, or annotate a class with ${DEFAULT_CLASS}=true.`;
  return cause(
    "NoDefaultClass",
    `pvc/${name}`,
    `Claim ${name} names no StorageClass, and none is the default. ${known}`,
    remedy,
    step,
  );
}

function sourceFault(scene: Scene, claim: Claim): Cause | undefined {
  const { kind = "", name = "" } = claim.spec?.dataSource ?? {};
  const source = scene.sources.get(claim.metadata.name);
  const object = `${kind.toLowerCase()}/${name}`;
  const from = `Claim ${claim.metadata.name} is copied from ${kind} ${name}`;
  if (source === null) {
    const list = kubectl("get", kind.toLowerCase(), "-n", claim.metadata.namespace ?? "");
    return cause(
      "SourceMissing",
      object,
      `${from}, which does not exist.`,
      "Create the claim anew from one that does.",
      list,
    );
  }
  if (!source || source.status?.readyToUse || source.status?.phase === "Bound") return undefined;
  const message = `${from}, which is not ready: ${source.status?.error?.message ?? "it reports no error"}`;
  const reason = kind === "VolumeSnapshot" ? "SnapshotNotReady" : "SourceNotBound";
  return cause(
    reason,
    object,
    message,
    "The claim goes on once it is.",
    kubectlOn("describe", kind.toLowerCase(), source),
  );
}

function unexplained(scene: Scene, claim: Claim): Cause {
  const { name } = claim.metadata;
  const told = warningOn(scene, claim, /^(ProvisioningFailed|FailedBinding|VolumeMismatch)$/);
  const describe = kubectlOn("describe", "pvc", claim);
  if (told)
    return cause("ProvisioningFailed", `pvc/${name}`, told, "Mend what that says; it is tried again.", describe);
  const provisioner = classOf(scene, claim)?.provisioner ?? "Kubernetes";
  const message = `Claim ${name} waits for ${provisioner}, which has reported no error. Nothing that was seen explains it.`;
  return cause("Unexplained", `pvc/${name}`, message, "If the claim is new, ask again in a minute.", describe);
}

function allowedNodes(scene: Scene, { allowedTopologies }: Class, selected: string | undefined): Node[] {
  const nodeSelectorTerms = (allowedTopologies ?? []).map(({ matchLabelExpressions = [] }) => ({
    matchExpressions: matchLabelExpressions.map((wanted) => ({ ...wanted, operator: "In" })),
  }));
  const nodes = scene.pod && !selected ? nodesFor(scene, scene.pod) : present(scene.nodes);
  return nodes.filter((node) =>
    selected
      ? node.metadata.name === selected
      : !allowedTopologies?.length || matchesAffinity({ nodeSelectorTerms }, node),
  );
}

export function provisionCauses(scene: Scene, claim: Claim): Cause[] {
  const { pod, classes } = scene;
  const storageClass = classOf(scene, claim);
  if (!storageClass) return classes ? [withoutClass(scene, claim, classes)] : [];
  const { name, uid, annotations } = claim.metadata;
  const waits = awaitsConsumer(scene, claim);
  if (waits && !pod) return [];
  if (waits && pod?.spec?.nodeName) {
    const message = `Pod ${pod.metadata.name} sets spec.nodeName, so the scheduler never chooses a node for claim ${name}.`;
    const remedy = `Create the pod anew with the nodeSelector kubernetes.io/hostname: ${pod.spec.nodeName} in its place.`;
    return [
      cause(
        "PodBypassesScheduler",
        `pod/${pod.metadata.name}`,
        message,
        remedy,
        kubectlOn("get", "pod", pod, "-o", "yaml"),
      ),
    ];
  }

  const driver = storageClass.provisioner;
  const stopped = controllerFault(scene, driver);
  const source = sourceFault(scene, claim);
  const causes = [
    ...(source ? [source] : []),
    ...(stopped ? [leadingTo(`nothing makes a volume for ${name}`, stopped)] : []),
  ];
  const bytes = bytesOf(claim.spec?.resources?.requests?.storage);
  if (driver === CSI_DRIVER) causes.push(...placementCauses(scene, claim, storageClass, bytes));
  if (isLocalDriver(driver) && scene.everyNode) {
    const nodes = allowedNodes(scene, storageClass, annotations?.[SELECTED_NODE]);
    causes.push(...localPlacementCauses(scene, driver, { claim, storageClass, bytes, nodes }));
    const refused = volumeFault(scene.logicalVolumes.find(({ metadata }) => metadata.name === `pvc-${uid}`));
    if (refused && causes.length === 0) causes.push(refused);
  }
  return causes.length > 0 || waits ? causes : [unexplained(scene, claim)];
}
