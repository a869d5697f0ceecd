/** Everything that can be amiss with one claim, for the scene's pod if there is one. */

import { isLocalDriver } from "../../api/local-names.ts";
import { bytesOf } from "../../api/logical-volume.ts";
import { bindingOf } from "../../decide/failover/objects.ts";
import { some } from "../../runtime/model/words.ts";
import { sizeText } from "../words.ts";
import { attachmentCause, reportedFailure, volumeOf } from "./attachment.ts";
import { type Cause, cause, harmless, kubectl, kubectlOn, leadingTo, linstor, zea } from "./cause.ts";
import { controllerFault, poolFault, satelliteFault } from "./hosts.ts";
import { localCauses, logicalVolumeOf, volumeFault } from "./local-volumes.ts";
import { provisionCauses } from "./provision.ts";
import { missingReplicas, poolOf, replicaCauses } from "./replicas.ts";
import {
  type Claim,
  classOf,
  hasMounted,
  isGrowing,
  type Persistent,
  persistentOf,
  type Scene,
  usersOf,
  warningOn,
} from "./scene.ts";

function terminating(scene: Scene, claim: Claim): Cause {
  const { name, finalizers = [] } = claim.metadata;
  const persistent = persistentOf(scene, claim);
  const users = usersOf(scene, claim).map(({ metadata }) => metadata.name);
  const holders = users.length > 0 ? `pod ${some(users)}` : `the finalizers ${some(finalizers)}`;
  const volume = claim.spec?.volumeName;
  const policy = persistent?.spec?.persistentVolumeReclaimPolicy;
  const unseen = volume && !scene.persistents.has(volume);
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

function bindingFault(scene: Scene, claim: Claim): Cause | undefined {
  const { name, uid, namespace } = claim.metadata;
  const volume = claim.spec?.volumeName ?? "";
  const persistent = scene.persistents.get(volume);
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
  const told = warningOn(scene, claim, /^(VolumeMismatch|FailedBinding)$/) ?? "Kubernetes has not bound them yet";
  return cause("NotBound", `pv/${volume}`, { name, volume, detail: told }, show);
}

function dataCauses(scene: Scene, claim: Claim, persistent: Persistent): Cause[] {
  const driver = persistent.spec?.csi?.driver;
  if (isLocalDriver(driver)) return localCauses(scene, driver, persistent);
  const { resource, nfs } = bindingOf(persistent).volume ?? {};
  if (!resource || !scene.linstor) return [];
  const volume = volumeOf(scene, persistent);
  if (!volume?.replicas.some(({ diskful }) => diskful)) {
    return [
      cause(
        "VolumeLost",
        `pv/${persistent.metadata.name}`,
        { resource },
        linstor(scene, "resource-definition", "list"),
      ),
    ];
  }
  const storageClass = classOf(scene, claim);
  return [
    ...replicaCauses(scene, volume, nfs ? undefined : scene.pod?.spec?.nodeName),
    ...missingReplicas(scene, volume, storageClass),
  ];
}

function resizeCause(scene: Scene, claim: Claim, persistent: Persistent): Cause | undefined {
  const [wanted, has] = [bytesOf(claim.spec?.resources?.requests?.storage), bytesOf(claim.status?.capacity?.storage)];
  if (!isGrowing(claim)) return undefined;
  const { name } = claim.metadata;
  const effect = `${name} has not grown from ${sizeText(has)} to ${sizeText(wanted)}`;
  const condition = (type: RegExp) =>
    claim.status?.conditions?.find((one) => type.test(one.type) && one.status === "True");
  const grown = bytesOf(persistent.spec?.capacity?.storage) >= wanted;
  const volume = volumeOf(scene, persistent);
  const inLinstor = volume?.replicas.flatMap((replica) => {
    const pool = poolOf(scene, volume, replica);
    return satelliteFault(scene, replica.node) ?? (pool && poolFault(scene, pool, wanted - has)) ?? [];
  });
  const root = controllerFault(scene, persistent.spec?.csi?.driver) ?? inLinstor?.[0];
  if (root && !grown) return leadingTo(effect, root, false);
  const told =
    volumeFault(logicalVolumeOf(scene, persistent))?.message ??
    condition(/ResizeError$/)?.message ??
    (grown ? undefined : warningOn(scene, claim, /^VolumeResizeFailed$/));
  // A file system that nobody has mounted grows at its next mount.
  if (!told && grown && !usersOf(scene, claim).some(hasMounted)) return undefined;
  return harmless(
    cause(
      told ? "ResizeFailed" : "Resizing",
      `pvc/${name}`,
      { effect, detail: told ?? "no error has been reported" },
      kubectlOn("describe", "pvc", claim),
    ),
  );
}

function takenByAnother(scene: Scene, claim: Claim): Cause | undefined {
  const other = usersOf(scene, claim).find((one) => one.spec?.nodeName && one.metadata.uid !== scene.pod?.metadata.uid);
  if (!other || !claim.spec?.accessModes?.includes("ReadWriteOncePod")) return undefined;
  const stop = { ...kubectlOn("delete", "pod", other), warning: "This stops that pod. The volume's data stays." };
  return cause(
    "ClaimInUse",
    `pod/${other.metadata.name}`,
    { name: claim.metadata.name, pod: other.metadata.name },
    stop,
  );
}

export function claimCauses(scene: Scene, claim: Claim): Cause[] {
  const { pod } = scene;
  const starting = pod && !hasMounted(pod) ? pod : undefined;
  const causes: (Cause | undefined)[] = [];
  if (claim.metadata.deletionTimestamp) {
    causes.push({ ...terminating(scene, claim), blocking: Boolean(starting) || scene.subject.kind !== "Pod" });
  }
  const persistent = persistentOf(scene, claim);
  const unbound = claim.spec?.volumeName ? [bindingFault(scene, claim)] : provisionCauses(scene, claim);
  causes.push(...unbound);
  if (persistent && !unbound[0]) {
    const node = starting?.spec?.nodeName;
    causes.push(...dataCauses(scene, claim, persistent));
    if (starting) causes.push(node ? attachmentCause(scene, claim, persistent, node) : takenByAnother(scene, claim));
    if (starting && !causes.some((one) => one?.blocking)) causes.push(reportedFailure(scene, starting, persistent));
    causes.push(resizeCause(scene, claim, persistent));
  }
  return causes.filter((one) => one !== undefined);
}
