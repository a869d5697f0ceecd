/** Why a pod that has a node does not get one of its volumes there. */

import { isLocalDriver } from "../../api/local-names.ts";
import { parameterEntry } from "../../api/rules/storage-class.ts";
import { lookUp } from "../../cluster/state.ts";
import { bindingOf } from "../../decide/failover/objects.ts";
import { COMPONENT, CSI_DRIVER } from "../../render/names.ts";
import { type Cause, cause, kubectl, kubectlOn, leadingTo, stopPod } from "./cause.ts";
import {
  type Attachment,
  type Claim,
  classOf,
  type Facts,
  type PersistentVolume,
  type Pod,
  usersOf,
  warningOn,
} from "./facts.ts";
import { componentFault, controllerFault, nodeFault, pluginFault, satelliteFault } from "./hosts.ts";
import { reaching } from "./scheduling.ts";

export function attachmentsOf(facts: Facts, { metadata }: PersistentVolume): Attachment[] {
  return facts.attachments?.filter(({ spec }) => spec.source.persistentVolumeName === metadata.name) ?? [];
}

function heldElsewhere(facts: Facts, claim: Claim, pv: PersistentVolume, attachment: Attachment): Cause {
  const node = attachment.spec.nodeName;
  const object = `node/${node}`;
  const values = { claim: claim.metadata.name, node };
  const holder = usersOf(facts, claim.metadata.name).find(({ spec }) => spec?.nodeName === node);
  const down = nodeFault(facts, node);
  if (down && facts.backing(pv).volume?.replicas.some(({ peers }) => peers.has(node))) {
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
    return cause(
      "AttachedElsewhere",
      `pod/${name}`,
      { ...values, pod: name, state: deletionTimestamp ? "is terminating" : "uses it" },
      deletionTimestamp ? kubectlOn("describe", "pod", holder) : stopPod(holder),
    );
  }
  const root = controllerFault(facts, CSI_DRIVER) ?? satelliteFault(facts, node);
  if (root) return leadingTo(`Claim ${values.claim} is still attached to ${node}`, root);
  const detail = attachment.status?.detachError?.message ?? "it has not been detached yet";
  return cause("DetachPending", object, { ...values, detail }, kubectlOn("describe", "volumeattachment", attachment));
}

function outOfReach(facts: Facts, claim: Claim, pv: PersistentVolume, name: string): Cause | undefined {
  const disks = facts.backing(pv).volume?.replicas.flatMap(({ diskful, node }) => (diskful ? node : []));
  const parameter = (parameters: Record<string, string> | undefined, key: string) =>
    parameterEntry({ provisioner: CSI_DRIVER, parameters }, key)?.[1];
  const policy =
    parameter(pv.spec?.csi?.volumeAttributes, "remote-access-policy") ??
    parameter(classOf(facts, claim)?.parameters, "allowRemoteVolumeAccess");
  const show = kubectlOn("describe", "pv", pv);
  const object = `pv/${pv.metadata.name}`;
  if (disks && !disks.includes(name) && /^(f|false|0)$/i.test(policy ?? "")) {
    return cause(
      "RemoteAccessForbidden",
      object,
      { claim: claim.metadata.name, node: name, nodes_with_a_replica: disks.join(" or ") },
      show,
    );
  }
  const node = lookUp(facts, "nodes", name);
  if (!node || reaching([pv], [node]).length > 0) return undefined;
  return cause("PodSelectsOtherNodes.nodeName", object, { claim: claim.metadata.name, node: name }, show);
}

function attachFault(facts: Facts, claim: Claim, pv: PersistentVolume, node: string): Cause | undefined {
  const all = attachmentsOf(facts, pv);
  const own = all.find(({ spec }) => spec.nodeName === node);
  if (bindingOf(pv).volume?.nfs) return componentFault(facts, "NfsServerDown", COMPONENT.nfsServer);
  const effect = `${claim.metadata.name} cannot be used on ${node}`;
  const stopped = controllerFault(facts, CSI_DRIVER);
  // The node plugin asks LINSTOR for the device, so that is needed even once the volume is attached.
  if (own?.status?.attached) {
    const root = stopped?.reason === "ControllerDown" ? stopped : satelliteFault(facts, node);
    return root && leadingTo(effect, root);
  }
  const exclusive = !pv.spec?.accessModes?.some((mode) => mode.endsWith("Many"));
  const other = all.find((one) => one !== own && one.status?.attached);
  if (exclusive && other) return heldElsewhere(facts, claim, pv, other);
  const root = stopped ?? satelliteFault(facts, node);
  return root && leadingTo(effect, root);
}

export function attachmentCause(facts: Facts, claim: Claim, pv: PersistentVolume, node: string): Cause | undefined {
  const driver = pv.spec?.csi?.driver ?? "";
  const early =
    outOfReach(facts, claim, pv, node) ?? (driver === CSI_DRIVER ? attachFault(facts, claim, pv, node) : undefined);
  if (early || (driver !== CSI_DRIVER && !isLocalDriver(driver))) return early;
  const plugin = pluginFault(facts, driver, node);
  // The replicated driver's plugin waits for its satellite.
  const root = plugin && ((driver === CSI_DRIVER && satelliteFault(facts, node)) || plugin);
  return root && leadingTo(`${claim.metadata.name} cannot be mounted on ${node}`, root);
}

/** What the attacher or the kubelet says, for when no rule has found what is behind it. */
export function reportedFailure(facts: Facts, pod: Pod, pv: PersistentVolume): Cause | undefined {
  const { name } = pv.metadata;
  const own = attachmentsOf(facts, pv).find(({ spec }) => spec.nodeName === pod.spec?.nodeName);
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
