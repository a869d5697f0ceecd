/** What becomes of volumes while a satellite on the pod network restarts, and so takes its DRBD connections down. */
import { keepsServing } from "../volumes/quorum.ts";
import { isSilent, type Layout } from "../volumes/replicas.ts";

export type Interruption = {
  volume: string;
  /** The node that has it open. */
  user: string;
  /** The DRBD option by which its I/O fails. Without one, it pauses. */
  failsBy: string | undefined;
  /** Whether the other nodes keep quorum, which looks to them like a failure of `user`. */
  looksLost: boolean;
};

/** The open volumes whose I/O stops while `node` is without its connections. */
export function interruptionsBy(layout: Layout, node: string): Interruption[] {
  return (layout.get(node) ?? []).flatMap((volume) => {
    const { name, quorum, replicas, ioErrors } = volume;
    if (!quorum) return [];
    const others = replicas.filter((one) => one.node !== node);
    return replicas.flatMap((user): Interruption[] => {
      const staying = user.node === node ? [user] : others;
      if (!user.inUse || keepsServing(quorum, volume, user, staying)) return [];
      const hasData = keepsServing({ votes: "off", upToDate: "off" }, volume, user, staying);
      const causes = [
        ...(quorum.votes === "off" ? [] : ["on-no-quorum"]),
        ...(hasData ? [] : ["on-no-data-accessible"]),
      ];
      const failsBy = causes.find((option) => ioErrors.includes(option));
      const looksLost =
        user.node === node && quorum.votes !== "off" && others.some((one) => keepsServing(quorum, volume, one, others));
      return [{ volume: name, user: user.node, failsBy, looksLost }];
    });
  });
}

/** Whether each replica on `node` is connected to all of its peers on machines that are up. */
export function hasRejoined(layout: Layout, node: string, isUp: (node: string) => boolean): boolean {
  return (layout.get(node) ?? []).every(({ replicated, replicas }) => {
    const here = replicas.find((one) => one.node === node);
    if (!replicated || !here) return true;
    // Two diskless nodes have no connection. A satellite that is silent has perhaps not been told the new address.
    const peers = replicas.filter((one) => one !== here && isUp(one.node) && (one.diskful || here.diskful));
    return !isSilent(here) && peers.every((one) => here.peers.has(one.node) && (isSilent(one) || one.peers.has(node)));
  });
}
