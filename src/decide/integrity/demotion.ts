/**
 * For a snapshot or a clone, LINSTOR suspends a volume's I/O and has every replica dial its peers. With Zea's default
 * `force-secondary`, DRBD demotes a suspended Primary that then meets a split brain, and its pod's writes fail. So a
 * volume in split brain gets `disconnect` for that long.
 */
import type { Properties } from "../../linstor/model/objects.ts";
import { ON_SUSPENDED_PRIMARY } from "../../linstor/model/properties.ts";
import type { PropertyChange } from "../../linstor/model/requests.ts";

/** On the resource definition: its own value of the option from before, or `INHERITED`. */
const FORMER = "Aux/zea.piraeus.io/before-split/v1";
const INHERITED = "inherited";

export const isDemotionOff = (props: Properties): boolean => FORMER in props;

/** As they will be once the split brain is over. */
export function withDemotion(props: Properties): Properties {
  const { override_props, delete_props = [] } = switchDemotion(props, false) ?? {};
  const entries = Object.entries({ ...props, ...override_props });
  return Object.fromEntries(entries.filter(([key]) => !delete_props.includes(key)));
}

/** The write to a definition with these `props`. Undefined if it is as wanted. */
export function switchDemotion(props: Properties, isOff: boolean): PropertyChange | undefined {
  const [own, former] = [props[ON_SUSPENDED_PRIMARY], props[FORMER]];
  if (isOff) {
    if (own === "disconnect") return undefined;
    return { override_props: { [ON_SUSPENDED_PRIMARY]: "disconnect", [FORMER]: own ?? INHERITED } };
  }
  if (former === undefined) return undefined;
  // Somebody else has changed it since.
  if (own !== "disconnect") return { delete_props: [FORMER] };
  return former === INHERITED
    ? { delete_props: [FORMER, ON_SUSPENDED_PRIMARY] }
    : { override_props: { [ON_SUSPENDED_PRIMARY]: former }, delete_props: [FORMER] };
}
