/** LINSTOR evacuates a node even if that leaves no node for a volume's tie-breaker, and only warns afterwards. */
import type { LinstorNode } from "../../linstor/model/objects.ts";
import type { ConfiguredResource } from "../../linstor/model/quorum.ts";
import { lacksTieBreaker } from "../disruption/safety.ts";
import { takesReplicas } from "../nodes/availability.ts";
import type { Replica, Volume } from "../volumes/replicas.ts";

type Rules = NonNullable<ConfiguredResource["tieBreakerRules"]>;

/** After `SelectionManager` in LINSTOR. For a tie-breaker, `x_replicas_on_different_map` allows one of each value. */
function fits(rules: Rules, { props }: LinstorNode, staying: LinstorNode[]): boolean {
  const { replicas_on_same = [], replicas_on_different = [], x_replicas_on_different_map = {} } = rules;
  const matches = (rule: string): boolean => {
    const [key = "", value] = rule.split("=", 2);
    const values = value === undefined ? staying.map((one) => one.props[key]) : [value];
    return props[key] !== undefined && values.includes(props[key]);
  };
  const different = [...replicas_on_different, ...Object.keys(x_replicas_on_different_map)];
  return replicas_on_same.every(matches) && !different.some(matches);
}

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
  return !nodes.some((node) => takesReplicas(node) && !isAmong(taken, node) && fits(rules, node, staying));
}
