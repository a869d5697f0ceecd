/** Changes that matter to a removal, for the controllers that take part in one. */

import { CONFIRMATION_PREFIX, keyFor, REQUEST_PREFIX } from "../../../decide/removal/intent.ts";
import type { Named } from "../../../kube/model/object.ts";
import type { Satellite, State } from "../../manager/context.ts";
import { namesIn } from "../../manager/watch.ts";
import { registeredNodes } from "./results.ts";

/** The nodes whose request or confirmation differs between two versions of the LinstorCluster. */
export function changedRequests(state: State, current: Named | undefined, previous: Named | undefined): string[] {
  const [now = {}, before = {}] = [current?.metadata.annotations, previous?.metadata.annotations];
  const isOurs = (key: string): boolean => [REQUEST_PREFIX, CONFIRMATION_PREFIX].includes(key.split("/")[0] ?? "");
  const keys = Object.keys({ ...now, ...before }).filter((key) => isOurs(key) && now[key] !== before[key]);
  return keys.map((key) => nodeOf(state, key));
}

/** An annotation's key holds only part of a long name. Reconciling that part as a node would undo the request. */
function nodeOf(state: State, key: string): string {
  const short = key.slice(key.indexOf("/") + 1);
  const known = [...namesIn(state.caches.satellites), ...registeredNodes(state), ...namesIn(state.caches.nodes)];
  return known.find((one) => keyFor("", one) === `/${short}`) ?? short;
}

/** The phase of a removal says whether the satellite runs, and which node is next. */
export function removalProgress({ metadata, status }: Satellite): unknown[] {
  return [status?.removal?.action, status?.removal?.phase, metadata.deletionTimestamp && metadata.finalizers];
}
