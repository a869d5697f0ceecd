/** Turns a pool's selector into a list of devices. From there on it is a pool like any other. */

import type { LinstorSatellite } from "../../../../api/satellite.ts";
import type { Run } from "../../../../cluster/disks/devices.ts";
import { surveyDisks } from "../../../../cluster/disks/inventory.ts";
import { type Selection, selectDisks } from "../../../../decide/disks/judge.ts";
import { LOOK_AGAIN, lookOf, poolUser, usersOf } from "../../../../decide/disks/users.ts";
import { readRecords } from "../../../../decide/pools/growth.ts";
import type { WantedPool } from "../../../../decide/pools/pools.ts";
import type { KubeClient } from "../../../../kube/client.ts";
import type { Node } from "../../../../kube/model/types.generated.ts";
import type { Properties } from "../../../../linstor/model/objects.ts";

/** `props` are the node's properties in LINSTOR, and `scan` is from `scanOf`. */
export type Site = {
  run: Run;
  client: Pick<KubeClient, "list">;
  node: Node;
  satellite: LinstorSatellite;
  props: Properties;
  scan: string;
};

/** `mark` is to be set on the node in LINSTOR once the devices are in the pool, so that this look is not repeated. */
export type Choice = Selection & { mark?: Properties };

const keyOf = (pool: string): string => `Aux/piraeus.io/disk-scan/${pool}`;
const markOf = (pool: string, look: string): Properties => ({ [keyOf(pool)]: `v1 ${look}` });
const hasMark = (props: Properties, mark: Properties): boolean =>
  Object.entries(mark).every(([key, value]) => props[key] === value);

/** Whether the selector of a pool that does not exist has looked already, and found nothing. */
export function foundNothing({ node, props }: Pick<Site, "node" | "props">, { name, selector }: WantedPool): boolean {
  return selector !== undefined && hasMark(props, markOf(name, lookOf(selector, node)));
}

async function select({ run, client, node, satellite }: Site, { name }: WantedPool): Promise<Selection> {
  return selectDisks(poolUser(name), await surveyDisks(run, client, node, usersOf(satellite.spec?.storagePools)));
}

export async function chooseForNewPool(site: Site, pool: WantedPool): Promise<Choice> {
  const { selector, name, devices } = pool;
  if (!selector) return { devices };
  const nothing = { devices: [], final: true, refusal: `its selector took no disk of this node; ${LOOK_AGAIN}` };
  if (!selector.addNewDisks && foundNothing(site, pool)) return nothing;
  const found = await select(site, pool);
  if (!found.final) return found;
  return selector.addNewDisks ? found : { ...nothing, mark: markOf(name, lookOf(selector, site.node)) };
}

/** The devices that a pool with the properties `own` has, and those that it is to grow by. */
export async function chooseForGrowth(site: Site, pool: WantedPool, own: Properties): Promise<Choice> {
  const { selector, name, devices } = pool;
  if (!selector) return { devices };
  const records = [...readRecords(own)];
  const known = records.flatMap(([path, { state }]) => (state === "member" || state === "adding" ? [path] : []));
  const mark = markOf(name, `${lookOf(selector, site.node)} ${site.scan}`);
  if (!selector.addNewDisks || hasMark(site.props, mark)) return { devices: known };
  const found = await select(site, pool);
  if (found.refusal && !found.final) return { ...found, devices: known };
  // A new disk can have the name of one that was replaced.
  return { devices: [...new Set([...known, ...found.devices])], mark };
}
