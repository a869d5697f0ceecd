/** What can be wrong with a node, its satellite, its pools or its device classes. */

const FIX_ON_NODE = "Fix that on the node. Zea notices by itself.";

export const NODE_REASONS = {
  NodeNotReady: {
    meaning: "Kubernetes reports the node as not Ready.",
    message: "Node {name} is not Ready: {detail}",
    remedy: "Start the machine, or repair its network or kubelet.",
  },
  NodeDeleted: {
    meaning: "The Node is deleted, but it still has volumes.",
    message: "Node {name} has been deleted.",
    remedy: "Join the machine again under the same name, and its volumes are served again.",
  },
  NodeEvicted: {
    meaning: "LINSTOR has evicted the node.",
    message: "LINSTOR has evicted {name}, which was offline for too long.",
    remedy: "Take it back in with `zea node restore`.",
  },
  NodeEvacuating: {
    meaning: "The node is being removed.",
    message: "{node} is being removed{progress}, and takes no new replica.{remaining}",
    remedy: "Let the removal finish, or take it back.",
  },
  NoSatellite: {
    meaning: "The node runs no LINSTOR satellite.",
    message: "{name} runs no LINSTOR satellite.",
    remedy: "Make the LinstorCluster's nodeSelector, nodeAffinity and tolerations admit the node.",
  },
  SatelliteOffline: {
    meaning: "LINSTOR cannot reach the node's satellite.",
    message: "The satellite on {name} is offline: {detail}",
    remedy: "Its log says why. If it runs, check that the LINSTOR controller can reach it.",
  },
  VolumesNotUp: {
    meaning: "The satellite is online, but a replica does not run.",
    message: "The satellite on {name} is ONLINE, but has not brought a volume up, or does not report it.",
    remedy:
      "That is normal for a minute after it or the controller starts, and for a new replica. Otherwise fix what its latest error report names, and restart it.",
  },
  DrainHeld: {
    meaning: "A drain waits, because volumes need the node.",
    message: "A drain of {name} has to wait: {waits}",
    remedy: "The drain goes on by itself once those volumes can do without the node.",
  },
  "DrainHeld.voters": {
    meaning: "A volume has too few voters to do without the node.",
    message: "A drain of {name} has to wait: {waits}",
    remedy:
      "No wait gives a volume more voters. Add a tie-breaker, which needs a third node with a satellite, or change its quorum.",
  },
  RolloutWaiting: {
    meaning: "The satellite waits for its turn to restart.",
    message: "The satellite on {name} waits for its turn to restart: {detail}",
    remedy: "The rollout goes on by itself once that is over.",
  },
  "RolloutWaiting.paused": {
    meaning: "The rollout is paused.",
    message: "The satellite on {name} waits for its turn to restart: {detail}",
    remedy: "Resume the rollout.",
  },
  "RolloutWaiting.voters": {
    meaning: "A volume has too few voters to do without the node.",
    message: "The satellite on {name} waits for its turn to restart: {detail}",
    remedy: "No wait gives a volume more voters. Add a tie-breaker, change its quorum, or accept a pause.",
  },
  RolloutFailed: {
    meaning: "A restarted satellite did not come back.",
    message: "the rollout has failed: {detail}",
    remedy: "Repair that node, or take the change back.",
  },
  PoolFailed: {
    meaning: "A pool does not work.",
    message: "Pool {name} on {node} does not work: {detail}",
    remedy: "Bring back its disk, volume group or zpool on the node, or run `zea node replace-disk`.",
  },
  PoolFull: {
    meaning: "A pool is full, or nearly so.",
    message: "Pool {name} on {node} has {free} free of {total}. {need}",
    remedy: "Append a blank disk to the pool's source.hostDevices, or delete volumes that nobody needs.",
  },
  NodeStorageFailed: {
    meaning: "The node cannot manage local volumes.",
    message: "{node} cannot manage volumes: {detail}",
    remedy: FIX_ON_NODE,
  },
  DeviceClassFailed: {
    meaning: "A device class takes no volumes.",
    message: "Device class {name}: {detail}",
    remedy: FIX_ON_NODE,
  },
  "DeviceClassFailed.everywhere": {
    meaning: "The StorageClass's device class fails on every node that has it.",
    message: "Its device class takes volumes on no node: {detail}",
    remedy: FIX_ON_NODE,
  },
  ThinPoolFull: {
    meaning: "The thin pool of a device class is full.",
    message: "Device class {name}: {detail}",
    remedy: FIX_ON_NODE,
  },
  NoCapacity: {
    meaning: "No node has room for a local volume.",
    message: "Claim {claim} needs {size} in the {wanted}. The most that is free is {free}, on {node}.",
    remedy:
      "Add a disk with vgextend, ask for less, or delete volumes that nobody needs. It is made once there is room.",
  },
} as const;
