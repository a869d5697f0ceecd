/**
 * LINSTOR's view of one volume. A replica's state is a disk state, `Diskless`, `Client`, `Failed`, or null for an offline
 * satellite. Without `quorum` it has LINSTOR's automatic setting. `scores` are DRBD's promotion scores by node.
 */
export function volume(
  name,
  states,
  { inUse = undefined, cut = [], quorum = undefined, upToDate = "off", scores = {} } = {},
) {
  const nodes = Object.keys(states);
  const isDiskless = (node) => [TIE, CLIENT].includes(states[node]);
  const automatic = nodes.length >= 3 && nodes.filter((node) => !isDiskless(node)).length >= 2 ? "majority" : "off";
  return Object.entries(states).map(([node, state]) => {
    const peers = nodes.filter((peer) => peer !== node && !(isDiskless(node) && isDiskless(peer)));
    const connected = (peer) => states[peer] !== null && !(cut.includes(node) && cut.includes(peer));
    const connections = Object.fromEntries(peers.map((peer) => [peer, { connected: connected(peer) }]));
    const drbd = { connections, promotion_score: scores[node], flags: state === CLIENT ? ["CLIENT"] : [] };
    return {
      name,
      node_name: node,
      quorum: { votes: quorum ?? automatic, upToDate },
      flags: isDiskless(node) ? ["DISKLESS"] : [],
      state: state === null ? undefined : { in_use: node === inUse },
      layer_object: { drbd: state === null ? {} : drbd },
      volumes: [{ state: state === null ? undefined : { disk_state: state === CLIENT ? TIE : state } }],
    };
  });
}

export const [OK, TIE, CLIENT, SYNC] = ["UpToDate", "Diskless", "Client", "SyncTarget(46.86%)"];

/** The PersistentVolume of a local volume, bound to the claim `shop/NAME`. */
export function localVolume(name, node) {
  const matchExpressions = [{ key: "topology.topolvm.io/node", operator: "In", values: [node] }];
  return {
    apiVersion: "v1",
    kind: "PersistentVolume",
    metadata: { name },
    spec: {
      accessModes: ["ReadWriteOnce"],
      capacity: { storage: "1Gi" },
      claimRef: { namespace: "shop", name },
      csi: { driver: "topolvm.io", volumeHandle: name },
      nodeAffinity: { required: { nodeSelectorTerms: [{ matchExpressions }] } },
    },
  };
}
