/** Asks DRBD about one volume, in the satellites' containers. The operator and the commands look in the same way. */

import { output, type Run } from "../../../cluster/disks/devices.ts";
import type { Side, View } from "../../../decide/integrity/view.ts";
import { parseGenerations, parseStatus } from "../../../drbd/model/status.ts";
import { compareText } from "../../../kube/model/object.ts";
import type { LinstorResource } from "../../../linstor/model/objects.ts";
import { messageOf } from "../../../runtime/errors.ts";

async function readSide(run: Run, resource: string, node: string, withGenerations: boolean): Promise<Side> {
  const status = parseStatus(await output(run, ["drbdsetup", "status", resource, "--json"]));
  const generations: Side["generations"] = {};
  for (const { volume, disk } of withGenerations ? status.devices : []) {
    if (!/^(UpToDate|Consistent|Outdated|Inconsistent)$/.test(disk)) continue;
    // A disk keeps an older generation for each peer, and DRBD looks through them all.
    const texts = status.links.map(({ peerId }) =>
      output(run, ["drbdsetup", "get-gi", resource, `${peerId}`, `${volume}`]),
    );
    generations[volume] = (await Promise.all(texts)).flatMap(parseGenerations);
  }
  return { ...status, node, generations };
}

/** `replicas` are all that LINSTOR has of the volume. */
export async function observe(
  runOn: (node: string) => Run,
  resource: string,
  replicas: LinstorResource[],
  withGenerations: boolean,
): Promise<View> {
  const members = replicas
    .filter(({ layer_object, flags }) => layer_object?.drbd && !flags.includes("DELETE") && !flags.includes("INACTIVE"))
    .map((one) => ({ ...one, node: one.node_name.toLowerCase() }))
    .sort((a, b) => compareText(a.node, b.node));
  const disks = members
    .filter(({ flags }) => !flags.includes("DISKLESS"))
    .map(({ node, volumes: [first] }) => ({
      node,
      pool: first?.storage_pool_name ?? "",
      provider: first?.provider_kind ?? "",
    }));
  const view: View = { resource: members[0]?.name ?? resource, disks, sides: [], unseen: {} };
  const sides = members.map(async ({ node, state }) => {
    try {
      if (!state) throw new Error("its satellite is offline");
      return [await readSide(runOn(node), view.resource, node, withGenerations)];
    } catch (error) {
      view.unseen[node] = messageOf(error);
      return [];
    }
  });
  return { ...view, sides: (await Promise.all(sides)).flat() };
}
