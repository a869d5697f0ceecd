/** Why a claim has no volume yet. */

import { isLocalDriver } from "../../api/local-names.ts";
import { bytesOf } from "../../api/logical-volume.ts";
import type { VolumeSnapshot } from "../../cluster/kinds.ts";
import { lookUp } from "../../cluster/state.ts";
import { CSI_DRIVER } from "../../render/names.ts";
import { some } from "../../runtime/model/words.ts";
import { admits, suggestion, topologyFault } from "../class-rules.ts";
import { type Cause, cause, causeFrom, hasReason, kubectl, kubectlOn, leadingTo } from "./cause.ts";
import {
  awaitsConsumer,
  type Claim,
  classNameOf,
  classOf,
  type Facts,
  type Node,
  SELECTED_NODE,
  type StorageClass,
  warningOn,
} from "./facts.ts";
import { controllerFault } from "./hosts.ts";
import { localPlacementCauses, volumeFault } from "./local-volumes.ts";
import { placementCauses, showClass } from "./placement.ts";
import { nodesFor } from "./scheduling.ts";

const DEFAULT_CLASS = "storageclass.kubernetes.io/is-default-class";

function withoutClass(facts: Facts, claim: Claim, classes: StorageClass[]): Cause {
  const { name } = claim.metadata;
  const wanted = classNameOf(claim);
  const names = classes.map(({ metadata }) => metadata.name);
  const list = kubectl("get", "storageclasses");
  if (wanted) {
    return cause(
      "ClassMissing",
      `storageclass/${wanted}`,
      { name, wanted, hint: suggestion(wanted, names, "The classes are") },
      list,
    );
  }
  if (wanted === "") return cause("NoMatchingVolume", `pvc/${name}`, { name }, kubectl("get", "persistentvolumes"));
  if (classes.some(({ metadata }) => metadata.annotations?.[DEFAULT_CLASS] === "true"))
    return unexplained(facts, claim);
  const [only, ...more] = names;
  const step =
    only && more.length === 0
      ? kubectl("annotate", "storageclass", only, "--overwrite", `${DEFAULT_CLASS}=true`)
      : list;
  return cause("NoDefaultClass", `pvc/${name}`, { name, hint: `The classes are: ${some(names) || "none"}.` }, step);
}

type DataSource = Omit<VolumeSnapshot, "spec"> & { status?: { phase?: string } };

function sourceFault(facts: Facts, claim: Claim): Cause | undefined {
  const { kind = "", name = "" } = claim.spec?.dataSource ?? {};
  const part = kind === "VolumeSnapshot" ? "snapshots" : kind === "PersistentVolumeClaim" && "claims";
  const source: DataSource | null | undefined = part ? lookUp(facts, part, name) : undefined;
  const object = `${kind.toLowerCase()}/${name}`;
  const values = { claim: claim.metadata.name, source: `${kind} ${name}` };
  if (source === null) {
    const list = kubectl("get", kind.toLowerCase(), "-n", claim.metadata.namespace ?? "");
    return cause("SourceMissing", object, values, list);
  }
  if (!source || source.status?.readyToUse || source.status?.phase === "Bound") return undefined;
  const detail = source.status?.error?.message ?? "it reports no error";
  const reason = kind === "VolumeSnapshot" ? "SnapshotNotReady" : "SourceNotBound";
  return cause(reason, object, { ...values, detail }, kubectlOn("describe", kind.toLowerCase(), source));
}

function unexplained(facts: Facts, claim: Claim): Cause {
  const { name } = claim.metadata;
  const reported = warningOn(facts, claim, /^(ProvisioningFailed|FailedBinding|VolumeMismatch)$/);
  const describe = kubectlOn("describe", "pvc", claim);
  if (reported) return cause("ProvisioningFailed", `pvc/${name}`, { detail: reported }, describe);
  const provisioner = classOf(facts, claim)?.provisioner ?? "Kubernetes";
  return cause("Unexplained.claim", `pvc/${name}`, { name, provisioner }, describe);
}

/** What the claim's own namespace tells, for a user who may not see StorageClasses. */
function inNamespace(facts: Facts, claim: Claim): Cause[] {
  const found = sourceFault(facts, claim) ?? unexplained(facts, claim);
  return hasReason(found, "Unexplained") ? [] : [found];
}

function allowedNodes(facts: Facts, storageClass: StorageClass, selected: string | undefined): Node[] {
  const nodes = facts.pod && !selected ? nodesFor(facts, facts.pod) : (facts.nodes ?? []);
  return nodes.filter((node) => (selected ? node.metadata.name === selected : admits(storageClass, node)));
}

export function provisionCauses(facts: Facts, claim: Claim): Cause[] {
  const { pod, storageClasses: classes, allNodes } = facts;
  const storageClass = classOf(facts, claim);
  if (!storageClass) return classes ? [withoutClass(facts, claim, classes)] : inNamespace(facts, claim);
  const { name, uid, annotations } = claim.metadata;
  const waits = awaitsConsumer(facts, claim);
  if (waits && !pod) return [];
  if (waits && pod?.spec?.nodeName) {
    return [
      cause(
        "PodBypassesScheduler",
        `pod/${pod.metadata.name}`,
        { pod: pod.metadata.name, claim: name, node: pod.spec.nodeName },
        kubectlOn("get", "pod", pod, "-o", "yaml"),
      ),
    ];
  }

  const driver = storageClass.provisioner;
  const stopped = controllerFault(facts, driver);
  const source = sourceFault(facts, claim);
  const causes = [
    ...(source ? [source] : []),
    ...(stopped ? [leadingTo(`nothing makes a volume for ${name}`, stopped)] : []),
  ];
  const bytes = bytesOf(claim.spec?.resources?.requests?.storage);
  if (driver === CSI_DRIVER) causes.push(...placementCauses(facts, claim, storageClass, bytes));
  if (isLocalDriver(driver) && allNodes) {
    const unmatched = topologyFault(storageClass, allNodes);
    if (unmatched)
      causes.push(causeFrom(unmatched, `storageclass/${storageClass.metadata.name}`, showClass(storageClass)));
    const nodes = allowedNodes(facts, storageClass, annotations?.[SELECTED_NODE]);
    causes.push(...localPlacementCauses(facts, driver, { claim, storageClass, bytes, nodes }));
    const refused = volumeFault(lookUp(facts, "logicalVolumes", `pvc-${uid}`));
    if (refused && causes.length === 0) causes.push(refused);
  }
  return causes.length > 0 || waits ? causes : [unexplained(facts, claim)];
}
