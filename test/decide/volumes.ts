/** LINSTOR's view of one volume. A replica's state is a disk state, `Diskless`, or null for an offline satellite. */
export function volume(name, states, { inUse = undefined, cut = [] } = {}) {
  return Object.entries(states).map(([node, state]) => {
    const peers = Object.keys(states).filter((peer) => peer !== node);
    const connected = (peer) => states[peer] !== null && !(cut.includes(node) && cut.includes(peer));
    const connections = Object.fromEntries(peers.map((peer) => [peer, { connected: connected(peer) }]));
    return {
      name,
      node_name: node,
      flags: state === "Diskless" ? ["DISKLESS"] : [],
      state: state === null ? undefined : { in_use: node === inUse },
      layer_object: { drbd: state === null ? {} : { connections } },
      volumes: [{ state: state === null ? undefined : { disk_state: state } }],
    };
  });
}

export const [OK, TIE, SYNC] = ["UpToDate", "Diskless", "SyncTarget(46.86%)"];
