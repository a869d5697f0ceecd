/** Why the volumes of a StorageClass cannot be placed, or cannot fail over. */

const RECREATE_CLASS = "A StorageClass cannot be edited: delete and create it, which harms no volume.";
const SET_PROPERTY =
  "Correct the key, or set {property} in a LinstorSatelliteConfiguration's properties. Of a Node's labels, only hostname, region and zone are copied.";

export const CLASS_REASONS = {
  ClassMissing: {
    meaning: "The claim names a StorageClass that does not exist.",
    message: "Claim {name} names the StorageClass {wanted}, which does not exist. {hint}",
    remedy: "Create that class, or create the claim anew with another. It holds no data yet.",
  },
  NoDefaultClass: {
    meaning: "The claim names no StorageClass, and none is the default.",
    message: "Claim {name} names no StorageClass, and none is the default. {hint}",
    remedy:
      "Set the claim's storageClassName, or annotate a class with storageclass.kubernetes.io/is-default-class=true.",
  },
  ClassInvalid: {
    meaning: "A parameter of the StorageClass is wrong.",
    remedy: `Correct the parameter. ${RECREATE_CLASS}`,
  },
  TopologyUnmatched: {
    meaning: "No node matches the class's allowedTopologies.",
    message: "allowedTopologies leaves no node that could serve it. {hint}",
    remedy: `Correct allowedTopologies, or label the nodes. ${RECREATE_CLASS}`,
  },
  PoolUnknown: {
    meaning: "The class names a pool that no node has.",
    message: "No node has the pool {pool}. {hint}",
    remedy: `Add the pool in a LinstorSatelliteConfiguration, or name another. ${RECREATE_CLASS}`,
  },
  "PoolUnknown.none": {
    meaning: "There are no pools at all.",
    message: "No node has a pool.",
    remedy: "Add one to a LinstorSatelliteConfiguration.",
  },
  NodeListWithoutPool: {
    meaning: "A node in the class's nodeList lacks the pool.",
    message: "nodeList names {nodes}, without a pool for it.",
    remedy: `Name nodes that have the pool. ${RECREATE_CLASS}`,
  },
  TooFewNodes: {
    meaning: "Fewer nodes have the pool than the class wants replicas.",
    message: "The class wants {replicas}, and its pools are on {count}: {nodes}.",
    remedy: `Give more nodes the pool, or lower placementCount. ${RECREATE_CLASS}`,
  },
  "TooFewNodes.same": {
    meaning: "Too few nodes share a value for replicasOnSame.",
    message: "The class wants {replicas} on the same {rule}, and {property} allows {most}.",
    remedy: SET_PROPERTY,
  },
  "TooFewNodes.different": {
    meaning: "Too few nodes have different values for replicasOnDifferent.",
    message: "The class wants {replicas} on different {rule}, and its nodes have room for {room}.",
    remedy: "Add nodes with another value, or lower placementCount.",
  },
  ReplicasNotSpread: {
    meaning: "No node has the key that replicasOnDifferent names.",
    message: "None of its nodes has the property {property}, so replicas are not kept on different {key}.",
    remedy: SET_PROPERTY,
  },
  "ReplicasNotSpread.some": {
    meaning: "Some nodes lack that key.",
    message: "The property {property} is missing on {nodes}, so replicas there may share a {key} with others.",
    remedy:
      "Label those nodes with {key}. For any label but hostname, region and zone, a LinstorSatelliteConfiguration also has to copy it to {property}.",
  },
  DeviceClassUnknown: {
    meaning: "No node has the device class that the StorageClass needs.",
    message: "No node has the device class {wanted}. They have: {known}.",
    remedy: `Add it to lvmd.yaml, or name another. ${RECREATE_CLASS}`,
  },
  "DeviceClassUnknown.default": {
    meaning: "The StorageClass names no device class, and there is no default.",
    message: "It names no device class, and no node has a default one.",
    remedy: "Mark one with default: true, or name one in the class.",
  },
  "NoFailOver.replicas": {
    meaning: "The class sets no placementCount.",
    message: "Its volumes cannot fail over: without placementCount they get one replica.",
    remedy: `Set it to "2" or more. ${RECREATE_CLASS}`,
  },
  "NoFailOver.quorum": {
    meaning: "The class's quorum is too low or too high.",
    message: "Its volumes cannot fail over: quorum {quorum} {effect}.",
    remedy: `Set it to majority. ${RECREATE_CLASS}`,
  },
  "NoFailOver.tieBreaker": {
    meaning: "The class has two replicas, and turns the tie-breaker off.",
    message:
      "Its volumes cannot fail over: two replicas without a tie-breaker have no quorum once one is lost{effect}.",
    remedy: "Drop DrbdOptions/auto-add-quorum-tiebreaker, or use three replicas.",
  },
  "NoFailOver.agent": {
    meaning: "The fail-over agent is off.",
    message: "Its volumes cannot fail over: the fail-over agent is switched off.",
    remedy: "Remove highAvailabilityController.enabled: false.",
  },
  "NoFailOver.nodes": {
    meaning: "Fewer than three nodes have a satellite.",
    message: "Its volumes cannot fail over: quorum takes three nodes with a satellite.",
    remedy: "Add a third. As a tie-breaker it needs no pool.",
  },
  "NoFailOver.nodesForQuorum": {
    meaning: "The class sets a quorum, and there are only two satellites.",
    message: "Its volumes cannot fail over: quorum takes three nodes with a satellite{effect}.",
    remedy: `Add a third. As a tie-breaker it needs no pool. Or drop DrbdOptions/Resource/quorum, so that LINSTOR turns quorum off for two nodes. ${RECREATE_CLASS}`,
  },
} as const;
