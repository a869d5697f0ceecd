/** Where the move of a local volume stands. These are the reasons of its claim's condition `Moving`. */

export const MOVE_REASONS = {
  NoNodeForMove: {
    meaning: "No node can take the volume and run its pods.",
    message: "It cannot be moved: {detail}.",
    remedy: "Fix what the message names, or choose another node.",
  },
  NotMovable: {
    meaning: "The volume cannot be moved as it is.",
    message: "It cannot be moved: {detail}.",
    remedy: "Fix what the message names, or call the move off.",
  },
  CopyingVolume: {
    meaning: "The volume is being copied while its pods run.",
    message: "It is being copied from {from} to {to}.",
    remedy: "Wait. `zea volumes move` shows how far it is.",
  },
  "CopyingVolume.erasing": {
    meaning: "The new node erases the space for a raw block volume first.",
    message: "Before the copy, {detail}.",
    remedy: "Wait.",
  },
  MoveStalled: {
    meaning: "One of the two nodes cannot go on. It keeps trying, and the old volume stays.",
    message: "The move from {from} to {to} is held up: {detail}.",
    remedy: "Fix what the message names. Until the switch, you can also call the move off.",
  },
  OtherVolumeStays: {
    meaning: "A pod has another local volume, and the two have to switch together.",
    message: "Its pod also uses the claim {claim}, which is not yet ready to switch to {to}.",
    remedy: "Wait if that claim is being moved. Otherwise move it to the same node.",
  },
  StoppingPods: {
    meaning: "The pods are stopped, and the last changes are copied.",
    message: "Its pods are stopped for the last changes.",
    remedy: "Wait.",
  },
  PodNotStopped: {
    meaning: "A pod that uses the volume may not be evicted now.",
    message: "Pod {pod} cannot be evicted: {detail}.",
    remedy: "Wait until its PodDisruptionBudget allows it, or stop the pod yourself.",
  },
  "PodNotStopped.bare": {
    meaning: "Nothing would make the pod again, so Zea does not delete it.",
    message: "Pod {pod} has no controller that would make it again.",
    remedy: "Delete the pod, and create it again once the volume has switched.",
  },
  TooManyStops: {
    meaning: "The pods were stopped three times, and each time the last changes could not be copied.",
    message: "The last changes failed to reach {to} three times, so its pods are not stopped again.",
    remedy:
      "Read the claim's events and fix the cause. Then call the move off with `zea volumes move CLAIM --cancel`, and ask again.",
  },
  SwitchingVolume: {
    meaning: "The PersistentVolume is being replaced by one for the other node. The claim is `Lost` for a moment.",
    message: "It is switching to {to}. The event ClaimLost from Kubernetes is expected, and no data is lost.",
    remedy: "Wait. If it lasts, check that zea-local-controller runs.",
  },
  SchedulingPods: {
    meaning: "The volume has switched, and stays fenced until its pods are on the new node.",
    message: "It waits for its pods to be scheduled to {to}.",
    remedy: "Wait. If it lasts, check that the pod's scheduler runs.",
  },
  PodNotScheduled: {
    meaning: "The pods could not be scheduled to the new node, so the claim has its old volume again.",
    message: "It is back on {from}, because its pods did not get to {to}: {detail}.",
    remedy:
      "Call the move off with `zea volumes move CLAIM --cancel`. Then fix what the message names or choose another node, and ask again.",
  },
  "PodNotScheduled.nowhere": {
    meaning:
      "The pods can run on neither node. Both volumes hold the same data, and the first node that fits gets them.",
    message: "Its pods cannot get to {to} ({detail}), nor back to {from} ({atHome}).",
    remedy: "Fix either. To go back to the old volume regardless, call the move off.",
  },
  ProvingCopy: {
    meaning: "The new volume is in use. The old one is read once more, and removed if it matches what was copied.",
    message: "It is on {to}. The old volume on {from} is checked against the copy, and then removed.",
    remedy: "Wait.",
  },
  Moved: {
    meaning: "The move is complete.",
    message: "It has moved from {from} to {to}.",
    remedy: "Nothing is left to do.",
  },
  CancellingMove: {
    meaning: "The move is being called off. The copy stays until the old volume is known to be there.",
    message: "The move is being called off, and waits for {from} to confirm that it has the volume.",
    remedy: "Wait.",
  },
  MoveCancelled: {
    meaning: "The move was called off before a pod used the new volume.",
    message: "The move was called off, and it stays on {from}.",
    remedy: "Nothing is left to do.",
  },
  BothVolumesKept: {
    meaning: "The move ended, and Zea could not prove that either volume may go.",
    message: "The move from {from} to {to} ended with both volumes kept, because {detail}.",
    remedy: "Check the data. `zea volumes --orphans` lists the volume that the claim does not use.",
  },
} as const;

/** The reasons that may need a person. */
export const MOVE_TROUBLES: readonly string[] = [
  "NoNodeForMove",
  "NotMovable",
  "MoveStalled",
  "PodNotStopped",
  "PodNotScheduled",
  "TooManyStops",
  "BothVolumesKept",
] satisfies (keyof typeof MOVE_REASONS)[];
