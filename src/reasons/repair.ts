/** Why a volume does not yet have the replicas that it should. */

export const REPAIR_REASONS = {
  RepairPending: {
    meaning: "A node with a replica or a tie-breaker is down, but not yet for `spec.repair.after`.",
    message: "{node} is down, and is replaced at {time} unless it returns.",
    remedy: "Bring the node back, or wait. If it is gone for good, `zea node lost` has it replaced at once.",
  },
  Copying: {
    meaning: "A new replica is being filled.",
    message: "The data is being copied to {nodes}.",
    remedy: "Wait. `zea volumes` shows how far it is.",
  },
  "Copying.step": {
    meaning: "The operator is adding or removing a replica.",
    message: "The operator is {step}.",
    remedy: "Wait.",
  },
  WaitingForTurn: {
    meaning: "Other copies, or a rollout, go first.",
    message: "It waits for other copies to end.",
    remedy: "Wait, or raise `spec.repair.maxCopiesPerNode`.",
  },
  "WaitingForTurn.rollout": {
    meaning: "A rollout is restarting satellites.",
    message: "It is {detail}.",
    remedy: "Wait for the wave to end.",
  },
  WaitingForNode: {
    meaning: "No replica is moved or removed while another one is away, or may be soon.",
    message: "It waits for {node} to be up to date, connected, and neither drained nor evacuated.",
    remedy: "Bring that node back and uncordon it, or let its evacuation end.",
  },
  "WaitingForNode.hung": {
    meaning: "LINSTOR cannot change a volume while one of its satellites hangs.",
    message: "The satellite on {node} gives no answer, as when `lvs` hangs on a failed disk.",
    remedy: "Look at that node's disks, and restart it if one hangs.",
  },
  NoCurrentReplica: {
    meaning: "No replica is known to have every write, so none is copied or removed.",
    message: "No replica is known to have every write: {detail}.",
    remedy:
      "Bring back the node that used the volume last. If it is gone for good, `zea node lost` shows what may be lost, and asks.",
  },
  NoPlaceForReplica: {
    meaning: "No node can take another replica.",
    message:
      "It cannot be copied: {where} that is available, fits the class's zones, and has room in the pool below 85%.",
    remedy: "Add a node or a disk, or uncordon a node.",
  },
  NoPlaceForTieBreaker: {
    meaning: "No node can take over the vote of a dead one.",
    message: "No node can take over the vote of {node}, so its replica is kept.",
    remedy: "Bring the node back, or add one. It needs a satellite, but no pool.",
  },
  TooManyNodesDown: {
    meaning: "More than a third of the storage nodes are down, so no replica is added or removed.",
    message: "More than a third of the nodes are down, which may be the network's fault: {nodes}.",
    remedy: "Repair the network, or bring nodes back. Give up those that are gone for good with `zea node lost`.",
  },
  RepairDisabled: {
    meaning: "Repair is switched off, as it is by default with an external controller.",
    message: "Repair is switched off.",
    remedy: "Set `spec.repair.enabled` of the LinstorCluster to true.",
  },
  ReplicaInUse: {
    meaning: "The replica that is to go serves a pod, and the class allows no access from a node without a replica.",
    message: "Its pod runs on {node}, and the class allows no remote access.",
    remedy: "Move the pod to a node with another replica.",
  },
  ReplicaChangeRefused: {
    meaning: "LINSTOR refused to add or remove a replica, or did not answer.",
    message: "The operator failed at {step}: {detail}",
    remedy: "Fix what the message names. It is tried again within five minutes.",
  },
  InvalidReplicaCount: {
    meaning: "The claim's annotation `zea.piraeus.io/replicas` is not a number, or is above the ceiling.",
    message: "The annotation zea.piraeus.io/replicas is {value}, and has to be a number from 1 to {most}.",
    remedy:
      "Correct it, or raise `spec.repair.maxReplicas` of the LinstorCluster. Until then the count stays as it is.",
  },
} as const;
