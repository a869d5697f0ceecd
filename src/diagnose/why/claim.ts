/** Everything that can be wrong with one claim, and with its use by the pod in question. */

import { isLocalDriver } from "../../api/local-names.ts";
import { bytesOf } from "../../api/logical-volume.ts";
import { lookUp } from "../../cluster/state.ts";
import { bindingOf } from "../../decide/failover/objects.ts";
import { some } from "../../runtime/model/words.ts";
import { integrityCauses } from "../integrity.ts";
import { sizeText } from "../words.ts";
import { attachmentCause, reportedFailure } from "./attachment.ts";
import { type Cause, cause, kubectl, kubectlOn, leadingTo, linstor, nonBlocking, stopPod, zea } from "./cause.ts";
import {
  type Claim,
  classOf,
  type Facts,
  hasMounted,
  isGrowing,
  type PersistentVolume,
  pvOf,
  usersOf,
  warningOn,
} from "./facts.ts";
import { controllerFault, poolFault, satelliteFault } from "./hosts.ts";
import { localCauses, volumeFault } from "./local-volumes.ts";
import { provisionCauses } from "./provision.ts";
import { publishedCauses, publishedOf, volumeFrom } from "./published.ts";
import { missingReplicas, poolOf, replicaCauses } from "./replicas.ts";

function terminating(facts: Facts, claim: Claim): Cause {
  const { name, finalizers = [] } = claim.metadata;
  const pv = pvOf(facts, claim);
  const users = usersOf(facts, claim.metadata.name).map(({ metadata }) => metadata.name);
  const holders = users.length > 0 ? `pod ${some(users)}` : `the finalizers ${some(finalizers)}`;
  const volume = claim.spec?.volumeName;
  const policy = pv?.spec?.persistentVolumeReclaimPolicy;
  const unseen = volume && lookUp(facts, "pvs", volume) === undefined;
  if (!volume || (policy !== "Delete" && !unseen)) {
    return cause("ClaimTerminating", `pvc/${name}`, { name, holders }, kubectlOn("describe", "pvc", claim));
  }
  const retain = kubectl("patch", "pv", volume, "-p", '{"spec":{"persistentVolumeReclaimPolicy":"Retain"}}');
  return cause(
    unseen ? "ClaimTerminating.unseen" : "ClaimTerminating.delete",
    `pvc/${name}`,
    { name, holders },
    retain,
  );
}

function bindingFault(facts: Facts, claim: Claim): Cause | undefined {
  const { name, uid, namespace } = claim.metadata;
  const volume = claim.spec?.volumeName ?? "";
  const pv = lookUp(facts, "pvs", volume);
  if (pv === null || (!pv && claim.status?.phase === "Lost"))
    return cause("VolumeMissing", `pv/${volume}`, { name, volume }, zea("volumes"));
  if (!pv || claim.status?.phase === "Bound") return undefined;
  const owner = pv.spec?.claimRef;
  const show = kubectlOn("describe", "pv", pv);
  if (owner && (owner.uid ? owner.uid !== uid : owner.name !== name || owner.namespace !== namespace)) {
    const patch = JSON.stringify({ spec: { claimRef: { namespace, name, uid } } });
    const free = kubectl("patch", "pv", volume, "--type=merge", "-p", patch);
    const found = cause("VolumeReserved", `pv/${volume}`, { volume, owner: `${owner.namespace}/${owner.name}` }, show);
    if (pv.status?.phase === "Released")
      found.steps.push({ ...free, warning: "This hands that claim's data to this one." });
    return found;
  }
  const reported = warningOn(facts, claim, /^(VolumeMismatch|FailedBinding)$/) ?? "Kubernetes has not bound them yet";
  return cause("NotBound", `pv/${volume}`, { name, volume, detail: reported }, show);
}

