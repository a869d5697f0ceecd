/** A resource group's rules for zones, after `SelectionManager` in LINSTOR. */
import type { Properties, ResourceGroup } from "../../linstor/model/objects.ts";

export type Rules = NonNullable<ResourceGroup["select_filter"]>;
type Placed = { props: Properties };

/** Whether `host` may join replicas on `others`, by `replicasOnSame`, `replicasOnDifferent` and `xReplicasOnDifferent`. */
export function fitsZones(filter: Rules, host: Placed, others: Placed[], tieBreaker = false): boolean {
  const { replicas_on_same = [], replicas_on_different = [], x_replicas_on_different_map: most = {} } = filter;
  const sharing = (key: string): number => others.filter(({ props }) => props[key] === host.props[key]).length;
  const isSame = (rule: string): boolean => {
    const [key = "", value] = rule.split("=");
    return key in host.props && (value ?? host.props[key]) === host.props[key] && sharing(key) === others.length;
  };
  const isApart = (rule: string): boolean => {
    const [key = "", avoided] = rule.split("=");
    return !(key in host.props) || (host.props[key] !== avoided && sharing(key) < (tieBreaker ? 1 : (most[key] ?? 1)));
  };
  return replicas_on_same.every(isSame) && [...replicas_on_different, ...Object.keys(most)].every(isApart);
}
