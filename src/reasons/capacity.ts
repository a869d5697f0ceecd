/** Space that will be lacking. */

export const CAPACITY_REASONS = {
  PoolFillsSoon: {
    meaning: "At its recent rate, a pool or device class is full within two weeks.",
    message: "grows by {rate} a day, and is full {when}",
    remedy: "Add a disk, or delete snapshots and volumes. `zea capacity --by volume` shows the largest.",
  },
  NoRoomForNodeLoss: {
    meaning: "If the largest node were lost, the other pools could not take all its replicas.",
    message: "if it is lost, the other pools lack room for {replicas} ({size})",
    remedy: "Add a disk or a node. A repair fills no pool beyond 85%.",
  },
} as const;
