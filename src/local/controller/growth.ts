/** The controller's half of the resize protocol that it shares with the kubelet, as pure steps on a claim's status. */
import { bytesOf } from "../../api/logical-volume.ts";
import type { PersistentVolumeClaimCondition as Condition } from "../../kube/model/types.generated.ts";
import { ANNOTATION } from "./keys.ts";
import { type Claim, type Pv, requestOf, wantsGrowth } from "./objects.ts";

export type Growth =
  | { step: "none" }
  /** The device has grown, and the kubelet has the file system still to do. */
  | { step: "node" }
  /** `resumed` when the claim already records an attempt at this size. */
  | { step: "grow"; bytes: number; resumed: boolean };

/** A merge patch of a claim's status subresource. */
export type StatusPatch = { metadata?: { annotations: Record<string, string | null> }; status: object };

const RESIZE_CONDITIONS = ["Resizing", "FileSystemResizePending", "ControllerResizeError", "NodeResizeError"];

export const stageOf = (claim: Claim): string | undefined => claim.status?.allocatedResourceStatuses?.storage;

export function conditionOf(claim: Claim, type: string): Condition | undefined {
  return claim.status?.conditions?.find((condition) => condition.type === type && condition.status === "True");
}

export function nextGrowth(claim: Claim, pv: Pv): Growth {
  if (!wantsGrowth(claim)) return { step: "none" };
  const [request, actual, stage] = [requestOf(claim), bytesOf(pv.spec?.capacity?.storage), stageOf(claim)];
  const recorded = claim.status?.allocatedResources?.storage;
  const allocated = recorded === undefined ? request : bytesOf(recorded);

  const withKubelet = stage
    ? stage === "NodeResizePending" || stage === "NodeResizeInProgress"
    : conditionOf(claim, "FileSystemResizePending") !== undefined;
  if (withKubelet && actual >= allocated) return { step: "node" };

  // Finish an attempt that may still succeed. A changed request replaces it only after it has been refused.
  const refused = stage === "ControllerResizeInfeasible" || conditionOf(claim, "ControllerResizeError") !== undefined;
  const bytes = stage && !refused ? allocated : request;
  return { step: "grow", bytes, resumed: stage !== undefined && recorded !== undefined && bytes === allocated };
}

/** The claim's conditions with those about resizing replaced by `wanted`. One that stays keeps its time. */
function conditions(claim: Claim, now: Date, wanted: Record<string, string | undefined>): Condition[] {
  return [
    ...(claim.status?.conditions ?? []).filter(({ type }) => !RESIZE_CONDITIONS.includes(type)),
    ...Object.entries(wanted).map(([type, message]) => ({
      type,
      status: "True",
      lastTransitionTime: conditionOf(claim, type)?.lastTransitionTime ?? now.toISOString(),
      message,
    })),
  ];
}

export function started(claim: Claim, size: string, now: Date): StatusPatch {
  return {
    metadata: { annotations: { [ANNOTATION.noNodeExpansion]: null } },
    status: {
      allocatedResources: { storage: size },
      allocatedResourceStatuses: { storage: "ControllerResizeInProgress" },
      conditions: conditions(claim, now, { Resizing: undefined }),
    },
  };
}

/** Undefined if the claim's status already records this refusal. */
export function refused(claim: Claim, message: string, infeasible: boolean, now: Date): StatusPatch | undefined {
  const stage = infeasible ? "ControllerResizeInfeasible" : "ControllerResizeInProgress";
  if (stage === stageOf(claim) && conditionOf(claim, "ControllerResizeError")?.message === message) return undefined;
  return {
    status: {
      allocatedResourceStatuses: { storage: stage },
      conditions: conditions(claim, now, { Resizing: undefined, ControllerResizeError: message }),
    },
  };
}

export function handedToNode(claim: Claim, now: Date): StatusPatch {
  const message = "The file system grows when a pod has the volume mounted.";
  return {
    status: {
      allocatedResourceStatuses: { storage: "NodeResizePending" },
      conditions: conditions(claim, now, { Resizing: undefined, FileSystemResizePending: message }),
    },
  };
}

/** For a block volume, which has no file system to grow. */
export function finished(claim: Claim, size: string, now: Date): StatusPatch {
  return {
    metadata: { annotations: { [ANNOTATION.noNodeExpansion]: "true" } },
    status: {
      capacity: { storage: size },
      allocatedResourceStatuses: { storage: null },
      conditions: conditions(claim, now, {}),
    },
  };
}
