/** LINSTOR evacuates a node even if that leaves no node for a volume's tie-breaker, and only warns afterwards. */
import type { LinstorNode } from "../../linstor/model/objects.ts";
import { lacksTieBreaker } from "../disruption/safety.ts";
import { takesReplicas } from "../nodes/availability.ts";
import type { Replica, Volume } from "../volumes/replicas.ts";
import { fitsZones, type Rules } from "../volumes/zones.ts";

/**
 * Whether the volume would be left with an even number of disks and no further vote once `here` has been evacuated.
 * That also happens to a disk whose replacement goes to the node of the tie-breaker.
 */
export function losesTieBreaker(
  volume: Volume,
  here: Replica,
  rules: Rules | undefined,
  nodes: LinstorNode[],
): boolean {
  const { quorum, replicas, placeCount = Infinity } = volume;
  if (!quorum || !lacksTieBreaker(quorum) || !here.votes || !here.healthy) return false;
  const voters = replicas.filter((one) => one.votes && one !== here);
  const kept = voters.filter(({ diskful }) => diskful).length;
  const disks = here.diskful && kept < placeCount ? kept + 1 : kept;
  if (disks === 0 || disks % 2 === 1 || voters.length !== disks) return false;
  if (!rules) return true;

  const isAmong = (some: Replica[], { name }: LinstorNode): boolean =>
    some.some(({ node }) => node === name.toLowerCase());
  const staying = nodes.filter((node) => isAmong(voters, node));
  // A node that only attaches the volume can be given a disk, but is never made a tie-breaker.
  const taken = disks > kept ? [here, ...voters] : replicas;
  return !nodes.some((node) => takesReplicas(node) && !isAmong(taken, node) && fitsZones(rules, node, staying, true));
}
