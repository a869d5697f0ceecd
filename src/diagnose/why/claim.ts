/** Everything that can be wrong with one claim, and with its use by the pod in question. */

import { isLocalDriver } from "../../api/local-names.ts";
import { bytesOf } from "../../api/logical-volume.ts";
import { bindingOf } from "../../decide/failover/objects.ts";
import { some } from "../../runtime/model/words.ts";
import { integrityCauses } from "../integrity.ts";
import { sizeText } from "../words.ts";
import { attachmentCause, reportedFailure, volumeOf } from "./attachment.ts";
import { type Cause, cause, kubectl, kubectlOn, leadingTo, linstor, nonBlocking, zea } from "./cause.ts";
import {
  type Claim,
  classOf,
  type Facts,
  hasMounted,
  isGrowing,
  type Persistent,
  persistentOf,
  usersOf,
  warningOn,
} from "./facts.ts";
import { controllerFault, poolFault, satelliteFault } from "./hosts.ts";
import { localCauses, logicalVolumeOf, volumeFault } from "./local-volumes.ts";
import { provisionCauses } from "./provision.ts";
import { missingReplicas, poolOf, replicaCauses } from "./replicas.ts";

function terminating(facts: Facts, claim: Claim): Cause {
  const { name, finalizers = [] } = claim.metadata;
  const persistent = persistentOf(facts, claim);
  const users = usersOf(facts, claim).map(({ metadata }) => metadata.name);
  const holders = users.length > 0 ? `pod ${some(users)}` : `the finalizers ${some(finalizers)}`;
  const volume = claim.spec?.volumeName;
  const policy = persistent?.spec?.persistentVolumeReclaimPolicy;
  const unseen = volume && !facts.persistents.has(volume);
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
  const persistent = facts.persistents.get(volume);
  if (persistent === null) return cause("VolumeMissing", `pv/${volume}`, { name, volume }, zea("volumes"));
  if (!persistent || claim.status?.phase === "Bound") return undefined;
  const owner = persistent.spec?.claimRef;
  const show = kubectlOn("describe", "pv", persistent);
  if (owner && (owner.uid ? owner.uid !== uid : owner.name !== name || owner.namespace !== namespace)) {
    const free = kubectl(
      "patch",
      "pv",
      volume,
      "--type=merge",
      "-p",
      JSON.stringify({ spec: { claimRef: { namespace, name, uid } } }),
    );
    const steps =
      persistent.status?.phase === "Released"
        ? [{ ...free, warning: "This hands that claim's data to this one." }]
        : [];
    return cause(
      "VolumeReserved",
      `pv/${volume}`,
      { volume, owner: `${owner.namespace}/${owner.name}` },
      show,
      ...steps,
    );
  }
  const reported = warningOn(facts, claim, /^(VolumeMismatch|FailedBinding)$/) ?? "Kubernetes has not bound them yet";
  return cause("NotBound", `pv/${volume}`, { name, volume, detail: reported }, show);
}

function dataCauses(facts: Facts, claim: Claim, persistent: Persistent): Cause[] {
  const driver = persistent.spec?.csi?.driver;
  if (isLocalDriver(driver)) return localCauses(facts, driver, persistent);
  const { resource, nfs } = bindingOf(persistent).volume ?? {};
  if (!resource || !facts.linstor) return [];
  const volume = volumeOf(facts, persistent);
  if (!volume?.replicas.some(({ diskful }) => diskful)) {
    return [
      cause(
        "VolumeLost",
        `pv/${persistent.metadata.name}`,
        { resource },
        linstor(facts, "resource-definition", "list"),
      ),
    ];
  }
  const storageClass = classOf(facts, claim);
  return [
    ...integrityCauses(persistent),
    ...replicaCauses(facts, volume, nfs ? undefined : facts.pod?.spec?.nodeName),
    ...missingReplicas(facts, volume, storageClass),
  ];
}

function resizeCause(facts: Facts, claim: Claim, persistent: Persistent): Cause | undefined {
  const [wanted, has] = [bytesOf(claim.spec?.resources?.requests?.storage), bytesOf(claim.status?.capacity?.storage)];
  if (!isGrowing(claim)) return undefined;
  const { name } = claim.metadata;
  const effect = `${name} has not grown from ${sizeText(has)} to ${sizeText(wanted)}`;
  const condition = (type: RegExp) =>
    claim.status?.conditions?.find((one) => type.test(one.type) && one.status === "True");
  const grown = bytesOf(persistent.spec?.capacity?.storage) >= wanted;
  const volume = volumeOf(facts, persistent);
  const inLinstor = volume?.replicas.flatMap((replica) => {
    const pool = poolOf(facts, volume, replica);
    return satelliteFault(facts, replica.node) ?? (pool && poolFault(facts, pool, wanted - has)) ?? [];
  });
  const root = controllerFault(facts, persistent.spec?.csi?.driver) ?? inLinstor?.[0];
  if (root && !grown) return leadingTo(effect, root, false);
  const reported =
    volumeFault(logicalVolumeOf(facts, persistent))?.message ??
    condition(/ResizeError$/)?.message ??
    (grown ? undefined : warningOn(facts, claim, /^VolumeResizeFailed$/));
  // A file system that nobody has mounted grows at its next mount.
  if (!reported && grown && !usersOf(facts, claim).some(hasMounted)) return undefined;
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
  const other = usersOf(facts, claim).find((one) => one.spec?.nodeName && one.metadata.uid !== facts.pod?.metadata.uid);
  if (!other || !claim.spec?.accessModes?.includes("ReadWriteOncePod")) return undefined;
  const stop = { ...kubectlOn("delete", "pod", other), warning: "This stops that pod. The volume's data stays." };
  return cause(
    "ClaimInUse",
    `pod/${other.metadata.name}`,
    { name: claim.metadata.name, pod: other.metadata.name },
    stop,
  );
}

export function claimCauses(facts: Facts, claim: Claim): Cause[] {
  const { pod } = facts;
  const starting = pod && !hasMounted(pod) ? pod : undefined;
  const causes: (Cause | undefined)[] = [];
  if (claim.metadata.deletionTimestamp) {
    causes.push({ ...terminating(facts, claim), blocking: Boolean(starting) || facts.subject.kind !== "Pod" });
  }
  const persistent = persistentOf(facts, claim);
  const unbound = claim.spec?.volumeName ? [bindingFault(facts, claim)] : provisionCauses(facts, claim);
  causes.push(...unbound);
  if (persistent && !unbound[0]) {
    const node = starting?.spec?.nodeName;
    causes.push(...dataCauses(facts, claim, persistent));
    if (starting) causes.push(node ? attachmentCause(facts, claim, persistent, node) : takenByAnother(facts, claim));
    if (starting && !causes.some((one) => one?.blocking)) causes.push(reportedFailure(facts, starting, persistent));
    causes.push(resizeCause(facts, claim, persistent));
  }
  return causes.filter((one) => one !== undefined);
}
