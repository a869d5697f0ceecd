/** What an evacuation does about PersistentVolumes before any replica moves. The names are those that Piraeus uses. */
import type { SatelliteSpec } from "../../api/satellite.ts";
import { parseDuration } from "../../kube/model/duration.ts";
import { timestamp } from "../../kube/model/object.ts";
import { matchesAffinity } from "../../kube/model/scheduling.ts";
import type { Node, PersistentVolume, VolumeAttachment } from "../../kube/model/types.generated.ts";
import { resourceOfHandle } from "../../linstor/model/handle.ts";
import type { Properties } from "../../linstor/model/objects.ts";
import { CSI_DRIVER } from "../../render/names.ts";
import { keyFor } from "./intent.ts";

export const EVACUATION_ACTION = `${CSI_DRIVER}/evacuation-action`;
const DEFAULT_WAIT_MS = 5 * 60_000;

/** The annotations that an evacuation of `node` leaves on a PersistentVolume while it lasts. */
export function evacuationAnnotations(
  node: string,
): Record<"wasAttached" | "since" | "override" | "deleteAfter", string> {
  return {
    wasAttached: keyFor("wait-for-reattach.evacuation.piraeus.io", node),
    since: keyFor("wait-for-reattach-since.evacuation.piraeus.io", node),
    override: keyFor("override.piraeus.io", node),
    deleteAfter: keyFor("delete-after.evacuation.zea.piraeus.io", node),
  };
}

/** The LINSTOR resource behind a PersistentVolume. A handle may end in a volume number. */
export function resourceBehind({ spec }: PersistentVolume): string | undefined {
  return spec?.csi?.driver === CSI_DRIVER ? resourceOfHandle(spec.csi.volumeHandle) : undefined;
}

/** The resources that an evacuation deletes in place of moving them. Only a PersistentVolume's own annotation asks for that. */
export function deletedByEvacuation(volumes: readonly PersistentVolume[]): Set<string> {
  const asking = volumes.filter(({ metadata }) => metadata?.annotations?.[EVACUATION_ACTION] === "Delete");
  return new Set(asking.flatMap((volume) => resourceBehind(volume) ?? []));
}

export function attachmentsOf({ metadata }: PersistentVolume, all: VolumeAttachment[]): VolumeAttachment[] {
  return all.filter(({ spec }) => spec.source.persistentVolumeName === metadata?.name);
}

export type WorkloadCase = {
  node: string;
  volume: PersistentVolume;
  attachments: VolumeAttachment[];
  /** The properties of its resource definition, over those of its resource group. */
  properties: Properties;
  otherNodes: Node[];
  strategy: SatelliteSpec["evacuationStrategy"];
  /** False while the node may not be drained yet. Time-outs begin only after that. */
  released: boolean;
  hasAffinityController: boolean;
  /** When the removal began. A notice from before that was for another one. */
  beganMs: number;
  nowMs: number;
};

export type WorkloadStep = {
  /** Changes to its annotations; null removes one. */
  annotate: Record<string, string | null>;
  events: { type: "Normal" | "Warning"; reason: string; message: string }[];
  delete?: true;
  /** `holdsDrain` if its pod could not start anywhere else yet. */
  wait?: { reason: string; message: string; holdsDrain?: true };
  note?: string;
};

