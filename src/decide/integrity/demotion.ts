/**
 * For a snapshot or a clone, LINSTOR suspends a volume's I/O and has every replica dial its peers. With Zea's default
 * `force-secondary`, DRBD demotes a suspended Primary that then meets a split brain, and its pod's writes fail. So a
 * volume gets `disconnect` while it is in split brain, or has no quorum to keep it from one.
 */
import type { Properties } from "../../linstor/model/objects.ts";
import { ON_SUSPENDED_PRIMARY } from "../../linstor/model/properties.ts";
import type { PropertyChange } from "../../linstor/model/requests.ts";
import type { Volume } from "../volumes/replicas.ts";

/** On the resource definition: its own value of the option from before, or `INHERITED`. */
const FORMER = "Aux/zea.piraeus.io/before-split/v1";
const INHERITED = "inherited";

export const isDemotionOff = (props: Properties): boolean => FORMER in props;

/**
 * Whether a broken link is enough for a split brain. A diskless Primary keeps the demotion all the same: it is suspended
 * when it is cut off, and nothing else would let it rejoin.
 */
export function canSplit({ quorum, replicas }: Volume): boolean {
  const votes = quorum?.votes;
  const isFenced = typeof votes === "number" ? votes * 2 > replicas.length : votes !== "off";
  return !isFenced && replicas.length > 1 && replicas.every(({ diskful }) => diskful);
}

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
