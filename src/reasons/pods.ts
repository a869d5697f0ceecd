/** Why a pod gets no node, or does not get its volume there. */

export const POD_REASONS = {
  NoNodeForVolume: {
    meaning: "No node matches a volume's node affinity.",
    message: "No node fits a volume's node affinity: claim {places}.",
    remedy: "Bring back the node, or the labels that the volume's node affinity names.",
  },
  VolumeAffinityConflict: {
    meaning: "The pod's volumes are on different nodes.",
    message: "No node reaches all of the pod's claims: {places}.",
    remedy: "Copy the data of one claim into a new one beside the other, or use them from separate pods.",
  },
  PodSelectsOtherNodes: {
    meaning: "The pod selects only nodes that cannot reach its volume.",
    message: "The pod selects {nodes}, but claim {places}.",
    remedy: "Widen the pod's nodeSelector or affinity.",
  },
  "PodSelectsOtherNodes.nodeName": {
    meaning: "The pod names a node that cannot reach its volume.",
    message: "The pod is on {node}, which the node affinity of claim {claim} does not admit.",
    remedy: "Create the pod anew without spec.nodeName.",
  },
  NodeCordoned: {
    meaning: "The volume's node is cordoned.",
    message: "{name} is cordoned.",
    remedy: "Uncordon it once its maintenance is over.",
  },
  NodeTainted: {
    meaning: "The pod does not tolerate a taint on the volume's node.",
    message: "{name} has the taint {taint}, which the pod does not tolerate.",
    remedy: "Give the pod a toleration, or remove the taint.",
  },
  "NodeTainted.condition": {
    meaning: "Kubernetes has set the taint for a condition of the node.",
    message: "{name} has the taint {taint}, which the pod does not tolerate.",
    remedy: "Fix the condition that it stands for.",
  },
  FailOverTaint: {
    meaning: "Fail-over has tainted the node, because volumes do not work there.",
    message: "{name} has the taint {keys} {why}",
    remedy: "The node's own agent removes it once those volumes work there again.",
  },
  "FailOverTaint.agentDown": {
    meaning: "The node's fail-over agent is down too.",
    message: "{name} has the taint {keys} {why}",
    remedy: "The node's own agent removes it once those volumes work there again. But {agent_problem}",
  },
  AttachedElsewhere: {
    meaning: "A pod on another node has the volume.",
    message: "Claim {claim} is still attached to {node}, where pod {pod} {state}. It can be on one node at a time.",
    remedy: "End that pod, or run both on one node. A Deployment with such a claim needs strategy.type: Recreate.",
  },
  AttachedToDeadNode: {
    meaning: "The volume is attached to a node that is down or deleted.",
    message: "Claim {claim} is still attached to {node}, which is {state}.{failOver}",
    remedy: "Bring the node back, or tell Kubernetes that it is off.",
  },
  VolumeHeldByNode: {
    meaning: "A node's kubelet has stopped, but the node may still write.",
    message:
      "Claim {claim} is still attached to {node}. Its kubelet is silent, but its DRBD is connected, so a pod there may still be writing.",
    remedy: "Restart the kubelet on {node}, or power the machine off, and the volume moves. Do not force it.",
  },
  DetachPending: {
    meaning: "The volume is attached to a node where no pod uses it.",
    message: "Claim {claim} is still attached to {node}, though no pod there uses it: {detail}",
    remedy: "Look for a process or a mount on {node} that keeps the device open.",
  },
  RemoteAccessForbidden: {
    meaning: "The pod's node has no replica, and the class forbids remote access.",
    message: "{node} has no replica of claim {claim}, and allowRemoteVolumeAccess is false.",
    remedy: "Run the pod on {nodes_with_a_replica}.",
  },
  AttachFailed: { meaning: "The attacher reports an error.", remedy: "Fix what the error says. It is tried again." },
  MountFailed: {
    meaning: "The kubelet cannot mount the volume.",
    remedy: "Fix what the error says. It is tried again.",
  },
} as const;