export function judgeWorkload(workload: WorkloadCase): WorkloadStep {
  const { node, volume, attachments, properties, strategy, nowMs } = workload;
  const { name, annotations = {} } = volume.metadata ?? {};
  const marks = evacuationAnnotations(node);
  const step: WorkloadStep = { annotate: {}, events: [] };
  const own = annotations[EVACUATION_ACTION];
  if (own === "Delete") return judgeDeletion(workload, step);
  if (annotations[marks.deleteAfter] !== undefined) step.annotate[marks.deleteAfter] = null;

  let action = own ?? properties[`Aux/${EVACUATION_ACTION}`];
  if (action === "Delete") {
    step.note = `its inherited action Delete is not carried out; to have it deleted, run \`kubectl annotate pv ${name} ${EVACUATION_ACTION}=Delete\``;
    action = undefined;
  }
  if (annotations[marks.wasAttached] === undefined) {
    step.annotate[marks.wasAttached] = String(attachments.length > 0);
    step.events.push({ type: "Normal", reason: "VolumeEvacuating", message: `its replica is to leave ${node}` });
  }

  const affinity = volume.spec?.nodeAffinity?.required;
  const pinned = affinity !== undefined && !workload.otherNodes.some((other) => matchesAffinity(affinity, other));
  const attributes = volume.spec?.csi?.volumeAttributes ?? {};
  const localOnly =
    attributes[`${CSI_DRIVER}/uses-volume-context`] === "true" &&
    attributes[`${CSI_DRIVER}/remote-access-policy`] === "false";
  if (action === "AffinityOverride" || (action === undefined && localOnly && pinned)) {
    if (annotations[marks.override] === undefined) {
      step.annotate[marks.override] = "true";
      const message = `may be used on other nodes until ${node} is evacuated`;
      step.events.push({ type: "Normal", reason: "VolumeTemporarilyMadeReschedulable", message });
    }
    if (pinned && workload.hasAffinityController) {
      const message = `${name} waits for the affinity controller to let it be used on another node`;
      return { ...step, wait: { reason: "Pinned", message, holdsDrain: true } };
    }
  }
  if (!workload.released) return step;

  const nodes = attachments.map(({ spec }) => spec.nodeName);
  const wasAttached = (annotations[marks.wasAttached] ?? step.annotate[marks.wasAttached]) === "true";
  if (attachments.some(({ status }) => status?.attached) && !nodes.includes(node)) {
    const message = `is attached on ${nodes.sort().join(" and ")}, and not on ${node}`;
    step.events.push({ type: "Normal", reason: "VolumeAttachedForEvacuation", message });
    return step;
  }
  const timeout = wasAttached ? strategy?.attachedVolumeReattachTimeout : strategy?.unattachedVolumeAttachTimeout;
  const waitMs = parseDuration(timeout ?? "") ?? DEFAULT_WAIT_MS;
  if (waitMs <= 0) return step;
  let sinceMs = Date.parse(annotations[marks.since] ?? "");
  if (Number.isNaN(sinceMs)) {
    sinceMs = nowMs;
    step.annotate[marks.since] = timestamp(nowMs);
  }
  if (nowMs < sinceMs + waitMs) {
    const message = `${name} has until ${timestamp(sinceMs + waitMs)} to be attached on another node, so that its replica can follow`;
    return { ...step, wait: { reason: "AwaitingReattach", message } };
  }
  const message = `was not attached on another node in time, so LINSTOR chooses where its replica on ${node} goes`;
  step.events.push({ type: "Warning", reason: "VolumeNotAttachedForEvacuation", message });
  return step;
}

/** The deadline is written to the PersistentVolume before it starts to run, so every deletion is announced. */
function judgeDeletion({ node, volume, strategy, beganMs, nowMs }: WorkloadCase, step: WorkloadStep): WorkloadStep {
  const { name, annotations = {}, deletionTimestamp } = volume.metadata ?? {};
  const mark = evacuationAnnotations(node).deleteAfter;
  let dueMs = Date.parse(annotations[mark] ?? "");
  const announced = dueMs >= beganMs;
  if (announced && nowMs >= dueMs) {
    const wait = { reason: "Deleting", message: `${name} is being deleted, which ends once no pod uses its claim` };
    if (deletionTimestamp) return { ...step, delete: true, wait };
    const message = `deleted with its data, as its annotation ${EVACUATION_ACTION} asks, to evacuate ${node}`;
    step.events.push({ type: "Warning", reason: "VolumeDeletedForEvacuation", message });
    return { ...step, delete: true, wait };
  }
  if (!announced) {
    dueMs = nowMs + Math.max(0, parseDuration(strategy?.volumeDeletionNotice ?? "") ?? DEFAULT_WAIT_MS);
    step.annotate[mark] = timestamp(dueMs);
  }
  const message = `${name} and its claim will be deleted after ${timestamp(dueMs)} to evacuate ${node}; to keep them, remove the annotation ${EVACUATION_ACTION} from the PersistentVolume`;
  if (!announced) step.events.push({ type: "Warning", reason: "VolumeWillBeDeletedForEvacuation", message });
  return { ...step, wait: { reason: "DeletionAnnounced", message, holdsDrain: true } };
}
