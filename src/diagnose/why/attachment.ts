/** Why a pod that has a node does not get one of its volumes there. */
import { isLocalDriver } from "../../api/local-names.ts";
import { bindingOf } from "../../decide/failover/objects.ts";
import type { Volume } from "../../decide/volumes/replicas.ts";
import { matchesAffinity } from "../../kube/model/scheduling.ts";
import { COMPONENT, CSI_DRIVER } from "../../render/names.ts";
import { type Cause, cause, kubectl, kubectlOn, leadingTo } from "./cause.ts";
import {
  type Attachment,
  type Claim,
  classOf,
  type Facts,
  type Persistent,
  type Pod,
  parameterOf,
  usersOf,
  warningOn,
} from "./facts.ts";
import { componentFault, controllerFault, nodeFault, pluginFault, satelliteFault } from "./hosts.ts";

export function volumeOf(facts: Facts, persistent: Persistent): Volume | undefined {
  return facts.linstor?.volumes.get(bindingOf(persistent).volume?.resource ?? "");
}

export function attachmentsOf(facts: Facts, { metadata }: Persistent): Attachment[] {
  return facts.attachments.filter(({ spec }) => spec.source.persistentVolumeName === metadata.name);
}

function heldElsewhere(facts: Facts, claim: Claim, persistent: Persistent, attachment: Attachment): Cause {
  const node = attachment.spec.nodeName;
  const object = `node/${node}`;
  const values = { claim: claim.metadata.name, node };
  const holder = usersOf(facts, claim).find(({ spec }) => spec?.nodeName === node);
  const down = nodeFault(facts, node);
  if (down && volumeOf(facts, persistent)?.replicas.some(({ peers }) => peers.has(node))) {
    return cause("VolumeHeldByNode", object, values, kubectl("describe", "node", node));
  }
  if (down) {
    const reported = holder && warningOn(facts, holder, /^FailOver(Skipped|Blocked)$/);
    const failOver = reported ? ` Fail-over says: ${reported}` : "";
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
  const root = controllerFault(facts, CSI_DRIVER) ?? satelliteFault(facts, node);
  if (root) return leadingTo(`Claim ${values.claim} is still attached to ${node}`, root);
  const detail = attachment.status?.detachError?.message ?? "it has not been detached yet";
  return cause("DetachPending", object, { ...values, detail }, kubectlOn("describe", "volumeattachment", attachment));
}

function outOfReach(facts: Facts, claim: Claim, persistent: Persistent, name: string): Cause | undefined {
  const disks = volumeOf(facts, persistent)?.replicas.flatMap(({ diskful, node }) => (diskful ? node : []));
  const policy =
    parameterOf(persistent.spec?.csi?.volumeAttributes, "remote-access-policy") ??
    parameterOf(classOf(facts, claim)?.parameters, "allowRemoteVolumeAccess");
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
  const [node, affinity] = [facts.nodes.get(name), persistent.spec?.nodeAffinity?.required];
  if (!node || !affinity || matchesAffinity(affinity, node)) return undefined;
  return cause("PodSelectsOtherNodes.nodeName", object, { claim: claim.metadata.name, node: name }, show);
}

function attachFault(facts: Facts, claim: Claim, persistent: Persistent, node: string): Cause | undefined {
  const all = attachmentsOf(facts, persistent);
  const own = all.find(({ spec }) => spec.nodeName === node);
  if (bindingOf(persistent).volume?.nfs) return componentFault(facts, "NfsServerDown", COMPONENT.nfsServer);
  const effect = `${claim.metadata.name} cannot be used on ${node}`;
  const stopped = controllerFault(facts, CSI_DRIVER);
  // The node plugin asks LINSTOR for the device, so that is needed even once the volume is attached.
  if (own?.status?.attached) {
    const root = stopped?.reason === "ControllerDown" ? stopped : satelliteFault(facts, node);
    return root && leadingTo(effect, root);
  }
  const exclusive = !persistent.spec?.accessModes?.some((mode) => mode.endsWith("Many"));
  const other = all.find((one) => one !== own && one.status?.attached);
  if (exclusive && other) return heldElsewhere(facts, claim, persistent, other);
  const root = stopped ?? satelliteFault(facts, node);
  return root && leadingTo(effect, root);
}

export function attachmentCause(facts: Facts, claim: Claim, persistent: Persistent, node: string): Cause | undefined {
  const driver = persistent.spec?.csi?.driver ?? "";
  const early =
    outOfReach(facts, claim, persistent, node) ??
    (driver === CSI_DRIVER ? attachFault(facts, claim, persistent, node) : undefined);
  if (early || (driver !== CSI_DRIVER && !isLocalDriver(driver))) return early;
  const plugin = pluginFault(facts, driver, node);
  // The replicated driver's plugin waits for its satellite.
  const root = plugin && ((driver === CSI_DRIVER && satelliteFault(facts, node)) || plugin);
  return root && leadingTo(`${claim.metadata.name} cannot be mounted on ${node}`, root);
}

/** What the attacher or the kubelet says, for when no rule has found what is behind it. */
export function reportedFailure(facts: Facts, pod: Pod, persistent: Persistent): Cause | undefined {
  const { name } = persistent.metadata;
  const own = attachmentsOf(facts, persistent).find(({ spec }) => spec.nodeName === pod.spec?.nodeName);
  const attach = own?.status?.attached
    ? undefined
    : (own?.status?.attachError?.message ?? warningOn(facts, pod, /^FailedAttachVolume$/, name));
  const reported = attach ?? warningOn(facts, pod, /^(FailedMount|FailedMapVolume)$/, name);
  return reported
    ? cause(
        attach ? "AttachFailed" : "MountFailed",
        `pv/${name}`,
        { detail: reported },
        kubectlOn("describe", "pod", pod),
      )
    : undefined;
}
