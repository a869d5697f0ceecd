/** Why a pod that has a node does not get one of its volumes there. */
import { isLocalDriver } from "../../api/local-names.ts";
import { bindingOf } from "../../decide/failover/objects.ts";
import type { Volume } from "../../decide/volumes/replicas.ts";
import { matchesAffinity } from "../../kube/model/scheduling.ts";
import { COMPONENT, CSI_DRIVER } from "../../render/names.ts";
import { type Cause, cause, kubectl, kubectlOn, leadingTo } from "./cause.ts";
import { componentFault, controllerFault, nodeFault, pluginFault, satelliteFault } from "./hosts.ts";
import {
  type Attachment,
  type Claim,
  classOf,
  type Persistent,
  type Pod,
  parameterOf,
  type Scene,
  usersOf,
  warningOn,
} from "./scene.ts";

export function volumeOf(scene: Scene, persistent: Persistent): Volume | undefined {
  return scene.linstor?.volumes.get(bindingOf(persistent).volume?.resource ?? "");
}

export function attachmentsOf(scene: Scene, { metadata }: Persistent): Attachment[] {
  return scene.attachments.filter(({ spec }) => spec.source.persistentVolumeName === metadata.name);
}

function heldElsewhere(scene: Scene, claim: Claim, persistent: Persistent, attachment: Attachment): Cause {
  const node = attachment.spec.nodeName;
  const object = `node/${node}`;
  const values = { claim: claim.metadata.name, node };
  const holder = usersOf(scene, claim).find(({ spec }) => spec?.nodeName === node);
  const down = nodeFault(scene, node);
  if (down && volumeOf(scene, persistent)?.replicas.some(({ peers }) => peers.has(node))) {
    return cause("VolumeHeldByNode", object, values, kubectl("describe", "node", node));
  }
  if (down) {
    const told = holder && warningOn(scene, holder, /^FailOver(Skipped|Blocked)$/);
    const failOver = told ? ` Fail-over says: ${told}` : "";
    const state = down.reason === "NodeDeleted" ? "deleted" : "down";
    const step =
      state === "deleted"
        ? kubectlOn("delete", "volumeattachment", attachment)
        : kubectl("taint", "node", node, "node.kubernetes.io/out-of-service=nodeshutdown:NoExecute");
    const warning = `Only once ${node} is powered off: if it still writes, two writers can CORRUPT its volumes.`;
    return cause(
      "AttachedToDeadNode",
      object,
      { ...values, state, failOver },
      {
        ...step,
        warning,
      },
    );
  }
  if (holder) {
    const { name, deletionTimestamp } = holder.metadata;
    const stop = { ...kubectlOn("delete", "pod", holder), warning: "This stops that pod. The volume's data stays." };
    return cause(
      "AttachedElsewhere",
      `pod/${name}`,
      { ...values, pod: name, state: deletionTimestamp ? "is terminating" : "uses it" },
      deletionTimestamp ? kubectlOn("describe", "pod", holder) : stop,
    );
  }
  const root = controllerFault(scene, CSI_DRIVER) ?? satelliteFault(scene, node);
  if (root) return leadingTo(`Claim ${values.claim} is still attached to ${node}`, root);
  const detail = attachment.status?.detachError?.message ?? "it has not been detached yet";
  return cause("DetachPending", object, { ...values, detail }, kubectlOn("describe", "volumeattachment", attachment));
}

function outOfReach(scene: Scene, claim: Claim, persistent: Persistent, name: string): Cause | undefined {
  const disks = volumeOf(scene, persistent)?.replicas.flatMap(({ diskful, node }) => (diskful ? node : []));
  const policy =
    parameterOf(persistent.spec?.csi?.volumeAttributes, "remote-access-policy") ??
    parameterOf(classOf(scene, claim)?.parameters, "allowRemoteVolumeAccess");
  const show = kubectlOn("describe", "pv", persistent);
  const object = `pv/${persistent.metadata.name}`;
  if (disks && !disks.includes(name) && /^(f|false|0)$/i.test(policy ?? "")) {
    return cause(
      "RemoteAccessForbidden",
      object,
      { claim: claim.metadata.name, node: name, nodes_with_a_replica: disks.join(" or ") },
      show,
    );
  }
  const [node, affinity] = [scene.nodes.get(name), persistent.spec?.nodeAffinity?.required];
  if (!node || !affinity || matchesAffinity(affinity, node)) return undefined;
  return cause("PodSelectsOtherNodes.nodeName", object, { claim: claim.metadata.name, node: name }, show);
}

function attachFault(scene: Scene, claim: Claim, persistent: Persistent, node: string): Cause | undefined {
  const all = attachmentsOf(scene, persistent);
  const own = all.find(({ spec }) => spec.nodeName === node);
  if (bindingOf(persistent).volume?.nfs) return componentFault(scene, "NfsServerDown", COMPONENT.nfsServer);
  const effect = `${claim.metadata.name} cannot be used on ${node}`;
  const stopped = controllerFault(scene, CSI_DRIVER);
  // The node plugin asks LINSTOR for the device, so that is needed even once the volume is attached.
  if (own?.status?.attached) {
    const root = stopped?.reason === "ControllerDown" ? stopped : satelliteFault(scene, node);
    return root && leadingTo(effect, root);
  }
  const exclusive = !persistent.spec?.accessModes?.some((mode) => mode.endsWith("Many"));
  const other = all.find((one) => one !== own && one.status?.attached);
  if (exclusive && other) return heldElsewhere(scene, claim, persistent, other);
  const root = stopped ?? satelliteFault(scene, node);
  return root && leadingTo(effect, root);
}

export function attachmentCause(scene: Scene, claim: Claim, persistent: Persistent, node: string): Cause | undefined {
  const driver = persistent.spec?.csi?.driver ?? "";
  const early =
    outOfReach(scene, claim, persistent, node) ??
    (driver === CSI_DRIVER ? attachFault(scene, claim, persistent, node) : undefined);
  if (early || (driver !== CSI_DRIVER && !isLocalDriver(driver))) return early;
  const plugin = pluginFault(scene, driver, node);
  // The replicated driver's plugin waits for its satellite.
  const root = plugin && ((driver === CSI_DRIVER && satelliteFault(scene, node)) || plugin);
  return root && leadingTo(`${claim.metadata.name} cannot be mounted on ${node}`, root);
}

/** What the attacher or the kubelet says, for when no rule has found what is behind it. */
export function reportedFailure(scene: Scene, pod: Pod, persistent: Persistent): Cause | undefined {
  const { name } = persistent.metadata;
  const own = attachmentsOf(scene, persistent).find(({ spec }) => spec.nodeName === pod.spec?.nodeName);
  const attach = own?.status?.attached
    ? undefined
    : (own?.status?.attachError?.message ?? warningOn(scene, pod, /^FailedAttachVolume$/, name));
  const told = attach ?? warningOn(scene, pod, /^(FailedMount|FailedMapVolume)$/, name);
  return told
    ? cause(attach ? "AttachFailed" : "MountFailed", `pv/${name}`, { detail: told }, kubectlOn("describe", "pod", pod))
    : undefined;
}