function dataCauses(facts: Facts, claim: Claim, pv: PersistentVolume): Cause[] {
  const driver = pv.spec?.csi?.driver;
  if (isLocalDriver(driver)) return localCauses(facts, driver, pv);
  const { resource, nfs } = bindingOf(pv).volume ?? {};
  if (!resource || !facts.resources) return [];
  const volume = facts.backing(pv).volume;
  if (!volume?.replicas.some(({ diskful }) => diskful)) {
    return [cause("VolumeLost", `pv/${pv.metadata.name}`, { resource }, linstor(facts, "resource-definition", "list"))];
  }
  const storageClass = classOf(facts, claim);
  return [
    ...integrityCauses(pv),
    ...replicaCauses(facts, volume, nfs ? undefined : facts.pod?.spec?.nodeName),
    ...missingReplicas(facts, volume, storageClass),
  ];
}

function resizeCause(facts: Facts, claim: Claim, pv: PersistentVolume): Cause | undefined {
  const [wanted, has] = [bytesOf(claim.spec?.resources?.requests?.storage), bytesOf(claim.status?.capacity?.storage)];
  if (!isGrowing(claim)) return undefined;
  const { name } = claim.metadata;
  const effect = `${name} has not grown from ${sizeText(has)} to ${sizeText(wanted)}`;
  const condition = (type: RegExp) =>
    claim.status?.conditions?.find((one) => type.test(one.type) && one.status === "True");
  const grown = bytesOf(pv.spec?.capacity?.storage) >= wanted;
  const volume = facts.backing(pv).volume;
  const inLinstor = volume?.replicas.flatMap((replica) => {
    const pool = poolOf(facts, volume, replica);
    return satelliteFault(facts, replica.node) ?? (pool && poolFault(facts, pool, wanted - has)) ?? [];
  });
  const root = controllerFault(facts, pv.spec?.csi?.driver) ?? inLinstor?.[0];
  if (root && !grown) return leadingTo(effect, root, false);
  const reported =
    volumeFault(facts.backing(pv).logicalVolume)?.message ??
    condition(/ResizeError$/)?.message ??
    (grown ? undefined : warningOn(facts, claim, /^VolumeResizeFailed$/));
  // A file system that nobody has mounted grows at its next mount.
  if (!reported && grown && !usersOf(facts, claim.metadata.name).some(hasMounted)) return undefined;
  return nonBlocking(
    cause(
      reported ? "ResizeFailed" : "Resizing",
      `pvc/${name}`,
      { effect, detail: reported ?? "no error has been reported" },
      kubectlOn("describe", "pvc", claim),
    ),
  );
}

function takenByAnother(facts: Facts, claim: Claim): Cause | undefined {
  const other = usersOf(facts, claim.metadata.name).find(
    (one) => one.spec?.nodeName && one.metadata.uid !== facts.pod?.metadata.uid,
  );
  if (!other || !claim.spec?.accessModes?.includes("ReadWriteOncePod")) return undefined;
  return cause(
    "ClaimInUse",
    `pod/${other.metadata.name}`,
    { name: claim.metadata.name, pod: other.metadata.name },
    stopPod(other),
  );
}

export function claimCauses(facts: Facts, claim: Claim): Cause[] {
  const { pod } = facts;
  const starting = pod && !hasMounted(pod) ? pod : undefined;
  const causes: (Cause | undefined)[] = [];
  if (claim.metadata.deletionTimestamp) {
    causes.push({ ...terminating(facts, claim), blocking: Boolean(starting) || facts.subject.kind !== "Pod" });
  }
  const pv = pvOf(facts, claim);
  const unbound = claim.spec?.volumeName ? [bindingFault(facts, claim)] : provisionCauses(facts, claim);
  causes.push(...unbound);
  if (pv && !unbound[0]) {
    const node = starting?.spec?.nodeName;
    causes.push(...dataCauses(facts, claim, pv));
    if (starting) causes.push(node ? attachmentCause(facts, claim, pv, node) : takenByAnother(facts, claim));
    if (starting && !causes.some((one) => one?.blocking)) causes.push(reportedFailure(facts, starting, pv));
    causes.push(resizeCause(facts, claim, pv));
  }
  const published = publishedOf(facts, claim);
  if (published) {
    causes.push(...publishedCauses(claim, published));
    if (starting && !causes.some((one) => one?.blocking))
      causes.push(reportedFailure(facts, starting, volumeFrom(claim)));
    causes.push(resizeCause(facts, claim, volumeFrom(claim)));
  }
  return causes.filter((one) => one !== undefined);
}
